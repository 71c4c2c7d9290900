//! One self-contained HTML page about tuning logs.

mod chart;
mod markup;
mod page;
mod plots;
mod programs;
mod series;
mod tasks;

use std::path::PathBuf;

use tune_files::{LogSummary, Result};
use tune_ir::Workload;

pub struct Report {
    pub html: String,
    /// One for each log.
    pub summaries: Vec<LogSummary>,
}

/// Compares each device of each log with the others. A workload gives the weights, and the tasks
/// of Ansor's records.
pub fn report(logs: &[PathBuf], workload: Option<&Workload>) -> Result<Report> {
    let (mut all, mut summaries) = (Vec::new(), Vec::new());
    for log in logs {
        let (series, summary) = series::read(log, workload)?;
        all.extend(series);
        summaries.push(summary);
    }
    Ok(Report { html: page::page(&all), summaries })
}
