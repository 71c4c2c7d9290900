//! What a tuning run shows while it works: a bar and a table on a terminal, lines elsewhere, or JSON.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use tune_search::Budget;
use tune_tuning::{Observer, Standing, TaskStanding};

use super::deadline::Deadline;
use super::flags::ProgressFlag;
use crate::output::{self, milliseconds};

const BAR_STEPS: u64 = 1000;
/// The live table shows this many tasks, those with the largest share.
const LIVE_ROWS: usize = 16;
const NAME_WIDTH: usize = 28;
/// Off a terminal, a line comes after this long, or after a tenth of the run so far if that is more.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const JSON_INTERVAL: Duration = Duration::from_millis(250);

pub struct Display {
    form: ProgressFlag,
    /// Hidden off a terminal.
    bar: ProgressBar,
    budget: Budget,
    next_line: Mutex<Duration>,
    deadline: Deadline,
    interrupted: Arc<AtomicBool>,
}

impl Display {
    pub fn new(
        form: ProgressFlag,
        budget: Budget,
        deadline: Deadline,
        interrupted: Arc<AtomicBool>,
    ) -> Display {
        let template = match is_bounded(budget) {
            true => "{prefix}{bar:24} {elapsed} {wide_msg}",
            false => "{prefix}{spinner} {elapsed} {wide_msg}",
        };
        let target = match form == ProgressFlag::Auto && std::io::stderr().is_terminal() {
            true => ProgressDrawTarget::stderr_with_hz(4),
            false => ProgressDrawTarget::hidden(),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(BAR_STEPS), target).with_style(style);
        Display { form, bar, budget, next_line: Mutex::default(), deadline, interrupted }
    }

    /// Prints warnings above the bar, from any thread.
    pub fn warner(&self) -> impl Fn(&str) + Send + Sync + 'static {
        let bar = self.bar.clone();
        move |text| bar.suspend(|| output::warn(text))
    }

    fn share_spent(&self, standing: &Standing) -> f64 {
        let Budget { time, trials, trials_per_task, .. } = self.budget;
        let all_tasks = trials_per_task.map(|each| each.saturating_mul(standing.tasks.len()));
        let by_trials =
            trials.into_iter().chain(all_tasks).map(|limit| standing.trials as f64 / limit as f64);
        let by_time = time.map(|time| standing.elapsed.div_duration_f64(time));
        by_trials.chain(by_time).fold(0.0, f64::max)
    }

    /// Whether a line is due. If so, the next one is after the interval.
    fn is_due(&self, elapsed: Duration, interval: Duration) -> bool {
        let due = self.next_line.lock().ok().filter(|next_line| elapsed >= **next_line);
        due.map(|mut next_line| *next_line = elapsed + interval).is_some()
    }

    fn print_json(&self, standing: &Standing, status: &str) {
        let share = is_bounded(self.budget).then(|| self.share_spent(standing).min(1.0));
        let seconds = standing.elapsed.as_secs_f64();
        let progress = json!({ "seconds": seconds, "share": share, "status": status, "trials": standing.trials });
        // One write, so that a worker's words cannot split the line.
        let line = format!("{}\n", json!({ "progress": progress }));
        if std::io::stderr().write_all(line.as_bytes()).is_err() {
            self.interrupted.store(true, Ordering::Relaxed);
        }
    }
}

fn is_bounded(budget: Budget) -> bool {
    budget.time.is_some() || budget.trials.or(budget.trials_per_task).is_some()
}

impl Observer for Display {
    fn advanced(&self, standing: &Standing) {
        self.deadline.advanced(standing);
        if standing.trials == 0 {
            return;
        }
        let status = format!("{} trial(s), {}", standing.trials, total(standing));
        if self.form == ProgressFlag::Json {
            if self.is_due(standing.elapsed, JSON_INTERVAL) {
                self.print_json(standing, &status);
            }
        } else if !self.bar.is_hidden() {
            self.bar.set_prefix(table(standing, LIVE_ROWS));
            self.bar.set_message(status);
            self.bar.set_position((self.share_spent(standing) * BAR_STEPS as f64) as u64);
        } else if self.is_due(standing.elapsed, LINE_INTERVAL.max(standing.elapsed / 10)) {
            output::note(format_args!("{:.1} s: {status}", standing.elapsed.as_secs_f64()));
        }
    }

    fn note(&self, text: &str) {
        self.bar.suspend(|| output::note(text));
    }

    fn warn(&self, text: &str) {
        self.bar.suspend(|| output::warn(text));
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The weighted sum of the tasks' times, saying so when it is not whole or not measured.
pub fn total(standing: &Standing) -> String {
    if standing.total_seconds == 0.0 {
        return "no total yet".into();
    }
    let kind = if standing.estimated { "estimated total" } else { "total" };
    let missing = match standing.is_complete {
        true => "",
        false => " so far, with tasks still untried",
    };
    format!("{kind} {} ms{missing}", milliseconds(standing.total_seconds))
}

/// At most `limit` tasks, those with the largest share, in their own order.
pub fn table(standing: &Standing, limit: usize) -> String {
    let share = |task: &TaskStanding| {
        task.best_seconds.map(|seconds| task.runs as f64 * seconds / standing.total_seconds)
    };
    let mut shown: Vec<&TaskStanding> = standing.tasks.iter().collect();
    shown.sort_by(|a, b| share(b).unwrap_or(0.0).total_cmp(&share(a).unwrap_or(0.0)));
    shown.truncate(limit);
    shown.sort_by_key(|task| task.index);

    let time = if standing.estimated { "est. ms" } else { "ms" };
    let mut rows =
        vec![["task", "name", "trials", time, "GFLOPS", "share"].map(String::from).to_vec()];
    for task in &shown {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        rows.push(vec![
            task.index.to_string(),
            task.name.chars().filter(|c| !c.is_control()).take(NAME_WIDTH).collect(),
            task.trials.to_string(),
            or_dash(task.best_seconds.map(milliseconds)),
            or_dash(task.best_seconds.map(|seconds| format!("{:.1}", task.flops / seconds / 1e9))),
            or_dash(
                share(task).filter(|_| task.runs > 0).map(|share| format!("{:.1}%", 100.0 * share)),
            ),
        ]);
    }
    let rest = match standing.tasks.len() - shown.len() {
        0 => String::new(),
        hidden => format!("and {hidden} tasks with smaller shares\n"),
    };
    output::table(&rows, &[1]) + &rest
}
