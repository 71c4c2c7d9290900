//! Whether a library has become slower than an old one, or than a saved report.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tune_files::{InFile, Result};
use tune_loader::Description;

use crate::call::LibraryCall;
use crate::signature::{Signature, check_same_signatures};
use crate::times::{BenchReport, BenchSettings, Comparison, FORMAT, Timed};

const MAX_REPORT_BYTES: u64 = 64 << 20;
/// Against a saved report. At the default `--time`, these outlast a slow period of 25 seconds.
const MOST_TIMINGS: usize = 10;

/// What a comparison needs from a saved [`BenchReport`].
#[derive(Debug, Deserialize)]
struct Saved {
    median_ms: f64,
    min_ms: Option<f64>,
    machine: Option<String>,
    threads: Option<usize>,
    best_peak_gflops: Option<f64>,
    signatures: Option<Vec<Signature>>,
}

/// Read first, since a later format may give the other fields other types.
#[derive(Deserialize)]
struct Version {
    #[serde(default)]
    format: u32,
}

/// Times a library and fills in [`BenchReport::baseline`]. A `tolerance` of 0.1 allows 10%.
pub fn compare_with_baseline(
    call: &LibraryCall,
    settings: &BenchSettings,
    baseline: &Path,
    tolerance: f64,
) -> Result<BenchReport> {
    let (report, comparison) = match read_saved(baseline).in_file(baseline)? {
        Some(saved) => against_saved(call, settings, &saved, baseline, tolerance)?,
        None => against_library(call, settings, baseline, tolerance)?,
    };
    Ok(BenchReport { baseline: Some(comparison), ..report })
}

impl Comparison {
    fn of(median_ms: f64, drift: Option<f64>, slowdown: f64, tolerance: f64) -> Comparison {
        let regression = slowdown > tolerance;
        Comparison {
            median_ms,
            drift,
            slowdown,
            tolerance,
            timings: 1,
            regression,
            shapes_checked: true,
        }
    }
}

fn against_library(
    call: &LibraryCall,
    settings: &BenchSettings,
    old: &Path,
    tolerance: f64,
) -> Result<(BenchReport, Comparison)> {
    let description = Description::read(old).in_file(old)?;
    check_same_work(&description, &call.describe()?, call.task).in_file(old)?;
    middle_of_three(tolerance, || {
        let timed = Timed::measure(call, settings, &[old.to_owned()])?;
        let old_ms = timed.total(|times| times[1].median_ms);
        let new_ms = timed
            .total(|times| times[1].median_ms * paired_ratio(&times[0].turn_ms, &times[1].turn_ms));
        Ok((timed.report(), Comparison::of(old_ms, None, new_ms / old_ms - 1.0, tolerance)))
    })
}

/// Such a result needs no second opinion.
fn is_clear_pass(slowdown: f64, tolerance: f64) -> bool {
    slowdown <= tolerance / 2.0
}

/// Timing in turn cancels drift, but not the luck of where one load put a library's memory.
fn middle_of_three<T>(
    tolerance: f64,
    mut time: impl FnMut() -> Result<(T, Comparison)>,
) -> Result<(T, Comparison)> {
    let first = time()?;
    if is_clear_pass(first.1.slowdown, tolerance) {
        return Ok(first);
    }
    let mut three = [first, time()?, time()?];
    three.sort_by(|a, b| a.1.slowdown.total_cmp(&b.1.slowdown));
    let [_, (report, comparison), _] = three;
    Ok((report, Comparison { timings: 3, ..comparison }))
}

fn against_saved(
    call: &LibraryCall,
    settings: &BenchSettings,
    saved: &Saved,
    path: &Path,
    tolerance: f64,
) -> Result<(BenchReport, Comparison)> {
    outwait_noise(saved, tolerance, || {
        let report = Timed::measure(call, settings, &[])?.report();
        saved.check_same_device(&report).in_file(path)?;
        if let Some(signatures) = &saved.signatures {
            check_same_signatures(signatures, &report.signatures).in_file(path)?;
        }
        let BenchReport { median_ms, min_ms, best_peak_gflops, .. } = report;
        let ms = if saved.min_ms.is_some() { min_ms } else { median_ms };
        Ok((report, BestMoment { ms, peak_gflops: best_peak_gflops }))
    })
}

/// Other work on the machine only adds time, so the fastest runs are the steadiest.
#[derive(Clone, Copy)]
struct BestMoment {
    ms: f64,
    peak_gflops: Option<f64>,
}

/// A slow period ends and a regression does not, so a library that seems slow is timed again. The
/// best moment of all its timings counts, and the fastest timing is returned.
fn outwait_noise<T>(
    saved: &Saved,
    tolerance: f64,
    mut time: impl FnMut() -> Result<(T, BestMoment)>,
) -> Result<(T, Comparison)> {
    let saved_ms = saved.min_ms.map_or(saved.median_ms, |min_ms| min_ms.min(saved.median_ms));
    let ((mut fastest, mut best), mut timings) = (time()?, 1);
    loop {
        let drift = saved.best_peak_gflops.zip(best.peak_gflops).map(|(then, now)| then / now);
        let slowdown = allow_for_drift(best.ms / saved_ms, drift, tolerance);
        let comparison = Comparison::of(saved.median_ms, drift, slowdown, tolerance);
        let passes = is_clear_pass(slowdown, tolerance) || (!comparison.regression && timings >= 3);
        if passes || timings == MOST_TIMINGS {
            let shapes_checked = saved.signatures.is_some();
            return Ok((fastest, Comparison { timings, shapes_checked, ..comparison }));
        }
        let (report, moment) = time()?;
        timings += 1;
        if moment.ms < best.ms {
            (fastest, best.ms) = (report, moment.ms);
        }
        best.peak_gflops = best.peak_gflops.into_iter().chain(moment.peak_gflops).reduce(f64::max);
    }
}

/// Code that waits for memory gains less from a faster machine than multiply-adds do. So a faster
/// machine can count against a library by half the tolerance at most.
fn allow_for_drift(ratio: f64, drift: Option<f64>, tolerance: f64) -> f64 {
    ratio / drift.unwrap_or(1.0).max(1.0 / (1.0 + tolerance / 2.0)) - 1.0
}

/// The first library's time over the second's: the geometric mean of the middle half of the turns.
/// Half of the turns are in the opposite order, and a median would side with one half.
fn paired_ratio(new_ms: &[f64], old_ms: &[f64]) -> f64 {
    let mut logarithms: Vec<f64> =
        new_ms.iter().zip(old_ms).map(|(new, old)| (new / old).ln()).collect();
    logarithms.sort_by(f64::total_cmp);
    let quarter = logarithms.len() / 4;
    let middle = &logarithms[quarter..logarithms.len() - quarter];
    (middle.iter().sum::<f64>() / middle.len() as f64).exp()
}

/// `None` for a library.
fn read_saved(path: &Path) -> anyhow::Result<Option<Saved>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_REPORT_BYTES).read_to_end(&mut bytes)?;
    if bytes.starts_with(b"\x7fELF") {
        return Ok(None);
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let foreign = "a baseline is a library, or a report that `tune bench` saved as JSON";
    let Version { format } = serde_json::from_slice(json).context(foreign)?;
    ensure!(format <= FORMAT, "a newer tune wrote this (format {format}, not {FORMAT})");
    let saved: Saved = serde_json::from_slice(json).context(foreign)?;
    let figures = [Some(saved.median_ms), saved.min_ms, saved.best_peak_gflops];
    ensure!(
        figures.into_iter().flatten().all(|it| it > 0.0),
        "its times and speeds must be above zero"
    );
    Ok(Some(saved))
}

impl Saved {
    fn check_same_device(&self, now: &BenchReport) -> anyhow::Result<()> {
        let machine = self.machine.as_ref().unwrap_or(&now.machine);
        let threads = self.threads.unwrap_or(now.threads);
        ensure!(
            (machine, threads) == (&now.machine, now.threads),
            "this baseline is from another device: {machine:?} with {threads} threads, not {:?} \
             with {}. Save a new one, or pass the old library as the baseline",
            now.machine,
            now.threads
        );
        Ok(())
    }
}

fn check_same_work(
    old: &Description,
    new: &Description,
    task: Option<usize>,
) -> anyhow::Result<()> {
    ensure!(
        old.threads.is_some() == new.threads.is_some(),
        "this baseline is for another device: `{}`, not `{}`",
        old.target,
        new.target
    );
    let mut pairs = Vec::new();
    for entry in new.entries.iter().filter(|entry| task.is_none() || entry.task == task) {
        let twin = old.entry(if new.entries.len() == 1 { task } else { entry.task })?;
        // Both libraries' times are summed with the new one's weights.
        pairs.push((Signature::of(twin, 1), Signature::of(entry, 1)));
    }
    let (old, new): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    check_same_signatures(&old, &new)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(slowdowns: &[f64]) -> (bool, usize) {
        let mut slowdowns = slowdowns.iter();
        let time = || Ok(((), Comparison::of(1.0, None, *slowdowns.next().unwrap(), 0.1)));
        let ((), comparison) = middle_of_three(0.1, time).unwrap();
        (comparison.regression, comparison.timings)
    }

    #[test]
    fn one_odd_timing_decides_nothing() {
        assert_eq!(verdict(&[0.02]), (false, 1));
        assert_eq!(verdict(&[0.6, 0.01, -0.03]), (false, 3));
        assert_eq!(verdict(&[0.08, 0.25, 0.27]), (true, 3));
    }

    /// Against a report of 1 ms at 100 GFLOPS. The last moment lasts for ever.
    fn verdict_against_saved(moments: &[(f64, f64)]) -> (bool, usize) {
        let saved = r#"{"median_ms": 1.2, "min_ms": 1, "best_peak_gflops": 100}"#;
        let mut moments = moments.iter().chain(moments.last().into_iter().cycle());
        let time = || {
            let (ms, peak) = *moments.next().unwrap();
            Ok(((), BestMoment { ms, peak_gflops: Some(peak) }))
        };
        let ((), comparison) =
            outwait_noise(&serde_json::from_str(saved).unwrap(), 0.1, time).unwrap();
        (comparison.regression, comparison.timings)
    }

    #[test]
    fn a_slow_period_is_waited_out_and_excuses_no_regression() {
        let slow = (1.5, 95.0);
        assert_eq!(verdict_against_saved(&[(1.04, 100.0)]), (false, 1));
        assert_eq!(verdict_against_saved(&[(1.08, 100.0)]), (false, 3));
        assert_eq!(verdict_against_saved(&[(1.25, 87.0), (1.25, 100.0)]), (true, MOST_TIMINGS));
        assert_eq!(verdict_against_saved(&[slow, slow, slow, (1.02, 100.0)]), (false, 4));
        assert_eq!(verdict_against_saved(&[(1.25, 100.0), (1.3, 60.0)]), (true, MOST_TIMINGS));
    }

    #[test]
    fn what_favours_the_first_loaded_cancels_and_an_odd_turn_is_ignored() {
        let first = [1.2, 1.2, 1.2, 9.0, 1.0, 1.0, 1.0, 1.0];
        let second = [1.0, 1.0, 1.0, 1.0, 1.2, 1.2, 1.2, 1.2];
        assert!((paired_ratio(&first, &second) - 1.0).abs() < 1e-9);
        assert!((paired_ratio(&first.map(|ms| ms * 1.25), &second) - 1.25).abs() < 1e-9);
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
