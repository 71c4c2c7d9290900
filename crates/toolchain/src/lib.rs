//! libLLVM, NVRTC, the linker, the CUDA emulator and the runtime.

mod cuda;
#[allow(unsafe_code)]
mod image;
mod library;
#[allow(unsafe_code)]
mod llvm;
#[allow(unsafe_code)]
mod runtime;

pub use cuda::{
    Cubin, EmulatedModule, Emulator, EmulatorError, Fault, KernelUsage, Nvrtc, NvrtcError,
    NvrtcVersion,
};
pub use image::{Image, ImageError};
pub use library::{
    Backend, CudaModule, Description, Entry, Interface, Layer, LinkError, Linker, Place, Plan,
    PlannedCall, Port, Workshop, Written, cpu_backend, cuda_backend, cuda_sources,
    run_prepare_calls,
};
pub use llvm::{Llvm, LlvmError};
pub use runtime::{BoundCall, Kernel, Memory, Pool};
