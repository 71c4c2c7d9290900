//! Features and an estimate for GPUs.
//!
//! They come from the lowered program, where the addresses of a warp show coalescing and bank
//! conflicts exactly. Lowering costs a thousandth of what compiling a candidate does.

mod access;
mod estimate;
mod survey;

use std::sync::LazyLock;

use tune_schedule::{Kernel, Memory, Program, State, lower};
use tune_target::{Gpu, Target};

use crate::{Conditions, Description};
use estimate::Estimate;
use survey::Survey;

/// The estimate of a schedule that the device cannot run.
const REFUSED_SECONDS: f64 = 1e3;

/// What features are computed from: the slowest kernel, and the totals of all.
struct Subject<'a> {
    survey: &'a Survey,
    estimate: &'a Estimate,
    gpu: &'a Gpu,
    kernels: usize,
    total_seconds: f64,
}

impl Subject<'_> {
    fn share(&self, seconds: f64) -> f64 {
        seconds / self.estimate.seconds()
    }

    fn per_operation(&self, count: f64) -> f64 {
        count / self.survey.arithmetic.max(1.0)
    }
}

type Feature = (&'static str, fn(&Subject) -> f64);

const FEATURES: &[Feature] = &[
    ("kernels", |s| s.kernels as f64),
    ("estimated_microseconds", |s| s.total_seconds * 1e6),
    ("slowest_kernel_share", |s| s.estimate.seconds() / s.total_seconds),
    ("issue_share", |s| s.share(s.estimate.issue)),
    ("shared_memory_share", |s| s.share(s.estimate.shared)),
    ("l2_share", |s| s.share(s.estimate.l2)),
    ("memory_share", |s| s.share(s.estimate.memory)),
    ("latency_share", |s| s.share(s.estimate.latency)),
    ("blocks_per_multiprocessor", |s| s.survey.blocks / s.gpu.multiprocessors as f64),
    ("balance", |s| s.survey.blocks / s.gpu.multiprocessors as f64 / s.estimate.queued_blocks),
    ("waves", |s| s.estimate.queued_blocks / s.estimate.resident_blocks),
    ("resident_blocks", |s| s.estimate.resident_blocks),
    ("resident_warps", |s| s.estimate.resident_blocks * s.survey.warps()),
    ("warps", |s| s.survey.warps()),
    ("warp_fill", |s| s.survey.threads / (32.0 * s.survey.warps())),
    ("shared_capacity", |s| s.survey.shared_bytes / s.gpu.shared_bytes_per_multiprocessor as f64),
    ("registers", |s| s.survey.registers),
    ("spilled_registers", |s| s.estimate.spilled_registers),
    ("register_tile", |s| s.survey.tile),
    ("code_size", |s| s.survey.code_size),
    ("operations", |s| s.survey.arithmetic),
    ("instructions_per_operation", |s| s.per_operation(s.survey.instructions())),
    ("bookkeeping_per_operation", |s| s.per_operation(s.survey.bookkeeping)),
    ("shared_instructions_per_operation", |s| s.per_operation(s.survey.shared_instructions)),
    ("wavefronts_per_operation", |s| s.per_operation(s.survey.wavefronts)),
    ("wavefronts_per_instruction", |s| s.survey.wavefronts / s.survey.shared_instructions.max(1.0)),
    ("global_instructions_per_operation", |s| s.per_operation(s.survey.global_instructions)),
    ("bytes_per_instruction", |s| s.survey.global_bytes / s.survey.global_instructions.max(1.0)),
    ("bytes_per_line", |s| 32.0 * s.survey.global_bytes / s.survey.lines.max(1.0)),
    ("traffic_per_operation", |s| s.per_operation(s.survey.block_traffic / s.survey.threads)),
    ("indexed_locals_per_operation", |s| s.per_operation(s.survey.indexed_locals)),
    ("barriers", |s| s.survey.barriers),
    ("operations_per_barrier", |s| s.survey.arithmetic / s.survey.barriers.max(1.0)),
    ("shuffles", |s| s.survey.shuffles),
    ("exposed_waits", |s| s.survey.exposed_waits),
    ("hidden_waits", |s| s.survey.hidden_waits),
];

pub(crate) static FEATURE_NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| FEATURES.iter().map(|(name, _)| *name).collect());

pub(crate) fn describe(
    state: &State,
    target: &Target,
    gpu: &Gpu,
    conditions: Conditions,
) -> Description {
    let refused =
        || Description { features: vec![0.0; FEATURES.len()], estimate_seconds: REFUSED_SECONDS };
    let Ok(program) = lower(state, target) else { return refused() };
    let examine = |kernel: &Kernel| {
        let survey = Survey::of(&program, &kernel.body);
        let memory_bytes = memory_bytes(state, &program, kernel, gpu, conditions);
        (Estimate::of(&survey, memory_bytes, gpu), survey)
    };
    let kernels: Vec<_> = program.kernels.iter().map(examine).collect();
    let total_seconds = kernels.iter().map(|(estimate, _)| estimate.seconds()).sum();
    let slowest = kernels.iter().max_by(|a, b| a.0.seconds().total_cmp(&b.0.seconds()));
    let Some((estimate, survey)) = slowest else { return refused() };
    let subject = Subject { survey, estimate, gpu, kernels: kernels.len(), total_seconds };
    let features = FEATURES.iter().map(|(_, feature)| feature(&subject) as f32).collect();
    Description { features, estimate_seconds: total_seconds }
}

/// What a kernel moves to and from memory: its buffers if they outgrow L2, else only cold constants.
fn memory_bytes(
    state: &State,
    program: &Program,
    kernel: &Kernel,
    gpu: &Gpu,
    conditions: Conditions,
) -> f64 {
    let is_constant = |memory: Memory| {
        let mut stages = state.order().iter().map(|key| state.stage(*key));
        let is_this = |argument: Option<usize>| argument.map(Memory::Argument) == Some(memory);
        memory == Memory::Prepared
            || stages.any(|stage| stage.is_constant && is_this(stage.argument))
    };
    let buffers: Vec<_> =
        program.parameters(kernel).into_iter().map(|id| program.buffer(id)).collect();
    let is_too_large = buffers.iter().map(|buffer| buffer.bytes()).sum::<usize>() > gpu.l2_bytes;
    let cold = buffers
        .iter()
        .filter(|buffer| is_too_large || (conditions.cold_constants && is_constant(buffer.memory)));
    cold.map(|buffer| buffer.bytes() as f64).sum()
}
