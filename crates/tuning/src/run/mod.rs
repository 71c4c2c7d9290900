//! A tuning run: from tasks, devices and a budget to a log.

mod batch;
mod clock;
mod dispatch;
mod history;
mod journal;
mod network;
mod options;
mod reading;
mod standing;
mod timing;

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread::scope;

use rayon::prelude::*;
use tune_driver::Compiler;
use tune_files::{Error, InFile, Result};
use tune_graph::Network;
use tune_ir::{Group, WeightedTask, Workload};
use tune_records::LogWriter;
use tune_search::{Job, Options, Progress, Stop, Tuner};
use tune_sketch::Space;

use self::batch::{TaskTrials, Trials};
use self::clock::Clock;
use self::dispatch::Dispatcher;
use self::history::History;
pub use self::history::is_ansor_log;
use self::journal::Journal;
use self::network::{InNetwork, Rounds};
pub use self::options::{Judge, TuneOptions};
use self::standing::Ending;
pub use self::standing::{Observer, Standing, Summary, TaskStanding};
use crate::checker::{compiler_for, constant_bytes};

/// A network is surveyed again after this many trials, and whenever their number has doubled.
const TRIALS_BETWEEN_SURVEYS: usize = 256;

/// Tunes until the budget is spent. Every trial is in the log by the end of its batch.
pub fn tune(
    workload: &Workload,
    judge: Judge<'_>,
    options: &TuneOptions<'_>,
    observer: &dyn Observer,
) -> Result<Summary> {
    let is_estimating = !matches!(judge, Judge::Timing(_));
    let device = judge.logged_device()?;
    let compiler = match judge.devices() {
        Some(devices) => compiler_for(devices, &options.compilers)?,
        None => Compiler::printer(judge.target()),
    };
    compiler.warning().inspect(|warning| observer.warn(warning));
    let mut history = History::read(workload, &device, is_estimating, options, observer)?;

    let is_wanted = |index: &usize| !options.only_new || !history.has_result(*index);
    let selected: Vec<usize> = options.tasks.iter().copied().filter(is_wanted).collect();
    let tasks: Vec<(usize, &WeightedTask)> =
        selected.iter().map(|it| (*it, &workload.tasks[*it])).collect();
    let mut writer = LogWriter::open(&options.log).in_file(&options.log)?;
    if let Some(reading) = &options.reading {
        writer.describe_model(&reading.json()).in_file(&options.log)?;
    }
    writer.begin_run(workload, &device, options.started.elapsed()).in_file(&options.log)?;

    let target = judge.target();
    let continues = history.earliest();
    let histories: Vec<_> = selected.iter().map(|index| history.take(*index)).collect();
    let jobs = tasks.par_iter().zip(histories).map(|((_, task), history)| Job {
        space: Space::new(task.task.clone(), target, options.space),
        conditions: options.conditions,
        history,
    });
    let search =
        Options { fixed_effort: options.search.fixed_effort || is_estimating, ..options.search };
    let mut tuner = Tuner::new(
        jobs.collect(),
        groups(workload, &selected),
        options.model,
        search,
        options.started,
    );
    tuner.start_from(history.into_donors());

    let journal = Journal {
        path: &options.log,
        device,
        cold_constants: options.conditions.cold_constants,
        observer,
        writer: Mutex::new(writer),
        batches: Default::default(),
        continues,
        failures: Mutex::default(),
    };
    let clock = Clock {
        started: options.started,
        budget: search.budget.time,
        reserved: Default::default(),
        interrupted: options.interrupted,
        has_failed: Default::default(),
    };
    let trials = Trials {
        tasks: tasks.iter().map(|(_, task)| TaskTrials::new(task)).collect(),
        devices: judge.devices(),
        compiler: &compiler,
        is_estimating,
        network_constant_bytes: if options.conditions.cold_constants {
            constant_bytes(workload)
        } else {
            0
        },
        journal: &journal,
        clock,
        faults: Mutex::default(),
    };
    let report = |progress: &_| observer.advanced(&Standing::new(&tasks, progress, is_estimating));
    let is_whole = !is_estimating && selected.iter().copied().eq(0..workload.tasks.len());
    let network = options.network.filter(|_| is_whole).map(|it| (it, &workload.groups[..]));
    let (stop, ending) = search_all(&mut tuner, &trials, network, report)?;

    journal.finish()?;
    let faults = trials.faults.into_inner().unwrap_or_default();
    let mut standing = Standing::new(&tasks, &tuner.progress(), is_estimating);
    ending.iter().for_each(|ending| standing.end_with(ending, &workload.groups));
    let summary = Summary {
        standing,
        comparison: ending.map(|ending| ending.comparison),
        stop: if tasks.is_empty() { Stop::SpaceExhausted } else { stop },
        failures: journal.failures.lock().map_err(Error::bug)?.clone(),
    };
    conclude(summary, faults, observer)
}

/// A network's default schedules are timed on their own, since it cannot run until it has them all.
fn search_all(
    tuner: &mut Tuner,
    trials: &Trials,
    network: Option<(&Network, &[Group])>,
    report: impl Fn(&Progress) + Copy,
) -> Result<(Stop, Option<Ending>)> {
    let Clock { interrupted, has_failed, reserved, .. } = &trials.clock;
    // Threads that are still at work end before their scope does.
    let fail = |_: &Error| has_failed.store(true, Ordering::Relaxed);
    let mut opened = None;
    if let Some(network) = network {
        scope(|it| {
            tuner
                .try_defaults(&mut Dispatcher::new(it, trials), interrupted, report)
                .inspect_err(fail)
        })?;
        opened = InNetwork::open(network, trials, tuner)?;
    }
    let Some(mut opened) = opened else {
        let stop = scope(|it| {
            tuner.run(&mut Dispatcher::new(it, trials), interrupted, report).inspect_err(fail)
        })?;
        return Ok((stop, None));
    };
    tuner.end_early(*reserved.get_or_init(|| opened.time_to_reserve()) + opened.time_of_contests());
    loop {
        let trials = tuner.progress().trials.max(TRIALS_BETWEEN_SURVEYS);
        let stop = scope(|it| {
            tuner
                .run_for(trials, &mut Rounds::new(it, &opened), interrupted, report)
                .inspect_err(fail)
        })?;
        match stop {
            Some(stop) => return Ok((stop, opened.end()?)),
            None => opened.survey_again(tuner)?,
        }
    }
}

/// A run that could only fail is a failure, with the first cause.
fn conclude(summary: Summary, mut faults: Vec<String>, observer: &dyn Observer) -> Result<Summary> {
    faults.dedup();
    let has_result = summary.standing.tasks.iter().any(|task| task.best_seconds.is_some());
    let first_failure = summary.failures.values().max().map(|(_, reason)| reason);
    match faults.first().or(first_failure) {
        Some(cause) if !has_result => Err(Error::failed(format!("no schedule worked: {cause}"))),
        _ => {
            faults.iter().for_each(|fault| observer.warn(&format!("{fault}, so it was not tuned")));
            Ok(summary)
        }
    }
}

/// The workload's groups over positions in `selected`. Part of a network has no alternatives.
fn groups(workload: &Workload, selected: &[usize]) -> Vec<Group> {
    if selected.iter().copied().eq(0..workload.tasks.len()) {
        return workload.groups.clone();
    }
    let alone = |(job, index): (usize, &usize)| Group {
        weight: workload.tasks[*index].weight,
        alternatives: vec![vec![job]],
    };
    selected.iter().enumerate().map(alone).collect()
}
