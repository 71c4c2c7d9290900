//! How a run stands, and why it ended.

use std::time::Duration;

use tune_ir::Group;

use crate::budget::leaders;
use crate::task_search::TaskSearch;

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
    pub overhead: Duration,
    /// The sum over the groups that have a result.
    pub total_seconds: f64,
    /// The same sum under default schedules, if they all have a result.
    pub default_total_seconds: Option<f64>,
    /// Groups that are missing from the total.
    pub groups_without_result: usize,
}

impl Progress {
    /// Without the run's own counts and times.
    pub(crate) fn of(tasks: &[TaskSearch], groups: &[Group]) -> Progress {
        let of_task = |task: &TaskSearch| TaskProgress {
            trials: task.trials,
            earlier_trials: task.earlier_trials,
            best_seconds: task.best_seconds(),
            default_seconds: task.default_seconds(),
            runs: 0,
        };
        let mut each: Vec<TaskProgress> = tasks.iter().map(of_task).collect();
        let best = leaders(groups, |task| tasks[task].best_seconds());
        let defaults = leaders(groups, |task| tasks[task].default_seconds());
        let mut progress = Progress { default_total_seconds: Some(0.0), ..Progress::default() };
        for ((group, leader), (_, default)) in best.zip(defaults) {
            let Some((chosen, seconds)) = leader else {
                progress.groups_without_result += 1;
                continue;
            };
            let weight = group.weight as f64;
            progress.total_seconds += weight * seconds;
            progress.default_total_seconds =
                progress.default_total_seconds.zip(default).map(|(sum, it)| sum + weight * it.1);
            for task in chosen {
                each[*task].runs = each[*task].runs.saturating_add(group.weight);
            }
        }
        Progress { tasks: each, ..progress }
    }
}
