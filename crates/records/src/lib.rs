//! The tuning log, which docs/log.md describes: JSON Lines, only ever appended to.

mod appender;
mod backup;
mod comparison;
mod control;
mod device;
mod file;
mod fresh_start;
mod line;
mod trial;
mod writer;

pub use appender::Appender;
pub use comparison::{Comparison, Finding};
pub use control::{Control, STEADY, median};
pub use device::{Device, DeviceId};
pub use file::{Lines, MAX_LINE_BYTES};
pub use fresh_start::FreshStart;
pub use line::{LINE_START, Line, LineError, Run, TrialLine, json_cause, print_model};
pub use trial::{Decision, Failure, FailureKind, Outcome, Trial};
pub use writer::{LogText, LogWriter, unix_time};
