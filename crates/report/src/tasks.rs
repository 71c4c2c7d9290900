//! The table of tasks: a row for each, and a group of columns for each series.

use std::collections::BTreeMap;

use tune_files::{LoggedTask, TaskId};
use tune_ir::Synopsis;

use crate::markup::{
    ABSENT, Text, colour, heading, key, milliseconds, row, section, short, table, times,
};
use crate::programs;
use crate::series::{Series, TaskResult};

const TASK_COLUMNS: [&str; 4] = ["Task", "Computes", "Output", "Types"];
const COLUMNS: [&str; 7] =
    ["Instruction", "Records", "ms", "GFLOPS", "Over default", "Share", "Of roofline"];
/// Later series are compared with the first.
const LATER_COLUMNS: [&str; COLUMNS.len()] =
    ["Instruction", "Records", "ms", "GFLOPS", "Over first", "Share", "Of roofline"];
/// Of the largest share's bar.
const BAR_PIXELS: f64 = 48.0;

/// A task, with what each series knows of it.
struct Row<'a> {
    task: &'a LoggedTask,
    results: Vec<Option<&'a TaskResult>>,
    largest_share: f64,
}

pub(crate) fn section_of(all: &[Series]) -> String {
    let rows = rows(all);
    let full_bar = rows.first().map_or(0.0, |row| row.largest_share);
    let of_row = |Row { task, results, .. }: &Row| {
        let synopsis = task.definition.as_ref().map(|it| Synopsis::of(&it.task));
        let (computes, types) = synopsis.map(|it| (it.computes, it.types)).unwrap_or_default();
        let name = format!("{} {}", task.number, Text(task.name()));
        let mut cells = vec![name, computes, outputs(task), Text(types).to_string()];
        for (number, (series, result)) in all.iter().zip(results).enumerate() {
            cells.extend(result.map_or_else(Default::default, |result| {
                series_cells(number, series, result, results[0], full_bar)
            }));
        }
        row(&cells, TASK_COLUMNS.len())
    };
    let body = (!rows.is_empty()).then(|| {
        format!(
            "<p>Times are for one call, and link to their programs. A share counts every \
             call, and an alternative that lost is unused.</p>\n{}",
            table(&headings(all), &rows.iter().map(of_row).collect::<String>())
        )
    });
    section("tasks", "Tasks", body)
}

/// The largest share first.
fn rows(all: &[Series]) -> Vec<Row<'_>> {
    let mut by_task = BTreeMap::<&TaskId, Row>::new();
    for (number, series) in all.iter().enumerate() {
        for result in &series.tasks {
            let new =
                || Row { task: &result.task, results: vec![None; all.len()], largest_share: 0.0 };
            let row = by_task.entry(&result.task.id).or_insert_with(new);
            row.results[number] = Some(result);
            row.largest_share = row.largest_share.max(series.share(result));
        }
    }
    let mut rows: Vec<Row> = by_task.into_values().collect();
    rows.sort_by(|a, b| {
        b.largest_share.total_cmp(&a.largest_share).then(a.task.number.cmp(&b.task.number))
    });
    rows
}

fn headings(all: &[Series]) -> String {
    let columns = [&TASK_COLUMNS[..], &COLUMNS, &LATER_COLUMNS.repeat(all.len() - 1)].concat();
    let columns = heading(&columns, TASK_COLUMNS.len());
    if all.len() == 1 {
        return columns;
    }
    let name = |(number, series): (usize, &Series)| {
        let (span, class, log) = (COLUMNS.len(), colour(number), Text(&series.log));
        format!("<th colspan={span} class='series {class}'>{}{log}</th>", key(number))
    };
    let names: String = all.iter().enumerate().map(name).collect();
    format!("<tr><th colspan={}></th>{names}</tr>\n{columns}", TASK_COLUMNS.len())
}

/// A model's tasks share a few names, so their shapes tell them apart.
fn outputs(task: &LoggedTask) -> String {
    let Some(task) = task.definition.as_ref().map(|it| &it.task) else { return String::new() };
    let shape = |id| match &task.tensor(id).shape[..] {
        [] => "scalar".to_owned(),
        extents => extents.iter().map(i64::to_string).collect::<Vec<_>>().join("×"),
    };
    task.outputs().map(shape).collect::<Vec<_>>().join(", ")
}

fn series_cells(
    number: usize,
    series: &Series,
    result: &TaskResult,
    in_first_series: Option<&TaskResult>,
    full_bar: f64,
) -> [String; COLUMNS.len()] {
    let mut time = milliseconds(result.seconds(), result.is_estimate());
    if result.shows_program {
        time = format!("<a href=#{}>{time}</a>", programs::anchor(number, result));
    }
    let rival = match number {
        0 => result.default_seconds,
        // A guess is never compared with a measurement.
        _ => in_first_series
            .filter(|first| first.is_estimate() == result.is_estimate())
            .and_then(TaskResult::seconds),
    };
    let share = match series.share(result) {
        _ if result.seconds().is_none() => ABSENT.into(),
        0.0 => "<span class=faint>unused</span>".into(),
        share => format!(
            "<span class='bar {}' style='width:{:.0}px'></span><span class=percent>{:.1}%</span>",
            colour(number),
            BAR_PIXELS * share / full_bar,
            100.0 * share
        ),
    };
    let rate = result.gigaflops().map_or(ABSENT.into(), short);
    let instruction = result.summary.as_ref().map_or(ABSENT.into(), |it| {
        Text(format_args!("{} {}", it.arithmetic, it.instruction)).to_string()
    });
    let of_roofline =
        result.roofline_share().map_or(ABSENT.into(), |share| format!("{:.0}%", 100.0 * share));
    [
        instruction,
        result.trials.to_string(),
        time,
        rate,
        times(rival, result.seconds()),
        share,
        of_roofline,
    ]
}
