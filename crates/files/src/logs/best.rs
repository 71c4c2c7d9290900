//! The best few records of each task on each device.

use std::path::PathBuf;

use tune_ir::{Task, Workload};
use tune_target::{Target, TargetSpec};

use super::leaders::{Leaders, Rankings};
use super::reader::read_entries;
use super::record::{Record, TaskId};
use super::summary::LogSummary;
use crate::error::Result;

pub struct BestRecords {
    pub summary: LogSummary,
    /// The logs that were read.
    pub files: Vec<PathBuf>,
    rankings: Rankings,
}

impl BestRecords {
    /// Reads logs. With a workload, only the records of its tasks count.
    pub fn read(paths: &[PathBuf], workload: Option<&Workload>) -> Result<BestRecords> {
        let mut leaders = Leaders::default();
        let summary = read_entries(paths, workload, &mut |entry| leaders.offer(entry, |_| true))?;
        Ok(BestRecords { summary, files: paths.to_vec(), rankings: leaders.finish() })
    }

    /// The best record of each task on each device, in the tasks' order.
    pub fn winners(&self) -> Vec<&Record> {
        self.rankings.winners()
    }

    /// The records that a program for `target` may come from, the most fitting first: those made
    /// for that very target, then the measured, then the fast. None is a failure.
    pub fn for_task(&self, task: &Task, target: &Target) -> Vec<&Record> {
        let records = self.rankings.of_task(&TaskId::Structure(task.identity()));
        let mut found: Vec<(bool, &Record)> = records
            .filter(|record| record.device.is_like(target))
            .map(|record| (record.device.is_exactly(target), record))
            .collect();
        found.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.trial.outcome.rank(&b.1.trial.outcome)));
        found.into_iter().map(|(_, record)| record).collect()
    }

    /// The oldest driver under which this very target was measured, where the logs say.
    pub fn oldest_driver(&self, target: &Target) -> Option<u32> {
        let devices = self.winners().into_iter().map(|record| &record.device);
        devices.filter(|it| it.is_exactly(target)).filter_map(|it| it.driver_version).min()
    }

    /// The target of the usable records, if they all have the same.
    pub fn sole_target(&self) -> Option<TargetSpec> {
        sole_target(self.winners())
    }

    /// The same or, where no record is usable, the only target that the logs name.
    pub fn intended_target(&self) -> Option<TargetSpec> {
        match Vec::from_iter(self.summary.targets.values()).as_slice() {
            [(_, spec)] if self.winners().is_empty() => spec.clone(),
            _ => self.sole_target(),
        }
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
