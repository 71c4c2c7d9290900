//! The run: choose tasks, choose their candidates, measure, learn, and again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use tune_cost::Forest;
use tune_ir::Group;
use tune_sketch::Candidate;

use crate::budget::{cheapest_first, expected_gain, roofline_seconds, sensitivities};
use crate::climb::default_schedule_by;
use crate::correction::{Purpose, fit_correction};
use crate::limits::Limits;
use crate::measure::{Batch, Measure};
use crate::model::Model;
use crate::options::{Options, Strategy};
use crate::outline::Outline;
use crate::pace::Pace;
use crate::past::StoredAnswer;
use crate::progress::{Progress, Stop};
use crate::proposer::Proposer;
use crate::scoring::{Scored, Scorer};
use crate::strategy::{Turn, next_batch};
use crate::task_search::{End, Job, TaskSearch};
use crate::transfer::{Donor, carry, warm_starts};

/// Batches start small, since early trials are the most informative.
const SMALL_BATCH: usize = 4;
const LARGE_BATCH: usize = 8;
const SMALL_BATCHES_UNTIL: usize = 24;
/// With many devices, batches grow so that about this many are in flight. Smaller ones would be
/// chosen on the same results, and each costs a round of evolution.
const BATCHES_IN_FLIGHT: usize = 5;
const LARGEST_BATCH: usize = 64;
/// However little time there is, this many schedules are scored for each that is tried.
const LEAST_SCORED_PER_TRIAL: usize = 4;
/// While other tasks have work, slow checks get this share of the time.
const SLOW_CHECKS_SHARE: f64 = 0.3;
/// When the most rewarding tasks have all the trials in flight that they may, another gets a batch if it
/// promises this share of their reward.
const WORTH_JOINING: f64 = 0.15;
const SIMILAR_TASKS: usize = 3;
/// A report covers every task, so with thousands of them it can cost more than a batch.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// What a task has to offer a whole network.
pub struct Schedules {
    /// With the time that the model predicted before the run.
    pub default: Option<Scored>,
    pub does_default_work: bool,
    pub best: Option<(Candidate, f64)>,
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
    limits: Limits,
    /// The tasks whose default schedules have not had their turn, the costliest last.
    unstarted: Vec<usize>,
    /// The tasks whose right answers are not yet known, and the time that has gone into those.
    postponed: VecDeque<usize>,
    slow_checks: Duration,
    overhead: Duration,
    trials: usize,
    in_flight: usize,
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
        let proposer = jobs.first().map(|job| model.proposer(job.space.target()));
        let start = |job: Job| {
            let roofline = roofline_seconds(job.space.task(), job.space.target());
            TaskSearch::new(job, roofline, model)
        };
        let tasks: Vec<_> = jobs.into_par_iter().map(start).collect();
        Tuner {
            unstarted: cheapest_first(&groups, &tasks),
            tasks,
            groups,
            options,
            model,
            adapted: Vec::new(),
            proposer: proposer.unwrap_or_default(),
            donors: Vec::new(),
            rng: SmallRng::seed_from_u64(options.seed),
            pace: Pace::new(options.fixed_effort),
            limits: Limits::new(&options, started),
            postponed: VecDeque::new(),
            slow_checks: Duration::ZERO,
            overhead: Duration::ZERO,
            trials: 0,
            in_flight: 0,
        }
    }

    /// Starts each task's search with the best schedules of the donors that are most like it.
    pub fn start_from(&mut self, donors: Vec<Donor>) {
        self.donors.extend(donors.into_iter().map(|donor| (Outline::of(&donor.task), donor)));
    }

    /// Searches until something stops it, and calls `report` as batches end.
    pub fn run<M: Measure>(
        &mut self,
        measure: &mut M,
        interrupted: &AtomicBool,
        report: impl FnMut(&Progress),
    ) -> Result<Stop, M::Error> {
        self.run_for(usize::MAX, measure, interrupted, report)
            .map(|stop| stop.unwrap_or(Stop::Trials))
    }

    /// The same, but it returns `None` once it has made so many more trials.
    pub fn run_for<M: Measure>(
        &mut self,
        trials: usize,
        measure: &mut M,
        interrupted: &AtomicBool,
        report: impl FnMut(&Progress),
    ) -> Result<Option<Stop>, M::Error> {
        let last = self.trials.saturating_add(trials);
        self.run_until(measure, interrupted, report, |tuner| tuner.trials >= last)
    }

    /// The same, but it also returns once every task's default schedule has had its trial.
    pub fn try_defaults<M: Measure>(
        &mut self,
        measure: &mut M,
        interrupted: &AtomicBool,
        report: impl FnMut(&Progress),
    ) -> Result<(), M::Error> {
        let is_done = |tuner: &Tuner| tuner.unstarted.is_empty() && tuner.postponed.is_empty();
        self.run_until(measure, interrupted, report, is_done).map(drop)
    }

    pub fn schedules(&self) -> Vec<Schedules> {
        let of_task = |task: &TaskSearch| Schedules {
            default: task
                .default
                .clone()
                .map(|it| Scorer::new(&task.space, task.conditions, self.model).score(it)),
            does_default_work: task.default_seconds().is_some(),
            best: task.best.clone(),
        };
        self.tasks.iter().map(of_task).collect()
    }

    /// The job's best schedule has been timed again, and its other times move with that one.
    pub fn correct(&mut self, job: usize, seconds: f64) {
        self.tasks[job].correct_incumbent(seconds);
    }

    /// The job's default schedule has been timed again, beside its best.
    pub fn retime_default(&mut self, job: usize, seconds: f64) {
        self.tasks[job].retime_default(seconds);
    }

    /// Leaves the end of the time budget to the caller.
    pub fn end_early(&mut self, by: Duration) {
        self.limits.end_early(by);
    }

    fn run_until<M: Measure>(
        &mut self,
        measure: &mut M,
        interrupted: &AtomicBool,
        mut report: impl FnMut(&Progress),
        is_done: impl Fn(&Tuner) -> bool,
    ) -> Result<Option<Stop>, M::Error> {
        let mut reported: Option<Instant> = None;
        report(&self.progress());
        loop {
            if self.in_flight < measure.capacity() {
                let began = Instant::now();
                let next = match interrupted.load(Ordering::Relaxed) {
                    true => Err(Some(Stop::Interrupted)),
                    false if is_done(self) => Err(None),
                    false => {
                        self.next_batch(measure.capacity(), measure.task_capacity()).map_err(Some)
                    }
                };
                self.overhead += began.elapsed();
                match next {
                    Ok(batch) => {
                        batch.into_iter().for_each(|batch| measure.submit(batch));
                        continue;
                    }
                    Err(stop) if self.in_flight == 0 => return Ok(stop),
                    // What is in flight may yet give a reason to go on.
                    Err(_) => {}
                }
            }
            let (Batch { job, candidates, .. }, measured) = measure.receive()?;
            self.in_flight -= candidates.len();
            self.trials += self.tasks[job].observe(self.model, candidates, &measured);
            self.refine_proposer(job);
            if measured.is_postponed {
                self.postpone(job, measured.elapsed);
            }
            if reported.is_none_or(|then| then.elapsed() >= REPORT_INTERVAL) {
                report(&self.progress());
                reported = Some(Instant::now());
            }
        }
    }

    pub fn progress(&self) -> Progress {
        Progress {
            trials: self.trials,
            elapsed: self.limits.elapsed(),
            overhead: self.overhead,
            ..Progress::of(&self.tasks, &self.groups)
        }
    }

    /// `None` when the chosen task turns out to have nothing new to try.
    fn next_batch(&mut self, capacity: usize, task_capacity: usize) -> Result<Option<Batch>, Stop> {
        let allowed = self.limits.trials_left(self.trials + self.in_flight)?;
        if let Some(job) = self.next_to_start().or_else(|| self.next_to_resume(allowed)) {
            return Ok(self.default_batch(job));
        }
        let total = || Progress::of(&self.tasks, &self.groups).total_seconds;
        let chosen = match self.limits.has_plateaued(self.trials, self.tasks.len(), total) {
            true => Err(Stop::Plateau),
            false => self
                .most_rewarding(task_capacity)
                .ok_or_else(|| self.limits.why_none_has_room(&self.tasks)),
        };
        let job = match chosen {
            Ok(job) => job,
            Err(stop) => return self.resume().map(|job| self.default_batch(job)).ok_or(stop),
        };
        let task = &self.tasks[job];
        let is_young = task.earlier_trials + task.trials < SMALL_BATCHES_UNTIL;
        let large = (capacity / BATCHES_IN_FLIGHT).clamp(LARGE_BATCH, LARGEST_BATCH);
        let size = if is_young { SMALL_BATCH } else { large };
        let count =
            size.min(self.limits.room(task)).min(allowed).min(task_capacity - task.in_flight);
        self.refit();
        let candidates = self.take_turn(job, count.max(1));
        Ok(self.batch(job, candidates))
    }

    /// The task's default schedule, unless that has been tried.
    fn default_batch(&mut self, job: usize) -> Option<Batch> {
        let task = &self.tasks[job];
        let default = task.default.iter().filter(|_| task.is_default_pending()).cloned().collect();
        self.batch(job, default)
    }

    fn postpone(&mut self, job: usize, spent: Duration) {
        self.slow_checks += spent;
        if !std::mem::replace(&mut self.tasks[job].is_postponed, true) {
            self.postponed.push_back(job);
        }
    }

    /// A postponed task, if it is their turn or the `trials_left` are all theirs. A search that
    /// must not depend on the clock waits for each check.
    fn next_to_resume(&mut self, trials_left: usize) -> Option<usize> {
        let is_due = self.options.fixed_effort
            || trials_left <= self.postponed.len()
            || self.slow_checks < self.limits.elapsed().mul_f64(SLOW_CHECKS_SHARE);
        is_due.then(|| self.resume())?
    }

    fn resume(&mut self) -> Option<usize> {
        self.postponed.pop_front().inspect(|job| self.tasks[*job].is_postponed = false)
    }

    fn batch(&mut self, job: usize, candidates: Vec<Candidate>) -> Option<Batch> {
        let task = &mut self.tasks[job];
        let default = task.default.clone().filter(|_| !candidates.is_empty())?;
        let scorer =
            Scorer::new(&task.space, task.conditions, self.model).with_adapted(&self.adapted);
        let candidates: Vec<_> = candidates.into_iter().map(|it| scorer.score(it)).collect();
        task.tried.extend(candidates.iter().map(|it| (it.fingerprint, None)));
        task.in_flight += candidates.len();
        self.in_flight += candidates.len();
        Some(Batch { job, candidates, default, incumbent: task.best.clone() })
    }

    /// Every task's default schedule comes before any other trial.
    fn next_to_start(&mut self) -> Option<usize> {
        let (tasks, limits) = (&mut self.tasks, &self.limits);
        let mut waiting = std::iter::from_fn(|| self.unstarted.pop());
        let first = waiting.find(|job| limits.trials_in_time(&tasks[*job]) > 0)?;
        if tasks[first].default.is_none() {
            let next = self.unstarted.iter().rev().copied();
            let jobs: Vec<usize> =
                [first].into_iter().chain(next).take(2 * rayon::current_num_threads()).collect();
            let default = |job: &usize| match (&tasks[*job], self.options.unguided) {
                (task, true) => task.space.likeliest(),
                (task, false) => default_schedule_by(&task.space, task.conditions, self.model),
            };
            let defaults: Vec<Candidate> = jobs.par_iter().map(default).collect();
            for (job, default) in jobs.into_iter().zip(defaults) {
                tasks[job].default = Some(default);
            }
        }
        Some(first)
    }

    fn most_rewarding(&self, task_capacity: usize) -> Option<usize> {
        let sensitivities = sensitivities(&self.groups, &self.tasks);
        let worth = |job: usize| {
            let task = &self.tasks[job];
            let cost = if self.options.fixed_effort { 1.0 } else { task.trial_cost() };
            (job, sensitivities[job] * expected_gain(task) / cost)
        };
        let open = (0..self.tasks.len()).filter(|job| self.limits.room(&self.tasks[*job]) > 0);
        let open: Vec<(usize, f64)> = open.map(worth).collect();
        let least = WORTH_JOINING * open.iter().map(|(_, worth)| *worth).fold(0.0, f64::max);
        let may_join = |(job, worth): &(usize, f64)| {
            self.tasks[*job].in_flight < task_capacity && *worth >= least
        };
        open.into_iter().filter(may_join).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(job, _)| job)
    }

    fn take_turn(&mut self, job: usize, count: usize) -> Vec<Candidate> {
        let task = &self.tasks[job];
        if task.warm_starts.is_none() {
            let scorer = Scorer::new(&task.space, task.conditions, self.model);
            let best_last = warm_starts(&scorer, &self.donors).into_iter().rev().collect();
            self.tasks[job].warm_starts = Some(best_last);
        }
        let effort = self.pace.effort(self.limits.elapsed()).max(LEAST_SCORED_PER_TRIAL * count);
        let began = Instant::now();
        let turn = Turn {
            options: &self.options,
            model: self.model,
            adapted: &self.adapted,
            proposer: &self.proposer,
            hints: self.hints(job),
            count,
            effort,
            finishing: self.limits.is_finishing(self.trials, &self.tasks[job]),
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
        let is_due = self.pace.should_fit(self.limits.elapsed(), trials);
        if is_due && self.learns() && !self.options.unguided {
            let began = Instant::now();
            let examples: Vec<_> = self.tasks.iter().map(TaskSearch::examples).collect();
            // The run can go on with the trees that it has, should a back end refuse the data.
            if let Ok(correction) = fit_correction(&examples, Purpose::SameTasks, self.rng.random())
            {
                self.adapted = correction.trees;
            }
            self.pace.fitted(trials, began.elapsed());
        }
    }

    fn refine_proposer(&mut self, job: usize) {
        let task = &self.tasks[job];
        if self.learns() && task.kept.len() >= LARGE_BATCH && task.stale < LARGE_BATCH {
            self.proposer.refine(&task.space, &task.elites(SMALL_BATCH));
        }
    }
}
