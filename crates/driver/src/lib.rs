//! The library API of tune: tuning runs and builds.

mod build;
mod compile;
mod dataset;
mod error;
mod exam;
mod input;
mod library;
pub mod logs;
mod model;
mod report;
mod tuning;
mod verify;

pub use compile::{Compiler, CompilerPaths, Refusal, print_source};

pub use build::{BuildOptions, BuildReport, NetworkCheck, build_library, verify_network};
pub use dataset::{
    DatasetOptions, Measurement, SampleOptions, Sampling, Shard, measure_programs, sample_programs,
};
pub use error::{Error, InFile, Result};
pub use input::{InputOptions, Loaded, default_folder, load_inputs};
pub use library::{
    BenchReport, BenchSettings, Comparison, InputFiles, LayerTime, LibraryCall, TaskTime,
    bench_library, compare_with_baseline, run_library, write_arrays,
};
pub use model::{read_model, read_series};
pub use report::{Report, report};
pub use tuning::{
    Judge, Observer, Standing, Summary, TaskStanding, TuneOptions, conditions, is_ansor_log, tune,
};
pub use verify::{Verification, verify};
