//! Timing libraries in short turns, so that a change in the machine's speed reaches all alike.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tune_ir::{Array, DType};
use tune_loader::{Description, Interface, Port};
use tune_target::TargetSpec;

use crate::library::loaded::{Entry, Opened};
use crate::library::peak::Peak;
use crate::worker::open_executor;
use crate::{ExecutorKind, Identity};

const TURN_SECONDS: f64 = 0.04;
const FEWEST_TURNS: usize = 5;
/// Longer than the threads of whatever ran before take to fall asleep.
const WARM_UP_SECONDS: f64 = 0.005;
/// Shorter runs are timed several at a time, or the clock would be what is measured.
const SHORTEST_SAMPLE_SECONDS: f64 = 10e-6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BenchOptions {
    /// The entry points to time, one after another.
    pub tasks: Vec<Option<usize>>,
    /// Without a number, those that the first library was built for.
    pub threads: Option<usize>,
    /// For each library, over all its entry points.
    pub seconds: f64,
    /// Also times the first library's layers.
    pub profile: bool,
    /// The inputs', if any vary.
    pub shapes: Vec<Vec<i64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Times {
    pub median_ms: f64,
    pub min_ms: f64,
    pub p90_ms: f64,
    pub runs: usize,
    /// The median of each turn.
    pub turn_ms: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryTimes {
    /// In the order of the libraries.
    pub libraries: Vec<Times>,
    /// The median of each layer, if a profile was asked for.
    pub layer_ms: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bench {
    /// The processor's model.
    pub machine: String,
    /// The host's threads that the kernels ran on, if they ran on the host.
    pub threads: Option<usize>,
    /// The speed of bare multiply-adds on those threads, sampled between the turns.
    pub peak_gflops: Option<f64>,
    /// The best of those samples, where `peak_gflops` is their median.
    pub best_peak_gflops: Option<f64>,
    /// In the order of [`BenchOptions::tasks`].
    pub entries: Vec<EntryTimes>,
}

/// Where a library's memory lands, and what runs just before it, can each change a short run by
/// tens of percent. So libraries that are compared are timed twice, the second time loaded and run
/// in the opposite order.
pub(super) fn bench(paths: &[PathBuf], data: &[Vec<u8>], options: &BenchOptions) -> Result<Bench> {
    let Description { threads: built_for, target, .. } = Description::read(&paths[0])?;
    let threads = built_for.map(|built_for| options.threads.unwrap_or(built_for));
    let target: TargetSpec = target.parse()?;
    let peak = threads.map(|threads| Peak::new(threads, target.platform())).transpose()?;
    let mut gauge = Gauge { peak, samples: Vec::new() };
    let orders =
        if paths.len() > 1 { &[Order::Given, Order::Reversed][..] } else { &[Order::Given] };
    let seconds_of_entry = options.seconds / options.tasks.len() as f64;
    let pace = Pace {
        seconds: seconds_of_entry / orders.len() as f64,
        fewest_turns: FEWEST_TURNS.div_ceil(orders.len()),
    };
    let mut turns = vec![vec![Vec::new(); paths.len()]; options.tasks.len()];
    let mut layer_ms = vec![Vec::new(); options.tasks.len()];
    for order in orders {
        let mut libraries = order.try_map(paths, |path| Opened::new(path, threads))?;
        for ((task, turns), layer_ms) in options.tasks.iter().zip(&mut turns).zip(&mut layer_ms) {
            let mut bound = order
                .try_map(&mut libraries, |library| bind(library, *task, &options.shapes, data))?;
            take_turns(&mut bound, *order, pace, &mut gauge, turns)?;
            if options.profile && *order == Order::Given {
                *layer_ms = profile(&mut *bound[0], seconds_of_entry)?;
            }
        }
    }
    let entries = turns.into_iter().zip(layer_ms).map(|(turns, layer_ms)| EntryTimes {
        libraries: turns.into_iter().map(summarise).collect(),
        layer_ms,
    });
    let [peak_gflops, best_peak_gflops] =
        [0.5, 1.0].map(|share| threads.map(|_| quantile(&mut gauge.samples, share)));
    let machine = match ExecutorKind::of(&target) {
        ExecutorKind::Cpu => Identity::host().name,
        ExecutorKind::Cuda | ExecutorKind::Emulate => crate::cuda::gpu_name()?,
        kind => open_executor(kind)?.identity().name,
    };
    Ok(Bench { machine, threads, peak_gflops, best_peak_gflops, entries: entries.collect() })
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Given,
    Reversed,
}

impl Order {
    /// Works on the items in this order, and returns the results in theirs.
    fn try_map<T, U>(
        self,
        items: impl IntoIterator<Item = T, IntoIter: DoubleEndedIterator>,
        work: impl FnMut(T) -> Result<U>,
    ) -> Result<Vec<U>> {
        if self == Order::Given {
            return items.into_iter().map(work).collect();
        }
        let results = items.into_iter().rev().map(work).collect::<Result<Vec<U>>>()?;
        Ok(results.into_iter().rev().collect())
    }
}

/// The least that the first library is timed for, in one order.
#[derive(Clone, Copy)]
struct Pace {
    seconds: f64,
    fewest_turns: usize,
}

/// The machine's multiply-add speed over a whole bench. A GPU has none.
struct Gauge {
    peak: Option<Peak>,
    samples: Vec<f64>,
}

impl Gauge {
    /// Samples as long as a run are as likely as a run to be interrupted.
    fn sample(&mut self, run_seconds: f64) {
        let Some(peak) = &mut self.peak else { return };
        peak.sample(WARM_UP_SECONDS / 2.0);
        let start = Instant::now();
        loop {
            self.samples.push(peak.sample(run_seconds.min(TURN_SECONDS / 2.0)));
            if start.elapsed().as_secs_f64() >= TURN_SECONDS / 4.0 {
                break;
            }
        }
    }
}

fn bind<'a>(
    library: &'a mut Opened,
    task: Option<usize>,
    shapes: &[Vec<i64>],
    data: &[Vec<u8>],
) -> Result<Box<dyn Entry + 'a>> {
    match data {
        [] => {
            library.bind(task, shapes, &example_data(&library.description.entry(task)?.at(shapes)?))
        }
        given => library.bind(task, shapes, given),
    }
}

/// Adds to each entry's `turns`.
fn take_turns(
    entries: &mut [Box<dyn Entry + '_>],
    order: Order,
    pace: Pace,
    gauge: &mut Gauge,
    turns: &mut [Vec<Turn>],
) -> Result<()> {
    let turn_seconds = TURN_SECONDS.min(pace.seconds / pace.fewest_turns as f64);
    let (mut rounds, mut seconds) = (0, 0.0);
    while rounds < pace.fewest_turns || seconds < pace.seconds {
        let round = order.try_map(entries.iter_mut().zip(&*turns), |(entry, earlier)| {
            take_turn(&mut **entry, turn_seconds, earlier.last().filter(|_| rounds > 0))
        })?;
        (rounds, seconds) = (rounds + 1, seconds + round[0].seconds);
        gauge.sample(round[0].samples_ms[0] / 1e3);
        turns.iter_mut().zip(round).for_each(|(turns, turn)| turns.push(turn));
    }
    Ok(())
}

#[derive(Clone)]
struct Turn {
    samples_ms: Vec<f64>,
    runs: usize,
    seconds: f64,
}

fn take_turn(entry: &mut dyn Entry, seconds: f64, last: Option<&Turn>) -> Result<Turn> {
    let (start, mut warm_runs) = (Instant::now(), 0.0);
    // A long run warms the caches for itself, once its pages have been touched.
    let is_long = last.is_some_and(|turn| turn.samples_ms[0] / 1e3 > 10.0 * TURN_SECONDS);
    while !is_long && (warm_runs == 0.0 || start.elapsed().as_secs_f64() < WARM_UP_SECONDS) {
        entry.time(1)?;
        warm_runs += 1.0;
    }
    let batch = 1 + (SHORTEST_SAMPLE_SECONDS * warm_runs / WARM_UP_SECONDS) as usize;
    let mut turn = Turn { samples_ms: Vec::new(), runs: 0, seconds: 0.0 };
    while turn.runs == 0 || turn.seconds < seconds {
        let elapsed = entry.time(batch)?;
        turn.samples_ms.push(elapsed * 1e3 / batch as f64);
        turn.runs += batch;
        turn.seconds += elapsed;
    }
    Ok(turn)
}

fn summarise(mut turns: Vec<Turn>) -> Times {
    let mut all: Vec<f64> = turns.iter().flat_map(|turn| &turn.samples_ms).copied().collect();
    Times {
        median_ms: quantile(&mut all, 0.5),
        min_ms: quantile(&mut all, 0.0),
        p90_ms: quantile(&mut all, 0.9),
        runs: turns.iter().map(|turn| turn.runs).sum(),
        turn_ms: turns.iter_mut().map(|turn| quantile(&mut turn.samples_ms, 0.5)).collect(),
    }
}

fn profile(entry: &mut dyn Entry, seconds: f64) -> Result<Vec<f64>> {
    const MOST_RUNS: usize = 1000;
    let (start, mut runs) = (Instant::now(), Vec::new());
    while runs.len() < FEWEST_TURNS
        || (runs.len() < MOST_RUNS && start.elapsed().as_secs_f64() < seconds)
    {
        runs.push(entry.profile()?);
    }
    let median_ms = |layer: usize| {
        quantile(&mut runs.iter().map(|run| run[layer] * 1e3).collect::<Vec<_>>(), 0.5)
    };
    Ok((0..runs[0].len()).map(median_ms).collect())
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    let index = ((values.len() - 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

/// Inputs and then constants: floats in -1..1 and small positive integers, the same every time.
pub fn example_data(interface: &Interface) -> Vec<Vec<u8>> {
    let fill = |port: &Port| {
        let values = (0..port.bytes() / port.dtype.bytes()).map(|index| {
            let unit = f64::from((index as u32 + 1).wrapping_mul(0x9e37_79b9)) / 2f64.powi(32);
            match port.dtype {
                DType::Bool => unit.round(),
                dtype if dtype.is_float() => 2.0 * unit - 1.0,
                _ => 1.0 + 99.0 * unit,
            }
        });
        Array::from_f64(port.dtype, &port.shape, values).data.into()
    };
    interface.inputs.iter().chain(&interface.constants).map(fill).collect()
}
