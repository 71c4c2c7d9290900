//! Positions in tensors, as operators write them. The divisions that reshapes bring cancel.

use std::ops;

use tune_ir::{
    Atom, AxisIndex, AxisVar, BinaryOp, CompareOp, DType, Expr, IndexOp, Interval, Simplifier, Size,
};

/// A position along one dimension, which every operation simplifies. Division rounds down.
#[derive(Clone, Debug, PartialEq)]
pub struct Index(AxisIndex);

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index(constant.into())
    }
}

impl From<Size> for Index {
    fn from(size: Size) -> Index {
        size.fixed().map_or_else(|| Index(IndexOp::Data(size.expr()).into()), Index::from)
    }
}

impl Index {
    pub(crate) fn axis(id: usize, extent: i64) -> Index {
        Index(AxisIndex::axis(id, extent))
    }

    /// One index for each axis of a loop nest.
    pub(crate) fn axes(extents: &[i64]) -> Vec<Index> {
        extents.iter().enumerate().map(|(id, extent)| Index::axis(id, *extent)).collect()
    }

    /// An integer that comes from data, clamped into `0..extent`.
    pub fn clamped(value: Expr, extent: impl Into<Size>) -> Index {
        let above = value.cast(DType::I32).binary(BinaryOp::Max, Expr::index(0));
        let last = (extent.into() - 1).max(0);
        Index(IndexOp::Data(above.binary(BinaryOp::Min, last.expr())).into())
    }

    /// The position of an element in a dense tensor.
    pub(crate) fn flatten(indices: &[Index], shape: &[i64]) -> Index {
        indices.iter().zip(shape).fold(0.into(), |flat, (index, extent)| flat * *extent + index)
    }

    /// The reverse of [`Index::flatten`].
    pub(crate) fn unflatten(&self, shape: &[i64]) -> Vec<Index> {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<i64>();
        let digit = |axis| match axis {
            0 => self / stride(0),
            _ => self / stride(axis) % shape[axis],
        };
        (0..shape.len()).map(digit).collect()
    }

    /// Reads an `I32` expression over axes of these extents.
    pub(crate) fn parse(expr: &Expr, extents: &[i64]) -> Index {
        Index(AxisIndex::parse(expr, extents))
    }

    pub(crate) fn parse_all(exprs: &[Expr], extents: &[i64]) -> Vec<Index> {
        exprs.iter().map(|expr| Index::parse(expr, extents)).collect()
    }

    /// The index as an `I32`.
    pub fn expr(&self) -> Expr {
        self.0.expr()
    }

    /// Whether the index is less than `bound`.
    pub fn below(&self, bound: impl Into<Size>) -> Expr {
        self.compare(CompareOp::Lt, bound)
    }

    /// Whether the index is in `0..extent`.
    pub fn within(&self, extent: impl Into<Size>) -> Expr {
        self.compare(CompareOp::Ge, 0) & self.below(extent)
    }

    /// Compares with a number, giving a literal where the range decides.
    pub fn compare(&self, op: CompareOp, bound: impl Into<Size>) -> Expr {
        let bound = bound.into();
        let Some(bound) = bound.fixed() else { return self.expr().compare(op, bound.expr()) };
        let (Interval { low, high }, constant) = (self.range(), self.0.constant);
        let decided = match op {
            CompareOp::Lt | CompareOp::Ge if high < bound || low >= bound => {
                Some((high < bound) == (op == CompareOp::Lt))
            }
            CompareOp::Eq if low == high || bound < low || bound > high => Some(low == bound),
            _ => None,
        };
        match decided {
            Some(holds) => Expr::Int(holds.into(), DType::Bool),
            None => (self - constant).expr().compare(op, Expr::index(bound - constant)),
        }
    }

    pub(crate) fn range(&self) -> Interval {
        Simplifier::default().bounds(&self.0)
    }

    /// The axis of each term, if it is one, and its coefficient. The largest comes first.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (Option<AxisVar>, i64)> {
        self.0.terms().iter().map(|(atom, by)| match atom {
            Atom::Var(axis) => (Some(*axis), *by),
            Atom::Op(_) => (None, *by),
        })
    }

    /// The axis and its extent, if the index is nothing else.
    pub(crate) fn as_axis(&self) -> Option<(usize, i64)> {
        let Atom::Var(axis) = self.0.as_atom()? else { return None };
        Some((axis.id, axis.extent))
    }

    /// The coefficient of an axis outside any division.
    pub(crate) fn coefficient(&self, id: usize) -> i64 {
        self.terms().find(|(axis, _)| axis.is_some_and(|it| it.id == id)).map_or(0, |(_, by)| by)
    }

    /// Every dividend and divisor, innermost first.
    pub(crate) fn divisions(&self) -> Vec<(Index, i64)> {
        let mut found = Vec::new();
        self.0.visit_ops(&mut |op| {
            if let IndexOp::Div(dividend, divisor) | IndexOp::Mod(dividend, divisor) = op {
                found.push((Index(dividend.clone()), *divisor));
            }
        });
        found
    }

    /// Whether it is arithmetic on axes alone.
    pub(crate) fn is_static(&self) -> bool {
        !self.0.reads_data()
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident |$left:ident, $right:ident: $type:ty| $body:expr;)*) => {$(
        impl ops::$trait<$type> for &Index {
            type Output = Index;

            fn $method(self, $right: $type) -> Index {
                let $left = &self.0;
                Index($body)
            }
        }

        impl ops::$trait<$type> for Index {
            type Output = Index;

            fn $method(self, right: $type) -> Index {
                ops::$trait::$method(&self, right)
            }
        }
    )*};
}

arithmetic! {
    Add add |left, right: &Index| Simplifier::default().recombine(left.clone() + &right.0);
    Add add |left, right: Index| Simplifier::default().recombine(left.clone() + &right.0);
    Add add |left, right: i64| left.clone() + right;
    Add add |left, right: Size| left.clone() + &Index::from(right).0;
    Sub sub |left, right: Size| left.clone() - &Index::from(right).0;
    Sub sub |left, right: &Index| Simplifier::default().recombine(left.clone() - &right.0);
    Sub sub |left, right: Index| Simplifier::default().recombine(left.clone() - &right.0);
    Sub sub |left, right: i64| left.clone() + -right;
    Mul mul |left, right: i64| left.clone() * right;
    Div div |left, right: i64| Simplifier::default().div(left, right);
    Rem rem |left, right: i64| Simplifier::default().modulo(left, right);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_and_its_reverse_cancel() {
        let flat = Index::axis(0, 60);
        assert_eq!(Index::flatten(&flat.unflatten(&[3, 4, 5]), &[3, 4, 5]), flat);
        let axes = Index::axes(&[3, 4, 5]);
        assert_eq!(Index::flatten(&axes, &[3, 4, 5]).unflatten(&[3, 4, 5]), axes);
    }
}
