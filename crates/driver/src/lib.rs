//! Replays the logs of `tune`, a tensor-program tuner, into libraries with a C header.
//!
//! From a `build.rs`:
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = std::env::var("OUT_DIR")?;
//! let mut build = tune_driver::Build::new("model.onnx");
//! build.logs.push("tune.jsonl".into());
//! build.strict = true;
//! let report = build.compile(format!("{folder}/libmodel.a"))?;
//! println!("cargo::rustc-link-search=native={folder}");
//! println!("cargo::rustc-link-lib=static={}", report.name);
//! # Ok(())
//! # }
//! ```
//!
//! What is documented here is stable. The hidden items, with which the `tune` command tunes,
//! verifies and times, change in any release, and so do the other `tune-*` crates.

mod build;
mod compile;
mod dataset;
mod error;
mod exam;
mod input;
mod library;
#[doc(hidden)]
pub mod logs;
mod memory;
mod model;
mod output;
mod report;
mod target;
mod tuning;
mod verify;

pub use build::{Build, BuildReport};
pub use error::{Error, Result};

#[doc(hidden)]
pub use {
    build::{BuildOptions, NetworkCheck, verify_network},
    compile::{
        CompileWorkers, Compiler, CompilerOptions, HARMLESS_SPILL_BYTES, Refusal, Scheduled,
        print_source,
    },
    dataset::{
        DatasetOptions, MeasureOptions, Measurement, SampleOptions, Sampling, Shard,
        measure_programs, sample_programs,
    },
    error::{InFile, check_task_index},
    input::{InputOptions, Loaded, default_folder, load_inputs},
    library::{
        BenchReport, BenchSettings, Comparison, Expected, InputFiles, LayerTime, LibraryCall,
        OutputError, Ran, Signature, TaskTime, bench_library, compare_with_baseline, run_library,
        write_arrays,
    },
    memory::{blame_memory_limit, out_of_memory},
    model::{read_model, read_series},
    output::{check_distinct, check_not_among, write_output},
    report::{Report, report},
    target::{MAX_THREADS, TargetRequest},
    tuning::{
        Judge, Observer, Standing, Summary, TaskStanding, TuneOptions, conditions, is_ansor_log,
        tune,
    },
    verify::{Verification, verify},
};
