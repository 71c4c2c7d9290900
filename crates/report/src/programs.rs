//! Each task's best program, folded away until it is asked for.

use tune_files::Record;
use tune_schedule::lower;

use crate::markup::{Text, key, milliseconds, section};
use crate::series::{Series, TaskResult};

const MAX_PROGRAM_BYTES: usize = 20_000;
const STEPS_PER_LINE: usize = 4;

/// A link to it makes the browser unfold the program.
pub(crate) fn anchor(series: usize, result: &TaskResult) -> String {
    format!("program-{series}-{}", result.task.number)
}

pub(crate) fn section_of(all: &[Series]) -> String {
    let mut body = String::new();
    for (number, series) in all.iter().enumerate() {
        for result in series.tasks.iter().filter(|result| result.shows_program) {
            let Some(best) = &result.best else { continue };
            let (task, time) = (&result.task, milliseconds(result.seconds(), false));
            let mark = if result.is_estimate() { ", estimated" } else { "" };
            body += &format!(
                "<details><summary>{}{} {}: {time} ms{mark}</summary><pre id={}># {}\n{}</pre></details>\n",
                key(number),
                task.number,
                Text(task.name()),
                anchor(number, result),
                Text(&best.place),
                Text(program(best)),
            );
        }
    }
    section("programs", "Best programs", Some(body).filter(|body| !body.is_empty()))
}

/// The task, the steps and the loops, or as much of them as the record gives.
fn program(record: &Record) -> String {
    let task = record.task.definition.as_ref().map(|it| it.task.to_string()).unwrap_or_default();
    let steps: Vec<String> =
        record.trial.steps.iter().filter_map(|step| serde_json::to_string(step).ok()).collect();
    let lowered = record.replay().and_then(|state| Ok(lower(&state, &record.device.target)?));
    let loops =
        lowered.map_or_else(|cause| format!("# No loops: {cause}"), |program| program.to_string());
    let mut text = format!(
        "{task}\n{}\n\n{loops}",
        steps.chunks(STEPS_PER_LINE).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n")
    );
    if text.len() > MAX_PROGRAM_BYTES {
        text.truncate(text.floor_char_boundary(MAX_PROGRAM_BYTES));
        text += "\n# `tune show` prints the rest.";
    }
    text
}
