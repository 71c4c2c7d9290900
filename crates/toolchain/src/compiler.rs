//! The compiler of a target's printed code, whichever kind the target is.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tune_codegen::Source;
use tune_target::{Cpu, Gpu, Target};

use crate::{Llvm, Nvrtc};

/// An ELF object for a CPU, or a cubin for a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineCode {
    pub bytes: Vec<u8>,
    /// The most that a thread spills in a kernel of a run, where the compiler reports it.
    pub spilled_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CompileError {
    /// The code needs more of something than the device has.
    #[error("{0}")]
    OverLimit(String),
    /// The compiler refused the text or crashed, which is our mistake.
    #[error("{0}")]
    Bug(String),
}

/// Any number of threads may compile at once.
pub enum Toolchain {
    Llvm(Llvm, Cpu),
    Nvrtc(Nvrtc, Gpu),
}

impl Toolchain {
    /// Loads `library`, or else searches the machine. `driver` is the CUDA version of the device.
    pub fn open(
        target: &Target,
        library: Option<&Path>,
        driver: Option<u32>,
    ) -> Result<Toolchain, String> {
        Ok(match target {
            Target::Cpu(cpu) => {
                Toolchain::Llvm(Llvm::load(library).map_err(|it| it.to_string())?, cpu.clone())
            }
            Target::Cuda(gpu) => {
                let nvrtc = match library {
                    Some(path) => Nvrtc::find_in(&[PathBuf::from(path)], gpu.arch, driver),
                    None => Nvrtc::find(gpu.arch, driver),
                };
                Toolchain::Nvrtc(nvrtc.map_err(|it| it.to_string())?, gpu.clone())
            }
        })
    }

    /// Such as `NVRTC 11.8`. Compilers of one release make the same code.
    pub fn release(&self) -> String {
        match self {
            Toolchain::Llvm(llvm, _) => format!("LLVM {}", llvm.version()),
            Toolchain::Nvrtc(nvrtc, _) => format!("NVRTC {}", nvrtc.version()),
        }
    }

    pub fn library(&self) -> &Path {
        match self {
            Toolchain::Llvm(llvm, _) => llvm.path(),
            Toolchain::Nvrtc(nvrtc, _) => nvrtc.path(),
        }
    }

    /// Why the device may refuse this compiler's code, if it may.
    pub fn warning(&self, driver: Option<u32>) -> Option<String> {
        let Toolchain::Nvrtc(nvrtc, gpu) = self else { return None };
        gpu.lack_of_driver().or_else(|| nvrtc.driver_warning(gpu.arch, driver))
    }

    /// Whether the threads of one process compile as fast as separate processes do.
    pub fn scales_with_threads(&self) -> bool {
        matches!(self, Toolchain::Llvm(..))
    }

    pub fn compile(&self, Source { text, manifest }: &Source) -> Result<MachineCode, CompileError> {
        match self {
            Toolchain::Llvm(llvm, cpu) => {
                Ok(MachineCode { bytes: llvm.compile(text, cpu).map_err(bug)?, spilled_bytes: 0 })
            }
            Toolchain::Nvrtc(nvrtc, gpu) => {
                let cubin = nvrtc.compile(text, gpu.arch).map_err(bug)?;
                if let Some(limit) = cubin.exceeded_limit(manifest, gpu) {
                    return Err(CompileError::OverLimit(limit));
                }
                let runs = |symbol: &str| manifest.run.iter().any(|call| call.symbol == symbol);
                let usages = cubin.kernels.iter().filter(|usage| runs(&usage.symbol));
                let spilled_bytes = usages.map(|usage| usage.spilled_bytes).max().unwrap_or(0);
                Ok(MachineCode { bytes: cubin.image, spilled_bytes })
            }
        }
    }

    /// The CPU's assembly, or PTX.
    pub fn assembly(&self, text: &str) -> Result<String, CompileError> {
        match self {
            Toolchain::Llvm(llvm, cpu) => llvm.assembly(text, cpu).map_err(bug),
            Toolchain::Nvrtc(nvrtc, gpu) => Ok(nvrtc.compile(text, gpu.arch).map_err(bug)?.ptx),
        }
    }
}

fn bug(cause: impl ToString) -> CompileError {
    CompileError::Bug(cause.to_string())
}
