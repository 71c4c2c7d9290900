//! The numbers in a GPU's estimate that no data sheet gives.

use serde::{Deserialize, Serialize};
use tune_target::Gpu;

/// The default values are reasoned from NVIDIA's documents and from published microbenchmarks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuConstants {
    /// Latencies in cycles.
    pub(super) global_wait: f64,
    pub(super) barrier_wait: f64,
    /// The cycles between the instructions of a warp that has a scheduler to itself.
    pub(super) lone_issue: f64,
    /// The cycles that an SM takes to start a block.
    pub(super) block_start: f64,
    /// The issue slots that are really spent, for each one counted; and for each one of bookkeeping.
    pub(super) issue_cost: f64,
    pub(super) bookkeeping_cost: f64,
    /// The cycles of the load and store units for a wavefront of shared memory, and for a cache line.
    pub(super) wavefront_cost: f64,
    pub(super) line_cost: f64,
    /// The loads and stores for each operation on a spilled register.
    pub(super) spill_cost: f64,
    /// The rate between L2 and one SM, and how much faster all of L2 is than memory.
    pub(super) l2_bytes_per_cycle: f64,
    pub(super) l2_speedup: f64,
    /// The share of L2 that keeps tiles from one wave of blocks to the next.
    pub(super) l2_share: f64,
    /// The share of memory's rate that kernels reach.
    pub(super) memory_efficiency: f64,
    /// The limits add as a norm of this power: 1 is no overlap, and infinity is a perfect one.
    pub(super) overlap: f64,
}

impl Default for GpuConstants {
    fn default() -> GpuConstants {
        GpuConstants {
            global_wait: Gpu::GLOBAL_LATENCY,
            barrier_wait: Gpu::BARRIER_LATENCY,
            lone_issue: Gpu::LONE_ISSUE_CYCLES,
            block_start: Gpu::BLOCK_START_CYCLES,
            issue_cost: 1.0,
            bookkeeping_cost: 1.0,
            wavefront_cost: 1.0,
            line_cost: 1.0,
            spill_cost: 2.0,
            l2_bytes_per_cycle: Gpu::L2_BYTES_PER_CYCLE,
            l2_speedup: Gpu::L2_SPEEDUP,
            l2_share: 0.5,
            memory_efficiency: 0.85,
            overlap: 2.0,
        }
    }
}
