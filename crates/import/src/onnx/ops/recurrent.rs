//! LSTM, GRU and RNN.

use tune_graph::{Activation, Cell, Graph, Recurrence, Result, View, ensure, invalid};

use super::Builder::{self, Many};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("GRU", Many(gru), ""),
    Operator("LSTM", Many(lstm), ""),
    Operator("RNN", Many(rnn), ""),
];

fn rnn(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    run(graph, node, |direction| {
        Ok(Cell::Plain(activations(node, direction, [Activation::Tanh])?[0]))
    })
}

fn gru(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    run(graph, node, |direction| {
        let activations = activations(node, direction, [Activation::Sigmoid, Activation::Tanh])?;
        Ok(Cell::Gru { activations, reset_after: node.flag("linear_before_reset") })
    })
}

fn lstm(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    ensure!(!node.flag("input_forget"), "coupled input and forget gates are not supported");
    run(graph, node, |direction| {
        let defaults = [Activation::Sigmoid, Activation::Tanh, Activation::Tanh];
        let peepholes = node
            .optional(7)
            .map(|all| all.pick(0, direction as i64)?.reshape(&[3, -1]))
            .transpose()?;
        Ok(Cell::Lstm {
            activations: activations(node, direction, defaults)?,
            peepholes,
            memory_clip: None,
        })
    })
}

/// One direction's activations. Those with parameters take them in turn from two lists.
fn activations<const N: usize>(
    node: &Node,
    direction: usize,
    defaults: [Activation; N],
) -> Result<[Activation; N]> {
    let parameters = |name| {
        node.attribute(name).into_iter().flat_map(|found| &found.floats).map(|n| f64::from(*n))
    };
    let (mut alphas, mut betas) = (parameters("activation_alpha"), parameters("activation_beta"));
    let Some(names) = node.attribute("activations") else { return Ok(defaults) };
    let mut all = Vec::new();
    for name in &names.texts {
        all.push(match String::from_utf8_lossy(name).to_lowercase().as_str() {
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "relu" => Activation::Relu,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "elu" => Activation::Elu { alpha: alphas.next().unwrap_or(1.0) },
            "leakyrelu" => Activation::LeakyRelu { slope: alphas.next().unwrap_or(0.01) },
            "hardsigmoid" => Activation::HardSigmoid {
                slope: alphas.next().unwrap_or(0.2),
                offset: betas.next().unwrap_or(0.5),
            },
            other => return Err(invalid!("the activation `{other}` is not supported")),
        });
    }
    let own = all.as_chunks().0.get(direction).copied();
    own.ok_or_else(|| invalid!("it needs {N} activations for each direction"))
}

fn run(graph: &mut Graph, node: &Node, cell: impl Fn(usize) -> Result<Cell>) -> Result<Vec<View>> {
    let directions: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let is_batch_first = node.flag("layout");
    let swapped =
        |view: &View| view.transpose(if is_batch_first { &[1, 0, 2] } else { &[0, 1, 2] });
    let x = swapped(node.input(0)?)?;
    let mut lengths = node.optional(4).cloned();
    if let Some(known) = node.optional(4).filter(|it| graph.is_constant(it))
        && graph.integer_list(known)?.iter().all(|length| x.shape()[0] == *length)
    {
        lengths = None;
    }
    // The weights' shapes say the same.
    node.attribute("hidden_size");

    let mut runs = Vec::new();
    for (direction, reverse) in node.choice("direction", &directions)?.iter().enumerate() {
        let own = |view: &View| view.pick(0, direction as i64);
        let bias = |half| {
            node.optional(3).map(|all| own(all)?.reshape(&[2, -1])?.pick(0, half)).transpose()
        };
        let initial = |position| match node.optional(position) {
            Some(all) => own(&swapped(all)?),
            None => Ok(View::scalar(0.0, x.dtype())),
        };
        let layer = Recurrence {
            cell: cell(direction)?,
            input_weights: own(node.input(1)?)?,
            state_weights: own(node.input(2)?)?,
            input_bias: bias(0)?,
            state_bias: bias(1)?,
            gate_clip: node.attribute("clip").map(|clip| clip.float.into()),
            reverse: *reverse,
            lengths: lengths.clone(),
        };
        let run = graph.recur(&layer, &x, &initial(5)?, &initial(6)?)?;
        runs.push([run.states, run.state, run.memory]);
    }
    let mut stacked = |output: usize, axis| {
        graph.stack(&runs.iter().map(|run| run[output].clone()).collect::<Vec<_>>(), axis)
    };
    let states =
        stacked(0, 1)?.transpose(if is_batch_first { &[2, 0, 1, 3] } else { &[0, 1, 2, 3] })?;
    Ok(vec![states, swapped(&stacked(1, 0)?)?, swapped(&stacked(2, 0)?)?])
}
