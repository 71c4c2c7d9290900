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

use tune_schedule::{Annotation, IterKey, LayoutPart, Scope, Spans, StageKey, Step};

use super::contraction::{Contraction, SharedTile};
use super::footprint::{tiles_in, volume};
use super::steps::{bind, cache_read, unroll_tile, unroll_up_to};
use super::tilings::Tiling;
use crate::SpaceKind;
use crate::builder::{Builder, Loops};

/// A contraction with its tiling chosen, and the stages that it reads.
pub(super) struct Tiled<'a> {
    contraction: &'a Contraction,
    tiling: &'a Tiling,
    sources: [StageKey; 2],
    /// The task's stage, which decisions are made for.
    origin: StageKey,
}

impl<'a> Tiled<'a> {
    /// Packs the constant operands that would not lie well as they are.
    pub fn new(
        builder: &mut Builder<'_>,
        key: StageKey,
        contraction: &'a Contraction,
        tiling: &'a Tiling,
    ) -> Self {
        let sources = contraction.operands.each_ref().map(|operand| {
            let source = operand.load.source;
            let Some(order) = &operand.packed_order else { return source };
            let spans = operand.load.spans(&tiling.tile, &operand.shape);
            let part = |((dim, size), span): ((&usize, &i64), &i64)| LayoutPart {
                dim: *dim,
                stride: 1,
                extent: tiles_in(*size, *span) * span,
            };
            let layout: Vec<LayoutPart> =
                order.iter().zip(&operand.shape).zip(&spans).map(part).collect();
            let is_as_given =
                order.is_sorted() && layout.iter().map(|part| &part.extent).eq(&operand.shape);
            if is_as_given { source } else { builder.pack(source, key, layout) }
        });
        Tiled { contraction, tiling, sources, origin: key }
    }

    /// Makes the stage of partial results, if blocks share the reduction.
    pub fn split_depth(&self, builder: &mut Builder<'_>) -> Option<StageKey> {
        let Contraction { extents, depth, .. } = self.contraction;
        (self.tiling.depth_split > 1).then(|| {
            let parts = builder.split(
                self.origin,
                IterKey(*depth),
                &[extents[*depth] / self.tiling.depth_split],
            );
            builder.factor_reduction(self.origin, parts[0], 0)
        })
    }

    /// Lays out the kernel of `host`, which reads the reduction `sum` element for element.
    pub fn schedule(&self, builder: &mut Builder<'_>, host: StageKey, sum: StageKey) {
        let (threads, own_tile) = self.tile_host(builder, host);
        builder.compute_at(sum, host, threads);
        let steps = self.tile_reduction(builder, sum, &own_tile);
        let is_double_buffered =
            builder.kind == SpaceKind::Full && builder.decide("double_buffer", self.origin, 0.95);
        for side in 0..2 {
            let shared = cache_read(builder, self.sources[side], sum, Scope::Shared);
            builder.compute_at(shared, sum, steps);
            self.fetch_together(
                builder,
                shared,
                &self.contraction.shared_tile(side, &self.tiling.tile),
            );
            if is_double_buffered {
                builder.apply(Step::DoubleBuffer { stage: builder.state.position(shared) });
            }
        }
    }

    /// Returns the thread loop, and the lengths of the box that one virtual thread computes.
    fn tile_host(&self, builder: &mut Builder<'_>, host: StageKey) -> (IterKey, Spans) {
        // Partial results have one more axis, which only blocks run along.
        let extra = usize::from(self.tiling.depth_split > 1);
        let mut levels: [Loops; 4] = Default::default();
        levels[0].extend((0..extra).map(IterKey));
        let mut own_tile = Spans::from_elem(1, extra);
        for (axis, (registers, threads)) in
            self.tiling.registers.iter().zip(&self.tiling.threads).enumerate()
        {
            let contiguous = self.contraction.contiguous(axis, *registers);
            let parts = builder.split(
                host,
                IterKey(axis + extra),
                &[registers / contiguous, *threads, contiguous],
            );
            levels.iter_mut().zip(parts).for_each(|(level, part)| level.push(part));
            own_tile.push(contiguous);
        }
        builder.reorder(host, &levels.concat());
        let [blocks, virtual_threads, threads, inner] = levels;
        bind(builder, host, &blocks, Annotation::BlockX);
        for each in virtual_threads {
            if builder.stage(host).iters[each.0].extent > 1 {
                builder.annotate(host, each, Annotation::VirtualThread);
            }
        }
        unroll_tile(builder, host, &inner, &own_tile[extra..]);
        (bind(builder, host, &threads, Annotation::ThreadX), own_tile)
    }

    /// Returns the loop over the steps.
    fn tile_reduction(
        &self,
        builder: &mut Builder<'_>,
        sum: StageKey,
        own_tile: &[i64],
    ) -> IterKey {
        let Contraction { extents, rank, depth, is_dot_product, .. } = self.contraction;
        let mut axes: Vec<usize> = (*rank..extents.len()).collect();
        if self.tiling.depth_split > 1 {
            // Factoring moved what is left of the depth behind the other axes.
            axes.retain(|axis| axis != depth);
            axes.push(*depth);
        }
        // Four neighbours along the depth are one load from shared memory, or sixteen of bytes.
        let length = self.tiling.tile[*depth];
        let run =
            [16, 4, 2].into_iter().find(|run| length % run == 0 && (*run <= 4 || *is_dot_product));
        let run = run.unwrap_or(1);
        let (mut outer, mut middle, mut inner) = (Loops::new(), Loops::new(), Loops::new());
        for (position, axis) in axes.into_iter().enumerate() {
            let iter = IterKey(own_tile.len() + position);
            if axis != *depth {
                let parts = builder.split(sum, iter, &[self.tiling.tile[axis]]);
                outer.push(parts[0]);
                middle.push(parts[1]);
                continue;
            }
            let lengths = [length / run, run / 4, 4];
            let lengths = if *is_dot_product { &lengths[..] } else { &[length / run, run] };
            let parts = builder.split(sum, iter, lengths);
            outer.push(parts[0]);
            middle.insert(0, parts[1]);
            inner.extend(parts[2..].iter().copied());
        }
        let spatial: Loops = (0..own_tile.len()).map(IterKey).collect();
        builder.reorder(sum, &[&outer[..], &middle, &inner, &spatial].concat());
        if let Some(four) = inner.last().filter(|_| *is_dot_product) {
            let (stage, iter) = (builder.state.position(sum), builder.stage(sum).position(*four));
            builder.apply(Step::DotProduct { stage, iter });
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
        if let Some((dimension, factor, offset)) = tile.padding {
            let (stage, iter) = (
                builder.state.position(shared),
                builder.stage(shared).position(IterKey(dimension)),
            );
            builder.apply(Step::StorageAlign { stage, iter, factor, offset });
        }
        let dimensions = builder.stage(shared).loops.clone();
        let elements = builder.fuse(shared, &dimensions);
        let parts = builder.split(shared, elements, &[volume(&self.tiling.threads), tile.lanes]);
        builder.annotate(shared, parts[1], Annotation::ThreadX);
        builder.annotate(shared, parts[2], Annotation::Vectorize);
    }
}
