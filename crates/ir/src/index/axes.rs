//! Indices over the axes of a compute, to and from [`Expr`].

use std::cmp::Reverse;
use std::ops;

use super::interval::Interval;
use super::simplifier::Simplifier;
use super::sum::{Atom, Index, IndexOp, Term, Variable};
use crate::DType;
use crate::expr::{BinaryOp, Expr};

/// An [`Expr::Axis`] with its extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisVar {
    pub id: usize,
    pub extent: i64,
}

impl Variable for AxisVar {
    type Data = Expr;
    type Bound = i64;

    const DATA_RANGE: Interval = Interval { low: i32::MIN as i64, high: i32::MAX as i64 };
    const IS_FROZEN: bool = true;

    fn range(self, _: &[Interval]) -> Interval {
        Interval::extent(self.extent)
    }

    /// Largest coefficient first, then the axes by number, then the rest as they came.
    fn sort(terms: &mut [Term<Self>]) {
        terms.sort_by_key(|(atom, factor)| match atom {
            Atom::Var(axis) => (Reverse(factor.unsigned_abs()), axis.id),
            Atom::Op(_) => (Reverse(factor.unsigned_abs()), usize::MAX),
        });
    }
}

pub type AxisIndex = Index<AxisVar>;

impl AxisIndex {
    pub fn axis(id: usize, extent: i64) -> AxisIndex {
        if extent == 1 { 0.into() } else { AxisVar { id, extent }.into() }
    }

    /// Reads and simplifies an `I32` expression over axes of these extents.
    pub fn parse(expr: &Expr, extents: &[i64]) -> AxisIndex {
        let parse = |expr| AxisIndex::parse(expr, extents);
        let index = match expr {
            Expr::Int(value, DType::I32) => Some((*value).into()),
            Expr::Axis(id) => Some(AxisIndex::axis(*id, extents[*id])),
            Expr::Binary(op, a, b) => match (op, &**b) {
                (BinaryOp::Add | BinaryOp::Sub, _)
                | (BinaryOp::Mul, Expr::Int(_, DType::I32))
                | (BinaryOp::FloorDiv | BinaryOp::FloorMod, Expr::Int(1.., DType::I32)) => {
                    Simplifier::default().arithmetic(*op, parse(a), parse(b))
                }
                _ => None,
            },
            _ => None,
        };
        index.unwrap_or_else(|| IndexOp::Data(expr.clone()).into())
    }

    /// The shape of an expression of any integer type, for estimates. Terms and divisions stay as
    /// they are written, and every division is taken to round down.
    pub fn outline(expr: &Expr, extents: &[i64]) -> AxisIndex {
        let outline = |expr| AxisIndex::outline(expr, extents);
        match expr {
            Expr::Int(value, _) => (*value).into(),
            Expr::Binary(op, a, b) => match (op, &**a, &**b) {
                (BinaryOp::Add, ..) => outline(a) + &outline(b),
                (BinaryOp::Sub, ..) => outline(a) - &outline(b),
                (BinaryOp::Mul, Expr::Int(by, _), x) | (BinaryOp::Mul, x, Expr::Int(by, _)) => {
                    outline(x) * *by
                }
                (BinaryOp::Div | BinaryOp::FloorDiv, _, Expr::Int(by @ 1.., _)) => {
                    IndexOp::Div(outline(a), *by).into()
                }
                (BinaryOp::Rem | BinaryOp::FloorMod, _, Expr::Int(by @ 1.., _)) => {
                    IndexOp::Mod(outline(a), *by).into()
                }
                _ => IndexOp::Data(expr.clone()).into(),
            },
            _ => AxisIndex::parse(expr, extents),
        }
    }

    /// The index as an `I32`.
    pub fn expr(&self) -> Expr {
        let scaled = |atom: &Atom<AxisVar>, by: i64| match by {
            1 => atom.expr(),
            _ => atom.expr() * Expr::index(by),
        };
        let added = self.terms().iter().filter(|(_, by)| *by > 0);
        let sum = match added.map(|(atom, by)| scaled(atom, *by)).reduce(ops::Add::add) {
            None => Expr::index(self.constant),
            Some(sum) if self.constant > 0 => sum + Expr::index(self.constant),
            Some(sum) if self.constant < 0 => sum - Expr::index(-self.constant),
            Some(sum) => sum,
        };
        let subtracted = self.terms().iter().filter(|(_, by)| *by < 0);
        subtracted.fold(sum, |sum, (atom, by)| sum - scaled(atom, -by))
    }
}

impl Atom<AxisVar> {
    fn expr(&self) -> Expr {
        match self {
            Atom::Var(axis) => Expr::Axis(axis.id),
            Atom::Op(op) => match &**op {
                IndexOp::Div(a, by) => a.expr().binary(BinaryOp::FloorDiv, Expr::index(*by)),
                IndexOp::Mod(a, by) => a.expr().binary(BinaryOp::FloorMod, Expr::index(*by)),
                IndexOp::Min(a, b) => a.expr().binary(BinaryOp::Min, b.expr()),
                IndexOp::Max(a, b) => a.expr().binary(BinaryOp::Max, b.expr()),
                IndexOp::Product(_) => unreachable!("a product of two axes is data"),
                IndexOp::Data(expr) => expr.clone(),
            },
        }
    }
}
