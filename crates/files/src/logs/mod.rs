//! Reads any LOG, ours or Ansor's, in memory that grows with its tasks and not its records.

mod best;
mod export;
mod leaders;
mod reader;
mod record;
mod summary;

pub use best::BestRecords;
pub use export::{Export, LogFormat, export_best};
pub use leaders::Leaders;
pub use reader::{Entry, for_each_record, read_entries};
pub use record::{LoggedTask, Place, Record, TaskId, without_numbers};
pub use summary::{LogSummary, restoration_warning};
