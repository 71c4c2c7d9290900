//! Checks the machine code of default CUDA kernels, with NVRTC and nvdisasm and no GPU:
//! `cargo bench --bench machine_code [-- INPUT... TAG...]`. It fails if a kernel breaks a rule.

mod sass;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use rayon::prelude::*;
use tune_codegen::Launch;
use tune_cost::{Conditions, GpuConstants, describe};
use tune_driver::{Compiler, CompilerOptions, HARMLESS_SPILL_BYTES, Scheduled, conditions};
use tune_files::{InputOptions, load_inputs};
use tune_fleet::{Compilers, DeviceOptions};
use tune_ir::WeightedTask;
use tune_schedule::Formula;
use tune_search::default_schedules;
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::repository;
use tune_toolchain::{KernelSass, disassemble};

use self::sass::{Findings, MainLoop};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const FLOAT32_INPUTS: [&str; 3] = [
    "benches/operators.tasks",
    "benches/machine_code/resnet50.tasks",
    "benches/machine_code/mobilenet_v2.tasks",
];
const XAVIER: &str = "nvidia/jetson-agx-xavier";
const V100: &str = "nvidia/nvidia-v100";
const H100: &str = "nvidia/nvidia-h100";
const ORIN: &str = "nvidia/jetson-agx-orin";
const TAGS: &[&str] = &[XAVIER, V100, H100];

/// Each with the GPUs whose Tensor Cores take its type.
const NARROW_INPUTS: [(&str, &[&str]); 3] = [
    ("benches/machine_code/resnet50_float16.tasks", &[XAVIER, V100, H100, ORIN]),
    ("benches/machine_code/bert_base_float16.tasks", &[XAVIER, V100, H100, ORIN]),
    ("benches/machine_code/resnet50_int8.tasks", &[XAVIER, H100, ORIN]),
];

/// Of a narrow network's operations.
const LEAST_TENSOR_CORE_SHARE: f64 = 0.9;
const LATEST_PREFETCH: f64 = 0.25;
/// In a step on Tensor Cores. Taking a tile apart needs more, and waits for its prefetch.
const MOST_PERMUTES: usize = 8;
/// Of multiply-adds in any main loop, and in one with this much work for each SM. A
/// smaller task needs smaller tiles to fill the device.
const LEAST_MULTIPLY_SHARE: f64 = 0.5;
const LEAST_MULTIPLY_SHARE_IF_LARGE: f64 = 0.7;
const LARGE_FLOPS: f64 = 5e6;
/// A kernel with this many threads for each SM could spare half of them to load in vectors, if its
/// task moves this many bytes for each.
const SPARE_THREADS: usize = 128;
const BYTES_WORTH_VECTORS: usize = 8 << 10;
/// Of the bytes that a kernel loads, as a mean over an input's kernels.
const LEAST_MEAN_VECTOR_SHARE: f64 = 0.75;

struct Kernel {
    findings: Findings,
    threads: usize,
}

struct Program {
    name: String,
    weight: f64,
    flops: f64,
    /// Those of its sums of products that Tensor Cores compute.
    tensor_core_flops: f64,
    bytes: usize,
    spilled_bytes: usize,
    gathers_constant: bool,
    kernels: Vec<Kernel>,
}

impl Program {
    /// Compiles the tasks' default schedules.
    fn all(
        tasks: &[WeightedTask],
        compiler: &Compiler,
        conditions: Conditions,
    ) -> Outcome<Vec<Program>> {
        let target = compiler.target();
        let compile = |(number, task): (usize, &WeightedTask)| {
            let name = format!("task {number} ({})", task.task.name);
            let space = Space::new(task.task.clone(), target, SpaceKind::Full);
            let default = compiler.first_sound(default_schedules(&space, conditions), "kernel");
            Ok((default.map_err(|cause| format!("{name}: {cause}"))?, name))
        };
        let compiled: Vec<_> = tasks.par_iter().enumerate().map(compile).collect::<Outcome<_>>()?;
        let cubins: Vec<&[u8]> = compiled.iter().map(|it| &it.0.code.program.code[..]).collect();
        let arch = target.gpu().ok_or("not a GPU")?.arch;
        let shares = cubins.par_chunks(cubins.len().div_ceil(rayon::current_num_threads()).max(1));
        let listings: Vec<_> =
            shares.map(|share| disassemble(share, arch)).collect::<Result<_, _>>()?;
        let each = tasks.iter().zip(compiled).zip(listings.into_iter().flatten());
        each.map(|((task, compiled), listings)| {
            Program::of(task, compiled, &listings, target, conditions)
        })
        .collect()
    }

    fn of(
        WeightedTask { task, weight, .. }: &WeightedTask,
        (Scheduled { state, code, .. }, name): (Scheduled, String),
        listings: &[KernelSass],
        target: &Target,
        conditions: Conditions,
    ) -> Outcome<Program> {
        let kernels = code.program.manifest.run.iter().map(|call| {
            let Launch::Gpu { grid, block, .. } = call.launch else { return None };
            let listing = listings.iter().find(|listing| listing.symbol == call.symbol)?;
            let threads = grid.iter().chain(&block).map(|extent| *extent as usize).product();
            Some(Kernel { findings: sass::examine(listing), threads })
        });
        let kernels: Vec<Kernel> = kernels.collect::<Option<_>>().ok_or("a kernel has no SASS")?;
        let sums =
            state.order().iter().map(|key| state.stage(*key)).filter(|it| it.dot_product.is_some());
        let flops =
            |it: &Formula| 2.0 * it.axes.iter().map(|axis| axis.extent as f64).product::<f64>();
        let mut products: Vec<f64> = sums.filter_map(|stage| stage.formula().map(flops)).collect();
        // Each has a kernel. If some kernel lacks the instructions, it counts as that of the largest.
        products.sort_by(f64::total_cmp);
        products.truncate(kernels.iter().filter(|it| it.findings.uses_tensor_cores).count());
        Ok(Program {
            weight: *weight as f64,
            flops: task.flops(),
            tensor_core_flops: products.iter().sum(),
            bytes: task.arguments().iter().map(|id| task.tensor(*id).bytes()).sum(),
            spilled_bytes: code.spilled_bytes,
            gathers_constant: describe(&state, target, conditions, &GpuConstants::default())
                .gathers_constant,
            kernels,
            name,
        })
    }

    fn main_loops(&self) -> impl Iterator<Item = &MainLoop> {
        self.kernels.iter().filter_map(|kernel| kernel.findings.main_loop.as_ref())
    }

    /// What no default kernel may do.
    fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        if self.spilled_bytes > HARMLESS_SPILL_BYTES {
            faults.push(format!("spills {} bytes", self.spilled_bytes));
        }
        let by_warps = self.kernels.iter().filter(|it| it.findings.uses_tensor_cores);
        let permutes = by_warps.filter_map(|it| Some(it.findings.main_loop.as_ref()?.permutes));
        if let Some(count) = permutes.max().filter(|count| *count > MOST_PERMUTES) {
            faults.push(format!("repacks narrow numbers with {count} instructions in each step"));
        }
        if self.gathers_constant {
            faults.push("gathers a constant".into());
        }
        for late in self.main_loops().filter(|it| it.prefetch_position > LATEST_PREFETCH) {
            faults.push(format!(
                "prefetches after {} of its multiplies",
                percent(late.prefetch_position)
            ));
        }
        faults
    }

    /// What awkward shapes can force, such as rows of 49. The usual float32 inputs have none.
    fn weaknesses(&self, multiprocessors: usize) -> Vec<String> {
        let mut found = Vec::new();
        let is_large =
            self.flops >= LARGE_FLOPS * (multiprocessors * self.main_loops().count()) as f64;
        let least = if is_large { LEAST_MULTIPLY_SHARE_IF_LARGE } else { LEAST_MULTIPLY_SHARE };
        // One instruction of a Tensor Core takes as long as several others.
        let least = if self.tensor_core_flops > 0.0 { 0.0 } else { least };
        for thin in self.main_loops().filter(|it| it.multiply_share < least) {
            found.push(format!("multiplies in {} of its main loop", percent(thin.multiply_share)));
        }
        for (number, Kernel { findings, threads }) in self.kernels.iter().enumerate() {
            let is_scalar = findings.loaded_bytes > 0 && findings.vector_bytes == 0;
            let is_large = *threads >= SPARE_THREADS * multiprocessors
                && self.bytes >= BYTES_WORTH_VECTORS * multiprocessors;
            if is_scalar && is_large {
                found.push(format!("has no vector load in kernel {number}, of {threads} threads"));
            }
        }
        found
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn weighted_mean(values: impl Iterator<Item = (f64, f64)>) -> f64 {
    let add =
        |(sum, weights), (value, weight): (f64, f64)| (sum + value * weight, weights + weight);
    let (sum, weights) = values.fold((0.0, 0.0), add);
    sum / weights
}

/// Prints a row of the table, and returns the faults and the weaknesses.
fn report(
    title: &str,
    programs: &[Program],
    multiprocessors: usize,
    is_narrow: bool,
) -> [Vec<String>; 2] {
    let tensor_core_share = weighted_mean(
        programs.iter().map(|it| (it.tensor_core_flops / it.flops.max(1.0), it.weight * it.flops)),
    );
    let loops = || programs.iter().flat_map(|it| it.main_loops().map(|each| (each, it.flops)));
    let kernels = || programs.iter().flat_map(|program| &program.kernels);
    let multiply_share = weighted_mean(loops().map(|(it, flops)| (it.multiply_share, flops)));
    let loads = kernels().map(|it| &it.findings).filter(|it| it.loaded_bytes > 0);
    let vector_share =
        weighted_mean(loads.map(|it| (it.vector_bytes as f64 / it.loaded_bytes as f64, 1.0)));
    println!(
        "| {title} | {} | {} | {} | {} | {} | {} | {} |",
        kernels().count(),
        programs.iter().map(|program| program.spilled_bytes).max().unwrap_or(0),
        percent(multiply_share),
        percent(loops().map(|(it, _)| it.multiply_share).fold(1.0, f64::min)),
        percent(vector_share),
        percent(loops().map(|(it, _)| it.prefetch_position).fold(0.0, f64::max)),
        percent(tensor_core_share),
    );
    let each = |find: &dyn Fn(&Program) -> Vec<String>| -> Vec<String> {
        let named = |it: &Program| {
            find(it).iter().map(|what| format!("{title}: {} {what}", it.name)).collect::<Vec<_>>()
        };
        programs.iter().flat_map(named).collect()
    };
    let mut weaknesses = each(&|it| it.weaknesses(multiprocessors));
    if vector_share < LEAST_MEAN_VECTOR_SHARE {
        weaknesses.push(format!(
            "{title}: vectors are only {} of what kernels load",
            percent(vector_share)
        ));
    }
    let mut faults = each(&Program::faults);
    if is_narrow && tensor_core_share < LEAST_TENSOR_CORE_SHARE {
        faults.push(format!("{title}: only {} is on Tensor Cores", percent(tensor_core_share)));
    }
    [faults, weaknesses]
}

fn main() -> Outcome<ExitCode> {
    let words = std::env::args().skip(1).filter(|word| word != "--bench");
    let (tags, inputs): (Vec<String>, Vec<String>) =
        words.partition(|it| it.starts_with("nvidia/"));

    let is_usual = inputs.is_empty();
    let inputs: Vec<PathBuf> = match is_usual {
        true => {
            FLOAT32_INPUTS.into_iter().chain(NARROW_INPUTS.map(|it| it.0)).map(repository).collect()
        }
        false => inputs.iter().map(PathBuf::from).collect(),
    };
    let links =
        DeviceOptions { local_worker: env!("CARGO_BIN_EXE_tune").into(), ..Default::default() };
    let workers = Some(Arc::new(Compilers { local: None, others: Vec::new(), links }) as _);
    let options = CompilerOptions { workers, ..CompilerOptions::default() };

    println!(
        "| Input | GPU | Kernels | Most bytes spilled | Multiply-adds in main loops | Lowest | Loaded in vectors | Latest prefetch | On Tensor Cores |"
    );
    println!("{}|", "|---".repeat(9));
    let (mut faults, mut notes) = (Vec::new(), Vec::new());
    for input in &inputs {
        let loaded = load_inputs(std::slice::from_ref(input), &InputOptions::default())?;
        let tasks = &loaded.workload.tasks;
        let narrow = NARROW_INPUTS.iter().find(|it| input.ends_with(it.0));
        let (is_narrow, usual_tags) = (narrow.is_some(), narrow.map_or(TAGS, |it| it.1));
        let usual_tags = usual_tags.iter().copied().filter(|_| tags.is_empty());
        for tag in usual_tags.chain(tags.iter().map(String::as_str)) {
            let target: Target = tag.parse()?;
            let compiler = Compiler::new(&target, &options)?;
            // A file of operators is not a network, so each keeps its constants in the caches.
            let together = if *input == repository(FLOAT32_INPUTS[0]) { 1 } else { tasks.len() };
            let programs = Program::all(tasks, &compiler, conditions(&loaded, together))?;
            let name = input.file_stem().unwrap_or_default().display();
            let multiprocessors = target.gpu().ok_or("not a GPU")?.multiprocessors;
            let [broken, weak] =
                report(&format!("{name} | {tag}"), &programs, multiprocessors, is_narrow);
            faults.extend(broken);
            if is_usual && !is_narrow { &mut faults } else { &mut notes }.extend(weak);
        }
    }
    notes.iter().for_each(|note| eprintln!("note: {note}"));
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
