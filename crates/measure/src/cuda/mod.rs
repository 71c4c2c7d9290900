//! The worker's CUDA executors: a real GPU, and the emulator.

mod api;
mod driver;
mod emulated;
mod gpu;
mod identity;
mod network;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use tune_codegen::Launch;
use tune_records::{Failure, FailureKind};

use crate::{Executor, ExecutorKind};

/// Opens [`ExecutorKind::Emulate`], or else the GPU.
pub fn open(kind: ExecutorKind) -> Result<Box<dyn Executor>> {
    if kind == ExecutorKind::Emulate {
        return Ok(Box::new(emulated::EmulatedExecutor::open()?));
    }
    let executor = gpu::GpuExecutor::open()
        .map_err(|cause| anyhow!("there is no CUDA GPU to measure on ({cause:#})"))?;
    Ok(Box::new(executor))
}

/// The name of the GPU that libraries run on.
pub fn gpu_name() -> Result<String> {
    Ok(driver::Device::open()?.name()?)
}

/// Its grid, its block, and the shared memory that it must ask for.
fn launch_of(launch: Launch) -> Result<([u32; 3], [u32; 3], usize), Failure> {
    match launch {
        Launch::Gpu { grid, block, shared_bytes } => {
            Ok((grid, block, tune_codegen::dynamic_shared_bytes(shared_bytes)))
        }
        Launch::Cpu { .. } => Err(FailureKind::Wrong.because("CPU code was sent to a GPU")),
    }
}
