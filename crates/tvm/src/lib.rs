//! Task dumps and logs of Ansor, TenSet and TLM.

mod dump;
mod log;

pub use dump::{DumpError, DumpedTask, read_dump};
pub use log::{
    ANSOR_LINE_START, AnsorHead, AnsorLine, foreign_log, is_ansor_step, key_identity, parse_steps,
    print_record, tvm_refusal,
};
