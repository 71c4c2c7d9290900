//! One stage and the tree of splits and fusions that makes its loops.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Definition, Formula};
use crate::loops::Staging;
use crate::{Annotation, IterId, Scope};

/// A stage's stable handle, which later insertions do not shift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageKey(pub usize);

/// An iterator's stable handle: its position in [`Stage::iters`]. The axes come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IterKey(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Root,
    Inline,
    At(StageKey, IterKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Iter {
    /// The extent if the whole stage were computed.
    pub extent: i64,
    pub is_reduction: bool,
    pub annotation: Annotation,
}

/// The length that a split fixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    Inner(i64),
    Outer(i64),
}

impl Factor {
    /// The outer and inner extents. The fixed part shrinks to fit unless it must `keep_length`.
    pub fn divide(self, extent: i64, keep_length: bool) -> (i64, i64) {
        let (Factor::Inner(length) | Factor::Outer(length)) = self;
        let fixed = if keep_length { length } else { length.min(extent) };
        let other = (extent - 1) / length + 1;
        match self {
            Factor::Inner(_) => (other, fixed),
            Factor::Outer(_) => (fixed, other),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Split { parent: IterKey, outer: IterKey, inner: IterKey, factor: Factor },
    Fuse { outer: IterKey, inner: IterKey, fused: IterKey },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefetch {
    pub iter: IterKey,
    pub source: StageKey,
    pub distance: i64,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub definition: Arc<Definition>,
    /// The stages that the formula's loads stand for.
    pub inputs: SmallVec<[StageKey; 4]>,
    /// Its position among the task's arguments.
    pub argument: Option<usize>,
    /// Whether it depends on constants alone.
    pub is_constant: bool,
    /// Whether a `Pack` step made it.
    pub is_packed: bool,
    pub place: Place,
    /// Whether each pass of the loop that it is in adds some terms to a result that outlives the loop.
    pub is_online: bool,
    pub scope: Option<Scope>,
    /// Every iterator that the stage has had.
    pub iters: Vec<Iter>,
    /// In the order of the steps that made them.
    pub relations: Vec<Relation>,
    /// The current iterators, outermost first.
    pub loops: SmallVec<[IterKey; 8]>,
    /// The most statements that unrolling of serial loops may make.
    pub unroll_limit: Option<i64>,
    /// Dimensions, each with the factor and offset of its stride. Of two for one, the later holds.
    pub alignments: Vec<(usize, i64, i64)>,
    pub prefetch: Option<Prefetch>,
    pub staging: Staging,
    /// The loop that is one dot-product instruction.
    pub dot_product: Option<IterKey>,
}

impl Stage {
    pub(crate) fn new(
        definition: Arc<Definition>,
        inputs: SmallVec<[StageKey; 4]>,
        is_constant: bool,
    ) -> Stage {
        let axes = definition.formula.iter().flat_map(|formula| &formula.axes);
        let iters: Vec<_> = axes
            .enumerate()
            .map(|(position, axis)| Iter {
                extent: axis.extent,
                is_reduction: position >= definition.shape.len(),
                annotation: Annotation::Serial,
            })
            .collect();
        Stage {
            loops: (0..iters.len()).map(IterKey).collect(),
            iters,
            definition,
            inputs,
            argument: None,
            is_constant,
            is_packed: false,
            place: Place::Root,
            is_online: false,
            scope: None,
            relations: Vec::new(),
            unroll_limit: None,
            alignments: Vec::new(),
            prefetch: None,
            staging: Staging::default(),
            dot_product: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn shape(&self) -> &[i64] {
        &self.definition.shape
    }

    pub fn formula(&self) -> Option<&Formula> {
        self.definition.formula.as_ref()
    }

    pub fn is_output(&self) -> bool {
        self.argument.is_some() && self.formula().is_some()
    }

    /// Whether it is a [`Table`](tune_ir::Table), as a Winograd matrix is.
    pub fn is_table(&self) -> bool {
        self.formula().is_some_and(|formula| formula.table.is_some())
    }

    /// Whether it is computed from its indices alone, as a fill, a mask or a table is.
    pub fn loads_nothing(&self) -> bool {
        self.formula().is_some() && self.inputs.is_empty()
    }

    pub fn is_reduction(&self) -> bool {
        self.formula().is_some_and(|formula| formula.reduction.is_some())
    }

    /// Whether it has loops of its own in the program.
    pub fn is_computed(&self) -> bool {
        self.formula().is_some() && self.place != Place::Inline
    }

    /// Whether it is computed once, ahead of time.
    pub fn is_prepared(&self) -> bool {
        self.is_constant && self.place == Place::Root && self.argument.is_none()
    }

    /// How the next step names a current loop.
    pub fn position(&self, iter: IterKey) -> IterId {
        IterId(
            self.loops
                .iter()
                .position(|other| *other == iter)
                .expect("the iterator is a current loop"),
        )
    }

    /// Every iterator's extent, by [`IterKey`], when the first axes have these.
    pub fn extents(&self, leading: &[i64]) -> SmallVec<[i64; 32]> {
        // A GPU's grid cannot shrink with the region, so whatever feeds a bound loop stays whole.
        let mut is_bound: SmallVec<[bool; 32]> =
            self.iters.iter().map(|iter| iter.annotation.is_bound()).collect();
        for relation in self.relations.iter().rev() {
            match *relation {
                Relation::Split { parent, outer, inner, .. } => {
                    is_bound[parent.0] = is_bound[outer.0] || is_bound[inner.0];
                }
                Relation::Fuse { outer, inner, fused } => {
                    (is_bound[outer.0], is_bound[inner.0]) = (is_bound[fused.0], is_bound[fused.0]);
                }
            }
        }
        let mut extents: SmallVec<[i64; 32]> = self.iters.iter().map(|iter| iter.extent).collect();
        extents[..leading.len()].copy_from_slice(leading);
        for relation in &self.relations {
            match *relation {
                Relation::Split { parent, outer, inner, factor } => {
                    let fixed = if matches!(factor, Factor::Inner(_)) { inner } else { outer };
                    (extents[outer.0], extents[inner.0]) =
                        factor.divide(extents[parent.0], is_bound[fixed.0]);
                }
                Relation::Fuse { outer, inner, fused } => {
                    extents[fused.0] = extents[outer.0].saturating_mul(extents[inner.0]);
                }
            }
        }
        extents
    }

    pub(crate) fn add_iter(&mut self, extent: i64, is_reduction: bool) -> IterKey {
        self.iters.push(Iter { extent, is_reduction, annotation: Annotation::Serial });
        IterKey(self.iters.len() - 1)
    }
}
