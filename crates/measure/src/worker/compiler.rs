//! A worker's compiler, which must make the code that the host's would.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tune_backend::{MachineCode, Tools, backend_for};
use tune_codegen::Source;
use tune_records::Failure;

use crate::protocol::CompilerSetup;

/// What a worker needs of a compiler.
pub type Compile = Box<dyn Fn(&Source) -> Result<MachineCode, Failure>>;

/// Tries the host's own path, and then searches this machine.
pub fn open(setup: &CompilerSetup) -> Result<Compile> {
    let open = |library: Option<PathBuf>| {
        let tools = Tools { llvm: library.clone(), nvrtc: library, driver: setup.driver };
        let backend = backend_for(&setup.target, tools);
        let (own, wanted) = (backend.compiler()?.release, &setup.release);
        ensure!(
            own == *wanted,
            "it has {own}, and the library will be built with {wanted}, whose code would differ"
        );
        Ok(backend)
    };
    let backend = open(Some(setup.library.clone().into())).or_else(|_| open(None))?;
    Ok(Box::new(move |source| backend.compile(source)))
}
