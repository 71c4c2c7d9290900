//! A kernel's time, from what limits it: issue slots, shared memory, L2, memory or latency.

use tune_target::Gpu;

use super::survey::Survey;

/// From the end of one kernel to the start of the next in a graph.
const LAUNCH_SECONDS: f64 = 1.2e-6;
const SCHEDULERS: f64 = 4.0;
const MAX_REGISTERS: f64 = 255.0;
const MAX_RESIDENT_BLOCKS: f64 = 32.0;
const REGISTERS_PER_MULTIPROCESSOR: f64 = 65_536.0;
/// Latencies in cycles.
const GLOBAL_WAIT: f64 = 500.0;
const BARRIER_WAIT: f64 = 50.0;
const SHUFFLE_WAIT: f64 = 25.0;
/// The cycles between the instructions of a warp that has a scheduler to itself.
const LONE_ISSUE: f64 = 2.0;
/// The cycles that an SM takes to start a block.
const BLOCK_START: f64 = 40.0;
const L2_BYTES_PER_CYCLE: f64 = 40.0;
/// How much faster L2 is than memory, and the share of memory's rate that kernels reach.
const L2_SPEEDUP: f64 = 1.8;
const MEMORY_EFFICIENCY: f64 = 0.85;

/// How a kernel fills the device, and the seconds that each limit alone would allow.
#[derive(Clone, Debug, Default)]
pub(super) struct Estimate {
    /// The blocks that the busiest SM runs, and how many of them at a time.
    pub queued_blocks: f64,
    pub resident_blocks: f64,
    pub spilled_registers: f64,
    pub issue: f64,
    pub shared: f64,
    pub l2: f64,
    pub memory: f64,
    pub latency: f64,
}

impl Estimate {
    pub fn of(survey: &Survey, memory_bytes: f64, gpu: &Gpu) -> Estimate {
        let (warps, cycle) = (survey.warps(), 1e-9 / gpu.gigahertz);
        let allowed = (gpu.registers_per_block as f64 / (32.0 * warps)).min(MAX_REGISTERS);
        let spilled_registers = (survey.registers - allowed).max(0.0);
        let spills = 2.0 * survey.arithmetic * spilled_registers / survey.registers;
        let queued_blocks = (survey.blocks / gpu.multiprocessors as f64).ceil();
        let limits = [
            gpu.threads_per_multiprocessor as f64 / (32.0 * warps),
            REGISTERS_PER_MULTIPROCESSOR / (32.0 * warps * survey.registers.min(allowed)),
            gpu.shared_bytes_per_multiprocessor as f64 / survey.shared_bytes.max(1.0),
            MAX_RESIDENT_BLOCKS,
        ];
        let resident_blocks = limits.into_iter().fold(queued_blocks, f64::min).floor().max(1.0);

        let instructions = survey.instructions() + spills;
        let arithmetic_cycles =
            survey.arithmetic * 32.0 * SCHEDULERS / gpu.lanes_per_multiprocessor as f64;
        let warp_cycles = instructions.max(arithmetic_cycles);
        let issue =
            (queued_blocks * warps / SCHEDULERS).ceil() * warp_cycles + queued_blocks * BLOCK_START;
        let shared = queued_blocks
            * warps
            * (survey.wavefronts + survey.lines + survey.indexed_locals + spills);

        let computing = instructions * LONE_ISSUE
            + survey.barriers * BARRIER_WAIT
            + survey.shuffles * SHUFFLE_WAIT;
        let block_cycles =
            survey.exposed_waits * GLOBAL_WAIT + computing.max(survey.hidden_waits * GLOBAL_WAIT);
        let memory_rate = gpu.memory_gigabytes_per_second * 1e9;
        let l2_port = queued_blocks * survey.block_traffic / L2_BYTES_PER_CYCLE * cycle;
        Estimate {
            queued_blocks,
            resident_blocks,
            spilled_registers,
            issue: issue * cycle,
            shared: shared * cycle,
            l2: l2_port.max(survey.blocks * survey.block_traffic / (L2_SPEEDUP * memory_rate)),
            memory: memory_bytes / (MEMORY_EFFICIENCY * memory_rate),
            latency: (queued_blocks / resident_blocks).ceil() * block_cycles * cycle,
        }
    }

    /// The limits overlap, but not fully, so the time is somewhat above the largest.
    pub fn seconds(&self) -> f64 {
        let limits = [self.issue, self.shared, self.l2, self.memory, self.latency];
        LAUNCH_SECONDS + limits.iter().map(|limit| limit * limit).sum::<f64>().sqrt()
    }
}
