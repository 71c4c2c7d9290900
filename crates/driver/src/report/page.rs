//! The sections of the page.

use std::collections::BTreeMap;

use tune_records::Outcome;
use tune_schedule::lower;
use tune_target::Target;

use super::chart::{Chart, Mark};
use super::markup::{Text, colour, short, table};
use super::series::{Series, TaskResult};
use crate::logs::{Record, TaskId};

/// Programs are printed for this many tasks of a series, those with the largest share.
const MAX_PROGRAMS: usize = 200;
const MAX_PROGRAM_BYTES: usize = 20_000;
/// What a core can load from its nearest cache, which no kernel can beat.
const CPU_BYTES_PER_CYCLE: f64 = 64.0;

pub(super) fn page(all: &[Series]) -> String {
    let charts = [latency(all), roofline(all), predictions(all), failures(all)].concat();
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>Tuning report</title>\n<style>\n{}</style>\n<h1>Tuning report</h1>\n\
         {}<div class=charts>\n{charts}</div>\n{}{}</html>\n",
        include_str!("style.css"),
        overview(all),
        tasks(all),
        programs(all),
    )
}

fn section(id: &str, title: &str, note: &str, body: Option<String>) -> String {
    let body = body.map_or_else(
        || "<p>None in these logs.</p>".into(),
        |body| format!("<p>{note}</p>\n{body}"),
    );
    format!("<section id={id}><h2>{title}</h2>\n{body}</section>\n")
}

fn key(series: usize) -> String {
    format!("<span class='key {}'></span>", colour(series))
}

fn milliseconds(seconds: Option<f64>, is_estimate: bool) -> String {
    let mark = if is_estimate { " (estimate)" } else { "" };
    seconds.map_or_else(|| "–".into(), |seconds| short(seconds * 1e3) + mark)
}

fn time_of(result: &TaskResult) -> String {
    milliseconds(
        result.outcome().and_then(Outcome::seconds),
        result.outcome().is_some_and(Outcome::is_estimate),
    )
}

fn overview(all: &[Series]) -> String {
    let row = |(number, series): (usize, &Series)| {
        let mut total = milliseconds(series.total_seconds(), series.is_estimate());
        if series.untimed_groups > 0 {
            total += &format!(", without {} untimed", series.untimed_groups);
        }
        let gain = series.default_seconds.zip(series.total_seconds());
        vec![
            format!("{}{}", key(number), Text(&series.log)),
            Text(&series.device).to_string(),
            series.trials.to_string(),
            series.failures.values().sum::<u64>().to_string(),
            short(series.tuning_seconds),
            total,
            gain.map_or_else(|| "–".into(), |(default, best)| format!("{:.2}×", default / best)),
        ]
    };
    let heading = ["Log", "Device", "Records", "Failed", "Tuning s", "Latency ms", "Over defaults"];
    table(&heading.map(String::from), &all.iter().enumerate().map(row).collect::<Vec<_>>(), 2)
}

fn latency(all: &[Series]) -> String {
    let line = |(series, it): (usize, &Series)| Mark::Steps {
        series,
        points: it.curve.iter().map(|(clock, seconds)| (*clock, seconds * 1e3)).collect(),
    };
    let marks = all.iter().enumerate().map(line).collect();
    let chart =
        Chart { x_title: "tuning time (s)", y_title: "latency (ms)", is_logarithmic: false, marks };
    let note = match all.iter().any(Series::is_estimate) {
        true => {
            "The weighted sum of each task's best. A log marked as an estimate was not measured."
        }
        false => "The weighted sum of each task's best time, from when every task has one.",
    };
    section("latency", "Latency against tuning time", note, chart.svg())
}

/// GFLOPS, and GB a second.
fn ceilings(target: &Target) -> (f64, f64) {
    match target {
        Target::Cpu(cpu) => {
            (cpu.peak_gigaflops(), cpu.threads as f64 * cpu.gigahertz * CPU_BYTES_PER_CYCLE)
        }
        Target::Gpu(gpu) => {
            let lanes = gpu.multiprocessors as f64 * gpu.lanes_per_multiprocessor as f64;
            (2.0 * lanes * gpu.gigahertz, gpu.memory_gigabytes_per_second)
        }
    }
}

/// Operations for each byte of the arguments, and measured GFLOPS.
fn rates(result: &TaskResult) -> Option<(f64, f64)> {
    let task = &result.task.definition.as_ref()?.task;
    let bytes: usize = task.arguments().iter().map(|id| task.tensor(*id).bytes()).sum();
    let seconds = result.outcome()?.measured_seconds()?;
    (task.flops() > 0.0).then(|| (task.flops() / bytes as f64, task.flops() / seconds / 1e9))
}

fn share(series: &Series, result: &TaskResult) -> f64 {
    series
        .total_seconds()
        .filter(|total| *total > 0.0)
        .map_or(0.0, |total| result.network_seconds / total)
}

fn roofline(all: &[Series]) -> String {
    let mut marks = Vec::new();
    for (number, series) in all.iter().enumerate() {
        let before = marks.len();
        marks.extend(series.tasks.iter().filter_map(|result| {
            let at = rates(result)?;
            let label =
                format!("{} {}: {} GFLOPS", result.task.number, result.task.name(), short(at.1));
            Some(Mark::Dot {
                series: number,
                at,
                radius: 2.5 + 12.0 * share(series, result).sqrt(),
                label,
            })
        }));
        if marks.len() > before && !series.device.is_guess {
            let (peak, bandwidth) = ceilings(&series.device.target);
            let points = vec![(1e-6, 1e-6 * bandwidth), (peak / bandwidth, peak), (1e9, peak)];
            marks.push(Mark::Guide { series: Some(number), points });
        }
    }
    let chart = Chart {
        x_title: "operations per byte of arguments",
        y_title: "GFLOPS",
        is_logarithmic: true,
        marks,
    };
    let note = "A dot grows with its task's share. Dashes are the target's nominal float32 peak and its \
                bandwidth: a GPU's memory, or a CPU's nearest cache.";
    section("roofline", "Roofline", note, chart.svg())
}

fn predictions(all: &[Series]) -> String {
    let mut marks = vec![Mark::Guide { series: None, points: vec![(1e-9, 1e-9), (1e9, 1e9)] }];
    let mut note = String::from("Each dot is a trial. Median miss:");
    for (number, series) in all.iter().enumerate().filter(|(_, it)| !it.predictions.is_empty()) {
        let dot = |(predicted, measured): &(f64, f64)| Mark::Dot {
            series: number,
            at: (predicted * 1e3, measured * 1e3),
            radius: 2.0,
            label: String::new(),
        };
        marks.extend(series.predictions.iter().map(dot));
        let mut misses: Vec<f64> =
            series.predictions.iter().map(|(a, b)| (a / b).max(b / a)).collect();
        misses.sort_by(f64::total_cmp);
        note += &format!(" {}{:.2}×", key(number), misses[misses.len() / 2]);
    }
    let chart =
        Chart { x_title: "predicted (ms)", y_title: "measured (ms)", is_logarithmic: true, marks };
    section("predictions", "Predicted against measured", &note, chart.svg())
}

fn failures(all: &[Series]) -> String {
    let mut rows = Vec::new();
    for (number, series) in all.iter().enumerate() {
        let mut causes: Vec<_> = series.failures.iter().collect();
        causes.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        rows.extend(causes.into_iter().map(|((kind, reason), count)| {
            vec![
                key(number) + &kind.name().replace('_', "&nbsp;"),
                Text(reason).to_string(),
                count.to_string(),
            ]
        }));
    }
    let body = (!rows.is_empty())
        .then(|| table(&["Outcome", "Cause", "Records"].map(String::from), &rows, 2));
    section("failures", "Failures by cause", "N stands for any number.", body)
}

fn tasks(all: &[Series]) -> String {
    const COLUMNS: [&str; 4] = ["Records", "ms", "GFLOPS", "Share"];
    let mut heading = vec!["Task".to_owned()];
    let (mut rows, mut row_of) = (Vec::<Vec<String>>::new(), BTreeMap::<&TaskId, usize>::new());
    for (number, series) in all.iter().enumerate() {
        let first = heading.len();
        heading.extend(COLUMNS.map(|column| key(number) + column));
        for result in &series.tasks {
            let row = *row_of.entry(&result.task.id).or_insert_with(|| {
                let mut cells = vec![String::new(); 1 + COLUMNS.len() * all.len()];
                cells[0] = format!("{} {}", result.task.number, Text(result.task.name()));
                rows.push(cells);
                rows.len() - 1
            });
            let percent = 100.0 * share(series, result);
            rows[row][first..][..COLUMNS.len()].clone_from_slice(&[
                result.trials.to_string(),
                time_of(result),
                rates(result).map_or_else(|| "–".into(), |(_, rate)| short(rate)),
                format!(
                    "<span class='bar {}' style='width:{:.0}px'></span>{percent:.1}%",
                    colour(number),
                    1.5 * percent
                ),
            ]);
        }
    }
    let note = "Times are for one call. A share counts every call, and is nothing for an alternative that lost.";
    section("tasks", "Tasks", note, (!rows.is_empty()).then(|| table(&heading, &rows, 1)))
}

fn programs(all: &[Series]) -> String {
    let mut body = String::new();
    for (number, series) in all.iter().enumerate() {
        let mut results: Vec<_> =
            series.tasks.iter().filter_map(|it| Some((it, it.best.as_ref()?))).collect();
        results.sort_by(|a, b| b.0.network_seconds.total_cmp(&a.0.network_seconds));
        for (result, best) in results.into_iter().take(MAX_PROGRAMS) {
            let (task, key) = (&result.task, key(number));
            let title =
                format!("{key}{} {}: {} ms", task.number, Text(task.name()), time_of(result));
            let text = format!("# {}\n{}", best.place, program(best));
            body += &format!(
                "<details><summary>{title}</summary><pre>{}</pre></details>\n",
                Text(text)
            );
        }
    }
    section(
        "programs",
        "Best programs",
        "The largest share first.",
        Some(body).filter(|body| !body.is_empty()),
    )
}

/// The task, the steps and the loops, or as much of them as the record gives.
fn program(record: &Record) -> String {
    let task = record.task.definition.as_ref().map(|it| it.task.to_string()).unwrap_or_default();
    let steps: Vec<String> =
        record.trial.steps.iter().filter_map(|step| serde_json::to_string(step).ok()).collect();
    let lowered = record
        .replay()
        .and_then(|state| lower(&state, &record.device.target).map_err(|it| it.to_string()));
    let loops =
        lowered.map_or_else(|cause| format!("# No loops: {cause}"), |program| program.to_string());
    let mut text = format!(
        "{task}\n{}\n\n{loops}",
        steps.chunks(4).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n")
    );
    if text.len() > MAX_PROGRAM_BYTES {
        text.truncate(text.floor_char_boundary(MAX_PROGRAM_BYTES));
        text += "\n# `tune show` prints the rest.";
    }
    text
}
