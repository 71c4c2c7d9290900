//! Indices as sums of terms, which cancel the divisions that reshapes bring.

use std::cmp::Reverse;
use std::ops;

use tune_ir::{BinaryOp, CompareOp, DType, Expr};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Atom {
    Axis {
        id: usize,
        extent: i64,
    },
    Div(Index, i64),
    Mod(Index, i64),
    /// Anything else, such as an index that comes from data.
    Opaque(Expr),
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Atom::Axis { extent, .. } => (0, extent - 1),
            Atom::Div(dividend, divisor) => {
                let (low, high) = dividend.range();
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
            Atom::Mod(_, divisor) => (0, divisor - 1),
            Atom::Opaque(_) => (i32::MIN.into(), i32::MAX.into()),
        }
    }

    fn expr(&self) -> Expr {
        match self {
            Atom::Axis { id, .. } => Expr::Axis(*id),
            Atom::Div(index, by) => index.expr().binary(BinaryOp::FloorDiv, Expr::index(*by)),
            Atom::Mod(index, by) => index.expr().binary(BinaryOp::FloorMod, Expr::index(*by)),
            Atom::Opaque(expr) => expr.clone(),
        }
    }
}

/// A position along one dimension. Division rounds down.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    /// Atoms with their coefficients, largest first.
    pub(crate) terms: Vec<(Atom, i64)>,
    pub(crate) offset: i64,
}

impl From<i64> for Index {
    fn from(offset: i64) -> Index {
        Index { terms: Vec::new(), offset }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index { terms: vec![(atom, 1)], offset: 0 }
    }
}

impl Index {
    pub(crate) fn axis(id: usize, extent: i64) -> Index {
        if extent == 1 { 0.into() } else { Atom::Axis { id, extent }.into() }
    }

    /// One index for each axis of a loop nest.
    pub(crate) fn axes(extents: &[i64]) -> Vec<Index> {
        extents.iter().enumerate().map(|(id, extent)| Index::axis(id, *extent)).collect()
    }

    /// An integer that comes from data, clamped into `0..extent`.
    pub fn clamped(value: Expr, extent: i64) -> Index {
        let above = value.cast(DType::I32).binary(BinaryOp::Max, Expr::index(0));
        Atom::Opaque(above.binary(BinaryOp::Min, Expr::index(extent - 1))).into()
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
        let parse = |expr| Index::parse(expr, extents);
        match expr {
            Expr::Int(value, DType::I32) => (*value).into(),
            Expr::Axis(id) => Index::axis(*id, extents[*id]),
            Expr::Binary(op, left, right) => match (op, &**right) {
                (BinaryOp::Add, _) => parse(left) + parse(right),
                (BinaryOp::Sub, _) => parse(left) - parse(right),
                (BinaryOp::Mul, Expr::Int(by, DType::I32)) => parse(left) * *by,
                (BinaryOp::FloorDiv, Expr::Int(by @ 1.., DType::I32)) => parse(left) / *by,
                (BinaryOp::FloorMod, Expr::Int(by @ 1.., DType::I32)) => parse(left) % *by,
                _ => Atom::Opaque(expr.clone()).into(),
            },
            _ => Atom::Opaque(expr.clone()).into(),
        }
    }

    pub(crate) fn parse_all(exprs: &[Expr], extents: &[i64]) -> Vec<Index> {
        exprs.iter().map(|expr| Index::parse(expr, extents)).collect()
    }

    /// The index as an `I32`.
    pub fn expr(&self) -> Expr {
        let scaled = |atom: &Atom, by: i64| match by {
            1 => atom.expr(),
            _ => atom.expr() * Expr::index(by),
        };
        let added = self.terms.iter().filter(|(_, by)| *by > 0);
        let sum = match added.map(|(atom, by)| scaled(atom, *by)).reduce(ops::Add::add) {
            None => Expr::index(self.offset),
            Some(sum) if self.offset > 0 => sum + Expr::index(self.offset),
            Some(sum) if self.offset < 0 => sum - Expr::index(-self.offset),
            Some(sum) => sum,
        };
        let subtracted = self.terms.iter().filter(|(_, by)| *by < 0);
        subtracted.fold(sum, |sum, (atom, by)| sum - scaled(atom, -by))
    }

    /// Whether the index is less than `bound`.
    pub fn below(&self, bound: i64) -> Expr {
        self.compare(CompareOp::Lt, bound)
    }

    /// Whether the index is in `0..extent`.
    pub fn within(&self, extent: i64) -> Expr {
        self.compare(CompareOp::Ge, 0) & self.below(extent)
    }

    /// Compares with a number, giving a literal where the range decides.
    pub fn compare(&self, op: CompareOp, bound: i64) -> Expr {
        let (low, high) = self.range();
        let decided = match op {
            CompareOp::Lt | CompareOp::Ge if high < bound || low >= bound => {
                Some((high < bound) == (op == CompareOp::Lt))
            }
            CompareOp::Eq if low == high || bound < low || bound > high => Some(low == bound),
            _ => None,
        };
        match decided {
            Some(holds) => Expr::Int(holds.into(), DType::Bool),
            None => (self - self.offset).expr().compare(op, Expr::index(bound - self.offset)),
        }
    }

    /// The lowest and highest values.
    pub(crate) fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.offset, self.offset), |(low, high), (atom, by)| {
            let (first, last) = atom.range();
            let (first, last) = (first.saturating_mul(*by), last.saturating_mul(*by));
            (low.saturating_add(first.min(last)), high.saturating_add(first.max(last)))
        })
    }

    /// The axis and its extent, if the index is nothing else.
    pub(crate) fn as_axis(&self) -> Option<(usize, i64)> {
        match (self.terms.as_slice(), self.offset) {
            ([(Atom::Axis { id, extent }, 1)], 0) => Some((*id, *extent)),
            _ => None,
        }
    }

    /// The coefficient of an axis outside any division.
    pub(crate) fn coefficient(&self, axis: usize) -> i64 {
        let is_axis = |atom: &Atom| matches!(atom, Atom::Axis { id, .. } if *id == axis);
        self.terms.iter().find(|(atom, _)| is_axis(atom)).map_or(0, |(_, by)| *by)
    }

    /// Every dividend and divisor, innermost first.
    pub(crate) fn divisions(&self) -> Vec<(&Index, i64)> {
        let mut found = Vec::new();
        for (atom, _) in &self.terms {
            if let Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) = atom {
                found.extend(dividend.divisions());
                found.push((dividend, *divisor));
            }
        }
        found
    }

    /// Whether it is arithmetic on axes alone.
    pub(crate) fn is_static(&self) -> bool {
        self.terms.iter().all(|(atom, _)| match atom {
            Atom::Axis { .. } => true,
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) => dividend.is_static(),
            Atom::Opaque(_) => false,
        })
    }

    fn plus(&self, other: &Index) -> Index {
        let mut sum = Index { terms: self.terms.clone(), offset: self.offset + other.offset };
        for (atom, by) in &other.terms {
            match sum.terms.iter_mut().find(|(known, _)| known == atom) {
                Some((_, known)) => *known += by,
                None => sum.terms.push((atom.clone(), *by)),
            }
        }
        sum.terms.retain(|(_, by)| *by != 0);
        sum.terms.sort_by_key(|(atom, by)| match atom {
            Atom::Axis { id, .. } => (Reverse(by.abs()), *id),
            _ => (Reverse(by.abs()), usize::MAX),
        });
        sum.rejoined()
    }

    /// Turns `x / n * n + x % n` into `x`.
    fn rejoined(mut self) -> Index {
        for (remainder, (atom, by)) in self.terms.iter().enumerate() {
            let Atom::Mod(dividend, divisor) = atom else { continue };
            let wanted = (dividend / *divisor * (divisor * by)).terms;
            let quotient = self.terms.iter().position(|term| wanted == [term.clone()]);
            if let Some(quotient) = quotient {
                let whole = dividend * *by;
                self.terms.remove(remainder.max(quotient));
                self.terms.remove(remainder.min(quotient));
                return self + whole;
            }
        }
        self
    }

    fn times(&self, factor: i64) -> Index {
        let terms = self.terms.iter().filter(|_| factor != 0);
        let terms = terms.map(|(atom, by)| (atom.clone(), by * factor)).collect();
        Index { terms, offset: self.offset * factor }
    }

    /// `whole` and `rest` such that the index is `whole * unit + rest`.
    fn separate(&self, unit: i64) -> (Index, Index) {
        let (whole, rest): (Vec<_>, _) =
            self.terms.iter().cloned().partition(|(_, by)| by % unit == 0);
        let whole = whole.into_iter().map(|(atom, by)| (atom, by / unit)).collect();
        (
            Index { terms: whole, offset: self.offset.div_euclid(unit) },
            Index { terms: rest, offset: self.offset.rem_euclid(unit) },
        )
    }

    /// The quotient and remainder.
    fn divide(&self, divisor: i64) -> (Index, Index) {
        let (whole, rest) = self.separate(divisor);
        let (low, high) = rest.range();
        let lowest = low.div_euclid(divisor);
        if lowest == high.div_euclid(divisor) {
            return (whole + lowest, rest - lowest * divisor);
        }
        for unit in rest.terms.iter().map(|(_, by)| *by).filter(|by| *by > 1 && divisor % by == 0) {
            let (units, small) = rest.separate(unit);
            if matches!(small.range(), (0.., high) if high < unit) {
                let (quotient, remainder) = units.divide(divisor / unit);
                return (whole + quotient, remainder * unit + small);
            }
        }
        let quotient = match (rest.terms.as_slice(), rest.offset) {
            ([(Atom::Div(inner, first), 1)], 0) => Atom::Div(inner.clone(), first * divisor),
            _ => Atom::Div(rest.clone(), divisor),
        };
        (whole + Index::from(quotient), Atom::Mod(rest, divisor).into())
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident |$left:ident, $right:ident: $type:ty| $body:expr;)*) => {$(
        impl ops::$trait<$type> for &Index {
            type Output = Index;

            fn $method(self, $right: $type) -> Index {
                let $left = self;
                $body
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
    Add add |left, right: &Index| left.plus(right);
    Add add |left, right: Index| left.plus(&right);
    Add add |left, right: i64| left.plus(&right.into());
    Sub sub |left, right: &Index| left.plus(&right.times(-1));
    Sub sub |left, right: Index| left.plus(&right.times(-1));
    Sub sub |left, right: i64| left.plus(&Index::from(right).times(-1));
    Mul mul |left, right: i64| left.times(right);
    Div div |left, right: i64| left.divide(right).0;
    Rem rem |left, right: i64| left.divide(right).1;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(index: &Index, point: &[i64]) -> i64 {
        let term = |(atom, by): &(Atom, i64)| match atom {
            Atom::Axis { id, .. } => by * point[*id],
            Atom::Div(dividend, divisor) => by * value(dividend, point).div_euclid(*divisor),
            Atom::Mod(dividend, divisor) => by * value(dividend, point).rem_euclid(*divisor),
            Atom::Opaque(_) => unreachable!(),
        };
        index.offset + index.terms.iter().map(term).sum::<i64>()
    }

    #[test]
    fn a_reshape_and_its_reverse_cancel() {
        let flat = Index::axis(0, 60);
        assert_eq!(Index::flatten(&flat.unflatten(&[3, 4, 5]), &[3, 4, 5]), flat);
        let axes = Index::axes(&[3, 4, 5]);
        assert_eq!(Index::flatten(&axes, &[3, 4, 5]).unflatten(&[3, 4, 5]), axes);
    }

    #[test]
    fn simplified_arithmetic_keeps_its_value_and_range() {
        let mut seed = 1u64;
        let mut below = |bound: i64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) as i64 % bound
        };
        for _ in 0..20_000 {
            let extents = [below(8) + 1, below(8) + 1, below(8) + 1];
            let point = extents.map(&mut below);
            let mut made: Vec<_> = Index::axes(&extents).into_iter().zip(point).collect();
            for _ in 0..8 {
                let (a, x) = made[below(made.len() as i64) as usize].clone();
                let (b, y) = made[below(made.len() as i64) as usize].clone();
                let n = below(8) + 1;
                let (index, expected) = match below(5) {
                    0 => (a * n + b, x * n + y),
                    1 => (a - b + n, x - y + n),
                    2 => (a / n, x.div_euclid(n)),
                    3 => (a % n, x.rem_euclid(n)),
                    _ => (&a / n * n + &a % n, x),
                };
                let (low, high) = index.range();
                assert_eq!(value(&Index::parse(&index.expr(), &extents), &point), expected);
                assert!((low..=high).contains(&expected), "{index:?}");
                made.push((index, expected));
            }
        }
    }
}
