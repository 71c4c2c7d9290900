//! Cost models' files, and the logs that they learn from.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tune_cost::Conditions;
use tune_files::{Error, Hint, InFile, LogSummary, Result, for_each_record};
use tune_ir::Workload;
use tune_search::{Model, ModelError, Series};
use tune_sketch::{Space, SpaceKind};

use crate::stored::{Logged, reconciled};

/// Far above any model that `tune model train` writes.
const MAX_MODEL_BYTES: u64 = 64 << 20;
/// Larger logs are sampled evenly down to this, which bounds the time and memory of training.
const MOST_RECORDS: usize = 200_000;

pub fn read_model(path: &Path) -> Result<Model> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_MODEL_BYTES).read_to_string(&mut text));
    match read.in_file(path)? as u64 {
        MAX_MODEL_BYTES => Err(Error::file(
            path,
            format!("over {} MiB, so not a cost model", MAX_MODEL_BYTES >> 20),
        )),
        _ => text.parse().map_err(|error: ModelError| {
            let is_mendable =
                matches!(error, ModelError::Malformed(_) | ModelError::OtherFeatures(_));
            Error::file(path, error).hint(is_mendable.then_some(Hint::Training))
        }),
    }
}

/// The logs' measured records, by task, device and conditions. Ansor's need their `workload`.
pub fn read_series(
    logs: &[PathBuf],
    workload: Option<&Workload>,
) -> Result<(Vec<Series>, LogSummary)> {
    // Each series is kept with the count of the records that it was offered, and those that it took.
    let mut all = BTreeMap::new();
    let (mut kept, mut stride) = (0, 1_usize);
    let summary = for_each_record(logs, workload, |record| {
        let (Some(task), Some(_)) =
            (&record.task.definition, record.trial.outcome.measured_seconds())
        else {
            return Ok(());
        };
        let cold_constants = record.trial.cold_constants;
        let new = || Series {
            device: record.device.to_string(),
            space: Space::new(task.task.clone(), &record.device.target, SpaceKind::Full),
            conditions: Conditions { cold_constants },
            trials: Vec::new(),
        };
        let key = (record.task.number, record.device.id(), cold_constants);
        let (offered, _, trials) = all.entry(key).or_insert_with(|| (0_usize, new(), Vec::new()));
        if offered.is_multiple_of(stride) {
            trials.push(Logged::from(record));
            kept += 1;
        }
        *offered += 1;
        if kept > MOST_RECORDS {
            (kept, stride) = (kept / 2, stride * 2);
            for (_, _, trials) in all.values_mut() {
                *trials = std::mem::take(trials).into_iter().step_by(2).collect();
            }
        }
        Ok(())
    })?;
    if all.is_empty() && summary.ansor > 0 && workload.is_none() {
        return Err(Error::failed("Ansor's records do not define their tasks").hint(Hint::Dumps));
    }
    let distinct = |(_, series, trials)| Series { trials: reconciled(trials), ..series };
    Ok((all.into_values().map(distinct).collect(), summary))
}
