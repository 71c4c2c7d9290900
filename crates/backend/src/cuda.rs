//! NVIDIA's GPUs, through CUDA C and NVRTC.

use std::sync::OnceLock;

use anyhow::Result;
use tune_codegen::{Source, print_cuda, print_cuda_routine};
use tune_ir::Routine;
use tune_records::Failure;
use tune_records::FailureKind::{NotCompiled, OverLimit, Refused};
use tune_schedule::Program;
use tune_target::Gpu;
use tune_toolchain::{Cubin, Nvrtc, NvrtcError, Package, Plan, cuda_runtime, disassemble};

use crate::contract::{Backend, Capabilities, CompilerInfo, MachineCode, Module, Tools};
use crate::operation::{Operation, OperationKind};

pub struct CudaBackend {
    gpu: Gpu,
    tools: Tools,
    nvrtc: OnceLock<Result<Nvrtc, NvrtcError>>,
}

impl CudaBackend {
    pub fn new(gpu: &Gpu, tools: Tools) -> CudaBackend {
        CudaBackend { gpu: gpu.clone(), tools, nvrtc: OnceLock::new() }
    }

    fn nvrtc(&self) -> Result<&Nvrtc, NvrtcError> {
        let find = || match &self.tools.nvrtc {
            Some(path) => {
                Nvrtc::find_in(std::slice::from_ref(path), self.gpu.arch, self.tools.driver)
            }
            None => Nvrtc::find(self.gpu.arch, self.tools.driver),
        };
        self.nvrtc.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    fn cubin(&self, source: &Source) -> Result<Cubin, Failure> {
        let cubin = self.nvrtc().and_then(|nvrtc| nvrtc.compile(&source.text, self.gpu.arch));
        cubin.map_err(|it| NotCompiled.because(it))
    }
}

impl Backend for CudaBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            language: "cuda",
            listings: &["ptx", "sass"],
            has_own_memory: true,
            compiles_routines: true,
            reports_resources: true,
            // NVRTC 11 takes a lock inside one process.
            scales_with_threads: false,
        }
    }

    fn print(&self, program: &Program, prefix: &str) -> Source {
        print_cuda(program, prefix)
    }

    fn print_routine(&self, routine: &Routine, prefix: &str) -> Source {
        print_cuda_routine(routine, prefix)
    }

    fn instruction(&self, Operation { kind, dtype, .. }: Operation) -> Option<&'static str> {
        match kind {
            OperationKind::DotProduct(product) => self
                .gpu
                .matrix_instructions(product)
                .find(|it| it.fragments.is_none())
                .map(|it| it.name),
            OperationKind::Matrices(instruction) => Some(instruction),
            OperationKind::MultiplyAdd => Some(if dtype.is_float() { "fma" } else { "mad" }),
            _ => None,
        }
    }

    fn compiler(&self) -> Result<CompilerInfo> {
        let (nvrtc, gpu) = (self.nvrtc()?, &self.gpu);
        Ok(CompilerInfo {
            release: format!("NVRTC {}", nvrtc.version()),
            library: nvrtc.path().into(),
            warning: (gpu.lack_of_driver())
                .or_else(|| nvrtc.driver_warning(gpu.arch, self.tools.driver)),
        })
    }

    fn compile(&self, source: &Source) -> Result<MachineCode, Failure> {
        let (cubin, manifest) = (self.cubin(source)?, &source.manifest);
        if let Some(limit) = cubin.exceeded_limit(manifest, &self.gpu) {
            return Err(OverLimit.because(limit));
        }
        let runs = |symbol: &str| manifest.run.iter().any(|call| call.symbol == symbol);
        let usages = cubin.kernels.iter().filter(|usage| runs(&usage.symbol));
        let spilled_bytes = usages.map(|usage| usage.spilled_bytes).max().unwrap_or(0);
        Ok(MachineCode { bytes: cubin.image, spilled_bytes })
    }

    fn listing(&self, source: &Source, form: &str) -> Result<String, Failure> {
        if form == "ptx" {
            return Ok(self.cubin(source)?.ptx);
        }
        let kernels =
            disassemble(&[&self.compile(source)?.bytes], self.gpu.arch).map(|it| it.concat());
        let kernels = kernels.map_err(|it| Refused.because(it))?;
        Ok(kernels.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    }

    fn package(&self, plan: &Plan, modules: Vec<Module>) -> Result<Package> {
        let (texts, cubins) = modules.into_iter().map(|module| (module.text, module.code)).unzip();
        Ok(Package::Native(cuda_runtime(plan, &self.gpu, texts, cubins)))
    }
}
