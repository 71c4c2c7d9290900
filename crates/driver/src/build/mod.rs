//! Replays the best schedules into a library and a header.

mod check;
mod choose;
mod layout;
mod report;
mod request;
mod routines;
mod weights;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use tune_graph::{Callee, Network, Piece};
use tune_ir::Workload;
use tune_target::{Architecture, Cpu, Target};
use tune_toolchain::{
    Backend, CudaModule, Entry, Layer, LinkError, Linker, Plan, Workshop, cpu_backend, cuda_backend,
};

pub use check::{NetworkCheck, verify_network};
pub use report::BuildReport;
pub use request::Build;

use self::choose::Chooser;
use self::layout::Module;
use self::report::Sources;
use crate::logs::BestRecords;
use crate::{Compiler, CompilerOptions, Error, Loaded, Result, check_task_index};

#[derive(Clone, Debug)]
pub struct BuildOptions {
    pub target: Target,
    /// One task of the input, whose caller brings its constants.
    pub task: Option<usize>,
    /// Fails where a default schedule would be needed.
    pub strict: bool,
    pub compilers: CompilerOptions,
    /// The C compiler. Without one it is `cc`, or `TRIPLE-gcc` for another architecture.
    pub cross_compiler: Option<PathBuf>,
    pub cross_compiler_options: Vec<String>,
}

impl BuildOptions {
    pub fn new(target: Target) -> BuildOptions {
        BuildOptions {
            target,
            task: None,
            strict: false,
            compilers: CompilerOptions::default(),
            cross_compiler: None,
            cross_compiler_options: Vec::new(),
        }
    }

    fn linker(&self) -> Linker {
        let cpu = self.target.cpu().or_else(|| self.target.gpu()?.host.as_ref());
        let usual = match cpu.map_or(Architecture::HOST, Cpu::architecture) {
            architecture if architecture == Architecture::HOST => "cc".to_owned(),
            architecture => format!("{}-linux-gnu-gcc", architecture.name()),
        };
        let compiler = self.cross_compiler.clone().unwrap_or(usual.into());
        Linker { compiler, options: self.cross_compiler_options.clone() }
    }
}

/// The alternative that each group takes, by the group's alternatives.
type Alternatives<'a> = BTreeMap<&'a [Vec<usize>], usize>;

/// Writes `output`, which ends in `.so` or `.a`, and its header beside it.
///
/// A model becomes one entry point that holds its weights. Other inputs get one for each task.
fn build_library(
    loaded: &Loaded,
    records: Option<&BestRecords>,
    options: &BuildOptions,
    output: &Path,
) -> Result<BuildReport> {
    let (workload, target) = (&loaded.workload, &options.target);
    let network = loaded.network.as_ref().filter(|_| options.task.is_none());
    if network.is_none() {
        check_task_index(options.task.unwrap_or(0), workload.tasks.len())?;
    }
    let workshop = Workshop::open(output, &options.linker()).map_err(link_error)?;
    let logs = records.iter().flat_map(|records| &records.files);
    let read = || loaded.files.iter().chain(logs.clone());
    [output, &workshop.header()].iter().try_for_each(|it| crate::check_not_among(it, read()))?;
    let driver = records.and_then(|records| records.oldest_driver(target));
    let compiler = Compiler::for_driver(target, &options.compilers, driver)?;
    let task_count = options.task.map_or(workload.tasks.len(), |_| 1);
    let conditions = crate::tuning::conditions(loaded, task_count);
    let chooser = Chooser::new(workload, records, &compiler, conditions);
    let alternatives = options.task.map_or_else(|| chooser.alternatives(), |_| BTreeMap::new());
    let weights = weights_of_chosen_tasks(workload, &alternatives);
    let tasks: Vec<usize> = match (options.task, network) {
        (Some(task), _) => vec![task],
        (None, Some(_)) => weights.keys().copied().collect(),
        (None, None) => (0..workload.tasks.len()).collect(),
    };

    let name = workshop.name().to_owned();
    let compile = |task: &usize| {
        let prefix = format!("{name}_kernel{task}");
        let chosen = chooser.compile(*task, &prefix)?;
        let packer = network
            .map(|_| weights::packer(&chosen.scheduled, target, &options.compilers, &prefix));
        let tuned_ms = chosen.record.and_then(|record| chooser.measured_seconds(record));
        let definition = &workload.tasks[*task].task;
        let layer = Layer {
            name: definition.name.clone(),
            task: *task,
            task_name: definition.name.clone(),
            flops: definition.flops(),
            tuned_ms: tuned_ms.map(|seconds| seconds * 1e3),
        };
        let module = Module {
            callee: Callee::Task(*task),
            layer,
            compiled: chosen.scheduled.code.program.clone(),
            packer: packer.transpose()?.flatten(),
        };
        Ok((module, chosen))
    };
    // A thread waits while a worker compiles, so there is one for each.
    let threads =
        ThreadPoolBuilder::new().num_threads(compiler.width()).build().map_err(Error::failed)?;
    let compiled: Vec<Result<_>> = threads.install(|| tasks.par_iter().map(compile).collect());
    let (mut modules, chosen): (Vec<_>, Vec<_>) = compiled.into_iter().collect::<Result<_>>()?;
    let sources = Sources::of(loaded, tasks.iter().zip(&chosen), records, options)?;
    let mut texts: Vec<String> = chosen.into_iter().map(|it| it.scheduled.source.text).collect();
    for routine in network.iter().flat_map(|it| routines::compile(it, &compiler, &name)) {
        let (module, text) = routine?;
        modules.push(module);
        texts.push(text);
    }

    let entries = match network {
        Some(network) => vec![network_entry(&workshop, network, &alternatives, &modules, target)?],
        None => task_entries(&name, workload, &weights, &modules),
    };
    let threads = target.cpu().map_or(0, |cpu| cpu.threads);
    let plan = Plan { name, target: target.to_string(), threads, entries };
    let written =
        workshop.link(&plan, &backend(&plan, target, modules, texts)).map_err(link_error)?;
    let mut report = BuildReport::new(plan, written, sources);
    report.warnings.extend(compiler.warning().map(String::from));
    Ok(report)
}

fn link_error(error: LinkError) -> Error {
    match error {
        LinkError::Extension(_) | LinkError::Name { .. } => Error::usage(error),
        _ => Error::failed(error),
    }
}

/// How often each task runs, leaving out those of alternatives that lost.
fn weights_of_chosen_tasks(workload: &Workload, chosen: &Alternatives) -> BTreeMap<usize, u64> {
    let mut weights = BTreeMap::new();
    for group in &workload.groups {
        let choice = chosen.get(group.alternatives.as_slice()).copied().unwrap_or(0);
        for task in &group.alternatives[choice] {
            let weight: &mut u64 = weights.entry(*task).or_default();
            *weight = weight.saturating_add(group.weight);
        }
    }
    weights
}

fn network_entry(
    workshop: &Workshop,
    network: &Network,
    alternatives: &Alternatives,
    modules: &[Module],
    target: &Target,
) -> Result<Entry> {
    let choice = |piece: &Piece| piece.tasks().map_or(0, |tasks| alternatives[tasks.as_slice()]);
    let choices: Vec<usize> = network.pieces.iter().map(choice).collect();
    let (mut entry, weights) =
        layout::network_entry(network, &choices, modules, target.gpu().is_some());
    weights::write_weights(workshop, network, modules, &weights)?;
    entry.interface.prefix = workshop.name().to_owned();
    Ok(entry)
}

fn task_entries(
    name: &str,
    workload: &Workload,
    weights: &BTreeMap<usize, u64>,
    modules: &[Module],
) -> Vec<Entry> {
    let entry = |(position, module): (usize, &Module)| {
        let task = module.layer.task;
        let mut entry = layout::task_entry(&workload.tasks[task].task, modules, position);
        entry.interface.weight = weights.get(&task).copied().unwrap_or(0);
        entry.interface.prefix = match modules.len() {
            1 => name.to_owned(),
            _ => format!("{name}_task{task}"),
        };
        entry
    };
    modules.iter().enumerate().map(entry).collect()
}

/// `texts` has the printed code of each module.
fn backend(plan: &Plan, target: &Target, modules: Vec<Module>, texts: Vec<String>) -> Backend {
    let modules = modules.into_iter().zip(texts);
    match target {
        Target::Cpu(cpu) => {
            let (tasks, routines): (Vec<_>, Vec<_>) =
                modules.partition(|(module, _)| matches!(module.callee, Callee::Task(_)));
            let objects = tasks.into_iter().map(|(module, _)| module.compiled.code);
            let mut backend = cpu_backend(plan, cpu, objects.collect());
            backend.source.extend(routines.into_iter().map(|(_, text)| text));
            backend
        }
        Target::Cuda(gpu) => {
            let module =
                |(module, text): (Module, _)| CudaModule { text, cubin: module.compiled.code };
            cuda_backend(plan, gpu, modules.map(module).collect())
        }
    }
}
