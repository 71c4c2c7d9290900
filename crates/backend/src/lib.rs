//! The back ends. Each prints programs in its language, compiles them, and packages them as a library.

mod contract;
mod cuda;
mod llvm;
mod operation;
mod summary;
mod wasm;
mod wgsl;
mod workers;

use tune_target::{Platform, Target};

pub use contract::{Backend, Capabilities, Compiled, CompilerInfo, MachineCode, Module, Tools};
pub use operation::{Operation, OperationKind};
pub use summary::{summarise, summarise_routine};
pub use tune_loader::TaskSummary;
pub use workers::{CompilePool, CompileWorkers};

/// It is cheap to make, and loads its compiler only when that is first needed.
pub fn backend_for(target: &Target, tools: Tools) -> Box<dyn Backend> {
    match target {
        Target::Cpu(cpu) if cpu.platform() == Platform::Wasm => {
            Box::new(wasm::WasmBackend::new(cpu, tools))
        }
        Target::Cpu(cpu) => Box::new(llvm::LlvmBackend::new(cpu, tools)),
        Target::Cuda(gpu) => Box::new(cuda::CudaBackend::new(gpu, tools)),
        Target::Vulkan(gpu) | Target::WebGpu(gpu) => {
            Box::new(wgsl::WgslBackend::new(gpu, target.platform()))
        }
    }
}
