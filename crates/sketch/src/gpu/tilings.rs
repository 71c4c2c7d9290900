//! The promising tilings of a contraction, listed once for each task.
//!
//! Tile lengths are good or bad only together. So whole tilings are ranked by a rough count of
//! cycles, and each decision's legal values and priors are those of the tilings that agree with the
//! decisions before it. `any_tiling` reaches those that the ranking leaves out.

use std::collections::BTreeMap;

use tune_schedule::{Spans, StageKey};
use tune_target::Gpu;

use super::contraction::Contraction;
use super::cycles::Block;
use super::loads::volume;
use super::part::Part;
use crate::builder::Builder;
use crate::capabilities::Capabilities;
use crate::lengths::tiles_in;

pub(super) const REGISTER_LENGTHS: [i64; 9] = [1, 2, 3, 4, 6, 7, 8, 12, 16];
pub(super) const THREAD_COUNTS: [i64; 13] = [1, 2, 3, 4, 5, 7, 8, 12, 14, 16, 32, 64, 128];
pub(super) const DEPTH_SPLITS: [i64; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];
pub(super) const SLICES: [i64; 5] = [1, 2, 4, 8, 16];
pub(super) const MAX_SIDE_REGISTERS: i64 = 8;
const MAX_SIDE_THREADS: i64 = 128;
const MAX_THREADS: i64 = 512;
/// Blocks share a reduction only up to this many for each SM.
const FEW_BLOCKS: f64 = 4.0;
/// The share of a side's tiles that must lie inside the tensor.
const MIN_USEFUL_SHARE: f64 = 0.7;
const MIN_USEFUL_SHARE_BY_WARPS: f64 = 0.5;
/// The ways that are kept of spreading one number of registers and threads over a side's axes.
const SHAPES_KEPT: usize = 2;
const TILINGS_KEPT: usize = 3000;
/// A tiling that looks this many times slower than the best is left out.
const MAX_SLOWDOWN: f64 = 2.5;
/// A prior falls with this power of the slowdown.
const SHARPNESS: i32 = 8;
/// Tiles span several batches only if each has fewer results than this.
const SMALL_MATRIX: f64 = 256.0;
/// The powers by which what a tile fetches, and the length of its rows, count beside its overhang.
const FETCHED_WEIGHT: f64 = 0.25;
const ROW_WEIGHT: f64 = 0.03;
/// A step of this many terms hides a wait for memory, and leaves room for two tiles.
const IDEAL_TERMS: f64 = 28.0;
/// A window that is not taken whole, or a length that is no power of two, counts as being this far
/// from that in its logarithm.
const ODDNESS: f64 = 0.6;
const STEPS_KEPT: usize = 5;

#[derive(Clone, Debug)]
pub(super) struct Tiling {
    /// For each spatial axis, the values that a thread computes and the threads along it.
    pub registers: Spans,
    pub threads: Spans,
    /// For each axis, the length of a block's tile in one step of the reduction.
    pub tile: Spans,
    /// How many blocks share each reduction. A second kernel adds up their results.
    pub depth_split: i64,
    /// How many groups of a block's threads share each step.
    pub slices: i64,
    pub cycles: f64,
}

impl Tiling {
    /// Its prior, where that of `best` is 1.
    pub fn prior(&self, best: &Tiling) -> f32 {
        ((best.cycles / self.cycles) as f32).powi(SHARPNESS)
    }
}

/// The best first. Empty if no tile fits shared memory.
pub(super) fn promising(
    contraction: &Contraction,
    gpu: &Gpu,
    capabilities: Capabilities,
) -> Vec<Tiling> {
    ranked(contraction, gpu, capabilities, None)
}

/// What a kernel asks of one of its several contractions, whose reduction it cannot share.
#[derive(Clone, Copy)]
pub(super) struct Within<'a> {
    /// Whether threads may cover the results so.
    pub admits: &'a dyn Fn(&Part) -> bool,
    /// The length of a step, if that is given.
    pub step: Option<i64>,
}

pub(super) fn within(
    contraction: &Contraction,
    gpu: &Gpu,
    capabilities: Capabilities,
    within: Within,
) -> Vec<Tiling> {
    ranked(contraction, gpu, capabilities, Some(within))
}

fn ranked(
    contraction: &Contraction,
    gpu: &Gpu,
    capabilities: Capabilities,
    within: Option<Within>,
) -> Vec<Tiling> {
    let [rows, columns, batches] = [0, 1, 2].map(|side| parts(contraction, side, capabilities));
    let steps = match within.and_then(|it| it.step) {
        Some(length) => vec![Spans::from_elem(length, 1)],
        None => reduction_tiles(contraction, capabilities),
    };
    let may_share = within.is_none();
    let mut ranking = Ranking {
        contraction,
        gpu,
        capabilities,
        may_share,
        tilings: Vec::new(),
        limit: f64::INFINITY,
    };
    for (batch, row) in batches.iter().flat_map(|batch| rows.iter().map(move |row| (batch, row))) {
        let partial = batch.joined(row);
        for column in &columns {
            if volume(&partial.threads) * volume(&column.threads) <= MAX_THREADS
                && within.is_none_or(|it| (it.admits)(&partial.joined(column)))
            {
                ranking.add(&partial.joined(column), &steps);
            }
        }
        if ranking.tilings.len() > 2 * TILINGS_KEPT {
            ranking.keep_best();
        }
    }
    ranking.keep_best();
    ranking.tilings
}

struct Ranking<'a> {
    contraction: &'a Contraction,
    gpu: &'a Gpu,
    capabilities: Capabilities,
    /// Whether slices and blocks may share the reduction.
    may_share: bool,
    tilings: Vec<Tiling>,
    /// A tiling of more cycles would not be kept.
    limit: f64,
}

impl Ranking<'_> {
    /// Adds the ways to reduce for one tiling of the results.
    fn add(&mut self, part: &Part, steps: &[Spans]) {
        let Ranking { contraction, gpu, may_share, .. } = *self;
        let results = volume(&contraction.extents[..contraction.rank]);
        let fewest_threads = if results >= 4096 { Gpu::WARP } else { 1 };
        let has_few_threads = results / volume(&part.registers) < 256 * gpu.multiprocessors as i64;
        for slices in
            SLICES.into_iter().filter(|slices| *slices == 1 || may_share && has_few_threads)
        {
            let threads = slices * volume(&part.threads);
            let is_refused = !self.capabilities.idle_threads && part.leaves_threads_idle(slices);
            if is_refused || !(fewest_threads..=MAX_THREADS).contains(&threads) {
                continue;
            }
            let blocks =
                steps.iter().filter_map(|step| Block::new(contraction, part, step, slices, gpu));
            for block in blocks.filter(|block| !block.may_spill) {
                let are_few = may_share
                    && block.count(contraction) <= FEW_BLOCKS * gpu.multiprocessors as f64;
                for depth_split in DEPTH_SPLITS.into_iter().filter(|it| *it == 1 || are_few) {
                    let cycles = block.cycles(contraction, depth_split, gpu);
                    let Some(cycles) = cycles.filter(|cycles| *cycles <= self.limit) else {
                        continue;
                    };
                    self.limit = self.limit.min(MAX_SLOWDOWN * cycles);
                    let (Part { registers, threads }, tile) = (part.clone(), block.tile.clone());
                    self.tilings.push(Tiling {
                        registers,
                        threads,
                        tile,
                        depth_split,
                        slices,
                        cycles,
                    });
                }
            }
        }
    }

    fn keep_best(&mut self) {
        self.tilings.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
        self.limit = self
            .tilings
            .get(TILINGS_KEPT)
            .map_or(self.limit, |first_out| first_out.cycles.min(self.limit));
        self.tilings.truncate(TILINGS_KEPT);
        self.tilings.retain(|tiling| tiling.cycles <= self.limit);
    }
}

/// The ways to tile the axes of one side.
fn parts(contraction: &Contraction, side: usize, capabilities: Capabilities) -> Vec<Part> {
    let Contraction { extents, rank, sides, .. } = contraction;
    let ones = Spans::from_elem(1, *rank);
    let mut parts = vec![Part { registers: ones.clone(), threads: ones }];
    let matrix: f64 = sides[..2].iter().flatten().map(|axis| extents[*axis] as f64).product();
    if side == 2 && (matrix >= SMALL_MATRIX || contraction.warps.is_some()) {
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
        let fetched = volume(&operand.spans(&part.tile(&extents[*rank..]))) as f64;
        let last =
            sides[side].last().map_or(1, |axis| part.registers[*axis].pow(2) * part.threads[*axis]);
        fetched.powf(FETCHED_WEIGHT) / useful_share(part) / (last as f64).powf(ROW_WEIGHT)
    };
    let (least_share, most_registers) = match contraction.warps {
        Some(warps) => (MIN_USEFUL_SHARE_BY_WARPS, warps.most_registers(side)),
        None => (
            if capabilities.uneven_tiles { MIN_USEFUL_SHARE } else { 1.0 },
            if side == 2 { 1 } else { MAX_SIDE_REGISTERS },
        ),
    };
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
                let lines_up = contraction.warps.is_none_or(|it| it.lines_up(sides, side, &longer));
                if registers <= extents[axis] && lines_up && useful_share(&longer) >= least_share {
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
    parts.retain(|part| {
        contraction.warps.is_none_or(|warps| warps.covers(sides, extents, side, part))
    });
    parts
}

/// The lengths that one slice's step may have along the depth.
pub(super) fn depth_lengths(contraction: &Contraction, capabilities: Capabilities) -> Vec<i64> {
    let (extent, unit) = (contraction.extents[contraction.depth], contraction.depth_unit());
    let even = (1..=64).map(|length| length * unit).filter(|length| extent % length == 0);
    if let Some(warps) = contraction.warps {
        return even.filter(|length| length % warps.instruction.terms == 0).collect();
    }
    let is_uneven = |length: &i64| *length < extent && extent % length != 0;
    let uneven = [8, 16].map(|length| length * unit).into_iter().filter(is_uneven);
    even.chain(uneven.filter(|_| capabilities.uneven_tiles)).collect()
}

/// The lengths of one step along each reduction axis. A window is taken whole or one at a time.
fn reduction_tiles(contraction: &Contraction, capabilities: Capabilities) -> Vec<Spans> {
    let Contraction { extents, rank, depth, windows, .. } = contraction;
    let (mut lengths, unit) = (depth_lengths(contraction, capabilities), contraction.depth_unit());
    if extents[*depth] % (8 * unit) == 0 {
        lengths.retain(|length| length % (4 * unit) == 0 && extents[*depth] % length == 0);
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
    let oddness = |step: &Spans| {
        let skipped = windows.iter().filter(|axis| step[*axis - rank] == 1).count() as f64;
        let is_round = (step[depth - rank] as u64).is_power_of_two();
        ((volume(step) / unit) as f64 / IDEAL_TERMS).ln().abs()
            + ODDNESS * skipped
            + if is_round { 0.0 } else { ODDNESS }
    };
    steps.sort_by(|a, b| oddness(a).total_cmp(&oddness(b)));
    steps.truncate(STEPS_KEPT);
    steps
}

/// Asks for one length after another, until one tiling is left.
pub(super) fn choose<'a>(
    builder: &mut Builder<'_>,
    key: StageKey,
    contraction: &Contraction,
    tilings: &'a [Tiling],
) -> &'a Tiling {
    let mut left: Vec<&Tiling> = tilings.iter().collect();
    let mut ask = |kind: &'static str, axis: usize, value_of: &dyn Fn(&Tiling) -> i64| {
        // Tilings come best first, and a value's prior is that of the best that has it.
        let mut options: Vec<(i64, f32)> = Vec::new();
        for tiling in &left {
            if options.iter().all(|(value, _)| *value != value_of(tiling)) {
                options.push((
                    value_of(tiling),
                    tiling.prior(&tilings[0]) / left[0].prior(&tilings[0]),
                ));
            }
        }
        let chosen = builder.choose_for_axis(kind, key, axis, options);
        left.retain(|tiling| value_of(tiling) == chosen);
    };
    ask("depth_split", 0, &|tiling| tiling.depth_split);
    ask("depth_slices", 0, &|tiling| tiling.slices);
    for axis in (0..contraction.rank).rev().filter(|axis| contraction.extents[*axis] > 1) {
        ask("thread_tile", axis, &|tiling| tiling.registers[axis]);
        ask("threads_along", axis, &|tiling| tiling.threads[axis]);
    }
    for &axis in contraction.windows.iter().chain([&contraction.depth]) {
        ask("reduction_step", axis, &|tiling| tiling.tile[axis]);
    }
    left[0]
}
