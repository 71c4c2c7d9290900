//! What schedules, cost models and code generators know about a machine.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Cpu(Cpu),
    Gpu(Gpu),
}

/// The widest vector instructions that a CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isa {
    Sse2,
    /// With FMA and F16C.
    Avx2,
    /// The F, BW, DQ and VL sets.
    Avx512,
    Neon,
}

impl Isa {
    pub fn vector_bytes(self) -> usize {
        match self {
            Isa::Sse2 | Isa::Neon => 16,
            Isa::Avx2 => 32,
            Isa::Avx512 => 64,
        }
    }

    pub fn vector_registers(self) -> usize {
        match self {
            Isa::Sse2 | Isa::Avx2 => 16,
            Isa::Avx512 | Isa::Neon => 32,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// LLVM's target triple.
    pub triple: String,
    /// LLVM's name for the processor.
    pub name: String,
    /// LLVM's feature names, each with its sign, such as `+avx512vnni`.
    pub features: Vec<String>,
    pub isa: Isa,
    /// Whether one instruction adds four int8 products to an int32: VNNI, or NEON's SDOT.
    pub dot_product: bool,
    /// How many threads the kernels run on.
    pub threads: usize,
    /// Full-width fused multiply-adds that a core starts in a cycle.
    pub fma_per_cycle: f64,
    pub gigahertz: f64,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// Shared by all cores.
    pub l3_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The compute capability: 72 for `sm_72`.
    pub arch: u32,
    pub multiprocessors: usize,
    pub lanes_per_multiprocessor: usize,
    pub gigahertz: f64,
    pub memory_gigabytes_per_second: f64,
    pub l2_bytes: usize,
    pub shared_bytes_per_block: usize,
    pub shared_bytes_per_multiprocessor: usize,
    pub registers_per_block: usize,
    pub threads_per_block: usize,
    pub threads_per_multiprocessor: usize,
    /// The processor that a library for this GPU is linked for, where the target names one.
    pub host: Option<Cpu>,
}
