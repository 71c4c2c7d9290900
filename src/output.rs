//! Results on stdout, and everything else on stderr.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use serde::Serialize;
use tune_files::{Error, InFile, LogSummary, Result};

/// Prints a command's result in the form that the user asked for.
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` under `--json`, and otherwise `text`.
    pub fn result(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        match self.json {
            true => print(serde_json::to_string_pretty(value).map_err(Error::bug)?),
            false => print(text),
        }
    }
}

/// Writes lines to stdout. A reader that has left, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    let text = text.to_string();
    let ending = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    match write!(std::io::stdout().lock(), "{text}{ending}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.in_file("stdout"),
    }
}

/// Writes a line to stderr, if anyone still reads it.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Says how many of the logs' records matched, and why the others were skipped.
pub fn report_logs(summary: &LogSummary) {
    summary.warnings.iter().for_each(warn);
    note(summary);
}

/// Lines up rows in columns. The columns in `left` are text; the others are numbers.
pub fn table(rows: &[Vec<String>], left: &[usize]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match left
            .contains(&column)
        {
            true => format!("{cell:<width$}"),
            false => format!("{cell:>width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A time in milliseconds, to four significant digits.
pub fn milliseconds(seconds: f64) -> String {
    let value = seconds * 1e3;
    let decimals = if value == 0.0 { 0.0 } else { 3.0 - value.log10().floor() };
    let decimals = decimals.clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
