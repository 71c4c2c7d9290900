//! A worker's compiler, which must make the code that the host's would.

use std::path::Path;

use tune_codegen::Source;
use tune_toolchain::{CompileError, MachineCode, Toolchain};

use crate::protocol::CompilerSetup;

/// What a worker needs of a compiler.
pub type Compile = Box<dyn Fn(&Source) -> Result<MachineCode, CompileError>>;

/// Tries the host's own path, and then searches this machine.
pub fn open(setup: &CompilerSetup) -> Result<Compile, String> {
    let open = |library| {
        let toolchain = Toolchain::open(&setup.target, library, setup.driver)?;
        match toolchain.release() {
            release if release == setup.release => Ok(toolchain),
            other => Err(format!(
                "it has {other}, and the library will be built with {}, whose code would differ",
                setup.release
            )),
        }
    };
    let toolchain = open(Some(Path::new(&setup.library))).or_else(|_| open(None))?;
    Ok(Box::new(move |source| toolchain.compile(source)))
}
