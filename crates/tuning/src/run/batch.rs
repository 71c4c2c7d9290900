//! One batch's way through the compiler and the devices into the log.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rayon::prelude::*;
use tune_backend::Compiled;
use tune_codegen::Source;
use tune_driver::{Code, Compiler};
use tune_files::{Error, Result};
use tune_fleet::{Devices, MeasureError};
use tune_ir::WeightedTask;

use tune_records::{Failure, FailureKind, Outcome, Trial};
use tune_search::{Batch, Measured, Scored, Verdict};

use tune_sketch::Candidate;

use super::clock::Clock;
use super::journal::{Entry, Journal};
use super::reading::Reading;
use crate::checker::Checker;

/// A smaller spill may lie outside the main loop, so timing decides.
const MOST_SPILLED_BYTES: usize = 64;

/// What all batches of a run share.
pub(super) struct Trials<'a> {
    pub tasks: Vec<TaskTrials<'a>>,
    /// Absent when estimates are all that is wanted.
    pub devices: Option<&'a Devices>,
    pub compiler: &'a Compiler,
    pub is_estimating: bool,
    pub network_constant_bytes: usize,
    pub journal: &'a Journal<'a>,
    pub clock: Clock<'a>,
    /// Why a task can have no result at all, for each such task.
    pub faults: Mutex<Vec<String>>,
}

pub(super) struct TaskTrials<'a> {
    pub task: &'a WeightedTask,
    checker: OnceLock<Checker<'a>>,
    /// The hash of all code that was tried.
    codes: Mutex<HashSet<u64>>,
    least_spilled_bytes: AtomicUsize,
    is_known_as_slow: AtomicBool,
    /// Held while challenges are settled and reported, so that they are seen in one order.
    incumbent: Mutex<Option<Incumbent>>,
}

/// The fastest program of a task so far.
#[derive(Clone)]
pub(super) struct Incumbent {
    pub entry: Entry,
    pub code: Arc<Compiled>,
    pub record: f64,
}

/// A program of the batch that is not yet in the log.
pub(super) struct Contender {
    /// Its candidate's position in the batch.
    pub index: usize,
    pub code: Arc<Compiled>,
    pub reading: Option<Reading>,
}

impl Contender {
    pub fn apparent_seconds(&self) -> f64 {
        self.reading.as_ref().map_or(f64::INFINITY, Reading::apparent_seconds)
    }
}

/// A batch on its way.
pub(super) struct Pass<'a, 'run> {
    pub trials: &'a Trials<'run>,
    pub task: &'a TaskTrials<'run>,
    pub batch: &'a Batch,
    pub measured: Measured,
    pub contenders: Vec<Contender>,
    /// Each candidate that had new code, with that code's hash.
    codes: Vec<(usize, u64)>,
    /// The batch's number in the log.
    number: u64,
}

impl Trials<'_> {
    /// Whether kernels are timed on the processor that compiles and searches.
    pub fn shares_this_cpu(&self) -> bool {
        self.devices.is_some_and(Devices::shares_this_cpu)
    }

    /// The best schedule of the log that the run resumed from.
    pub fn resumed(
        &self,
        (candidate, record): (Candidate, f64),
        default: &Candidate,
    ) -> Option<Incumbent> {
        let code = Arc::new(self.compiler.compile(&candidate.state).ok()?);
        let is_default = candidate.state.steps() == default.state.steps();
        Some(Incumbent {
            entry: Entry { candidate, is_default, predicted_seconds: None },
            code,
            record,
        })
    }
}

impl<'a> TaskTrials<'a> {
    pub fn new(task: &'a WeightedTask) -> TaskTrials<'a> {
        TaskTrials {
            task,
            checker: OnceLock::new(),
            codes: Mutex::default(),
            least_spilled_bytes: AtomicUsize::new(usize::MAX),
            is_known_as_slow: AtomicBool::new(false),
            incumbent: Mutex::default(),
        }
    }

    pub fn incumbent(&self) -> MutexGuard<'_, Option<Incumbent>> {
        self.incumbent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The code's hash, unless it has been tried.
    fn claim(&self, source: &Source) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (&source.text, &source.manifest).hash(&mut hasher);
        let mut codes = self.codes.lock().unwrap_or_else(PoisonError::into_inner);
        Some(hasher.finish()).filter(|hash| codes.insert(*hash))
    }
}

impl<'a, 'run> Pass<'a, 'run> {
    pub fn new(trials: &'a Trials<'run>, batch: &'a Batch) -> Pass<'a, 'run> {
        let verdicts = vec![Verdict::Skipped; batch.candidates.len()];
        let measured = Measured { verdicts, ..Measured::default() };
        let (contenders, codes) = Default::default();
        let number = trials.journal.new_batch();
        Pass { trials, task: &trials.tasks[batch.job], batch, measured, contenders, codes, number }
    }

    /// Makes a contender of each candidate that compiles.
    pub fn compile(&mut self) -> Result<()> {
        let sources = self.print()?;
        let Some(checker) = self.checker() else {
            return sources.into_iter().try_for_each(|(index, _)| self.log_estimate(index));
        };
        let (indices, sources): (Vec<usize>, Vec<Source>) = sources.into_iter().unzip();
        let compiled =
            self.trials.compiler.compile_all(&sources, &|| self.trials.clock.must_stop());
        for code in compiled.iter().flatten().flatten() {
            self.task.least_spilled_bytes.fetch_min(code.spilled_bytes, Ordering::Relaxed);
        }
        for (index, compiled) in indices.into_iter().zip(compiled) {
            let Some(compiled) = compiled else { continue };
            match compiled.and_then(|code| self.worth_timing(code)) {
                Ok(code) => {
                    if self.entry(index).is_default {
                        checker.adopt(&code);
                    }
                    self.contenders.push(Contender { index, code: Arc::new(code), reading: None });
                }
                Err(refusal) => self.log(index, Outcome::Failed(refusal))?,
            }
        }
        Ok(())
    }

    /// A program that spills much more than another of its task is not timed, and the search learns
    /// from it as from any failure.
    fn worth_timing(&self, Code { program, spilled_bytes }: Code) -> Result<Compiled, Failure> {
        let least = self.task.least_spilled_bytes.load(Ordering::Relaxed);
        match spilled_bytes - least > MOST_SPILLED_BYTES {
            true => Err(FailureKind::OverLimit.because(format!(
                "a thread spills {spilled_bytes} bytes of registers, where another program spills {least}"
            ))),
            false => Ok(program),
        }
    }

    /// The code of each candidate that lowers and that differs from all code tried before.
    fn print(&mut self) -> Result<Vec<(usize, Source)>> {
        let print = |it: &Scored| self.trials.compiler.print(&it.candidate.state);
        let printed: Vec<Result<Source, Failure>> =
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
                Err(refusal) => self.log(index, Outcome::Failed(refusal))?,
            }
        }
        Ok(sources)
    }

    pub fn programs(&self) -> Vec<Arc<Compiled>> {
        self.contenders.iter().map(|contender| contender.code.clone()).collect()
    }

    /// Logs every contender that has a reading, and makes the best of them the incumbent if it won.
    pub fn settle(&mut self, incumbent: &mut Option<Incumbent>) -> Result<()> {
        self.contenders.sort_by_key(|contender| contender.index);
        for Contender { index, code, reading } in std::mem::take(&mut self.contenders) {
            let Some(reading) = reading else { continue };
            let record = reading.seconds();
            self.log_trial(index, reading.into_trial())?;
            if incumbent.as_ref().is_none_or(|incumbent| record < incumbent.record) {
                *incumbent = Some(Incumbent { entry: self.entry(index), code, record });
            }
        }
        Ok(())
    }

    /// Code that got no trial may come again.
    pub fn finish(self, elapsed: Duration) -> Measured {
        let mut codes = self.task.codes.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, hash) in &self.codes {
            if self.measured.verdicts[*index] == Verdict::Skipped {
                codes.remove(hash);
            }
        }
        Measured { elapsed, ..self.measured }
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

    pub fn resumed_incumbent(&self) -> Option<Incumbent> {
        self.trials.resumed(self.batch.incumbent.clone()?, &self.batch.default)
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

    pub fn checker(&self) -> Option<&'a Checker<'run>> {
        let Trials { devices, compiler, network_constant_bytes: bytes, .. } = *self.trials;
        let devices = (devices?, compiler);
        let (task, default) = (&self.task.task.task, &self.batch.default.state);
        Some(
            self.task
                .checker
                .get_or_init(|| Checker::new(devices, task.clone(), default.clone(), bytes)),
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
        self.log_trial(index, Trial { outcome, ..Trial::default() })
    }

    pub fn log_trial(&mut self, index: usize, trial: Trial) -> Result<()> {
        self.measured.verdicts[index] =
            trial.outcome.seconds().map_or(Verdict::Failed, Verdict::Timed);
        self.write(&self.entry(index), trial)
    }

    pub fn write(&self, entry: &Entry, trial: Trial) -> Result<()> {
        let batch = Some(self.number).filter(|_| !self.trials.is_estimating);
        self.trials.journal.write(self.task.task, entry, Trial { batch, ..trial })
    }
}
