//! Lays constants out ahead of time, so that neighbouring threads read neighbouring elements.

use tune_schedule::{LayoutPart, Place, StageKey};

use super::loads::{Load, direct_loads, is_read_once, volume};
use crate::builder::Builder;

/// Returns the copy. A stage that only the copy reads is computed as part of it.
pub(super) fn pack(
    builder: &mut Builder<'_>,
    source: StageKey,
    reader: StageKey,
    layout: Vec<LayoutPart>,
) -> StageKey {
    let packed = builder.pack(source, reader, layout);
    let stage = builder.stage(source);
    let is_elementwise = stage.is_prepared() && !stage.is_reduction() && !stage.is_output();
    if is_elementwise && builder.state.readers(source).eq([packed]) {
        builder.inline(source);
    }
    packed
}

/// The loads of constants that `reader` may be given in any layout. Where sizes vary, the programs
/// for all of them share the layout that the constant comes in.
pub(super) fn packable(builder: &Builder<'_>, reader: StageKey) -> Vec<Load> {
    let loads = direct_loads(&builder.state, reader);
    let may_pack = |load: &&Load| {
        let source = builder.stage(load.source);
        let is_stored = source.place != Place::Inline && !source.loads_nothing();
        let is_known = load.indices.iter().all(Option::is_some);
        source.is_constant && is_stored && is_known && is_read_once(&loads, load.source)
    };
    loads
        .iter()
        .filter(|_| builder.capabilities.packing && builder.state.symbols().is_empty())
        .filter(may_pack)
        .cloned()
        .collect()
}

/// Puts last, in each constant that `reader` loads, the dimension that `axis` moves along. That
/// reaches through the inlined stages that nothing else reads.
pub(super) fn pack_along(builder: &mut Builder<'_>, reader: StageKey, axis: usize) {
    for load in packable(builder, reader) {
        let shape = builder.stage(load.source).shape();
        if let Some(last) = load.dimension_of(axis).filter(|dim| volume(&shape[dim + 1..]) > 1) {
            let order = (0..shape.len()).filter(|dim| *dim != last).chain([last]);
            let layout = order.map(|dim| LayoutPart { dim, stride: 1, extent: shape[dim] });
            pack(builder, load.source, reader, layout.collect());
        }
    }
    let loads = direct_loads(&builder.state, reader);
    for load in loads.iter().filter(|load| is_read_once(&loads, load.source)) {
        let is_own = builder.stage(load.source).place == Place::Inline
            && builder.state.readers(load.source).count() == 1;
        if let Some(dimension) = load.dimension_of(axis).filter(|_| is_own) {
            pack_along(builder, load.source, dimension);
        }
    }
}
