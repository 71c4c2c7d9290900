//! A network as calls of tasks and routines on buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tune_ir::{Array, DType, Group, Routine, Task, WeightedTask, Workload};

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
    /// Passed to exactly the arguments that a task declares constant.
    Constant(Array),
    /// Written by one call and read by later ones.
    Activation { bytes: usize },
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
    pub shape: Vec<i64>,
    pub quantization: Option<Quantization>,
}

impl Port {
    pub fn new(name: &str, dtype: DType, shape: &[i64]) -> Port {
        Port { name: name.into(), dtype, shape: shape.to_vec(), quantization: None }
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    /// A position in [`Network::tasks`].
    Task(usize),
    /// A position in [`Network::routines`]. Its arguments are its operand and its result.
    Routine(usize),
}

/// One run of a task or a routine. What it writes overlaps nothing that it reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub callee: Callee,
    /// One value for each argument, in order.
    pub values: Vec<ValueId>,
}

impl Call {
    pub fn task(&self) -> Option<usize> {
        match self.callee {
            Callee::Task(task) => Some(task),
            Callee::Routine(_) => None,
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
    /// The tasks of each alternative. `None` for a routine, which is a piece of its own.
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
