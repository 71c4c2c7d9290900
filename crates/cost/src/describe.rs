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
