//! Recurrent layers. They are unrolled over a fixed number of steps, and are loops otherwise.
//!
//! The input's products for all steps are one matmul. An unrolled step finds its row by a constant
//! argument, so all steps share their tasks.

use tune_ir::{Array, BinaryOp, DType, Size};

use crate::{Activation, Graph, Index, Result, Scalar, Turn, View, ensure};

/// Each unrolled step adds a few calls to the network.
const MAX_UNROLLED_STEPS: i64 = 4096;

#[derive(Clone, Debug)]
pub enum Cell {
    Plain(Activation),
    /// Gates in the order update, reset, candidate.
    Gru {
        /// For the gates, then the candidate.
        activations: [Activation; 2],
        /// The reset gate scales the candidate's product instead of the state before it.
        reset_after: bool,
    },
    /// Gates in the order input, output, forget, candidate.
    Lstm {
        /// For the gates, the candidate, then the output.
        activations: [Activation; 3],
        /// The memory's weights in the first three gates, as `[3, hidden]`.
        peepholes: Option<View>,
        /// A bound on the memory's magnitude.
        memory_clip: Option<f64>,
    },
}

/// One direction of a recurrent layer.
#[derive(Clone, Debug)]
pub struct Recurrence {
    pub cell: Cell,
    /// `[gates * hidden, inputs]`.
    pub input_weights: View,
    /// `[gates * hidden, hidden]`.
    pub state_weights: View,
    pub input_bias: Option<View>,
    pub state_bias: Option<View>,
    /// A bound on the magnitude of what each gate's activation is given.
    pub gate_clip: Option<f64>,
    pub reverse: bool,
    /// How many steps each sequence of the batch has. Past those its state stays, and it gives zeros.
    pub lengths: Option<View>,
}

/// What a recurrent layer gives.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Every step's state, as `[steps, batch, hidden]`.
    pub states: View,
    pub state: View,
    /// An LSTM's last memory.
    pub memory: View,
}

impl Recurrence {
    fn gate(&self, activation: Activation, sum: Scalar) -> Scalar {
        activation.apply(clip(sum, self.gate_clip))
    }
}

fn clip(x: Scalar, bound: Option<f64>) -> Scalar {
    bound.map_or(x.clone(), |bound| x.clamp(-bound, bound))
}

impl Graph {
    /// Runs over `x` of shape `[steps, batch, inputs]`. The first `state` and `memory` broadcast to
    /// `[batch, hidden]`.
    pub fn recur(
        &mut self,
        layer: &Recurrence,
        x: &View,
        state: &View,
        memory: &View,
    ) -> Result<Sequence> {
        let [steps, batch, _] = x.dimensions()?;
        ensure!(steps != 0, "the sequence has no steps");
        let [width, hidden] = layer.state_weights.dimensions()?;
        let fed = self.dense_layer(x, &layer.input_weights, layer.input_bias.as_ref())?;
        ensure!(fed.shape[2] == width, "the input's and the state's weights have different gates");
        let mut start = |first: &View| {
            let first = self.expand(first, &[batch, hidden])?;
            self.conform(&first, &[batch, hidden], || {
                format!("a first state of {:?} does not fit a batch of {batch}", first.shape)
            })
        };
        let mut carried = [start(state)?, start(memory)?];
        let Some(steps) = steps.fixed().filter(|steps| *steps <= MAX_UNROLLED_STEPS) else {
            return self.recur_in_loop(layer, &fed, carried);
        };
        let mut states = Vec::new();
        for step in 0..steps {
            let time = if layer.reverse { steps - 1 - step } else { step };
            let row = self.row_of(&fed, time)?;
            let shown;
            (carried, shown) = self.recur_once(layer, &row, carried, time.into())?;
            states.push(shown);
        }
        if layer.reverse {
            states.reverse();
        }
        let [state, memory] = carried;
        Ok(Sequence { states: self.stack(&states, 0)?, state, memory })
    }

    fn recur_in_loop(
        &mut self,
        layer: &Recurrence,
        fed: &View,
        first: [View; 2],
    ) -> Result<Sequence> {
        let steps = fed.shape[0];
        let open = self.begin_loop(Some(steps), None, &first, Vec::new())?;
        let time = if layer.reverse { steps - 1 - open.turn() } else { open.turn() };
        let before = open.carried().try_into().expect("two values are carried");
        let (carried, shown) = self.recur_once(layer, &fed.pick_nearest(0, time)?, before, time)?;
        let results = self.end_loop(
            open,
            &Turn { goes_on: None, carried: carried.into(), collected: vec![shown] },
        )?;
        let [state, memory, states] = results.try_into().expect("one more is collected");
        let states = if layer.reverse { states.python_slice(0, -1, i64::MIN, -1)? } else { states };
        Ok(Sequence { states, state, memory })
    }

    /// The next state and memory, and what the step gives.
    fn recur_once(
        &mut self,
        layer: &Recurrence,
        fed: &View,
        before: [View; 2],
        time: Size,
    ) -> Result<([View; 2], View)> {
        let [state, memory] = &before;
        let (next, remembered) = match layer.cell {
            Cell::Plain(activation) => {
                let sums = self.gate_sums(layer, fed, state)?;
                (self.elementwise([&sums], |[sum]| layer.gate(activation, sum))?, None)
            }
            Cell::Gru { activations, reset_after } => {
                (self.gru_step(layer, activations, reset_after, fed, state)?, None)
            }
            Cell::Lstm { activations, ref peepholes, memory_clip } => {
                let gates = self.gate_sums(layer, fed, state)?.split(1, &[state.shape[1]; 4])?;
                let (state, memory) = self.lstm_step(
                    layer,
                    activations,
                    peepholes.as_ref(),
                    memory_clip,
                    gates,
                    memory,
                )?;
                (state, Some(memory))
            }
        };
        let Some(lengths) = &layer.lengths else {
            return Ok(([next.clone(), remembered.unwrap_or(memory.clone())], next));
        };
        let time = match time.fixed() {
            Some(time) => self.table(Array::from_i64(lengths.dtype, &[], [time])),
            None => View::of_size(time, lengths.dtype),
        };
        let lengths = lengths.along(0, 2)?;
        let mut unless_over = |new: &View, old: &View| {
            self.elementwise([new, old, &time, &lengths], |[new, old, time, length]| {
                time.is_below(length).select(new, old)
            })
        };
        let memory = remembered.map_or(Ok(memory.clone()), |new| unless_over(&new, memory))?;
        Ok((
            [unless_over(&next, state)?, memory],
            unless_over(&next, &View::scalar(0.0, next.dtype))?,
        ))
    }

    fn row_of(&mut self, rows: &View, row: i64) -> Result<View> {
        if rows.shape[0] == 1 {
            return rows.pick(0, 0);
        }
        let row = self.table(Array::from_i64(DType::I32, &[], [row]));
        let row = Index::clamped(row.at(&[]), rows.shape[0]);
        self.map(&rows.shape[1..], |at| rows.at(&[&[row], at].concat()))
    }

    fn gate_sums(&mut self, layer: &Recurrence, fed: &View, state: &View) -> Result<View> {
        let recurrent = self.dense_layer(state, &layer.state_weights, layer.state_bias.as_ref())?;
        self.binary(BinaryOp::Add, &recurrent, fed)
    }

    /// The next state and memory.
    fn lstm_step(
        &mut self,
        layer: &Recurrence,
        [gate, candidate, output]: [Activation; 3],
        peepholes: Option<&View>,
        memory_clip: Option<f64>,
        gates: Vec<View>,
        memory: &View,
    ) -> Result<(View, View)> {
        let peep = |graph: &mut Graph, number: usize, memory: &View| match peepholes {
            None => Ok(gates[number].clone()),
            Some(weights) => {
                let operands = [&gates[number], &weights.pick(0, number as i64)?, memory];
                graph.elementwise(operands, |[sum, weight, memory]| sum + weight * memory)
            }
        };
        let operands = [&peep(self, 0, memory)?, &peep(self, 2, memory)?, &gates[3], memory];
        let memory = self.elementwise(operands, |[admit, keep, new, memory]| {
            let admitted = layer.gate(gate, admit) * layer.gate(candidate, new);
            clip(layer.gate(gate, keep) * memory + admitted, memory_clip)
        })?;
        let show = peep(self, 1, &memory)?;
        let state = self.elementwise([&show, &memory], |[show, memory]| {
            layer.gate(gate, show) * output.apply(memory)
        })?;
        Ok((state, memory))
    }

    fn gru_step(
        &mut self,
        layer: &Recurrence,
        [gate, candidate]: [Activation; 2],
        reset_after: bool,
        fed: &View,
        state: &View,
    ) -> Result<View> {
        let hidden = state.shape[1];
        let fed = fed.split(1, &[hidden; 3])?;
        let recurrent = |graph: &mut Graph, state: &View, first: i64, gates: i64| {
            let rows = |view: &View| view.slice(0, hidden * first, hidden * gates, 1);
            let bias = layer.state_bias.as_ref().map(rows).transpose()?;
            let sums = graph.dense_layer(state, &rows(&layer.state_weights)?, bias.as_ref())?;
            sums.split(1, &vec![hidden; gates as usize])
        };
        let sums = recurrent(self, state, 0, if reset_after { 3 } else { 2 })?;
        let reset =
            self.elementwise([&fed[1], &sums[1]], |[fed, sum]| layer.gate(gate, fed + sum))?;
        let proposal = if reset_after {
            self.binary(BinaryOp::Mul, &reset, &sums[2])?
        } else {
            let kept = self.binary(BinaryOp::Mul, &reset, state)?;
            recurrent(self, &kept, 2, 1)?.remove(0)
        };
        let new =
            self.elementwise([&fed[2], &proposal], |[fed, sum]| layer.gate(candidate, fed + sum))?;
        self.elementwise([&fed[0], &sums[0], &new, state], |[fed, sum, new, state]| {
            layer.gate(gate, fed + sum) * (state - &new) + new
        })
    }
}
