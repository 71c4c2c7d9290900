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
//! What is documented here is stable. The hidden items, which the `tune` command shares, change in
//! any release, and so do the other `tune-*` crates.

mod choose;
mod compile;
mod error;
mod flow;
mod layout;
mod library;
mod options;
mod placement;
mod precision;
mod report;
mod request;
mod routines;
mod task_layout;
mod weights;

pub use error::{Error, Result};
pub use report::BuildReport;
pub use request::Build;
pub use tune_graph::{Precision, WeightPrecision};

#[doc(hidden)]
pub use {
    choose::conditions,
    compile::{Code, Compiler, CompilerOptions, HARMLESS_SPILL_BYTES, Scheduled, TRIAL_PREFIX},
    library::build_library,
    options::BuildOptions,
    precision::{Accuracy, Surroundings, lack_of_instructions, load},
    task_layout::TaskLayout,
};
