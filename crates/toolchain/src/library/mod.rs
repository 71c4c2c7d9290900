//! Libraries: a plan of buffers and calls, printed as C tables and linked with kernels, or
//! as a JavaScript module.

mod cpu;
mod cuda;
mod flow;
mod glibc;
mod header;
mod link;
mod plan;
mod relink;
mod slots;
mod tables;
mod vulkan;
mod web;
mod workshop;

pub use cpu::cpu_runtime;
pub use cuda::cuda_runtime;
pub use flow::{Action, Flow};
pub use link::Linker;
pub use plan::{Entry, Package, Place, Plan, PlannedCall, Runtime, Upload};
pub use relink::{cuda_sources, relink_for_this_machine};
pub use vulkan::vulkan_runtime;
pub use web::{
    WASM_FIRST_PLACE, WASM_MOST_BYTES, array_type, wasm_script, webgpu_script, with_wasm_machine,
};
pub use workshop::{LinkError, Workshop, Written};
