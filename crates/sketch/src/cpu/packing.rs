//! Lays an operand out in the order in which register tiles read it.

use smallvec::SmallVec;
use tune_schedule::{LayoutPart, Read, StageKey, volume};

use super::packable::{own_dimension, repeats_if_packable};
use super::tile::Tile;
use crate::builder::Builder;
use crate::lengths::tiles_in;
use crate::structure::strides_along;

/// A copy of an operand that vectors can load as it is is a long shot unless it is read this often.
const MIN_REPEATS_IF_CONTIGUOUS: f32 = 64.0;

/// Packs the operands that gain from it, and returns the largest constant's copy.
pub(super) fn pack_operands(
    builder: &mut Builder<'_>,
    key: StageKey,
    tile: &Tile,
    lanes: i64,
) -> Option<StageKey> {
    let definition = builder.stage(key).definition.clone();
    let (formula, vector) = (definition.formula.as_ref()?, tile.vector?);
    formula.reduction?;
    let mut is_strided = SmallVec::<[bool; 4]>::from_elem(false, formula.reads.len());
    strides_along(&builder.state, key, vector, &mut |read, stride| {
        is_strided[read] |= !matches!(stride, Some(0 | 1))
    });

    let mut largest: Option<(f64, StageKey)> = None;
    for (read, is_strided) in formula.reads.iter().zip(is_strided) {
        let Some(repeats) = repeats_if_packable(builder, key, read, vector) else { continue };
        let source = builder.stage(key).inputs[read.input];
        let panel = tile.panel.filter(|_| builder.stage(source).is_constant);
        let layout = layout(
            read,
            builder.stage(source).shape(),
            (tile, panel),
            definition.shape.len(),
            lanes,
        );
        let is_unchanged = layout.is_sorted_by_key(|part| (part.dim, -part.stride))
            && volume(builder.stage(source).shape())
                == layout.iter().map(|part| part.extent as f64).product();
        let is_constant = builder.stage(source).is_constant;
        let is_packed = match () {
            _ if is_strided => true,
            _ if is_unchanged => false,
            _ if is_constant || tile.dot.is_some() => true,
            _ if repeats >= MIN_REPEATS_IF_CONTIGUOUS => builder.decide("pack", source, 0.25),
            _ => builder.expect("pack", source, false),
        };
        if is_packed {
            let packed = builder.pack(source, key, layout);
            let size = volume(builder.stage(packed).shape());
            if is_constant && largest.is_none_or(|(most, _)| size > most) {
                largest = Some((size, packed));
            }
        }
    }
    largest.map(|(_, packed)| packed)
}

/// Spatial dimensions first, then the reduction's, then what one step of a tile reads.
fn layout(
    read: &Read,
    shape: &[i64],
    (tile, panel): (&Tile, Option<i64>),
    rank: usize,
    lanes: i64,
) -> Vec<LayoutPart> {
    let spatial_vector = tile.vector.filter(|axis| *axis < rank);
    let vector = spatial_vector.map(|axis| (axis, panel.unwrap_or(tile.extents[axis]), lanes));
    let word = tile
        .dot
        .map(|(axis, dot)| (axis, tile.extents[axis].min(dot.terms_per_word), dot.terms_per_word));
    let inner_parts = vector.into_iter().chain(word).filter_map(|(axis, length, unit)| {
        let dim = own_dimension(read, axis)?;
        let unit = unit.min((shape[dim] as u64).next_power_of_two() as i64);
        // Whole vectors need no mask, but only the last block may be padded.
        let extent = if length >= shape[dim] { tiles_in(length, unit) * unit } else { length };
        Some(LayoutPart { dim, stride: 1, extent })
    });
    let inner_parts: SmallVec<[LayoutPart; 2]> = inner_parts.collect();
    let place = |dim: &usize| {
        let axis =
            read.terms.iter().filter(|term| term.dimension == *dim).map(|term| term.axis).max();
        match axis {
            Some(axis) if axis >= rank => (2 + u8::from(Some(axis) == tile.vector), axis),
            Some(axis) => (u8::from(Some(axis) == tile.vector), axis),
            None => (0, 0),
        }
    };
    let mut dims: SmallVec<[usize; 8]> = (0..shape.len()).collect();
    dims.sort_by_key(place);
    let outer_part = |dim: usize| {
        let stride = inner_parts.iter().find(|part| part.dim == dim).map_or(1, |part| part.extent);
        LayoutPart { dim, stride, extent: tiles_in(shape[dim], stride) }
    };
    dims.into_iter()
        .map(outer_part)
        .filter(|part| part.extent > 1)
        .chain(inner_parts.iter().copied())
        .collect()
}
