//! The CPU's part of a library: its table of kernels, and the features that they need.

use std::collections::BTreeSet;

use tune_codegen::Launch;
use tune_target::{Architecture, Cpu};

use crate::library::tables::architecture_check;
use crate::library::{Plan, Runtime};

/// A feature that LLVM may use in a kernel, with the word and the bit that report it.
type Feature = (&'static str, u8, u8);

/// The words are CPUID's 1:ECX, 7:EBX, 7:ECX, 7:EDX and 7.1:EAX.
const X86_FEATURES: &[Feature] = &[
    ("sse3", 0, 0),
    ("ssse3", 0, 9),
    ("sse4.1", 0, 19),
    ("sse4.2", 0, 20),
    ("avx", 0, 28),
    ("avx2", 1, 5),
    ("fma", 0, 12),
    ("f16c", 0, 29),
    ("popcnt", 0, 23),
    ("bmi", 1, 3),
    ("bmi2", 1, 8),
    ("avx512f", 1, 16),
    ("avx512dq", 1, 17),
    ("avx512cd", 1, 28),
    ("avx512bw", 1, 30),
    ("avx512vl", 1, 31),
    ("avx512vbmi", 2, 1),
    ("avx512vbmi2", 2, 6),
    ("gfni", 2, 8),
    ("avx512vnni", 2, 11),
    ("avx512fp16", 3, 23),
    ("avxvnni", 4, 4),
    ("avx512bf16", 4, 5),
];

/// The words are Linux's `AT_HWCAP` and `AT_HWCAP2`.
const ARM_FEATURES: &[Feature] = &[
    ("neon", 0, 1),
    ("fullfp16", 0, 10),
    ("dotprod", 0, 20),
    ("sve", 0, 22),
    ("sve2", 1, 1),
    ("i8mm", 1, 13),
];

fn required_features(cpu: &Cpu) -> impl Iterator<Item = &'static Feature> {
    let known = match cpu.architecture() {
        Architecture::X86_64 => X86_FEATURES,
        Architecture::Aarch64 => ARM_FEATURES,
        Architecture::Wasm32 => &[],
    };
    known.iter().filter(|(name, ..)| cpu.has_feature(name))
}

/// Runs `objects`, the plan's modules, on the runtime's thread pool.
pub fn cpu_runtime(plan: &Plan, cpu: &Cpu, objects: Vec<Vec<u8>>) -> Runtime {
    let symbols: BTreeSet<&str> = plan.calls().map(|call| call.symbol.as_str()).collect();
    let kernels: String =
        symbols.iter().map(|symbol| format!("TUNE_HIDDEN tune_kernel {symbol};\n")).collect();
    let (mut launches, mut most_scratch) = (String::new(), 0);
    for call in plan.calls() {
        let Launch::Cpu { items, scratch_bytes } = call.launch else {
            unreachable!("a CPU's code has CPU launches")
        };
        launches += &format!("    {{{}, NULL, {items}}},\n", call.symbol);
        most_scratch = most_scratch.max(scratch_bytes);
    }
    let features: String = required_features(cpu)
        .map(|(name, word, bit)| format!("{{\"{name}\", {word}, {bit}}}, "))
        .collect();
    let inputs = plan.most(|entry| entry.interface.inputs.len());
    let staging_bytes = plan.most(|entry| {
        entry.interface.inputs.iter().map(|port| port.bytes().next_multiple_of(64)).sum()
    });
    let source = format!(
        "{check}\
         #define TUNE_INTERNAL static\n\
         #include \"runtime.c\"\n\
         #define TUNE_THREADS {threads}\n\
         #define TUNE_INPUTS {inputs}\n\
         #define TUNE_SCRATCH_BYTES ((size_t){most_scratch})\n\
         #define TUNE_STAGING_BYTES ((size_t){staging_bytes})\n\
         typedef struct {{ const char *name; int word, bit; }} tune_feature;\n\
         static const tune_feature tune_features[] = {{{features}{{NULL, 0, 0}}}};\n\
         {kernels}\
         static const tune_call tune_launches[] = {{\n{launches}    {{NULL, NULL, 0}}}};\n\
         {}",
        include_str!("../../runtime/cpu.c"),
        check = architecture_check("target", cpu),
        threads = cpu.threads,
    );
    let runtime = [
        ("runtime.h".to_owned(), include_bytes!("../../runtime/runtime.h").to_vec()),
        ("runtime.c".to_owned(), include_bytes!("../../runtime/runtime.c").to_vec()),
    ];
    let name = |(module, object)| (format!("module{module}.o"), object);
    let files = objects.into_iter().enumerate().map(name).chain(runtime).collect();
    Runtime { source, files, link_flags: vec!["-lm".into()], ..Runtime::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_feature_of_every_processor_is_checked() {
        for architecture in [Architecture::X86_64, Architecture::Aarch64] {
            for name in tune_target::cpu_names(architecture) {
                let cpu = Cpu::named(architecture, name).unwrap();
                assert_eq!(required_features(&cpu).count(), cpu.features.len(), "{name}");
            }
        }
    }
}
