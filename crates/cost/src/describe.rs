//! Describes a schedule by its target's execution model.

use tune_schedule::State;
use tune_target::{Execution, Target};

use crate::description::{Conditions, Description};
use crate::gpu::GpuConstants;
use crate::{cpu, gpu};

/// Describes any state. One for a CPU is not lowered, and owes nothing to `constants`.
pub fn describe(
    state: &State,
    target: &Target,
    conditions: Conditions,
    constants: &GpuConstants,
) -> Description {
    if !state.symbols().is_empty() {
        // A trial runs at every sample, and the largest takes most of its time.
        let each = tune_ir::samples(state.symbols())
            .into_iter()
            .map(|values| describe(&state.at(&values), target, conditions, constants));
        let add = |before: Description, last: Description| Description {
            estimate_seconds: before.estimate_seconds + last.estimate_seconds,
            ..last
        };
        return each.reduce(add).expect("there is a sample");
    }
    match target.execution() {
        Execution::Threads(cpu) => cpu::describe(state, cpu, conditions),
        Execution::Simt(_) => gpu::describe(state, target, conditions, constants),
    }
}

pub fn feature_names(target: &Target) -> &'static [&'static str] {
    match target.execution() {
        Execution::Threads(_) => cpu::FEATURE_NAMES,
        Execution::Simt(_) => &gpu::FEATURE_NAMES,
    }
}
