//! The best few records of each task on each device.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use tune_ir::{Task, Workload};
use tune_records::{DeviceId, Failure, Outcome, Trial};
use tune_target::{Target, TargetSpec};

use super::{Entry, Fault, LogSummary, Record, TaskId, read_entries};
use crate::Result;

/// Enough that some remain when leaders are timed again, found wrong, or over another device's limits.
const KEPT: usize = 16;

pub struct BestRecords {
    pub summary: LogSummary,
    leaders: Leaders,
}

impl BestRecords {
    /// Reads logs. With a workload, only the records of its tasks count.
    pub fn read(paths: &[PathBuf], workload: Option<&Workload>) -> Result<BestRecords> {
        let mut leaders = Leaders::default();
        let summary = read_entries(paths, workload, &mut |entry| leaders.offer(entry, |_| true))?;
        Ok(BestRecords { summary, leaders })
    }

    /// The best record of each task on each device, in the tasks' order.
    pub fn winners(&self) -> Vec<&Record> {
        self.leaders.winners()
    }

    /// The records that a program for `target` may come from, the most fitting first: those made
    /// for that very target, then the measured, then the fast. None is a failure.
    pub fn for_task(&self, task: &Task, target: &Target) -> Vec<&Record> {
        let devices = self.leaders.0.get(&TaskId::Structure(task.identity()));
        let records = devices.into_iter().flat_map(|devices| devices.values().flatten());
        let mut found: Vec<(bool, &Record)> = records
            .filter(|(_, record)| record.device.is_like(target))
            .map(|(_, record)| (record.device.is_exactly(target), record))
            .collect();
        found.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.trial.outcome.rank(&b.1.trial.outcome)));
        found.into_iter().map(|(_, record)| record).collect()
    }

    /// The target of the usable records, if they all have the same.
    pub fn sole_target(&self) -> Option<TargetSpec> {
        sole_target(self.winners())
    }
}

/// Ansor's records name no thread count, so theirs is left to the device.
fn sole_target<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<TargetSpec> {
    let mut records = records.into_iter();
    let first = records.next()?;
    let spec = match &first.ansor {
        Some(head) => head.target_spec(),
        None => Some(first.device.target.clone().into()),
    };
    let target = first.device.target.to_string();
    spec.filter(|_| records.all(|record| record.device.target.to_string() == target))
}

/// Best first, each with a hash of its steps' text.
type Ranking = Vec<(u64, Record)>;

#[derive(Default)]
pub(crate) struct Leaders(BTreeMap<TaskId, BTreeMap<DeviceId, Ranking>>);

impl Leaders {
    /// Only a record that would be among the best is decoded, tested by `admits`, and replayed.
    pub fn offer(&mut self, entry: &Entry, admits: impl Fn(&Record) -> bool) -> Result<(), Fault> {
        let devices = match self.0.get_mut(&entry.task.id) {
            Some(devices) => devices,
            None => self.0.entry(entry.task.id.clone()).or_default(),
        };
        let ranking = devices.entry(entry.device_id).or_default();
        let steps = BuildHasherDefault::<DefaultHasher>::default().hash_one(entry.steps);
        let earlier = ranking.iter().position(|(known, _)| *known == steps);
        if let Some(position) = earlier {
            if !supersedes(&entry.trial, &ranking[position].1.trial) {
                return Ok(());
            }
            ranking.remove(position);
        }
        let outcome = &entry.trial.outcome;
        let place = ranking.partition_point(|(_, known)| known.trial.outcome.rank(outcome).is_le());
        if place == KEPT || outcome.is_failure() {
            return Ok(());
        }
        let record = entry.decode()?;
        if admits(&record) {
            if earlier.is_none() && record.task.definition.is_some() {
                record.replay().map_err(Fault::Refused)?;
            }
            ranking.insert(place, (steps, record));
            ranking.truncate(KEPT);
        }
        Ok(())
    }

    pub fn best(&self, task: &TaskId, device: DeviceId) -> Option<&Record> {
        Some(&self.0.get(task)?.get(&device)?.first()?.1)
    }

    pub fn winners(&self) -> Vec<&Record> {
        let rankings = self.0.values().flat_map(BTreeMap::values);
        let mut winners: Vec<&Record> = rankings.filter_map(|it| Some(&it.first()?.1)).collect();
        winners.sort_by_key(|record| record.task.number);
        winners
    }
}

/// Of two trials of the same steps the later counts, so that timing again corrects a lucky run.
/// But a guess never replaces a fact, nor a passing fault such as a timeout a time.
fn supersedes(new: &Trial, old: &Trial) -> bool {
    match (&new.outcome, &old.outcome) {
        (Outcome::Failed { kind: Failure::Wrong, .. }, _) => true,
        (Outcome::Failed { .. }, old) => !old.was_tried(),
        (Outcome::Timed { .. }, Outcome::Timed { .. })
        | (Outcome::Estimated { .. }, Outcome::Estimated { .. }) => {
            new.timestamp >= old.timestamp && new.outcome != old.outcome
        }
        (new, old) => new.rank(old).is_lt(),
    }
}
