//! libLLVM, NVRTC, the linker, the CUDA emulator and the runtime.

#[allow(unsafe_code)]
mod runtime;

pub use runtime::{BoundCall, Kernel, Memory, Pool};
