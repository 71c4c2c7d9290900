//! Loop programs printed as LLVM IR, CUDA C or WGSL, and routines for each of those back ends.

mod cuda;
mod llvm;
mod manifest;
mod polynomials;
mod routines;
mod simt;
mod size_text;
mod wgsl;

pub use cuda::print_cuda;
pub use llvm::{dot_instruction, join_llvm, print_llvm};
pub use manifest::{Call, Launch, Manifest, Role, Scaling, Source, Storage, dynamic_shared_bytes};
pub use routines::{print_c_routine, print_cuda_routine, print_script_routine, print_wgsl_routine};
pub use size_text::{c_size_functions, c_text, size_json};
pub use wgsl::{can_print_wgsl, entry_point, print_wgsl};
