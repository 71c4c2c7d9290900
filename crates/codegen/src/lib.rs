//! Loop programs printed as LLVM IR or CUDA C.

mod manifest;

pub use manifest::{Call, Launch, Manifest, Role, Source, Storage};
