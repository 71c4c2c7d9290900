//! A network as calls of tasks and routines on buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tune_ir::{Array, DType, Group, Routine, Size, Symbol, Task, WeightedTask, Workload};

use crate::control::{Control, Declared, Origin};
use crate::view::Extent;

/// A position in [`Network::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// A dense buffer. It has no shape: each task sees the same bytes in the shape that suits it.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The caller's buffer for this position in [`Network::inputs`].
    Input(usize),
    /// The caller's buffer for this position in [`Network::outputs`]. One call writes all of it,
    /// unless it has no elements, and later calls may read it.
    Output(usize),
    /// Passed to every argument that a task declares constant, and to some others.
    Constant(Array),
    /// Written by one call, or by copies, and read by later ones.
    Activation { bytes: usize },
    /// Written by copies, and kept from one run to the next.
    State { bytes: usize },
}

/// How integers stand for reals: `real = scale * (integer - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    pub scale: f32,
    pub zero_point: i32,
}

/// An input or output as the model's file declares it. Its name is the user's text.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// The bounds, where it varies.
    pub shape: Vec<i64>,
    /// Empty if the shape is fixed. An input's sizes are numbers and single symbols.
    pub varying: Vec<Size>,
    pub quantization: Option<Quantization>,
}

impl Port {
    pub fn new(name: &str, dtype: DType, shape: &[impl Extent]) -> Port {
        let sizes = Size::list(shape);
        let shape = sizes.iter().map(|size| size.range().high).collect();
        let varying = if sizes.iter().any(|size| size.varies()) { sizes } else { Vec::new() };
        Port { name: name.into(), dtype, shape, varying, quantization: None }
    }

    pub fn sizes(&self) -> Vec<Size> {
        if self.varying.is_empty() { Size::list(&self.shape) } else { self.varying.clone() }
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    /// A position in [`Network::tasks`].
    Task(usize),
    /// A position in [`Network::routines`]. Its arguments are its operands and its result.
    Routine(usize),
    /// A position in [`Network::controls`].
    Control(usize),
}

/// One run of a task, a routine or a control step. What it writes overlaps nothing that it reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub callee: Callee,
    /// One value for each argument, in order.
    pub values: Vec<ValueId>,
    /// The value of each of the callee's symbols, in terms of the network's.
    pub sizes: Vec<Size>,
    /// It is skipped if any of these is negative.
    pub only_if: Vec<Size>,
}

impl Call {
    pub fn task(&self) -> Option<usize> {
        match self.callee {
            Callee::Task(task) => Some(task),
            Callee::Routine(_) | Callee::Control(_) => None,
        }
    }
}

/// A layer, or a few that may be fused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The name of its main node in the model's file, which is the user's text.
    pub name: String,
    /// Ways to compute the same values, of which a build takes one. The first is the plainest.
    pub alternatives: Vec<Vec<Call>>,
}

impl Piece {
    /// The tasks of each alternative. `None` for a routine or a control step, which is a piece of its own.
    pub fn tasks(&self) -> Option<Vec<Vec<usize>>> {
        self.alternatives.iter().map(|calls| calls.iter().map(Call::task).collect()).collect()
    }
}

/// A whole model, ready to tune and build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub values: Vec<Value>,
    /// The distinct tasks in order of first appearance, numbered as in [`Network::workload`].
    pub tasks: Vec<Arc<Task>>,
    /// The distinct routines.
    pub routines: Vec<Routine>,
    pub controls: Vec<Control>,
    /// By number.
    pub symbols: Vec<Declared>,
    /// The tasks that an earlier release may not have had, because they hold or touch an operator
    /// that was corrected or that became a routine.
    pub revised: BTreeSet<usize>,
    /// The tasks of alternatives that a build takes only if they were measured to be the fastest.
    pub long_shots: BTreeSet<usize>,
    /// Where attention's scores are vast, the first tasks of the alternatives that may have to store them.
    pub wasteful: BTreeSet<usize>,
    /// Whether it multiplies or stores in narrower types than the model's formulas are written in.
    pub is_narrowed: bool,
    /// In the order in which they run.
    pub pieces: Vec<Piece>,
}

impl Network {
    /// Whether every run makes the same calls on the same sizes.
    pub fn is_fixed(&self) -> bool {
        self.symbols.is_empty() && self.controls.is_empty()
    }

    /// A value for each symbol with which a first run has shapes that agree, if that is easy to find.
    pub fn example_values(&self) -> Vec<i64> {
        let value = |it: &Declared| {
            if it.origin == Origin::Input { it.symbol.samples()[1] } else { it.symbol.low }
        };
        let mut values: Vec<i64> = self.symbols.iter().map(value).collect();
        let is_given = |symbol: &Symbol| self.symbols[symbol.number].origin == Origin::Input;
        for control in &self.controls {
            let Control::Require { smaller, larger, .. } = *control else { continue };
            for (own, other) in [(smaller, larger), (larger, smaller)] {
                if let Some(symbol) = own.as_symbol().filter(is_given)
                    && smaller.at(&values) > larger.at(&values)
                {
                    values[symbol.number] = other.at(&values).clamp(symbol.low, symbol.high);
                }
            }
        }
        values
    }

    /// Whether a build with no record may take an alternative that has this task.
    pub fn suits_default(&self, task: usize) -> bool {
        !self.long_shots.contains(&task) && !self.wasteful.contains(&task)
    }

    /// The tasks with their weights. Pieces that offer the same tasks make one group.
    pub fn workload(&self) -> Workload {
        let unweighted = |task: &Arc<Task>| WeightedTask::new(task.clone(), 0);
        let mut tasks: Vec<_> = self.tasks.iter().map(unweighted).collect();
        let (mut groups, mut positions) = (Vec::new(), BTreeMap::new());
        for alternatives in self.pieces.iter().filter_map(Piece::tasks) {
            for task in alternatives.iter().flatten() {
                tasks[*task].weight += 1;
            }
            let position = *positions.entry(alternatives).or_insert_with_key(|alternatives| {
                groups.push(Group { weight: 0, alternatives: alternatives.clone() });
                groups.len() - 1
            });
            groups[position].weight += 1;
        }
        Workload { tasks, groups }
    }

    /// The calls in order, given the chosen alternative of each piece.
    pub fn calls<'a>(&'a self, choices: &'a [usize]) -> impl Iterator<Item = &'a Call> {
        self.pieces.iter().zip(choices).flat_map(|(piece, choice)| &piece.alternatives[*choice])
    }
}
