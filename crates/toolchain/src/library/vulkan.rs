//! The Vulkan part of a library: its SPIR-V, and its tables of buffers and launches.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use tune_codegen::Launch;
use tune_target::Gpu;

use crate::Spirv;
use crate::library::slots::Slots;
use crate::library::tables::{architecture_check, upload_table};
use crate::library::{Plan, Runtime};

const CODE_FILE: &str = "kernels.spv";

/// Runs the plan's modules through the Vulkan driver.
pub fn vulkan_runtime(plan: &Plan, gpu: &Gpu, modules: &[Spirv]) -> Result<Runtime> {
    let (mut numbers, mut code) = (BTreeMap::new(), Vec::new());
    let (mut kernels, mut launches) = (String::new(), String::new());
    for call in plan.calls() {
        let Launch::Gpu { grid: [x, y, z], .. } = call.launch else {
            unreachable!("a GPU's code has GPU launches")
        };
        let next = numbers.len();
        let number = *numbers.entry(&call.symbol).or_insert(next);
        if number == next {
            let kernel = modules[call.module].kernel(&call.symbol)?;
            writeln!(
                kernels,
                "    {{\"{}\", {}, {}, {}}},",
                kernel.name,
                code.len(),
                size_of_val(&kernel.words[..]),
                call.bytes.len()
            )?;
            code.extend(&kernel.words);
        }
        writeln!(launches, "    {{{number}, {{{x}, {y}, {z}}}}},")?;
    }
    let slots = Slots::of(plan);
    let row = |([a, b, c, d], bytes): &([usize; 4], usize)| {
        format!("    {{{{{a}, {b}, {c}, {d}}}, {bytes}}},\n")
    };
    let ([threads, shared_bytes], name) = (plan.largest_block(), &plan.name);
    let source = format!(
        "{host_check}\
         #define TUNE_INTERNAL static inline\n\
         #include \"vulkan_device.c\"\n\
         #define TUNE_SLOTS {slot_count}\n\
         #define TUNE_FIRST_SETUP_SLOT {first_setup}\n\
         #define TUNE_KERNELS {kernel_count}\n\
         #define TUNE_BLOCK_THREADS {threads}\n\
         #define TUNE_SHARED_BYTES {shared_bytes}\n\
         __asm__(\".pushsection .rodata\\n.balign 4\\n{name}_code:\\n.incbin \\\"{CODE_FILE}\\\"\\n.popsection\");\n\
         extern TUNE_HIDDEN const uint32_t tune_code[] __asm__(\"{name}_code\");\n\
         typedef size_t tune_slot_key[4];\n\
         static const struct {{ tune_slot_key key; size_t bytes; }} tune_slots[] = {{\n{slot_rows}    {{{{0}}, 0}}}};\n\
         static const struct {{ const char *name; size_t first_word, bytes; uint32_t buffers; }} tune_kernels[] = {{\n{kernels}    {{0}}}};\n\
         static const struct {{ uint32_t kernel, grid[3]; }} tune_launches[] = {{\n{launches}    {{0}}}};\n\
         {uploads}{runtime}",
        host_check =
            gpu.host.as_ref().map(|host| architecture_check("host", host)).unwrap_or_default(),
        slot_count = slots.all.len(),
        first_setup = slots.first_setup(),
        kernel_count = numbers.len(),
        slot_rows = slots.all.iter().map(row).collect::<String>(),
        uploads = upload_table(plan),
        runtime = include_str!("../../runtime/vulkan.c"),
    );
    let files = [
        (CODE_FILE, code.into_iter().flat_map(u32::to_le_bytes).collect()),
        ("vulkan_api.h", include_bytes!("../../runtime/vulkan_api.h").to_vec()),
        ("vulkan_device.h", include_bytes!("../../runtime/vulkan_device.h").to_vec()),
        ("vulkan_device.c", include_bytes!("../../runtime/vulkan_device.c").to_vec()),
    ];
    Ok(Runtime {
        source,
        files: files.map(|(name, bytes)| (name.to_owned(), bytes)).into(),
        ..Runtime::default()
    })
}
