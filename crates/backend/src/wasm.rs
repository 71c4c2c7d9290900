//! WebAssembly: one more architecture for LLVM, whose library is a JavaScript module.

use anyhow::Result;
use tune_codegen::{Source, join_llvm, print_script_routine};
use tune_ir::Routine;
use tune_records::Failure;
use tune_schedule::Program;
use tune_target::Cpu;
use tune_toolchain::{Package, Plan, wasm_script};

use crate::contract::{Backend, Capabilities, Compiled, CompilerInfo, MachineCode, Module, Tools};
use crate::llvm::LlvmBackend;
use crate::operation::Operation;

pub struct WasmBackend(LlvmBackend);

impl WasmBackend {
    pub fn new(cpu: &Cpu, tools: Tools) -> WasmBackend {
        WasmBackend(LlvmBackend::new(cpu, tools))
    }
}

impl Backend for WasmBackend {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn print(&self, program: &Program, prefix: &str) -> Source {
        self.0.print(program, prefix)
    }

    fn print_routine(&self, routine: &Routine, prefix: &str) -> Source {
        print_script_routine(routine, prefix)
    }

    fn instruction(&self, operation: Operation) -> Option<&'static str> {
        self.0.instruction(operation)
    }

    fn compiler(&self) -> Result<CompilerInfo> {
        self.0.compiler()
    }

    fn compile(&self, source: &Source) -> Result<MachineCode, Failure> {
        self.0.compile(source)
    }

    fn listing(&self, source: &Source, form: &str) -> Result<String, Failure> {
        self.0.listing(source, form)
    }

    fn packer(&self, program: &Program, own: &Compiled, prefix: &str) -> Result<Option<Vec<u8>>> {
        self.0.packer(program, own, prefix)
    }

    /// The tasks are compiled again as one module, so that a build needs no linker.
    fn package(&self, plan: &Plan, modules: Vec<Module>) -> Result<Package> {
        let (routines, tasks): (Vec<_>, Vec<_>) =
            modules.iter().enumerate().partition(|(_, module)| module.code.is_empty());
        let code = self
            .0
            .llvm()?
            .compile(&join_llvm(tasks.iter().map(|(_, it)| it.text.as_str())), &self.0.cpu)?;
        wasm_script(
            plan,
            &self.0.cpu,
            code,
            routines.into_iter().map(|(at, it)| (at, it.text.as_str())).collect(),
        )
    }
}
