//! What a run knows about one task.

use std::collections::HashMap;

use tune_cost::Conditions;
use tune_sketch::{Answer, Candidate, Grid, Space};

use crate::correction::Example;
use crate::measure::{Measured, Verdict};
use crate::model::Model;
use crate::outline::Outline;
use crate::past::{Past, fastest_first, fingerprint};
use crate::scoring::{Scored, Scorer};

/// How many trials a task keeps in full. Beyond that it keeps the fastest and the latest.
const KEPT: usize = 400;
/// An improvement counts as a gain once it adds up to this share of the time.
const GAIN: f64 = 0.005;
/// What a failure counts as, in multiples of the best time.
const FAILURE_PENALTY: f64 = 3.0;
/// A task is given up after this many trials with no result.
const FAILURES_ALLOWED: usize = 48;
/// So many schedules in a row with code that was already tried mean that there is no other.
const REPEATS_ALLOWED: usize = 256;
/// Before any batch has shown it: a trial costs this long, plus so many runs of the kernel.
const TRIAL_OVERHEAD_SECONDS: f64 = 0.025;
const RUNS_PER_TRIAL: f64 = 6.0;

/// One task to tune. All jobs of a run share one kind of target.
pub struct Job {
    pub space: Space,
    pub conditions: Conditions,
    /// Earlier trials of this task on this device, each schedule once.
    pub history: Vec<Past>,
}

pub(crate) struct Trial {
    pub answers: Vec<Answer>,
    pub features: Vec<f32>,
    /// The prediction before this run's corrections.
    pub score: f32,
    /// `None` for a failure.
    pub seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Exhausted,
    Hopeless,
}

pub(crate) struct TaskSearch {
    pub space: Space,
    pub conditions: Conditions,
    pub outline: Outline,
    /// Chosen when the task's first turn comes.
    pub default: Option<Candidate>,
    pub best: Option<(Candidate, f64)>,
    /// Stands in for the best time until there is one.
    predicted_seconds: f64,
    pub roofline_seconds: f64,
    /// The fingerprint of every schedule that was tried, with its seconds.
    pub tried: HashMap<u64, Option<f64>>,
    pub kept: Vec<Trial>,
    /// Schedules from other runs that wait their turn; `None` until they are looked for.
    pub warm_starts: Option<Vec<Candidate>>,
    pub grid: Grid,
    /// Candidates that are being measured. They are in `tried` already.
    pub in_flight: usize,
    pub trials: usize,
    pub earlier_trials: usize,
    /// Trials since the last gain, and the time that it reached.
    pub stale: usize,
    seconds_at_gain: f64,
    /// A running mean of the share of the time that a trial has saved.
    pub recent_gain: f64,
    measured_trial_cost: Option<f64>,
    repeats: usize,
    pub end: Option<End>,
    /// It waits for another turn at working out its right answer.
    pub is_postponed: bool,
}

impl TaskSearch {
    pub fn new(
        Job { space, conditions, history }: Job,
        roofline_seconds: f64,
        model: &Model,
    ) -> TaskSearch {
        let scorer = Scorer::new(&space, conditions, model);
        let timed = fastest_first(&history);
        let best = timed.iter().find_map(|(past, seconds)| Some((past.restore(&space)?, *seconds)));
        // The fastest are the most informative, and an even sample of the rest says what to avoid.
        let (fastest, rest) = timed.split_at(timed.len().min(KEPT / 2));
        let rest = rest.iter().step_by(rest.len().div_ceil(KEPT / 2).max(1));
        let kept = fastest.iter().chain(rest).filter_map(|(past, seconds)| {
            Some(Trial::new(&scorer, &past.restore(&space)?, Some(*seconds)))
        });
        TaskSearch {
            kept: kept.collect(),
            predicted_seconds: scorer.seconds(&space.likeliest().state),
            roofline_seconds,
            outline: Outline::of(space.task()),
            tried: history.iter().map(|past| (fingerprint(&past.steps), past.seconds)).collect(),
            seconds_at_gain: best.as_ref().map_or(f64::INFINITY, |best| best.1),
            earlier_trials: history.len(),
            space,
            conditions,
            best,
            default: None,
            warm_starts: None,
            grid: Grid::default(),
            in_flight: 0,
            trials: 0,
            stale: 0,
            recent_gain: 0.0,
            measured_trial_cost: None,
            repeats: 0,
            end: None,
            is_postponed: false,
        }
    }

    pub fn best_seconds(&self) -> Option<f64> {
        self.best.as_ref().map(|best| best.1)
    }

    pub fn default_seconds(&self) -> Option<f64> {
        *self.tried.get(&fingerprint(self.default.as_ref()?.state.steps()))?
    }

    pub fn expected_seconds(&self) -> f64 {
        self.best_seconds().unwrap_or(self.predicted_seconds)
    }

    /// The seconds that one more trial would take.
    pub fn trial_cost(&self) -> f64 {
        let assumed = TRIAL_OVERHEAD_SECONDS + RUNS_PER_TRIAL * self.expected_seconds();
        self.measured_trial_cost.unwrap_or(assumed)
    }

    /// Trials that have answers and a time, fastest first.
    pub fn elites(&self, count: usize) -> Vec<(&[Answer], f64)> {
        let ours = self.kept.iter().filter(|trial| !trial.answers.is_empty());
        let mut timed: Vec<_> =
            ours.filter_map(|it| Some((&it.answers[..], it.seconds?))).collect();
        timed.sort_by(|a, b| a.1.total_cmp(&b.1));
        timed.truncate(count);
        timed
    }

    /// The kept trials, as the trees learn from them. None until one has a time.
    pub fn examples(&self) -> Vec<Example<'_>> {
        let Some(best) = self.best_seconds() else { return Vec::new() };
        let examples = self.kept.iter().map(|trial| {
            let seconds = trial.seconds.unwrap_or(FAILURE_PENALTY * best);
            Example::new(&trial.features, trial.score, seconds, best)
        });
        examples.collect()
    }

    /// Whether the default schedule is known and still waits for its trial.
    pub fn is_default_pending(&self) -> bool {
        let is_untried = |it: &Candidate| !self.tried.contains_key(&fingerprint(it.state.steps()));
        self.end.is_none() && self.default.as_ref().is_some_and(is_untried)
    }

    /// Learns from a batch, and returns how many trials it held.
    pub fn observe(&mut self, model: &Model, batch: Vec<Scored>, measured: &Measured) -> usize {
        self.in_flight -= batch.len();
        if let Some(seconds) = measured.incumbent_seconds {
            self.correct_incumbent(seconds);
        }
        let (trials_before, was_loaded) = (self.trials, self.trials > 0);
        for (Scored { candidate, fingerprint, .. }, verdict) in
            batch.into_iter().zip(&measured.verdicts)
        {
            match verdict {
                Verdict::Timed(seconds) => self.record(model, candidate, Some(*seconds)),
                Verdict::Failed => self.record(model, candidate, None),
                Verdict::Repeat => self.repeats += 1,
                Verdict::Skipped => drop(self.tried.remove(&fingerprint)),
            }
        }
        let trials = self.trials - trials_before;
        // The first batch also pays for the task's reference output.
        if was_loaded && !measured.is_postponed && !measured.elapsed.is_zero() {
            let cost = measured.elapsed.as_secs_f64() / trials.max(1) as f64;
            self.measured_trial_cost = Some(f64::midpoint(self.trial_cost(), cost));
        }
        if measured.hopeless || (self.best.is_none() && self.trials >= FAILURES_ALLOWED) {
            self.end = Some(End::Hopeless);
        } else if self.repeats >= REPEATS_ALLOWED {
            self.end = Some(End::Exhausted);
        }
        self.forget();
        trials
    }

    /// The other times were measured against the incumbent's, so they move with it.
    pub fn correct_incumbent(&mut self, seconds: f64) {
        let Some((_, record)) = &mut self.best else { return };
        let old = std::mem::replace(record, seconds);
        let kept = self.kept.iter_mut().map(|trial| &mut trial.seconds);
        let times =
            kept.chain(self.tried.values_mut()).flatten().chain([&mut self.seconds_at_gain]);
        times.for_each(|time| *time = *time / old * seconds);
    }

    pub fn retime_default(&mut self, seconds: f64) {
        let Some(default) = &self.default else { return };
        self.tried.insert(fingerprint(default.state.steps()), Some(seconds));
        if self.best_seconds().is_none_or(|best| seconds < best) {
            self.best = Some((default.clone(), seconds));
        }
    }

    fn record(&mut self, model: &Model, candidate: Candidate, seconds: Option<f64>) {
        self.kept.push(Trial::new(
            &Scorer::new(&self.space, self.conditions, model),
            &candidate,
            seconds,
        ));
        self.tried.insert(fingerprint(candidate.state.steps()), seconds);
        self.trials += 1;
        self.stale += 1;
        self.repeats = 0;
        self.recent_gain *= 0.9;
        let before = self.best_seconds();
        let Some(seconds) = seconds.filter(|it| before.is_none_or(|best| *it < best)) else {
            return;
        };
        self.recent_gain += 0.1 * before.map_or(0.0, |best| 1.0 - seconds / best);
        self.best = Some((candidate, seconds));
        if seconds < (1.0 - GAIN) * self.seconds_at_gain {
            (self.stale, self.seconds_at_gain) = (0, seconds);
        }
    }

    /// Keeps memory flat by dropping the older of the slower trials.
    fn forget(&mut self) {
        let mut excess = self.kept.len().saturating_sub(KEPT);
        if excess == 0 {
            return;
        }
        let fast = self.elites(KEPT / 2).last().map_or(0.0, |elite| elite.1);
        self.kept.retain(|trial| {
            let dropped = excess > 0 && trial.seconds.is_none_or(|seconds| seconds >= fast);
            excess -= usize::from(dropped);
            !dropped
        });
    }
}

impl Trial {
    fn new(scorer: &Scorer<'_>, candidate: &Candidate, seconds: Option<f64>) -> Trial {
        let (features, score) = scorer.describe(&candidate.state);
        Trial { answers: candidate.answers.clone(), features, score, seconds }
    }
}
