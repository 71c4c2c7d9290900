//! Measures the programs of any log.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;
use tune_backend::Compiled;
use tune_driver::{Compiler, CompilerOptions};
use tune_files::{Error, LogFormat, LogSummary, Record, Result, check_not_among, for_each_record};
use tune_fleet::Devices;
use tune_ir::Workload;
use tune_measure::{Goal, Outcome, Timing};
use tune_records::{Failure, Outcome as Logged, Trial, unix_time};
use tune_tvm::key_identity;

use super::options::DatasetOptions;
use super::sink::{Sink, fingerprint};
use crate::checker::{Checker, compiler_for, constant_bytes};

/// Each device gets this many of a task's programs at a time.
const PROGRAMS_PER_DEVICE: usize = 16;
/// With several passes it gets more, so that one slow period does not span all of a program's turns.
const PROGRAMS_PER_PASS: usize = 256;
/// Programs wait for others of their task, which may be anywhere in the logs, up to this many.
const MOST_WAITING: usize = 20_000;

#[derive(Clone, Copy, Debug)]
pub struct MeasureOptions {
    /// Times the tasks as a network's, as tuning does.
    pub cold_constants: bool,
    /// How often each program is timed, in turn with the others of its task.
    pub passes: NonZeroUsize,
}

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

/// Checks and times each distinct program, and appends its record as its last pass ends.
/// `progress` is called after each.
pub fn measure_programs(
    (workload, logs): (&Workload, &[PathBuf]),
    options: &DatasetOptions,
    (devices, compilers): (&Devices, &CompilerOptions),
    timing: MeasureOptions,
    progress: &(dyn Fn(&Measurement) + Sync),
) -> Result<Measurement> {
    check_not_among(&options.output, logs)?;
    let is_ansor = options.format == LogFormat::Ansor;
    if is_ansor && devices.identity().emulated {
        return Err(Error::usage(
            "an emulator gives no times, and Ansor's format holds nothing else",
        ));
    }
    let compiler = compiler_for(devices, compilers)?;
    let mut bench = Bench {
        workload,
        devices,
        compiler: &compiler,
        timing,
        checkers: BTreeMap::new(),
        waiting: BTreeMap::new(),
        sink: Sink::open(workload, options, devices.logged(), true)?,
        counts: Measurement::default(),
        progress,
    };
    let tasks: HashSet<usize> = options.tasks.iter().copied().collect();
    let each = if timing.passes.get() == 1 { PROGRAMS_PER_DEVICE } else { PROGRAMS_PER_PASS };
    let (mut seen, batch) = (HashSet::new(), (each * devices.count()).max(compiler.width()));
    let mut summary = for_each_record(logs, Some(workload), |record| {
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
            bench.enqueue(index, record, batch)?;
        }
        Ok(())
    })?;
    bench.measure_waiting()?;
    summary.warnings.extend(bench.sink.finish()?);
    summary.warnings.extend(compiler.warning().map(String::from));
    Ok(Measurement { logs: summary, ..bench.counts })
}

struct Bench<'a> {
    workload: &'a Workload,
    devices: &'a Devices,
    compiler: &'a Compiler,
    timing: MeasureOptions,
    checkers: BTreeMap<usize, Checker<'a>>,
    /// By task number.
    waiting: BTreeMap<usize, Vec<Record>>,
    sink: Sink<'a>,
    counts: Measurement,
    progress: &'a (dyn Fn(&Measurement) + Sync),
}

/// A compiled program, with the samples of its passes so far.
struct Pending<'a> {
    record: &'a Record,
    program: Compiled,
    passes: usize,
    samples: Vec<f64>,
}

impl Pending<'_> {
    /// Returns the program's outcome once that is settled.
    fn add(&mut self, outcome: Outcome, passes: NonZeroUsize) -> Option<Outcome> {
        let Outcome::Timed(timing) = outcome else { return Some(outcome) };
        self.samples.extend(&timing.samples);
        self.passes += 1;
        let all = || Timing { samples: std::mem::take(&mut self.samples), ..timing };
        (self.passes == passes.get()).then(all).map(Outcome::Timed)
    }
}

impl Bench<'_> {
    fn enqueue(&mut self, index: usize, record: Record, batch: usize) -> Result<()> {
        let waiting = self.waiting.entry(index).or_default();
        waiting.push(record);
        if waiting.len() == batch {
            let records = std::mem::take(waiting);
            self.waiting.remove(&index);
            self.measure(index, &records)
        } else if self.waiting.values().map(Vec::len).sum::<usize>() >= MOST_WAITING {
            self.measure_waiting()
        } else {
            Ok(())
        }
    }

    fn measure_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        waiting.iter().try_for_each(|(index, records)| self.measure(*index, records))
    }

    fn measure(&mut self, index: usize, records: &[Record]) -> Result<()> {
        let compiler = self.compiler;

        let mut unfinished = Vec::new();
        for (record, compiled) in records.iter().zip(compiler.compile_each(records, Record::replay))
        {
            match compiled {
                Ok(program) => {
                    unfinished.push(Pending { record, program, passes: 0, samples: Vec::new() })
                }
                Err(refusal) => self.write(index, record, Logged::Failed(refusal))?,
            }
        }
        let checker = self.checkers.remove(&index).unwrap_or_else(|| {
            let network_bytes =
                if self.timing.cold_constants { constant_bytes(self.workload) } else { 0 };
            Checker::by_default_schedule(
                (self.devices, compiler),
                &self.workload.tasks[index].task,
                network_bytes,
            )
        });
        let passes = self.timing.passes.get();
        (0..passes).try_for_each(|_| self.pass(index, &checker, &mut unfinished))?;
        self.checkers.insert(index, checker);
        Ok(())
    }

    /// Times each program once more. Those that fail or have had their last pass are written, and leave.
    fn pass(
        &mut self,
        index: usize,
        checker: &Checker,
        unfinished: &mut Vec<Pending>,
    ) -> Result<()> {
        let programs: Vec<Compiled> = unfinished.iter().map(|it| it.program.clone()).collect();
        let (mut written, mut has_left) = (Ok(()), vec![false; unfinished.len()]);
        let ended = checker.measure(&programs, Goal::Time { best: None }, |position, outcome| {
            let pending = &mut unfinished[position];
            if let Some(outcome) = pending.add(outcome, self.timing.passes) {
                has_left[position] = true;
                written = self.write(index, pending.record, outcome.into());
            }
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let mut has_left = has_left.into_iter();
        unfinished.retain(|_| has_left.next() == Some(false));
        written.and(ended.map_err(Error::failed))
    }

    fn write(&mut self, index: usize, record: &Record, outcome: Logged) -> Result<()> {
        self.counts.add(record, &outcome);
        let task = &self.workload.tasks[index];
        let is_its_key = |key: &&String| {
            record.ansor.as_ref().is_some_and(|head| key_identity(key) == key_identity(&head.key))
        };
        let trial = Trial {
            decisions: record.trial.decisions.clone(),
            cold_constants: self.timing.cold_constants,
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

    fn add(&mut self, record: &Record, outcome: &Logged) {
        self.measured += 1;
        if let Logged::Failed(Failure { kind, reason }) = outcome {
            self.failed += 1;
            self.wrong += usize::from(kind.is_bug());
            if self.faults.len() < Self::MAX_FAULTS {
                self.faults.push(format!("{}: {}: {reason}", record.place, kind.name()));
            }
        }
    }
}
