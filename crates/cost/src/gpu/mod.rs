//! Features and an estimate for GPUs.
//!
//! They come from the lowered program, where the addresses of a warp show coalescing and bank
//! conflicts exactly. Lowering costs a thousandth of what compiling a candidate does.

mod access;
mod constants;
mod estimate;
mod fit;
mod program;
mod survey;
mod traffic;

use std::sync::LazyLock;

use tune_schedule::State;
use tune_target::{Gpu, Target};

use crate::description::{Conditions, Description};
pub use constants::GpuConstants;
use estimate::{Estimate, Occupancy};
pub use fit::TimedGpuProgram;
use program::Examined;
pub use program::GpuProgram;
use survey::Survey;
use traffic::Traffic;

/// The estimate of a schedule that the device cannot run.
const REFUSED_SECONDS: f64 = 1e3;
/// A load that uses less of its sectors is a gather.
const LEAST_SECTOR_USE: f64 = 0.5;

/// What features are computed from: the slowest kernel, and the totals of all.
struct Subject<'a> {
    survey: &'a Survey,
    occupancy: Occupancy,
    traffic: &'a Traffic,
    estimate: Estimate,
    gpu: &'a Gpu,
    kernels: &'a [Examined],
    total_seconds: f64,
}

impl Subject<'_> {
    fn share(&self, seconds: f64) -> f64 {
        seconds / self.estimate.seconds
    }

    fn constant_sector_use(&self) -> f64 {
        self.kernels.iter().map(|kernel| kernel.traffic.constant_sector_use).fold(1.0, f64::min)
    }

    fn per_operation(&self, count: f64) -> f64 {
        count / self.survey.arithmetic.max(1.0)
    }
}

type Feature = (&'static str, fn(&Subject) -> f64);

const FEATURES: &[Feature] = &[
    ("kernels", |s| s.kernels.len() as f64),
    ("estimated_microseconds", |s| s.total_seconds * 1e6),
    ("slowest_kernel_share", |s| s.estimate.seconds / s.total_seconds),
    ("issue_share", |s| s.share(s.estimate.issue)),
    ("shared_memory_share", |s| s.share(s.estimate.shared)),
    ("l2_share", |s| s.share(s.estimate.l2)),
    ("memory_share", |s| s.share(s.estimate.memory)),
    ("latency_share", |s| s.share(s.estimate.latency)),
    ("blocks_per_multiprocessor", |s| s.survey.blocks / s.gpu.multiprocessors as f64),
    ("balance", |s| s.survey.blocks / s.gpu.multiprocessors as f64 / s.occupancy.queued_blocks),
    ("waves", |s| s.occupancy.queued_blocks / s.occupancy.resident_blocks),
    ("resident_blocks", |s| s.occupancy.resident_blocks),
    ("resident_warps", |s| s.occupancy.resident_blocks * s.survey.warps()),
    ("warps", |s| s.survey.warps()),
    ("warp_fill", |s| s.survey.threads / (Gpu::WARP as f64 * s.survey.warps())),
    ("shared_capacity", |s| s.survey.shared_bytes / s.gpu.shared_bytes_per_multiprocessor as f64),
    ("registers", |s| s.survey.registers),
    ("spilled_registers", |s| s.occupancy.spilled_registers),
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
    ("bytes_per_line", |s| Gpu::WARP as f64 * s.survey.global_bytes / s.survey.lines.max(1.0)),
    ("traffic_per_operation", |s| s.per_operation(s.survey.block_traffic / s.survey.threads)),
    ("indexed_locals_per_operation", |s| s.per_operation(s.survey.indexed_locals)),
    ("barriers", |s| s.survey.barriers),
    ("operations_per_barrier", |s| s.survey.arithmetic / s.survey.barriers.max(1.0)),
    ("shuffles", |s| s.survey.shuffles),
    ("exposed_waits", |s| s.survey.exposed_waits),
    ("hidden_waits", |s| s.survey.hidden_waits),
    ("wave_share_of_l2", |s| s.traffic.wave_bytes / s.gpu.l2_bytes.max(1) as f64),
    ("repeated_bytes_per_operation", |s| {
        s.per_operation(s.traffic.repeated_bytes / (s.survey.blocks * s.survey.threads))
    }),
    ("asked_share_of_code", |s| s.survey.asked_code_size / s.survey.code_size.max(1.0)),
    ("stored_share_of_traffic", |s| s.survey.stored_bytes / s.survey.block_traffic.max(1.0)),
    ("spare_registers", |s| {
        s.gpu.registers_per_thread(s.survey.threads as usize) as f64 - s.survey.registers
    }),
    ("constant_sector_use", |s| s.constant_sector_use()),
];

pub(crate) static FEATURE_NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| FEATURES.iter().map(|(name, _)| *name).collect());

impl GpuProgram {
    fn describe(&self, constants: &GpuConstants) -> Description {
        let (GpuProgram { gpu, kernels }, total_seconds) = (self, self.seconds(constants));
        let estimates = self.estimates(constants).zip(kernels);
        let slowest = estimates.max_by(|a, b| a.0.seconds.total_cmp(&b.0.seconds));
        let (estimate, Examined { survey, occupancy, traffic }) = slowest.expect("it has a kernel");
        let subject = Subject {
            survey,
            occupancy: *occupancy,
            traffic,
            estimate,
            gpu,
            kernels,
            total_seconds,
        };
        let features = FEATURES.iter().map(|(_, feature)| feature(&subject) as f32).collect();
        Description {
            features,
            estimate_seconds: total_seconds,
            gathers_constant: subject.constant_sector_use() < LEAST_SECTOR_USE,
            divides_unevenly: false,
        }
    }
}

pub(crate) fn describe(
    state: &State,
    target: &Target,
    conditions: Conditions,
    constants: &GpuConstants,
) -> Description {
    match GpuProgram::of(state, target, conditions) {
        Some(program) => program.describe(constants),
        None => Description {
            features: vec![0.0; FEATURES.len()],
            estimate_seconds: REFUSED_SECONDS,
            gathers_constant: false,
            divides_unevenly: false,
        },
    }
}
