//! Replaying a log's records and checking their answers.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;
use tune_driver::{Compiler, CompilerOptions};
use tune_files::{Error, Record, Result, for_each_record, without_numbers};
use tune_fleet::{Devices, MeasureError};
use tune_ir::Workload;
use tune_measure::{Goal, Outcome};
use tune_records::FailureKind;

use crate::checker::{Checker, compiler_for};

/// A task's records are compiled and checked this many at a time.
const CHUNK: usize = 32;
/// Past this many, faults are counted and not listed.
const MOST_LISTED: usize = 100;

/// `records` is the sum of the four counts after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Verification {
    pub records: usize,
    pub ok: usize,
    /// A wrong answer, a crash, or code that the compiler rejects.
    pub wrong: usize,
    /// Steps that do not apply to the task, or a program that is over a limit of the device.
    pub refused: usize,
    /// Records of tasks that are not in the input, or not selected.
    pub unmatched: usize,
    /// How many records were refused for each reason. Numbers in a reason are replaced by `N`.
    pub refusals: BTreeMap<String, usize>,
    /// The first wrong records, each with its place in the log.
    pub faults: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

struct Verifier<'a> {
    workload: &'a Workload,
    devices: &'a Devices,
    compiler: &'a Compiler,
    checkers: BTreeMap<usize, Checker<'a>>,
    counts: Verification,
}

/// Checks every record of the `tasks` with these numbers, compiled for the devices' target.
pub fn verify(
    workload: &Workload,
    tasks: &[usize],
    logs: &[PathBuf],
    devices: &Devices,
    compilers: &CompilerOptions,
) -> Result<Verification> {
    let compiler = compiler_for(devices, compilers)?;
    let mut verifier = Verifier {
        workload,
        devices,
        compiler: &compiler,
        checkers: BTreeMap::new(),
        counts: Verification::default(),
    };
    let tasks: HashSet<usize> = tasks.iter().copied().collect();
    let mut waiting = BTreeMap::<usize, Vec<Record>>::new();
    let summary = for_each_record(logs, Some(workload), |record| {
        let Some(index) = record.task.index.filter(|index| tasks.contains(index)) else {
            return Ok(());
        };
        let chunk = waiting.entry(index).or_default();
        chunk.push(record);
        if chunk.len() < CHUNK { Ok(()) } else { verifier.check(index, &std::mem::take(chunk)) }
    })?;
    waiting.iter().try_for_each(|(index, chunk)| verifier.check(*index, chunk))?;

    let mut counts = verifier.counts;
    (0..summary.refused).for_each(|_| counts.refuse("its steps cannot be read"));
    counts.records = summary.records as usize;
    counts.unmatched = counts.records - counts.ok - counts.wrong - counts.refused;
    counts.warnings = summary.warnings;
    counts.warnings.extend(compiler.warning().map(String::from));
    Ok(counts)
}

impl Verifier<'_> {
    fn check(&mut self, index: usize, records: &[Record]) -> Result<()> {
        let (target, compiler) = (self.devices.target(), self.compiler);
        let replay = |record: &Record| match record.device.is_like(target) {
            true => record.replay(),
            false => Err(FailureKind::Refused.because("it is for the other kind of target")),
        };
        let compiled = compiler.compile_each(records, replay);
        let (mut sent, mut programs) = (Vec::new(), Vec::new());
        for (record, compiled) in records.iter().zip(compiled) {
            match compiled {
                Ok(code) => {
                    sent.push(record);
                    programs.push(code);
                }
                Err(failure) if failure.kind.is_bug() => {
                    self.counts.blame(record, &Outcome::from(failure).to_string())
                }
                Err(refusal) => self.counts.refuse(&refusal.to_string()),
            }
        }
        if programs.is_empty() {
            return Ok(());
        }
        let checker = self.checkers.entry(index).or_insert_with(|| {
            Checker::by_default_schedule(
                (self.devices, compiler),
                &self.workload.tasks[index].task,
                0,
            )
        });
        let ended = checker.measure(&programs, Goal::Check, |position, outcome| {
            match outcome.failure_kind() {
                _ if outcome.is_right() => self.counts.ok += 1,
                Some(kind) if kind.is_bug() => {
                    self.counts.blame(sent[position], &outcome.to_string())
                }
                _ => self.counts.refuse(&format!("it {outcome}")),
            }
            ControlFlow::Continue(())
        });
        ended.map_err(|error| match &error {
            MeasureError::Reference { outcome: Outcome::Failed(failure), .. }
                if failure.kind.is_bug() =>
            {
                Error::bug(error)
            }
            _ => Error::failed(error),
        })
    }
}

impl Verification {
    fn refuse(&mut self, reason: &str) {
        self.refused += 1;
        *self.refusals.entry(without_numbers(reason)).or_default() += 1;
    }

    fn blame(&mut self, record: &Record, fault: &str) {
        self.wrong += 1;
        if self.faults.len() < MOST_LISTED {
            self.faults.push(format!("{}: {fault}", record.place));
        }
    }
}
