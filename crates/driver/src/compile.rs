//! From a schedule to code that a device runs, through the target's back end.

use std::ops::ControlFlow;
use std::sync::Arc;

use rayon::prelude::*;
use tune_backend::{
    Backend, CompilePool, CompileWorkers, Compiled, MachineCode, Tools, backend_for,
};
use tune_codegen::Source;
use tune_files::{Error, Hint, Result};
use tune_records::{Failure, FailureKind};
use tune_schedule::{Program, State, lower};
use tune_target::Target;

/// Kernels that are loaded one module at a time can all have the same names.
pub const TRIAL_PREFIX: &str = "kernel";
/// A default schedule may spill this much, and this many are tried for one that spills no more.
pub const HARMLESS_SPILL_BYTES: usize = 16;
const MOST_DEFAULTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct CompilerOptions {
    pub tools: Tools,
    /// Without any, this process compiles on its own threads.
    pub workers: Option<Arc<dyn CompileWorkers>>,
}

/// A schedule's code, with what the compiler said of it.
#[derive(Clone, Debug)]
pub struct Code {
    pub program: Compiled,
    /// For each thread, in the kernel that spills most.
    pub spilled_bytes: usize,
}

/// A schedule that compiled, in each of its forms.
pub struct Scheduled {
    pub state: State,
    pub loops: Program,
    pub source: Source,
    pub code: Code,
}

/// Any number of threads may compile at once.
pub struct Compiler {
    target: Target,
    backend: Box<dyn Backend>,
    /// The printed text stands for the code, and no compiler is loaded.
    keeps_text: bool,
    /// Where there are any, they compile in place of this process.
    workers: Option<Box<dyn CompilePool>>,
    warning: Option<String>,
}

impl Compiler {
    /// Fails at once if the target's compiler is missing.
    pub fn new(target: &Target, options: &CompilerOptions) -> Result<Compiler> {
        Compiler::for_driver(target, options, None)
    }

    /// `driver` is the version of the driver that will load the code, where that is known.
    pub fn for_driver(
        target: &Target,
        options: &CompilerOptions,
        driver: Option<u32>,
    ) -> Result<Compiler> {
        let backend = backend_for(target, Tools { driver, ..options.tools.clone() });
        let info =
            backend.compiler().map_err(|it| Error::failed(it).hint(Hint::CompilerLibrary))?;
        let workers = (options.workers.as_ref())
            .and_then(|workers| workers.start(target, backend.capabilities(), &info, driver));
        Ok(Compiler {
            target: target.clone(),
            backend,
            keeps_text: false,
            workers,
            warning: info.warning,
        })
    }

    /// One that only prints, for an emulator or for no device at all.
    pub fn printer(target: &Target) -> Compiler {
        let backend = backend_for(target, Tools::default());
        Compiler { target: target.clone(), backend, keeps_text: true, workers: None, warning: None }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Why the device may refuse this compiler's code, if it may.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// How many programs it can compile at once.
    pub fn width(&self) -> usize {
        self.workers.as_ref().map_or(0, |workers| workers.count()).max(rayon::current_num_threads())
    }

    pub fn print(&self, state: &State) -> Result<Source, Failure> {
        Ok(self.backend.print(&self.lower(state)?, TRIAL_PREFIX))
    }

    fn lower(&self, state: &State) -> Result<Program, Failure> {
        let program = lower(state, &self.target)?;
        self.backend.check(&program).map(|()| program)
    }

    pub fn compile(&self, state: &State) -> Result<Compiled, Failure> {
        Ok(self.compile_source(&self.print(state)?)?.program)
    }

    pub fn compile_source(&self, source: &Source) -> Result<Code, Failure> {
        let compiled = self.compile_all(std::slice::from_ref(source), &|| false).pop().flatten();
        compiled.unwrap_or_else(|| self.compile_here(source))
    }

    /// Compiles the schedules that `state_of` makes of `items`, all at once.
    pub fn compile_each<T: Sync>(
        &self,
        items: &[T],
        state_of: impl Fn(&T) -> Result<State, Failure> + Sync,
    ) -> Vec<Result<Compiled, Failure>> {
        let printed: Vec<_> = items.par_iter().map(|item| self.print(&state_of(item)?)).collect();
        let sources: Vec<Source> = printed.iter().flatten().cloned().collect();
        let mut compiled = self.compile_all(&sources, &|| false).into_iter();
        let finish = |source: Result<Source, Failure>| {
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
    ) -> Vec<Option<Result<Code, Failure>>> {
        let mut results = vec![None; sources.len()];
        if let Some(workers) = &self.workers {
            let ended = workers.compile(sources, &mut |position, result| {
                results[position] = Some(result.map(|code| code_of(&sources[position], code)));
                if must_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            if ended.is_break() {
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

    fn compile_here(&self, source: &Source) -> Result<Code, Failure> {
        let code = match self.keeps_text {
            true => MachineCode { bytes: source.text.clone().into(), spilled_bytes: 0 },
            false => self.backend.compile(source)?,
        };
        Ok(code_of(source, code))
    }

    /// Names the kernels `prefix_0`, `prefix_1` and so on.
    pub fn schedule(&self, state: State, prefix: &str) -> Result<Scheduled, Failure> {
        let loops = self.lower(&state)?;
        let source = self.backend.print(&loops, prefix);
        Ok(Scheduled { code: self.compile_source(&source)?, state, loops, source })
    }

    /// The first of some default schedules that fits the device and spills next to nothing, or
    /// else the one that spills least. Only the compiler knows either.
    pub fn first_sound(
        &self,
        defaults: impl Iterator<Item = State>,
        prefix: &str,
    ) -> Result<Scheduled, Failure> {
        let mut attempts = Vec::new();
        for state in defaults.take(MOST_DEFAULTS) {
            match self.schedule(state, prefix) {
                Ok(sound) if sound.code.spilled_bytes <= HARMLESS_SPILL_BYTES => return Ok(sound),
                Err(failure) if failure.kind != FailureKind::OverLimit => return Err(failure),
                unsound => attempts.push(unsound),
            }
        }
        let spilled =
            |it: &Result<Scheduled, _>| it.as_ref().map_or(usize::MAX, |it| it.code.spilled_bytes);
        attempts.into_iter().min_by_key(spilled).expect("there is a default schedule")
    }
}

fn code_of(source: &Source, MachineCode { bytes, spilled_bytes }: MachineCode) -> Code {
    Code { program: Compiled { manifest: source.manifest.clone(), code: bytes }, spilled_bytes }
}
