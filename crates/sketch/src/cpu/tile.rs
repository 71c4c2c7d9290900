//! The register tile: which axis is the vector, and how much of each axis is unrolled around it.

use smallvec::SmallVec;
use tune_schedule::{Formula, MAX_SHUFFLED_STRIDE, Spans, StageKey, native_lanes, volume};
use tune_target::Cpu;

use super::packable::{repeats_if_packable, shared_axis, shared_panel};
use super::products::DotShape;
use crate::builder::Builder;
use crate::lengths::tiles_in;
use crate::structure::strides_along;

/// In vector operations: a load that needs a shuffle, adding up one lane of a vector, and the least
/// that it costs to store along an axis other than the last.
const SHUFFLE_COST: f32 = 1.5;
const LANE_SUM_COST: f32 = 12.0;
const SCATTERING_COST: f32 = 0.1;
/// A vector axis that looks less than this share as fast as the best is a long shot.
const LEAST_AXIS_SPEED: f32 = 0.5;
/// Its prior falls with this power of that share, and by this factor unless it is the last axis.
const AXIS_SHARPNESS: i32 = 8;
const OTHER_AXIS_PRIOR: f32 = 0.1;

/// The factor on the prior of a width that cuts a group's channels in two.
const STRADDLING_PRIOR: f32 = 0.01;
/// What counting and branching add to one term of a tile.
const LOOP_CYCLES: f32 = 0.5;
/// A tile of fewer accumulators does not hide them, and unrolling is this much likelier to pay.
const FEW_ACCUMULATORS: i64 = 12;
const SMALL_TILE_BONUS: f32 = 3.0;

/// Where loads come first, those of unrolled terms are spilled, so a loop is this likely at least.
const ROLLED_PRIOR: f32 = 3.0;

/// Past this many statements, unrolling a reduction only slows compiling.
const MAX_UNROLLED_STATEMENTS: i64 = 320;

/// A region of this many vectors is unrolled whole if it is computed for each tile of its reader.
const MAX_WHOLE_VECTORS: f64 = 64.0;

#[derive(Clone, Debug)]
pub(super) struct Tile {
    /// For each axis, spatial or not, how much of it is unrolled or vectorised.
    pub extents: Spans,
    pub vector: Option<usize>,
    /// The columns of a panel of weights, where that is not the tile's own width.
    pub panel: Option<i64>,
    /// The reduction axis whose innermost terms are one dot product.
    pub dot: Option<(usize, DotShape)>,
    /// The spatial axes along which the vector operand is used again.
    pub reuse: SmallVec<[usize; 4]>,
}

impl Tile {
    /// The tile of an elementwise stage that shares this one's spatial axes.
    pub fn spatial(&self, rank: usize) -> Tile {
        let vector = self.vector.filter(|axis| *axis < rank);
        Tile {
            extents: self.extents[..rank].into(),
            vector,
            panel: None,
            dot: None,
            reuse: self.reuse.clone(),
        }
    }
}

/// Chooses the tile for computing `region` of a stage.
pub(super) fn choose(
    builder: &mut Builder<'_>,
    cpu: &Cpu,
    key: StageKey,
    region: &[i64],
    is_per_tile: bool,
) -> Tile {
    let definition = builder.stage(key).definition.clone();
    let formula = definition.formula.as_ref().expect("the stage is computed");
    let rank = region.len();
    let mut sizes: Spans = region.into();
    sizes.extend(formula.axes[rank..].iter().map(|axis| axis.extent));
    let granules =
        Some(builder.structure.granules(key)).filter(|granules| granules.len() == sizes.len());
    let mut extents = granules.map_or(Spans::from_elem(1, sizes.len()), Spans::from);
    let lanes = native_lanes(cpu, definition.dtype);

    let vector = choose_vector_axis(builder, key, formula, &sizes, &extents, lanes);
    let shares_operand = |axis: &usize| {
        let is_shared = |read: &tune_schedule::Read| {
            vector.is_some_and(|vector| read.uses(vector))
                && !read.uses(*axis)
                && read.terms.iter().any(|term| term.axis >= rank)
        };
        sizes[*axis] > 1 && formula.reads.iter().any(is_shared)
    };
    let mut reuse: SmallVec<[usize; 4]> = (0..rank).filter(shares_operand).collect();
    let terms = volume(&sizes[rank..]);
    if terms == 1.0 || granules.is_some() || builder.stage(key).is_constant {
        if let Some(vector) = vector.filter(|_| granules.is_none() && terms == 1.0)
            && let Some(axis) = transposed_axis(builder, key, vector, &sizes)
        {
            extents[axis] = Cpu::TRANSPOSED_COLUMNS;
            // Going on along that axis finds the same cache lines, or the same operand of a producer.
            reuse.push(axis);
        }
        let width = if granules.is_some() || terms > 1.0 { lanes } else { 4 * lanes };
        if is_per_tile
            && volume(region)
                <= MAX_WHOLE_VECTORS * vector.map_or(1, |axis| sizes[axis].min(lanes)) as f64
        {
            extents[..rank].copy_from_slice(region);
        } else if let Some(axis) = vector {
            let fits = |width: &i64| builder.capabilities.can_tile(sizes[axis], *width);
            extents[axis] = (1..=width.min(sizes[axis])).rev().find(fits).unwrap_or(1);
        }
        return Tile { extents, vector, panel: None, dot: None, reuse };
    }

    let mut tile = Tile { extents, vector, panel: None, dot: None, reuse };
    let dot = DotShape::of(&builder.state, key, cpu).filter(|_| builder.capabilities.dot_products);
    let mut chooser = TileChooser { dot, builder, cpu, key, formula, sizes: &sizes, rank, lanes };
    let vectors = chooser.width(&mut tile);
    let accumulators = chooser.rows(&mut tile, vectors);
    chooser.unroll_reduction(&mut tile, accumulators);
    tile
}

/// Where the vector axis strides through an operand, the spatial axis that is contiguous in it.
/// Unrolling that axis four times lets the loads be a transposition instead of gathers.
fn transposed_axis(
    builder: &Builder<'_>,
    key: StageKey,
    vector: usize,
    sizes: &[i64],
) -> Option<usize> {
    let mut strided = None;
    strides_along(&builder.state, key, vector, &mut |read, stride| {
        strided =
            strided.or(stride.filter(|stride| stride.abs() > MAX_SHUFFLED_STRIDE).and(Some(read)));
    });
    let strided = strided.filter(|_| !builder.stage(key).is_constant)?;
    (0..builder.stage(key).shape().len())
        .filter(|axis| sizes[*axis] % Cpu::TRANSPOSED_COLUMNS == 0)
        .find(|axis| {
            let mut is_contiguous = false;
            strides_along(&builder.state, key, *axis, &mut |read, stride| {
                is_contiguous |= read == strided && stride == Some(1)
            });
            is_contiguous
        })
}

/// Weighs each axis by the lanes that it fills and by the gathers that it needs.
fn choose_vector_axis(
    builder: &mut Builder<'_>,
    key: StageKey,
    formula: &Formula,
    sizes: &[i64],
    unrolled: &[i64],
    lanes: i64,
) -> Option<usize> {
    let shape = builder.stage(key).shape();
    if builder.stage(key).is_constant {
        return shape.iter().rposition(|size| *size > 1);
    }
    if let Some(axis) =
        shared_axis(builder, key).filter(|axis| sizes[*axis] > 1 && unrolled[*axis] == 1)
    {
        return Some(axis);
    }
    let terms = volume(&sizes[shape.len()..]) as f32;
    let mut speeds = SmallVec::<[(usize, f32); 8]>::new();
    for axis in (0..sizes.len()).filter(|axis| sizes[*axis] > 1 && unrolled[*axis] == 1) {
        let is_reduction = axis >= shape.len();
        if is_reduction && (!builder.capabilities.vector_reductions || volume(unrolled) > 1.0) {
            continue;
        }
        let filled = sizes[axis] as f32 / tiles_in(sizes[axis], lanes) as f32;
        let scatter = Cpu::CYCLES_PER_GATHERED_LANE as f32 * filled;
        let mut cost = 1.0 + formula.work.weighted().saturating_sub(1) as f32;
        strides_along(&builder.state, key, axis, &mut |read, stride| {
            cost += match stride {
                Some(0 | 1) => 0.0,
                _ => match repeats_if_packable(builder, key, &formula.reads[read], axis) {
                    Some(repeats) => scatter / repeats,
                    None if stride.is_some_and(|stride| stride.abs() <= MAX_SHUFFLED_STRIDE) => {
                        SHUFFLE_COST
                    }
                    None => scatter,
                },
            };
        });
        cost += match is_reduction {
            true => LANE_SUM_COST * filled / terms,
            false if shape[axis + 1..].iter().all(|size| *size == 1) => 0.0,
            false => SCATTERING_COST + 2.0 * scatter / terms,
        };
        speeds.push((axis, filled / cost));
    }
    let best = speeds.iter().map(|(_, speed)| *speed).reduce(f32::max)?;
    // Counted from the last spatial axis, so that the usual answer is 0 at any rank.
    let last = shape.len() as i64 - 1;
    let likely = speeds.iter().filter(|(_, speed)| *speed >= LEAST_AXIS_SPEED * best);
    let options = likely.map(|(axis, speed)| {
        let liking = if *axis as i64 == last { 1.0 } else { OTHER_AXIS_PRIOR };
        (*axis as i64 - last, (speed / best).powi(AXIS_SHARPNESS) * liking)
    });
    let legal = speeds.iter().map(|(axis, _)| *axis as i64 - last);
    Some((builder.choose_with_long_shots("vector_axis", key, options, legal) + last) as usize)
}

struct TileChooser<'a, 'b> {
    builder: &'a mut Builder<'b>,
    cpu: &'a Cpu,
    key: StageKey,
    formula: &'a Formula,
    sizes: &'a [i64],
    rank: usize,
    lanes: i64,
    dot: Option<DotShape>,
}

impl TileChooser<'_, '_> {
    /// Whether tiles of this length start where a packed layout's and TVM's would.
    fn is_allowed(&self, axis: usize, length: i64) -> bool {
        let is_whole = self.sizes[axis] == self.formula.axes[axis].extent;
        self.sizes[axis] % length == 0 || (self.builder.capabilities.uneven_tiles && is_whole)
    }

    /// Whether rows of the tile use one vector operand with different scalars, as in a matmul.
    fn is_outer_product(&self, tile: &Tile) -> bool {
        let is_broadcast = |read: &tune_schedule::Read| {
            let moves_with_vector = |term: &tune_schedule::DimensionTerm| {
                Some(term.axis) == tile.vector && term.divisor == 1
            };
            !read.terms.iter().any(moves_with_vector)
                && tile.reuse.iter().any(|axis| read.uses(*axis))
        };
        self.formula.reads.iter().any(is_broadcast)
    }

    /// Returns the number of vectors.
    fn width(&mut self, tile: &mut Tile) -> i64 {
        let Some(axis) = tile.vector else { return 1 };
        let (size, lanes) = (self.sizes[axis], self.lanes);
        let rows: f64 = (0..self.rank)
            .filter(|other| *other != axis)
            .map(|other| self.sizes[other] as f64)
            .product();
        // The priors of one to eight vectors. Zero marks a long shot.
        let liking: [f32; 8] = match () {
            _ if rows < 2.0 => [0.05, 0.2, 0.3, 1.0, 0.5, 0.7, 0.5, 1.0],
            _ if axis >= self.rank => [1.0, 1.0, 0.2, 0.5, 0.0, 0.0, 0.0, 0.0],
            _ if !self.is_outer_product(tile) => [1.0, 0.8, 0.6, 0.4, 0.0, 0.0, 0.0, 0.0],
            _ if self.words_per_dot() > 1 => [0.5, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
            _ if self.cpu.loads_first() => [0.05, 1.0, 0.5, 1.0, 0.0, 0.0, 0.0, 0.0],
            _ if self.cpu.vector_registers() < 32 => [0.1, 1.0, 1.0, 0.1, 0.0, 0.0, 0.0, 0.0],
            _ => [0.15, 0.8, 1.0, 1.0, 0.4, 0.3, 0.0, 0.0],
        };
        // A group's channels must not straddle two tiles.
        let terms = self.formula.reads.iter().flat_map(|read| &read.terms);
        let group = terms
            .filter(|term| term.axis == axis && term.divisor > 1)
            .map(|term| term.divisor)
            .min();
        let straddles =
            |width: i64| group.is_some_and(|group| group % width != 0 && width % group != 0);
        let narrow = group.filter(|group| *group < lanes).map(|group| (group, 1.0));
        tile.panel = (shared_axis(self.builder, self.key) == Some(axis))
            .then(|| shared_panel(self.cpu, lanes));
        let suits_panel = |vectors: &i64| {
            tile.panel.is_none_or(|panel| {
                panel % (vectors * lanes) == 0
                    || vectors * lanes % panel == 0
                    || vectors * lanes >= size
            })
        };
        let widths = (1..=tiles_in(size, lanes).min(8))
            .filter(suits_panel)
            .map(|vectors| ((vectors * lanes).min(size), liking[vectors as usize - 1]));
        let option = |(width, liking): (i64, f32)| {
            let evenness = size as f32 / (tiles_in(size, width) * width) as f32;
            (
                width,
                liking * evenness.powi(2) * if straddles(width) { STRADDLING_PRIOR } else { 1.0 },
            )
        };
        let legal: SmallVec<[_; 8]> =
            widths.clone().map(|it| it.0).filter(|width| self.is_allowed(axis, *width)).collect();
        let mut options: SmallVec<[_; 8]> = widths
            .chain(narrow)
            .filter(|(width, liking)| *liking > 0.0 && self.is_allowed(axis, *width))
            .map(option)
            .collect();
        if options.is_empty() {
            options.push((
                (1..=size.min(4 * lanes)).rev().find(|width| size % width == 0).unwrap_or(1),
                1.0,
            ));
        }
        tile.extents[axis] =
            self.builder.choose_with_long_shots("vector_width", self.key, options, legal);
        tiles_in(tile.extents[axis], lanes)
    }

    /// Unrolls up to two more spatial axes. Returns the number of accumulators.
    fn rows(&mut self, tile: &mut Tile, vectors: i64) -> i64 {
        let is_outer_product = self.is_outer_product(tile);
        let is_row = |axis: &usize| match is_outer_product {
            true => tile.reuse.contains(axis),
            false => {
                self.sizes[*axis] > 1
                    && Some(*axis) != tile.vector
                    && (tile.reuse.contains(axis)
                        || tile.vector >= Some(self.rank)
                        || tile.reuse.is_empty())
            }
        };
        let axes: SmallVec<[usize; 2]> = (0..self.rank).rev().filter(is_row).take(2).collect();
        let registers = self.cpu.vector_registers() as i64;
        let operands =
            if is_outer_product { vectors * self.words_per_dot() + 1 } else { registers / 2 };
        // These need a register for a product, before it joins its sum.
        let product = self.builder.state.narrow_product(self.key);
        let spare = operands
            + i64::from(product.is_some_and(|it| !it.dtype.is_float() || self.words_per_dot() > 1));
        let most_rows = ((registers - spare) / vectors).max(1);
        // Each row's own operand then takes a register too. Other engines and processors have room for more.
        let likely_rows = match self.cpu.loads_first() && is_outer_product {
            true => ((registers - spare + 1) / (vectors + 1)).max(1),
            false => most_rows,
        };
        // Cycles for one term of a tile: the multiplies, their latency, or the loads.
        let multiplies_per_cycle = self.cpu.fma_per_cycle as f32;
        let cycles = |rows: i64| {
            let loads =
                if is_outer_product { rows + 2 * vectors } else { rows * vectors + vectors };
            ((rows * vectors) as f32 / multiplies_per_cycle)
                .max(Cpu::MULTIPLY_ADD_LATENCY as f32)
                .max(loads as f32 / Cpu::LOADS_PER_CYCLE as f32)
                + LOOP_CYCLES
        };
        let mut rows = 1;
        for (kind, &axis) in ["rows", "outer_rows"].into_iter().zip(&axes) {
            let size = self.sizes[axis];
            let varies =
                self.formula.axes[axis].varying.is_some() && size == self.formula.axes[axis].extent;
            let speed_at = |size: i64, length: i64| {
                let rest = if size % length == 0 { 0.0 } else { cycles(rows * (size % length)) };
                size as f32 / ((size / length) as f32 * cycles(rows * length) + rest)
            };
            // Where the size varies, every remainder comes.
            let counts = if varies { (size - 2 * most_rows).max(1)..=size } else { size..=size };
            let speed =
                |length: i64| counts.clone().map(|size| speed_at(size, length)).sum::<f32>();
            let up_to = |most: i64| {
                (1..=size.min((most / rows).max(1)))
                    .filter(|length| self.builder.capabilities.can_tile(size, *length))
            };
            let (lengths, legal) =
                (up_to(likely_rows), SmallVec::<[_; 32]>::from_iter(up_to(most_rows)));
            let best = lengths.clone().map(speed).fold(0.0, f32::max);
            // A remainder doubles the code, and a second axis complicates the edges.
            let simplicity = |length: i64| match (
                if varies { 0 } else { size % length },
                rows > 1 && length > 1,
            ) {
                (0, false) => 1.0,
                (_, false) => 0.4,
                (0, true) => 0.5,
                (_, true) => 0.1,
            };
            let sharpness = if is_outer_product { 24 } else { 6 };
            let options: SmallVec<[_; 32]> = lengths
                .map(|length| (length, (speed(length) / best).powi(sharpness) * simplicity(length)))
                .collect();
            tile.extents[axis] =
                self.builder.choose_with_long_shots(kind, self.key, options, legal);
            rows *= tile.extents[axis];
        }
        rows * vectors
    }

    /// How many registers one vector of an operand takes in a dot product.
    fn words_per_dot(&self) -> i64 {
        self.dot.map_or(1, |dot| dot.terms / dot.terms_per_word)
    }

    /// Unrolls the innermost reduction loops: whole short ones, or a few passes of a long one.
    fn unroll_reduction(&mut self, tile: &mut Tile, accumulators: i64) {
        let mut axes: SmallVec<[usize; 4]> =
            (self.rank..self.sizes.len()).rev().filter(|axis| self.sizes[*axis] > 1).collect();
        if tile.vector >= Some(self.rank) {
            return;
        }
        let is_shared_by_lanes = tile
            .vector
            .is_some_and(|vector| self.formula.reads.iter().any(|read| !read.uses(vector)));
        if let Some(dot) = self.dot
            && is_shared_by_lanes
            && self.sizes[axes[0]] >= dot.fewest_terms
        {
            tile.dot = Some((axes[0], dot));
            tile.extents[axes[0]] = self.sizes[axes[0]].min(dot.terms);
            if self.sizes[axes[0]] > dot.terms {
                return;
            }
            axes.remove(0);
        }
        let Some(&innermost) = axes.first() else { return };
        let mut options = SmallVec::<[(i64, f32); 8]>::new();
        let is_long = self.sizes[innermost] > 8;
        options.push((1, if is_long { 1.0 } else { 0.1 }));
        // A large tile hides the loop's own instructions already.
        let partial = [(2, 0.3), (4, 0.15)].into_iter().filter(|(passes, _)| {
            is_long && self.sizes[innermost] % passes == 0 && passes * accumulators <= 48
        });
        options.extend(partial.map(|(passes, prior)| {
            (passes, prior * if accumulators < FEW_ACCUMULATORS { SMALL_TILE_BONUS } else { 1.0 })
        }));
        let whole = axes.iter().scan(1i64, |passes, axis| {
            *passes = passes.saturating_mul(self.sizes[*axis]);
            Some((*passes, if is_long { 0.05 } else { 1.0 }))
        });
        options.extend(whole);
        options.retain(|(passes, _)| {
            *passes == 1 || passes.saturating_mul(accumulators) <= MAX_UNROLLED_STATEMENTS
        });
        if self.cpu.loads_first() {
            options[0].1 = options[0].1.max(ROLLED_PRIOR);
        }
        let mut passes = self.builder.choose("unroll", self.key, options);
        for axis in axes {
            tile.extents[axis] = passes.min(self.sizes[axis]);
            passes /= tile.extents[axis];
        }
    }
}
