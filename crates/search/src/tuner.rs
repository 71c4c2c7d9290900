//! The run: choose tasks, choose their candidates, measure, learn, and again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use tune_cost::{Conditions, Forest};
use tune_ir::Group;
use tune_sketch::{Candidate, Space};

use crate::budget::{expected_gain, leaders, stakes};
use crate::model::{Proposer, fit_correction};
use crate::pace::Pace;
use crate::strategy::{Turn, next_batch};
use crate::task_search::{End, TaskSearch};
use crate::transfer::{Outline, carry, openings};
use crate::{
    Batch, Budget, Donor, Measure, Model, Options, Past, Progress, Scorer, Stop, StoredAnswer,
    Strategy, TaskProgress, default_schedule_by,
};

/// Batches start small, since early trials teach the most.
const SMALL_BATCH: usize = 4;
const LARGE_BATCH: usize = 8;
const SMALL_BATCHES_UNTIL: usize = 24;
/// The last share of a budget goes to coordinate descent.
const DESCENT_FROM: f64 = 0.85;
/// With no budget, a task ends after this many trials without a gain. The run ends once that many,
/// and a few for each task, have together gained less than this share of the network's time.
const PATIENCE: usize = 128;
const PATIENCE_PER_TASK: usize = 16;
const PLATEAU: f64 = 0.005;
/// A trial may be expected to end this share of the time budget late.
const OVERRUN: f64 = 0.02;
const SIMILAR_TASKS: usize = 3;

/// One task to tune. All jobs of a run share one kind of target.
pub struct Job {
    pub space: Space,
    pub conditions: Conditions,
    /// Earlier trials of this task on this device, each schedule once.
    pub history: Vec<Past>,
}

pub struct Tuner<'a> {
    tasks: Vec<TaskSearch>,
    groups: Vec<Group>,
    options: Options,
    model: &'a Model,
    /// Trees that correct the model's errors in this run.
    adapted: Vec<Forest>,
    proposer: Proposer,
    donors: Vec<(Outline, Donor)>,
    rng: SmallRng,
    pace: Pace,
    started: Instant,
    thinking: Duration,
    trials: usize,
    /// The network's time after recent batches, with the count of trials then.
    totals: VecDeque<(usize, f64)>,
}

impl<'a> Tuner<'a> {
    /// `groups` refer to positions in `jobs`. The time budget counts from `started`.
    pub fn new(
        jobs: Vec<Job>,
        groups: Vec<Group>,
        model: &'a Model,
        options: Options,
        started: Instant,
    ) -> Tuner<'a> {
        let proposer = jobs.first().map(|job| model.proposer(job.space.target()).clone());
        Tuner {
            tasks: jobs.into_par_iter().map(|job| TaskSearch::new(job, model)).collect(),
            groups,
            options,
            model,
            adapted: Vec::new(),
            proposer: proposer.unwrap_or_default(),
            donors: Vec::new(),
            rng: SmallRng::seed_from_u64(options.seed),
            pace: Pace::new(options.fixed_effort),
            started,
            thinking: Duration::ZERO,
            trials: 0,
            totals: VecDeque::new(),
        }
    }

    /// Opens each task's search with the best schedules of the donors that are most like it.
    pub fn start_from(&mut self, donors: Vec<Donor>) {
        self.donors.extend(donors.into_iter().map(|donor| (Outline::of(&donor.task), donor)));
    }

    /// Searches until something stops it, and calls `report` after every batch.
    pub fn run<M: Measure>(
        &mut self,
        measure: &mut M,
        interrupted: &AtomicBool,
        mut report: impl FnMut(&Progress),
    ) -> Result<Stop, M::Error> {
        loop {
            if self.in_flight() < measure.capacity() {
                let began = Instant::now();
                let next = match interrupted.load(Ordering::Relaxed) {
                    true => Err(Stop::Interrupted),
                    false => self.next_batch(),
                };
                self.thinking += began.elapsed();
                match next {
                    Ok(batch) => {
                        batch.into_iter().for_each(|batch| measure.submit(batch));
                        continue;
                    }
                    Err(stop) if self.in_flight() == 0 => return Ok(stop),
                    // What is in flight may yet give a reason to go on.
                    Err(_) => {}
                }
            }
            let (Batch { job, candidates, .. }, measured) = measure.receive()?;
            self.trials += self.tasks[job].observe(self.model, candidates, &measured);
            self.teach_proposer(job);
            report(&self.progress());
        }
    }

    pub fn progress(&self) -> Progress {
        let task = |task: &TaskSearch| TaskProgress {
            trials: task.trials,
            earlier_trials: task.earlier_trials,
            best_seconds: task.best_seconds(),
            default_seconds: task.default_seconds(),
            runs: 0,
        };
        let mut progress = Progress {
            tasks: self.tasks.iter().map(task).collect(),
            trials: self.trials,
            elapsed: self.started.elapsed(),
            thinking: self.thinking,
            default_total_seconds: Some(0.0),
            ..Progress::default()
        };
        let best = leaders(&self.groups, |job| self.tasks[job].best_seconds());
        let defaults = leaders(&self.groups, |job| self.tasks[job].default_seconds());
        for ((group, leader), (_, default)) in best.zip(defaults) {
            let Some((jobs, seconds)) = leader else {
                progress.groups_without_result += 1;
                continue;
            };
            let weight = group.weight as f64;
            progress.total_seconds += weight * seconds;
            progress.default_total_seconds =
                progress.default_total_seconds.zip(default).map(|(sum, it)| sum + weight * it.1);
            jobs.iter().for_each(|job| progress.tasks[*job].runs += group.weight);
        }
        progress
    }

    fn in_flight(&self) -> usize {
        self.tasks.iter().map(|task| task.in_flight).sum()
    }

    /// `None` when the chosen task turns out to have nothing new to try.
    fn next_batch(&mut self) -> Result<Option<Batch>, Stop> {
        let Budget { time, trials, .. } = self.options.budget;
        let allowed = trials.map_or(usize::MAX, |limit| limit - self.trials - self.in_flight());
        if allowed == 0 {
            return Err(Stop::Trials);
        } else if time.is_some_and(|time| self.started.elapsed() >= time) {
            return Err(Stop::Deadline);
        }
        let stakes = stakes(&self.groups, &self.tasks);
        if let Some(job) = self.next_to_open(&stakes) {
            let task = &self.tasks[job];
            let default = task.default.iter().filter(|_| task.owes_default()).cloned().collect();
            return Ok(self.batch(job, default));
        } else if self.has_plateaued() {
            return Err(Stop::Plateau);
        }
        let job = self.most_rewarding(&stakes).ok_or_else(|| self.why_nothing_is_left())?;
        let task = &self.tasks[job];
        let is_young = task.earlier_trials + task.trials < SMALL_BATCHES_UNTIL;
        let size = if is_young { SMALL_BATCH } else { LARGE_BATCH };
        let count = size.min(self.room(job)).min(allowed);
        self.refit();
        let candidates = self.take_turn(job, count.max(1));
        Ok(self.batch(job, candidates))
    }

    fn batch(&mut self, job: usize, candidates: Vec<Candidate>) -> Option<Batch> {
        let task = &mut self.tasks[job];
        let default = task.default.clone().filter(|_| !candidates.is_empty())?;
        let scorer =
            Scorer::new(&task.space, task.conditions, self.model).with_adapted(&self.adapted);
        let candidates: Vec<_> = candidates.into_iter().map(|it| scorer.score(it)).collect();
        task.tried.extend(candidates.iter().map(|it| (it.fingerprint, None)));
        task.in_flight += candidates.len();
        Some(Batch { job, candidates, default, incumbent: task.best.clone() })
    }

    /// Every task's default schedule comes before any other trial, the costliest tasks first.
    fn next_to_open(&mut self, stakes: &[f64]) -> Option<usize> {
        let waits = |job: &usize| {
            let task = &self.tasks[*job];
            (task.default.is_none() || task.owes_default()) && self.trials_in_time(*job) > 0
        };
        let mut jobs: Vec<usize> = (0..self.tasks.len()).filter(waits).collect();
        let share = |job: &usize| stakes[*job] * self.tasks[*job].expected_seconds();
        jobs.sort_by(|a, b| share(b).total_cmp(&share(a)));
        let first = *jobs.first()?;
        if self.tasks[first].default.is_none() {
            jobs.retain(|job| self.tasks[*job].default.is_none());
            jobs.truncate(2 * rayon::current_num_threads());
            let default = |job: &usize| match (&self.tasks[*job], self.options.unguided) {
                (task, true) => task.space.likeliest(),
                (task, false) => default_schedule_by(&task.space, task.conditions, self.model),
            };
            let defaults: Vec<Candidate> = jobs.par_iter().map(default).collect();
            for (job, default) in jobs.into_iter().zip(defaults) {
                self.tasks[job].default = Some(default);
            }
        }
        Some(first)
    }

    fn most_rewarding(&self, stakes: &[f64]) -> Option<usize> {
        let worth = |job: usize| {
            let task = &self.tasks[job];
            let cost = if self.options.fixed_effort { 1.0 } else { task.trial_cost() };
            (job, stakes[job] * expected_gain(task) / cost)
        };
        let open = (0..self.tasks.len()).filter(|job| self.room(*job) > 0);
        open.map(worth).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(job, _)| job)
    }

    /// How many more trials every limit on the task allows.
    fn room(&self, job: usize) -> usize {
        let task = &self.tasks[job];
        let left = |limit: Option<usize>, used: usize| {
            limit.map_or(usize::MAX, |it| it.saturating_sub(used + task.in_flight))
        };
        if task.end.is_some() || task.default.is_none() {
            return 0;
        }
        let by_count = left(self.options.budget.trials_per_task, task.trials);
        by_count.min(left(self.patience(), task.stale)).min(self.trials_in_time(job))
    }

    fn trials_in_time(&self, job: usize) -> usize {
        let Some(time) = self.options.budget.time else { return usize::MAX };
        let left = time.mul_f64(1.0 + OVERRUN).saturating_sub(self.started.elapsed());
        let task = &self.tasks[job];
        // A mere prediction is no reason to leave a task without any result.
        match self.options.fixed_effort || task.best.is_none() {
            true => usize::MAX,
            false => (left.as_secs_f64() / task.trial_cost()) as usize,
        }
    }

    fn patience(&self) -> Option<usize> {
        let budget = self.options.budget;
        budget.early_stopping.or((budget == Budget::default()).then_some(PATIENCE))
    }

    fn has_plateaued(&mut self) -> bool {
        if self.options.budget != Budget::default() {
            return false;
        }
        let window = PATIENCE + PATIENCE_PER_TASK * self.tasks.len();
        let total = self.progress().total_seconds;
        self.totals.push_back((self.trials, total));
        while self.totals.get(1).is_some_and(|(trials, _)| trials + window <= self.trials) {
            self.totals.pop_front();
        }
        let (trials_then, total_then) = self.totals[0];
        trials_then + window <= self.trials && (total_then - total).abs() < PLATEAU * total_then
    }

    fn why_nothing_is_left(&self) -> Stop {
        let reason = |task: &TaskSearch| match task.end {
            Some(End::Hopeless) => Stop::Hopeless,
            Some(End::Exhausted) => Stop::SpaceExhausted,
            None if self.options.budget.trials_per_task == Some(task.trials) => Stop::Trials,
            None if self.patience().is_some_and(|patience| task.stale >= patience) => Stop::Plateau,
            None => Stop::Deadline,
        };
        let reasons: Vec<Stop> = self.tasks.iter().map(reason).collect();
        let telling = [Stop::Deadline, Stop::Trials, Stop::Plateau, Stop::SpaceExhausted];
        telling.into_iter().find(|stop| reasons.contains(stop)).unwrap_or(Stop::Hopeless)
    }

    fn is_finishing(&self, task: &TaskSearch) -> bool {
        let budget = self.options.budget;
        let mostly = |used: usize, limit: Option<usize>| {
            limit.is_some_and(|limit| used as f64 >= DESCENT_FROM * limit as f64)
        };
        budget.time.is_some_and(|time| self.started.elapsed() >= time.mul_f64(DESCENT_FROM))
            || mostly(self.trials, budget.trials)
            || mostly(task.trials, budget.trials_per_task)
            || mostly(task.stale, self.patience())
    }

    fn take_turn(&mut self, job: usize, count: usize) -> Vec<Candidate> {
        let task = &self.tasks[job];
        if task.openings.is_none() {
            let scorer = Scorer::new(&task.space, task.conditions, self.model);
            let best_last = openings(&scorer, &self.donors).into_iter().rev().collect();
            self.tasks[job].openings = Some(best_last);
        }
        let (began, effort) = (Instant::now(), self.pace.effort(self.started.elapsed()));
        let turn = Turn {
            options: &self.options,
            model: self.model,
            adapted: &self.adapted,
            proposer: &self.proposer,
            hints: self.hints(job),
            count,
            effort,
            finishing: self.is_finishing(&self.tasks[job]),
        };
        let candidates = next_batch(&mut self.tasks[job], turn, &mut self.rng);
        self.pace.evolved(effort, began.elapsed());
        if candidates.is_empty() {
            self.tasks[job].end = Some(End::Exhausted);
        }
        candidates
    }

    /// The best schedules of the most similar tasks that are past their defaults.
    fn hints(&self, job: usize) -> Vec<Candidate> {
        let task = &self.tasks[job];
        let others = self.tasks.iter().enumerate().filter(|(index, _)| *index != job);
        let tuned = others.map(|(_, other)| other).filter(|other| other.kept.len() > SMALL_BATCH);
        let closest = task.outline.closest(tuned.map(|other| (&other.outline, other)));
        let hints = closest.into_iter().take(SIMILAR_TASKS).filter_map(|other| {
            let answers = other.best.as_ref()?.0.answers.iter().map(StoredAnswer::from);
            Some(carry(&task.space, &other.outline, &answers.collect::<Vec<_>>()))
        });
        hints.collect()
    }

    fn learns(&self) -> bool {
        matches!(self.options.strategy, Strategy::Evolve | Strategy::Propose)
    }

    fn refit(&mut self) {
        let trials = self.tasks.iter().map(|task| task.trials + task.earlier_trials).sum();
        let is_due = self.pace.should_fit(self.started.elapsed(), trials);
        if is_due && self.learns() && !self.options.unguided {
            let began = Instant::now();
            let examples: Vec<_> = self.tasks.iter().map(TaskSearch::examples).collect();
            // The run can go on with the trees that it has, should a back end refuse the data.
            if let Ok(correction) = fit_correction(&examples, self.rng.random()) {
                self.adapted = correction.trees;
            }
            self.pace.fitted(trials, began.elapsed());
        }
    }

    fn teach_proposer(&mut self, job: usize) {
        let task = &self.tasks[job];
        if self.learns() && task.kept.len() >= LARGE_BATCH && task.stale < LARGE_BATCH {
            self.proposer.refine(&task.space, &task.elites(SMALL_BATCH));
        }
    }
}
