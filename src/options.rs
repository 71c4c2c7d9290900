//! Flags that several commands share.

use std::borrow::Cow;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use tune_driver::logs::{BestRecords, LogFormat};
use tune_driver::{
    CompilerPaths, DatasetOptions, Error, InputOptions, Loaded, Result, Shard, load_inputs,
    read_model,
};
use tune_ir::Workload;
use tune_measure::{DeviceOptions, DeviceSpec, Devices, TimingOptions};
use tune_search::Model;
use tune_sketch::SpaceKind;
use tune_target::{Machine, Target, TargetError, TargetSpec};

use crate::output::note;

const MAX_THREADS: u64 = 1024;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// How to read a model.
#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The weights of a Darknet .cfg
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// Shapes of a model's inputs: "a:[1,3,224,224] b:[1,8]" or a:1x3x224x224,b:1x8
    #[arg(long, value_name = "SHAPES")]
    pub input_shapes: Option<String>,
}

impl InputFlags {
    pub fn options(&self) -> InputOptions {
        let (weights, input_shapes) = (self.weights.clone(), self.input_shapes.clone());
        InputOptions { weights, input_shapes, ..InputOptions::default() }
    }

    /// Reads the inputs, or `network_info/` if there are none, and says how they were read.
    pub fn load(&self, paths: &[PathBuf], prefer_gpu: bool) -> Result<Loaded> {
        InputFlags::load_with(paths, &InputOptions { prefer_gpu, ..self.options() })
    }

    /// For commands that work on logs, and need an input only for Ansor's.
    pub fn load_if_given(&self, paths: &[PathBuf], prefer_gpu: bool) -> Result<Option<Workload>> {
        (!paths.is_empty()).then(|| Ok(self.load(paths, prefer_gpu)?.workload)).transpose()
    }

    pub fn load_with(paths: &[PathBuf], options: &InputOptions) -> Result<Loaded> {
        load_inputs(paths, options).inspect(|loaded| loaded.notes.iter().for_each(note))
    }
}

/// The format of a log that is written.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Tune,
    /// Version 0.6, which TVM, TenSet and TLM read
    Ansor,
}

impl From<Format> for LogFormat {
    fn from(format: Format) -> LogFormat {
        match format {
            Format::Tune => LogFormat::Tune,
            Format::Ansor => LogFormat::Ansor,
        }
    }
}

/// Which programs of a dataset to work on, and where their records go.
#[derive(clap::Args)]
pub struct DatasetFlags {
    /// The log to append to
    #[arg(short, long, value_name = "LOG")]
    output: PathBuf,

    /// That log's format
    #[arg(long, default_value = "tune")]
    format: Format,

    /// Only these tasks, such as 0,3-5
    #[arg(long, value_name = "LIST")]
    tasks: Option<TaskList>,

    /// Does part K of N, from 1. The parts' logs concatenate
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
}

impl DatasetFlags {
    pub fn options(&self, workload: &Workload) -> Result<DatasetOptions> {
        let count = workload.tasks.len();
        let tasks =
            self.tasks.as_ref().map_or(Ok((0..count).collect()), |list| list.indices(count))?;
        Ok(DatasetOptions {
            tasks,
            shard: self.shard,
            output: self.output.clone(),
            format: self.format.into(),
        })
    }
}

/// What to compile for.
#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// A TVM target string or tag; see `tune targets` [default: the log's, else the device's CPU]
    #[arg(long)]
    pub target: Option<String>,

    /// The CPU that a GPU's library is linked for
    #[arg(long, value_name = "TARGET")]
    pub target_host: Option<String>,

    /// How many threads the kernels run on [default: all cores]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS))]
    pub threads: Option<usize>,
}

impl TargetFlags {
    /// What `--target` names, or else `unnamed`, with `--target-host` applied.
    pub fn spec(&self, unnamed: TargetSpec) -> Result<TargetSpec> {
        let spec = self.target.as_deref().map_or(Ok(unnamed), str::parse);
        let spec = match &self.target_host {
            Some(host) => spec.and_then(|spec| spec.with_host(host)),
            None => spec,
        };
        spec.map_err(Error::usage)
    }

    /// The target when no device is asked: this machine fills in what `spec` leaves open.
    pub fn on_this_machine(&self, spec: &TargetSpec) -> Result<Target> {
        let target = spec.resolve(&Machine::host()).map_err(Error::usage)?;
        Ok(self.threads.into_iter().fold(target, Target::with_threads))
    }

    /// The target to replay records for. What the flags leave open comes from the records, if they
    /// have one target, and otherwise from this machine.
    pub fn for_replay(&self, records: Option<&BestRecords>) -> Result<Target> {
        let logged = records.and_then(BestRecords::sole_target);
        let spec = self.spec(logged.clone().unwrap_or_default())?;
        let tuned_on = logged.and_then(|logged| logged.resolve(&Machine::host()).ok());
        let gpu = tuned_on.as_ref().and_then(Target::gpu).cloned();
        let mut target = match spec.is_gpu() && spec.asks_device() && gpu.is_none() {
            true => Devices::open(&[DeviceSpec::Local], &spec, DeviceOptions::default())
                .map(|devices| devices.target().clone())
                .map_err(|_| Error::failed(TargetError::NoGpuToAsk))?,
            false => spec.resolve(&Machine { gpu, ..Machine::host() }).map_err(Error::usage)?,
        };
        let names_cores = self.target.as_ref().is_some_and(|text| text.contains("num-cores"));
        if let Some(tuned_on) = tuned_on.as_ref().and_then(Target::cpu).filter(|_| !names_cores)
            && target.clone().with_threads(tuned_on.threads).to_string() == tuned_on.to_string()
        {
            target = Target::Cpu(tuned_on.clone());
        }
        Ok(self.threads.into_iter().fold(target, Target::with_threads))
    }
}

/// Where the compilers are.
#[derive(clap::Args)]
#[command(next_help_heading = "Compilers")]
pub struct CompilerFlags {
    /// The libLLVM to use [default: the newest of Rust's and the system's]
    #[arg(long, value_name = "PATH")]
    pub llvm: Option<PathBuf>,

    /// The libnvrtc to use for CUDA targets
    #[arg(long, value_name = "PATH")]
    pub nvrtc: Option<PathBuf>,
}

impl CompilerFlags {
    pub fn paths(&self) -> CompilerPaths {
        CompilerPaths { llvm: self.llvm.clone(), nvrtc: self.nvrtc.clone() }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SpaceFlag {
    /// All of them
    Full,
    /// Those that TVM can build
    Ansor,
}

impl From<SpaceFlag> for SpaceKind {
    fn from(flag: SpaceFlag) -> SpaceKind {
        match flag {
            SpaceFlag::Full => SpaceKind::Full,
            SpaceFlag::Ansor => SpaceKind::Ansor,
        }
    }
}

/// The value of `--cost-model`.
#[derive(Clone, PartialEq, Eq)]
pub enum ModelChoice {
    Shipped,
    /// The analytic estimate, and what a run learns.
    Cold,
    /// Nothing ranks candidates.
    None,
    File(PathBuf),
}

impl From<OsString> for ModelChoice {
    fn from(text: OsString) -> ModelChoice {
        match text.to_str() {
            Some("shipped") => ModelChoice::Shipped,
            Some("cold") => ModelChoice::Cold,
            Some("none") => ModelChoice::None,
            _ => ModelChoice::File(text.into()),
        }
    }
}

impl ModelChoice {
    pub fn load(&self) -> Result<Cow<'static, Model>> {
        Ok(match self {
            ModelChoice::Shipped => Cow::Borrowed(Model::shipped()),
            ModelChoice::Cold | ModelChoice::None => Cow::default(),
            ModelChoice::File(path) => Cow::Owned(read_model(path)?),
        })
    }
}

/// Where programs run.
#[derive(clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// local, ssh://[USER@]HOST[:PORT], slurm:[SRUN ARGS], exec:COMMAND or emulate; repeatable
    #[arg(long = "device", value_name = "DEVICE")]
    pub devices: Vec<DeviceSpec>,

    /// Where `tune` is on the far side
    #[arg(long, value_name = "PATH")]
    pub worker_path: Option<String>,

    /// Copies this program, or FILE, to each SSH device as its worker
    #[arg(long, value_name = "FILE", require_equals = true)]
    pub copy_worker: Option<Option<PathBuf>>,

    /// How many workers each Slurm device asks for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: u16,

    /// How long a lost device is tried again [default: 3m over SSH, else 20s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub reconnect_for: Option<Duration>,
}

impl DeviceFlags {
    /// One for each worker.
    pub fn specs(&self) -> Vec<DeviceSpec> {
        let copies = |spec: &DeviceSpec| match spec {
            DeviceSpec::Slurm(_) => vec![spec.clone(); self.workers.into()],
            _ => vec![spec.clone()],
        };
        self.devices.iter().flat_map(copies).collect()
    }

    /// The options that these flags set. Notices go to stderr.
    pub fn options(&self) -> DeviceOptions {
        let defaults = DeviceOptions::default();
        let this_program = || defaults.local_worker.clone();
        DeviceOptions {
            worker_path: self.worker_path.clone(),
            copy_worker: self.copy_worker.clone().map(|file| file.unwrap_or_else(this_program)),
            reconnect_for: self.reconnect_for,
            notice: Arc::new(|text| crate::output::warn(text)),
            ..defaults
        }
    }
}

/// How a program is timed. Each is adaptive when absent.
#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
pub struct TimingFlags {
    /// Runs that are averaged into one sample
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub number: Option<u32>,

    /// Samples for each program
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,

    /// Raises --number until a sample lasts this long
    #[arg(long, value_name = "MS")]
    pub min_repeat_ms: Option<u32>,

    /// Gives a program up after this long, such as 10s [default: grows with the work]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// Empties the caches before each run
    #[arg(long)]
    pub flush_cache: bool,
}

impl TimingFlags {
    pub fn options(&self) -> TimingOptions {
        let TimingFlags { number, repeat, min_repeat_ms, timeout, flush_cache } = *self;
        TimingOptions { number, repeat, min_repeat_ms, timeout, flush_cache }
    }
}

/// Reads `90`, `90s`, `500ms`, `1.5m`, `2h` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let hint =
        || "expected a time above zero and under a year, such as 90s, 5m or 1h30m".to_owned();
    let lowercase = text.to_ascii_lowercase();
    let (mut rest, mut seconds) = (lowercase.trim(), 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let scale = match unit {
            "" if seconds == 0.0 => 1.0,
            "ms" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            _ => return Err(hint()),
        };
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
        seconds += number.ok_or_else(hint)? * scale;
        rest = tail.trim_start();
    }
    let duration = Duration::try_from_secs_f64(seconds).ok();
    duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION).ok_or_else(hint)
}

/// Task numbers such as `0,3-5`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskList(Vec<RangeInclusive<usize>>);

impl TaskList {
    /// The numbers in order, each once, given how many tasks there are.
    pub fn indices(&self, count: usize) -> Result<Vec<usize>> {
        for range in &self.0 {
            check_task_index(*range.end(), count)?;
        }
        Ok((0..count).filter(|index| self.0.iter().any(|range| range.contains(index))).collect())
    }
}

impl FromStr for TaskList {
    type Err = String;

    fn from_str(text: &str) -> Result<TaskList, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(first..=last)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(TaskList).ok_or_else(|| "expected task numbers such as 0,3-5".to_owned())
    }
}

pub fn check_task_index(index: usize, count: usize) -> Result<()> {
    match index < count {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "there is no task {index}: the input has {count}, numbered from 0 (see `tune tasks`)"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["90", "90s", " 90 S ", "1.5m", "1m30s", "1 min 30 sec", "90000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0s", "-1s", "s", "1m30", "1x", "1e99", "nan", "9999999h", "1m-5s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn task_lists_are_sorted_and_checked() {
        let list: TaskList = "4, 0,3 - 5".parse().unwrap();
        assert_eq!(list.indices(6).unwrap(), [0, 3, 4, 5]);
        assert!(list.indices(5).unwrap_err().to_string().contains("no task 5"));
        for text in ["", "5-3", "a", "1,,2", "-1"] {
            assert!(text.parse::<TaskList>().is_err(), "{text}");
        }
    }
}
