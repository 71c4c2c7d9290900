//! The values that an operation on integers can give.

use crate::DType;
use crate::expr::BinaryOp;
use crate::index::Interval;

/// Wide enough for every integer type. It is empty where facts contradict each other.
pub(super) type Range = Interval<i128>;

impl Range {
    pub(super) fn of_type(dtype: DType) -> Range {
        let (low, high) = dtype.integer_range();
        Interval::new(low, high)
    }

    /// The results of `self op other` before any wrapping.
    pub(super) fn apply(self, op: BinaryOp, other: Range, dtype: DType) -> Range {
        let corners = |f: fn(i128, i128) -> i128| {
            let at =
                |a: i128| Interval::point(f(a, other.low)).hull(Interval::point(f(a, other.high)));
            at(self.low).hull(at(self.high))
        };
        let is_shift = other.low >= 0 && other.high < 8 * dtype.bytes() as i128;
        match op {
            _ if self.is_empty() || other.is_empty() => Interval::ANY,
            BinaryOp::Add => self.plus_multiple(other, 1),
            BinaryOp::Sub => self.plus_multiple(other, -1),
            BinaryOp::Mul => corners(i128::saturating_mul),
            BinaryOp::Min => corners(i128::min),
            BinaryOp::Max => corners(i128::max),
            BinaryOp::Div if other.low > 0 => corners(|a, b| a / b),
            BinaryOp::FloorDiv if other.low > 0 => corners(i128::div_euclid),
            BinaryOp::Rem | BinaryOp::FloorMod if other.low > 0 => self.remainder(op, other),
            BinaryOp::ShiftLeft if is_shift => corners(|a, b| a.saturating_mul(1 << b)),
            BinaryOp::ShiftRight if is_shift => corners(|a, b| a >> b),
            BinaryOp::And if self.low >= 0 && other.low >= 0 => {
                Interval::new(0, self.high.min(other.high))
            }
            BinaryOp::And if other.low >= 0 => Interval::new(0, other.high),
            BinaryOp::And if self.low >= 0 => Interval::new(0, self.high),
            _ => Interval::ANY,
        }
    }

    fn remainder(self, op: BinaryOp, divisor: Range) -> Range {
        let largest = divisor.high - 1;
        let period = |value: i128| value.div_euclid(divisor.low);
        if op == BinaryOp::Rem && self.low < 0 {
            Interval::new(-largest, largest)
        } else if divisor.low == divisor.high && period(self.low) == period(self.high) {
            Interval::new(self.low.rem_euclid(divisor.low), self.high.rem_euclid(divisor.low))
        } else {
            Interval::new(0, if self.low >= 0 { largest.min(self.high) } else { largest })
        }
    }
}
