//! Intervals of integers.

use std::fmt::Debug;

/// The type of an interval's ends: `i64` for indices, and `i128` for values of any integer type.
pub trait Bound: Copy + Debug + Ord + From<i64> {
    /// Arithmetic on ends saturates at these.
    const LOWEST: Self;
    const HIGHEST: Self;

    fn plus_multiple(self, other: Self, factor: i64) -> Self;

    fn floor_div(self, divisor: i64) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! bounds {
    ($($type:ty: $highest:expr,)*) => {$(
        impl Bound for $type {
            const LOWEST: $type = -$highest;
            const HIGHEST: $type = $highest;

            #[inline]
            fn plus_multiple(self, other: $type, factor: i64) -> $type {
                let sum = self.saturating_add(other.saturating_mul(factor.into()));
                sum.clamp(Self::LOWEST, Self::HIGHEST)
            }

            #[inline]
            fn floor_div(self, divisor: i64) -> $type {
                self.div_euclid(divisor.into())
            }

            fn times(self, other: $type) -> $type {
                self.saturating_mul(other).clamp(Self::LOWEST, Self::HIGHEST)
            }
        }
    )*};
}

bounds! {
    i64: (1 << 62),
    i128: i128::MAX,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval<T = i64> {
    pub low: T,
    pub high: T,
}

impl<T: Bound> Interval<T> {
    pub const ANY: Self = Interval { low: T::LOWEST, high: T::HIGHEST };

    pub fn new(low: T, high: T) -> Self {
        Interval { low, high }
    }

    pub fn point(value: T) -> Self {
        Interval::new(value, value)
    }

    /// `0..extent`.
    pub fn extent(extent: i64) -> Self {
        Interval::new(0.into(), (extent - 1).into())
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn is_within(self, other: Self) -> bool {
        self.is_empty() || (other.low <= self.low && self.high <= other.high)
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Interval::new(self.low.max(other.low), self.high.min(other.high))
    }

    /// The intersection, but never empty. Ranges that do not meet describe code that never runs,
    /// where any answer will do.
    pub fn narrowed(self, other: Self) -> Self {
        Interval::new(other.low.clamp(self.low, self.high), other.high.clamp(self.low, self.high))
    }

    pub(crate) fn hull(self, other: Self) -> Self {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub(crate) fn plus_multiple(self, other: Self, factor: i64) -> Self {
        let (low, high) =
            if factor < 0 { (other.high, other.low) } else { (other.low, other.high) };
        Interval::new(self.low.plus_multiple(low, factor), self.high.plus_multiple(high, factor))
    }

    pub(crate) fn times(self, other: Self) -> Self {
        let scaled =
            |by: T| Interval::point(self.low.times(by)).hull(Interval::point(self.high.times(by)));
        scaled(other.low).hull(scaled(other.high))
    }

    pub(crate) fn floor_div(self, divisor: i64) -> Self {
        Interval::new(self.low.floor_div(divisor), self.high.floor_div(divisor))
    }
}
