//! Ansor's logs, in and out.

mod head;
mod portable;
mod read;
mod write;

pub use head::{AnsorHead, key_identity};
pub use portable::{is_ansor_step, tvm_refusal};
pub use read::{ANSOR_LINE_START, AnsorLine, foreign_log, parse_steps};
pub use write::print_record;
