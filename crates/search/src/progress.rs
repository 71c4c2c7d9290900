//! How a run stands, and why it ended.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Trials,
    Deadline,
    Plateau,
    SpaceExhausted,
    /// No task that is left has a schedule that works.
    Hopeless,
    Interrupted,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskProgress {
    /// Trials in this run.
    pub trials: usize,
    /// Trials that the run resumed from.
    pub earlier_trials: usize,
    pub best_seconds: Option<f64>,
    pub default_seconds: Option<f64>,
    /// How often the task runs when each group uses its fastest alternative.
    pub runs: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub tasks: Vec<TaskProgress>,
    pub trials: usize,
    pub elapsed: Duration,
    /// The part of `elapsed` that went into choosing candidates and fitting models.
    pub thinking: Duration,
    /// The sum over the groups that have a result.
    pub total_seconds: f64,
    /// The same sum under default schedules, if they all have a result.
    pub default_total_seconds: Option<f64>,
    /// Groups that are missing from the total.
    pub groups_without_result: usize,
}
