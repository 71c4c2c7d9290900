//! libLLVM, NVRTC, naga, the linker, the CUDA emulator and the runtimes.

mod cuda;
#[allow(unsafe_code)]
mod image;
#[allow(unsafe_code)]
mod in_process;
mod library;
#[allow(unsafe_code)]
mod llvm;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod runtime;
mod scratch;
mod spirv;
#[allow(unsafe_code)]
pub mod vulkan;

pub use cuda::{
    Cubin, EmulatedModule, Emulator, EmulatorError, Fault, KernelSass, KernelUsage, Nvrtc,
    NvrtcError, NvrtcVersion, disassemble,
};
pub use image::{Image, ImageError};
pub use in_process::{run_on_each, run_prepare_calls};
pub use library::{
    Action, Entry, Flow, LinkError, Linker, Package, Place, Plan, PlannedCall, Runtime, Upload,
    WASM_FIRST_PLACE, WASM_MOST_BYTES, Workshop, Written, array_type, cpu_runtime, cuda_runtime,
    cuda_sources, relink_for_this_machine, vulkan_runtime, wasm_script, webgpu_script,
    with_wasm_machine,
};
pub use llvm::{Llvm, LlvmError};
pub use process::{
    exit_on_abort, fit_heaps_within, ignore_file_size_signal, is_ignored, memory_limit,
};
pub use runtime::{BoundCall, Kernel, Memory, Pool, size_argument};
pub use scratch::{Scratch, prepare_to_exit, uninterrupted};
pub use spirv::{Spirv, SpirvKernel};
