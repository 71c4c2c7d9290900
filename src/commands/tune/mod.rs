//! `tune INPUT`: the tuning run.

mod deadline;
mod flags;
mod next;
mod progress;
mod summary;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tune_driver::lack_of_instructions;
use tune_files::{BestRecords, Error, Loaded, Result, check_not_among};
use tune_fleet::DeviceOptions;
use tune_measure::TimingOptions;
use tune_target::TargetSpec;
use tune_tuning::{Judge, Observer, TuneOptions, is_ansor_log, tune};

use self::deadline::Deadline;
pub use self::flags::Args;
use self::progress::Display;
use super::Status;
use crate::options::{Context, ModelChoice, selected_tasks};
use crate::output::{self, Output};

const DEFAULT_LOG: &str = "tune.jsonl";
/// A trial that is under way when the time is up may go on until this multiple of the budget.
const GRACE: f64 = 1.03;
/// The reference evaluator works on one task for this long before the others get a turn.
const CHECKING_TURN: Duration = Duration::from_secs(1);

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let started = Instant::now();
    let deadline = Deadline::watch(started, args.time_limit(), output)?;
    args.check_not_a_command()?;
    let spec = args.target_spec()?;
    let model = args.search.cost_model.load()?;
    let loaded = args.load(&spec)?;
    let count = loaded.workload.tasks.len();
    let tasks = selected_tasks(args.search.tasks.as_ref(), &loaded.workload)?;
    let (log, from) = args.logs();
    check_not_among(&log, loaded.files.iter().chain(args.search.cost_model.file()))?;
    let interrupted = crate::signals::ask_to_stop_first()?;
    let search = args.search_options();
    let display = Display::new(args.progress, search.budget, deadline.clone(), interrupted.clone());
    let links = args.link_options(started, interrupted.clone(), &display);
    let options = TuneOptions {
        search,
        space: args.search.space.into(),
        model: &model,
        conditions: args.timing.conditions(&loaded, tasks.len()),
        network: loaded.network.as_ref().filter(|_| args.timing.is_automatic()),
        tasks,
        only_new: args.only_new,
        log,
        fresh: args.fresh,
        from,
        compilers: args.compilers.options(links.clone()),
        reading: loaded.reading.clone(),
        started,
        interrupted: &interrupted,
    };

    let next = next::build_command(&args, &options);
    deadline.describe(options.log.clone(), next.clone());

    let (target, devices);
    let judge = if args.search.estimate && args.devices.specs().is_empty() {
        target = args.target.on_this_machine(&spec)?;
        Judge::Estimate(&target)
    } else {
        devices = args.devices.open(&spec, links)?;
        if args.search.estimate {
            Judge::CheckedEstimate(&devices)
        } else {
            Judge::Timing(&devices)
        }
    };
    if matches!(args.search.cost_model, ModelChoice::File(_)) && !model.covers(judge.target()) {
        display
            .warn("the cost model knows nothing of this kind of target, so the search starts cold");
    }
    lack_of_instructions(&loaded, judge.target()).inspect(|lack| display.warn(lack));
    display.note(&format!(
        "Tuning {} of {count} task(s) for {}",
        options.tasks.len(),
        judge.target()
    ));
    let summary = tune(&loaded.workload, judge, &options, &display);
    deadline.call_off();
    drop(display);

    let summary = summary?;
    output.result(
        &summary::json(&summary, &options.log),
        summary::text(&summary, &options.log, &next),
    )?;
    Ok(Status::Done)
}

impl Args {
    /// A command that is misspelt, or that follows a flag, arrives here as an INPUT.
    fn check_not_a_command(&self) -> Result<()> {
        let Some(first) = self.inputs.first().filter(|path| !path.exists()) else { return Ok(()) };
        match first.to_str().filter(|word| word.chars().all(char::is_alphabetic)) {
            Some(word) => Err(Error::usage(format!(
                "there is no file or folder `{word}`. To tune, run `tune INPUT`; any other command \
                 comes before its flags, and `tune --help` lists them"
            ))),
            None => Ok(()),
        }
    }

    /// The `--log` that the run continues, and whose target and types it takes.
    fn continued_log(&self) -> Result<&[PathBuf]> {
        let Some(log) = self.log.as_ref().filter(|log| log.is_file() && !self.fresh) else {
            return Ok(&[]);
        };
        let read = self.inputs.iter().chain(&self.input.weights).chain(&self.input.calibration);
        check_not_among(log, read.chain(self.search.cost_model.file()))?;
        Ok(std::slice::from_ref(log))
    }

    fn target_spec(&self) -> Result<TargetSpec> {
        let logged = match self.continued_log()? {
            logs @ [_] if self.target.target.is_none() => {
                BestRecords::read(logs, None)?.intended_target()
            }
            _ => None,
        };
        self.target.spec(logged.unwrap_or_default())
    }

    fn load(&self, spec: &TargetSpec) -> Result<Loaded> {
        let target = || match self.search.estimate && self.devices.specs().is_empty() {
            true => self.target.on_this_machine(spec),
            false => {
                let options =
                    DeviceOptions { threads: self.target.threads, ..self.devices.options() };
                Ok(self.devices.open(spec, options)?.target().clone())
            }
        };
        let (logs, tools) = (self.continued_log()?, self.compilers.libraries.options().tools);
        self.input.load(
            &self.inputs,
            Context {
                logs,
                prefer_gpu: spec.is_gpu(),
                target: Some(&target),
                tools,
                ..Context::default()
            },
        )
    }

    /// The log to write, and those to borrow schedules from.
    fn logs(&self) -> (PathBuf, Vec<PathBuf>) {
        let (log, mut from) =
            (self.log.clone().unwrap_or(DEFAULT_LOG.into()), self.search.from.clone());
        if !is_ansor_log(&log) {
            return (log, from);
        }
        let ours = log.with_extension(DEFAULT_LOG);
        output::note(format_args!(
            "{} is Ansor's and stays as it is; new records go to {}",
            log.display(),
            ours.display()
        ));
        from.extend((!self.fresh).then_some(log));
        (ours, from)
    }

    fn time_limit(&self) -> Option<Duration> {
        self.budget.time.map(|time| time.mul_f64(GRACE))
    }

    /// For the devices, and for the workers that compile.
    fn link_options(
        &self,
        started: Instant,
        interrupted: Arc<AtomicBool>,
        display: &Display,
    ) -> DeviceOptions {
        let limit = self.time_limit();
        let is_late = move || limit.is_some_and(|limit| started.elapsed() >= limit);
        DeviceOptions {
            threads: self.target.threads,
            timing: TimingOptions { checking_turn: Some(CHECKING_TURN), ..self.timing.options() },
            stop: Arc::new(move || interrupted.load(Ordering::Relaxed) || is_late()),
            notice: Arc::new(display.warner()),
            ..self.devices.options()
        }
    }
}
