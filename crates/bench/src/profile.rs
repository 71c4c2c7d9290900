//! A library's time by task, with what explains it.

use std::collections::BTreeMap;

use serde::Serialize;
use tune_loader::{Layer, TaskSummary};
use tune_target::Target;

#[derive(Clone, Debug, Serialize)]
pub struct TaskProfile {
    #[serde(flatten)]
    pub summary: TaskSummary,
    /// How often it runs in one run of the library.
    pub runs: u64,
    /// Of all those runs together.
    pub total_ms: f64,
    /// Its part of the library's time.
    pub share: f64,
    /// Its roofline's time over its own, if this release knows the library's target.
    pub roofline_share: Option<f64>,
}

/// Each timed layer comes with how often it counts, and its milliseconds. `roof` is the target, and
/// its peak in GFLOPS. The costliest task is first.
pub(crate) fn by_task<'a>(
    summaries: impl Iterator<Item = &'a TaskSummary>,
    layers: impl Iterator<Item = (u64, &'a Layer, f64)>,
    roof: Option<(Target, f64)>,
) -> Vec<TaskProfile> {
    let mut times = BTreeMap::<usize, (u64, f64)>::new();
    for (count, layer, ms) in layers.filter(|(count, ..)| *count > 0) {
        let (runs, total_ms) = times.entry(layer.task).or_default();
        (*runs, *total_ms) = (*runs + count, *total_ms + count as f64 * ms);
    }
    let whole_ms = times.values().map(|(_, ms)| ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let profile = |summary: &TaskSummary| {
        let (runs, total_ms) = *times.get(&summary.task)?;
        let roofline_share = roof.as_ref().filter(|_| total_ms > 0.0 && summary.bytes > 0.0).map(
            |(target, peak)| {
                1e3 * target.roofline_seconds(summary.peak_flops, summary.bytes, *peak)
                    * runs as f64
                    / total_ms
            },
        );
        Some(TaskProfile {
            summary: summary.clone(),
            runs,
            total_ms,
            share: total_ms / whole_ms,
            roofline_share,
        })
    };
    let mut profiles: Vec<TaskProfile> = summaries.filter_map(profile).collect();
    profiles.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    profiles
}
