//! How networks are cut into tasks.

use tune_graph::{Mix, Network, Precision, Types, Value, plan_arena};
use tune_import::read_model;
use tune_ir::Task;

use crate::case::{Case, Tolerance, generate};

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
fn later_alternatives_come_after_those_of_the_first_release() {
    let Some(out) = generate("onnx_cases.py", &[]) else { return };
    let network = |name: &str| Case::read(&out.path().join(name)).unwrap().import().unwrap();
    let long_shots = |network: &Network| -> Vec<String> {
        network.long_shots.iter().map(|task| network.tasks[*task].name.clone()).collect()
    };

    let convolutions = network("winograd_in_other_ranks");
    let first =
        convolutions.tasks.iter().position(|task| task.name.starts_with("winograd")).unwrap();
    assert!(convolutions.tasks[first..].iter().all(|task| task.name.starts_with("winograd")));
    assert_eq!(convolutions.pieces.iter().filter(|it| it.alternatives.len() > 1).count(), 4);
    assert_eq!(long_shots(&convolutions), ["winograd2_conv"]);

    let attention = network("long_attention");
    let lengths = attention.pieces[0].alternatives.iter().map(Vec::len);
    assert_eq!(lengths.collect::<Vec<_>>(), [3, 2, 1, 1, 1]);
    assert_eq!(long_shots(&attention), ["transposed_matmul_then_softmax_then_matmul"]);
    let scores = |task: usize| {
        attention.tasks[task].tensors().iter().filter(|it| it.elements() == 2 * 288 * 256).count()
    };
    assert_eq!([scores(4), scores(5)], [3, 2], "the shares are not stored");
    assert_eq!(network("attention_with_masked_rows").pieces[0].alternatives.len(), 5);

    assert_eq!(long_shots(&network("wide_inverted_residual")), ["blocked_conv_relu"; 3]);

    let names = long_shots(&network("large_products")).join(" ");
    assert_eq!(
        names,
        "strassen1_conv strassen1_matmul_add_relu strassen2_matmul_add_relu strassen1_matmul"
    );
    assert_eq!(long_shots(&network("large_product_of_two_samples")), [""; 0]);
}

#[test]
fn a_convolution_in_halves_keeps_float32_alternatives_as_long_shots() {
    let Some(out) = generate("onnx_cases.py", &[]) else { return };
    let case = Case::read(&out.path().join("winograd")).unwrap();
    let model = read_model(&case.model, &case.options, &mut Vec::new()).unwrap();
    for products in [Precision::BFloat16, Precision::Float16] {
        let all = Types { products: Some(products), weights: None };
        let network = model.network(&Mix { all, ..Mix::default() }).unwrap();
        let names = network.long_shots.iter().map(|task| &network.tasks[*task].name);
        assert_eq!(names.filter(|name| name.starts_with("winograd")).count(), 4);
        let tolerance =
            Tolerance { relative: 0.0, of_largest: 0.02, integer_steps: 0.0, ignores_zeros: false };
        assert_eq!(case.mismatch(&network, tolerance), None);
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
