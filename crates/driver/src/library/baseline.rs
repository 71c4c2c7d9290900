//! Whether a library has become slower than an old one, or than a saved report.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tune_measure::Times;
use tune_toolchain::Description;

use crate::library::bench::{FORMAT, Timed};
use crate::library::{BenchReport, BenchSettings, LibraryCall};
use crate::{InFile, Result};

const MAX_REPORT_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The baseline's time.
    pub median_ms: f64,
    /// How many times slower the machine is than when a report was saved.
    pub drift: Option<f64>,
    /// 0.25 means that the library takes a quarter longer, with drift allowed for.
    pub slowdown: f64,
    pub tolerance: f64,
    /// How often the library was timed. The timing with the middle slowdown is the one reported.
    pub timings: usize,
    pub regression: bool,
}

/// What a comparison needs from a saved [`BenchReport`].
#[derive(Debug, Deserialize)]
struct Saved {
    #[serde(default)]
    format: u32,
    median_ms: f64,
    min_ms: Option<f64>,
    machine: Option<String>,
    threads: Option<usize>,
    best_peak_gflops: Option<f64>,
}

/// Times a library and fills in [`BenchReport::baseline`]. A `tolerance` of 0.1 allows 10%.
pub fn compare_with_baseline(
    call: &LibraryCall,
    settings: &BenchSettings,
    baseline: &Path,
    tolerance: f64,
) -> Result<BenchReport> {
    let saved = read_saved(baseline).in_file(baseline)?;
    if saved.is_none() {
        let old = Description::read(baseline).in_file(baseline)?;
        check_same_work(&old, &call.describe()?, call.task).in_file(baseline)?;
    }
    confirm(tolerance, || match &saved {
        Some(saved) => {
            let report = Timed::measure(call, settings, &[])?.report();
            saved.check_same_device(&report).in_file(baseline)?;
            let peaks = saved.best_peak_gflops.zip(report.best_peak_gflops);
            let drift = peaks.map(|(then, now)| then / now);
            // Other work on the machine only adds time, so the fastest runs are the steadiest.
            let ratio = match saved.min_ms {
                Some(min_ms) => report.min_ms / min_ms.min(saved.median_ms),
                None => report.median_ms / saved.median_ms,
            };
            let slowdown = allow_for_drift(ratio, drift, tolerance);
            Ok((report, Comparison::of(saved.median_ms, drift, slowdown, tolerance)))
        }
        None => {
            let timed = Timed::measure(call, settings, &[baseline.to_owned()])?;
            let old_ms = timed.total(|times| times[1].median_ms);
            let new_ms = timed.total(|times| times[1].median_ms * paired_ratio(times));
            Ok((timed.report(), Comparison::of(old_ms, None, new_ms / old_ms - 1.0, tolerance)))
        }
    })
    .map(|(report, comparison)| BenchReport { baseline: Some(comparison), ..report })
}

impl Comparison {
    fn of(median_ms: f64, drift: Option<f64>, slowdown: f64, tolerance: f64) -> Comparison {
        let regression = slowdown > tolerance;
        Comparison { median_ms, drift, slowdown, tolerance, timings: 1, regression }
    }
}

/// A first timing that is well within the tolerance stands. Otherwise the middle of three does.
fn confirm<T>(
    tolerance: f64,
    mut time: impl FnMut() -> Result<(T, Comparison)>,
) -> Result<(T, Comparison)> {
    let first = time()?;
    if first.1.slowdown <= tolerance / 2.0 {
        return Ok(first);
    }
    let mut three = [first, time()?, time()?];
    three.sort_by(|a, b| a.1.slowdown.total_cmp(&b.1.slowdown));
    let [_, (report, comparison), _] = three;
    Ok((report, Comparison { timings: 3, ..comparison }))
}

/// Code that waits for memory gains less from a faster machine than multiply-adds do. So a faster
/// machine can count against a library by half the tolerance at most.
fn allow_for_drift(ratio: f64, drift: Option<f64>, tolerance: f64) -> f64 {
    ratio / drift.unwrap_or(1.0).max(1.0 / (1.0 + tolerance / 2.0)) - 1.0
}

/// The median over the turns of the first library's time over the second's.
fn paired_ratio(times: &[Times]) -> f64 {
    let pairs = times[0].turn_ms.iter().zip(&times[1].turn_ms);
    let mut ratios: Vec<f64> = pairs.map(|(new, old)| new / old).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

/// `None` for a library.
fn read_saved(path: &Path) -> Result<Option<Saved>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_REPORT_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.starts_with(b"\x7fELF") {
        return Ok(None);
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let saved: Saved = serde_json::from_slice(json).map_err(|error| {
        format!("a baseline is a library, or what `tune bench --json` printed: {error}")
    })?;
    if saved.format > FORMAT {
        return Err(format!("a newer tune wrote this (format {}, not {FORMAT})", saved.format));
    }
    let figures = [Some(saved.median_ms), saved.min_ms, saved.best_peak_gflops];
    if figures.into_iter().flatten().any(|figure| figure <= 0.0) {
        return Err("its times and speeds must be above zero".into());
    }
    Ok(Some(saved))
}

impl Saved {
    fn check_same_device(&self, now: &BenchReport) -> Result<(), String> {
        let machine = self.machine.as_ref().unwrap_or(&now.machine);
        let threads = self.threads.unwrap_or(now.threads);
        match (machine, threads) == (&now.machine, now.threads) {
            true => Ok(()),
            false => Err(format!(
                "this baseline is from another device: {machine:?} with {threads} threads, not \
                 {:?} with {}. Save a new one, or pass the old library as the baseline",
                now.machine, now.threads
            )),
        }
    }
}

fn check_same_work(
    old: &Description,
    new: &Description,
    task: Option<usize>,
) -> Result<(), String> {
    if (old.threads == 0) != (new.threads == 0) {
        let (old, new) = (&old.target, &new.target);
        return Err(format!("this baseline is for another device: `{old}`, not `{new}`"));
    }
    for entry in new.entries.iter().filter(|entry| task.is_none() || entry.task == task) {
        old.entry(if new.entries.len() == 1 { task } else { entry.task })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(slowdowns: &[f64]) -> (bool, usize) {
        let mut slowdowns = slowdowns.iter();
        let time = || Ok(((), Comparison::of(1.0, None, *slowdowns.next().unwrap(), 0.1)));
        let ((), comparison) = confirm(0.1, time).unwrap();
        (comparison.regression, comparison.timings)
    }

    #[test]
    fn one_odd_timing_decides_nothing() {
        assert_eq!(verdict(&[0.02]), (false, 1));
        assert_eq!(verdict(&[0.6, 0.01, -0.03]), (false, 3));
        assert_eq!(verdict(&[0.08, 0.25, 0.27]), (true, 3));
    }

    #[test]
    fn drift_excuses_only_what_the_machine_lost() {
        let regresses = |ratio, drift| allow_for_drift(ratio, Some(drift), 0.1) > 0.1;
        assert!(!regresses(1.3, 1.3));
        assert!(regresses(1.3 * 1.25, 1.3));
        assert!(!regresses(1.0, 0.7));
        assert!(regresses(1.25 * 0.9, 0.9));
    }
}
