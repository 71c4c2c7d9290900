//! From the loop state to the loop IR.

mod bounds;
mod gpu;
mod hints;
mod loop_plan;
mod nest;
mod online;
mod passes;
mod recipe;
mod region;
mod specialize;
mod tighten;
mod translate;
mod unroll_limit;
mod verify;

use tune_target::{Execution, Target};

use crate::loops::{Kernel, Program, Ranges, Stmt, Variable};
use crate::{Annotation, StageKey, State};
use bounds::Bounds;
pub use loop_plan::{MAX_SHUFFLED_STRIDE, native_lanes};

/// Why a state has no program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LowerError {
    /// The schedule's fault.
    #[error("the schedule cannot be lowered: {0}")]
    Refused(String),
    /// Our fault.
    #[error("lowering made an invalid program, which is a bug in tune: {0}")]
    Bug(String),
}

type Pass = fn(&Stmt, &mut Ranges, &[Variable]) -> Stmt;

const CPU_PASSES: &[Pass] = &[
    |body, _, _| unroll_limit::limit_unrolling(body),
    |body, ranges, _| specialize::specialize(body, ranges),
    |body, ranges, variables| tighten::tighten_loops(body, ranges, variables),
];

pub fn lower(state: &State, target: &Target) -> Result<Program, LowerError> {
    let bounds = Bounds::infer(state, target.is_simt())?;
    let mut program = nest::build(state, &bounds, target)?;
    let passes = match target.execution() {
        Execution::Threads(_) => CPU_PASSES,
        Execution::Simt(gpu) => {
            gpu::finish(&mut program, gpu)?;
            &[]
        }
    };
    let bug = |fault: anyhow::Error| LowerError::Bug(fault.to_string());
    let mut ranges = program.ranges();
    for pass in passes {
        if cfg!(debug_assertions) {
            verify::verify(&program).map_err(bug)?;
        }
        for Kernel { body } in program.prepare.iter_mut().chain(&mut program.kernels) {
            *body = pass(body, &mut ranges, &program.variables);
        }
    }
    verify::verify(&program).map_err(bug)?;
    Ok(program)
}

/// Each stage's loops, as extent and annotation, once every stage computes only what its readers
/// need. Stages are in their order, and inputs and inlined stages have no loops.
pub fn infer_bounds(state: &State) -> Result<Vec<Vec<(i64, Annotation)>>, LowerError> {
    let is_bound =
        |key: &StageKey| state.stage(*key).iters.iter().any(|iter| iter.annotation.is_bound());
    let bounds = Bounds::infer(state, state.order().iter().any(is_bound))?;
    let loops = |key: &StageKey| {
        bounds.of(*key).loops.iter().map(|each| (each.extent, each.annotation)).collect()
    };
    Ok(state.order().iter().map(loops).collect())
}
