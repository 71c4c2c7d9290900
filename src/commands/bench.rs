//! `tune bench`: times a library, and compares it with a baseline.

use std::path::PathBuf;
use std::time::Duration;

use tune_bench::{
    BenchReport, BenchSettings, Comparison, LayerTime, bench_library, compare_with_baseline,
};
use tune_files::{Error, Result, check_distinct, check_not_among, write_output};

use crate::commands::Status;
use crate::commands::run::LibraryFlags;
use crate::options::parse_duration;
use crate::output::{Output, milliseconds, table, warn};

const LAYER_HEADING: [&str; 6] = ["layer", "task", "ms", "in tuning", "GFLOPS", "share"];
const USUAL_TIME: Duration = Duration::from_secs(2);
/// A report that is saved in a slow period hides regressions for as long as it is the baseline.
const SAVING_TIME: Duration = Duration::from_secs(10);

/// Times a library, and exits with 3 if it is slower than a baseline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tune bench libresnet50.so --profile
  tune bench libresnet50.so --baseline old/libresnet50.so --markdown speed.md")]
pub struct Args {
    /// Also times each layer
    #[arg(long)]
    profile: bool,

    /// How long to run the library for [default: 2s, or 10s with -o and no --baseline]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    time: Option<Duration>,

    /// An old library, or the JSON of an earlier run on this device
    #[arg(long, value_name = "OLD.so|OLD.json")]
    baseline: Option<PathBuf>,

    /// The slowdown that is not yet a regression
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_tolerance)]
    tolerance: f64,

    /// Also writes the result as JSON, which can be a later baseline
    #[arg(long, short, value_name = "FILE.json")]
    output: Option<PathBuf>,

    /// Also writes the result as Markdown tables
    #[arg(long, value_name = "FILE.md")]
    markdown: Option<PathBuf>,

    #[command(flatten)]
    library: LibraryFlags,
}

/// A bare number could be a percentage or a fraction, so the sign is required.
fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let percent = percent.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage such as 10%")
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let call = args.library.call()?;
    for path in args.output.iter().chain(&args.markdown) {
        check_not_among(path, call.files().chain(args.baseline.as_deref()))?;
    }
    if let (Some(json), Some(markdown)) = (&args.output, &args.markdown) {
        check_distinct(json, markdown)?;
    }
    let is_saving = args.output.is_some() && args.baseline.is_none();
    let time = args.time.unwrap_or(if is_saving { SAVING_TIME } else { USUAL_TIME });
    let settings = BenchSettings { time, profile: args.profile };
    let report = match &args.baseline {
        Some(baseline) => compare_with_baseline(&call, &settings, baseline, args.tolerance)?,
        None => bench_library(&call, &settings)?,
    };
    if report.baseline.as_ref().is_some_and(|old| !old.shapes_checked) {
        warn("the baseline does not record its shapes, so it may be of other work; save it again");
    }
    let (summary, layers) = (summary_rows(&report), layer_rows(&report));
    output.result(&report, text(&summary, &layers))?;
    if let Some(path) = &args.output {
        let json = serde_json::to_string_pretty(&report).map_err(Error::bug)?;
        write_output(path, json + "\n")?;
    }
    if let Some(path) = &args.markdown {
        write_output(path, markdown(&summary, &layers))?;
    }
    Ok(match report.baseline {
        Some(Comparison { regression: true, .. }) => Status::CheckFailed,
        _ => Status::Done,
    })
}

fn time(ms: f64) -> String {
    milliseconds(ms / 1e3)
}

fn summary_rows(report: &BenchReport) -> Vec<Vec<String>> {
    let BenchReport { median_ms, min_ms, p90_ms, runs, gflops, .. } = *report;
    let device = match report.threads {
        0 => report.machine.clone(),
        1 => format!("{}, 1 thread", report.machine),
        threads => format!("{}, {threads} threads", report.machine),
    };
    let of_peak = report.peak_gflops.map_or(String::new(), |peak| {
        format!(", {:.0}% of the measured peak of {peak:.0}", 100.0 * gflops / peak)
    });
    let summed = if report.tasks.is_empty() { "" } else { ", the tasks' weighted sum" };
    let mut rows = vec![
        ("device", device),
        ("median", format!("{} ms{summed}", time(median_ms))),
        ("spread", format!("min {} ms, p90 {} ms, {runs} runs", time(min_ms), time(p90_ms))),
        ("speed", format!("{gflops:.1} GFLOPS{of_peak}")),
    ];
    rows.extend(report.tuned_ms.map(|ms| ("in tuning", format!("{} ms", time(ms)))));
    if let Some(old) = &report.baseline {
        let drift = old.drift.map_or(" in turn with this library".into(), |drift| {
            format!(", and the machine's times have drifted {:+.1}%", 100.0 * (drift - 1.0))
        });
        let verdict = if old.regression { "a REGRESSION, past" } else { "within" };
        let (slowdown, tolerance) = (100.0 * old.slowdown, 100.0 * old.tolerance);
        rows.push(("baseline", format!("median {} ms{drift}", time(old.median_ms))));
        let timings = match old.timings {
            1 => String::new(),
            count => format!(", after {count} timings"),
        };
        let change =
            format!("{slowdown:+.1}%: {verdict} the tolerance of {tolerance:.1}%{timings}");
        rows.push(("change", change));
    }
    rows.into_iter().map(|(label, text)| vec![label.into(), text]).collect()
}

fn layer_rows(report: &BenchReport) -> Vec<Vec<String>> {
    let tasks = report.tasks.iter().map(|task| (task.weight, &task.time));
    let all: Vec<_> = tasks.chain(report.layers.iter().map(|layer| (1, layer))).collect();
    let total: f64 = all.iter().map(|(weight, layer)| *weight as f64 * layer.median_ms).sum();
    let row = |(weight, LayerTime { layer, median_ms }): (u64, &LayerTime)| {
        vec![
            layer.name.escape_debug().to_string(),
            layer.task.to_string(),
            time(*median_ms),
            layer.tuned_ms.map_or("-".into(), time),
            format!("{:.1}", layer.flops / median_ms.max(1e-9) / 1e6),
            format!("{:.1}%", 100.0 * weight as f64 * median_ms / total),
        ]
    };
    all.into_iter().map(row).collect()
}

/// The summary comes last, where a terminal leaves it in view.
fn text(summary: &[Vec<String>], layers: &[Vec<String>]) -> String {
    let summary = table(summary, &[0, 1]);
    let heading = [LAYER_HEADING.map(String::from).to_vec()];
    match layers {
        [] => summary,
        _ => table(&[&heading, layers].concat(), &[0]) + "\n" + &summary,
    }
}

fn markdown(summary: &[Vec<String>], layers: &[Vec<String>]) -> String {
    let summary = format!("| | |\n|---|---|\n{}", markdown_rows(summary));
    let (heading, numbers) = (LAYER_HEADING.join(" | "), "--:|".repeat(LAYER_HEADING.len() - 1));
    match layers {
        [] => summary,
        _ => format!("{summary}\n| {heading} |\n|---|{numbers}\n{}", markdown_rows(layers)),
    }
}

fn markdown_rows(rows: &[Vec<String>]) -> String {
    let escape = |c: char| match "\\`*_[]<>|&~$@#!".contains(c) {
        true => format!("\\{c}"),
        false => c.to_string(),
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().map(|cell| cell.chars().map(escape).collect::<String>());
        format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_is_a_percentage() {
        assert_eq!(parse_tolerance(" 25 %"), Ok(0.25));
        for text in ["0.1", "10", "-5%", "%", "nan%", "inf%"] {
            assert!(parse_tolerance(text).is_err(), "{text}");
        }
    }

    #[test]
    fn names_stay_text_in_markdown() {
        let rows = [vec!["<b>|[x](y)".to_owned()]];
        assert_eq!(markdown_rows(&rows), "| \\<b\\>\\|\\[x\\](y) |\n");
    }
}
