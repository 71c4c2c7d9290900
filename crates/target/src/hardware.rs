//! What schedules, cost models and code generators know about a machine.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// A machine, by the back end that serves it. Other code asks for its [`Execution`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Cpu(Cpu),
    #[serde(rename = "gpu")]
    Cuda(Gpu),
    Vulkan(Gpu),
    #[serde(rename = "webgpu")]
    WebGpu(Gpu),
}

/// What runs a target's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Native,
    Cuda,
    Wasm,
    Vulkan,
    WebGpu,
}

impl Platform {
    /// The first word of its targets.
    pub fn name(self) -> &'static str {
        match self {
            Platform::Native => "llvm",
            Platform::Cuda => "cuda",
            Platform::Wasm => "wasm",
            Platform::Vulkan => "vulkan",
            Platform::WebGpu => "webgpu",
        }
    }

    /// Whether its libraries are JavaScript modules.
    pub fn is_web(self) -> bool {
        matches!(self, Platform::Wasm | Platform::WebGpu)
    }

    /// Whether it serves any vendor's GPU.
    pub fn is_portable_gpu(self) -> bool {
        matches!(self, Platform::Vulkan | Platform::WebGpu)
    }
}

/// How a machine runs a kernel, whoever made it. Rules, costs and lowering read this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Execution<'a> {
    /// A few threads, each with vector registers and caches.
    Threads(&'a Cpu),
    /// Blocks of many threads, which run in warps and share a scratchpad.
    Simt(&'a Gpu),
}

impl Target {
    /// A stand-in where only the execution model is known: a V100, or this machine's processor.
    pub fn typical(is_simt: bool) -> Target {
        match is_simt {
            true => Target::Cuda(Gpu::typical(70).expect("sm_70 is a known architecture")),
            false => Target::Cpu(Cpu::host()),
        }
    }

    /// Replaces a tag's numbers, as an earlier release logged them, with today's.
    pub fn correct_former_numbers(&mut self) {
        match self {
            Target::Cpu(cpu) => cpu.add_unlisted_features(),
            Target::Cuda(gpu) => gpu.correct_former_numbers(),
            Target::Vulkan(_) | Target::WebGpu(_) => {}
        }
    }

    pub fn execution(&self) -> Execution<'_> {
        match self {
            Target::Cpu(cpu) => Execution::Threads(cpu),
            Target::Cuda(gpu) | Target::Vulkan(gpu) | Target::WebGpu(gpu) => Execution::Simt(gpu),
        }
    }

    pub fn platform(&self) -> Platform {
        match self {
            Target::Cpu(cpu) => cpu.platform(),
            Target::Cuda(_) => Platform::Cuda,
            Target::Vulkan(_) => Platform::Vulkan,
            Target::WebGpu(_) => Platform::WebGpu,
        }
    }

    /// The target that has the same kernels, and runs them with no browser.
    pub fn outside_browsers(self) -> Target {
        match self {
            Target::WebGpu(gpu) => Target::Vulkan(gpu),
            other => other,
        }
    }

    pub fn is_simt(&self) -> bool {
        matches!(self.execution(), Execution::Simt(_))
    }

    /// How many of the host's threads the kernels run on, if they run on the host.
    pub fn threads(&self) -> Option<usize> {
        self.cpu().map(|cpu| cpu.threads)
    }

    /// The processor that calls a library, where the target names one.
    pub fn host(&self) -> Option<&Cpu> {
        match self.execution() {
            Execution::Threads(cpu) => Some(cpu),
            Execution::Simt(gpu) => gpu.host.as_ref(),
        }
    }

    /// Such as `avx2` or `sm_72`. Cost models store it.
    pub fn instruction_set(&self) -> String {
        match self {
            Target::Cpu(cpu) => cpu.isa.name().into(),
            Target::Cuda(gpu) => format!("sm_{}", gpu.arch),
            Target::Vulkan(_) | Target::WebGpu(_) => "wgsl".into(),
        }
    }

    /// Float32 operations a second, in billions, by the nominal clock.
    pub fn peak_gigaflops(&self) -> f64 {
        match self.execution() {
            Execution::Threads(cpu) => cpu.peak_gigaflops(),
            Execution::Simt(gpu) => {
                2.0 * (gpu.multiprocessors * gpu.lanes_per_multiprocessor) as f64 * gpu.gigahertz
            }
        }
    }

    pub fn cpu(&self) -> Option<&Cpu> {
        match self {
            Target::Cpu(cpu) => Some(cpu),
            _ => None,
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        match self.execution() {
            Execution::Threads(_) => None,
            Execution::Simt(gpu) => Some(gpu),
        }
    }

    /// Sets the kernels' thread count. A GPU target has none, and is unchanged.
    pub fn with_threads(self, threads: usize) -> Target {
        match self {
            Target::Cpu(cpu) => Target::Cpu(Cpu { threads, ..cpu }),
            gpu => gpu,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
    Wasm32,
}

impl Architecture {
    /// The one that this program runs on.
    #[cfg(target_arch = "x86_64")]
    pub const HOST: Architecture = Architecture::X86_64;
    /// The one that this program runs on.
    #[cfg(target_arch = "aarch64")]
    pub const HOST: Architecture = Architecture::Aarch64;

    pub fn name(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64",
            Architecture::Aarch64 => "aarch64",
            Architecture::Wasm32 => "wasm32",
        }
    }

    pub fn triple(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64-linux-gnu",
            Architecture::Aarch64 => "aarch64-linux-gnu",
            Architecture::Wasm32 => "wasm32-unknown",
        }
    }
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
    /// WebAssembly's.
    Simd128,
}

impl Isa {
    fn name(self) -> &'static str {
        match self {
            Isa::Sse2 => "sse2",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
            Isa::Neon => "neon",
            Isa::Simd128 => "simd128",
        }
    }

    pub fn is_x86(self) -> bool {
        matches!(self, Isa::Sse2 | Isa::Avx2 | Isa::Avx512)
    }

    pub fn vector_bytes(self) -> usize {
        match self {
            Isa::Sse2 | Isa::Neon | Isa::Simd128 => 16,
            Isa::Avx2 => 32,
            Isa::Avx512 => 64,
        }
    }

    pub fn vector_registers(self) -> usize {
        match self {
            Isa::Sse2 | Isa::Avx2 => 16,
            Isa::Avx512 | Isa::Neon => 32,
            // A module may meet any processor, and on x86 V8 keeps one register for itself.
            Isa::Simd128 => 15,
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
    #[serde(default)]
    pub topology: Topology,
}

/// How the cores that run the kernels differ from each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The slowest core's speed, in hundredths of the fastest one's.
    pub slowest_core_percent: usize,
    pub memory_nodes: usize,
}

impl Default for Topology {
    fn default() -> Topology {
        Topology { slowest_core_percent: 100, memory_nodes: 1 }
    }
}

impl Cpu {
    /// The thread counts that a target string may ask for.
    pub const THREADS: RangeInclusive<usize> = 1..=4096;

    pub fn architecture(&self) -> Architecture {
        match self.isa {
            Isa::Sse2 | Isa::Avx2 | Isa::Avx512 => Architecture::X86_64,
            Isa::Neon => Architecture::Aarch64,
            Isa::Simd128 => Architecture::Wasm32,
        }
    }

    pub fn platform(&self) -> Platform {
        if self.isa == Isa::Simd128 { Platform::Wasm } else { Platform::Native }
    }

    pub fn vector_bytes(&self) -> usize {
        self.isa.vector_bytes()
    }

    pub fn vector_registers(&self) -> usize {
        self.isa.vector_registers()
    }

    /// The names of the features that are on, without their signs.
    pub(crate) fn enabled_features(&self) -> impl Iterator<Item = &str> {
        self.features.iter().filter_map(|feature| feature.strip_prefix('+'))
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.enabled_features().any(|feature| feature == name)
    }

    /// Float32 operations a second over all threads, in billions, by the nominal clock.
    pub fn peak_gigaflops(&self) -> f64 {
        let lanes = self.isa.vector_bytes() / 4;
        (2 * lanes * self.threads) as f64 * self.fma_per_cycle * self.gigahertz
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The compute capability: 72 for `sm_72`. It is 0 for a GPU of any vendor.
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

impl Gpu {
    /// From a warp to the most that any GPU allows.
    pub(crate) const THREADS_PER_BLOCK: RangeInclusive<usize> = Gpu::WARP as usize..=1024;
}

impl From<Cpu> for Target {
    fn from(cpu: Cpu) -> Target {
        Target::Cpu(cpu)
    }
}
