//! What one register tile reads and writes over its whole reduction, and how many of the tiles
//! that follow it read the same.

use smallvec::SmallVec;
use tune_schedule::{Geometry, IterKey, Operand, Spans, StageKey, run_length, volume};

use super::issue::Issue;

/// Reuse is followed through this many loops around the tile.
const LOOPS_FOLLOWED: usize = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Tile {
    /// The largest operand that is broadcast, and the largest that is loaded as vectors.
    pub scalar: Panel,
    pub vector: Panel,
    /// The consecutive bytes that it writes.
    pub write_run: f64,
}

/// A tile's part of an operand.
#[derive(Clone, Debug, Default)]
pub(super) struct Panel {
    pub bytes: f64,
    pub whole_bytes: f64,
    /// Its consecutive bytes.
    pub run: f64,
    /// The power of two in the length of the operand's rows, which crowds them into few cache sets.
    pub row_alignment: f64,
    /// How many tiles in a row read this part.
    pub reuse: f64,
}

impl Tile {
    pub fn of(geometry: &Geometry<'_>, key: StageKey, issue: &Issue) -> Tile {
        let (stage, extents) = (geometry.state.stage(key), &geometry.extent(key).iters);
        let moves_tile = |iter: &IterKey| extents[iter.0] > 1 && !stage.iters[iter.0].is_reduction;
        let outer_loops =
            stage.loops[..issue.dynamic_loops].iter().rposition(moves_tile).map_or(0, |at| at + 1);
        let spans = geometry.axis_spans(key, &stage.loops[outer_loops..]);
        let around = spans_around(geometry, key, outer_loops);
        let around: SmallVec<[_; LOOPS_FOLLOWED]> = around
            .into_iter()
            .map(|(passes, spans)| (passes, geometry.operands(key, spans)))
            .collect();

        let element = stage.definition.dtype.bytes() as f64;
        let write_run = element * run_length(&spans, geometry.stored_shape(key));
        let mut tile = Tile { write_run, ..Tile::default() };
        let one_vector = geometry.operands(key, geometry.axis_spans(key, issue.vector.as_slice()));
        for (position, operand) in geometry.operands(key, spans).iter().enumerate() {
            let stays =
                around.iter().take_while(|(_, wider)| wider[position].spans == operand.spans);
            let panel = Panel::of(geometry, operand, stays.map(|(passes, _)| passes).product());
            let is_vector = volume(&one_vector[position].spans) > 1.0;
            let largest = if is_vector { &mut tile.vector } else { &mut tile.scalar };
            if panel.bytes > largest.bytes {
                *largest = panel;
            }
        }
        tile
    }
}

impl Panel {
    fn of(geometry: &Geometry<'_>, Operand { source, spans }: &Operand, reuse: f64) -> Panel {
        let (stage, shape) = (geometry.state.stage(*source), geometry.stored_shape(*source));
        let element = stage.definition.dtype.bytes() as i64;
        let is_arranged = stage.is_packed || !stage.alignments.is_empty();
        let row = shape.last().filter(|_| !is_arranged);
        let run = if stage.is_packed { volume(spans) } else { run_length(spans, shape) };
        Panel {
            bytes: volume(spans) * element as f64,
            whole_bytes: volume(shape) * element as f64,
            run: run * element as f64,
            row_alignment: row.map_or(0, |length| (length * element).trailing_zeros()).into(),
            reuse,
        }
    }
}

/// For the nearest loops outside the stage's first `outer_loops`, innermost first: their passes,
/// and the spans of the stage's axes over them.
fn spans_around(
    geometry: &Geometry<'_>,
    key: StageKey,
    mut outer_loops: usize,
) -> SmallVec<[(f64, Spans); LOOPS_FOLLOWED]> {
    let (mut host, mut found) = (key, SmallVec::new());
    loop {
        let stage = geometry.state.stage(host);
        let mut ranging: SmallVec<[IterKey; 16]> = stage.loops[outer_loops..].into();
        let parts = geometry.unfused_loops(host, &stage.loops[..outer_loops]);
        for part in parts.into_iter().rev().take(LOOPS_FOLLOWED - found.len()) {
            ranging.push(part);
            let spans = geometry.needed(key, host, geometry.axis_spans(host, &ranging));
            found.push((geometry.extent(host).iters[part.0] as f64, spans));
        }
        let Some(next) = geometry.state.host(host) else { return found };
        (host, outer_loops) = next;
    }
}
