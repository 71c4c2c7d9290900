//! The worker's CUDA back ends: a real GPU, and the emulator.

mod api;
mod driver;
mod emulated;
mod gpu;
mod identity;
#[cfg(test)]
mod tests;

use tune_codegen::{Call, Launch};

use crate::{Backend, BackendKind, Failure};

/// Opens [`BackendKind::Emulate`], or else the GPU.
pub fn open(kind: BackendKind) -> Result<Box<dyn Backend>, String> {
    if kind == BackendKind::Emulate {
        return Ok(Box::new(emulated::EmulatedBackend::open()?));
    }
    let backend = gpu::GpuBackend::open().map_err(|cause| {
        format!(
            "there is no CUDA GPU to measure on ({cause}); name a machine that has one with \
             --device, check answers on the CPU with --device emulate, or search without \
             measuring with --estimate"
        )
    })?;
    Ok(Box::new(backend))
}

/// The name of the GPU that libraries run on.
pub fn gpu_name() -> Result<String, String> {
    driver::Device::open().and_then(|device| device.name()).map_err(|error| error.to_string())
}

fn grid_and_block(call: &Call) -> Result<([u32; 3], [u32; 3]), Failure> {
    match call.launch {
        Launch::Gpu { grid, block, .. } => Ok((grid, block)),
        Launch::Cpu { .. } => Err(Failure::Wrong("CPU code was sent to a GPU".into())),
    }
}
