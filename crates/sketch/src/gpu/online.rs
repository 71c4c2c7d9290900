//! One kernel for two contractions with a softmax between them, as in attention.
//!
//! The softmax is online, so only one tile of the first contraction's result exists at a time.
//!
//! ```text
//! blockIdx.x, threadIdx.x: some rows of the second contraction, with all its columns
//!     for each step of its reduction:
//!         scores.shared = a tile of the first contraction
//!         a thread for each row: the peak and the total so far
//!         all threads: the tile's exponentials, and the other operand's tile
//!         sums.local = sums.local * decay + the step's products
//!     result = epilogue(sums.local, total)
//! ```

use std::collections::BTreeMap;

use tune_schedule::{Annotation, IterKey, Place, StageKey, State, Step};
use tune_target::Gpu;

use super::contraction::Contraction;
use super::loads::{Following, direct_loads, following, is_read_once, stored_loads, volume};
use super::part::Part;
use super::steps::unroll_up_to;
use super::tiled::Tiled;
use super::tilings::{self, Tiling, Within};
use crate::builder::{Builder, Loops};
use crate::capabilities::Capabilities;
use crate::structure::{Structure, fusable_producer};

/// A block's rows, the terms of a step, and its threads.
const HEIGHTS: [i64; 4] = [16, 32, 64, 128];
const WIDTHS: [i64; 3] = [16, 32, 64];
const BLOCK_SIZES: [i64; 3] = [64, 128, 256];
/// A thread reads its row of the scores in vectors of this many, and rows are padded by one.
const LANES: i64 = 4;
/// Inlining more than this around the softmax could make formulas vast.
const MAX_STAGES: usize = 24;

#[derive(Clone, Debug)]
pub(super) struct Online {
    /// The epilogue of the second contraction.
    pub host: StageKey,
    contractions: [StageKey; 2],
    /// The peak, and the sums of its exponentials that are no contraction.
    running: Vec<StageKey>,
    inlined: Vec<StageKey>,
    /// Whether a row of the scores lies along memory.
    has_contiguous_rows: bool,
    shapes: Vec<Shape>,
}

/// A block's lengths, with the ways to tile each contraction for them.
#[derive(Clone, Debug)]
struct Shape {
    lengths: [i64; 3],
    tilings: [(Contraction, Vec<Tiling>); 2],
}

impl Shape {
    fn cycles(&self) -> f64 {
        self.tilings.iter().map(|(_, tilings)| tilings[0].cycles).sum()
    }
}

impl Online {
    /// The one that ends in `host`, if there is one.
    pub fn of(
        state: &State,
        structure: &Structure,
        host: StageKey,
        gpu: &Gpu,
        capabilities: Capabilities,
    ) -> Option<Online> {
        let contraction = |key| Contraction::of(state, key, capabilities, None);
        let second = fusable_producer(state, host)
            .filter(|key| is_read_once(&stored_loads(state, host), *key))?;
        let last = contraction(second)?;
        let earlier = &state.order()[..state.position(second).0];
        let first = *earlier.iter().rfind(|key| contraction(**key).is_some())?;
        let fed = state.fed_by(first);
        let is_between = |key: &&StageKey| {
            ![first, second, host].contains(key) && state.stage(**key).place != Place::Inline
        };
        let (running, inlined): (Vec<StageKey>, Vec<StageKey>) =
            fed.iter().filter(is_between).partition(|key| state.stage(**key).is_reduction());
        let sums = state.sums_under(*running.first()?).ok()?;
        let is_kept = |key: &StageKey| {
            state.stage(*key).is_output()
                || structure.is_tangled(*key)
                || !structure.granules(*key).is_empty()
        };
        let is_sum = |key: &StageKey| sums.iter().any(|sum| sum.stage == *key);
        let side = (0..2).find(|side| fed.contains(&last.operands[*side].load.source))?;
        if fed.len() > MAX_STAGES
            || fed.iter().any(|key| *key != host && is_kept(key))
            || sums.len() != running.len()
            || !running[1..].iter().chain([&second]).all(is_sum)
        {
            return None;
        }

        let (columns, row) = (&last.sides[1 - side], *last.sides[side].last()?);
        let own = (0..last.rank).map(|axis| (!columns.contains(&axis)).then_some(axis)).collect();
        let followed = follow_back(state, &fed, own, [second, host], last.depth)?;
        let has_contiguous_rows = match *followed[&first].last_chunk()? {
            [outer, inner] if [outer, inner] == [Some(row), Some(last.depth)] => true,
            [outer, inner] if [inner, outer] == [Some(row), Some(last.depth)] => false,
            _ => return None,
        };
        let tiler = Tiler { state, gpu, capabilities, last: &last, followed: &followed, row };
        let mut shapes = Vec::new();
        for height in HEIGHTS.into_iter().filter(|it| *it < 2 * last.extents[row]) {
            for width in WIDTHS.into_iter().filter(|it| *it < last.extents[last.depth]) {
                let shape =
                    |threads| tiler.shape([first, second], [height, width, threads], running.len());
                shapes.extend(BLOCK_SIZES.into_iter().filter_map(shape));
            }
        }
        shapes.sort_by(|a, b| a.cycles().total_cmp(&b.cycles()));

        let contractions = [first, second];
        (!shapes.is_empty()).then_some(Online {
            host,
            contractions,
            running,
            inlined,
            has_contiguous_rows,
            shapes,
        })
    }

    /// The stages that its kernel computes, but for those that are inlined whatever is decided.
    pub fn stages(&self) -> impl Iterator<Item = StageKey> {
        let between = self.running.iter().chain(&self.inlined);
        between.chain(&self.contractions).copied().chain([self.host])
    }

    pub fn schedule(&self, builder: &mut Builder<'_>) {
        let [first, second] = self.contractions;
        let Shape { lengths: [height, width, threads], tilings } = self.choose_shape(builder);
        self.inlined.iter().for_each(|key| builder.inline(*key));
        let [producer, consumer] = [0, 1].map(|position| {
            let (key, (contraction, tilings)) = (self.contractions[position], &tilings[position]);
            let tiling = tilings::choose(builder, key, contraction, tilings).clone();
            Tiled::new(builder, key, contraction, tiling)
        });
        let steps = consumer.single_buffered().schedule(builder, self.host, second);
        for &key in &self.running {
            let [stage, target] = [key, second].map(|key| builder.state.position(key));
            let iter = builder.stage(second).position(steps);
            builder.apply(Step::ComputeOnline { stage, target, iter });
            let loops = Loops::from_slice(&builder.stage(key).loops);
            let (terms, rows) = loops.split_last().expect("it is a reduction");
            let rows = builder.fuse(key, rows);
            let rows = builder.split(key, rows, &[*threads.min(height)]);
            builder.annotate(key, rows[1], Annotation::ThreadX);
            if self.has_contiguous_rows {
                let parts = builder.split(key, *terms, &[LANES]);
                builder.annotate(key, parts[1], Annotation::Vectorize);
            }
            unroll_up_to(builder, key, *width);
        }
        let sums = builder.cache_write(first);
        builder.compute_at(first, second, steps);
        let stage = builder.state.position(first);
        let iter = builder.stage(first).position(IterKey(builder.stage(first).shape().len() - 2));
        builder.apply(Step::StorageAlign { stage, iter, factor: 2 * LANES, offset: LANES });

        producer.schedule(builder, first, sums);
    }

    fn choose_shape(&self, builder: &mut Builder<'_>) -> &Shape {
        let mut left: Vec<&Shape> = self.shapes.iter().collect();
        for (position, kind) in ["online_rows", "online_terms", "threads"].into_iter().enumerate() {
            let prior = |it: &Shape| (left[0].cycles() / it.cycles()).powi(2) as f32;
            let chosen = builder.choose(
                kind,
                self.host,
                left.iter().map(|it| (it.lengths[position], prior(it))),
            );
            left.retain(|it| it.lengths[position] == chosen);
        }
        left[0]
    }
}

struct Tiler<'a> {
    state: &'a State,
    gpu: &'a Gpu,
    capabilities: Capabilities,
    /// The second contraction, and its axis along which a block has many rows.
    last: &'a Contraction,
    row: usize,
    followed: &'a BTreeMap<StageKey, Following>,
}

impl Tiler<'_> {
    /// `None` unless both contractions have tilings that fit shared memory together.
    fn shape(
        &self,
        [first, second]: [StageKey; 2],
        lengths: [i64; 3],
        running: usize,
    ) -> Option<Shape> {
        let [height, width, _] = lengths;
        let words = (height + LANES) * (width + LANES) + (running as i64 + 1) * height;
        let room = self.gpu.shared_bytes_per_block as i64 - words * Gpu::WORD_BYTES;
        let consumer = self.tilings(second, lengths, room, Some(width))?;
        let bytes = |tiling: &Tiling| {
            (0..2).map(|side| consumer.0.shared_tile(side, &tiling.tile).bytes).sum::<i64>()
        };
        let producer =
            self.tilings(first, lengths, room - consumer.1.iter().map(bytes).max()?, None)?;
        Some(Shape { lengths, tilings: [producer, consumer] })
    }

    fn tilings(
        &self,
        key: StageKey,
        [height, width, threads]: [i64; 3],
        room: i64,
        step: Option<i64>,
    ) -> Option<(Contraction, Vec<Tiling>)> {
        let gpu = Gpu { shared_bytes_per_block: usize::try_from(room).ok()?, ..self.gpu.clone() };
        let suits = |(axis, length): (usize, &i64)| match self.followed[&key][axis] {
            Some(axis) if axis == self.row => *length == height,
            Some(axis) => *length == if axis == self.last.depth { width } else { 1 },
            // Another block for more columns would compute the scores again.
            None => *length >= self.state.stage(key).shape()[axis],
        };
        let admits = |part: &Part| {
            volume(&part.threads) == threads && part.tile(&[]).iter().enumerate().all(suits)
        };
        let is_usable = |contraction: &Contraction| {
            contraction.warps.is_none_or(|warps| {
                let is_even = |step| self.last.extents[self.last.depth] % step == 0;
                warps.flipped_side.is_none() && step.is_none_or(is_even)
            })
        };
        [Some(self.gpu), None].into_iter().find_map(|tensor_cores| {
            let contraction = Contraction::of(self.state, key, self.capabilities, tensor_cores)
                .filter(is_usable)?;
            let tilings = tilings::within(
                &contraction,
                &gpu,
                self.capabilities,
                Within { admits: &admits, step },
            );
            (!tilings.is_empty()).then_some((contraction, tilings))
        })
    }
}

/// How each of the `fed` stages follows the second contraction, if a tile of that needs only one tile
/// of each.
fn follow_back(
    state: &State,
    fed: &[StageKey],
    own: Following,
    [second, host]: [StageKey; 2],
    depth: usize,
) -> Option<BTreeMap<StageKey, Following>> {
    let after = state.fed_by(second);
    let mut followed: BTreeMap<_, _> = [second, host].map(|key| (key, own.clone())).into();
    for &key in fed[1..].iter().rev() {
        let reader: Following = followed.get(&key)?.iter().copied().chain([Some(depth)]).collect();
        for load in direct_loads(state, key).iter().filter(|load| fed.contains(&load.source)) {
            let following = match after.contains(&load.source) {
                true => own.clone(),
                false => following(load, state.stage(load.source).shape(), &reader)?,
            };
            if *followed.entry(load.source).or_insert_with(|| following.clone()) != following {
                return None;
            }
        }
    }
    Some(followed)
}
