//! The worker and its devices, which check and time kernels.

mod backend;
mod cuda;
mod identity;
mod outcome;

pub use backend::{
    Argument, Backend, BackendKind, Caches, Compiled, Failure, Loaded, POISON, Setup,
};
pub use cuda::open as open_cuda;
pub use identity::Identity;
pub use outcome::{Outcome, Timing};
#[allow(unsafe_code)]
mod library;

pub use library::{
    Bench, BenchOptions, EntryTimes, LibraryJob, LibraryReport, LoadedLibrary, Times,
};
