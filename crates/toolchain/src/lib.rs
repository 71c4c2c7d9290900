//! libLLVM, NVRTC, the linker, the CUDA emulator and the runtime.

mod compiler;
mod cuda;
#[allow(unsafe_code)]
mod image;
mod library;
#[allow(unsafe_code)]
mod llvm;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod runtime;
mod scratch;

pub use compiler::{CompileError, MachineCode, Toolchain};
pub use cuda::{
    Cubin, EmulatedModule, Emulator, EmulatorError, Fault, KernelSass, KernelUsage, Nvrtc,
    NvrtcError, NvrtcVersion, disassemble,
};
pub use image::{Image, ImageError};
pub use library::{
    Backend, CudaModule, Description, Entry, Interface, Layer, LinkError, Linker, Place, Plan,
    PlannedCall, Port, Upload, Workshop, Written, cpu_backend, cuda_backend, cuda_sources,
    relink_for_this_machine, run_prepare_calls,
};
pub use llvm::{Llvm, LlvmError};
pub use process::{
    exit_on_abort, fit_heaps_within, ignore_file_size_signal, is_ignored, memory_limit,
};
pub use runtime::{BoundCall, Kernel, Memory, Pool};
pub use scratch::{Scratch, prepare_to_exit, uninterrupted};
