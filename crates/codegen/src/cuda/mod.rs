//! Prints a GPU program as CUDA C that needs no header.

mod helpers;
mod kernel;
mod tensor_cores;
mod text;
mod values;
mod vectors;

use tune_schedule::{GpuLaunch, Program};

pub(crate) use self::text::storage_type;
use crate::{Launch, Manifest, Source};

/// Prints one translation unit. Its kernels are named `PREFIX_0`, `PREFIX_1` and so on.
pub fn print_cuda(program: &Program, prefix: &str) -> Source {
    let mut kernels = Vec::new();
    let manifest = Manifest::of(program, prefix, |kernel, symbol, takes_sizes| {
        kernels.push(kernel::print_kernel(program, kernel, symbol, takes_sizes));
        let GpuLaunch { grid, block, shared_bytes, .. } = program.gpu_launch(&kernel.body);
        let [grid, block] = [grid, block].map(|extents| extents.map(|extent| extent as u32));
        Launch::Gpu { grid, block, shared_bytes }
    });
    let kernels = kernels.join("\n");
    Source { text: helpers::used_by(&kernels) + &kernels, manifest }
}
