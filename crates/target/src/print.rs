//! Targets as text: the short form that people type, and TVM's spelled-out one.

use std::fmt;

use crate::cpus::known_features;
use crate::hardware::{Architecture, Cpu, Gpu, Target};

/// Parses back to a target with the same instructions and threads.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Cpu(cpu) => cpu.fmt(f),
            Target::Cuda(gpu) => gpu.fmt(f),
            Target::Vulkan(gpu) | Target::WebGpu(gpu) => {
                let (name, [threads, bytes]) = (self.platform().name(), gpu.portable_limits());
                write!(
                    f,
                    "{name} -max-threads-per-block={threads} -max-shared-memory-per-block={bytes}"
                )
            }
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.platform().name())?;
        self.machine_options().iter().try_for_each(|option| write!(f, " {option}"))?;
        write!(f, " -num-cores={}", self.threads)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tag().unwrap_or_else(|| format!("cuda -arch=sm_{}", self.arch)))
    }
}

impl Cpu {
    /// The options that select instructions, in TVM's alphabetical order.
    fn machine_options(&self) -> Vec<String> {
        let implied = Cpu::named(self.architecture(), &self.name).map(|cpu| cpu.features);
        let implied = implied.unwrap_or_default();
        let changed = self.features.iter().filter(|feature| !implied.contains(feature));
        let mut changed: Vec<&str> = changed.map(String::as_str).collect();
        // Turning a feature off also turns off those that need it.
        let off: Vec<&str> =
            changed.iter().filter_map(|feature| feature.strip_prefix('-')).collect();
        let follows = |name: &str| {
            known_features(self.architecture())
                .iter()
                .any(|(own, needed)| *own == name && off.contains(needed))
        };
        changed.retain(|feature| !feature.strip_prefix('-').is_some_and(follows));
        let mut options = Vec::new();
        if !changed.is_empty() {
            options.push(format!("-mattr={}", changed.join(",")));
        }
        if self.architecture() != Architecture::Wasm32 {
            options.push(format!("-mcpu={}", self.name));
        }
        if self.architecture() == Architecture::Aarch64 {
            options.push(format!("-mtriple={}", self.triple));
        }
        options
    }

    fn tvm_string(&self) -> String {
        let options = self.machine_options().join(" ");
        match self.architecture() {
            Architecture::X86_64 => format!("llvm -keys=cpu {options}"),
            Architecture::Wasm32 => {
                format!("llvm -keys=cpu -mtriple=wasm32-unknown-unknown-wasm {options}")
                    .trim_end()
                    .into()
            }
            Architecture::Aarch64 => {
                format!("llvm -keys=arm_cpu,cpu {options} -num-cores={}", self.threads)
            }
        }
    }
}

impl Target {
    /// The target as TVM writes it in a log.
    pub fn tvm_string(&self) -> String {
        match self {
            Target::Cpu(cpu) => cpu.tvm_string(),
            Target::Vulkan(gpu) | Target::WebGpu(gpu) => {
                let (name, [threads, bytes]) = (self.platform().name(), gpu.portable_limits());
                format!(
                    "{name} -keys={name},gpu -max_num_threads={threads} -max_shared_memory_per_block={bytes}"
                )
            }
            Target::Cuda(gpu) => format!(
                "cuda -keys=cuda,gpu -arch=sm_{} -max_num_threads={threads} \
                 -max_shared_memory_per_block={} -max_threads_per_block={threads} \
                 -registers_per_block={} -thread_warp_size={}",
                gpu.arch,
                gpu.shared_bytes_per_block,
                gpu.registers_per_block,
                Gpu::WARP,
                threads = gpu.threads_per_block,
            ),
        }
    }

    /// A GPU's host as TVM writes it in a log, or nothing.
    pub fn tvm_host_string(&self) -> String {
        self.gpu().and_then(|gpu| gpu.host.as_ref()).map(Cpu::tvm_string).unwrap_or_default()
    }

    /// Ansor's `HardwareParams`: cores, vector bytes, cache line, shared bytes, local bytes,
    /// threads, virtual threads and warp size.
    pub fn tvm_hardware(&self) -> [i64; 8] {
        match self {
            Target::Cpu(cpu) => [cpu.threads as i64, 64, 64, 0, 0, 0, 0, 0],
            Target::Cuda(gpu) | Target::Vulkan(gpu) | Target::WebGpu(gpu) => {
                let (shared, threads) = (gpu.shared_bytes_per_block, gpu.threads_per_block);
                [-1, 16, 64, shared as i64, i64::from(i32::MAX), threads as i64, 8, Gpu::WARP]
            }
        }
    }
}
