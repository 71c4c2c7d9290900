//! Which operands a copy in another layout can make contiguous along an axis.

use tune_schedule::{Read, StageKey, volume};
use tune_target::Cpu;

use crate::builder::Builder;

/// A copy made on every run must be read about this often to pay for itself.
const MIN_REPEATS: f32 = 4.0;
/// Narrower weights are small, and each program may have its own copy.
const MIN_SHARED_COLUMNS: i64 = 8;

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

/// Where sizes vary, the programs for all of them share one copy of a layer's weights. So each takes
/// its vectors along this axis, from panels of [`shared_panel`] columns.
pub(super) fn shared_axis(builder: &Builder<'_>, key: StageKey) -> Option<usize> {
    let stage = builder.stage(key);
    let formula = stage.formula().filter(|_| !builder.state.symbols().is_empty())?;
    let weights =
        formula.reads.iter().filter(|read| builder.stage(stage.inputs[read.input]).is_constant);
    let is_wide = |axis: &usize| {
        formula.axes[*axis].varying.is_none() && stage.shape()[*axis] >= MIN_SHARED_COLUMNS
    };
    let axes = weights.filter_map(|read| {
        (0..stage.shape().len())
            .filter(is_wide)
            .rfind(|axis| repeats_if_packable(builder, key, read, *axis).is_some())
    });
    axes.max()
}

/// The width of the best tile for many rows.
pub(super) fn shared_panel(cpu: &Cpu, lanes: i64) -> i64 {
    lanes * if cpu.vector_registers() < 32 { 2 } else { 4 }
}
