//! Measures the programs of any log.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;
use tune_ir::Workload;
use tune_measure::{Devices, Goal, MeasureError};
use tune_records::{Failure, Outcome, Trial, unix_time};
use tune_tvm::key_identity;

use super::DatasetOptions;
use super::sink::{Sink, fingerprint};
use crate::exam::Exam;
use crate::logs::{
    LogFormat, LogSummary, Record, check_not_among, for_each_record, logged_device, logged_outcome,
};
use crate::tuning::constant_bytes;
use crate::{Compiler, CompilerPaths, Error, Refusal, Result};

/// Each device gets this many of a task's programs at a time.
const PROGRAMS_PER_DEVICE: usize = 16;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Measurement {
    /// Records written, failures included.
    pub measured: usize,
    pub failed: usize,
    /// Failures that are our bug: wrong answers, crashes, and code that does not compile.
    pub wrong: usize,
    /// Programs that the output already held, or that the logs repeat.
    pub present: usize,
    /// Programs for the other kind of target, or with steps that the output's format lacks.
    pub unsuitable: usize,
    /// The first few failures, each with its place in the log.
    pub faults: Vec<String>,
    #[serde(skip)]
    pub logs: LogSummary,
}

/// Checks and times each distinct program, and appends its record at once. Where the tasks are
/// a network's, `cold_constants` times them as tuning does. `progress` is called after each.
pub fn measure_programs(
    (workload, logs): (&Workload, &[PathBuf]),
    options: &DatasetOptions,
    (devices, compilers): (&Devices, &CompilerPaths),
    cold_constants: bool,
    progress: &(dyn Fn(&Measurement) + Sync),
) -> Result<Measurement> {
    check_not_among(&options.output, logs)?;
    let is_ansor = options.format == LogFormat::Ansor;
    if is_ansor && devices.identity().emulated {
        return Err(Error::usage(
            "an emulator gives no times, and Ansor's format holds nothing else",
        ));
    }
    let compiler = Compiler::for_devices(devices, compilers)?;
    let mut bench = Bench {
        workload,
        devices,
        compiler: &compiler,
        cold_constants,
        exams: BTreeMap::new(),
        sink: Sink::open(
            workload,
            options,
            logged_device(devices.identity(), devices.target()),
            true,
        )?,
        counts: Measurement::default(),
        progress,
    };
    let tasks: HashSet<usize> = options.tasks.iter().copied().collect();
    let (mut seen, mut waiting) = (HashSet::new(), Vec::<Record>::new());
    let summary = for_each_record(logs, Some(workload), |record| {
        let Some(index) = record.task.index.filter(|index| tasks.contains(index)) else {
            return Ok(());
        };
        let print = fingerprint(&workload.tasks[index].task, &record.trial.steps);
        if !record.device.is_like(devices.target()) || (is_ansor && record.tvm_refusal().is_some())
        {
            bench.counts.unsuitable += 1;
        } else if !seen.insert(print) || bench.sink.done.contains(&print) {
            bench.counts.present += 1;
        } else if options.shard.has(seen.len() - 1) {
            let is_full = waiting.len() == PROGRAMS_PER_DEVICE * devices.count().max(1);
            if is_full || waiting.first().is_some_and(|first| first.task.index != Some(index)) {
                bench.measure(&std::mem::take(&mut waiting))?;
            }
            waiting.push(record);
        }
        Ok(())
    })?;
    bench.measure(&waiting)?;
    Ok(Measurement { logs: summary, ..bench.counts })
}

struct Bench<'a> {
    workload: &'a Workload,
    devices: &'a Devices,
    compiler: &'a Compiler,
    cold_constants: bool,
    exams: BTreeMap<usize, Exam<'a>>,
    sink: Sink<'a>,
    counts: Measurement,
    progress: &'a (dyn Fn(&Measurement) + Sync),
}

impl Bench<'_> {
    /// The records are of one task.
    fn measure(&mut self, records: &[Record]) -> Result<()> {
        let Some(index) = records.first().and_then(|record| record.task.index) else {
            return Ok(());
        };
        let compiler = self.compiler;
        let compile =
            |record: &Record| compiler.compile(&record.replay().map_err(Refusal::Schedule)?);
        let (mut sent, mut programs) = (Vec::new(), Vec::new());
        for (record, compiled) in
            records.iter().zip(records.par_iter().map(compile).collect::<Vec<_>>())
        {
            match compiled {
                Ok(program) => {
                    sent.push(record);
                    programs.push(program);
                }
                Err(refusal) => self.write(index, record, refusal.outcome())?,
            }
        }
        let exam = self.exams.remove(&index).unwrap_or_else(|| {
            let network_bytes = if self.cold_constants { constant_bytes(self.workload) } else { 0 };
            Exam::by_default_schedule(
                (self.devices, compiler),
                &self.workload.tasks[index].task,
                network_bytes,
            )
        });
        let mut written = Ok(());
        let ended = exam.measure(&programs, Goal::Time { best: None }, |position, outcome| {
            written = self.write(index, sent[position], logged_outcome(&outcome));
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.exams.insert(index, exam);
        written.and(ended.map_err(|error: MeasureError| Error::failed(error)))
    }

    fn write(&mut self, index: usize, record: &Record, outcome: Outcome) -> Result<()> {
        self.counts.add(record, &outcome);
        let task = &self.workload.tasks[index];
        let is_its_key = |key: &&String| {
            record.ansor.as_ref().is_some_and(|head| key_identity(key) == key_identity(&head.key))
        };
        let trial = Trial {
            decisions: record.trial.decisions.clone(),
            cold_constants: self.cold_constants,
            timestamp: Some(unix_time()),
            ..Trial::new(record.trial.steps.clone(), outcome)
        };
        self.sink.add(task, task.tvm_keys.iter().find(is_its_key).map(String::as_str), &trial);
        (self.progress)(&self.counts);
        self.sink.flush()
    }
}

impl Measurement {
    const MAX_FAULTS: usize = 20;

    fn add(&mut self, record: &Record, outcome: &Outcome) {
        self.measured += 1;
        if let Outcome::Failed { kind, reason } = outcome {
            self.failed += 1;
            self.wrong += usize::from(matches!(
                kind,
                Failure::Wrong | Failure::Crashed | Failure::NotCompiled
            ));
            if self.faults.len() < Self::MAX_FAULTS {
                self.faults.push(format!("{}: {}: {reason}", record.place, kind.name()));
            }
        }
    }
}
