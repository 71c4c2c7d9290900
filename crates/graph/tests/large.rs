//! Valid networks whose tasks would pass a limit if fusion and inlining went as far as they could.

use tune_graph::{Graph, Network, Port, Result, Value, View, evaluate_network, plan_arena, sizes};
use tune_ir::{Array, DType};

const ELEMENTS: i64 = 210;

fn network(build: impl FnOnce(&mut Graph, View) -> Result<View>) -> Network {
    let mut graph = Graph::default();
    let x = graph.input(Port::new("x", DType::I32, &[ELEMENTS])).unwrap();
    let y = build(&mut graph, x).unwrap();
    graph.output("y", &y).unwrap();
    graph.finish().unwrap()
}

/// Its output when each element of the input is its own position.
fn output(network: &Network) -> Vec<i64> {
    let x = Array::from_i64(DType::I32, &[ELEMENTS], 0..ELEMENTS);
    let y = evaluate_network(network, &vec![0; network.pieces.len()], &[x]).unwrap().remove(0);
    (0..y.len()).map(|index| y.i64_at(index)).collect()
}

#[test]
fn indices_do_not_double_with_each_shuffle() {
    let rows = || [6, 35, 10, 21, 14, 15].into_iter().cycle().take(60);
    let network = network(|graph, x| {
        rows().try_fold(x, |x, rows| {
            let shuffled = x.shuffle(&sizes![rows, -1], &[1, 0], &sizes![ELEMENTS])?;
            let tiled = shuffled.tile(&[2])?.slice(0, 1, ELEMENTS, 1)?;
            graph.elementwise([&tiled], |[x]| x + 1.0)
        })
    });
    let expected = rows().fold((0..ELEMENTS).collect(), |x: Vec<i64>, rows| {
        let source = |at: i64| at % rows * (ELEMENTS / rows) + at / rows;
        (0..ELEMENTS).map(|at| x[source((at + 1) % ELEMENTS) as usize] + 1).collect()
    });
    assert_eq!(output(&network), expected);
}

#[test]
fn deep_formulas_stay_stages_of_their_own() {
    let network = network(|graph, x| {
        (0..32).try_fold(x, |x, _| graph.elementwise([&x], |[x]| (0..10).fold(x, |x, _| x + 1.0)))
    });
    assert_eq!(network.tasks.len(), 1);
    assert_eq!(output(&network), (320..320 + ELEMENTS).collect::<Vec<_>>());
}

#[test]
fn concatenations_of_concatenations_are_several_tasks() {
    let network = network(|graph, x| {
        let mut row = |row: i64| {
            let mut parts = vec![x.slice(0, row, 1, 1)?];
            for part in 1..64 {
                parts.push(graph.integers(DType::I32, &[2], &[row, part])?);
            }
            graph.concat(&parts, 0)
        };
        let rows = (0..32).map(&mut row).collect::<Result<Vec<_>>>()?;
        graph.concat(&rows, 0)
    });
    let row = |row: i64| [row].into_iter().chain((1..64).flat_map(move |part| [row, part]));
    assert_eq!(output(&network), (0..32).flat_map(row).collect::<Vec<_>>());
}

#[test]
fn a_wide_stage_reuses_the_arena_of_the_one_before() {
    const WIDTH: usize = 400;
    let network = network(|graph, x| {
        (0..4).try_fold(x, |x, _| {
            let branches = (0..WIDTH).map(|_| graph.matmul(&x, &x));
            let branches = branches.collect::<Result<Vec<_>>>()?;
            graph.stack(&branches, 0)?.slice(0, 0, ELEMENTS, 1)
        })
    });
    let choices = vec![0; network.pieces.len()];
    let arena = plan_arena(&network, &choices);
    assert!(arena.bytes < 2 * WIDTH * 64, "{} bytes", arena.bytes);
    // The last value written to each line of the arena.
    let mut lines = vec![None; arena.bytes / 64];
    for call in network.calls(&choices) {
        for (position, id) in call.values.iter().rev().enumerate() {
            let Value::Activation { bytes } = network.values[id.0] else { continue };
            let own = &mut lines[arena.offsets[id] / 64..][..bytes.div_ceil(64)];
            if position == 0 {
                own.fill(Some(*id));
            }
            assert!(own.iter().all(|line| *line == Some(*id)));
        }
    }
}
