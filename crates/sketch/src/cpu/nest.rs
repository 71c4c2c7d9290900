//! The main rule: from the outputs back, places each stage, tiles it and orders its loops.

use smallvec::SmallVec;
use tune_schedule::{
    Annotation, Formula, IterId, IterKey, Place, Spans, StageKey, Step, native_lanes, volume,
};
use tune_target::Cpu;

use super::blocks::{self, Axes, Roles};
use super::packing;
use super::placement::{self, Demand, Demands, Level, Need};
use super::tile::{self, Tile};
use crate::builder::{Builder, Loops};
use crate::lengths::tiles_in;
use crate::structure::{fusable_producer, indexes_matrix};

/// Handing work to another thread costs about as much as this many operations on elements.
const OPERATIONS_PER_HANDOVER: f64 = 40_000.0;

/// With less work than this many handovers, threads are a long shot, and with this many, one thread
/// is. Between them, the odds are even at the third.
const FEW_HANDOVERS: f64 = 0.25;
const MANY_HANDOVERS: f64 = 16.0;
const EVEN_HANDOVERS: f64 = 2.0;

/// Up to this many blocks for each thread, returning to an operand counts as streaming through it.
const FEW_BLOCKS: f64 = 4.0;

/// A smaller constant stays in cache, or arrives before prefetching could start.
const MIN_PREFETCHED_BYTES: f64 = 32_768.0;

/// How one stage's reduction is tiled.
#[derive(Clone)]
struct Plan {
    tile: Tile,
    reduction_block: Option<(usize, i64)>,
    /// Whether each part of the vector operand is finished with before the next is begun.
    streams_operand: bool,
}

impl Plan {
    /// The plan of the elementwise stage that shares this reduction's tiles.
    fn for_consumer(&self, rank: usize) -> Plan {
        let mut tile = self.tile.spatial(rank);
        if self.reduction_block.is_some() {
            for axis in (0..rank).filter(|axis| Some(*axis) != tile.vector) {
                tile.extents[axis] = 1;
            }
        }
        Plan { tile, reduction_block: None, streams_operand: false }
    }
}

/// How many parts cover the whole, along each axis.
fn passes(whole: &[i64], part: &[i64]) -> Spans {
    whole.iter().zip(part).map(|(extent, length)| tiles_in(*extent, *length)).collect()
}

pub(super) fn tile_and_place(builder: &mut Builder<'_>, cpu: &Cpu) {
    let mut scheduler =
        Scheduler { builder, cpu, demands: Demands::default(), fused: SmallVec::new() };
    let mut position = scheduler.builder.state.order().len();
    while let Some(previous) = position.checked_sub(1) {
        let key = scheduler.builder.state.order()[previous];
        let demand = scheduler.demands.take(key);
        let stage = scheduler.builder.stage(key);
        let demand = if stage.is_computed() { scheduler.schedule(key, demand) } else { demand };
        scheduler.demands.pass_on(&scheduler.builder.state, key, &demand);
        // Packing inserts stages before this one.
        position = scheduler.builder.state.position(key).0;
    }
}

struct Scheduler<'a, 'b> {
    builder: &'a mut Builder<'b>,
    cpu: &'a Cpu,
    demands: Demands,
    /// Reductions whose consumer has already chosen their tiles.
    fused: SmallVec<[(StageKey, Plan); 2]>,
}

impl Scheduler<'_, '_> {
    /// Returns what the stage's own loops ask of it, for its producers.
    fn schedule(&mut self, key: StageKey, demand: Demand) -> Demand {
        let inherited =
            self.fused.iter().find(|(producer, _)| *producer == key).map(|(_, plan)| plan.clone());
        let level = match &inherited {
            Some(plan) if plan.reduction_block.is_none() && demand.tile.is_some() => Level::Tile,
            Some(_) if demand.block.is_some() => Level::Block,
            _ => placement::choose(self.builder, self.cpu, key, &demand),
        };
        let need = match level {
            Level::Root => None,
            Level::Block => demand.block.as_ref(),
            Level::Tile => demand.tile.as_ref(),
        };
        let region: Spans =
            need.map_or(self.builder.stage(key).shape().into(), |need| need.spans.clone());

        let producer = fusable_producer(&self.builder.state, key);
        let leader = producer.unwrap_or(key);
        let mut plan = inherited.unwrap_or_else(|| self.plan(leader, &region, level));
        let roles = Roles::of(&plan.tile, &region);
        let block = match level {
            Level::Root => {
                let (shape, handovers) = (self.smallest_shape(key), self.handovers(key));
                blocks::choose(
                    self.builder,
                    self.cpu,
                    leader,
                    (&shape, handovers),
                    &plan.tile,
                    &roles,
                )
            }
            _ => region.clone(),
        };
        let (blocks, tiles) = (passes(&region, &block), passes(&block, &plan.tile.extents));
        let (block_order, blocks_return) =
            roles.choose_order(self.builder, "block_order", leader, &blocks);
        // A consumer of blocked partial sums is one more sweep, best done in storage order.
        let (tile_order, tiles_return) = match producer.and(plan.reduction_block) {
            Some(_) => ((0..region.len()).collect(), true),
            None => roles.choose_order(self.builder, "tile_order", leader, &tiles),
        };
        // Threads that share out the rows each pass through the operand once.
        plan.streams_operand &= !tiles_return
            && (!blocks_return || volume(&blocks) <= FEW_BLOCKS * self.cpu.threads as f64);
        if let Some(producer) = producer {
            let own = plan.for_consumer(region.len());
            self.fused.push((producer, std::mem::replace(&mut plan, own)));
        }

        self.spread_over_sets(key, &region);
        let lanes = native_lanes(self.cpu, self.builder.stage(key).definition.dtype);
        let packed = packing::pack_operands(self.builder, key, &plan.tile, lanes);
        let mut loops = self.split(key, &plan, &region, &block, [&block_order, &tile_order]);
        self.annotate(key, &loops);
        if let Some(packed) =
            packed.filter(|_| plan.streams_operand && plan.reduction_block.is_none())
        {
            self.prefetch(key, packed, &loops);
        }

        let runs = need.map_or(volume(&blocks), |need| need.passes);
        let block_need = match need {
            Some(need) => {
                self.builder.compute_at(key, need.host, need.iter);
                demand.block.clone()
            }
            None => {
                let items = self.make_items(key, &mut loops, runs);
                items.map(|iter| Need { host: key, iter, passes: runs, spans: block.clone() })
            }
        };
        let tile_loop = loops.tiles.last().or(loops.blocks.last().filter(|_| level == Level::Root));
        let tile_need = match tile_loop {
            _ if plan.reduction_block.is_some() => None,
            Some(&iter) => {
                let lengths = plan.tile.extents.iter().zip(&region);
                let spans: Spans = lengths.map(|(tile, size)| *tile.min(size)).collect();
                Some(Need {
                    host: key,
                    iter,
                    passes: runs * volume(&passes(&block, &spans)),
                    spans,
                })
            }
            None => need.cloned(),
        };
        Demand { block: block_need, tile: tile_need }
    }

    /// Blocks are cut for this, so that threads have enough of them at every size.
    fn smallest_shape(&self, key: StageKey) -> Spans {
        let definition = &self.builder.stage(key).definition;
        let values: Vec<i64> = self
            .builder
            .state
            .symbols()
            .iter()
            .map(|it| if it.low > 0 { it.low } else { it.samples()[0] })
            .collect();
        (0..definition.shape.len())
            .map(|dimension| definition.size(dimension).at(&values).max(1))
            .collect()
    }

    fn plan(&mut self, key: StageKey, region: &[i64], level: Level) -> Plan {
        let tile = tile::choose(self.builder, self.cpu, key, region, level == Level::Tile);
        let reduction_block = match level {
            Level::Tile => None,
            _ => blocks::choose_reduction_block(self.builder, self.cpu, key, &tile),
        };
        Plan { tile, reduction_block, streams_operand: true }
    }

    /// Fuses a root stage's `count` blocks into the one loop that threads may share out.
    fn make_items(&mut self, key: StageKey, nest: &mut Nest, count: f64) -> Option<IterKey> {
        if !self.builder.capabilities.unit_loops && nest.blocks.is_empty() && !nest.tiles.is_empty()
        {
            return None;
        }
        let items = self.builder.fuse(key, &nest.blocks);
        if count > 1.0 && self.is_worth_sharing(key) {
            self.builder.annotate(key, items, Annotation::Parallel);
        }
        nest.blocks = Loops::from_slice(&[items]);
        Some(items)
    }

    /// Pads an intermediate's strides by a cache line where they would put its rows in few sets.
    fn spread_over_sets(&mut self, key: StageKey, region: &[i64]) {
        let stage = self.builder.stage(key);
        let line = Cpu::LINE_BYTES / stage.definition.dtype.bytes() as i64;
        let is_in_registers = volume(region) <= (64 * line) as f64;
        if stage.argument.is_some() || stage.is_constant || stage.is_packed || is_in_registers {
            return;
        }
        let mut stride = 1;
        for (dimension, &size) in region.iter().enumerate().rev() {
            if size > 1 && stride % (16 * line) == 0 {
                let (stage, iter) = (self.builder.state.position(key), IterId(dimension));
                self.builder.apply(Step::StorageAlign {
                    stage,
                    iter,
                    factor: 2 * line,
                    offset: line,
                });
                stride += line;
            }
            stride *= size;
        }
    }

    /// Cuts each axis into its block, tile and register parts, and orders them.
    fn split(
        &mut self,
        key: StageKey,
        plan: &Plan,
        region: &[i64],
        block: &[i64],
        orders: [&Axes; 2],
    ) -> Nest {
        let (rank, axes) = (region.len(), plan.tile.extents.len());
        let mut parts = SmallVec::<[[Option<IterKey>; 3]; 8]>::new();
        for axis in 0..axes {
            let size =
                region.get(axis).copied().unwrap_or(self.builder.stage(key).iters[axis].extent);
            let blocked = plan
                .reduction_block
                .filter(|(blocked, _)| *blocked == axis)
                .map(|(_, length)| length);
            let block = block.get(axis).copied().or(blocked).unwrap_or(size);
            let tile = plan.tile.extents[axis];
            // Loops of one pass are left out, which keeps schedules short.
            let lengths = [tiles_in(size, block), tiles_in(block.min(size), tile), tile];
            let mut levels: SmallVec<[usize; 3]> =
                (0..3).filter(|level| lengths[*level] > 1).collect();
            if levels.is_empty() {
                levels.insert(0, if axis < rank { 0 } else { 1 });
            }
            let inner: SmallVec<[i64; 2]> =
                levels[1..].iter().map(|level| lengths[*level]).collect();
            let iters = match inner.is_empty() {
                true => Loops::from_slice(&[IterKey(axis)]),
                false => self.builder.split(key, IterKey(axis), &inner),
            };
            parts.push(
                [0, 1, 2]
                    .map(|level| levels.iter().position(|own| *own == level).map(|at| iters[at])),
            );
        }
        let at = |level: usize, axes: &mut dyn Iterator<Item = usize>| -> Loops {
            axes.filter_map(|axis| parts[axis][level]).collect()
        };
        let dot = plan.tile.dot.map(|(axis, _)| axis);
        let innermost = [plan.tile.vector, dot];
        // A transform finishes one line of its tile before the next, so that few sums are live.
        let is_transform = !self.builder.structure.granules(key).is_empty();
        let is_line = |axis: &usize| {
            is_transform && *axis < rank && !indexes_matrix(&self.builder.state, key, *axis)
        };
        let mut unrolled: Axes =
            (rank..axes).chain(0..rank).filter(|axis| !innermost.contains(&Some(*axis))).collect();
        unrolled.sort_by_key(|axis| !is_line(axis));
        let nest = Nest {
            blocks: at(0, &mut orders[0].iter().copied()),
            tiles: at(1, &mut orders[1].iter().copied()),
            reduction: at(1, &mut (rank..axes)),
            unrolled: at(2, &mut unrolled.into_iter()),
            vector: plan.tile.vector.and_then(|axis| parts[axis][2]),
            dot: dot.and_then(|axis| parts[axis][2]),
        };
        let groups =
            [&nest.blocks, &at(0, &mut (rank..axes)), &nest.tiles, &nest.reduction, &nest.unrolled];
        let order: SmallVec<[IterKey; 24]> =
            groups.into_iter().flatten().copied().chain(nest.vector).chain(nest.dot).collect();
        self.builder.reorder(key, &order);
        nest
    }

    fn annotate(&mut self, key: StageKey, nest: &Nest) {
        for &iter in &nest.unrolled {
            self.builder.annotate(key, iter, Annotation::Unroll);
        }
        if let Some(iter) = nest.vector {
            self.builder.annotate(key, iter, Annotation::Vectorize);
        }
        if let Some(iter) = nest.dot {
            self.builder.dot_product(key, iter);
        }
    }

    /// Fetches the next panel of a packed constant while tiles work through the current one.
    fn prefetch(&mut self, key: StageKey, packed: StageKey, nest: &Nest) {
        let elements = volume(self.builder.stage(packed).shape());
        let bytes = elements * self.builder.stage(packed).definition.dtype.bytes() as f64;
        let is_long = |iter: &&IterKey| self.builder.stage(key).iters[iter.0].extent > 1;
        let Some(&innermost) = nest.reduction.iter().rfind(is_long) else { return };
        if bytes < MIN_PREFETCHED_BYTES {
            return;
        }
        // A constant that is read once is one stream, which the hardware fetches ahead by itself.
        let reads = self.builder.stage(key).formula().map_or(0.0, Formula::iterations);
        let prefetches = match reads > elements {
            true => self.builder.decide("prefetch", key, 0.6),
            false => self.builder.expect("prefetch", key, false),
        };
        if prefetches {
            let (stage, source) =
                (self.builder.state.position(key), self.builder.state.position(packed));
            let iter = self.builder.stage(key).position(innermost);
            self.builder.apply(Step::Prefetch { stage, iter, source, distance: 1 });
        }
    }

    /// Producers may yet join this stage's kernel, so their work counts too.
    fn handovers(&self, key: StageKey) -> f64 {
        let state = &self.builder.state;
        let earlier = state.order()[..=state.position(key).0].iter().map(|key| state.stage(*key));
        let running = earlier.filter(|stage| {
            stage.place != Place::Inline && stage.is_constant == state.stage(key).is_constant
        });
        let work =
            |formula: &Formula| formula.iterations() * f64::from(2 + formula.work.weighted());
        running.filter_map(|stage| stage.formula()).map(work).sum::<f64>() / OPERATIONS_PER_HANDOVER
    }

    fn is_worth_sharing(&mut self, key: StageKey) -> bool {
        let handovers = self.handovers(key);
        match handovers {
            _ if self.cpu.threads == 1 => {
                self.cpu.spare_items().is_some() && handovers >= EVEN_HANDOVERS
            }
            ..FEW_HANDOVERS => self.builder.expect("parallel", key, false),
            MANY_HANDOVERS.. => self.builder.expect("parallel", key, true),
            _ => self.builder.decide(
                "parallel",
                key,
                (handovers / (handovers + EVEN_HANDOVERS)) as f32,
            ),
        }
    }
}

/// A stage's loops by their part in the nest.
struct Nest {
    blocks: Loops,
    tiles: Loops,
    reduction: Loops,
    unrolled: Loops,
    vector: Option<IterKey>,
    dot: Option<IterKey>,
}
