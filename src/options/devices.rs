//! Flags that say where programs run, and how they are timed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tune_cost::Conditions;
use tune_driver::conditions;
use tune_files::{Error, Hint, Loaded, Result};
use tune_fleet::{DeviceOptions, DeviceSpec, Devices, MeasureError};
use tune_measure::TimingOptions;
use tune_target::{Platform, Target, TargetSpec};

use super::parse_duration;

/// Where programs run.
#[derive(clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// local, ssh://[USER@]HOST[:PORT], slurm:[SRUN ARGS], exec:COMMAND or emulate; repeatable
    #[arg(long = "device", value_name = "DEVICE")]
    pub devices: Vec<DeviceSpec>,

    /// Where `tune` is on the other machine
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

    pub fn open(&self, target: &TargetSpec, options: DeviceOptions) -> Result<Devices> {
        let wants_local_gpu = self.devices.is_empty() && target.platform() == Platform::Cuda;
        Devices::open(&self.specs(), target, options).map_err(|error| {
            let hint = match error {
                MeasureError::NoDevice(_) if wants_local_gpu => Some(Hint::WithoutGpu),
                MeasureError::Emulator(_) => Some(Hint::Device),
                _ => None,
            };
            Error::failed(error).hint(hint)
        })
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

/// The target with what it leaves open taken from this machine's device, if it has one.
pub fn ask_local_device(target: &TargetSpec) -> Option<Target> {
    Some(Devices::open(&[], target, DeviceOptions::default()).ok()?.target().clone())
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

    /// Whether weights are timed in the caches or out of them [default: cold in a network]
    #[arg(long, ignore_case = true)]
    constants: Option<Constants>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Constants {
    Warm,
    Cold,
}

impl TimingFlags {
    pub fn options(&self) -> TimingOptions {
        let TimingFlags { number, repeat, min_repeat_ms, timeout, flush_cache, .. } = *self;
        TimingOptions { number, repeat, min_repeat_ms, timeout, flush_cache, checking_turn: None }
    }

    /// Whether nothing is asked for that only a program on its own can be timed by.
    pub fn is_automatic(&self) -> bool {
        self.number.or(self.repeat).or(self.min_repeat_ms).is_none()
            && !self.flush_cache
            && self.constants.is_none()
    }

    /// How `selected` of the input's tasks are timed.
    pub fn conditions(&self, loaded: &Loaded, selected: usize) -> Conditions {
        match self.constants {
            Some(constants) => Conditions { cold_constants: constants == Constants::Cold },
            None => conditions(loaded, selected),
        }
    }
}
