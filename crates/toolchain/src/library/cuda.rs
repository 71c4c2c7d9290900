//! The CUDA back end of a library: its machine code, and its table of launches.

use std::fs;
use std::path::Path;

use object::{Object, ObjectSection};
use tune_codegen::Launch;
use tune_target::Gpu;

use crate::library::tables::{architecture_check, export};
use crate::library::{Backend, Plan};

/// Holds each module's CUDA C, ended by a zero byte, so that a library can run under emulation.
const SOURCE_SECTION: &str = ".tune_cuda";

/// One piece of a library's code.
#[derive(Clone, Debug)]
pub struct CudaModule {
    pub text: String,
    pub cubin: Vec<u8>,
}

/// The back end that runs the plan's modules through the CUDA driver.
pub fn cuda_backend(plan: &Plan, gpu: &Gpu, modules: Vec<CudaModule>) -> Backend {
    let name = &plan.name;
    let (mut images, mut image_list) = (String::new(), String::new());
    for module in 0..modules.len() {
        images += &format!(
            "__asm__(\".pushsection .rodata\\n.balign 64\\n{name}_image{module}:\\n\"\n        \
             \".incbin \\\"module{module}.cubin\\\"\\n.popsection\");\n\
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
         __asm__(\".pushsection {SOURCE_SECTION},\\\"a\\\"\\n.incbin \\\"sources.cu\\\"\\n.popsection\");\n\
         {images}\
         static const void *const tune_images[] = {{{image_list}NULL}};\n\
         typedef struct {{ int module; const char *symbol; unsigned grid[3], block[3]; }} tune_launch;\n\
         static const tune_launch tune_launches[] = {{\n{launches}    {{0}}}};\n\
         {runtime}",
        host_check = host_check.unwrap_or_default(),
        arch = gpu.arch,
        module_count = modules.len(),
        arguments = plan.calls().map(|call| call.buffers.len()).max().unwrap_or(0),
        launches = launch_rows(plan),
        runtime = include_str!("../../runtime/cuda.c"),
    );
    let texts: String = modules.iter().flat_map(|module| [&module.text, "\0"]).collect();
    let cubins = modules.into_iter().enumerate();
    let cubins = cubins.map(|(number, module)| (format!("module{number}.cubin"), module.cubin));
    let files = cubins.chain([("sources.cu".to_owned(), texts.into_bytes())]).collect();
    let (exports, declarations) = device_entry_points(plan);
    Backend { source, exports, declarations, files, link_flags: Vec::new() }
}

fn launch_rows(plan: &Plan) -> String {
    let list = |[x, y, z]: [u32; 3]| format!("{{{x}, {y}, {z}}}");
    let rows = plan.calls().map(|call| {
        let Launch::Gpu { grid, block, .. } = call.launch else {
            unreachable!("a GPU's code has GPU launches")
        };
        format!("    {{{}, \"{}\", {}, {}}},\n", call.module, call.symbol, list(grid), list(block))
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
    for (index, entry) in plan.entries.iter().enumerate() {
        let symbol = format!("{}_run_device", entry.interface.prefix);
        let body = format!(
            "return check_run_arguments(h, {index}, inputs, outputs) ? -1 \
             : enqueue(h->backend, {index}, inputs, outputs, stream, h->error)"
        );
        exports += &export("int", &symbol, &format!("tune_handle *h, {parameters}"), &body);
        declarations += &format!("int {symbol}({} *, {parameters});\n", plan.name);
    }
    (exports, declarations + "\n")
}

/// The CUDA C of each module of a built library.
pub fn cuda_sources(library: &Path) -> Result<Vec<String>, String> {
    let file = fs::File::open(library).map_err(|error| error.to_string())?;
    let cache = object::ReadCache::new(file);
    let elf = object::File::parse(&cache).map_err(|error| error.to_string())?;
    let section = elf.section_by_name(SOURCE_SECTION).ok_or("it is not a CUDA library")?;
    let texts = String::from_utf8_lossy(section.data().map_err(|error| error.to_string())?);
    Ok(texts.split_terminator('\0').map(str::to_owned).collect())
}
