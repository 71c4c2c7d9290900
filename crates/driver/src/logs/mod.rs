//! Reads any LOG, ours or Ansor's, in memory that grows with its tasks and not its records.

mod best;
mod export;
mod leaders;
mod reader;
mod record;
mod summary;

use std::path::{Path, PathBuf};

use tune_ir::Workload;

use crate::Result;
pub use best::BestRecords;
pub use export::{Export, LogFormat, export_best};
pub(crate) use leaders::Leaders;
pub(crate) use reader::{Entry, Fault, read_entries};
pub use record::{LoggedTask, Place, Record, TaskId, logged_device, logged_outcome};
pub(crate) use record::{logged_decisions, without_numbers};
pub use summary::LogSummary;

/// Visits each record, in the files' order. With a workload, only those of its tasks.
///
/// Lines that cannot be read are counted and skipped. The steps are not replayed.
pub fn for_each_record(
    paths: &[PathBuf],
    workload: Option<&Workload>,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<LogSummary> {
    read_entries(paths, workload, &mut |entry| visit(entry.decode()?).map_err(Fault::Fatal))
}

/// What to say when `Appender::finish` reports that it wrote lines again.
pub(crate) fn restoration_warning(log: &Path, lines: usize) -> Option<String> {
    (lines > 0).then(|| {
        let log = log.display();
        format!("{log} was deleted or rewritten during the run; {lines} line(s) were written again")
    })
}
