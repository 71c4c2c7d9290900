//! Reads inputs and logs, and writes outputs. Every crate that does a command's work shares its error type.

mod arrays;
mod error;
mod input;
mod logs;
mod memory;
mod output;
mod reading;
mod shapes;
mod shaping;
mod target;

pub use arrays::{InputFiles, read_expected, read_samples, write_arrays};
pub use error::{Error, ErrorKind, Hint, InFile, Result};
pub use input::{InputOptions, Loaded, check_task_index, default_folder, load_inputs};
pub use logs::{
    BestRecords, Entry, Export, Leaders, LogFormat, LogSummary, LoggedTask, Place, Record, TaskId,
    export_best, for_each_record, read_entries, restoration_warning, without_numbers,
};
pub use memory::{blame_memory_limit, out_of_memory};
pub use output::{check_distinct, check_not_among, write_output};
pub use reading::{Calibration, Fingerprint, Reading};
pub use shapes::parse as parse_shapes;
pub use shaping::Shaping;
pub use target::{AskDevice, TargetRequest};
