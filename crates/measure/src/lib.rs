//! The worker and its devices, which check and time kernels, and the workers that compile them.

mod backend;
#[allow(unsafe_code)]
mod cpu;
mod cuda;
mod devices;
mod expected;
mod identity;
mod inputs;
#[allow(unsafe_code)]
mod library;
mod outcome;
mod protocol;
mod timing;
mod worker;

use backend::POISON;
pub use backend::{Argument, Backend, BackendKind, Caches, Compiled, Failure, Loaded, Setup};
pub use devices::{Compilers, DeviceOptions, DeviceSpec, Devices, MeasureError, SshHost, Subject};
pub use identity::Identity;
pub use library::{
    Bench, BenchOptions, EntryTimes, LibraryJob, LibraryReport, Times, example_data,
};
pub use outcome::{Outcome, Timing};
pub use protocol::Goal;
pub use timing::TimingOptions;
pub use worker::{Compile, run_here, serve, serve_with};
