//! The tasks of a network, and how often each runs.

use std::sync::Arc;

use crate::Task;

#[derive(Clone, Debug, PartialEq)]
pub struct WeightedTask {
    pub task: Arc<Task>,
    /// How often the task runs, counting each group as if this task's alternative were chosen.
    pub weight: u64,
    /// The workload key, for a task that came from a dump.
    pub tvm_key: Option<String>,
}

/// A piece of a network that can be computed in several ways, of which a build uses the fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// How often the piece runs.
    pub weight: u64,
    /// Each way as a list of positions in [`Workload::tasks`]. The first is the plainest.
    pub alternatives: Vec<Vec<usize>>,
}

/// What a tuning run works on. Its time is the sum over groups of the fastest alternative, and a
/// task with no alternative is a group of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub tasks: Vec<WeightedTask>,
    pub groups: Vec<Group>,
}
