//! The processors that have a name, and their nominal numbers.

use crate::hardware::{Architecture, Cpu, Isa};

/// The only features that LLVM is given, each with the feature that it needs.
const X86_FEATURES: &[(&str, &str)] = &[
    ("sse3", ""),
    ("ssse3", "sse3"),
    ("sse4.1", "ssse3"),
    ("sse4.2", "sse4.1"),
    ("popcnt", ""),
    ("avx", "sse4.2"),
    ("f16c", "avx"),
    ("fma", "avx"),
    ("avx2", "avx"),
    ("bmi", ""),
    ("bmi2", ""),
    ("avxvnni", "avx2"),
    ("gfni", ""),
    ("avx512f", "avx2"),
    ("avx512cd", "avx512f"),
    ("avx512bw", "avx512f"),
    ("avx512dq", "avx512f"),
    ("avx512vl", "avx512f"),
    ("avx512vnni", "avx512f"),
    ("avx512vbmi", "avx512bw"),
    ("avx512vbmi2", "avx512bw"),
    ("avx512bf16", "avx512bw"),
    ("avx512fp16", "avx512bw"),
];
const ARM_FEATURES: &[(&str, &str)] = &[
    ("neon", ""),
    ("fullfp16", "neon"),
    ("dotprod", "neon"),
    ("i8mm", "neon"),
    ("sve", "fullfp16"),
    ("sve2", "sve"),
];
const WASM_FEATURES: &[(&str, &str)] = &[("simd128", ""), ("relaxed-simd", "simd128")];

pub(crate) fn known_features(
    architecture: Architecture,
) -> &'static [(&'static str, &'static str)] {
    match architecture {
        Architecture::X86_64 => X86_FEATURES,
        Architecture::Aarch64 => ARM_FEATURES,
        Architecture::Wasm32 => WASM_FEATURES,
    }
}

const V2: &str = "sse3 ssse3 sse4.1 sse4.2 popcnt";
const V3: &str = "avx f16c fma avx2 bmi bmi2";
const V4: &str = "avx512f avx512cd avx512bw avx512dq avx512vl";
const ICE_LAKE: &str = "avx512vnni avx512vbmi avx512vbmi2 gfni";
const ARM_8_2: &str = "neon fullfp16 dotprod";

pub(crate) struct Processor {
    /// LLVM's name, then other spellings.
    names: &'static [&'static str],
    features: &'static [&'static str],
    cores: usize,
    fma_per_cycle: f64,
    gigahertz: f64,
    /// L1 and L2 for a core, and L3 for all.
    cache_kibibytes: [usize; 3],
}

const fn processor(
    names: &'static [&'static str],
    features: &'static [&'static str],
    cores: usize,
    fma_per_cycle: f64,
    gigahertz: f64,
    cache_kibibytes: [usize; 3],
) -> Processor {
    Processor { names, features, cores, fma_per_cycle, gigahertz, cache_kibibytes }
}

#[rustfmt::skip]
const X86: &[Processor] = &[
    processor(&["x86-64", "generic"], &[], 4, 1.0, 2.5, [32, 256, 8192]),
    processor(&["x86-64-v2"], &[V2], 4, 1.0, 2.5, [32, 256, 8192]),
    processor(&["x86-64-v3"], &[V2, V3], 4, 2.0, 3.0, [32, 256, 8192]),
    processor(&["x86-64-v4"], &[V2, V3, V4], 4, 2.0, 2.5, [32, 1024, 32768]),
    processor(&["nehalem", "corei7"], &[V2], 4, 1.0, 2.7, [32, 256, 8192]),
    processor(&["sandybridge", "corei7-avx"], &[V2, "avx"], 4, 1.0, 3.0, [32, 256, 8192]),
    processor(&["ivybridge", "core-avx-i"], &[V2, "avx f16c"], 4, 1.0, 3.0, [32, 256, 8192]),
    processor(&["core-avx2"], &[V2, V3], 4, 2.0, 3.0, [32, 256, 8192]),
    processor(&["haswell"], &[V2, V3], 4, 2.0, 3.0, [32, 256, 8192]),
    processor(&["broadwell"], &[V2, V3], 4, 2.0, 3.0, [32, 256, 8192]),
    processor(&["skylake"], &[V2, V3], 4, 2.0, 3.5, [32, 256, 8192]),
    processor(&["alderlake", "raptorlake"], &[V2, V3, "avxvnni gfni"], 8, 2.0, 4.0, [48, 1280, 24576]),
    processor(&["skylake-avx512", "skx"], &[V2, V3, V4], 8, 2.0, 2.5, [32, 1024, 32768]),
    processor(&["cascadelake"], &[V2, V3, V4, "avx512vnni"], 8, 2.0, 2.5, [32, 1024, 32768]),
    processor(&["cooperlake"], &[V2, V3, V4, "avx512vnni avx512bf16"], 8, 2.0, 2.5, [32, 1024, 32768]),
    processor(&["icelake-client"], &[V2, V3, V4, ICE_LAKE], 4, 1.0, 3.0, [48, 512, 8192]),
    processor(&["tigerlake"], &[V2, V3, V4, ICE_LAKE], 4, 1.0, 3.5, [48, 1280, 12288]),
    processor(&["rocketlake"], &[V2, V3, V4, ICE_LAKE], 8, 1.0, 4.0, [48, 512, 16384]),
    processor(&["icelake-server"], &[V2, V3, V4, ICE_LAKE], 8, 2.0, 2.8, [48, 1280, 49152]),
    processor(&["sapphirerapids", "emeraldrapids", "graniterapids"], &[V2, V3, V4, ICE_LAKE, "avxvnni avx512fp16 avx512bf16"], 8, 2.0, 2.8, [48, 2048, 61440]),
    processor(&["znver1"], &[V2, V3], 8, 1.0, 3.0, [32, 512, 8192]),
    processor(&["znver2"], &[V2, V3], 8, 2.0, 3.3, [32, 512, 16384]),
    processor(&["znver3"], &[V2, V3], 8, 2.0, 3.5, [32, 512, 32768]),
    // Zen 4 runs a 512-bit instruction as two halves.
    processor(&["znver4"], &[V2, V3, V4, ICE_LAKE, "avx512bf16"], 8, 1.0, 3.7, [32, 1024, 32768]),
    processor(&["znver5"], &[V2, V3, V4, ICE_LAKE, "avxvnni avx512bf16"], 8, 2.0, 4.0, [48, 1024, 32768]),
];

#[rustfmt::skip]
const ARM: &[Processor] = &[
    processor(&["generic"], &["neon"], 4, 2.0, 2.0, [32, 256, 2048]),
    processor(&["cortex-a53"], &["neon"], 4, 1.0, 1.4, [32, 128, 512]),
    processor(&["cortex-a55"], &[ARM_8_2], 4, 1.0, 1.8, [32, 128, 1024]),
    processor(&["cortex-a57"], &["neon"], 4, 1.0, 1.4, [32, 512, 2048]),
    processor(&["cortex-a72"], &["neon"], 4, 1.0, 1.5, [32, 256, 1024]),
    processor(&["cortex-a76"], &[ARM_8_2], 4, 2.0, 2.4, [64, 512, 2048]),
    processor(&["cortex-a78", "cortex-a78ae"], &[ARM_8_2], 12, 2.0, 2.2, [64, 256, 6144]),
    // Each pair of cores shares 2 MiB of L2.
    processor(&["carmel"], &["neon fullfp16"], 8, 2.0, 2.265, [64, 1024, 4096]),
    processor(&["neoverse-n1"], &[ARM_8_2], 8, 2.0, 2.5, [64, 1024, 32768]),
    processor(&["neoverse-n2"], &[ARM_8_2, "i8mm sve sve2"], 8, 2.0, 3.0, [64, 1024, 32768]),
    processor(&["neoverse-v1"], &[ARM_8_2, "i8mm sve"], 8, 4.0, 2.6, [64, 1024, 32768]),
    processor(&["neoverse-v2"], &[ARM_8_2, "i8mm sve sve2"], 8, 4.0, 2.8, [64, 1024, 32768]),
];

/// One thread, since a page gets more only if it is cross-origin isolated.
const WASM: &[Processor] = &[processor(&["generic"], &["simd128"], 1, 1.5, 3.0, [32, 512, 8192])];

fn processors(architecture: Architecture) -> &'static [Processor] {
    match architecture {
        Architecture::X86_64 => X86,
        Architecture::Aarch64 => ARM,
        Architecture::Wasm32 => WASM,
    }
}

/// The values that `-mcpu` takes.
pub fn cpu_names(architecture: Architecture) -> impl Iterator<Item = &'static str> {
    processors(architecture).iter().flat_map(|processor| processor.names).copied()
}

impl Cpu {
    /// The processor that LLVM calls `name`, with a typical core count, clock and caches.
    pub fn named(architecture: Architecture, name: &str) -> Option<Cpu> {
        let found = processors(architecture).iter().find(|known| known.names.contains(&name))?;
        let features = found.features.iter().flat_map(|group| group.split(' '));
        let mut cpu = Cpu {
            triple: architecture.triple().into(),
            name: found.names[0].into(),
            features: features.map(|feature| format!("+{feature}")).collect(),
            isa: match architecture {
                Architecture::X86_64 => Isa::Sse2,
                Architecture::Aarch64 => Isa::Neon,
                Architecture::Wasm32 => Isa::Simd128,
            },
            dot_product: false,
            threads: found.cores,
            fma_per_cycle: found.fma_per_cycle,
            gigahertz: found.gigahertz,
            l1_bytes: found.cache_kibibytes[0] << 10,
            l2_bytes: found.cache_kibibytes[1] << 10,
            l3_bytes: found.cache_kibibytes[2] << 10,
            topology: Default::default(),
        };
        cpu.derive_isa();
        Some(cpu)
    }

    pub(crate) fn generic(architecture: Architecture) -> Cpu {
        Cpu::named(architecture, "generic").expect("every table has a generic processor")
    }

    /// The first release did not know of bfloat16, and so its logs leave that feature out.
    pub(crate) fn add_unlisted_features(&mut self) {
        const FEATURE: &str = "avx512bf16";
        let is_implied = Cpu::named(self.architecture(), &self.name)
            .is_some_and(|named| named.has_feature(FEATURE));
        let is_listed = self.features.iter().any(|feature| feature.ends_with(FEATURE));
        if is_implied && !is_listed && self.isa == Isa::Avx512 {
            self.features.push(format!("+{FEATURE}"));
        }
    }

    /// Turns a feature on along with those that it needs, or off along with those that need it.
    pub(crate) fn set_feature(&mut self, name: &str, enabled: bool) {
        if self.has_feature(name) == enabled {
            return;
        }
        self.features.retain(|feature| &feature[1..] != name);
        self.features.push(format!("{}{name}", if enabled { '+' } else { '-' }));
        for &(feature, needed) in known_features(self.architecture()) {
            if enabled && feature == name && !needed.is_empty() {
                self.set_feature(needed, true);
            } else if !enabled && needed == name {
                self.set_feature(feature, false);
            }
        }
        self.derive_isa();
    }

    fn derive_isa(&mut self) {
        let has_all = |names: &str| names.split(' ').all(|name| self.has_feature(name));
        (self.isa, self.dot_product) = match self.architecture() {
            Architecture::Aarch64 => (Isa::Neon, has_all("dotprod")),
            Architecture::Wasm32 => (Isa::Simd128, false),
            Architecture::X86_64 if has_all("avx512f avx512bw avx512dq avx512vl") => {
                (Isa::Avx512, has_all("avx512vnni"))
            }
            Architecture::X86_64 if has_all("avx2 fma f16c") => (Isa::Avx2, has_all("avxvnni")),
            Architecture::X86_64 => (Isa::Sse2, false),
        };
    }
}
