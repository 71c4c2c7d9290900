//! How many more trials the user's budget allows a run and each of its tasks.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::options::{Budget, Options};
use crate::progress::Stop;
use crate::task_search::{End, TaskSearch};

/// The last share of a budget goes to coordinate descent.
const DESCENT_FROM: f64 = 0.85;
/// With no budget, a task ends after this many trials without a gain. The run ends once that many,
/// and a few for each task, have together gained less than this share of the network's time.
const PATIENCE: usize = 128;
const PATIENCE_PER_TASK: usize = 16;
const PLATEAU: f64 = 0.005;
/// A trial may be expected to end this share of the time budget late.
const OVERRUN: f64 = 0.02;

pub(crate) struct Limits {
    budget: Budget,
    started: Instant,
    /// Whether trials are left out that would end too late, which makes a search depend on the clock.
    looks_ahead: bool,
    /// The network's time after recent batches, with the count of trials then.
    totals: VecDeque<(usize, f64)>,
}

impl Limits {
    pub fn new(options: &Options, started: Instant) -> Limits {
        let (budget, looks_ahead) = (options.budget, !options.fixed_effort);
        Limits { budget, started, looks_ahead, totals: VecDeque::new() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn end_early(&mut self, by: Duration) {
        self.budget.time = self.budget.time.map(|time| time.saturating_sub(by));
    }

    /// For the run, after it has begun so many.
    pub fn trials_left(&self, begun: usize) -> Result<usize, Stop> {
        match self.budget.trials.map_or(usize::MAX, |limit| limit - begun) {
            0 => Err(Stop::Trials),
            _ if self.budget.time.is_some_and(|time| self.elapsed() >= time) => Err(Stop::Deadline),
            left => Ok(left),
        }
    }

    /// How many more trials every limit on the task allows.
    pub fn room(&self, task: &TaskSearch) -> usize {
        if task.end.is_some() || task.is_postponed || task.default.is_none() {
            return 0;
        }
        let left = |limit: Option<usize>, used: usize| {
            limit.map_or(usize::MAX, |it| it.saturating_sub(used + task.in_flight))
        };
        let by_count = left(self.budget.trials_per_task, task.trials);
        by_count.min(left(self.patience(), task.stale)).min(self.trials_in_time(task))
    }

    pub fn trials_in_time(&self, task: &TaskSearch) -> usize {
        // A mere prediction is no reason to leave a task without any result.
        let time = self.budget.time.filter(|_| self.looks_ahead && task.best.is_some());
        time.map_or(usize::MAX, |time| {
            let left = time.mul_f64(1.0 + OVERRUN).saturating_sub(self.elapsed());
            (left.as_secs_f64() / task.trial_cost()) as usize
        })
    }

    /// Whether a run with no budget has stopped gaining. `total` gives the network's seconds.
    pub fn has_plateaued(&mut self, trials: usize, tasks: usize, total: impl Fn() -> f64) -> bool {
        if self.budget != Budget::default() {
            return false;
        }
        let (window, total) = (PATIENCE + PATIENCE_PER_TASK * tasks, total());
        self.totals.push_back((trials, total));
        while self.totals.get(1).is_some_and(|(then, _)| then + window <= trials) {
            self.totals.pop_front();
        }
        let (trials_then, total_then) = self.totals[0];
        trials_then + window <= trials && (total_then - total).abs() < PLATEAU * total_then
    }

    pub fn why_none_has_room(&self, tasks: &[TaskSearch]) -> Stop {
        let reason = |task: &TaskSearch| match task.end {
            Some(End::Hopeless) => Stop::Hopeless,
            Some(End::Exhausted) => Stop::SpaceExhausted,
            None if self.budget.trials_per_task == Some(task.trials) => Stop::Trials,
            None if self.patience().is_some_and(|patience| task.stale >= patience) => Stop::Plateau,
            None => Stop::Deadline,
        };
        let reasons: Vec<Stop> = tasks.iter().map(reason).collect();
        let by_priority = [Stop::Deadline, Stop::Trials, Stop::Plateau, Stop::SpaceExhausted];
        by_priority.into_iter().find(|stop| reasons.contains(stop)).unwrap_or(Stop::Hopeless)
    }

    /// Whether any limit on the task, or on the run after so many `trials`, is nearly reached.
    pub fn is_finishing(&self, trials: usize, task: &TaskSearch) -> bool {
        let mostly = |used: usize, limit: Option<usize>| {
            limit.is_some_and(|limit| used as f64 >= DESCENT_FROM * limit as f64)
        };
        self.budget.time.is_some_and(|time| self.elapsed() >= time.mul_f64(DESCENT_FROM))
            || mostly(trials, self.budget.trials)
            || mostly(task.trials, self.budget.trials_per_task)
            || mostly(task.stale, self.patience())
    }

    fn patience(&self) -> Option<usize> {
        self.budget.early_stopping.or((self.budget == Budget::default()).then_some(PATIENCE))
    }
}
