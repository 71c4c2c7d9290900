//! What earlier runs left: trials to go on from, and schedules to borrow.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::slice;

use tune_files::{LogSummary, Record, Result, TaskId, for_each_record};
use tune_ir::Workload;
use tune_records::{Device, DeviceId, Lines};
use tune_search::{Donor, Past};
use tune_sketch::SpaceKind;
use tune_tvm::{AnsorLine, is_ansor_step};

use super::options::TuneOptions;
use super::standing::Observer;
use crate::stored::{Logged, past, reconciled};

/// How many of its fastest schedules a donor offers.
const OFFERED: usize = 4;

pub(super) struct History<'a> {
    device: &'a Device,
    space: SpaceKind,
    /// By task number: the trials that were made as this run makes them.
    own: Vec<Vec<Logged>>,
    /// Measured donors sort before estimated ones, and those before the ones with no time.
    donors: BTreeMap<(u8, TaskId, DeviceId), Donor>,
    /// How many records the last scan found fit to lend: of the input's tasks, and of others.
    lent: [u64; 2],
}

/// Whether the file holds Ansor's records, which TVM could no longer read with ours after them.
pub fn is_ansor_log(path: &Path) -> bool {
    let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return false };
    let mut lines = Lines::new(file);
    while let Ok(Some((_, line))) = lines.next_line() {
        if line.starts_with(b"{") {
            return AnsorLine::parse(&String::from_utf8_lossy(line)).is_ok();
        }
    }
    false
}

fn seeding_note([of_same, of_others]: [u64; 2], summary: &LogSummary) -> String {
    let (usable, all) = (of_same + of_others, summary.records);
    let mut note = format!("Starting from other logs: {usable} of {all} records seed the search");
    if of_others > 0 {
        note += &format!("; {of_others} are of other shapes or tasks, and serve similar ones");
    }
    if usable < all {
        note += "; the rest failed, are for another kind of target, or lack their task";
    }
    note
}

impl<'a> History<'a> {
    pub fn read(
        workload: &Workload,
        device: &'a Device,
        is_estimating: bool,
        options: &TuneOptions<'_>,
        observer: &dyn Observer,
    ) -> Result<History<'a>> {
        let own = vec![Vec::new(); workload.tasks.len()];
        let mut history =
            History { device, space: options.space, own, donors: BTreeMap::new(), lent: [0; 2] };
        let (id, cold_constants) = (device.id(), options.conditions.cold_constants);
        let is_own = |Record { trial, device, .. }: &Record| {
            let is_in_kind = trial.outcome.is_failure()
                || (trial.outcome.seconds().is_some()
                    && trial.outcome.is_estimate() == is_estimating);
            !options.fresh
                && is_in_kind
                && trial.cold_constants == cold_constants
                && device.id() == id
        };
        // Even a fresh run reads the file, so as not to append to something that is no log.
        if options.log.is_file() {
            let summary = history.scan(slice::from_ref(&options.log), workload, is_own)?;
            summary.warnings.iter().for_each(|warning| observer.warn(warning));
            let resumed: usize = history.own.iter().map(Vec::len).sum();
            if options.fresh {
                history.donors.clear();
            } else if summary.records > 0 {
                let (path, all) = (options.log.display(), summary.records);
                observer.note(&match all - resumed as u64 {
                    0 => format!("Continuing from {resumed} records in {path}"),
                    others => format!(
                        "Continuing from {resumed} records in {path}; {others} more are of other \
                         tasks, devices or conditions, and only suggest schedules"
                    ),
                });
            }
        }
        if !options.from.is_empty() {
            let resumed_donors = std::mem::take(&mut history.donors);
            let summary = history.scan(&options.from, workload, |_| false)?;
            summary.warnings.iter().for_each(|warning| observer.warn(warning));
            observer.note(&seeding_note(history.lent, &summary));
            if history.donors.is_empty() {
                observer.warn("those logs have no usable record for this kind of target");
            }
            history.donors.extend(resumed_donors);
        }
        Ok(history)
    }

    pub fn has_result(&self, task: usize) -> bool {
        self.own[task].iter().any(|logged| logged.past.seconds.is_some())
    }

    /// The timestamp of the earliest trial that the run goes on from.
    pub fn earliest(&self) -> Option<f64> {
        self.own.iter().flatten().filter_map(|logged| logged.timestamp).reduce(f64::min)
    }

    pub fn take(&mut self, task: usize) -> Vec<Past> {
        reconciled(std::mem::take(&mut self.own[task]))
    }

    pub fn into_donors(self) -> Vec<Donor> {
        self.donors.into_values().collect()
    }

    fn scan(
        &mut self,
        logs: &[PathBuf],
        workload: &Workload,
        is_own: impl Fn(&Record) -> bool,
    ) -> Result<LogSummary> {
        self.lent = [0; 2];
        let summary = for_each_record(logs, Some(workload), |record| {
            match record.task.index.filter(|_| is_own(&record) && self.is_in_space(&record)) {
                Some(task) => self.own[task].push(record.into()),
                None => self.offer(record),
            }
            Ok(())
        })?;
        // Our logs define their tasks, so those that the input lacks can still lend schedules.
        if summary.unmatched > 0 && summary.ansor < summary.records {
            for_each_record(logs, None, |record| {
                if !summary.tasks.contains_key(&record.task.id) {
                    self.offer(record);
                }
                Ok(())
            })?;
        }
        Ok(summary)
    }

    fn is_in_space(&self, record: &Record) -> bool {
        self.space == SpaceKind::Full || record.trial.steps.iter().all(is_ansor_step)
    }

    /// A schedule from outside the space is of use only through its decisions.
    fn offer(&mut self, record: Record) {
        let outcome = &record.trial.outcome;
        let is_usable = record.device.is_like(&self.device.target)
            && !outcome.is_failure()
            && (self.is_in_space(&record) || !record.trial.decisions.is_empty());
        let Some(task) = record.task.definition.as_ref().filter(|_| is_usable) else { return };
        self.lent[usize::from(record.task.index.is_none())] += 1;
        let seconds = outcome.seconds();
        let doubt = u8::from(outcome.measured_seconds().is_none()) + u8::from(seconds.is_none());
        let key = (doubt, record.task.id.clone(), record.device.id());
        let new = || Donor { task: task.task.clone(), trials: Vec::new() };
        let trials = &mut self.donors.entry(key).or_insert_with(new).trials;
        trials.retain(|known| known.steps != record.trial.steps);
        trials.insert(trials.partition_point(|known| known.seconds <= seconds), past(record.trial));
        trials.truncate(OFFERED);
    }
}
