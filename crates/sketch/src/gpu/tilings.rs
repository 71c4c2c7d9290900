//! The promising tilings of a contraction, listed once for each task.
//!
//! Tile lengths are good or bad only together. So whole tilings are ranked by a rough count of
//! cycles, and each decision's legal values and priors are those of the tilings that agree with the
//! decisions before it.

use std::collections::BTreeMap;

use tune_schedule::{Spans, StageKey};
use tune_target::Gpu;

use super::contraction::{Contraction, SharedTile};
use super::footprint::{tiles_in, volume};
use crate::SpaceKind;
use crate::builder::Builder;

const REGISTER_LENGTHS: [i64; 7] = [1, 2, 3, 4, 6, 7, 8];
const THREAD_COUNTS: [i64; 13] = [1, 2, 3, 4, 5, 7, 8, 12, 14, 16, 32, 64, 128];
const DEPTH_SPLITS: [i64; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];
const MAX_SIDE_REGISTERS: i64 = 8;
const MAX_SIDE_THREADS: i64 = 128;
const MAX_THREADS: i64 = 512;
/// The share of a side's tiles that must lie inside the tensor.
const MIN_USEFUL_SHARE: f64 = 0.7;
/// The ways that are kept of spreading one number of registers and threads over a side's axes.
const SHAPES_KEPT: usize = 2;
const TILINGS_KEPT: usize = 2000;
/// A tiling that looks this many times slower than the best is left out.
const MAX_SLOWDOWN: f64 = 2.5;
/// A prior falls with this power of the slowdown.
const SHARPNESS: i32 = 8;

#[derive(Clone, Debug)]
pub(super) struct Tiling {
    /// For each spatial axis, the values that a thread computes and the threads along it.
    pub registers: Spans,
    pub threads: Spans,
    /// For each axis, the length of a block's tile in one step of the reduction.
    pub tile: Spans,
    /// How many blocks share each reduction. A second kernel adds up their results.
    pub depth_split: i64,
    cycles: f64,
}

/// Some of a tiling's spatial axes. The others have lengths of 1.
#[derive(Clone)]
struct Part {
    registers: Spans,
    threads: Spans,
}

impl Part {
    fn joined(&self, other: &Part) -> Part {
        let times = |a: &Spans, b: &Spans| a.iter().zip(b).map(|(a, b)| a * b).collect();
        Part {
            registers: times(&self.registers, &other.registers),
            threads: times(&self.threads, &other.threads),
        }
    }

    /// With the given lengths along the reduction.
    fn tile(&self, reduction: &[i64]) -> Spans {
        let spatial = self
            .registers
            .iter()
            .zip(&self.threads)
            .map(|(registers, threads)| registers * threads);
        spatial.chain(reduction.iter().copied()).collect()
    }
}

/// The best first. Empty if no tile fits shared memory.
pub(super) fn promising(contraction: &Contraction, gpu: &Gpu, kind: SpaceKind) -> Vec<Tiling> {
    let [rows, columns, batches] = [0, 1, 2].map(|side| parts(contraction, side, kind));
    let steps = reduction_tiles(contraction, kind);
    let (mut tilings, mut best) = (Vec::new(), f64::INFINITY);
    let whole = volume(&contraction.extents[..contraction.rank]);
    let fewest_threads = if whole >= 4096 { 32 } else { 1 };
    for (batch, row) in batches.iter().flat_map(|batch| rows.iter().map(move |row| (batch, row))) {
        let partial = batch.joined(row);
        for column in &columns {
            if !(fewest_threads..=MAX_THREADS)
                .contains(&(volume(&partial.threads) * volume(&column.threads)))
            {
                continue;
            }
            let part = partial.joined(column);
            for block in steps.iter().filter_map(|step| Block::new(contraction, &part, step, gpu)) {
                for depth_split in DEPTH_SPLITS {
                    let Some(cycles) = block.cycles(contraction, depth_split, gpu) else {
                        continue;
                    };
                    best = best.min(cycles);
                    if cycles < MAX_SLOWDOWN * best {
                        let Part { registers, threads } = part.clone();
                        tilings.push(Tiling {
                            registers,
                            threads,
                            tile: block.tile.clone(),
                            depth_split,
                            cycles,
                        });
                    }
                }
            }
        }
        if tilings.len() > 4 * TILINGS_KEPT {
            tilings.select_nth_unstable_by(TILINGS_KEPT, |a, b| a.cycles.total_cmp(&b.cycles));
            tilings.truncate(TILINGS_KEPT);
        }
    }
    tilings.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    tilings.truncate(TILINGS_KEPT);
    tilings.retain(|tiling| tiling.cycles < MAX_SLOWDOWN * best);
    tilings
}

/// The ways to tile the axes of one side.
fn parts(contraction: &Contraction, side: usize, kind: SpaceKind) -> Vec<Part> {
    let Contraction { extents, rank, sides, .. } = contraction;
    let ones = Spans::from_elem(1, *rank);
    let mut parts = vec![Part { registers: ones.clone(), threads: ones }];
    let matrix: f64 = sides[..2].iter().flatten().map(|axis| extents[*axis] as f64).product();
    if side == 2 && matrix >= 256.0 {
        return parts;
    }
    let useful_share = |part: &Part| -> f64 {
        let share = |(length, extent): (&i64, &i64)| {
            *extent as f64 / (tiles_in(*extent, *length) * length) as f64
        };
        part.tile(&[]).iter().zip(extents).map(share).product()
    };
    // Among equals, the tile that fetches least is best, and then the one with the longest rows.
    let waste = |part: &Part| {
        let operand = &contraction.operands[side.min(1)];
        let fetched =
            volume(&operand.load.spans(&part.tile(&extents[*rank..]), &operand.shape)) as f64;
        let last =
            sides[side].last().map_or(1, |axis| part.registers[*axis].pow(2) * part.threads[*axis]);
        fetched.powf(0.25) / useful_share(part) / (last as f64).powf(0.03)
    };
    let least_share = if kind == SpaceKind::Ansor { 1.0 } else { MIN_USEFUL_SHARE };
    let most_registers = if side == 2 { 1 } else { MAX_SIDE_REGISTERS };
    for &axis in sides[side].iter().rev() {
        let mut alike: BTreeMap<(i64, i64), Vec<(f64, Part)>> = BTreeMap::new();
        for (part, registers) in
            parts.iter().flat_map(|part| REGISTER_LENGTHS.map(|length| (part, length)))
        {
            for threads in THREAD_COUNTS {
                let totals = (volume(&part.registers) * registers, volume(&part.threads) * threads);
                if totals.0 > most_registers || totals.1 > MAX_SIDE_THREADS {
                    break;
                }
                let mut longer = part.clone();
                (longer.registers[axis], longer.threads[axis]) = (registers, threads);
                if registers <= extents[axis] && useful_share(&longer) >= least_share {
                    alike.entry(totals).or_default().push((waste(&longer), longer));
                }
            }
        }
        let best_few = |mut shapes: Vec<(f64, Part)>| {
            shapes.sort_by(|a, b| a.0.total_cmp(&b.0));
            shapes.into_iter().take(SHAPES_KEPT).map(|(_, part)| part)
        };
        parts = alike.into_values().flat_map(best_few).collect();
    }
    parts
}

/// The lengths of one step along each reduction axis. A window is taken whole or one at a time.
fn reduction_tiles(contraction: &Contraction, kind: SpaceKind) -> Vec<Spans> {
    let Contraction { extents, rank, depth, windows, is_dot_product, .. } = contraction;
    let (extent, unit) = (extents[*depth], if *is_dot_product { 4 } else { 1 });
    let mut lengths: Vec<i64> =
        (1..=64).map(|length| length * unit).filter(|length| extent % length == 0).collect();
    if lengths.iter().any(|length| length % (8 * unit) == 0) {
        lengths.retain(|length| length % (4 * unit) == 0);
    } else if kind == SpaceKind::Full {
        lengths.extend(
            [8, 16].map(|length| length * unit).into_iter().filter(|length| *length < extent),
        );
    }
    let mut steps = Vec::new();
    for (stepped, length) in
        (0..=windows.len()).flat_map(|stepped| lengths.iter().map(move |length| (stepped, length)))
    {
        let mut step = Spans::from_elem(1, extents.len() - rank);
        windows[stepped..].iter().for_each(|axis| step[axis - rank] = extents[*axis]);
        step[depth - rank] = *length;
        steps.push(step);
    }
    // About 24 terms hide a wait for memory and leave room for two tiles.
    let oddness = |step: &Spans| {
        let skipped = windows.iter().filter(|axis| step[*axis - rank] == 1).count() as f64;
        let is_round = (step[depth - rank] as u64).is_power_of_two();
        ((volume(step) / unit) as f64 / 28.0).ln().abs()
            + 0.6 * skipped
            + if is_round { 0.0 } else { 0.6 }
    };
    steps.sort_by(|a, b| oddness(a).total_cmp(&oddness(b)));
    steps.truncate(5);
    steps
}

/// What one block does in one step of the reduction.
struct Block {
    tile: Spans,
    warps: f64,
    /// How many fit an SM at once.
    resident: f64,
    /// A warp's instructions, the cycles that they take to issue, and its cycles in shared memory.
    instructions: f64,
    issue_cycles: f64,
    shared_cycles: f64,
    fetched_bytes: f64,
}

/// Latencies in cycles, and the rate between L2 and an SM.
const GLOBAL_WAIT: f64 = 550.0;
const SECOND_KERNEL: f64 = 3200.0;
const L2_BYTES_PER_CYCLE: f64 = 24.0;

/// How many times its bytes an access moves, when it has rows of this many in sectors of 32.
fn sector_waste(row_bytes: i64) -> f64 {
    (32.0 / row_bytes as f64).max(1.0).sqrt()
}

impl Block {
    fn new(contraction: &Contraction, part: &Part, step: &[i64], gpu: &Gpu) -> Option<Block> {
        let (tile, threads, accumulators) =
            (part.tile(step), volume(&part.threads), volume(&part.registers));
        let own_tile: Spans = part.registers.iter().chain(step).copied().collect();
        let (mut shared_bytes, mut fetched_bytes, mut held_bytes) = (0, 0.0, 0);
        let (mut loads, mut shared_cycles, mut fills) = (0.0, 0.0, 0.0);
        for (side, operand) in contraction.operands.iter().enumerate() {
            let SharedTile { spans, lanes, bytes, .. } = contraction.shared_tile(side, &tile);
            shared_bytes = bytes.saturating_add(shared_bytes);
            if shared_bytes > gpu.shared_bytes_per_block as i64 {
                return None;
            }
            let vectors = tiles_in(volume(&spans), threads * lanes);
            held_bytes += vectors * (lanes * operand.element_bytes).max(4);
            fills += vectors as f64;
            let innermost = operand.innermost()?;
            let is_whole_row = spans[innermost] >= operand.shape[innermost];
            let waste = if is_whole_row {
                1.0
            } else {
                sector_waste(spans[innermost] * operand.element_bytes)
            };
            fetched_bytes += (volume(&spans) * operand.element_bytes) as f64 * waste;

            let own = operand.load.spans(&own_tile, &operand.shape);
            let along = (0..contraction.rank)
                .find(|axis| operand.load.dimension_of(*axis) == Some(innermost));
            let run = along
                .map_or(own[innermost], |axis| contraction.contiguous(axis, part.registers[axis]));
            let load_bytes = (operand.element_bytes << run.trailing_zeros().min(4)).min(16);
            let own_loads = (volume(&own) * operand.element_bytes) as f64 / load_bytes as f64;
            loads += own_loads;
            shared_cycles += own_loads * if load_bytes == 16 { 2.0 } else { 1.2 };
        }
        let registers = accumulators + held_bytes / 4 + 40;
        let warps = tiles_in(threads, 32);
        if registers > (gpu.registers_per_block as i64 / (32 * warps)).min(224) {
            return None;
        }
        let products = (accumulators * volume(step)) as f64
            / if contraction.is_dot_product { 4.0 } else { 1.0 };
        let instructions = products + loads + 6.0 * fills + 12.0;
        let limits = [
            gpu.registers_per_block as i64 / (32 * warps * registers),
            gpu.threads_per_multiprocessor as i64 / (32 * warps),
            gpu.shared_bytes_per_multiprocessor as i64 / (2 * shared_bytes),
        ];
        Some(Block {
            tile,
            warps: warps as f64,
            resident: limits.into_iter().fold(32, i64::min).max(1) as f64,
            instructions,
            issue_cycles: instructions.max(products * 128.0 / gpu.lanes_per_multiprocessor as f64),
            shared_cycles: shared_cycles + 6.0 * fills,
            fetched_bytes,
        })
    }

    /// The cycles of the busiest SM, if the reduction can be shared among that many blocks.
    fn cycles(&self, contraction: &Contraction, depth_split: i64, gpu: &Gpu) -> Option<f64> {
        let Contraction { extents, rank, depth, .. } = contraction;
        let count = |axes: std::ops::Range<usize>| -> f64 {
            axes.map(|axis| tiles_in(extents[axis], self.tile[axis]) as f64).product()
        };
        let (blocks, multiprocessors) = (count(0..*rank), gpu.multiprocessors as f64);
        let is_even = extents[*depth] % (depth_split * self.tile[*depth]) == 0;
        let partials = volume(&extents[..*rank]).saturating_mul(depth_split);
        if depth_split > 1 && (!is_even || blocks > 4.0 * multiprocessors || partials > 1 << 26) {
            return None;
        }
        let steps = count(*rank..extents.len()) / depth_split as f64;
        let queued = (blocks * depth_split as f64 / multiprocessors).ceil();
        let outputs = volume(&self.tile[..*rank]) as f64;
        let row = (0..*rank).rfind(|axis| extents[*axis] > 1).map_or(1, |axis| self.tile[axis]);
        let stored_bytes = 4.0 * outputs * sector_waste(4 * row);
        let start_and_end = 60.0 + 3.0 * outputs / (32.0 * self.warps);

        let issue =
            (queued * self.warps / 4.0).ceil() * (steps * self.issue_cycles + start_and_end);
        let shared = queued * self.warps * steps * self.shared_cycles;
        let traffic = queued * (steps * self.fetched_bytes + stored_bytes) / L2_BYTES_PER_CYCLE;
        let step_latency = (1.5 * self.instructions + 60.0).max(GLOBAL_WAIT);
        let latency = (queued / self.resident).ceil() * (GLOBAL_WAIT + steps * step_latency);
        let overlapped = [issue, shared, traffic, latency]
            .iter()
            .map(|cycles| cycles.powi(3))
            .sum::<f64>()
            .cbrt();
        let adding = SECOND_KERNEL + 4.0 * partials as f64 / multiprocessors / L2_BYTES_PER_CYCLE;
        Some(overlapped + if depth_split > 1 { adding } else { 0.0 })
    }
}

/// Asks for one length after another, until one tiling is left.
pub(super) fn choose<'a>(
    builder: &mut Builder<'_>,
    key: StageKey,
    contraction: &Contraction,
    tilings: &'a [Tiling],
) -> &'a Tiling {
    let best = tilings[0].cycles;
    let mut left: Vec<(&Tiling, f32)> = tilings
        .iter()
        .map(|tiling| (tiling, ((best / tiling.cycles) as f32).powi(SHARPNESS)))
        .collect();
    let mut ask = |kind: &'static str, axis: usize, value_of: &dyn Fn(&Tiling) -> i64| {
        // Tilings come best first, and a value's prior is that of the best that has it.
        let mut options: Vec<(i64, f32)> = Vec::new();
        for (tiling, prior) in &left {
            if options.iter().all(|(value, _)| *value != value_of(tiling)) {
                options.push((value_of(tiling), prior / left[0].1));
            }
        }
        let chosen = builder.choose_for_axis(kind, key, axis, options);
        left.retain(|(tiling, _)| value_of(tiling) == chosen);
    };
    ask("depth_split", 0, &|tiling| tiling.depth_split);
    for axis in (0..contraction.rank).rev().filter(|axis| contraction.extents[*axis] > 1) {
        ask("thread_tile", axis, &|tiling| tiling.registers[axis]);
        ask("threads_along", axis, &|tiling| tiling.threads[axis]);
    }
    for &axis in contraction.windows.iter().chain([&contraction.depth]) {
        ask("reduction_step", axis, &|tiling| tiling.tile[axis]);
    }
    left[0].0
}
