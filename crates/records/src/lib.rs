//! The tuning log, which docs/log.md describes: JSON Lines, only ever appended to.

mod device;
mod file;
mod line;
mod trial;
mod writer;

pub use device::{Device, DeviceId};
pub use file::{Appender, Lines, MAX_LINE_BYTES};
pub use line::{LINE_START, Line, LineError, Run, TrialLine, json_cause};
pub use trial::{Decision, Failure, Outcome, Trial};
pub use writer::{LogText, LogWriter, unix_time};
