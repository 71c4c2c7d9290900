//! The fused LSTM.

use tune_graph::{Activation, Cell, Graph, Recurrence, Result, View, ensure, sizes};

use super::Builder::{self, Stateful};
use super::{Node, Operator};
use crate::tflite::schema::UnidirectionalSequenceLSTMOptions as Options;

pub(super) const OPERATORS: &[Operator<Builder>] = &[Operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    Stateful(lstm, &[STATE, MEMORY]),
    "The state starts each run at zero, unless variables are kept; computed in floats; no projection, layer norm or coupled gates",
)];

/// The file orders gates as input, forget, candidate, output.
const GATES: [usize; 4] = [0, 3, 1, 2];
const INPUT_WEIGHTS: usize = 1;
const STATE_WEIGHTS: usize = 5;
/// Of the input, output and forget gates.
const PEEPHOLES: [usize; 3] = [9, 11, 10];
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const STATE: usize = 18;
const MEMORY: usize = 19;
const LAYER_NORM: usize = 21;

fn lstm(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let is_plain = node.optional(INPUT_WEIGHTS).is_some()
        && node.optional(PROJECTION).is_none()
        && node.optional(LAYER_NORM).is_none()
        && !node.options.flag(Options::DIAGONAL_RECURRENT_TENSORS)?;
    ensure!(
        is_plain,
        "projection, layer norm, coupled gates and diagonal weights are not supported"
    );
    let mut joined = |positions: &[usize]| {
        let parts = positions.iter().map(|position| node.input(*position).cloned());
        graph.concat(&parts.collect::<Result<Vec<_>>>()?, 0)
    };
    let activation = node.activation(Options::FUSED_ACTIVATION_FUNCTION)?;
    let clip = f64::from(node.options.number::<f32>(Options::CELL_CLIP)?);
    let peepholes = node.optional(PEEPHOLES[1]).map(|_| joined(&PEEPHOLES)?.reshape(&[3, -1]));
    let layer = Recurrence {
        cell: Cell::Lstm {
            activations: [Activation::Sigmoid, activation, activation],
            peepholes: peepholes.transpose()?,
            memory_clip: (clip > 0.0).then_some(clip),
        },
        input_weights: joined(&GATES.map(|gate| INPUT_WEIGHTS + gate))?,
        state_weights: joined(&GATES.map(|gate| STATE_WEIGHTS + gate))?,
        input_bias: Some(joined(&GATES.map(|gate| BIASES + gate))?),
        state_bias: None,
        gate_clip: None,
        reverse: false,
        lengths: None,
    };
    let order = if node.options.flag(Options::TIME_MAJOR)? { [0, 1, 2] } else { [1, 0, 2] };
    let x = node.input(0)?.transpose(&order)?;
    let initial = |position| node.input(position)?.reshape(&sizes![x.shape()[1], -1]);
    let run = graph.recur(&layer, &x, &initial(STATE)?, &initial(MEMORY)?)?;
    Ok(vec![
        run.states.transpose(&order)?,
        run.state.reshape(node.input(STATE)?.shape())?,
        run.memory.reshape(node.input(MEMORY)?.shape())?,
    ])
}
