//! Workers that compile, here or on other machines.

use std::ops::ControlFlow;

use tune_codegen::Source;
use tune_target::Target;
use tune_toolchain::{CompileError, MachineCode, Toolchain};

use super::pool::Pool;
use super::roster::Duty;
use super::{DeviceOptions, DeviceSpec, MeasureError};
use crate::Outcome;
use crate::protocol::{CompilerSetup, Reply, Request};

/// Any number of threads may use them at once. Dropping this ends every worker.
pub struct Compilers(Pool);

impl Compilers {
    /// Starts a worker for each of `specs`. Each joins once it has loaded a compiler like the
    /// host's, and one that has none is left out with a notice. With `host_helps`, no call waits
    /// for workers that are in a queue or away.
    pub fn start(
        specs: &[DeviceSpec],
        (target, like, driver): (&Target, &Toolchain, Option<u32>),
        host_helps: bool,
        options: DeviceOptions,
    ) -> Compilers {
        let (release, library) = (like.release(), like.library().into());
        let setup = CompilerSetup { target: target.clone(), release, library, driver };
        // A file that was named is for the devices, which are often of another architecture.
        let copy_worker = options.copy_worker.as_ref().map(|_| options.local_worker.clone());
        Compilers(Pool::start(
            specs,
            Duty::Compile { setup, host_helps },
            DeviceOptions { copy_worker, ..options },
        ))
    }

    /// How many serve, or still may.
    pub fn count(&self) -> usize {
        self.0.count()
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        self.0.is_worth_waiting_for()
    }

    /// Results come once each, with the source's position, as they are ready. A break drops the rest.
    pub fn compile(
        &self,
        sources: &[Source],
        mut on_result: impl FnMut(usize, Result<MachineCode, CompileError>) -> ControlFlow<()>,
    ) -> Result<(), MeasureError> {
        let requests = sources.iter().cloned().map(Request::Compile).collect();
        self.0.submit(None, requests, |position, reply| {
            let result = match reply {
                Reply::Compiled(result) => result,
                Reply::Outcome(Outcome::OverLimit(limit)) => Err(CompileError::OverLimit(limit)),
                other => {
                    Err(CompileError::Bug(format!("the compiler {}", super::outcome_of(other)?)))
                }
            };
            Ok(on_result(position, result))
        })
    }
}
