//! The flags of a tuning run.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use tune_search::{Budget, Options, Strategy};

use crate::options::{
    CompileWorkerFlags, DeviceFlags, InputFlags, ModelChoice, SpaceFlag, TargetFlags, TaskList,
    TimingFlags, parse_duration,
};

#[derive(clap::Args)]
pub struct Args {
    /// Task dumps (.pkl), folders of them, .tasks files or models (.onnx, .tflite, .cfg)
    /// [default: network_info/]
    #[arg(value_name = "INPUT")]
    pub(super) inputs: Vec<PathBuf>,

    /// The log to continue from and append to [default: tune.jsonl]
    #[arg(long, alias = "tuning-records", value_name = "FILE", help_heading = "Log")]
    pub(super) log: Option<PathBuf>,

    /// Ignores the log's records, and deletes none
    #[arg(long, help_heading = "Log")]
    pub(super) fresh: bool,

    /// Skips the tasks that the log has a result for on this device
    #[arg(long, conflicts_with = "fresh", help_heading = "Log")]
    pub(super) only_new: bool,

    /// How progress is shown on stderr
    #[arg(
        long,
        value_name = "FORM",
        default_value = "auto",
        ignore_case = true,
        help_heading = "Output"
    )]
    pub(super) progress: ProgressFlag,

    #[command(flatten)]
    pub(super) budget: BudgetFlags,

    #[command(flatten)]
    pub(super) search: SearchFlags,

    #[command(flatten)]
    pub(super) input: InputFlags,

    #[command(flatten)]
    pub(super) target: TargetFlags,

    #[command(flatten)]
    pub(super) devices: DeviceFlags,

    #[command(flatten)]
    pub(super) timing: TimingFlags,

    #[command(flatten)]
    pub(super) compilers: CompileWorkerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Budget (with none, tuning stops when gains dry up)")]
pub(super) struct BudgetFlags {
    /// The time for the whole run, such as 90s or 5m
    #[arg(long, value_parser = parse_duration)]
    pub(super) time: Option<Duration>,

    /// Trials in the whole run
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) trials: Option<usize>,

    /// Trials for each task, at most
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) trials_per_task: Option<usize>,

    /// Leaves a task after this many trials without a gain
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) early_stopping: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
pub(super) struct SearchFlags {
    /// Tunes only these tasks, such as 0,3-5
    #[arg(long, value_name = "LIST")]
    pub(super) tasks: Option<TaskList>,

    /// How candidates are chosen
    #[arg(long, default_value = "evolve", ignore_case = true)]
    pub(super) strategy: StrategyFlag,

    /// Which schedules are allowed
    #[arg(long, default_value = "full", ignore_case = true)]
    pub(super) space: SpaceFlag,

    /// A file from `tune model train`, or: shipped; cold, to learn from this run alone; none
    #[arg(long, value_name = "FILE", default_value = "shipped")]
    pub(super) cost_model: ModelChoice,

    /// Opens with the best schedules of another run, device or network; repeatable
    #[arg(long, value_name = "LOG")]
    pub(super) from: Vec<PathBuf>,

    /// Ranks by the cost model, with no device, and marks the records as estimates
    #[arg(long)]
    pub(super) estimate: bool,

    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum StrategyFlag {
    /// Mutation and crossover, ranked by the cost model
    Evolve,
    /// Draws by the rules' priors
    Random,
    /// Every schedule in turn
    Grid,
    /// Draws from the learned proposer, ranked by the cost model
    Propose,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ProgressFlag {
    /// A bar and a table on a terminal, and a line now and then elsewhere
    Auto,
    /// Lines of JSON for a program. The run stops if that program no longer reads them
    Json,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl Args {
    pub(super) fn search_options(&self) -> Options {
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
}
