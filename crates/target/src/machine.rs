//! What a machine has, read from the machine itself, and whether a target fits it.

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::cores::{CPUS, first_online, topology, usable_cores};
use crate::cpus::known_features;
use crate::error::TargetError;
use crate::hardware::{Architecture, Cpu, Gpu, Target};
use crate::linux::{field, read};

/// The hardware of a measuring device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: Cpu,
    pub gpu: Option<Gpu>,
}

impl Machine {
    /// This machine's processor. Only a worker looks for a GPU.
    pub fn host() -> Machine {
        Machine { cpu: Cpu::host(), gpu: None }
    }

    /// Whether code for `target` runs here.
    pub fn check(&self, target: &Target) -> Result<(), TargetError> {
        let difference = match (target, &self.gpu) {
            (Target::Cpu(wanted), _) => self.cpu.difference(wanted),
            (Target::Cuda(_), None) => Some("no CUDA GPU".into()),
            (Target::Vulkan(wanted) | Target::WebGpu(wanted), gpu) => {
                match gpu.as_ref().filter(|it| it.is_portable()) {
                    None => Some("no Vulkan device".into()),
                    Some(gpu) => {
                        let ([threads, bytes], wanted) =
                            (gpu.portable_limits(), wanted.portable_limits());
                        let shared = format!("{bytes} bytes of shared memory");
                        (threads < wanted[0] || bytes < wanted[1])
                            .then(|| format!("blocks of up to {threads} threads and {shared}"))
                    }
                }
            }
            (Target::Cuda(wanted), Some(gpu)) => (wanted.arch != gpu.arch).then(|| {
                let Gpu { arch, multiprocessors, .. } = gpu;
                format!("an sm_{arch} GPU of {multiprocessors} SMs, not sm_{}", wanted.arch)
            }),
        };
        difference.map_or(Ok(()), |device| {
            Err(TargetError::WrongDevice { target: target.to_string(), device })
        })
    }
}

impl Cpu {
    /// The processor that this program runs on, with a thread for each core that it may use.
    pub fn host() -> Cpu {
        static HOST: LazyLock<Cpu> = LazyLock::new(detect);
        HOST.clone()
    }

    /// The processor's own name for itself, such as `AMD EPYC 9654`.
    pub fn host_model() -> String {
        let cpuinfo = read("/proc/cpuinfo");
        match (Architecture::HOST, field(&cpuinfo, "model name")) {
            (Architecture::X86_64, Some(model)) => model.into(),
            _ => Cpu::host().name,
        }
    }

    fn difference(&self, wanted: &Cpu) -> Option<String> {
        let own = format!("an {} CPU ({})", self.architecture().name(), self.name);
        if self.architecture() != wanted.architecture() {
            return Some(own);
        }
        let lacks = |name: &&str| !self.has_feature(name);
        let missing: Vec<&str> = wanted.enabled_features().filter(lacks).collect();
        (!missing.is_empty()).then(|| format!("{own} without {}", missing.join(", ")))
    }
}

fn detect() -> Cpu {
    let name = match Architecture::HOST {
        Architecture::X86_64 => x86_name(&read("/proc/cpuinfo")),
        _ => arm_name(&read("/proc/cpuinfo")),
    };
    let mut cpu = Cpu::named(Architecture::HOST, name).expect("detected names are in the table");
    // A hypervisor may hide what the name implies.
    for (feature, _) in known_features(Architecture::HOST) {
        cpu.set_feature(feature, host_has(feature));
    }
    (cpu.threads, cpu.topology) = (usable_cores(), topology());
    let first = first_online(Path::new(CPUS));
    if let Ok(kilohertz) = read(first.join("cpufreq/cpuinfo_max_freq")).parse::<f64>() {
        cpu.gigahertz = kilohertz / 1e6;
    }
    for index in 0..5 {
        let property = |name: &str| read(first.join(format!("cache/index{index}/{name}")));
        let Ok(kibibytes @ 1..) = property("size").trim_end_matches('K').parse::<usize>() else {
            continue;
        };
        match (property("level").as_str(), property("type").as_str()) {
            (_, "Instruction") => {}
            ("1", _) => cpu.l1_bytes = kibibytes << 10,
            // Arm cores often share L2, and the table has a core's part of it.
            ("2", _) if Architecture::HOST == Architecture::X86_64 => {
                cpu.l2_bytes = kibibytes << 10
            }
            ("3", _) => cpu.l3_bytes = kibibytes << 10,
            _ => {}
        }
    }
    cpu
}

fn arm_name(cpuinfo: &str) -> &'static str {
    let text = |name| field(cpuinfo, name).unwrap_or_default();
    match (text("CPU implementer"), text("CPU part")) {
        ("0x4e", "0x004") => "carmel",
        ("0x41", "0xd03") => "cortex-a53",
        ("0x41", "0xd05") => "cortex-a55",
        ("0x41", "0xd07") => "cortex-a57",
        ("0x41", "0xd08") => "cortex-a72",
        ("0x41", "0xd0b") => "cortex-a76",
        ("0x41", "0xd0c") => "neoverse-n1",
        ("0x41", "0xd40") => "neoverse-v1",
        ("0x41", "0xd41" | "0xd42") => "cortex-a78",
        ("0x41", "0xd49") => "neoverse-n2",
        ("0x41", "0xd4f") => "neoverse-v2",
        _ => "generic",
    }
}

fn x86_name(cpuinfo: &str) -> &'static str {
    let text = |name| field(cpuinfo, name).unwrap_or_default();
    let number = |name| text(name).parse::<u32>().unwrap_or(0);
    let has = |flag: &str| text("flags").split(' ').any(|listed| listed == flag);
    match (text("vendor_id"), number("cpu family"), number("model")) {
        ("AuthenticAMD", 23, ..0x30) => "znver1",
        ("AuthenticAMD", 23, _) => "znver2",
        ("AuthenticAMD", 25, _) if has("avx512f") => "znver4",
        ("AuthenticAMD", 25, _) => "znver3",
        ("AuthenticAMD", 26.., _) => "znver5",
        ("GenuineIntel", 6, 0x55) if has("avx512_vnni") => "cascadelake",
        ("GenuineIntel", 6, 0x55) => "skylake-avx512",
        ("GenuineIntel", 6, 0x6a | 0x6c) => "icelake-server",
        ("GenuineIntel", 6, 0x7d | 0x7e) => "icelake-client",
        ("GenuineIntel", 6, 0x8c | 0x8d) => "tigerlake",
        ("GenuineIntel", 6, 0xa7) => "rocketlake",
        ("GenuineIntel", ..) if has("avx512_fp16") => "sapphirerapids",
        _ if has("avx512f") => "x86-64-v4",
        ("GenuineIntel", ..) if has("avx_vnni") => "alderlake",
        _ if has("avx2") => "x86-64-v3",
        _ => "x86-64",
    }
}

/// The standard library's detection takes only literals, and spells a few features its own way.
macro_rules! detected {
    ($detect:ident, $feature:expr, $($llvm:literal => $rust:tt,)* ; $($same:tt)*) => {
        match $feature {
            $($llvm => std::arch::$detect!($rust),)*
            $($same => std::arch::$detect!($same),)*
            _ => false,
        }
    };
}

#[cfg(target_arch = "x86_64")]
fn host_has(feature: &str) -> bool {
    detected!(is_x86_feature_detected, feature, "bmi" => "bmi1",;
        "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "avx" "f16c" "fma" "avx2" "bmi2" "avxvnni" "gfni"
        "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512vnni" "avx512vbmi"
        "avx512vbmi2" "avx512bf16" "avx512fp16")
}

#[cfg(target_arch = "aarch64")]
fn host_has(feature: &str) -> bool {
    detected!(is_aarch64_feature_detected, feature, "fullfp16" => "fp16",;
        "neon" "dotprod" "i8mm" "sve" "sve2")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_processors_from_cpuinfo() {
        let x86 = |vendor: &str, family: u32, model: u32, flags: &str| {
            let text = format!(
                "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
                 model name\t: Some CPU\nflags\t\t: {flags}\n"
            );
            let name = x86_name(&text);
            (name, Cpu::named(Architecture::X86_64, name).unwrap().fma_per_cycle)
        };
        assert_eq!(x86("AuthenticAMD", 25, 17, "avx2 avx512f"), ("znver4", 1.0));
        assert_eq!(x86("AuthenticAMD", 25, 1, "avx2"), ("znver3", 2.0));
        assert_eq!(x86("AuthenticAMD", 26, 2, "avx2 avx512f"), ("znver5", 2.0));
        assert_eq!(x86("GenuineIntel", 6, 85, "avx512f avx512_vnni"), ("cascadelake", 2.0));
        assert_eq!(x86("Other", 1, 1, "avx2"), ("x86-64-v3", 2.0));
        let xavier = "CPU implementer\t: 0x4e\nCPU part\t: 0x004\n";
        assert_eq!(arm_name(xavier), "carmel");
    }
}
