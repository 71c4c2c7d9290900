//! Any vendor's GPU, through WGSL. Browsers take it as it is, and naga makes SPIR-V of it for Vulkan.

use anyhow::Result;
use tune_codegen::{Launch, Source, can_print_wgsl, print_wgsl, print_wgsl_routine};
use tune_ir::{DType, Routine};
use tune_records::Failure;
use tune_records::FailureKind::{NotCompiled, OverLimit, Refused};
use tune_schedule::Program;
use tune_target::{Gpu, Platform};
use tune_toolchain::{Package, Plan, Spirv, vulkan_runtime, webgpu_script};

use crate::contract::{Backend, Capabilities, CompilerInfo, MachineCode, Module};
use crate::operation::Operation;

/// With the first block's number, they fill the 128 bytes of push constants that every device has.
const MOST_SIZES: usize = 31;

pub struct WgslBackend {
    gpu: Gpu,
    platform: Platform,
}

impl WgslBackend {
    pub fn new(gpu: &Gpu, platform: Platform) -> WgslBackend {
        WgslBackend { gpu: gpu.clone(), platform }
    }
}

fn refusal(needs_float64: bool, sizes: usize) -> Result<(), Failure> {
    if needs_float64 {
        return Err(Refused.because(
            "it computes in float64, which WGSL lacks; `wasm`, `llvm` and `cuda` have it",
        ));
    }
    match sizes {
        ..=MOST_SIZES => Ok(()),
        _ => {
            Err(Refused
                .because(format!("{sizes} of its sizes vary, and the limit is {MOST_SIZES}")))
        }
    }
}

impl Backend for WgslBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            language: "wgsl",
            listings: &[],
            has_own_memory: true,
            compiles_routines: true,
            reports_resources: true,
            scales_with_threads: true,
        }
    }

    fn check(&self, program: &Program) -> Result<(), Failure> {
        refusal(!can_print_wgsl(program), program.symbols.len())
    }

    fn check_routine(&self, routine: &Routine) -> Result<(), Failure> {
        refusal(routine.dtype == DType::F64, routine.symbols().len())
    }

    fn print(&self, program: &Program, prefix: &str) -> Source {
        print_wgsl(program, &self.gpu, prefix)
    }

    fn print_routine(&self, routine: &Routine, prefix: &str) -> Source {
        print_wgsl_routine(routine, prefix)
    }

    /// The driver chooses them.
    fn instruction(&self, _: Operation) -> Option<&'static str> {
        None
    }

    /// naga is part of this program, so workers of this release have the same.
    fn compiler(&self) -> Result<CompilerInfo> {
        Ok(CompilerInfo {
            release: "naga".into(),
            library: std::env::current_exe()?,
            warning: None,
        })
    }

    /// A browser's code becomes SPIR-V too, which is how it is checked and timed.
    fn compile(&self, source: &Source) -> Result<MachineCode, Failure> {
        let [_, limit] = self.gpu.portable_limits();
        for call in source.manifest.prepare.iter().chain(&source.manifest.run) {
            if let Launch::Gpu { shared_bytes, .. } = call.launch
                && shared_bytes > limit
            {
                return Err(OverLimit.because(format!("a kernel needs {shared_bytes} bytes of shared memory, and the device's limit is {limit}")));
            }
        }
        let bytes = Spirv::compile(&source.text).and_then(|it| it.to_bytes());
        Ok(MachineCode { bytes: bytes.map_err(|it| NotCompiled.because(it))?, spilled_bytes: 0 })
    }

    fn listing(&self, _: &Source, form: &str) -> Result<String, Failure> {
        Err(Refused.because(format!("WGSL has no `{form}`")))
    }

    fn package(&self, plan: &Plan, modules: Vec<Module>) -> Result<Package> {
        if self.platform.is_web() {
            return webgpu_script(plan, &Vec::from_iter(modules.iter().map(|it| it.text.as_str())));
        }
        let modules =
            modules.iter().map(|it| Spirv::from_bytes(&it.code)).collect::<Result<Vec<_>>>()?;
        vulkan_runtime(plan, &self.gpu, &modules).map(Package::Native)
    }
}
