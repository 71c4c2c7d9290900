//! A bench report as tables, in text or Markdown.

use std::collections::BTreeMap;

use tune_bench::{BenchReport, LayerTime, TaskProfile};

use crate::output::{milliseconds, table};

const TASK_HEADING: &[&str] =
    &["task", "computes", "output", "types", "instruction", "runs", "ms", "share", "of roofline"];
const LAYER_HEADING: &[&str] = &["layer", "task", "ms", "in tuning", "GFLOPS", "share"];

pub struct Table {
    /// Empty for a list of labelled values.
    heading: &'static [&'static str],
    /// The columns that hold words. The others hold numbers.
    words: &'static [usize],
    rows: Vec<Vec<String>>,
}

/// The totals come last, where a terminal leaves them in view.
pub fn of(report: &BenchReport) -> Vec<Table> {
    let tables = [
        Table {
            heading: TASK_HEADING,
            words: &[1, 2, 3, 4],
            rows: report.profile.iter().map(task_row).collect(),
        },
        Table { heading: LAYER_HEADING, words: &[0], rows: layer_rows(report) },
        Table { heading: &[], words: &[0, 1], rows: summary_rows(report) },
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}

fn task_row(
    TaskProfile { summary, runs, total_ms, share, roofline_share }: &TaskProfile,
) -> Vec<String> {
    let shape: Vec<String> = summary.shape.iter().map(i64::to_string).collect();
    let cells = [
        summary.task.to_string(),
        summary.computes.clone(),
        shape.join("x"),
        summary.types.clone(),
        format!("{} {}", summary.arithmetic, summary.instruction),
        runs.to_string(),
        time(*total_ms),
        format!("{:.1}%", 100.0 * share),
        roofline_share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share)),
    ];
    cells.map(|cell| cell.escape_debug().to_string()).into()
}

/// Such as `float32 97%, int8 3% of the time`.
fn arithmetic(profile: &[TaskProfile]) -> Option<String> {
    let mut shares = BTreeMap::<&str, f64>::new();
    profile.iter().for_each(|it| *shares.entry(&it.summary.arithmetic).or_default() += it.share);
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let parts = shares
        .iter()
        .map(|(dtype, share)| format!("{} {:.0}%", dtype.escape_debug(), 100.0 * share));
    parts.reduce(|all, next| all + ", " + &next).map(|all| all + " of the time")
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
    ];
    // A library does not count the operations of layers whose sizes vary.
    rows.extend((!report.is_dynamic).then(|| ("speed", format!("{gflops:.1} GFLOPS{of_peak}"))));
    rows.extend(report.is_dynamic.then(|| ("inputs", report.signatures[0].inputs.join(", "))));
    rows.extend(arithmetic(&report.profile).map(|shares| ("arithmetic", shares)));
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
            if layer.flops == 0.0 && report.is_dynamic {
                "-".into()
            } else {
                format!("{:.1}", layer.flops / median_ms.max(1e-9) / 1e6)
            },
            format!("{:.1}%", 100.0 * weight as f64 * median_ms / total),
        ]
    };
    all.into_iter().map(row).collect()
}

pub fn text(tables: &[Table]) -> String {
    let print = |Table { heading, words, rows }: &Table| {
        let heading =
            (!heading.is_empty()).then(|| heading.iter().map(|it| it.to_string()).collect());
        table(&heading.into_iter().chain(rows.iter().cloned()).collect::<Vec<_>>(), words)
    };
    tables.iter().map(print).collect::<Vec<_>>().join("\n")
}

/// A page is read from its top, so there the totals come first.
pub fn markdown(tables: &[Table]) -> String {
    let print = |Table { heading, words, rows }: &Table| {
        let rule = |column| if words.contains(&column) { "---|" } else { "--:|" };
        let title = if heading.is_empty() {
            "| | |".into()
        } else {
            format!("| {} |", heading.join(" | "))
        };
        format!(
            "{title}\n|{}\n{}",
            (0..rows[0].len()).map(rule).collect::<String>(),
            markdown_rows(rows)
        )
    };
    let mut printed: Vec<String> = tables.iter().map(print).collect();
    printed.rotate_right(1);
    printed.join("\n")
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
    fn names_stay_text_in_markdown() {
        let rows = [vec!["<b>|[x](y)".to_owned()]];
        assert_eq!(markdown_rows(&rows), "| \\<b\\>\\|\\[x\\](y) |\n");
    }
}
