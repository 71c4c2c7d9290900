//! What a build made, and where its schedules came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use tune_files::{BestRecords, Error, Hint, Loaded, Result};
use tune_ir::Workload;
use tune_loader::Interface;
use tune_toolchain::{Plan, Written};

use crate::choose::Chosen;
use crate::compile::HARMLESS_SPILL_BYTES;
use crate::options::BuildOptions;

const MOST_NAMED_TASKS: usize = 20;

/// What a build made. It serialises as `tune build --json` prints it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BuildReport {
    /// The shared or static library, or the JavaScript module.
    #[serde(serialize_with = "lossy")]
    pub library: PathBuf,
    /// The C header beside it, or the module's types.
    #[serde(serialize_with = "lossy")]
    pub header: PathBuf,
    /// The file that a JavaScript module loads, with its weights.
    #[serde(serialize_with = "lossy_if_any", skip_serializing_if = "Option::is_none")]
    pub data: Option<PathBuf>,
    /// What the C functions' names start with.
    pub name: String,
    /// What the library was built for, as a target string.
    pub target: String,
    /// The tasks whose schedule is a record's.
    pub tuned: Vec<usize>,
    /// The tasks that have their default schedule.
    pub untuned: Vec<usize>,
    /// What the user should be told, such as that another device's records were used.
    pub warnings: Vec<String>,
    /// The largest error against float32 on the calibration samples, as a share, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<f64>,
    #[doc(hidden)]
    pub entries: Vec<Interface>,
}

/// JSON holds only Unicode, and a path need not be.
fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

impl BuildReport {
    pub(crate) fn new(plan: Plan, written: Written, sources: Sources) -> BuildReport {
        let (Written { library, header, data, warning }, Sources { tuned, untuned, mut warnings }) =
            (written, sources);
        warnings.extend(warning);
        let Plan { name, target, entries, .. } = plan;
        let entries = entries.into_iter().map(|entry| entry.interface).collect();
        BuildReport {
            library,
            header,
            data,
            name,
            target,
            tuned,
            untuned,
            warnings,
            error: None,
            entries,
        }
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    tuned: Vec<usize>,
    untuned: Vec<usize>,
    warnings: Vec<String>,
}

impl Sources {
    /// Fails if the build is strict and a task that the logs could have has its default schedule.
    pub fn of<'a>(
        loaded: &Loaded,
        chosen: impl Iterator<Item = (&'a usize, &'a Chosen<'a>)>,
        records: Option<&BestRecords>,
        options: &BuildOptions,
    ) -> Result<Sources> {
        let (workload, target) = (&loaded.workload, &options.target);
        let mut sources = Sources::default();
        let mut borrowed: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (task, chosen) in chosen {
            if let Some(refusal) = &chosen.refusal {
                let task = naming(workload, &[*task]);
                sources.warnings.push(format!("the best record of {task} is unusable: {refusal}"));
            }
            let spilled = chosen.scheduled.code.spilled_bytes;
            let is_measured =
                chosen.record.is_some_and(|it| it.trial.outcome.measured_seconds().is_some());
            if spilled > HARMLESS_SPILL_BYTES && !is_measured {
                let task = naming(workload, &[*task]);
                sources.warnings.push(format!(
                    "{task} spills {spilled} bytes of registers; tuning on a GPU may find a better schedule"
                ));
            }
            let Some(record) = chosen.record else {
                sources.untuned.push(*task);
                continue;
            };
            sources.tuned.push(*task);
            if !record.device.is_exactly(target) {
                borrowed.entry(record.device.to_string()).or_default().push(*task);
            }
        }
        let (revised, missing): (Vec<usize>, Vec<usize>) = (sources.untuned.iter())
            .partition(|task| records.is_some_and(|it| is_newer_than(it, loaded, **task)));
        if options.strict && !missing.is_empty() {
            let untuned = naming(workload, &missing);
            let cause = format!("the log has no record that fits `{target}` for {untuned}");
            sources.warnings.insert(0, cause);
            return Err(Error::failed(sources.warnings.join("\n")).hint(Hint::Strict));
        }
        sources.warnings.extend(borrowed.iter().map(|(device, tasks)| {
            format!(
                "using records from another device, {device}, for {}; they fit `{target}`, but \
                 tuning there may find faster ones",
                naming(workload, tasks)
            )
        }));
        if !revised.is_empty() {
            sources.warnings.push(format!(
                "the log is from a release that computed {} in another way: using the default \
                 schedule. Tune again to continue the log",
                naming(workload, &revised)
            ));
        }
        if records.is_some() && !missing.is_empty() {
            let untuned = naming(workload, &missing);
            sources
                .warnings
                .push(format!("no usable record for {untuned}: using the default schedule"));
        }
        Ok(sources)
    }
}

/// Whether a correction or a routine has made the task, in place of one that the logs have.
fn is_newer_than(records: &BestRecords, loaded: &Loaded, task: usize) -> bool {
    let identity = loaded.workload.tasks[task].task.identity();
    let mut known = records.summary.runs.iter().flat_map(|run| &run.tasks);
    loaded.network.as_ref().is_some_and(|network| network.revised.contains(&task))
        && records.summary.unmatched > 0
        && known.all(|(logged, _)| *logged != identity)
}

/// Such as `tasks 0 (dense), 3 (softmax)`.
fn naming(workload: &Workload, tasks: &[usize]) -> String {
    let name =
        |task: &usize| format!("{task} ({})", workload.tasks[*task].task.name.escape_debug());
    let names: Vec<String> = tasks.iter().take(MOST_NAMED_TASKS).map(name).collect();
    let noun = if tasks.len() == 1 { "task" } else { "tasks" };
    match tasks.len() - names.len() {
        0 => format!("{noun} {}", names.join(", ")),
        more => format!("{noun} {} and {more} more", names.join(", ")),
    }
}
