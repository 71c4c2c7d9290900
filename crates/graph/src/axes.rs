//! Gives a task's tensors the shapes that its loops like. Buffers are dense, so this is free.
//!
//! A dimension that is read as `head * 64 + column` is split, and axes that always move together
//! are merged: a pointwise convolution becomes a product of matrices.

use std::collections::BTreeSet;

use tune_ir::{AxisVar, Expr, Size, TensorId};

use crate::Index;
use crate::dag::Role;
use crate::draft::{Draft, Entry};
use crate::rewrite::loads_in;

/// A tensor, and the first of two neighbouring axes of it. Reduction axes follow the spatial ones.
type Seam = (usize, usize);

impl Draft {
    /// Splits each dimension that all its readers index by the same digits.
    pub fn split_axes(&mut self) {
        for position in (0..self.entries.len()).rev() {
            for axis in (0..self.entries[position].tensor.shape.len()).rev() {
                if let Some(digits) = self.digits_read(position, axis) {
                    self.split(position, axis, &digits);
                }
            }
        }
    }

    fn digits_read(&self, position: usize, axis: usize) -> Option<Vec<Size>> {
        let tensor = &self.entries[position].tensor;
        let digits = |(reader, indices): &(usize, Vec<Expr>)| {
            let reader = &self.entries[*reader];
            // A stage that feeds a reduction, such as padding, keeps its long rows.
            if tensor.compute().is_some() && reader.role != Role::Map {
                return None;
            }
            let index = Index::parse(&indices[axis], &reader.tensor.axis_extents());
            let axes: Vec<AxisVar> = index.terms().map(|(axis, _)| axis).collect::<Option<_>>()?;
            let sizes = reader.tensor.axis_sizes();
            let (axes, digits): (Vec<_>, Vec<_>) =
                axes.iter().map(|axis| (Index::axis(axis.id, axis.extent), sizes[axis.id])).unzip();
            let is_whole = Index::flatten(&axes, &Size::bounds(&digits)) == index
                && digits.iter().product::<Size>() == tensor.sizes()[axis];
            (digits.len() > 1 && is_whole && !digits[1..].iter().any(|it| it.varies()))
                .then_some(digits)
        };
        let mut ways: Vec<_> = self.reads_of(position).iter().map(digits).collect();
        ways.dedup();
        ways.pop().filter(|_| ways.is_empty()).flatten()
    }

    fn split(&mut self, position: usize, axis: usize, digits: &[Size]) {
        let tensor = &self.entries[position].tensor;
        let rank = tensor.shape.len() + digits.len() - 1;
        let mut extents = tensor.axis_sizes();
        extents.splice(axis..=axis, digits.iter().copied());
        let digits = &Size::bounds(digits);
        let mut values = Index::axes(&Size::bounds(&extents));
        let whole = Index::flatten(&values[axis..], digits);
        values.splice(axis..axis + digits.len(), [whole]);
        self.reshape(position, extents.split_at(rank), &values, |mut at| {
            let parts = at[axis].unflatten(digits);
            at.splice(axis..=axis, parts);
            at
        });
    }

    /// Merges neighbouring axes wherever no index tells them apart.
    pub fn merge_axes(&mut self) {
        self.merge_axes_unless(|_| true);
    }

    /// The same, but a constant holds no axes apart. It divides its indices, once, ahead of time.
    pub fn merge_axes_through_constants(&mut self) {
        self.merge_axes_unless(|entry| !entry.is_constant);
    }

    /// Only the formulas of the stages that `may_object` keep axes apart.
    fn merge_axes_unless(&mut self, may_object: fn(&Entry) -> bool) {
        let mut seams = BTreeSet::new();
        for (position, entry) in self.entries.iter().enumerate() {
            let inner =
                (1..entry.tensor.axis_extents().len()).filter(|n| *n != entry.tensor.shape.len());
            seams.extend(inner.map(|axis| (position, axis - 1)));
        }
        // A seam that must stay mostly holds those of the tensors that it reads, so readers go first.
        let mut before = usize::MAX;
        while seams.len() < before {
            before = seams.len();
            for seam in seams.clone().into_iter().rev() {
                if !self.can_merge(seam, &seams, may_object(&self.entries[seam.0])) {
                    seams.remove(&seam);
                }
            }
        }
        // A tensor's loads are merged before the axes of the stages that make them.
        for position in 0..self.entries.len() {
            for (_, axis) in seams.range((position, 0)..(position + 1, 0)).rev() {
                self.merge(position, *axis, may_object(&self.entries[position]));
            }
        }
    }

    fn can_merge(&self, (position, axis): Seam, seams: &BTreeSet<Seam>, may_object: bool) -> bool {
        let tensor = &self.entries[position].tensor;
        let sizes = tensor.axis_sizes();
        // No index can hold a stride that varies, so such axes merge only as a pair of dimensions.
        let is_pair = sizes[axis + 1].varies();
        let readers_agree = axis >= tensor.shape.len()
            || self.reads_of(position).iter().all(|(reader, indices)| {
                let pair = &indices[axis..axis + 2];
                let pair = Index::parse_all(pair, &self.entries[*reader].tensor.axis_extents());
                let shape = &tensor.shape[axis..axis + 2];
                let theirs = self.entries[*reader].tensor.axis_sizes();
                match (pair[0].as_axis(), pair[1].as_axis()) {
                    (Some((outer, _)), Some((inner, _))) => {
                        inner == outer + 1
                            && sizes[axis..axis + 2] == theirs[outer..=inner]
                            && seams.contains(&(*reader, outer))
                    }
                    _ => {
                        let apart = pair[0].divisions().len() + pair[1].divisions().len();
                        !is_pair && Index::flatten(&pair, shape).divisions().len() < apart
                    }
                }
            });
        let together = Together { axis, is_pair, extents: tensor.axis_extents(), seams };
        readers_agree
            && tensor.compute().is_none_or(|compute| !may_object || together.in_expr(&compute.body))
    }

    fn merge(&mut self, position: usize, axis: usize, are_together: bool) {
        let tensor = &self.entries[position].tensor;
        let is_spatial = axis < tensor.shape.len();
        let rank = tensor.shape.len() - usize::from(is_spatial);
        let mut extents = tensor.axis_sizes();
        let size = extents.remove(axis + 1);
        extents[axis] = extents[axis] * size;
        let (inner, mut values) = (size.bound(), Index::axes(&Size::bounds(&extents)));
        let whole = values[axis].clone();
        // Where the two appear only as `outer * extent + inner`, the inner one can stand for both.
        let parts = if are_together { [0.into(), whole] } else { [&whole / inner, &whole % inner] };
        values.splice(axis..=axis, parts);
        self.reshape(position, extents.split_at(rank), &values, |mut at| {
            if is_spatial {
                let outer = at.remove(axis);
                at[axis] = outer * inner + &at[axis];
            }
            at
        });
    }
}

/// Whether `axis` and the one after it appear only as `outer * extent + inner`.
struct Together<'a> {
    axis: usize,
    is_pair: bool,
    extents: Vec<i64>,
    seams: &'a BTreeSet<Seam>,
}

impl Together<'_> {
    fn in_expr(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Load(tensor, indices) => self.in_load(*tensor, indices),
            _ => match Index::parse(expr, &self.extents) {
                index if index.is_static() && loads_in(expr).is_empty() => self.in_index(&index),
                _ => expr.children().all(|child| self.in_expr(child)),
            },
        }
    }

    fn in_load(&self, tensor: TensorId, indices: &[Expr]) -> bool {
        let pair = [Expr::Axis(self.axis), Expr::Axis(self.axis + 1)];
        let merges =
            |at: usize| indices[at..].starts_with(&pair) && self.seams.contains(&(tensor.0, at));
        (0..indices.len())
            .all(|at| merges(at) || at > 0 && merges(at - 1) || self.in_expr(&indices[at]))
    }

    fn in_index(&self, index: &Index) -> bool {
        let moves_as_one = |index: &Index| {
            !(self.is_pair && index.coefficient(self.axis) != 0)
                && index.coefficient(self.axis)
                    == index.coefficient(self.axis + 1) * self.extents[self.axis + 1]
        };
        moves_as_one(index) && index.divisions().iter().all(|(dividend, _)| moves_as_one(dividend))
    }
}
