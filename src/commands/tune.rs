//! `tune INPUT`: the tuning run.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use signal_hook::consts::{SIGINT, SIGTERM};
use tune_cost::Conditions;
use tune_driver::logs::BestRecords;
use tune_driver::{Error, Judge, Observer, Result, TuneOptions, conditions, is_ansor_log, tune};
use tune_measure::{DeviceOptions, Devices};
use tune_search::{Budget, Options, Strategy};
use tune_target::TargetSpec;

use super::Status;
use crate::options::{
    CompilerFlags, DeviceFlags, InputFlags, ModelChoice, SpaceFlag, TargetFlags, TaskList,
    TimingFlags, parse_duration,
};
use crate::output::{self, Output};
use crate::progress::Display;
use crate::summary;

const DEFAULT_LOG: &str = "tune.jsonl";
/// A trial that is under way when the time is up may go on until this multiple of the budget.
const GRACE: f64 = 1.03;

#[derive(clap::Args)]
pub struct Args {
    /// Task dumps (.pkl), folders of them, .tasks files or models (.onnx, .tflite, .cfg)
    /// [default: network_info/]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The log to continue from and append to [default: tune.jsonl]
    #[arg(long, alias = "tuning-records", value_name = "FILE", help_heading = "Log")]
    log: Option<PathBuf>,

    /// Ignores the log's records, and deletes none
    #[arg(long, help_heading = "Log")]
    fresh: bool,

    /// Skips the tasks that the log has a result for on this device
    #[arg(long, conflicts_with = "fresh", help_heading = "Log")]
    only_new: bool,

    #[command(flatten)]
    budget: BudgetFlags,

    #[command(flatten)]
    search: SearchFlags,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    devices: DeviceFlags,

    #[command(flatten)]
    timing: TimingFlags,

    /// Whether weights are timed in the caches or out of them [default: cold in a network]
    #[arg(long, help_heading = "Timing")]
    constants: Option<Constants>,

    #[command(flatten)]
    compilers: CompilerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Budget (with none, tuning stops when gains dry up)")]
struct BudgetFlags {
    /// The time for the whole run, such as 90s or 5m
    #[arg(long, value_parser = parse_duration)]
    time: Option<Duration>,

    /// Trials in the whole run
    #[arg(long, value_name = "N", value_parser = positive())]
    trials: Option<usize>,

    /// Trials for each task, at most
    #[arg(long, value_name = "N", value_parser = positive())]
    trials_per_task: Option<usize>,

    /// Leaves a task after this many trials without a gain
    #[arg(long, value_name = "N", value_parser = positive())]
    early_stopping: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
struct SearchFlags {
    /// Tunes only these tasks, such as 0,3-5
    #[arg(long, value_name = "LIST")]
    tasks: Option<TaskList>,

    /// How candidates are chosen
    #[arg(long, default_value = "evolve", ignore_case = true)]
    strategy: StrategyFlag,

    /// Which schedules are allowed
    #[arg(long, default_value = "full", ignore_case = true)]
    space: SpaceFlag,

    /// A file from `tune model train`, or: shipped; cold, to learn from this run alone; none
    #[arg(long, value_name = "FILE", default_value = "shipped")]
    cost_model: ModelChoice,

    /// Opens with the best schedules of another run, device or network; repeatable
    #[arg(long, value_name = "LOG")]
    from: Vec<PathBuf>,

    /// Ranks by the cost model, with no device, and marks the records as estimates
    #[arg(long)]
    estimate: bool,

    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StrategyFlag {
    /// Mutation and crossover, ranked by the cost model
    Evolve,
    /// Draws by the rules' priors
    Random,
    /// Every schedule in turn
    Grid,
    /// Draws from the learned proposer, ranked by the cost model
    Propose,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Constants {
    Warm,
    Cold,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let started = Instant::now();
    let spec = args.target_spec()?;
    let model = args.search.cost_model.load()?;
    let loaded = args.input.load(&args.inputs, spec.is_gpu())?;
    let count = loaded.workload.tasks.len();
    let tasks =
        args.search.tasks.as_ref().map_or(Ok((0..count).collect()), |list| list.indices(count))?;
    let (log, from) = args.logs();
    let interrupted = catch_signals()?;
    let options = TuneOptions {
        search: args.search_options(),
        space: args.search.space.into(),
        model: &model,
        conditions: match args.constants {
            Some(constants) => Conditions { cold_constants: constants == Constants::Cold },
            None => conditions(&loaded, tasks.len()),
        },
        tasks,
        only_new: args.only_new,
        log,
        fresh: args.fresh,
        from,
        compilers: args.compilers.paths(),
        started,
        interrupted: &interrupted,
    };

    let display = Display::new(options.search.budget);
    let (target, devices);
    let judge = if args.search.estimate && args.devices.specs().is_empty() {
        target = args.target.on_this_machine(&spec)?;
        Judge::Estimate(&target)
    } else {
        devices = args.open_devices(&spec, started, interrupted.clone(), &display)?;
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
    display.note(&format!(
        "Tuning {} of {count} task(s) for {}",
        options.tasks.len(),
        judge.target()
    ));
    let summary = tune(&loaded.workload, judge, &options, &display)?;
    drop(display);

    let next = args.build_command(&options);
    output.result(
        &summary::json(&summary, &options.log),
        summary::text(&summary, &options.log, &next),
    )?;
    Ok(Status::Done)
}

/// The first signal asks the run to stop, and a second ends the process at once.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())
            .and_then(|_| signal_hook::flag::register(signal, flag.clone()))
            .map_err(Error::failed)?;
    }
    Ok(flag)
}

impl Args {
    fn target_spec(&self) -> Result<TargetSpec> {
        let named_log = self.log.iter().filter(|log| log.is_file() && !self.fresh);
        let logs: Vec<PathBuf> =
            named_log.filter(|_| self.target.target.is_none()).cloned().collect();
        self.target.spec(BestRecords::read(&logs, None)?.sole_target().unwrap_or_default())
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

    fn search_options(&self) -> Options {
        let BudgetFlags { time, trials, trials_per_task, early_stopping } = self.budget;
        Options {
            strategy: match self.search.strategy {
                StrategyFlag::Evolve => Strategy::Evolve,
                StrategyFlag::Random => Strategy::Random,
                StrategyFlag::Grid => Strategy::Grid,
                StrategyFlag::Propose => Strategy::Propose,
            },
            budget: Budget { time, trials, trials_per_task, early_stopping },
            seed: self.search.seed,
            unguided: self.search.cost_model == ModelChoice::None,
            fixed_effort: false,
        }
    }

    fn open_devices(
        &self,
        spec: &TargetSpec,
        started: Instant,
        interrupted: Arc<AtomicBool>,
        display: &Display,
    ) -> Result<Devices> {
        let limit = self.budget.time.map(|time| time.mul_f64(GRACE));
        let is_late = move || limit.is_some_and(|limit| started.elapsed() >= limit);
        let options = DeviceOptions {
            threads: self.target.threads,
            timing: self.timing.options(),
            stop: Arc::new(move || interrupted.load(Ordering::Relaxed) || is_late()),
            notice: Arc::new(display.warner()),
            ..self.devices.options()
        };
        Devices::open(&self.devices.specs(), spec, options).map_err(Error::failed)
    }

    /// The words of the command that turns this run's log into a library.
    fn build_command(&self, options: &TuneOptions<'_>) -> Vec<String> {
        let text = |path: &PathBuf| path.display().to_string();
        let mut words = vec!["tune".to_owned(), "build".to_owned()];
        match self.inputs.is_empty() {
            true => words.extend(tune_driver::default_folder().ok().as_ref().map(text)),
            false => words.extend(self.inputs.iter().map(text)),
        }
        let only_task = self
            .search
            .tasks
            .as_ref()
            .and(options.tasks.first())
            .filter(|_| options.tasks.len() == 1);
        let flags = [
            ("--weights", self.input.weights.as_ref().map(text)),
            ("--input-shapes", self.input.input_shapes.clone()),
            ("--task", only_task.map(usize::to_string)),
            ("--target", self.target.target.clone()),
            ("--threads", self.target.threads.map(|threads| threads.to_string())),
            ("--log", Some(text(&options.log))),
            ("-o", Some("libtuned.so".to_owned())),
        ];
        words.extend(
            flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten(),
        );
        words
    }
}
