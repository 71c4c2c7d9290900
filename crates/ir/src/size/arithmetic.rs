//! The types in which a size's formula can be computed: other sizes, indices, its symbols and its text.

use std::collections::BTreeSet;

use super::{Size, Symbol};
use crate::expr::BinaryOp;
use crate::index::{Index, IndexOp, Variable};

/// What a size's formula can be computed in.
pub trait Arithmetic {
    /// `op` is `Add`, `Sub`, `Mul`, `Min`, `Max`, or `FloorDiv` by a positive constant.
    fn apply(self, op: BinaryOp, other: Self) -> Self;
}

impl Arithmetic for Size {
    fn apply(self, op: BinaryOp, other: Size) -> Size {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul => self * other,
            BinaryOp::Min => self.min(other),
            BinaryOp::Max => self.max(other),
            _ => self / other.constant,
        }
    }
}

impl<V: Variable> Arithmetic for Index<V> {
    fn apply(self, op: BinaryOp, other: Self) -> Self {
        match op {
            BinaryOp::Add => self + &other,
            BinaryOp::Sub => self - &other,
            BinaryOp::Mul => self.times(&other),
            BinaryOp::Min => IndexOp::Min(self, other).into(),
            BinaryOp::Max => IndexOp::Max(self, other).into(),
            _ => IndexOp::Div(self, other.constant).into(),
        }
    }
}

impl Arithmetic for BTreeSet<Symbol> {
    fn apply(mut self, _: BinaryOp, mut other: Self) -> Self {
        self.append(&mut other);
        self
    }
}

impl Arithmetic for usize {
    fn apply(self, _: BinaryOp, other: usize) -> usize {
        self + other + 1
    }
}

pub(super) struct Spelling {
    pub text: String,
    pub is_sum: bool,
    pub is_product: bool,
}

impl Arithmetic for Spelling {
    fn apply(self, op: BinaryOp, other: Spelling) -> Spelling {
        let is_sum = matches!(op, BinaryOp::Add | BinaryOp::Sub);
        let is_product = matches!(op, BinaryOp::Mul | BinaryOp::FloorDiv);
        let bracketed = |text: String, needs: bool| if needs { format!("({text})") } else { text };
        let left = bracketed(self.text, is_product && self.is_sum);
        let right = bracketed(other.text, is_product && (other.is_sum || other.is_product));
        let text = match is_sum || is_product {
            true => format!("{left} {} {right}", op.symbol()),
            false => format!("{}({left}, {right})", op.symbol()),
        };
        Spelling { text, is_sum, is_product }
    }
}
