//! LLVM IR text to machine code, by a libLLVM that is loaded at run time.

mod api;
mod find;
mod job;
#[cfg(test)]
mod tests;
mod wasm;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tune_target::{Cpu, Platform};

use self::api::Api;
use self::job::{FileType, Job, Machines};
pub(crate) use self::wasm::custom_section_head;

/// Opaque pointers, which the printed IR uses, became the default here.
const OLDEST_VERSION: u32 = 15;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LlvmError {
    #[error(
        "CPU targets need libLLVM {OLDEST_VERSION} or newer, and none was found; rustup's \
         toolchains and Debian's libllvm packages each have one"
    )]
    NotFound,
    #[error("{}: not a usable libLLVM: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error("LLVM refused the program: {0}")]
    Refused(String),
}

/// A loaded libLLVM. Clones share it, and any number of threads may compile at once.
#[derive(Clone)]
pub struct Llvm {
    path: PathBuf,
    api: &'static Api,
    machines: Arc<Machines>,
}

impl Llvm {
    /// Loads the given library, or the one in the given folder, or else the newest installed.
    pub fn load(path: Option<&Path>) -> Result<Llvm, LlvmError> {
        let candidates = match path {
            Some(folder) if folder.is_dir() => {
                find::newest_first([folder.into(), folder.join("lib")])
            }
            Some(file) => vec![std::path::absolute(file).unwrap_or_else(|_| file.into())],
            None => find::installed(),
        };
        let mut first_failure = None;
        for path in candidates {
            match Api::load(&path) {
                Ok(api) => return Ok(Llvm { path, api, machines: Arc::default() }),
                Err(cause) => first_failure
                    .get_or_insert(LlvmError::Unusable { path, cause: format!("{cause:#}") }),
            };
        }
        Err(first_failure.unwrap_or_else(|| match path {
            Some(path) => {
                LlvmError::Unusable { path: path.into(), cause: "the folder has none".into() }
            }
            None => LlvmError::NotFound,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.api.version
    }

    /// Compiles a module to a position-independent ELF object, or to a WebAssembly module that imports its memory.
    pub fn compile(&self, text: &str, cpu: &Cpu) -> Result<Vec<u8>, LlvmError> {
        let object = self.emit(text, cpu, FileType::Object)?;
        match cpu.platform() {
            Platform::Wasm => {
                wasm::finish_module(&object).map_err(|it| LlvmError::Refused(it.to_string()))
            }
            _ => Ok(object),
        }
    }

    pub fn assembly(&self, text: &str, cpu: &Cpu) -> Result<String, LlvmError> {
        Ok(String::from_utf8_lossy(&self.emit(text, cpu, FileType::Assembly)?).into_owned())
    }

    fn emit(&self, text: &str, cpu: &Cpu, file_type: FileType) -> Result<Vec<u8>, LlvmError> {
        let (api, machines) = (self.api, self.machines.clone());
        let job = Job { api, machines, text: text.into(), cpu: cpu.clone(), file_type };
        job.run().map_err(|message| LlvmError::Refused(format!("{message:#}").trim().into()))
    }
}
