//! What a tuning run is asked to do.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use tune_cost::Conditions;
use tune_driver::CompilerOptions;
use tune_files::{Error, Hint, Reading, Result};
use tune_fleet::Devices;
use tune_graph::Network;
use tune_records::Device;
use tune_search::{Model, Options};
use tune_sketch::SpaceKind;
use tune_target::Target;

/// What decides between schedules.
#[derive(Clone, Copy)]
pub enum Judge<'a> {
    Timing(&'a Devices),
    /// The model alone. Nothing is compiled or run.
    Estimate(&'a Target),
    /// The model, among the schedules that these devices find right.
    CheckedEstimate(&'a Devices),
}

pub struct TuneOptions<'a> {
    pub search: Options,
    pub space: SpaceKind,
    pub model: &'a Model,
    /// The numbers of the tasks to tune.
    pub tasks: Vec<usize>,
    /// Leaves out the tasks that the log already has a result for.
    pub only_new: bool,
    pub log: PathBuf,
    /// Ignores what the log holds.
    pub fresh: bool,
    /// Logs whose best schedules open the search.
    pub from: Vec<PathBuf>,
    pub conditions: Conditions,
    /// The workload's network, if candidates are to be timed in their places in it.
    pub network: Option<&'a Network>,
    pub compilers: CompilerOptions,
    /// The types of the model that the tasks are from, for the log.
    pub reading: Option<Reading>,
    /// When the time budget began.
    pub started: Instant,
    /// Set it to end the run cleanly.
    pub interrupted: &'a AtomicBool,
}

impl<'a> Judge<'a> {
    pub fn target(self) -> &'a Target {
        match self {
            Judge::Timing(devices) | Judge::CheckedEstimate(devices) => devices.target(),
            Judge::Estimate(target) => target,
        }
    }

    pub(super) fn devices(self) -> Option<&'a Devices> {
        match self {
            Judge::Timing(devices) | Judge::CheckedEstimate(devices) => Some(devices),
            Judge::Estimate(_) => None,
        }
    }

    pub(super) fn logged_device(self) -> Result<Device> {
        match self {
            Judge::Timing(devices) if devices.identity().emulated => {
                Err(Error::usage("an emulated device checks answers and cannot time them")
                    .hint(Hint::Estimate))
            }
            Judge::Timing(devices) => Ok(devices.logged()),
            _ => Ok(Device::new("", self.target().clone())),
        }
    }
}
