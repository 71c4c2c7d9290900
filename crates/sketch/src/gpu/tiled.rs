//! A contraction's kernel: a block stages tiles of both operands in shared memory, and each thread
//! accumulates a small tile of the result in registers.
//!
//! ```text
//! blockIdx.x, virtual threads, threadIdx.x
//!     for each step of the reduction:
//!         all threads fetch a.shared and b.shared, in vectors
//!         for depth, windows, up to four of depth, the thread's tile: c.local += a.shared * b.shared
//!     for the thread's tile: result = epilogue(c.local)
//! ```
//!
//! With few results, slices of a block's threads each take part of every step, and their sums meet
//! in shared memory before the epilogue. With fewer still, several blocks share the reduction too.

use tune_schedule::{Annotation, IterKey, LayoutPart, Place, Scope, Spans, StageKey, Step};
use tune_target::Gpu;

use super::contraction::{Contraction, SharedTile};
use super::loads::volume;
use super::packing::pack;
use super::part::Part;
use super::staging::Staging;
use super::steps::{bind, cache_read, unroll_tile, unroll_up_to};
use super::tilings::Tiling;
use super::warps::Warps;
use crate::builder::{Builder, Loops};
use crate::lengths::tiles_in;

/// A contraction with its tiling chosen, and the stages that it reads.
pub(super) struct Tiled<'a> {
    contraction: &'a Contraction,
    tiling: Tiling,
    staging: Staging,
    may_double_buffer: bool,
    sources: [StageKey; 2],
    /// For each source, the inlined stage through which it is read with the other signedness.
    flipped: [Option<StageKey>; 2],
    /// The stage that sums the products, which decisions are made for.
    origin: StageKey,
}

impl<'a> Tiled<'a> {
    /// Gives the operands the signedness that the instruction wants, and packs the constant ones that
    /// would not lie well as they are.
    pub fn new(
        builder: &mut Builder<'_>,
        mut key: StageKey,
        contraction: &'a Contraction,
        tiling: Tiling,
    ) -> Self {
        let mut flipped = [None; 2];
        if let Some(side) = contraction.warps.and_then(|warps| warps.flipped_side) {
            let [copy, products] = builder.flip_sign(contraction.operands[side].load.source, key);
            builder.inline(copy);
            (flipped[side], key) = (Some(copy), products);
        }
        let sources = [0, 1].map(|side| {
            let operand = &contraction.operands[side];
            let source = operand.load.source;
            let Some(order) = &operand.packed_order else { return source };
            let spans = operand.spans(&tiling.tile);
            let part = |((dim, size), span): ((&usize, &i64), &i64)| LayoutPart {
                dim: *dim,
                stride: 1,
                extent: tiles_in(*size, *span) * span,
            };
            let mut layout: Vec<LayoutPart> =
                order.iter().zip(&operand.shape).zip(&spans).map(part).collect();
            if contraction.packs_by_block(side, &spans) {
                let last = layout.len() - 1;
                let (row, length) = (layout[last], spans[last]);
                layout[last].extent = length;
                layout.insert(0, LayoutPart { stride: length, extent: row.extent / length, ..row });
            }
            let is_as_given =
                order.is_sorted() && layout.iter().map(|part| &part.extent).eq(&operand.shape);
            if is_as_given { source } else { pack(builder, source, key, layout) }
        });
        let may_double_buffer = builder.capabilities.double_buffering;
        Tiled {
            contraction,
            tiling,
            staging: Staging::default(),
            may_double_buffer,
            sources,
            flipped,
            origin: key,
        }
    }

    /// Lets its tiles take all of a block's shared memory.
    pub fn staged(self, builder: &mut Builder<'_>, gpu: &Gpu) -> Self {
        Tiled {
            staging: Staging::choose(builder, self.origin, self.contraction, &self.tiling, gpu),
            ..self
        }
    }

    /// For steps that do more than fetch and multiply, and so cannot overlap.
    pub fn single_buffered(self) -> Self {
        Tiled { may_double_buffer: false, ..self }
    }

    /// Returns the stage that is tiled. If blocks share the reduction, it is one of partial results.
    pub fn split_depth(&self, builder: &mut Builder<'_>) -> StageKey {
        let Contraction { extents, depth, .. } = self.contraction;
        if self.tiling.depth_split == 1 {
            return self.origin;
        }
        let length = extents[*depth] / self.tiling.depth_split;
        let parts = builder.split(self.origin, IterKey(*depth), &[length]);
        builder.factor_reduction(self.origin, parts[0], 0)
    }

    /// Lays out the kernel of `host`, which reads the reduction `sum` element for element. Returns the
    /// loop over the steps.
    pub fn schedule(&self, builder: &mut Builder<'_>, host: StageKey, sum: StageKey) -> IterKey {
        let Tiling { registers, threads, slices, .. } = &self.tiling;
        let (sum, own_tile) = if *slices == 1 {
            let (_, thread, own_tile) =
                self.tile(builder, host, registers, threads, self.contraction.warps);
            builder.compute_at(sum, host, thread);
            (sum, own_tile)
        } else {
            self.slice(builder, host, sum)
        };
        let steps = self.tile_reduction(builder, sum, &own_tile);
        let is_double_buffered = self.may_double_buffer
            && self.staging.asynchronous_tiles.is_none()
            && builder.decide("double_buffer", self.origin, 0.95);
        for side in 0..2 {
            // Signs are flipped in the fragments, so that a fetch stays a copy that nothing waits for.
            let reader = self.flipped[side].unwrap_or(sum);
            let shared = cache_read(builder, self.sources[side], reader, Scope::Shared);
            builder.compute_at(shared, sum, steps);
            self.fetch_together(
                builder,
                shared,
                &self.contraction.shared_tile(side, &self.tiling.tile),
            );
            let stage = builder.state.position(shared);
            if let Some(tiles) = self.staging.asynchronous_tiles {
                builder.apply(Step::AsyncCopy { stage, tiles });
            } else if is_double_buffered {
                builder.apply(Step::DoubleBuffer { stage });
            }
        }
        steps
    }

    /// Gives each slice of the threads its own sums. Returns their stage, and one thread's box.
    fn slice(&self, builder: &mut Builder<'_>, host: StageKey, sum: StageKey) -> (StageKey, Spans) {
        let Tiling { registers, threads, slices, tile, .. } = &self.tiling;
        let rank = builder.stage(sum).shape().len();
        let position = match self.tiling.depth_split {
            1 => self.contraction.depth,
            _ => builder.stage(sum).loops.len() - 1,
        };
        let lengths = [*slices, tile[self.contraction.depth] / slices];
        let parts = builder.split(sum, IterKey(position), &lengths);
        let partials = builder.factor_reduction(sum, parts[1], 0);
        let own_sums = builder.cache_write(partials);

        let own = Part { registers: registers.clone(), threads: threads.clone() };
        let adding = own.adding_up(*slices);
        let (block, thread, _) = self.tile(builder, host, &adding.registers, &adding.threads, None);
        builder.compute_at(partials, host, block);
        builder.compute_at(sum, host, thread);
        let loops = builder.stage(sum).loops.clone();
        builder.reorder(sum, &[&loops[rank..], &loops[..rank]].concat());
        unroll_up_to(builder, sum, 512);

        let (_, thread, own_tile) =
            self.tile(builder, partials, registers, threads, self.contraction.warps);
        builder.compute_at(own_sums, partials, thread);
        (own_sums, own_tile)
    }

    /// Splits a stage with the result's shape into blocks, virtual threads, threads and their boxes.
    /// Returns the outermost loop, the thread loop, and a box's lengths.
    fn tile(
        &self,
        builder: &mut Builder<'_>,
        key: StageKey,
        registers: &[i64],
        threads: &[i64],
        warps: Option<Warps>,
    ) -> (IterKey, IterKey, Spans) {
        // Partial results have leading axes: one for slices of threads, and then one for blocks.
        let extra = builder.stage(key).shape().len() - registers.len();
        let is_sliced = builder.stage(key).place != Place::Root;
        let mut levels: [Loops; 4] = Default::default();
        for axis in 0..extra {
            levels[if is_sliced && axis == 0 { 2 } else { 0 }].push(IterKey(axis));
        }
        let mut own_tile = Spans::from_elem(1, extra);
        for (axis, (registers, threads)) in registers.iter().zip(threads).enumerate() {
            let contiguous = self.contiguous(axis, *registers);
            let lengths = [registers / contiguous, *threads, contiguous];
            let parts = builder.split(key, IterKey(axis + extra), &lengths);
            levels.iter_mut().zip(parts).for_each(|(level, part)| level.push(part));
            own_tile.push(contiguous);
        }
        if let Some(warps) = warps {
            levels[2] =
                warps.arrange(builder, key, &self.contraction.sides, levels[2].clone(), threads);
        }
        builder.reorder(key, &levels.concat());
        let [blocks, virtual_threads, threads, inner] = levels;
        let outermost =
            if is_sliced { blocks[0] } else { bind(builder, key, &blocks, Annotation::BlockX) };
        for each in virtual_threads {
            if builder.stage(key).iters[each.0].extent > 1 {
                builder.annotate(key, each, Annotation::VirtualThread);
            }
        }
        unroll_tile(builder, key, &inner, &own_tile[extra..]);
        (outermost, bind(builder, key, &threads, Annotation::ThreadX), own_tile)
    }

    fn contiguous(&self, axis: usize, registers: i64) -> i64 {
        let Contraction { warps: Some(warps), sides, operands, depth, .. } = self.contraction
        else {
            return self.contraction.contiguous(axis, registers);
        };
        let side = (0..2).find(|side| sides[*side].last() == Some(&axis));
        let may_be_apart =
            |side: usize| self.staging.is_swizzled && operands[side].runs_along(*depth);
        let run = side.map_or(1, |side| warps.run(side, may_be_apart(side)));
        run.min(1 << registers.trailing_zeros())
    }

    /// Returns the loop over the steps.
    fn tile_reduction(
        &self,
        builder: &mut Builder<'_>,
        sum: StageKey,
        own_tile: &[i64],
    ) -> IterKey {
        let Contraction { extents, rank, depth, is_dot_product, .. } = self.contraction;
        let Tiling { tile, depth_split, slices, .. } = &self.tiling;
        let mut axes: Vec<usize> = (*rank..extents.len()).collect();
        let (mut outer, mut middle, mut inner) = (Loops::new(), Loops::new(), Loops::new());
        if depth_split * slices > 1 {
            // Factoring moved what is left of the depth behind the other axes.
            axes.retain(|axis| axis != depth);
            axes.push(*depth);
        }
        let mut iters: Loops = builder.stage(sum).loops[own_tile.len()..].into();
        if *slices > 1 {
            // Slicing has already split off the steps.
            outer.push(iters.remove(iters.len() - 2));
        }
        // Four neighbours along the depth are one load from shared memory, or sixteen of bytes.
        let length = tile[*depth] / slices;
        let run =
            [16, 4, 2].into_iter().find(|run| length % run == 0 && (*run <= 4 || *is_dot_product));
        let terms = self.contraction.instruction_terms();
        let run = if self.contraction.warps.is_some() { terms } else { run.unwrap_or(1) };
        for (axis, iter) in axes.into_iter().zip(iters) {
            if axis != *depth {
                let parts = builder.split(sum, iter, &[tile[axis]]);
                outer.push(parts[0]);
                middle.push(parts[1]);
                continue;
            }
            let lengths = [length / run, run / terms, terms];
            let lengths = if *is_dot_product { &lengths[..] } else { &[length / run, run] };
            let parts = builder.split(sum, iter, lengths);
            outer.push(parts[0]);
            middle.insert(0, parts[1]);
            inner.extend(parts[2..].iter().copied());
        }
        let spatial: Loops = (0..own_tile.len()).map(IterKey).collect();
        builder.reorder(sum, &[&outer[..], &middle, &inner, &spatial].concat());
        if let Some(terms) = inner.last().filter(|_| *is_dot_product) {
            builder.dot_product(sum, *terms);
        }
        for (each, _) in spatial.iter().zip(own_tile).filter(|(_, length)| **length > 1) {
            builder.annotate(sum, *each, Annotation::Unroll);
        }
        let limit = builder.choose("unroll", self.origin, [(512, 0.3), (1024, 1.0), (2048, 0.5)]);
        unroll_up_to(builder, sum, limit);
        builder.fuse(sum, &outer)
    }

    /// Neighbouring threads fetch neighbouring vectors.
    fn fetch_together(&self, builder: &mut Builder<'_>, shared: StageKey, tile: &SharedTile) {
        if self.staging.is_swizzled {
            builder.apply(Step::Swizzle { stage: builder.state.position(shared) });
        } else if let Some((dimension, factor, offset)) = tile.padding {
            // An operand that is packed by block has one more dimension in front.
            let dimension = dimension + builder.stage(shared).shape().len() - tile.spans.len();
            let (stage, iter) = (
                builder.state.position(shared),
                builder.stage(shared).position(IterKey(dimension)),
            );
            builder.apply(Step::StorageAlign { stage, iter, factor, offset });
        }
        let dimensions = builder.stage(shared).loops.clone();
        let elements = builder.fuse(shared, &dimensions);
        let parts = builder.split(
            shared,
            elements,
            &[volume(&self.tiling.threads) * self.tiling.slices, tile.lanes],
        );
        builder.annotate(shared, parts[1], Annotation::ThreadX);
        builder.annotate(shared, parts[2], Annotation::Vectorize);
    }
}
