//! One batch's way through the compiler and the devices into the log.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use rayon::prelude::*;
use tune_codegen::Source;
use tune_ir::WeightedTask;
use tune_measure::{Compiled, Devices, MeasureError};
use tune_records::Outcome;
use tune_search::{Batch, Measured, Scored, Verdict};

use super::journal::{Entry, Journal};
use super::race::{Champion, Runner};
use crate::compile::{Code, TRIAL_PREFIX, print_source};
use crate::exam::Exam;
use crate::{Compiler, Error, Refusal, Result};

/// A kernel that takes longer than this evens out the machine's drift by itself.
const LONGEST_CONTROLLED_SECONDS: f64 = 0.01;
/// A smaller spill may lie outside the main loop, so timing decides.
const MOST_SPILLED_BYTES: usize = 64;

/// What all batches of a run share.
pub(super) struct Trials<'a> {
    pub tasks: Vec<TaskTrials<'a>>,
    /// Absent when estimates are all that is wanted.
    pub devices: Option<(&'a Devices, &'a Compiler)>,
    pub is_estimating: bool,
    pub network_constant_bytes: usize,
    pub journal: &'a Journal<'a>,
    pub must_stop: &'a (dyn Fn() -> bool + Sync),
    /// Why a task can have no result at all, for each such task.
    pub faults: Mutex<Vec<String>>,
}

pub(super) struct TaskTrials<'a> {
    task: &'a WeightedTask,
    exam: OnceLock<Exam<'a>>,
    /// The hash of all code that was tried.
    codes: Mutex<HashSet<u64>>,
    least_spilled_bytes: AtomicUsize,
    is_known_as_slow: AtomicBool,
    /// Held while challenges are settled and reported, so that they are seen in one order.
    champion: Mutex<Option<Champion>>,
}

/// A batch on its way.
pub(super) struct Pass<'a, 'run> {
    pub trials: &'a Trials<'run>,
    task: &'a TaskTrials<'run>,
    pub batch: &'a Batch,
    pub measured: Measured,
    pub runners: Vec<Runner>,
    /// Each candidate that had new code, with that code's hash.
    codes: Vec<(usize, u64)>,
}

impl<'a> TaskTrials<'a> {
    pub fn new(task: &'a WeightedTask) -> TaskTrials<'a> {
        TaskTrials {
            task,
            exam: OnceLock::new(),
            codes: Mutex::default(),
            least_spilled_bytes: AtomicUsize::new(usize::MAX),
            is_known_as_slow: AtomicBool::new(false),
            champion: Mutex::default(),
        }
    }

    /// The code's hash, unless it has been tried.
    fn claim(&self, source: &Source) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (&source.text, &source.manifest).hash(&mut hasher);
        let mut codes = self.codes.lock().unwrap_or_else(PoisonError::into_inner);
        Some(hasher.finish()).filter(|hash| codes.insert(*hash))
    }
}

impl Trials<'_> {
    pub fn judge(&self, batch: &Batch, report: impl FnOnce(Result<Measured>)) {
        let (began, task) = (Instant::now(), &self.tasks[batch.job]);
        let verdicts = vec![Verdict::Skipped; batch.candidates.len()];
        let measured = Measured { verdicts, ..Measured::default() };
        let (runners, codes) = Default::default();
        let mut pass = Pass { trials: self, task, batch, measured, runners, codes };
        let is_controlled = self.is_controlled(batch);
        let mut timed = pass.compile();
        if !is_controlled {
            timed = timed.and_then(|()| pass.time_plainly());
        }
        let mut champion = task.champion.lock().unwrap_or_else(PoisonError::into_inner);
        if champion.is_none() && !self.is_estimating {
            *champion = pass.resumed_champion();
        }
        if is_controlled {
            timed = timed.and_then(|()| pass.time_with_controls(&mut champion));
        }
        // What was timed before a failure still goes in the log.
        let settled = timed.and(pass.settle(&mut champion));
        pass.release_skipped_code();
        report(settled.map(|()| Measured { elapsed: began.elapsed(), ..pass.measured }));
    }

    /// Several devices share a batch out, and one's drift says nothing of another's.
    fn is_controlled(&self, batch: &Batch) -> bool {
        let predicted = batch.candidates[0].predicted_seconds();
        let seconds = batch.incumbent.as_ref().map_or(predicted, |incumbent| incumbent.1);
        let is_alone = self.devices.is_some_and(|(devices, _)| devices.count() == 1);
        is_alone && !self.is_estimating && seconds < LONGEST_CONTROLLED_SECONDS
    }
}

impl<'a, 'run> Pass<'a, 'run> {
    /// Makes a runner of each candidate that compiles.
    fn compile(&mut self) -> Result<()> {
        let sources = self.print()?;
        let (Some((_, compiler)), Some(exam)) = (self.trials.devices, self.exam()) else {
            return sources.into_iter().try_for_each(|(index, _)| self.log_estimate(index));
        };
        let (indices, sources): (Vec<usize>, Vec<Source>) = sources.into_iter().unzip();
        let compiled = compiler.compile_all(&sources, self.trials.must_stop);
        for code in compiled.iter().flatten().flatten() {
            self.task.least_spilled_bytes.fetch_min(code.spilled_bytes, Ordering::Relaxed);
        }
        for (index, compiled) in indices.into_iter().zip(compiled) {
            let Some(compiled) = compiled else { continue };
            match compiled.and_then(|code| self.worth_timing(code)) {
                Ok(code) => {
                    if self.entry(index).is_default {
                        exam.adopt(&code);
                    }
                    self.runners.push(Runner { index, code, reading: None });
                }
                Err(refusal) => self.log(index, refusal.outcome())?,
            }
        }
        Ok(())
    }

    /// A program that spills much more than another of its task is not timed, and the search learns
    /// from it as from any failure.
    fn worth_timing(&self, Code { program, spilled_bytes }: Code) -> Result<Compiled, Refusal> {
        let least = self.task.least_spilled_bytes.load(Ordering::Relaxed);
        match spilled_bytes - least > MOST_SPILLED_BYTES {
            true => Err(Refusal::OverLimit(format!(
                "a thread spills {spilled_bytes} bytes of registers, where another program spills {least}"
            ))),
            false => Ok(program),
        }
    }

    /// The code of each candidate that lowers and that differs from all code tried before.
    fn print(&mut self) -> Result<Vec<(usize, Source)>> {
        let target = &self.trials.journal.device.target;
        let print = |it: &Scored| print_source(&it.candidate.state, target, TRIAL_PREFIX);
        let printed: Vec<Result<Source, Refusal>> =
            self.batch.candidates.par_iter().map(print).collect();
        let mut sources = Vec::new();
        for (index, source) in printed.into_iter().enumerate() {
            match source {
                Ok(source) => match self.task.claim(&source) {
                    Some(hash) => {
                        self.codes.push((index, hash));
                        sources.push((index, source));
                    }
                    None => self.measured.verdicts[index] = Verdict::Repeat,
                },
                Err(refusal) => self.log(index, refusal.outcome())?,
            }
        }
        Ok(sources)
    }

    /// Code that got no trial may come again.
    fn release_skipped_code(&self) {
        let mut codes = self.task.codes.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, hash) in &self.codes {
            if self.measured.verdicts[*index] == Verdict::Skipped {
                codes.remove(hash);
            }
        }
    }

    /// Leaves the rest of the batch for when the evaluator has had more turns.
    pub fn postpone(&mut self) {
        self.measured.is_postponed = true;
        if !self.task.is_known_as_slow.swap(true, Ordering::Relaxed) {
            self.trials.journal.observer.warn(&format!(
                "task `{}` is slow to check against the reference evaluator; the check goes on \
                 between other tasks' trials",
                self.task.task.task.name
            ));
        }
    }

    /// The best schedule of the log that the run resumed from.
    fn resumed_champion(&self) -> Option<Champion> {
        let ((candidate, seconds), (_, compiler)) =
            (self.batch.incumbent.clone()?, self.trials.devices?);
        let code = compiler.compile(&candidate.state).ok()?;
        let is_default = candidate.state.steps() == self.batch.default.state.steps();
        Some(Champion {
            entry: Entry { candidate, is_default, predicted_seconds: None },
            code,
            record: seconds,
        })
    }

    /// Only the loss of every device ends the run.
    pub fn survive(&mut self, error: MeasureError) -> Result<()> {
        match error {
            MeasureError::Stopped => {}
            MeasureError::Reference { .. } => {
                self.measured.hopeless = true;
                self.trials
                    .faults
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(error.to_string());
            }
            lost => return Err(Error::failed(lost)),
        }
        Ok(())
    }

    pub fn exam(&self) -> Option<&'a Exam<'run>> {
        let (devices, bytes) = (self.trials.devices?, self.trials.network_constant_bytes);
        let (task, default) = (&self.task.task.task, &self.batch.default.state);
        Some(
            self.task.exam.get_or_init(|| Exam::new(devices, task.clone(), default.clone(), bytes)),
        )
    }

    pub fn entry(&self, index: usize) -> Entry {
        let scored = &self.batch.candidates[index];
        Entry {
            candidate: scored.candidate.clone(),
            is_default: scored.candidate.state.steps() == self.batch.default.state.steps(),
            predicted_seconds: Some(scored.predicted_seconds()),
        }
    }

    pub fn log_estimate(&mut self, index: usize) -> Result<()> {
        self.log(
            index,
            Outcome::Estimated { seconds: self.batch.candidates[index].predicted_seconds() },
        )
    }

    pub fn log(&mut self, index: usize, outcome: Outcome) -> Result<()> {
        self.measured.verdicts[index] = outcome.seconds().map_or(Verdict::Failed, Verdict::Timed);
        self.write(&self.entry(index), outcome)
    }

    pub fn write(&self, entry: &Entry, outcome: Outcome) -> Result<()> {
        self.trials.journal.write(self.task.task, entry, outcome)
    }
}
