//! Replays the best schedules into a library and a header.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use tune_backend::{Backend, summarise};
use tune_files::{BestRecords, Error, Hint, Loaded, Result, check_not_among, check_task_index};
use tune_graph::{Callee, Network, Piece};
use tune_ir::Workload;
use tune_loader::Layer;
use tune_toolchain::{Entry, LinkError, Plan, Workshop};

use crate::choose::{Chooser, conditions};
use crate::compile::{Compiler, Scheduled};
use crate::layout::{self, Module};
use crate::options::BuildOptions;
use crate::placement;
use crate::report::{BuildReport, Sources};
use crate::{routines, weights};

/// The alternative that each group takes, by the group's alternatives.
type Alternatives<'a> = BTreeMap<&'a [Vec<usize>], usize>;

/// Writes `output`, which ends in `.so`, `.a` or `.mjs`, and its header beside it.
///
/// A model becomes one entry point that holds its weights. Other inputs get one for each task.
pub fn build_library(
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
    let workshop =
        Workshop::open(output, target.platform(), &options.linker()).map_err(link_error)?;
    let logs = records.iter().flat_map(|records| &records.files);
    let read = || loaded.files.iter().chain(logs.clone());
    workshop.files().iter().try_for_each(|(_, it)| check_not_among(it, read()))?;
    let driver = records.and_then(|records| records.oldest_driver(target));
    let compiler = Compiler::for_driver(target, &options.compilers, driver)?;
    let backend = compiler.backend();
    let task_count = options.task.map_or(workload.tasks.len(), |_| 1);
    let conditions = conditions(loaded, task_count);
    let chooser = Chooser::new(loaded, records, &compiler, conditions);
    let alternatives = options.task.map_or_else(|| chooser.alternatives(), |_| BTreeMap::new());
    let weights = weights_of_chosen_tasks(workload, &alternatives);
    let tasks: Vec<usize> = match (options.task, network) {
        (Some(task), _) => vec![task],
        (None, Some(_)) => weights.keys().copied().collect(),
        (None, None) => (0..workload.tasks.len()).collect(),
    };

    let varies =
        |task: &&usize| network.is_none() && !workload.tasks[**task].task.symbols().is_empty();
    if let Some(task) = tasks.iter().find(varies) {
        return Err(Error::usage(format!(
            "the sizes of task {task} vary, so it builds only as part of its model"
        )));
    }
    let name = workshop.name().to_owned();
    let compile = |task: &usize| {
        let prefix = format!("{name}_kernel{task}");
        let chosen = chooser.compile(*task, &prefix)?;
        let Scheduled { loops, source, code, .. } = &chosen.scheduled;
        let packer = network.map(|_| backend.packer(loops, &code.program, &prefix));
        let tuned_ms = chosen.record.and_then(|record| chooser.measured_seconds(record));
        let definition = &workload.tasks[*task].task;
        let is_fixed = definition.symbols().is_empty();
        let layer = Layer {
            name: definition.name.clone(),
            task: *task,
            task_name: definition.name.clone(),
            // Where sizes vary, those are of the sizes that were timed, and not of a run.
            flops: if is_fixed { definition.flops() } else { 0.0 },
            tuned_ms: tuned_ms.filter(|_| is_fixed).map(|seconds| seconds * 1e3),
        };
        let module = Module {
            callee: Callee::Task(*task),
            layer,
            summary: summarise(*task, definition, loops, target, backend),
            text: source.text.clone(),
            compiled: code.program.clone(),
            packer: packer.transpose().map_err(Error::bug)?.flatten(),
        };
        Ok((module, chosen))
    };
    // A thread waits while a worker compiles, so there is one for each.
    let threads =
        ThreadPoolBuilder::new().num_threads(compiler.width()).build().map_err(Error::failed)?;
    let compiled: Vec<Result<_>> = threads.install(|| tasks.par_iter().map(compile).collect());
    let (mut modules, chosen): (Vec<_>, Vec<_>) = compiled.into_iter().collect::<Result<_>>()?;
    let sources = Sources::of(loaded, tasks.iter().zip(&chosen), records, options)?;
    if let Some(network) = network {
        modules.extend(routines::compile(network, &compiler, &name)?);
    }

    let entries = match network {
        Some(network) => vec![network_entry(&workshop, network, &alternatives, &modules, backend)?],
        None => task_entries(&name, workload, &weights, &modules),
    };

    let weight_bytes = workshop.weight_bytes().map_err(link_error)?;
    let plan =
        Plan { name, target: target.to_string(), threads: target.threads(), entries, weight_bytes };
    let parts = modules
        .into_iter()
        .map(|it| tune_backend::Module { text: it.text, code: it.compiled.code });
    let package = backend.package(&plan, parts.collect()).map_err(Error::failed)?;
    let written = workshop.finish(&plan, package).map_err(link_error)?;
    let mut report = BuildReport::new(plan, written, sources);
    report.warnings.extend(compiler.warning().map(String::from));
    Ok(report)
}

fn link_error(error: LinkError) -> Error {
    match error {
        LinkError::Extension(_) | LinkError::ModuleExtension { .. } | LinkError::Name { .. } => {
            Error::usage(error)
        }
        LinkError::Write { .. } => Error::failed(error),
        LinkError::Missing { .. } | LinkError::Failed { .. } => {
            Error::failed(error).hint(Hint::CrossCompiler)
        }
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
    backend: &dyn Backend,
) -> Result<Entry> {
    let choice = |piece: &Piece| piece.tasks().map_or(0, |tasks| alternatives[tasks.as_slice()]);
    let choices: Vec<usize> = network.pieces.iter().map(choice).collect();
    let (mut entry, weights) =
        placement::network_entry(network, &choices, modules, backend.capabilities().has_own_memory);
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
