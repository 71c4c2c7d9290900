//! What must hold of anything that a parser accepts.

use tune_cost::Conditions;
use tune_graph::{Network, evaluate_network, plan_arena};
use tune_ir::{Array, DType, Task, Workload, evaluate, parse_tasks, print_tasks};
use tune_schedule::State;
use tune_search::{Model, Scorer};
use tune_sketch::Space;

/// Anything larger is not evaluated, to keep a run short.
const MAX_POINTS: f64 = 2000.0;

/// It prints and parses back, and stays in bounds when it is evaluated.
pub fn workload(workload: &Workload) {
    let text = print_tasks(workload);
    assert_eq!(parse_tasks(&text).map(|again| print_tasks(&again)), Ok(text));
    for task in workload.tasks.iter().map(|it| &it.task).filter(|task| points(task) < MAX_POINTS) {
        let task = &Task::clone(task).into_checked();
        let inputs = task.inputs().map(|id| task.tensor(id));
        evaluate(task, &inputs.map(|it| array(it.dtype, &it.shape)).collect::<Vec<_>>());
    }
}

/// Its calls fit their tasks, and write every output.
pub fn network(network: &Network) {
    let choices: Vec<usize> = network.pieces.iter().map(|it| it.alternatives.len() - 1).collect();
    plan_arena(network, &choices);
    workload(&network.workload());
    let tasks = network.calls(&choices).filter_map(|call| call.task());
    let work: f64 = tasks.map(|task| points(&network.tasks[task])).sum();
    // A loop may take a million turns.
    if network.is_fixed()
        && work + network.inputs.iter().map(|port| port.bytes() as f64).sum::<f64>() < MAX_POINTS
    {
        let inputs: Vec<Array> =
            network.inputs.iter().map(|it| array(it.dtype, &it.shape)).collect();
        let outputs = evaluate_network(network, &choices, &inputs).expect("it has no checks");
        for (port, output) in network.outputs.iter().zip(outputs) {
            assert_eq!((port.dtype, port.bytes()), (output.dtype, output.data.len()));
        }
    }
}

/// It can be scored, and is printed or refused.
pub fn program(space: &Space, state: &State) {
    Scorer::new(space, Conditions::default(), &Model::default()).seconds(state);
    drop(tune_driver::Compiler::printer(space.target()).print(state));
}

fn points(task: &Task) -> f64 {
    task.tensors().iter().map(|it| it.axis_extents().iter().product::<i64>() as f64).sum()
}

/// Negative, zero and large, so that an index from data tries every guard.
fn array(dtype: DType, shape: &[i64]) -> Array {
    Array::from_i64(dtype, shape, (0..shape.iter().product()).map(|index: i64| (index - 2).pow(5)))
}
