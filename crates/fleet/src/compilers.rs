//! Workers that compile, here or on other machines.

use std::ops::ControlFlow;

use tune_backend::{Capabilities, CompilePool, CompileWorkers, CompilerInfo, MachineCode};
use tune_codegen::Source;
use tune_measure::Outcome;
use tune_measure::protocol::{CompilerSetup, Reply, Request};
use tune_records::{Failure, FailureKind};
use tune_target::Target;

use crate::options::DeviceOptions;
use crate::pool::{MeasureError, Pool, outcome_of};
use crate::roster::Duty;
use crate::spec::DeviceSpec;

/// One core is left to searching and printing for this many workers on other machines.
const WORKERS_FED_PER_CORE: usize = 8;

/// The processes that compile. Each joins once it has loaded a compiler like the host's, and one
/// that has none is left out with a notice.
#[derive(Clone, Debug)]
pub struct Compilers {
    /// How many run on this machine. By default one for each spare core, where any are of use.
    pub local: Option<usize>,
    pub others: Vec<DeviceSpec>,
    pub links: DeviceOptions,
}

impl CompileWorkers for Compilers {
    fn start(
        &self,
        target: &Target,
        capabilities: Capabilities,
        like: &CompilerInfo,
        driver: Option<u32>,
    ) -> Option<Box<dyn CompilePool>> {
        let usual = match capabilities.scales_with_threads && self.others.is_empty() {
            true => 0,
            false => rayon::current_num_threads()
                .saturating_sub(self.others.len() / WORKERS_FED_PER_CORE),
        };
        let specs =
            [vec![DeviceSpec::Local; self.local.unwrap_or(usual)], self.others.clone()].concat();
        if specs.is_empty() {
            return None;
        }
        let (release, library) = (like.release.clone(), like.library.clone().into());
        let setup = CompilerSetup { target: target.clone(), release, library, driver };
        let duty = Duty::Compile { setup, host_helps: self.local != Some(0) };
        // A file that was named is for the devices, which are often of another architecture.
        let copy_worker = self.links.copy_worker.as_ref().map(|_| self.links.local_worker.clone());
        Some(Box::new(Pool::start(
            &specs,
            duty,
            DeviceOptions { copy_worker, ..self.links.clone() },
        )))
    }
}

impl CompilePool for Pool {
    fn count(&self) -> usize {
        Pool::count(self)
    }

    fn compile(
        &self,
        sources: &[Source],
        on_result: &mut dyn FnMut(usize, Result<MachineCode, Failure>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !self.is_worth_waiting_for() {
            return ControlFlow::Continue(());
        }
        let requests = sources.iter().cloned().map(Request::Compile).collect();
        let ended = self.submit(None, requests, |position, reply| {
            let result = match reply {
                Reply::Compiled(result) => result,
                other => Err(match outcome_of(other)? {
                    Outcome::Failed(limit) if limit.kind == FailureKind::OverLimit => limit,
                    outcome => {
                        FailureKind::NotCompiled.because(format_args!("the compiler {outcome}"))
                    }
                }),
            };
            Ok(on_result(position, result))
        });
        match ended {
            Err(MeasureError::Stopped) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}
