//! What every back end provides.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tune_codegen::{Manifest, Source};
use tune_ir::Routine;
use tune_records::Failure;
use tune_schedule::Program;
use tune_toolchain::{Package, Plan};

use crate::operation::Operation;

/// Any number of threads may use one at once.
pub trait Backend: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Fails if the program needs what the back end's language lacks.
    fn check(&self, _: &Program) -> Result<(), Failure> {
        Ok(())
    }

    fn check_routine(&self, _: &Routine) -> Result<(), Failure> {
        Ok(())
    }

    /// Names the kernels `prefix_0`, `prefix_1` and so on.
    fn print(&self, program: &Program, prefix: &str) -> Source;

    fn print_routine(&self, routine: &Routine, prefix: &str) -> Source;

    /// The one instruction that does a multiply-add or a dot product, where the target has it.
    fn instruction(&self, operation: Operation) -> Option<&'static str>;

    /// Loads the compiler, unless it is loaded.
    fn compiler(&self) -> Result<CompilerInfo>;

    fn compile(&self, source: &Source) -> Result<MachineCode, Failure>;

    /// What the compiler makes of `source`, in one of [`Capabilities::listings`].
    fn listing(&self, source: &Source, form: &str) -> Result<String, Failure>;

    /// The kernels that pack the program's constants, as an object that this machine can run during
    /// a build. Without one they run on the device, when a library's handle is made.
    fn packer(&self, _: &Program, _: &Compiled, _prefix: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The part of a library that holds the plan's modules and launches their kernels.
    fn package(&self, plan: &Plan, modules: Vec<Module>) -> Result<Package>;
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The name of the printed text's form, such as `llvm`.
    pub language: &'static str,
    /// The names of the forms that the compiler can list, such as `asm`.
    pub listings: &'static [&'static str],
    /// Kernels cannot read a library's data where it lies, so it is copied to the device.
    pub has_own_memory: bool,
    /// Routines go through [`Backend::compile`]. Otherwise their text is compiled with the runtime.
    pub compiles_routines: bool,
    /// The compiler reports spills and exceeded limits, which can rule a default schedule out.
    pub reports_resources: bool,
    /// The threads of one process compile as fast as separate processes do.
    pub scales_with_threads: bool,
}

/// What decides which compiler is loaded.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// The libraries that the user named. Without one, the machine is searched.
    pub llvm: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    /// The version of the driver that will load the code, where that is known.
    pub driver: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct CompilerInfo {
    /// Such as `NVRTC 11.8`. Compilers of one release make the same code.
    pub release: String,
    pub library: PathBuf,
    /// Why the device may refuse this compiler's code, if it may.
    pub warning: Option<String>,
}

/// What a device loads, such as an ELF object or a cubin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineCode {
    pub bytes: Vec<u8>,
    /// The most that a thread spills in a kernel of a run, where the compiler reports it.
    pub spilled_bytes: usize,
}

/// A program that is ready for a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Compiled {
    pub manifest: Manifest,
    /// Machine code or, for an emulator, the printed text.
    pub code: Vec<u8>,
}

/// A task's or a routine's part of a library.
#[derive(Clone, Debug)]
pub struct Module {
    pub text: String,
    /// Empty where the text is compiled with the runtime.
    pub code: Vec<u8>,
}
