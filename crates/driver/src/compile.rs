//! From a schedule to code that a device runs, for either kind of target.

use std::path::PathBuf;

use tune_codegen::{Source, print_cuda, print_llvm};
use tune_measure::{BackendKind, Compiled, Devices};
use tune_records::Failure;
use tune_schedule::{LowerError, State, lower};
use tune_target::{Cpu, Gpu, Target};
use tune_toolchain::{Llvm, Nvrtc};

use crate::{Error, Result};

/// Kernels that are loaded one module at a time can all have the same names.
pub(crate) const TRIAL_PREFIX: &str = "kernel";

/// The libraries that the user named. Without one, the machine is searched.
#[derive(Clone, Debug, Default)]
pub struct CompilerPaths {
    pub llvm: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
}

/// Why a schedule has no code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The schedule makes no sense for this target.
    #[error("{0}")]
    Schedule(String),
    /// The code needs more of something than the device has.
    #[error("{0}")]
    OverLimit(String),
    /// Our mistake.
    #[error("{0}")]
    Bug(String),
}

impl Refusal {
    /// As the log has it.
    pub fn outcome(&self) -> tune_records::Outcome {
        let kind = match self {
            Refusal::Schedule(_) => Failure::Refused,
            Refusal::OverLimit(_) => Failure::OverLimit,
            Refusal::Bug(_) => Failure::NotCompiled,
        };
        tune_records::Outcome::Failed { kind, reason: self.to_string() }
    }

    /// As the end of a command, about the task of this name.
    pub fn into_error(self, task: &str) -> Error {
        let message = format!("task `{task}`: {self}");
        if matches!(self, Refusal::Bug(_)) { Error::Bug(message) } else { Error::Failed(message) }
    }
}

impl From<LowerError> for Refusal {
    fn from(error: LowerError) -> Refusal {
        match error {
            LowerError::Bug(cause) => {
                Refusal::Bug(format!("lowering made an invalid program: {cause}"))
            }
            refused => Refusal::Schedule(refused.to_string()),
        }
    }
}

/// The schedule as LLVM IR or CUDA C, whose kernels are named `prefix_0`, `prefix_1` and so on.
pub fn print_source(state: &State, target: &Target, prefix: &str) -> Result<Source, Refusal> {
    let program = lower(state, target)?;
    Ok(match target {
        Target::Cpu(cpu) => print_llvm(&program, cpu, prefix),
        Target::Gpu(_) => print_cuda(&program, prefix),
    })
}

enum Toolchain {
    Llvm(Llvm, Cpu),
    Nvrtc(Nvrtc, Gpu),
    /// The emulator takes the CUDA text itself.
    Emulator,
}

/// Any number of threads may compile at once.
pub struct Compiler {
    target: Target,
    toolchain: Toolchain,
    warning: Option<String>,
}

impl Compiler {
    /// Fails at once if the target's compiler is missing.
    pub fn new(target: &Target, paths: &CompilerPaths) -> Result<Compiler> {
        Compiler::for_driver(target, paths, None)
    }

    /// A compiler whose code these devices accept.
    pub fn for_devices(devices: &Devices, paths: &CompilerPaths) -> Result<Compiler> {
        let target = devices.target();
        match devices.backend() {
            BackendKind::Emulate => Ok(Compiler {
                target: target.clone(),
                toolchain: Toolchain::Emulator,
                warning: None,
            }),
            _ => Compiler::for_driver(target, paths, devices.identity().driver_version),
        }
    }

    fn for_driver(target: &Target, paths: &CompilerPaths, driver: Option<u32>) -> Result<Compiler> {
        let (toolchain, warning) = match target {
            Target::Cpu(cpu) => {
                let llvm = Llvm::load(paths.llvm.as_deref()).map_err(Error::failed)?;
                (Toolchain::Llvm(llvm, cpu.clone()), None)
            }
            Target::Gpu(gpu) => {
                let nvrtc = match paths.nvrtc.as_slice() {
                    [] => Nvrtc::find(gpu.arch, driver),
                    named => Nvrtc::find_in(named, gpu.arch, driver),
                };
                let nvrtc = nvrtc.map_err(Error::failed)?;
                let warning = nvrtc.driver_warning(gpu.arch, driver);
                (Toolchain::Nvrtc(nvrtc, gpu.clone()), warning)
            }
        };
        Ok(Compiler { target: target.clone(), toolchain, warning })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Why the device may refuse this compiler's code, if it may.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub fn compile(&self, state: &State) -> Result<Compiled, Refusal> {
        self.compile_as(state, TRIAL_PREFIX)
    }

    pub fn compile_as(&self, state: &State, prefix: &str) -> Result<Compiled, Refusal> {
        self.compile_source(print_source(state, &self.target, prefix)?)
    }

    pub fn compile_source(&self, Source { text, manifest }: Source) -> Result<Compiled, Refusal> {
        let code = match &self.toolchain {
            Toolchain::Llvm(llvm, cpu) => llvm.compile(&text, cpu).map_err(bug)?,
            Toolchain::Nvrtc(nvrtc, gpu) => {
                let cubin = nvrtc.compile(&text, gpu.arch).map_err(bug)?;
                if let Some(limit) = cubin.exceeded_limit(&manifest, gpu) {
                    return Err(Refusal::OverLimit(limit));
                }
                cubin.image
            }
            Toolchain::Emulator => text.into_bytes(),
        };
        Ok(Compiled { manifest, code })
    }

    /// The CPU's assembly, or PTX.
    pub fn assembly(&self, source: &Source) -> Result<String, Refusal> {
        match &self.toolchain {
            Toolchain::Llvm(llvm, cpu) => llvm.assembly(&source.text, cpu).map_err(bug),
            Toolchain::Nvrtc(nvrtc, gpu) => {
                Ok(nvrtc.compile(&source.text, gpu.arch).map_err(bug)?.ptx)
            }
            Toolchain::Emulator => Ok(source.text.clone()),
        }
    }
}

fn bug(cause: impl ToString) -> Refusal {
    Refusal::Bug(cause.to_string())
}
