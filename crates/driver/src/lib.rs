//! The library API of tune: tuning runs and builds.

mod error;
mod input;
pub mod logs;
mod library;

pub use error::{Error, InFile, Result};
pub use input::{InputOptions, Loaded, load_inputs};
pub use library::{
    BenchReport, BenchSettings, Comparison, InputFiles, LayerTime, LibraryCall, TaskTime,
    bench_library, compare_with_baseline, run_library, write_arrays,
};
