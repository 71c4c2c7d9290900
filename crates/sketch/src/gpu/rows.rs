//! Kernels in which several threads share each reduction, as for a softmax, a normalisation or a
//! matrix-vector product.
//!
//! ```text
//! blockIdx.x, threadIdx.y: rows of the host
//!     each member: threadIdx.x strides over its reduction, and shuffles give all threads the total
//!     threadIdx.x strides over the rest of the host's row
//! ```

use std::ops::RangeInclusive;

use tune_schedule::{Annotation, IterKey, StageKey, State};
use tune_target::Gpu;

use super::loads::{Following, following, formula, stored_loads, stored_readers, terms, volume};
use super::packing::{pack_along, packable};
use super::steps::{SCALAR_PRIOR, block_sizes, near, powers_of_two, spread, vectors_fill};
use crate::builder::{Builder, Loops};
use crate::lengths::tiles_in;
use crate::structure::strides_along;

/// Shorter reductions and rows are not worth sharing.
const MIN_SHARED_LENGTH: i64 = 16;
/// The longest reduction that a thread does well alone.
const MOST_TERMS_ALONE: i64 = 64;
/// The threads that keep an SM busy while others wait for memory.
const BUSY_THREADS: f64 = 1024.0;
/// Along memory, a row is best shared so that each thread has this many terms, by at most this many.
const TERMS_ALONG: RangeInclusive<f64> = 4.0..=32.0;
const MOST_LANES_ALONG: f64 = 512.0;
/// Across memory, the least terms and the most threads, and the share of the busy threads to aim for.
const LEAST_TERMS_ACROSS: f64 = 8.0;
const MOST_LANES_ACROSS: f64 = 16.0;
const BUSY_SHARE_ACROSS: f64 = 0.25;
/// A block is best with at least this many rows, and at most this many threads.
const IDEAL_ROWS: f64 = 8.0;
const IDEAL_THREADS: f64 = 128.0;

/// The stages that have one value for each row of a host, and that only it needs.
pub(super) struct Rows {
    host: StageKey,
    pub members: Vec<StageKey>,
    /// The host's axes that tell rows apart.
    axes: Vec<usize>,
    count: i64,
    /// The host's elements in one row.
    pub length: i64,
    /// The longest reduction's terms, and its stage.
    longest: (i64, StageKey),
}

/// How threads share a row.
#[derive(Clone, Copy)]
pub(super) struct Sharing {
    pub lanes: i64,
    /// How many neighbouring elements a thread takes at a time.
    width: i64,
}

impl Rows {
    pub fn of(state: &State, host: StageKey, is_free: &dyn Fn(StageKey) -> bool) -> Option<Rows> {
        let shape = state.stage(host).shape();
        let own: Following = (0..shape.len()).map(Some).collect();
        let mut group = vec![(host, own, stored_loads(state, host))];
        let mut axes: Option<Vec<usize>> = None;
        for &key in
            state.order()[..state.position(host).0].iter().rev().filter(|key| is_free(**key))
        {
            let mut ways = group.iter().flat_map(|(_, reader, loads)| {
                let own = loads.iter().filter(|load| load.source == key);
                own.map(|load| following(load, state.stage(key).shape(), reader))
            });
            let Some(Some(following)) = ways.next() else { continue };
            let mut followed: Vec<usize> = following.iter().flatten().copied().collect();
            followed.sort_unstable();
            let is_member = |reader: &StageKey| group.iter().any(|(member, ..)| member == reader);
            if ways.all(|other| other.as_ref() == Some(&following))
                && stored_readers(state, key).iter().all(is_member)
                && *axes.get_or_insert_with(|| followed.clone()) == followed
            {
                group.push((key, following, stored_loads(state, key)));
            }
        }
        let members: Vec<StageKey> = group[1..].iter().map(|(key, ..)| *key).collect();
        let longest = members
            .iter()
            .map(|key| (terms(state, *key), *key))
            .max()
            .filter(|(terms, _)| *terms > 1)?;
        let mut axes = axes?;
        axes.dedup();
        let count: i64 = axes.iter().map(|axis| shape[*axis]).product();
        Some(Rows { host, members, axes, count, length: volume(shape) / count, longest })
    }

    /// Whether there are rows enough, or short enough, for one block to do the whole of each.
    pub fn fill(&self, gpu: &Gpu) -> bool {
        self.count >= gpu.multiprocessors as i64 / 4 || self.length <= 8192
    }

    /// Neighbours should read neighbouring elements, so many threads suit a reduction along memory,
    /// and few suit one across it.
    pub fn choose_sharing(&self, builder: &mut Builder<'_>, gpu: &Gpu) -> Sharing {
        let (terms, stage) = self.longest;
        let work = terms.max(self.length);
        if work < MIN_SHARED_LENGTH {
            return Sharing { lanes: 1, width: 1 };
        }
        let along_memory = axis_along_memory(builder, stage);
        let is_vector = |width: &i64| {
            along_memory.is_some() && builder.capabilities.vector_reductions && terms % width == 0
        };
        let widest = [4, 2].into_iter().find(is_vector).unwrap_or(1);
        let widths =
            powers_of_two(1, widest).map(|it| (it, if it == widest { 1.0 } else { SCALAR_PRIOR }));
        let width = builder.choose("row_vector", self.host, widths);

        let wanted = gpu.multiprocessors as f64 * BUSY_THREADS / self.count as f64;
        let ideal = match along_memory {
            Some(_) => wanted
                .max(Gpu::WARP as f64)
                .max(work as f64 / TERMS_ALONG.end())
                .min(work as f64 / TERMS_ALONG.start())
                .min(MOST_LANES_ALONG),
            None => (wanted * BUSY_SHARE_ACROSS)
                .min(work as f64 / LEAST_TERMS_ACROSS)
                .clamp(1.0, MOST_LANES_ACROSS),
        };
        let most = (work / width).min(gpu.threads_per_block as i64);
        // Across memory, only a thread that works alone can load vectors.
        let is_better_alone =
            along_memory.is_none() && work <= MOST_TERMS_ALONE && vectors_fill(self.count, gpu);
        let options = powers_of_two(1, most).map(|lanes| match is_better_alone {
            true => (lanes, if lanes == 1 { 1.0 } else { SCALAR_PRIOR }),
            false => near(lanes, ideal),
        });
        let lanes = builder.choose("row_lanes", self.host, options);
        if let Some(axis) = along_memory.filter(|_| lanes > 1) {
            pack_along(builder, stage, axis);
        }
        Sharing { lanes, width }
    }

    pub fn schedule(&self, builder: &mut Builder<'_>, gpu: &Gpu, sharing: Sharing) {
        let Sharing { lanes, width } = sharing;
        let host = self.host;
        let all = (self.count * lanes) as f64;
        let ideal =
            (all / gpu.multiprocessors as f64).max(IDEAL_ROWS * lanes as f64).min(IDEAL_THREADS);
        let threads = builder.choose(
            "threads",
            host,
            block_sizes(gpu, lanes.max(Gpu::WARP), lanes.max(512)).map(|n| near(n, ideal)),
        );

        let is_row = |each: &IterKey| self.axes.contains(&each.0);
        let (mut rows, mut rest): (Loops, Loops) =
            builder.stage(host).loops.iter().copied().partition(is_row);
        // Where fusing no loops cannot make a loop of one pass, one is split off.
        if rows.is_empty() && self.length > 1 && !builder.capabilities.unit_loops {
            let parts =
                builder.split(host, rest[0], &[builder.stage(host).iters[rest[0].0].extent]);
            rows.push(parts[0]);
            rest[0] = parts[1];
        }
        builder.reorder(host, &[&rows[..], &rest].concat());
        let along = if lanes > 1 { Annotation::ThreadY } else { Annotation::ThreadX };
        let row = spread(builder, host, &rows, threads / lanes, along);
        let limit = builder.choose("unroll", host, [(4, 0.2), (16, 0.6), (64, 1.0)]);
        let share = |builder: &mut Builder<'_>, key: StageKey, loops: &[IterKey]| {
            if loops.is_empty() {
                return;
            }
            let fused = builder.fuse(key, loops);
            let extent = builder.stage(key).iters[fused.0].extent;
            let width = if extent % width == 0 { width } else { 1 };
            let unrolled = tiles_in(extent, lanes * width).min(limit / width);
            let lengths = [unrolled, lanes, width];
            let parts = builder.split(key, fused, &lengths[..if width > 1 { 3 } else { 2 }]);
            if let Some(vector) = parts.get(3) {
                builder.annotate(key, *vector, Annotation::Vectorize);
            }
            builder.annotate(key, parts[1], Annotation::Unroll);
            if lanes > 1 {
                builder.annotate(key, parts[2], Annotation::ThreadX);
            }
        };
        if self.length > 1 {
            share(builder, host, &rest);
        }
        for &member in &self.members {
            builder.compute_at(member, host, row);
            let stage = builder.stage(member);
            let reduction = Loops::from_slice(&stage.loops[stage.shape().len()..]);
            share(builder, member, &reduction);
        }
    }
}

/// The innermost axis of a reduction, if every load runs along memory for long with it, or can be
/// packed to. A short axis counts together with the one before, where that carries on from it.
fn axis_along_memory(builder: &Builder<'_>, key: StageKey) -> Option<usize> {
    let (stage, formula) = (builder.stage(key), formula(&builder.state, key));
    let packable = packable(builder, key);
    let has_stride = |axis: usize, wanted: i64| {
        let mut holds = true;
        strides_along(&builder.state, key, axis, &mut |read, stride| {
            let source = stage.inputs[formula.reads[read].input];
            holds &= [Some(0), Some(wanted)].contains(&stride)
                || packable.iter().any(|load| load.source == source);
        });
        holds
    };
    let reduction = (stage.shape().len()..formula.axes.len()).rev();
    let long_axes = || reduction.clone().filter(|axis| formula.axes[*axis].extent > 1);
    let mut run = 1;
    for axis in long_axes() {
        if !has_stride(axis, run) {
            break;
        }
        run *= formula.axes[axis].extent;
    }
    long_axes().next().filter(|_| run >= MIN_SHARED_LENGTH / 2)
}
