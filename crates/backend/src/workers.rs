//! Other processes that compile in place of this one. A build needs none, so it only knows these traits.

use std::fmt::Debug;
use std::ops::ControlFlow;

use tune_codegen::Source;
use tune_records::Failure;
use tune_target::Target;

use crate::contract::{Capabilities, CompilerInfo, MachineCode};

pub trait CompileWorkers: Debug + Send + Sync {
    /// Starts workers whose compiler is `like` this process's, unless none would be of use.
    fn start(
        &self,
        target: &Target,
        capabilities: Capabilities,
        like: &CompilerInfo,
        driver: Option<u32>,
    ) -> Option<Box<dyn CompilePool>>;
}

/// Any number of threads may use one at once. Dropping it ends every worker.
pub trait CompilePool: Send + Sync {
    /// How many workers serve, or still may.
    fn count(&self) -> usize;

    /// Results come at most once each, with the source's position, and a break drops the rest. The
    /// caller compiles those that did not come, unless this breaks because the run has stopped.
    fn compile(
        &self,
        sources: &[Source],
        on_result: &mut dyn FnMut(usize, Result<MachineCode, Failure>) -> ControlFlow<()>,
    ) -> ControlFlow<()>;
}
