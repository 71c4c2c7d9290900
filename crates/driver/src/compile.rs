//! From a schedule to code that a device runs, for either kind of target.

use std::ops::ControlFlow;
use std::path::PathBuf;

use rayon::prelude::*;
use tune_codegen::{Source, print_cuda, print_llvm};
use tune_measure::{
    BackendKind, Compiled, Compilers, DeviceOptions, DeviceSpec, Devices, MeasureError,
};
use tune_records::Failure;
use tune_schedule::{LowerError, State, lower};
use tune_target::Target;
use tune_toolchain::{CompileError, MachineCode, Toolchain};

use crate::{Error, Result};

/// Kernels that are loaded one module at a time can all have the same names.
pub(crate) const TRIAL_PREFIX: &str = "kernel";
/// A default schedule may spill this much, and this many are tried for one that spills no more.
pub const HARMLESS_SPILL_BYTES: usize = 16;
const MOST_DEFAULTS: usize = 8;
/// One core is left to searching and printing for this many workers on other machines.
const WORKERS_FED_PER_CORE: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct CompilerOptions {
    /// The libraries that the user named. Without one, the machine is searched.
    pub llvm: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    /// Without any, this process compiles on its own threads.
    pub workers: Option<CompileWorkers>,
}

/// The processes that compile.
#[derive(Clone, Debug)]
pub struct CompileWorkers {
    /// How many run on this machine. By default one for each spare core, where any are of use.
    pub local: Option<usize>,
    pub others: Vec<DeviceSpec>,
    pub links: DeviceOptions,
}

impl CompileWorkers {
    fn specs(&self, toolchain: &Toolchain) -> Vec<DeviceSpec> {
        let threads_will_do = toolchain.scales_with_threads() && self.others.is_empty();
        let searching = self.others.len() / WORKERS_FED_PER_CORE;
        let usual = if threads_will_do {
            0
        } else {
            rayon::current_num_threads().saturating_sub(searching)
        };
        [vec![DeviceSpec::Local; self.local.unwrap_or(usual)], self.others.clone()].concat()
    }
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
        Target::Cuda(_) => print_cuda(&program, prefix),
    })
}

impl From<CompileError> for Refusal {
    fn from(error: CompileError) -> Refusal {
        match error {
            CompileError::OverLimit(limit) => Refusal::OverLimit(limit),
            CompileError::Bug(cause) => Refusal::Bug(cause),
        }
    }
}

/// A schedule's code, with what the compiler said of it.
#[derive(Clone, Debug)]
pub struct Code {
    pub program: Compiled,
    /// For each thread, in the kernel that spills most.
    pub spilled_bytes: usize,
}

/// A schedule that compiled.
pub struct Scheduled {
    pub state: State,
    pub source: Source,
    pub code: Code,
}

/// Any number of threads may compile at once.
pub struct Compiler {
    target: Target,
    /// Absent for the emulator, which takes the CUDA text itself.
    toolchain: Option<Toolchain>,
    /// Where there are any, they compile in place of this process.
    workers: Option<Compilers>,
    warning: Option<String>,
}

impl Compiler {
    /// Fails at once if the target's compiler is missing.
    pub fn new(target: &Target, options: &CompilerOptions) -> Result<Compiler> {
        Compiler::for_driver(target, options, None)
    }

    /// A compiler whose code these devices accept.
    pub fn for_devices(devices: &Devices, options: &CompilerOptions) -> Result<Compiler> {
        let target = devices.target();
        match devices.backend() {
            BackendKind::Emulate => Ok(Compiler {
                target: target.clone(),
                toolchain: None,
                workers: None,
                warning: None,
            }),
            _ => Compiler::for_driver(target, options, devices.identity().driver_version),
        }
    }

    /// `driver` is the CUDA version of the device that will run the code, where that is known.
    pub fn for_driver(
        target: &Target,
        options: &CompilerOptions,
        driver: Option<u32>,
    ) -> Result<Compiler> {
        let library = if target.gpu().is_some() { &options.nvrtc } else { &options.llvm };
        let toolchain =
            Toolchain::open(target, library.as_deref(), driver).map_err(Error::failed)?;
        let workers = options.workers.as_ref().and_then(|workers| {
            let (specs, like) = (workers.specs(&toolchain), (target, &toolchain, driver));
            (!specs.is_empty()).then(|| {
                Compilers::start(&specs, like, workers.local != Some(0), workers.links.clone())
            })
        });
        let warning = toolchain.warning(driver);
        Ok(Compiler { target: target.clone(), toolchain: Some(toolchain), workers, warning })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Why the device may refuse this compiler's code, if it may.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// How many programs it can compile at once.
    pub fn width(&self) -> usize {
        self.workers.as_ref().map_or(0, Compilers::count).max(rayon::current_num_threads())
    }

    pub fn compile(&self, state: &State) -> Result<Compiled, Refusal> {
        self.compile_as(state, TRIAL_PREFIX)
    }

    pub fn compile_as(&self, state: &State, prefix: &str) -> Result<Compiled, Refusal> {
        Ok(self.compile_source(&print_source(state, &self.target, prefix)?)?.program)
    }

    pub fn compile_source(&self, source: &Source) -> Result<Code, Refusal> {
        let compiled = self.compile_all(std::slice::from_ref(source), &|| false).pop().flatten();
        compiled.unwrap_or_else(|| self.compile_here(source))
    }

    /// Compiles the schedules that `state_of` makes of `items`, all at once.
    pub fn compile_each<T: Sync>(
        &self,
        items: &[T],
        state_of: impl Fn(&T) -> Result<State, Refusal> + Sync,
    ) -> Vec<Result<Compiled, Refusal>> {
        let print = |item| print_source(&state_of(item)?, &self.target, TRIAL_PREFIX);
        let printed: Vec<Result<Source, Refusal>> = items.par_iter().map(print).collect();
        let sources: Vec<Source> = printed.iter().flatten().cloned().collect();
        let mut compiled = self.compile_all(&sources, &|| false).into_iter();
        let finish = |source: Result<Source, Refusal>| {
            let source = source?;
            Ok(compiled.next().flatten().unwrap_or_else(|| self.compile_here(&source))?.program)
        };
        printed.into_iter().map(finish).collect()
    }

    /// Each source's code, or `None` if the run had to stop before its turn.
    pub fn compile_all(
        &self,
        sources: &[Source],
        must_stop: &(dyn Fn() -> bool + Sync),
    ) -> Vec<Option<Result<Code, Refusal>>> {
        let mut results = vec![None; sources.len()];
        if let Some(workers) =
            self.workers.as_ref().filter(|workers| workers.is_worth_waiting_for())
        {
            let ended = workers.compile(sources, |position, result| {
                results[position] = Some(code_of(&sources[position], result));
                if must_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            if ended == Err(MeasureError::Stopped) {
                return results;
            }
        }
        // This process compiles whatever workers did not.
        if results.iter().any(Option::is_none) {
            let left = results.par_iter_mut().zip(sources).filter(|(result, _)| result.is_none());
            left.for_each(|(result, source)| {
                *result = (!must_stop()).then(|| self.compile_here(source))
            });
        }
        results
    }

    fn compile_here(&self, source: &Source) -> Result<Code, Refusal> {
        let as_text = || Ok(MachineCode { bytes: source.text.clone().into(), spilled_bytes: 0 });
        code_of(source, self.toolchain.as_ref().map_or_else(as_text, |it| it.compile(source)))
    }

    pub fn schedule(&self, state: State, prefix: &str) -> Result<Scheduled, Refusal> {
        let source = print_source(&state, &self.target, prefix)?;
        Ok(Scheduled { code: self.compile_source(&source)?, state, source })
    }

    /// The first of some default schedules that fits the device and spills next to nothing, or
    /// else the one that spills least. Only the compiler knows either.
    pub fn first_sound(
        &self,
        defaults: impl Iterator<Item = State>,
        prefix: &str,
    ) -> Result<Scheduled, Refusal> {
        let mut attempts = Vec::new();
        for state in defaults.take(MOST_DEFAULTS) {
            match self.schedule(state, prefix) {
                Ok(sound) if sound.code.spilled_bytes <= HARMLESS_SPILL_BYTES => return Ok(sound),
                unsound @ (Ok(_) | Err(Refusal::OverLimit(_))) => attempts.push(unsound),
                Err(refusal) => return Err(refusal),
            }
        }
        let spilled =
            |it: &Result<Scheduled, _>| it.as_ref().map_or(usize::MAX, |it| it.code.spilled_bytes);
        attempts.into_iter().min_by_key(spilled).expect("there is a default schedule")
    }

    /// The CPU's assembly, or PTX.
    pub fn assembly(&self, source: &Source) -> Result<String, Refusal> {
        let as_text = || Ok(source.text.clone());
        Ok(self.toolchain.as_ref().map_or_else(as_text, |it| it.assembly(&source.text))?)
    }
}

fn code_of(source: &Source, compiled: Result<MachineCode, CompileError>) -> Result<Code, Refusal> {
    let MachineCode { bytes, spilled_bytes } = compiled?;
    Ok(Code { program: Compiled { manifest: source.manifest.clone(), code: bytes }, spilled_bytes })
}
