//! The CUDA part of a library: its machine code, and its table of launches.

use tune_codegen::{Launch, dynamic_shared_bytes};
use tune_target::Gpu;

use crate::library::tables::{SOURCE_FILE, architecture_check, export, upload_table};
use crate::library::{Plan, Runtime};

/// Holds each module's CUDA C, ended by a zero byte, so that a library can run under emulation.
pub(super) const KERNELS_SECTION: &str = ".tune_cuda";
pub(super) const KERNELS_FILE: &str = "sources.cu";
/// Holds the library's own C, so that one for a board can be emulated on another architecture.
pub(super) const HOST_SECTION: &str = ".tune_host";

pub(super) fn cubin_file(module: usize) -> String {
    format!("module{module}.cubin")
}

/// Runs the plan's modules, each a text and its cubin, through the CUDA driver.
pub fn cuda_runtime(plan: &Plan, gpu: &Gpu, texts: Vec<String>, cubins: Vec<Vec<u8>>) -> Runtime {
    let name = &plan.name;
    let (mut images, mut image_list) = (String::new(), String::new());
    for module in 0..cubins.len() {
        let file = cubin_file(module);
        images += &format!(
            "__asm__(\".pushsection .rodata\\n.balign 64\\n{name}_image{module}:\\n\"\n        \
             \".incbin \\\"{file}\\\"\\n.popsection\");\n\
             extern TUNE_HIDDEN const char tune_image{module}[] __asm__(\"{name}_image{module}\");\n"
        );
        image_list += &format!("tune_image{module}, ");
    }
    let ports = plan.most(|entry| entry.interface.inputs.len().max(entry.interface.outputs.len()));
    let staging_bytes = plan.most(|entry| {
        let ports = entry.interface.inputs.iter().chain(&entry.interface.outputs);
        ports.map(|port| port.bytes().next_multiple_of(256)).sum()
    });
    let host_check = gpu.host.as_ref().map(|host| architecture_check("host", host));
    let source = format!(
        "{host_check}\
         #define TUNE_ARCH {arch}\n\
         #define TUNE_MODULES {module_count}\n\
         #define TUNE_PORTS {ports}\n\
         #define TUNE_ARGUMENTS {arguments}\n\
         #define TUNE_STAGING_BYTES ((size_t){staging_bytes})\n\
         {kernel_texts}{own_text}\
         {images}\
         static const void *const tune_images[] = {{{image_list}NULL}};\n\
         typedef struct {{ int module; const char *symbol; unsigned grid[3], block[3], shared_bytes; }} tune_launch;\n\
         static const tune_launch tune_launches[] = {{\n{launches}    {{0}}}};\n\
         {uploads}\
         {runtime}",
        kernel_texts = embedded(KERNELS_SECTION, KERNELS_FILE),
        own_text = embedded(HOST_SECTION, SOURCE_FILE),
        uploads = upload_table(plan),
        host_check = host_check.unwrap_or_default(),
        arch = gpu.arch,
        module_count = cubins.len(),
        arguments = plan.calls().map(|call| call.buffers.len()).max().unwrap_or(0),
        launches = launch_rows(plan),
        runtime = include_str!("../../runtime/cuda.c"),
    );
    let texts: String = texts.iter().flat_map(|text| [text, "\0"]).collect();
    let cubins = cubins.into_iter().enumerate().map(|(number, cubin)| (cubin_file(number), cubin));
    let files = cubins.chain([(KERNELS_FILE.to_owned(), texts.into_bytes())]).collect();
    let (exports, declarations) = device_entry_points(plan);
    Runtime { source, exports, declarations, files, link_flags: Vec::new() }
}

fn embedded(section: &str, file: &str) -> String {
    format!(r#"__asm__(".pushsection {section},\"a\"\n.incbin \"{file}\"\n.popsection");"#) + "\n"
}

fn launch_rows(plan: &Plan) -> String {
    let list = |[x, y, z]: [u32; 3]| format!("{{{x}, {y}, {z}}}");
    let rows = plan.calls().map(|call| {
        let Launch::Gpu { grid, block, shared_bytes } = call.launch else {
            unreachable!("a GPU's code has GPU launches")
        };
        let (grid, block, shared) = (list(grid), list(block), dynamic_shared_bytes(shared_bytes));
        format!("    {{{}, \"{}\", {grid}, {block}, {shared}}},\n", call.module, call.symbol)
    });
    rows.collect()
}

/// Each entry's `run_device`, and what the header says of it.
fn device_entry_points(plan: &Plan) -> (String, String) {
    let parameters = "const void *const *inputs, void *const *outputs, void *stream";
    let mut exports = String::new();
    let mut declarations = String::from(
        "/* run_device takes device pointers and a CUstream or cudaStream_t, all of the first visible\n \
         * GPU's primary context. It only enqueues work, so it can be captured in a graph. A handle's\n \
         * runs share memory: let one finish before it starts another on a different stream. */\n",
    );
    if plan.entries.iter().any(|entry| entry.flow.is_some()) {
        declarations += "/* Here run_device also waits for the stream wherever a size or a branch depends on data. */\n";
    }
    for (index, entry) in plan.entries.iter().enumerate() {
        let symbol = format!("{}_run_device", entry.interface.prefix);
        let body = format!(
            "return check_run_arguments(h, {index}, inputs, outputs) ? -1 \
             : enqueue(h->backend, {index}, inputs, outputs, &h->written, stream, h->error)"
        );
        exports += &export("int", &symbol, &format!("tune_handle *h, {parameters}"), &body);
        declarations += &format!("int {symbol}({} *, {parameters});\n", plan.name);
    }
    (exports, declarations + "\n")
}
