//! Loop programs printed as LLVM IR or CUDA C, and routines as C or CUDA C.

mod c_text;
mod cuda;
mod llvm;
mod manifest;
mod routines;

pub use c_text::{c_size_functions, c_text};
pub use cuda::print_cuda;
pub use llvm::{dot_instruction, print_llvm};
pub use manifest::{Call, Launch, Manifest, Role, Scaling, Source, Storage, dynamic_shared_bytes};
pub use routines::{print_c_routine, print_cuda_routine};
