//! Libraries: a plan of buffers and calls, printed as C tables and linked with kernels.

mod cpu;
mod cuda;
mod description;
mod glibc;
mod header;
mod link;
#[allow(unsafe_code)]
mod pack;
mod plan;
mod relink;
mod tables;

pub use cpu::cpu_backend;
pub use cuda::{CudaModule, cuda_backend};
pub use description::{Description, Interface, Layer, Port};
pub use link::{LinkError, Linker, Workshop, Written};
pub use pack::run_prepare_calls;
pub use plan::{Backend, Entry, Place, Plan, PlannedCall, Upload};
pub use relink::{cuda_sources, relink_for_this_machine};
