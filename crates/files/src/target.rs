//! From what the user said of the target to a whole one.

use tune_loader::MAX_THREADS;
use tune_target::{Architecture, Machine, Target, TargetError, TargetSpec};

use crate::error::{Error, Hint, Result};
use crate::logs::BestRecords;

/// Completes a target by asking this machine's device, if it has one of that kind.
pub type AskDevice<'a> = &'a dyn Fn(&TargetSpec) -> Option<Target>;

/// A target, its host and its thread count, as far as the user gave them.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetRequest<'a> {
    pub target: Option<&'a str>,
    pub host: Option<&'a str>,
    pub threads: Option<usize>,
}

impl TargetRequest<'_> {
    /// The named target, or else `unnamed`, with the named host.
    pub fn spec(self, unnamed: TargetSpec) -> Result<TargetSpec> {
        let spec = self.target.map_or(Ok(unnamed), str::parse);
        // A released log for such a board still builds, with a warning.
        let named = spec.as_ref().ok().filter(|_| self.target.is_some());
        if let Some(lack) = named.and_then(TargetSpec::lack_of_driver) {
            return Err(Error::usage(lack));
        }
        let spec = match self.host {
            Some(host) => spec.and_then(|spec| spec.with_host(host)),
            None => spec,
        };
        spec.map_err(Error::usage)
    }

    pub fn names_gpu(self) -> Result<bool> {
        Ok(self.spec(TargetSpec::default())?.is_gpu())
    }

    /// The target when no device is asked: this machine fills in what `spec` leaves open.
    pub fn on_this_machine(self, spec: &TargetSpec) -> Result<Target> {
        self.with_threads(
            spec.resolve(&Machine::host()).map_err(|it| Error::usage(it).hint(Hint::Target))?,
        )
    }

    /// The target to replay records for. What the request leaves open comes from the logs, if
    /// they have one target, and otherwise from this machine.
    pub fn for_replay(self, records: Option<&BestRecords>, ask: AskDevice) -> Result<Target> {
        let logged = records.and_then(BestRecords::intended_target);
        if let Some(records) = records.filter(|_| self.target.is_none() && logged.is_none()) {
            check_meant_for_this_machine(records)?;
        }
        let spec = self.spec(logged.clone().unwrap_or_default())?;
        let tuned_on = logged.and_then(|logged| logged.resolve(&Machine::host()).ok());
        let gpu = tuned_on
            .as_ref()
            .filter(|it| it.platform() == spec.platform())
            .and_then(Target::gpu)
            .cloned();
        let mut target = match spec.is_gpu() && spec.asks_device() && gpu.is_none() {
            true => ask(&spec)
                .ok_or_else(|| Error::failed(TargetError::NoGpuToAsk).hint(Hint::Target))?,
            false => spec.resolve(&Machine { gpu, ..Machine::host() }).map_err(Error::usage)?,
        };
        // The processor that was tuned keeps its thread count and caches, unless cores are named.
        if let Some(tuned_on) = &tuned_on
            && let Some(threads) = tuned_on.threads()
            && !spec.names_threads()
            && target.clone().with_threads(threads).to_string() == tuned_on.to_string()
        {
            target = tuned_on.clone();
        }
        self.with_threads(target)
    }

    fn with_threads(self, target: Target) -> Result<Target> {
        match self.threads {
            None => Ok(target),
            Some(threads @ 1..=MAX_THREADS) => Ok(target.with_threads(threads)),
            Some(_) => Err(Error::usage(format!("threads must be from 1 to {MAX_THREADS}"))),
        }
    }
}

/// Logs that have no single target stand for this machine only if they were made for its kind.
fn check_meant_for_this_machine(records: &BestRecords) -> Result<()> {
    let is_native =
        |target: &Target| target.cpu().is_some_and(|cpu| cpu.architecture() == Architecture::HOST);
    let (winners, named) = (records.winners(), &records.summary.targets);
    if named.is_empty() && !records.summary.runs.is_empty() {
        return Err(Error::failed("the log has no record, and does not say what its run was for")
            .hint(Hint::Target));
    }
    let is_meant = match winners.is_empty() {
        true => named.values().all(|(target, _)| is_native(target)),
        false => winners.iter().any(|record| is_native(&record.device.target)),
    };
    if is_meant {
        return Ok(());
    }
    let names: Vec<String> = named.keys().map(|target| format!("`{target}`")).collect();
    Err(Error::failed(format!("the logs are for {}", names.join(" and "))).hint(Hint::Target))
}
