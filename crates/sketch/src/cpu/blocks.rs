//! Cache blocks around the register tile, and the order in which they and their tiles are visited.

use smallvec::SmallVec;
use tune_schedule::{Spans, StageKey, volume};
use tune_target::Cpu;

use super::tile::Tile;
use crate::builder::Builder;
use crate::capabilities::Capabilities;
use crate::lengths::tiles_in;

pub(super) type Axes = SmallVec<[usize; 8]>;

/// The numbers of parts that an axis is cut into, besides those that suit the thread count.
const PART_COUNTS: [i64; 14] = [1, 2, 3, 4, 6, 7, 8, 12, 14, 16, 24, 32, 64, 128];

/// Each thread may get up to this many equal parts of one axis.
const MOST_PARTS_EACH: i64 = 4;
/// A kernel with more handovers' worth of work for each thread is a long shot on so few.
const MOST_HANDOVERS_EACH: f64 = 8.0;
const FEWER_THREADS_PRIOR: f32 = 0.3;

/// A block's prior falls with this power of the threads' imbalance, and beyond this many items each.
const BALANCE_SHARPNESS: i32 = 6;
const AMPLE_ITEMS: f64 = 32.0;
/// The need to cut a reduction is the share of L2 that its panel fills, and at least this.
const LEAST_NEED: f64 = 0.04;

/// Spatial axes by their part in reuse. Along rows the vector operand stays the same, and along
/// the column the other operand does. Along a batch axis both change.
pub(super) struct Roles {
    batch: Axes,
    rows: Axes,
    column: Option<usize>,
    has_reuse: bool,
}

impl Roles {
    pub fn of(tile: &Tile, region: &[i64]) -> Roles {
        let column = tile.vector.filter(|axis| *axis < region.len());
        let is_row = |axis: &usize| tile.reuse.is_empty() || tile.reuse.contains(axis);
        let (rows, batch) =
            (0..region.len()).filter(|axis| Some(*axis) != column).partition(is_row);
        Roles { batch, rows, column, has_reuse: !tile.reuse.is_empty() }
    }

    /// Chooses an order of the axes for loops with these numbers of passes. Also says whether the
    /// loops leave a part of the vector operand and return to it later.
    pub fn choose_order(
        &self,
        builder: &mut Builder<'_>,
        kind: &'static str,
        key: StageKey,
        passes: &[i64],
    ) -> (Axes, bool) {
        const ROWS_FIRST: i64 = 0;
        const BATCH_ROWS_COLUMN: i64 = 1;
        const COLUMN_THEN_ROWS: i64 = 2;
        let moves = |axes: &[usize]| axes.iter().any(|axis| passes[*axis] > 1);
        let column = self.column.as_slice();
        let options = [
            (BATCH_ROWS_COLUMN, 1.0, true),
            (COLUMN_THEN_ROWS, 1.0, self.has_reuse && moves(&self.rows) && moves(column)),
            (ROWS_FIRST, 0.3, moves(&self.rows) && moves(&self.batch)),
        ];
        let order = builder.choose(
            kind,
            key,
            options.into_iter().filter(|option| option.2).map(|option| (option.0, option.1)),
        );
        let groups: [&[usize]; 3] = match order {
            ROWS_FIRST => [&self.rows, &self.batch, column],
            BATCH_ROWS_COLUMN => [&self.batch, &self.rows, column],
            _ => [&self.batch, column, &self.rows],
        };
        let returns = moves(&self.rows)
            && (order == ROWS_FIRST || (order == BATCH_ROWS_COLUMN && moves(column)));
        (groups.into_iter().flatten().copied().collect(), returns)
    }
}

/// Lengths of blocks that are whole tiles and cut an axis about evenly, longest first.
fn block_lengths(
    size: i64,
    tile: i64,
    threads: i64,
    capabilities: Capabilities,
) -> impl Iterator<Item = i64> {
    let tiles = tiles_in(size, tile);
    // Two axes can share the threads between them, if each takes a divisor.
    let divisors = (1..threads).filter(move |parts| threads % parts == 0);
    let multiples = (1..=MOST_PARTS_EACH).map(move |each| each * threads);
    let counts = PART_COUNTS
        .into_iter()
        .chain(divisors)
        .chain(multiples)
        .filter(move |parts| *parts < tiles)
        .map(move |parts| tiles_in(tiles, parts));
    let lengths = counts
        .chain([8, 4, 2, 1].into_iter().filter(move |count| *count <= tiles))
        .map(move |count| count * tile);
    lengths.filter(move |length| capabilities.can_tile(size, *length))
}

/// Chooses how many threads share a kernel of so many `handovers`' worth of work: all of them, or a
/// half, a quarter and so on. Whether it has just one is another decision.
fn choose_threads(builder: &mut Builder<'_>, cpu: &Cpu, key: StageKey, handovers: f64) -> i64 {
    let all = cpu.threads as i64;
    let fewer =
        || std::iter::successors(Some(all / 2), |count| Some(count / 2)).take_while(|it| *it > 1);
    let likely = fewer().filter(|count| handovers <= MOST_HANDOVERS_EACH * *count as f64);
    let options = likely.map(|count| (count, FEWER_THREADS_PRIOR)).chain([(all, 1.0)]);
    builder.choose_with_long_shots("threads", key, options, fewer())
}

/// Chooses the part of a root stage that is one item of work for a thread.
pub(super) fn choose(
    builder: &mut Builder<'_>,
    cpu: &Cpu,
    key: StageKey,
    (shape, handovers): (&[i64], f64),
    tile: &Tile,
    roles: &Roles,
) -> Spans {
    let mut block: Spans = tile.extents[..shape.len()].into();
    if builder.stage(key).is_constant {
        return block;
    }
    let (capabilities, count) =
        (builder.capabilities, choose_threads(builder, cpu, key, handovers));
    // The pool wakes a thread for each item, so only fewer items leave some out.
    let (threads, most_items) =
        (count as f64, if count < cpu.threads as i64 { count as f64 } else { f64::INFINITY });
    if let Some(column) = roles.column {
        let (size, narrowest) = (shape[column], block[column]);
        let prior = |length: i64| match length {
            _ if length >= size => 1.0,
            _ if length == narrowest && roles.has_reuse => 0.6,
            _ if roles.has_reuse => 0.2,
            _ => 0.05,
        };
        let options = block_lengths(size, narrowest, count, capabilities)
            .filter(|length| tiles_in(size, *length) as f64 <= most_items)
            .map(|length| (length, prior(length)));
        let whole = tiles_in(size, narrowest) * narrowest;
        block[column] = builder.choose("block_columns", key, options.chain([(whole, 1.0)]));
    }

    // The other axes fill from the innermost, so one number says how far a block reaches.
    let axes: Axes = roles
        .batch
        .iter()
        .chain(&roles.rows)
        .rev()
        .copied()
        .filter(|axis| block[*axis] < shape[*axis])
        .collect();
    let mut options = SmallVec::<[(i64, f32); 32]>::new();
    let mut trial = block.clone();
    let mut inner_tiles = 1;
    let most_possible: f64 =
        shape.iter().zip(&block).map(|(size, length)| tiles_in(*size, *length) as f64).product();
    let least_items = cpu.spare_items().unwrap_or(0.0).min(most_possible);
    let elements = volume(shape);
    for &axis in &axes {
        trial[axis] = shape[axis];
        let parts = shape.iter().zip(&trial).map(|(size, length)| tiles_in(*size, *length) as f64);
        let (other_parts, section) = (parts.product::<f64>(), volume(&trial) / shape[axis] as f64);
        for length in block_lengths(shape[axis], block[axis], count, capabilities) {
            let items = other_parts * tiles_in(shape[axis], length) as f64;
            if items > most_items || items < least_items {
                continue;
            }
            let busiest = ((items / threads).ceil() + cpu.straggling_items())
                * (section * length as f64).min(elements);
            let balance = (elements / threads / busiest).min(1.0) as f32;
            let fineness = (items / threads / AMPLE_ITEMS).max(1.0) as f32;
            options.push((
                inner_tiles * (length / block[axis]),
                balance.powi(BALANCE_SHARPNESS) / fineness.sqrt(),
            ));
        }
        inner_tiles *= tiles_in(shape[axis], block[axis]);
    }
    let mut tiles = if options.is_empty() { 1 } else { builder.choose("block_rows", key, options) };
    for axis in axes {
        let taken = tiles.min(tiles_in(shape[axis], block[axis]));
        block[axis] *= taken;
        tiles /= taken;
    }
    block
}

/// Chooses whether to cut the longest reduction axis, so that a block's operands stay in cache
/// while partial sums wait in memory. Returns the axis and the length of its parts.
pub(super) fn choose_reduction_block(
    builder: &mut Builder<'_>,
    cpu: &Cpu,
    key: StageKey,
    tile: &Tile,
) -> Option<(usize, i64)> {
    const MIN_LENGTH: i64 = 128;
    let stage = builder.stage(key);
    let (axes, rank) = (&stage.formula()?.axes, stage.shape().len());
    let column =
        tile.vector.filter(|axis| *axis < rank && !tile.reuse.is_empty() && !stage.is_constant)?;
    let (axis, size) =
        (rank..axes.len()).map(|axis| (axis, axes[axis].extent)).max_by_key(|(_, size)| *size)?;
    let terms: f64 = axes[rank..].iter().map(|axis| axis.extent as f64).product();
    let panel_bytes =
        terms * (tile.extents[column] as usize * stage.definition.dtype.bytes()) as f64;
    if panel_bytes <= cpu.l1_bytes as f64 {
        return None;
    }
    let need = (panel_bytes / cpu.l2_bytes as f64).clamp(LEAST_NEED, 1.0) as f32;
    let lengths = [2, 3, 4, 6, 8, 12, 16].map(|parts| tiles_in(tiles_in(size, parts), 16) * 16);
    let is_allowed = |length: &i64| {
        *length < size
            && terms * *length as f64 >= (size * MIN_LENGTH) as f64
            && size >= tile.extents[axis] * 8
    };
    let capabilities = builder.capabilities;
    let lengths = lengths
        .into_iter()
        .filter(is_allowed)
        .filter(|length| capabilities.can_tile(size, *length));
    let options = lengths.map(|length| (length, need / 2.0)).chain([(size, 1.0)]);
    let length = builder.choose("reduction_block", key, options);
    (length < size).then_some((axis, length))
}
