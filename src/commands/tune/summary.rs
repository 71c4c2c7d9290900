//! What a tuning run prints when it ends.

use std::path::Path;

use serde_json::{Value, json};
use tune_records::{Comparison, FailureKind};
use tune_search::Stop;
use tune_tuning::{Summary, TaskStanding};

use super::progress::{table, total};
use crate::output::milliseconds;

/// The word for scripts, and the phrase for people.
fn reason(stop: Stop) -> (&'static str, &'static str) {
    match stop {
        Stop::Trials => ("trials", "the trials are spent"),
        Stop::Deadline => ("time", "the time is spent"),
        Stop::Plateau => ("plateau", "gains have dried up"),
        Stop::SpaceExhausted => ("exhausted", "the space is exhausted"),
        Stop::Hopeless => ("hopeless", "no schedule works for the tasks that are left"),
        Stop::Interrupted => ("interrupted", "interrupted"),
    }
}

pub fn json(Summary { standing, stop, comparison, failures }: &Summary, log: &Path) -> Value {
    let in_ms = |seconds: Option<f64>| seconds.map(|seconds| seconds * 1e3);
    let task = |task: &TaskStanding| {
        json!({
            "index": task.index,
            "name": task.name,
            "trials": task.trials,
            "earlier_trials": task.earlier_trials,
            "runs": task.runs,
            "best_ms": in_ms(task.best_seconds),
            "default_ms": in_ms(task.default_seconds),
        })
    };
    let counts = failures.iter().map(|(kind, (count, _))| (kind.name().to_owned(), json!(count)));
    json!({
        "trials": standing.trials,
        "failed": failures.values().map(|(count, _)| count).sum::<usize>(),
        "wrong": failures.get(&FailureKind::Wrong).map_or(0, |(count, _)| *count),
        "failures": Value::Object(counts.collect()),
        "seconds": standing.elapsed.as_secs_f64(),
        "search_seconds": standing.overhead.as_secs_f64(),
        "total_ms": standing.total_seconds * 1e3,
        "default_total_ms": in_ms(standing.default_total_seconds),
        "comparison": comparison.as_ref().map(comparison_json),
        "complete": standing.is_complete,
        "estimated": standing.estimated,
        "stop": reason(*stop).0,
        "log": log.to_string_lossy(),
        "tasks": standing.tasks.iter().map(task).collect::<Vec<_>>(),
    })
}

fn comparison_json(comparison: &Comparison) -> Value {
    let [low, high] = comparison.interval();
    json!({
        "default_ms": comparison.default_seconds() * 1e3,
        "tuned_ms": comparison.tuned_seconds() * 1e3,
        "gain": comparison.gain(),
        "gain_low": low,
        "gain_high": high,
        "handles": comparison.handles(),
        "finding": comparison.finding().name(),
        "kept": if comparison.keeps_tuned() { "tuned" } else { "default" },
    })
}

fn comparison_text(comparison: &Comparison) -> String {
    let [tuned, default] =
        [comparison.tuned_seconds(), comparison.default_seconds()].map(milliseconds);
    let kept = if comparison.keeps_tuned() { "" } else { " Builds keep the default schedules." };
    format!(
        "Result: the whole network takes {tuned} ms tuned and {default} ms with the default \
         schedules, so tuning gained {comparison}.{kept}"
    )
}

pub fn text(
    Summary { standing, stop, comparison, failures }: &Summary,
    log: &Path,
    next: &str,
) -> String {
    if standing.tasks.is_empty() {
        return format!(
            "Nothing to tune: the input has no task, or each already has a result in {}",
            log.display()
        );
    }
    let (trials, seconds) = (standing.trials, standing.elapsed.as_secs_f64());
    let mut lines = vec![
        table(standing, usize::MAX),
        format!("Stopped after {trials} trial(s) in {seconds:.1} s: {}.", reason(*stop).1),
    ];
    let failed = failures.iter().map(|(kind, (count, first))| {
        format!("Failed: {count} {}, the first in {first}", kind.name().replace('_', " "))
    });
    lines.extend(failed);
    let gain = standing.default_total_seconds.filter(|default| *default > 0.0).map(|default| {
        let factor = default / standing.total_seconds;
        format!(
            "; the default schedules take {} ms, so tuning gained {factor:.2}x",
            milliseconds(default)
        )
    });
    lines.push(match comparison {
        Some(comparison) => comparison_text(comparison),
        None => format!("Result: {}{}.", total(standing), gain.unwrap_or_default()),
    });
    if standing.estimated {
        lines.push("These times are the cost model's guesses. Nothing was timed.".to_owned());
    }
    lines.push(format!("Next: {next}"));
    lines.join("\n")
}
