//! CPUs, through LLVM IR and libLLVM.

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use tune_codegen::{Source, dot_instruction, print_c_routine, print_llvm};
use tune_ir::Routine;
use tune_records::Failure;
use tune_records::FailureKind::NotCompiled;
use tune_schedule::Program;
use tune_target::{Cpu, Isa, Machine, Target};
use tune_toolchain::{Llvm, LlvmError, Package, Plan, cpu_runtime};

use crate::contract::{Backend, Capabilities, Compiled, CompilerInfo, MachineCode, Module, Tools};
use crate::operation::{Operation, OperationKind};

pub struct LlvmBackend {
    pub cpu: Cpu,
    tools: Tools,
    llvm: OnceLock<Result<Llvm, LlvmError>>,
}

impl LlvmBackend {
    pub fn new(cpu: &Cpu, tools: Tools) -> LlvmBackend {
        LlvmBackend { cpu: cpu.clone(), tools, llvm: OnceLock::new() }
    }

    pub fn llvm(&self) -> Result<&Llvm, LlvmError> {
        self.llvm
            .get_or_init(|| Llvm::load(self.tools.llvm.as_deref()))
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl Backend for LlvmBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            language: "llvm",
            listings: &["asm"],
            has_own_memory: false,
            compiles_routines: false,
            reports_resources: false,
            scales_with_threads: true,
        }
    }

    fn print(&self, program: &Program, prefix: &str) -> Source {
        print_llvm(program, &self.cpu, prefix)
    }

    fn print_routine(&self, routine: &Routine, prefix: &str) -> Source {
        print_c_routine(routine, prefix)
    }

    fn instruction(&self, Operation { kind, dtype, lanes }: Operation) -> Option<&'static str> {
        match (kind, self.cpu.isa) {
            (OperationKind::DotProduct(product), _) => {
                dot_instruction(&self.cpu, product, lanes).map(|it| it.name)
            }
            (OperationKind::MultiplyAdd, _) if !dtype.is_float() => None,
            (OperationKind::MultiplyAdd, Isa::Neon) => {
                Some(if lanes > 1 { "fmla" } else { "fmadd" })
            }
            (OperationKind::MultiplyAdd, Isa::Avx2 | Isa::Avx512) => Some("vfmadd"),
            (OperationKind::MultiplyAdd, Isa::Simd128)
                if lanes > 1 && self.cpu.has_feature("relaxed-simd") =>
            {
                Some("relaxed_madd")
            }
            _ => None,
        }
    }

    fn compiler(&self) -> Result<CompilerInfo> {
        let llvm = self.llvm()?;
        let release = format!("LLVM {}", llvm.version());
        Ok(CompilerInfo { release, library: llvm.path().into(), warning: None })
    }

    fn compile(&self, source: &Source) -> Result<MachineCode, Failure> {
        let object = self.llvm().and_then(|llvm| llvm.compile(&source.text, &self.cpu));
        Ok(MachineCode { bytes: object.map_err(|it| NotCompiled.because(it))?, spilled_bytes: 0 })
    }

    fn listing(&self, source: &Source, _: &str) -> Result<String, Failure> {
        let assembly = self.llvm().and_then(|llvm| llvm.assembly(&source.text, &self.cpu));
        assembly.map_err(|it| NotCompiled.because(it))
    }

    fn packer(&self, program: &Program, own: &Compiled, prefix: &str) -> Result<Option<Vec<u8>>> {
        if own.manifest.prepare.is_empty() {
            return Ok(None);
        }
        if Machine::host().check(&Target::Cpu(self.cpu.clone())).is_ok() {
            return Ok(Some(own.code.clone()));
        }
        // The loops are the target's, so the packed layout is too. Only the instructions are ours.
        let (host, packing) = (Cpu::host(), Program { kernels: Vec::new(), ..program.clone() });
        let source = print_llvm(&packing, &host, prefix);
        ensure!(
            source.manifest.prepare == own.manifest.prepare,
            "the kernels that pack constants are called differently on this CPU"
        );
        Ok(Some(self.llvm()?.compile(&source.text, &host)?))
    }

    fn package(&self, plan: &Plan, modules: Vec<Module>) -> Result<Package> {
        let (routines, tasks): (Vec<_>, Vec<_>) =
            modules.into_iter().partition(|module| module.code.is_empty());
        let objects = tasks.into_iter().map(|module| module.code).collect();
        let mut runtime = cpu_runtime(plan, &self.cpu, objects);
        runtime.source.extend(routines.into_iter().map(|module| module.text));
        Ok(Package::Native(runtime))
    }
}
