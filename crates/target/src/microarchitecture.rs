//! The numbers that all machines of one execution model share. Rules and costs both read them here.
//!
//! Each group says where it comes from. Stored trees correct estimates that were made with these
//! numbers, so a change to one that a CPU's estimate or a feature uses needs a new feature version.

use crate::hardware::{Cpu, Execution, Gpu, Isa, Target};

impl Target {
    /// The time of the arithmetic at `peak_gigaflops` or of the traffic, whichever is longer.
    pub fn roofline_seconds(&self, flops: f64, bytes: f64, peak_gigaflops: f64) -> f64 {
        (flops / peak_gigaflops).max(bytes / self.memory_gigabytes_per_second()) * 1e-9
    }

    /// The most that kernels draw from beyond their nearest cache: from a GPU's memory, by the
    /// card's nominal rate, or from a CPU's second-level caches.
    pub fn memory_gigabytes_per_second(&self) -> f64 {
        match self.execution() {
            Execution::Threads(cpu) => Cpu::BYTES_PER_CYCLE[0] * cpu.gigahertz * cpu.threads as f64,
            Execution::Simt(gpu) => gpu.memory_gigabytes_per_second,
        }
    }
}

/// Typical of the processors in the table, and not checked for each.
impl Cpu {
    pub const LINE_BYTES: i64 = 64;
    /// Addresses this far apart fall in one set of the first-level cache, which has this many ways.
    pub const L1_WAY_BYTES: i64 = 4096;
    pub const L1_WAYS: f64 = 8.0;
    /// The cycles before an accumulator can take its next term.
    pub const MULTIPLY_ADD_LATENCY: f64 = 4.0;
    pub const LOADS_PER_CYCLE: f64 = 2.0;
    /// Strides that are too long to shuffle are loaded as this many columns, and transposed.
    pub const TRANSPOSED_COLUMNS: i64 = 4;
}

impl Cpu {
    /// How many items a large kernel is cut into at least, although it is tuned on one thread. A
    /// JavaScript module's caller chooses its threads.
    pub fn spare_items(&self) -> Option<f64> {
        (self.isa == Isa::Simd128 && self.threads == 1).then_some(8.0)
    }

    /// Whether all the loads between two stores or branches come before their arithmetic, so that each
    /// needs a register. V8 orders WebAssembly so, whatever order it was given.
    pub fn loads_first(&self) -> bool {
        self.isa == Isa::Simd128
    }
}

/// Judgements: no data sheet gives these, and training does not fit them.
impl Cpu {
    pub const CYCLES_PER_GATHERED_LANE: f64 = 1.5;
    /// What one core draws into its first-, second- and third-level caches in a cycle.
    pub const BYTES_PER_CYCLE: [f64; 3] = [40.0, 14.0, 6.0];
    /// What one kernel writes, the next often reads on another core, and takes the lines back later.
    pub const BYTES_PER_CYCLE_BETWEEN_CORES: f64 = 8.0;
    /// Short pieces of another core's lines, which no prefetcher foresees.
    pub const BYTES_PER_CYCLE_FROM_ANOTHER_CORE: f64 = 1.2;
    /// Starting a kernel on the other threads and waiting for them, and taking one item.
    const CYCLES_PER_PARALLEL_KERNEL: f64 = 1500.0;
    pub const CYCLES_PER_ITEM: f64 = 25.0;
    /// What each thread after the second adds to a kernel's start and end: a line each way.
    const CYCLES_PER_FURTHER_THREAD: f64 = 100.0;
    /// What all cores together draw from memory in a cycle.
    pub const SHARED_BYTES_PER_CYCLE: f64 = 40.0;
    /// How many times as long a line takes from a core of another memory node.
    const OTHER_NODE_SLOWDOWN: f64 = 2.5;

    /// Starting a kernel on so many threads, and waiting for them.
    pub fn cycles_to_share(&self, threads: f64) -> f64 {
        (Cpu::CYCLES_PER_PARALLEL_KERNEL
            + Cpu::CYCLES_PER_FURTHER_THREAD * (threads - 2.0).max(0.0))
            * self.distance()
    }

    /// The mean time of a line between two cores, as a multiple of that within one node.
    pub fn distance(&self) -> f64 {
        1.0 + (Cpu::OTHER_NODE_SLOWDOWN - 1.0) * (1.0 - 1.0 / self.topology.memory_nodes as f64)
    }

    /// How much later, in items, a kernel ends if the slowest core takes its last one.
    pub fn straggling_items(&self) -> f64 {
        100.0 / self.topology.slowest_core_percent as f64 - 1.0
    }
}

/// Fixed by CUDA's architectures.
impl Gpu {
    /// The threads of a warp.
    pub const WARP: i64 = 32;
    /// Each of an SM's schedulers issues one warp's instruction in a cycle.
    pub const SCHEDULERS: i64 = 4;
    /// The size of a register, and of what a bank of shared memory gives in a cycle.
    pub const WORD_BYTES: i64 = 4;
    pub const BANKS: i64 = 32;
    /// The widest load.
    pub const VECTOR_BYTES: i64 = 16;
    /// Global memory moves in sectors, and is requested by the line.
    pub const SECTOR_BYTES: i64 = 32;
    pub const LINE_BYTES: i64 = 128;

    /// The cycles for which one warp's multiply-add occupies its scheduler's lanes.
    pub fn cycles_per_operation(&self) -> f64 {
        (Gpu::WARP * Gpu::SCHEDULERS) as f64 / self.lanes_per_multiprocessor as f64
    }
}

/// Reasoned from NVIDIA's documents and from published microbenchmarks. Training starts from these,
/// and a cost model stores the values that it fitted.
impl Gpu {
    /// In cycles.
    pub const GLOBAL_LATENCY: f64 = 500.0;
    pub const BARRIER_LATENCY: f64 = 50.0;
    /// The cycles between the instructions of a warp that has a scheduler to itself.
    pub const LONE_ISSUE_CYCLES: f64 = 2.0;
    /// What an SM takes to start a block.
    pub const BLOCK_START_CYCLES: f64 = 40.0;
    /// The rate between L2 and one SM, and how much faster all of L2 is than memory.
    pub const L2_BYTES_PER_CYCLE: f64 = 40.0;
    pub const L2_SPEEDUP: f64 = 1.8;
}

/// Judgements, which training does not fit.
impl Gpu {
    /// In cycles.
    pub const SHUFFLE_LATENCY: f64 = 25.0;
    /// From the end of one kernel to the start of the next in a graph.
    pub const LAUNCH_SECONDS: f64 = 1.2e-6;
}
