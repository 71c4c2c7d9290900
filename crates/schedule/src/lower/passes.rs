//! Which passes of a stage's loops have work, where sizes vary.
//!
//! Guards alone make a program right. These counts only spare it the passes in which every guard fails.

use super::region::Span;
use crate::loops::Digit;
use crate::{Relation, Stage};

/// The digits of every iterator, by its key, given its extent. `region` has a span for each axis that
/// the stage does not compute whole. An iterator that is always full has no digits.
pub(super) fn digits(
    stage: &Stage,
    region: &[Span],
    extents: &[i64],
    is_on_gpu: bool,
) -> Vec<Vec<Digit>> {
    let full = |extent: &i64| vec![Digit { extent: *extent, passes: extent.into() }];
    let mut digits: Vec<Vec<Digit>> = extents.iter().map(full).collect();
    for (position, axis) in stage.formula().iter().flat_map(|it| it.axes.iter().enumerate()) {
        let first = region.get(position).map_or(Some(0), |span| span.first.as_constant());
        if let Some((size, first)) = axis.varying.zip(first) {
            digits[position][0].passes = (size - first).max(0).min(extents[position]);
        }
    }
    for relation in &stage.relations {
        match *relation {
            Relation::Split { parent, outer, inner, .. } => {
                let reach = joined(&digits[parent.0]).passes;
                digits[outer.0][0].passes = reach.div_ceil(extents[inner.0]).min(extents[outer.0]);
                digits[inner.0][0].passes = reach.min(extents[inner.0]);
            }
            Relation::Fuse { outer, inner, fused } => {
                digits[fused.0] = [&digits[outer.0][..], &digits[inner.0]].concat();
            }
        }
    }
    let finish = |(digits, iter): (Vec<Digit>, &crate::Iter)| match () {
        _ if digits.iter().all(|digit| !digit.passes.varies()) => Vec::new(),
        // A pipeline takes the next tile to be the next value.
        _ if is_on_gpu && iter.annotation.block_axis().is_none() => vec![joined(&digits)],

        _ => shortest(digits),
    };
    digits.into_iter().zip(&stage.iters).map(finish).collect()
}

/// One digit that reaches to the last value with work.
fn joined(digits: &[Digit]) -> Digit {
    let join = |outer: Digit, inner: Digit| Digit {
        extent: outer.extent.saturating_mul(inner.extent),
        passes: ((outer.passes - 1) * inner.extent + inner.passes).max(0),
    };
    shortest(digits.to_vec()).into_iter().reduce(join).expect("an iterator has a digit")
}

/// Each digit that is always full joins the one before it.
fn shortest(mut digits: Vec<Digit>) -> Vec<Digit> {
    digits.dedup_by(|inner, outer| {
        let is_full = inner.passes == inner.extent;
        if is_full {
            *outer = Digit {
                extent: outer.extent.saturating_mul(inner.extent),
                passes: outer.passes * inner.extent,
            };
        }
        is_full
    });
    digits
}
