//! Loop programs printed as LLVM IR or CUDA C.

mod llvm;
mod manifest;

pub use llvm::print_llvm;
pub use manifest::{Call, Launch, Manifest, Role, Source, Storage};
