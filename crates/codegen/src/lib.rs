//! Loop programs printed as LLVM IR or CUDA C.

mod cuda;
mod llvm;
mod manifest;

pub use cuda::print_cuda;
pub use llvm::print_llvm;
pub use manifest::{Call, Launch, Manifest, Role, Source, Storage};
