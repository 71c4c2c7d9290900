//! A library's times, as a whole, by task and by layer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use tune_files::{Error, Hint, Result, parse_shapes};
use tune_ir::Interval;
use tune_loader::{Interface, Layer};
use tune_measure::{Bench, BenchOptions, EntryTimes, LibraryJob, LibraryReport, Times};
use tune_target::Target;

use crate::call::LibraryCall;
use crate::profile::{TaskProfile, by_task};
use crate::signature::Signature;

/// The version of a [`BenchReport`] as JSON.
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub struct BenchSettings {
    /// How long to run the library for.
    pub time: Duration,
    pub profile: bool,
    /// The size to time, where the library's vary.
    pub input_shapes: Option<String>,
}

/// For a library of several tasks, each time is their weighted sum.
#[derive(Clone, Debug, Serialize)]
pub struct BenchReport {
    pub format: u32,
    pub median_ms: f64,
    pub min_ms: f64,
    pub p90_ms: f64,
    pub runs: usize,
    pub machine: String,
    pub target: String,
    /// 0 on a GPU.
    pub threads: usize,
    /// The operations of the chosen tasks over the median time.
    pub gflops: f64,
    /// The CPU's speed at bare multiply-adds, measured between the runs.
    pub peak_gflops: Option<f64>,
    /// The same at its best moment, to go with `min_ms`.
    pub best_peak_gflops: Option<f64>,
    /// The sum of what tuning measured, if it measured every layer.
    pub tuned_ms: Option<f64>,
    /// One for each entry point that was timed.
    pub signatures: Vec<Signature>,
    /// Whether the library has sizes that vary, branches or state.
    #[serde(skip)]
    pub is_dynamic: bool,
    /// The costliest task first. Empty without a profile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<TaskProfile>,
    /// Empty unless several tasks were timed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskTime>,
    /// Empty without a profile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskTime {
    pub weight: u64,
    #[serde(flatten)]
    pub time: LayerTime,
}

#[derive(Clone, Debug, Serialize)]
pub struct LayerTime {
    #[serde(flatten)]
    pub layer: Layer,
    pub median_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The baseline's time.
    pub median_ms: f64,
    /// How many times slower the machine is than when a report was saved.
    pub drift: Option<f64>,
    /// 0.25 means that the library takes a quarter longer, with drift allowed for.
    pub slowdown: f64,
    pub tolerance: f64,
    /// How often the library was timed.
    pub timings: usize,
    pub regression: bool,
    /// False for a report from before they recorded their types and shapes.
    pub shapes_checked: bool,
}

/// A library's entry points with their times.
pub(crate) struct Timed {
    target: String,
    interfaces: Vec<Interface>,
    bench: Bench,
    is_profiled: bool,
}

pub fn bench_library(call: &LibraryCall, settings: &BenchSettings) -> Result<BenchReport> {
    Ok(Timed::measure(call, settings, &[])?.report())
}

fn one_size_each(text: &str) -> anyhow::Result<BTreeMap<String, Vec<i64>>> {
    let fixed = |(name, ranges): (String, Vec<Interval>)| {
        anyhow::ensure!(
            ranges.iter().all(|it| it.low == it.high),
            "one size is timed, so `{name}` cannot have a range"
        );
        Ok((name, ranges.iter().map(|it| it.low).collect()))
    };
    parse_shapes(text)?.into_iter().map(fixed).collect()
}

impl Timed {
    /// Times the library in turn with any `others`.
    pub(crate) fn measure(
        call: &LibraryCall,
        settings: &BenchSettings,
        others: &[PathBuf],
    ) -> Result<Timed> {
        let description = call.describe()?;
        let mut interfaces = match call.task.is_none() && call.inputs.is_empty() {
            true => description.entries,
            false => vec![call.interface()?],
        };
        let (mut shapes, data) = match call.inputs.is_empty() {
            true => Default::default(),
            false => call.arrays(&interfaces[0])?,
        };
        if let [only] = &mut interfaces[..] {
            let unfit = |cause| Error::usage(cause).hint(Hint::InputShapes(None));
            if let Some(text) = &settings.input_shapes {
                shapes = only.shapes_given(&one_size_each(text).map_err(unfit)?).map_err(unfit)?;
            }
            // The report says what was timed.
            *only = only.at(&shapes).map_err(unfit)?;
        }
        let job = LibraryJob::Bench(BenchOptions {
            tasks: match interfaces.as_slice() {
                [_] => vec![call.task],
                several => several.iter().map(|interface| interface.task).collect(),
            },
            shapes,
            threads: call.threads,
            seconds: settings.time.as_secs_f64(),
            profile: settings.profile && interfaces.len() == 1,
        });
        match call.perform(&job, others, &data)?.0 {
            LibraryReport::Timed(bench) => Ok(Timed {
                target: description.target,
                interfaces,
                bench,
                is_profiled: settings.profile,
            }),
            LibraryReport::Ran { .. } => Err(Error::bug("a timing job gave no times")),
        }
    }

    fn entries(&self) -> impl Iterator<Item = (&Interface, &EntryTimes)> {
        self.interfaces.iter().zip(&self.bench.entries)
    }

    /// A task that is timed alone counts once.
    fn weight(&self, interface: &Interface) -> u64 {
        if self.interfaces.len() == 1 { 1 } else { interface.weight }
    }

    /// The weighted sum of `value` over the entry points, given each library's times.
    pub(crate) fn total(&self, value: impl Fn(&[Times]) -> f64) -> f64 {
        self.entries()
            .map(|(entry, times)| self.weight(entry) as f64 * value(&times.libraries))
            .sum()
    }

    fn total_of_layers(&self, value: impl Fn(&Layer) -> Option<f64>) -> Option<f64> {
        let of_entry = |entry: &Interface| {
            Some(self.weight(entry) as f64 * entry.layers.iter().map(&value).sum::<Option<f64>>()?)
        };
        self.interfaces.iter().map(of_entry).sum()
    }

    fn profile(&self, tasks: &[TaskTime], layers: &[LayerTime]) -> Vec<TaskProfile> {
        let timed =
            tasks.iter().map(|it| (it.weight, &it.time)).chain(layers.iter().map(|it| (1, it)));
        // Vulkan does not tell a GPU's speed.
        let target =
            self.target.parse::<Target>().ok().filter(|it| !it.platform().is_portable_gpu());
        let roof = target.map(|target| {
            let target = self.bench.threads.into_iter().fold(target, Target::with_threads);
            let peak = self.bench.peak_gflops.unwrap_or(target.peak_gigaflops());
            (target, peak)
        });
        let summaries = self.interfaces.iter().flat_map(|it| &it.summaries);
        by_task(summaries, timed.map(|(count, it)| (count, &it.layer, it.median_ms)), roof)
    }

    pub(crate) fn report(&self) -> BenchReport {
        let median_ms = self.total(|times| times[0].median_ms);
        let flops = self.total_of_layers(|layer| Some(layer.flops)).unwrap_or(0.0);
        let (mut tasks, mut layers) = (Vec::new(), Vec::new());
        for (interface, times) in self.entries() {
            let timed =
                |(layer, ms): (&Layer, &f64)| LayerTime { layer: layer.clone(), median_ms: *ms };
            // Branches and ranges of sizes leave layers out of a run.
            let has_run = |(_, ms): &(&Layer, &f64)| !interface.is_dynamic || **ms > 0.0;
            layers.extend(interface.layers.iter().zip(&times.layer_ms).filter(has_run).map(timed));
            if let ([layer], 2..) = (interface.layers.as_slice(), self.interfaces.len()) {
                let time = timed((layer, &times.libraries[0].median_ms));
                tasks.push(TaskTime { weight: interface.weight, time });
            }
        }
        BenchReport {
            format: FORMAT,
            median_ms,
            min_ms: self.total(|times| times[0].min_ms),
            p90_ms: self.total(|times| times[0].p90_ms),
            runs: self.entries().map(|(_, times)| times.libraries[0].runs).min().unwrap_or(0),
            machine: self.bench.machine.clone(),
            target: self.target.clone(),
            threads: self.bench.threads.unwrap_or(0),
            gflops: flops / median_ms / 1e6,
            peak_gflops: self.bench.peak_gflops,
            best_peak_gflops: self.bench.best_peak_gflops,
            tuned_ms: self.total_of_layers(|layer| layer.tuned_ms),
            signatures: self
                .interfaces
                .iter()
                .map(|it| Signature::of(it, self.weight(it)))
                .collect(),
            profile: if self.is_profiled { self.profile(&tasks, &layers) } else { Vec::new() },
            tasks,
            layers,
            baseline: None,
            is_dynamic: self.interfaces.iter().any(|it| it.is_dynamic),
        }
    }
}
