//! One stage's share of the time: its instructions, its traffic, and its threads.

use smallvec::SmallVec;
use tune_schedule::{
    Annotation, Formula, Geometry, IterKey, Spans, StageKey, native_lanes, run_length, volume,
};
use tune_target::Cpu;

use super::issue::Issue;
use super::traffic::Traffic;
use crate::description::Conditions;

// These constants are judgements. The trees correct what they get wrong.

/// Decoding code that has outgrown the cache of micro-operations, and fetching it the first time.
const DECODED_STATEMENTS: f64 = 1500.0;
const CYCLES_PER_COLD_STATEMENT: f64 = 3.0;
/// The share that each multiple of the decoded statements adds to the time, and the most multiples.
const DECODING_COST: f64 = 0.1;
const MOST_DECODING: f64 = 2.0;

/// What the slower of computing and memory leaves unhidden of the other. A reduction of more than
/// this many steps hides its neighbours' misses; a sweep with little to compute does not.
const LONG_REDUCTION: f64 = 8.0;
const EXPOSED_BY_REDUCTION: f64 = 0.15;
const EXPOSED_BY_SWEEP: f64 = 0.5;
/// The same for the misses of cold constants, without and with prefetch instructions.
const EXPOSED_COLD: f64 = 0.6;
const EXPOSED_PREFETCHED: f64 = 0.25;
const CYCLES_PER_PREFETCH: f64 = 0.2;

/// Hardware prefetchers lose this many bytes' time at the start of each run, up to this slowdown.
const RUN_START_BYTES: f64 = 128.0;
const SHORT_RUN_SLOWDOWN: f64 = 2.0;

/// With one item each, a thread that falls behind cannot be helped, and this share is lost.
const STRAGGLING: f64 = 0.03;

#[derive(Clone, Debug, Default)]
pub(super) struct StageCost {
    pub issue: Issue,
    pub traffic: Traffic,
    pub sharing: Sharing,
    /// On the busiest thread.
    pub cycles: f64,
    /// Its arithmetic alone, in full vectors on all threads.
    pub least_cycles: f64,
    pub memory_cycles: f64,
    pub cold_cycles: f64,
    /// Waiting for activations that a neighbouring layer left with another thread.
    pub crossing_cycles: f64,
    /// How many times each element is computed.
    pub repeats: f64,
    pub overhang: f64,
    pub runs: f64,
    /// 0 at the root, else how many loops of several passes its host has around it, plus one.
    pub depth: f64,
    pub buffer_bytes: f64,
    pub prefetches: bool,
    pub reads_packed: bool,
}

/// How a kernel's work is dealt to threads.
#[derive(Clone, Debug, Default)]
pub(super) struct Sharing {
    pub items: f64,
    /// The threads that are busy on average.
    pub threads: f64,
    /// The consecutive bytes that an item writes.
    pub item_run: f64,
    is_in_order: bool,
}

impl Sharing {
    /// A kernel with items for at most half of the threads has chosen to leave the others alone.
    pub fn is_uneven(&self, cpu: &Cpu) -> bool {
        const LEAST_BUSY_SHARE: f64 = 0.85;
        let threads = cpu.threads as f64;
        let places = (self.items / threads).ceil() * threads;
        self.items > (threads / 2.0).max(1.0) && self.items < LEAST_BUSY_SHARE * places
    }

    fn of(geometry: &Geometry<'_>, root: StageKey, cpu: &Cpu) -> Sharing {
        let (stage, extents) = (geometry.state.stage(root), &geometry.extent(root).iters);
        let outermost = stage.loops.iter().find(|iter| extents[iter.0] > 1);
        let parallel =
            outermost.filter(|iter| stage.iters[iter.0].annotation == Annotation::Parallel);
        let items = parallel.map_or(1.0, |iter| extents[iter.0] as f64);
        let inside = stage.loops.iter().copied().filter(|iter| Some(iter) != parallel);
        let item: Spans = geometry.axis_spans(root, &inside.collect::<SmallVec<[_; 16]>>());
        let overhang = geometry.overhang_of(root, items, &item);
        Sharing {
            items,
            threads: busy_threads(items, overhang, cpu),
            item_run: run_length(&item, stage.shape()) * stage.definition.dtype.bytes() as f64,
            is_in_order: parallel.is_some_and(|iter| shares_out_in_order(geometry, root, *iter)),
        }
    }
}

impl StageCost {
    pub fn of(
        geometry: &Geometry<'_>,
        key: StageKey,
        cpu: &Cpu,
        conditions: Conditions,
    ) -> StageCost {
        let (state, extent) = (geometry.state, geometry.extent(key));
        let (stage, dtype) = (state.stage(key), state.stage(key).definition.dtype);
        let issue = Issue::of(geometry, key, cpu);
        let iterations = stage.formula().map_or(1.0, Formula::iterations);
        let peak = native_lanes(cpu, dtype) as f64 * cpu.fma_per_cycle * cpu.threads as f64;
        let mut cost = StageCost {
            traffic: Traffic::of(geometry, key, &issue, cpu),
            sharing: Sharing::of(geometry, geometry.root(key), cpu),
            least_cycles: iterations * issue.operations / peak,
            issue,
            repeats: volume(&extent.region) * extent.runs / volume(stage.shape()),
            overhang: extent.overhang,
            runs: extent.runs,
            depth: depth(geometry, key) as f64,
            buffer_bytes: volume(geometry.stored_shape(key)) * dtype.bytes() as f64,
            prefetches: stage.prefetch.is_some(),
            reads_packed: stage.inputs.iter().any(|input| state.stage(*input).is_packed),
            ..StageCost::default()
        };
        cost.add_own_work(constant_bytes(geometry, key), conditions);
        cost.add_threads(geometry, key, cpu, conditions);
        cost
    }

    fn exposure(&self) -> f64 {
        if self.issue.steps_per_accumulation > LONG_REDUCTION {
            EXPOSED_BY_REDUCTION
        } else {
            EXPOSED_BY_SWEEP
        }
    }

    fn add_own_work(&mut self, constant_bytes: f64, conditions: Conditions) {
        let (issue, traffic, threads) = (&self.issue, &self.traffic, self.sharing.threads);
        let [first, second, third] = [0, 1, 2]
            .map(|cache| traffic.bytes_into[cache] / Cpu::BYTES_PER_CYCLE[cache] / threads);
        let third = third.max(traffic.bytes_into[2] / Cpu::SHARED_BYTES_PER_CYCLE);
        let restarts = (1.0 + RUN_START_BYTES / traffic.shortest_run).min(SHORT_RUN_SLOWDOWN);
        self.memory_cycles = first.max((second + third) * restarts);
        let decoding = DECODING_COST * (issue.statements / DECODED_STATEMENTS).min(MOST_DECODING);
        let computing = issue.cycles / threads * (1.0 + decoding);
        let warm = overlapped(computing, self.memory_cycles, self.exposure());
        if conditions.cold_constants {
            let by_all_threads = constant_bytes.min(traffic.constant_bytes * threads);
            self.cold_cycles = (traffic.constant_bytes / Cpu::BYTES_PER_CYCLE[2])
                .max(by_all_threads / Cpu::SHARED_BYTES_PER_CYCLE);
        }
        let exposure = if self.prefetches { EXPOSED_PREFETCHED } else { EXPOSED_COLD };
        self.cycles = overlapped(warm, self.cold_cycles, exposure);
        self.cycles += CYCLES_PER_COLD_STATEMENT * issue.statements * issue.versions;
        self.cycles +=
            if self.prefetches { CYCLES_PER_PREFETCH * issue.steps / threads } else { 0.0 };
    }

    fn add_threads(
        &mut self,
        geometry: &Geometry<'_>,
        key: StageKey,
        cpu: &Cpu,
        conditions: Conditions,
    ) {
        let Sharing { items, threads, is_in_order, .. } = self.sharing;
        let (is_root, all_threads) = (geometry.root(key) == key, cpu.threads as f64);
        if is_root && geometry.state.stage(key).argument.is_none() && cpu.threads > 1 {
            self.cycles += cpu.distance() * self.buffer_bytes
                / Cpu::BYTES_PER_CYCLE_BETWEEN_CORES
                / all_threads;
        }
        if conditions.cold_constants && !is_in_order {
            let foreign = activation_bytes(geometry, key) * (1.0 - 1.0 / all_threads);
            self.crossing_cycles = cpu.distance() * self.exposure() * foreign
                / threads
                / Cpu::BYTES_PER_CYCLE_FROM_ANOTHER_CORE;
            self.cycles += self.crossing_cycles;
        }
        if is_root && items > 1.0 {
            self.cycles += cpu.cycles_to_share(items.min(all_threads))
                + Cpu::CYCLES_PER_ITEM * items / threads;
        }
    }
}

fn overlapped(a: f64, b: f64, exposure: f64) -> f64 {
    a.max(b) + exposure * a.min(b)
}

fn depth(geometry: &Geometry<'_>, key: StageKey) -> usize {
    let Some((host, outer_loops)) = geometry.state.host(key) else { return 0 };
    let outside = &geometry.state.stage(host).loops[..outer_loops];
    1 + outside.iter().filter(|iter| geometry.extent(host).iters[iter.0] > 1).count()
}

/// Whether threads get consecutive parts of a stage, as they do of most layers' tensors.
fn shares_out_in_order(geometry: &Geometry<'_>, root: StageKey, parallel: IterKey) -> bool {
    let outermost = geometry.unfused_loops(root, &[parallel])[0];
    let first_axis = geometry.state.stage(root).shape().iter().position(|size| *size > 1);
    first_axis.is_some_and(|axis| geometry.axis_spans(root, &[outermost])[axis] > 1)
}

fn constant_bytes(geometry: &Geometry<'_>, key: StageKey) -> f64 {
    let inputs = geometry.state.stage(key).inputs.iter().map(|input| geometry.state.stage(*input));
    let constants = inputs.filter(|stage| stage.is_constant);
    constants.map(|stage| volume(stage.shape()) * stage.definition.dtype.bytes() as f64).sum()
}

/// The task's inputs and outputs that a stage touches, constants aside.
pub(super) fn activation_bytes(geometry: &Geometry<'_>, key: StageKey) -> f64 {
    let state = geometry.state;
    let read = geometry.operands(key, state.stage(key).shape().into());
    let touched =
        read.iter().map(|operand| operand.source).chain([key]).map(|key| state.stage(key));
    let activations = touched.filter(|stage| stage.argument.is_some() && !stage.is_constant);
    activations.map(|stage| volume(stage.shape()) * stage.definition.dtype.bytes() as f64).sum()
}

/// How many threads are busy on average, when items at the edges are smaller by `overhang` in all.
fn busy_threads(items: f64, overhang: f64, cpu: &Cpu) -> f64 {
    if items == 1.0 {
        return 1.0;
    }
    // In whole items. A thread that is done takes over what another has not begun.
    let (work, threads) = (items / overhang, cpu.threads as f64);
    let busiest = (items / threads).ceil().min(work / threads + 0.5).max(1.0).max(work / threads);
    (work / (busiest + cpu.straggling_items())).max(1.0)
        * (1.0 - STRAGGLING / (items / threads).max(1.0))
}
