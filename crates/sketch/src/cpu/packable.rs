//! Which operands a copy in another layout can make contiguous along an axis.

use tune_schedule::{Read, StageKey, volume};

use crate::builder::Builder;

/// A copy made on every run must be read about this often to pay for itself.
const MIN_REPEATS: f32 = 4.0;

/// The dimension that the axis alone indexes, one for one.
pub(super) fn own_dimension(read: &Read, axis: usize) -> Option<usize> {
    let mut terms = read.terms.iter().filter(|term| term.axis == axis);
    let term = terms
        .next()
        .filter(|term| term.factor == 1 && term.divisor == 1 && term.modulus.is_none())?;
    let shares =
        read.terms.iter().any(|other| other.dimension == term.dimension && other.axis != axis);
    (terms.next().is_none() && !shares).then_some(term.dimension)
}

/// If packing can make a read contiguous along `axis`, how many uses share each copied element.
pub(super) fn repeats_if_packable(
    builder: &Builder<'_>,
    key: StageKey,
    read: &Read,
    axis: usize,
) -> Option<f32> {
    let stage = builder.stage(key);
    let (formula, source) = (stage.formula()?, builder.stage(stage.inputs[read.input]));
    let is_only_read = formula.reads.iter().filter(|other| other.input == read.input).count() == 1;
    let is_reduced = read.terms.iter().any(|term| term.axis >= stage.shape().len());
    let can_pack = builder.capabilities.packing && is_only_read && is_reduced && !stage.is_constant;
    own_dimension(read, axis).filter(|_| can_pack && !source.loads_nothing())?;
    let repeats = match source.is_constant {
        true => f32::INFINITY,
        false => (formula.iterations() / volume(source.shape())) as f32,
    };
    (repeats >= MIN_REPEATS).then_some(repeats)
}
