//! How networks are cut into tasks.

use tune_graph::{Network, Value, plan_arena};
use tune_ir::Task;

use crate::case::{Case, generate};

fn first_choices(network: &Network) -> Vec<&str> {
    let calls = network.pieces.iter().flat_map(|piece| &piece.alternatives[0]);
    calls.map(|call| network.tasks[call.task().unwrap()].name.as_str()).collect()
}

/// No two activations that are alive together share a byte.
fn assert_sound_arena(network: &Network) {
    let choices = vec![0; network.pieces.len()];
    let (arena, calls) =
        (plan_arena(network, &choices), network.calls(&choices).collect::<Vec<_>>());
    let mut owners = vec![None; arena.bytes];
    for call in calls {
        let task = &network.tasks[call.task().unwrap()];
        // Writing first makes a result that overlaps an operand fail too.
        for (tensor, value) in task.arguments().iter().zip(&call.values).rev() {
            let Value::Activation { bytes } = network.values[value.0] else { continue };
            assert_eq!(bytes, task.tensor(*tensor).bytes());
            let place = &mut owners[arena.offsets[value]..][..bytes];
            if task.tensor(*tensor).compute().is_some() {
                place.fill(Some(*value));
            }
            assert!(place.iter().all(|owner| *owner == Some(*value)));
        }
    }
}

#[test]
fn networks_fuse_as_documented() {
    let Some(out) = generate("onnx_cases.py", &[]) else { return };
    let network = |name: &str| Case::read(&out.path().join(name)).unwrap().import().unwrap();

    let transformer = network("transformer");
    let layer_norm = "reducemean_sub_pow_add";
    let (softmax, gelu) = ("reducemax_sub_exp_reducesum", "matmul_mul_div_erf");
    let projection = "matmul_add";
    let expected =
        [layer_norm, projection, projection, "matmul", softmax, projection, "matmul", gelu];
    assert_eq!(first_choices(&transformer), expected);
    let workload = transformer.workload();
    let equal = workload.tasks.iter().find(|each| each.task.name == projection).unwrap();
    assert_eq!(equal.weight, 3);

    let winograd = network("winograd");
    assert_eq!(first_choices(&winograd), ["relu_conv_add", "conv", "output"]);
    let offers = winograd.pieces.iter().map(|piece| piece.alternatives.len());
    assert_eq!(offers.collect::<Vec<_>>(), [3, 3, 1]);

    let recurrent = network("recurrent");
    let steps = recurrent.workload().tasks.iter().map(|each| each.weight).max();
    assert_eq!(steps, Some(10), "steps share their tasks");

    let block = network("large_inverted_residual");
    let lengths = block.pieces[1].alternatives.iter().map(Vec::len);
    assert_eq!(lengths.collect::<Vec<_>>(), [3, 2, 1]);

    let grouped = network("grouped_block");
    let stored = |task: &Task| task.tensor(task.outputs().next().unwrap()).shape.clone();
    assert_eq!(stored(&grouped.tasks[1]), [6, 6, 4, 16], "narrow groups are stored last");
    for name in ["transformer", "winograd", "recurrent", "dense_block", "tangle_0"] {
        assert_sound_arena(&network(name));
    }
}

#[test]
fn einstein_sums_contract_in_the_cheapest_pairs() {
    let Some(out) = generate("onnx_cases.py", &[]) else { return };
    let multiplies = |name: &str| {
        let network = Case::read(&out.path().join(name)).unwrap().import().unwrap();
        let tensors = network.tasks.iter().flat_map(|task| task.tensors());
        let sums = tensors.filter(|each| each.compute().is_some_and(|it| it.reduction.is_some()));
        sums.map(|sum| sum.axis_extents().iter().product()).collect::<Vec<i64>>()
    };
    assert_eq!(multiplies("bilinear_form"), [3 * 16 * 16 * 5, 3 * 16 * 5 * 6]);
    assert_eq!(multiplies("matrix_chain"), [32 * 33, 31 * 32]);
}
