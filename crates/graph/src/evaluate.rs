//! A whole network under the reference evaluator.

use tune_ir::{Array, evaluate};

use crate::{Callee, Network, Port, Value};

/// The outputs for `inputs`, which match [`Network::inputs`], under the chosen alternative of each
/// piece.
pub fn evaluate_network(network: &Network, choices: &[usize], inputs: &[Array]) -> Vec<Array> {
    let given = |value: &Value| match value {
        Value::Input(position) => Some(inputs[*position].clone()),
        Value::Constant(array) => Some(array.clone()),
        Value::Output(position) => {
            let port = &network.outputs[*position];
            (port.bytes() == 0).then(|| Array::from_i64(port.dtype, &port.shape, []))
        }
        Value::Activation { .. } => None,
    };
    let mut arrays: Vec<Option<Array>> = network.values.iter().map(given).collect();
    for call in network.calls(choices) {
        let operand =
            |value: usize| arrays[value].clone().expect("it is written before it is read");
        let task = match call.callee {
            Callee::Task(task) => &network.tasks[task],
            Callee::Routine(routine) => {
                let result = network.routines[routine].evaluate(&operand(call.values[0].0));
                arrays[call.values[1].0] = Some(result);
                continue;
            }
        };
        let (written, read): (Vec<_>, Vec<_>) = (task.arguments().iter().zip(&call.values))
            .map(|(tensor, value)| (task.tensor(*tensor), value.0))
            .partition(|(tensor, _)| tensor.compute().is_some());
        let arguments: Vec<Array> = (read.iter())
            .map(|(tensor, value)| Array { shape: tensor.shape.clone(), ..operand(*value) })
            .collect();
        for ((_, value), result) in written.iter().zip(evaluate(task, &arguments)) {
            arrays[*value] = Some(result);
        }
    }
    let mut outputs = vec![None; network.outputs.len()];
    for (value, array) in network.values.iter().zip(arrays) {
        if let Value::Output(position) = value {
            outputs[*position] = array;
        }
    }
    let shaped = |(port, array): (&Port, Option<Array>)| Array {
        shape: port.shape.clone(),
        ..array.expect("every output is written")
    };
    network.outputs.iter().zip(outputs).map(shaped).collect()
}
