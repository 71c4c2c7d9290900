//! The worker, which checks and times kernels and libraries on the machine that it runs on.

#[allow(unsafe_code)]
mod cpu;
mod cuda;
mod executor;
mod expected;
mod identity;
mod inputs;
#[allow(unsafe_code)]
mod library;
mod network;
mod node;
mod outcome;
pub mod protocol;
mod separate;
mod timing;
mod vulkan;
mod worker;

use executor::POISON;
pub use executor::{Argument, Caches, Executor, ExecutorKind, Loaded, Setup};
pub use identity::{Identity, architecture_of_program, boot};
pub use inputs::output_arrays;
pub use library::{
    Bench, BenchOptions, EntryTimes, LibraryFiles, LibraryJob, LibraryReport, Times, example_data,
};
pub use network::{LoadedNetwork, NetworkJob, NetworkTimes, Offset, PlacedCall, Variant};
pub use outcome::{Outcome, Timing};
pub use protocol::Goal;
pub use timing::TimingOptions;
pub use worker::{Compile, run_here, serve, serve_with};
