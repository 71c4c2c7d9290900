//! The run's log, and the tally of its failures.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use tune_files::{Error, InFile, Result, blame_memory_limit, restoration_warning};
use tune_ir::WeightedTask;
use tune_records::{Comparison, Device, Failure, FailureKind, LogWriter, Outcome, Trial};
use tune_sketch::Candidate;
use tune_toolchain::uninterrupted;

use super::standing::Observer;
use crate::stored::logged_decisions;

/// Any thread may write to it.
pub(super) struct Journal<'a> {
    pub path: &'a Path,
    pub device: Device,
    pub cold_constants: bool,
    pub observer: &'a dyn Observer,
    pub writer: Mutex<LogWriter>,
    pub batches: AtomicU64,
    /// As in [`Trial::continues`].
    pub continues: Option<f64>,
    pub failures: Mutex<BTreeMap<FailureKind, (usize, String)>>,
}

/// What is known of a trial before its outcome.
#[derive(Clone)]
pub(super) struct Entry {
    pub candidate: Candidate,
    pub is_default: bool,
    pub predicted_seconds: Option<f64>,
}

impl Journal<'_> {
    pub fn new_batch(&self) -> u64 {
        self.batches.fetch_add(1, Ordering::Relaxed)
    }

    /// `trial` is what became of the entry's schedule.
    pub fn write(&self, task: &WeightedTask, entry: &Entry, trial: Trial) -> Result<()> {
        // The schedule is not at fault, and a logged failure would bar it from later runs.
        if let Outcome::Failed(Failure { kind: FailureKind::NotCompiled, reason }) = &trial.outcome
            && let Some(message) = blame_memory_limit(reason)
        {
            return Err(Error::failed(message));
        }
        if let Outcome::Failed(Failure { kind, reason }) = &trial.outcome {
            self.count(*kind, format!("task `{}`: {reason}", task.task.name));
        }
        let trial = Trial {
            decisions: logged_decisions(&entry.candidate),
            cold_constants: self.cold_constants,
            continues: self.continues.filter(|_| trial.in_network && trial.control.is_none()),
            is_default: entry.is_default,
            predicted_seconds: entry.predicted_seconds,
            steps: entry.candidate.state.steps().to_vec(),
            ..trial
        };
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        uninterrupted(|| writer.write(task, &self.device, trial)).in_file(self.path)
    }

    pub fn write_comparison(&self, comparison: &Comparison) -> Result<()> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        uninterrupted(|| writer.write_comparison(&self.device, comparison)).in_file(self.path)
    }

    /// Fails unless every trial is in the log.
    pub fn finish(&self) -> Result<()> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let restored = uninterrupted(|| writer.finish()).in_file(self.path)?;
        restoration_warning(self.path, restored).inspect(|warning| self.observer.warn(warning));
        Ok(())
    }

    fn count(&self, kind: FailureKind, reason: String) {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, first) = failures.entry(kind).or_insert((0, reason));
        *count += 1;
        if *count == 1 && kind.is_bug() {
            self.observer.warn(&format!(
                "{first}\nThat is a bug in tune. The schedule is logged as `{}` and will never be \
                 used. Please report it, with the log.",
                kind.name()
            ));
        }
    }
}
