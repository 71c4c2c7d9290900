//! Ansor's logs, in and out.

mod head;
mod read;
mod write;

pub use head::{AnsorHead, key_identity};
pub use read::{ANSOR_LINE_START, AnsorLine, foreign_log, parse_steps};
pub use write::{has_own_step, print_record, tvm_refusal};
