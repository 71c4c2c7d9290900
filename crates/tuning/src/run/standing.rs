//! What a tuning run tells its caller, while it works and at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use tune_ir::{Group, WeightedTask};
use tune_records::{Comparison, FailureKind};
use tune_search::{Progress, Stop};

pub trait Observer: Sync {
    /// Called when the search starts and as batches end, at most ten times a second.
    fn advanced(&self, standing: &Standing);
    fn note(&self, text: &str);
    fn warn(&self, text: &str);
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskStanding {
    /// The task's number in the input.
    pub index: usize,
    pub name: String,
    pub flops: f64,
    /// Trials in this run.
    pub trials: usize,
    /// Trials that were in the log already.
    pub earlier_trials: usize,
    pub best_seconds: Option<f64>,
    pub default_seconds: Option<f64>,
    /// How often the network runs the task; zero when another alternative is faster.
    pub runs: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub tasks: Vec<TaskStanding>,
    pub trials: usize,
    pub elapsed: Duration,
    /// The part of `elapsed` that went into choosing candidates and fitting models.
    pub overhead: Duration,
    /// The tasks' best times, each by how often it runs.
    pub total_seconds: f64,
    pub default_total_seconds: Option<f64>,
    /// Whether the total leaves nothing out for want of a result.
    pub is_complete: bool,
    /// Whether the times are the model's guesses.
    pub estimated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub standing: Standing,
    pub stop: Stop,
    /// Of the whole network, if the run ended with one. The totals are then its times.
    pub comparison: Option<Comparison>,
    /// How many trials failed in each way, with the first one's task and reason.
    pub failures: BTreeMap<FailureKind, (usize, String)>,
}

/// What the final comparison found.
pub(super) struct Ending {
    pub comparison: Comparison,
    /// Each group's alternative in the network that won.
    pub choices: Vec<usize>,
    /// By task: its seconds in that network, and in the default one.
    pub seconds: Vec<[Option<f64>; 2]>,
}

impl Standing {
    /// `tasks` holds the run's tasks with their numbers, in the order of `progress`.
    pub(super) fn new(
        tasks: &[(usize, &WeightedTask)],
        progress: &Progress,
        estimated: bool,
    ) -> Standing {
        let standings =
            tasks.iter().zip(&progress.tasks).map(|((index, task), state)| TaskStanding {
                index: *index,
                name: task.task.name.clone(),
                flops: task.task.flops(),
                trials: state.trials,
                earlier_trials: state.earlier_trials,
                best_seconds: state.best_seconds,
                default_seconds: state.default_seconds,
                runs: state.runs,
            });
        Standing {
            tasks: standings.collect(),
            trials: progress.trials,
            elapsed: progress.elapsed,
            overhead: progress.overhead,
            total_seconds: progress.total_seconds,
            default_total_seconds: progress.default_total_seconds,
            is_complete: progress.groups_without_result == 0,
            estimated,
        }
    }

    /// Takes the times and the alternatives of the network that won.
    pub(super) fn end_with(&mut self, ending: &Ending, groups: &[Group]) {
        self.total_seconds = ending.comparison.kept_seconds();
        self.default_total_seconds = Some(ending.comparison.default_seconds());
        for (task, [kept, default]) in self.tasks.iter_mut().zip(&ending.seconds) {
            task.best_seconds = kept.or(task.best_seconds);
            task.default_seconds = default.or(task.default_seconds);
            task.runs = 0;
        }
        for (group, choice) in groups.iter().zip(&ending.choices) {
            group.alternatives[*choice]
                .iter()
                .for_each(|task| self.tasks[*task].runs += group.weight);
        }
    }
}
