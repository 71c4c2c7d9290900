//! Libraries: a plan of buffers and calls, printed as C tables and linked with kernels.

mod cpu;
mod cuda;
mod flow;
mod glibc;
mod header;
mod link;
mod plan;
mod relink;
mod tables;

pub use cpu::cpu_runtime;
pub use cuda::cuda_runtime;
pub use flow::{Action, Flow};
pub use link::{LinkError, Linker, Workshop, Written};
pub use plan::{Entry, Place, Plan, PlannedCall, Runtime, Upload};
pub use relink::{cuda_sources, relink_for_this_machine};
