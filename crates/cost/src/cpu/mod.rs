//! Features and the analytic estimate for CPUs, in units of the hardware.

mod issue;
mod traffic;

use smallvec::SmallVec;
use tune_schedule::{Annotation, IterKey, Place, StageKey, State};
use tune_target::Cpu;

use crate::geometry::{Geometry, volume};
use crate::{Conditions, Description};
use issue::Issue;
use traffic::Traffic;

/// What one core draws into its first-, second- and third-level caches in a cycle.
const BYTES_PER_CYCLE: [f64; 3] = [40.0, 14.0, 6.0];

/// What one kernel writes, the next often reads on another core, and takes the lines back later.
const BYTES_PER_CYCLE_BETWEEN_CORES: f64 = 8.0;

/// Short pieces of another core's lines, which no prefetcher foresees.
const BYTES_PER_CYCLE_FROM_ANOTHER_CORE: f64 = 1.2;

/// Starting a kernel on the other threads and waiting for them, and taking one item.
const CYCLES_PER_PARALLEL_KERNEL: f64 = 1500.0;
const CYCLES_PER_ITEM: f64 = 25.0;

/// Decoding code that has outgrown the cache of micro-operations, and fetching it the first time.
const DECODED_STATEMENTS: f64 = 1500.0;
const CYCLES_PER_COLD_STATEMENT: f64 = 3.0;

/// One stage's share of the time.
#[derive(Clone, Debug, Default)]
struct StageCost {
    issue: Issue,
    traffic: Traffic,
    /// On the busiest thread.
    cycles: f64,
    memory_cycles: f64,
    cold_cycles: f64,
    /// Waiting for activations that a neighbouring layer left with another thread.
    crossing_cycles: f64,
    items: f64,
    /// The threads that are busy on average.
    threads: f64,
    /// How many times each element is computed.
    repeats: f64,
    overhang: f64,
    /// 0 at the root, else how many loops of several passes its host has around it, plus one.
    depth: f64,
    buffer_bytes: f64,
    prefetches: bool,
    reads_packed: bool,
}

impl StageCost {
    fn of(geometry: &Geometry<'_>, key: StageKey, cpu: &Cpu, conditions: Conditions) -> StageCost {
        let (state, extent) = (geometry.state, geometry.extent(key));
        let (stage, root) = (state.stage(key), geometry.root(key));
        let outermost =
            state.stage(root).loops.iter().find(|iter| geometry.extent(root).iters[iter.0] > 1);
        let parallel = outermost
            .filter(|iter| state.stage(root).iters[iter.0].annotation == Annotation::Parallel);
        let items = parallel.map_or(1.0, |iter| geometry.extent(root).iters[iter.0] as f64);
        let inside = state.stage(root).loops.iter().copied().filter(|iter| Some(iter) != parallel);
        let item = geometry.axis_spans(root, &inside.collect::<SmallVec<[_; 16]>>());
        let threads =
            busy_threads(items, geometry.overhang_of(root, items, &item), cpu.threads as f64);

        let issue = Issue::of(geometry, key, cpu);
        let traffic = Traffic::of(geometry, key, &issue, cpu);
        let [first, second, third] =
            [0, 1, 2].map(|cache| traffic.bytes_into[cache] / BYTES_PER_CYCLE[cache] / threads);
        // Hardware prefetchers lose their way in short runs.
        let memory_cycles =
            first.max((second + third) * (1.0 + 128.0 / traffic.shortest_run).min(2.0));
        let computing =
            issue.cycles / threads * (1.0 + 0.1 * (issue.statements / DECODED_STATEMENTS).min(2.0));
        // A long reduction hides its neighbours' misses; a sweep with little to compute does not.
        let overlap = if issue.steps_per_accumulation > 8.0 { 0.15 } else { 0.5 };
        let warm = computing.max(memory_cycles) + overlap * computing.min(memory_cycles);
        let cold_cycles = if conditions.cold_constants {
            traffic.constant_bytes / BYTES_PER_CYCLE[2]
        } else {
            0.0
        };
        let prefetches = stage.prefetch.is_some();
        let exposed = if prefetches { 0.25 } else { 0.6 };
        let mut cycles = warm.max(cold_cycles) + exposed * warm.min(cold_cycles);
        cycles += CYCLES_PER_COLD_STATEMENT * issue.statements * issue.versions;
        cycles += if prefetches { 0.2 * issue.steps / threads } else { 0.0 };
        let buffer_bytes =
            volume(geometry.stored_shape(key)) * stage.definition.dtype.bytes() as f64;
        if root == key && stage.argument.is_none() && cpu.threads > 1 {
            cycles += buffer_bytes / BYTES_PER_CYCLE_BETWEEN_CORES / cpu.threads as f64;
        }
        let is_in_order = parallel.is_some_and(|iter| shares_out_in_order(geometry, root, *iter));
        let crossing_cycles = match conditions.cold_constants && !is_in_order {
            true => {
                let foreign = activation_bytes(geometry, key) * (1.0 - 1.0 / cpu.threads as f64);
                overlap * foreign / threads / BYTES_PER_CYCLE_FROM_ANOTHER_CORE
            }
            false => 0.0,
        };
        cycles += crossing_cycles;
        if root == key && items > 1.0 {
            cycles += CYCLES_PER_PARALLEL_KERNEL + CYCLES_PER_ITEM * items / threads;
        }
        let depth = match stage.place {
            Place::At(host, iter) => {
                let outside = &state.stage(host).loops[..=state.stage(host).position(iter).0];
                1 + outside.iter().filter(|iter| geometry.extent(host).iters[iter.0] > 1).count()
            }
            _ => 0,
        };
        StageCost {
            issue,
            traffic,
            cycles,
            memory_cycles,
            cold_cycles,
            crossing_cycles,
            items,
            threads,
            repeats: volume(&extent.region) * extent.runs / volume(stage.shape()),
            overhang: extent.overhang,
            depth: depth as f64,
            buffer_bytes,
            prefetches,
            reads_packed: stage.inputs.iter().any(|input| state.stage(*input).is_packed),
        }
    }
}

/// Whether threads get consecutive parts of a stage, as they do of most layers' tensors.
fn shares_out_in_order(geometry: &Geometry<'_>, root: StageKey, parallel: IterKey) -> bool {
    let outermost = geometry.unfused_loops(root, &[parallel])[0];
    let first_axis = geometry.state.stage(root).shape().iter().position(|size| *size > 1);
    first_axis.is_some_and(|axis| geometry.axis_spans(root, &[outermost])[axis] > 1)
}

/// The task's inputs and outputs that a stage touches, constants aside.
fn activation_bytes(geometry: &Geometry<'_>, key: StageKey) -> f64 {
    let state = geometry.state;
    let read = geometry.operands(key, state.stage(key).shape().into());
    let touched =
        read.iter().map(|operand| operand.source).chain([key]).map(|key| state.stage(key));
    let activations = touched.filter(|stage| stage.argument.is_some() && !stage.is_constant);
    activations.map(|stage| volume(stage.shape()) * stage.definition.dtype.bytes() as f64).sum()
}

/// How many threads are busy on average, when items at the edges are smaller by `overhang` in all.
fn busy_threads(items: f64, overhang: f64, threads: f64) -> f64 {
    if items == 1.0 {
        return 1.0;
    }
    // In whole items. A thread that is done takes over what another has not begun.
    let work = items / overhang;
    let busiest = (items / threads).ceil().min(work / threads + 0.5).max(1.0).max(work / threads);
    // With few items, a thread that falls behind cannot be helped.
    (work / busiest).max(1.0) * (1.0 - 0.03 / (items / threads).max(1.0))
}

/// The whole program's numbers, with the stage that takes longest and the next.
struct Summary<'a> {
    cpu: &'a Cpu,
    conditions: Conditions,
    cycles: f64,
    crossing_cycles: f64,
    stages: f64,
    kernels: f64,
    statements: f64,
    code_size: f64,
    main: StageCost,
    second: StageCost,
}

macro_rules! features {
    ($all:ident, $main:ident, $issue:ident: $($name:ident = $value:expr,)*) => {
        pub(crate) const FEATURE_NAMES: &[&str] = &[$(stringify!($name),)*];

        fn features($all: &Summary<'_>) -> Vec<f32> {
            let ($main, $issue) = (&$all.main, &$all.main.issue);
            vec![$(f64::from($value).clamp(0.0, 1e30) as f32,)*]
        }
    };
}

features! { all, main, issue:
    vector_bytes = all.cpu.isa.vector_bytes() as f64,
    registers = all.cpu.isa.vector_registers() as f64,
    fma_per_cycle = all.cpu.fma_per_cycle,
    threads = all.cpu.threads as f64,
    cold_constants = all.conditions.cold_constants,
    cycles = all.cycles,
    stages = all.stages,
    kernels = all.kernels,
    statements = all.statements,
    code_size = all.code_size,
    crossing_share = all.crossing_cycles / all.cycles,
    main_share = main.cycles / all.cycles,
    memory_share = main.memory_cycles / all.cycles,
    cold_share = main.cold_cycles / all.cycles,
    items_per_thread = main.items / all.cpu.threads as f64,
    thread_use = main.threads / all.cpu.threads as f64,
    repeats = main.repeats,
    overhang = main.overhang,
    depth = main.depth,
    buffer_in_l1 = main.buffer_bytes / all.cpu.l1_bytes as f64,
    prefetches = main.prefetches,
    reads_packed = main.reads_packed,
    vectors = issue.vectors,
    rows = issue.accumulators / issue.vectors,
    lane_use = issue.lane_use,
    reduces_lanes = issue.reduces_lanes,
    register_use = issue.accumulators / all.cpu.isa.vector_registers() as f64,
    unrolled_terms = issue.unrolled_terms,
    innermost_passes = issue.innermost_passes,
    steps_per_accumulation = issue.steps_per_accumulation,
    operations = issue.operations,
    guards = issue.guards,
    vector_loads_per_statement = issue.vector_loads / issue.statements.max(1.0),
    broadcasts_per_statement = issue.broadcasts / issue.statements.max(1.0),
    gathered_per_statement = issue.gathered_lanes / issue.statements.max(1.0),
    spills = issue.spills,
    set_pressure = issue.set_pressure,
    l1_bytes_per_cycle = main.traffic.bytes_into[0] / issue.cycles.max(1.0),
    l2_bytes_per_cycle = main.traffic.bytes_into[1] / issue.cycles.max(1.0),
    l3_bytes_per_cycle = main.traffic.bytes_into[2] / issue.cycles.max(1.0),
    l1_fill = main.traffic.fill[0],
    l2_fill = main.traffic.fill[1],
    l1_overflow = main.traffic.overflow[0],
    l2_overflow = main.traffic.overflow[1],
    shortest_run = main.traffic.shortest_run,
    second_share = all.second.cycles / all.cycles,
    second_memory_share = all.second.memory_cycles / all.cycles,
    second_depth = all.second.depth,
    second_repeats = all.second.repeats,
    second_statements = all.second.issue.statements,
    second_gathers = all.second.issue.gathered_lanes > 0.0,
    second_buffer_in_l1 = all.second.buffer_bytes / all.cpu.l1_bytes as f64,
    second_shortest_run = all.second.traffic.shortest_run,
}

pub(crate) fn describe(state: &State, cpu: &Cpu, conditions: Conditions) -> Description {
    const CYCLES_PER_CALL: f64 = 50.0;
    let geometry = Geometry::of(state);
    let (main, second) = Default::default();
    let mut all = Summary {
        cpu,
        conditions,
        cycles: CYCLES_PER_CALL,
        crossing_cycles: 0.0,
        stages: 0.0,
        kernels: 0.0,
        statements: 0.0,
        code_size: 0.0,
        main,
        second,
    };
    let runs = |key: &&StageKey| {
        state.stage(**key).is_computed() && !state.stage(geometry.root(**key)).is_prepared()
    };
    for &key in state.order().iter().filter(runs) {
        let mut cost = StageCost::of(&geometry, key, cpu, conditions);
        all.cycles += cost.cycles;
        all.crossing_cycles += cost.crossing_cycles;
        all.stages += 1.0;
        all.kernels += f64::from(cost.depth == 0.0);
        all.statements += cost.issue.statements;
        all.code_size += cost.issue.statements * cost.issue.versions;
        for rank in [&mut all.main, &mut all.second] {
            if cost.cycles > rank.cycles {
                std::mem::swap(rank, &mut cost);
            }
        }
    }
    let mut features = features(&all);
    features.iter_mut().filter(|feature| feature.is_nan()).for_each(|feature| *feature = 0.0);
    Description { features, estimate_seconds: all.cycles / (cpu.gigahertz * 1e9) }
}
