//! Intervals, and sums of multiples of values whose intervals are known.

use crate::{BinaryOp, DType};

/// Both ends are included. It is empty where the facts that gave it contradict each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ALL: Interval = Interval { low: -i128::MAX, high: i128::MAX };

    pub fn new(low: i128, high: i128) -> Interval {
        Interval { low, high }
    }

    pub fn point(value: i128) -> Interval {
        Interval::new(value, value)
    }

    pub fn of_type(dtype: DType) -> Interval {
        let (low, high) = dtype.integer_range();
        Interval::new(low, high)
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn is_within(self, other: Interval) -> bool {
        self.is_empty() || (other.low <= self.low && self.high <= other.high)
    }

    pub fn intersection(self, other: Interval) -> Interval {
        Interval::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    pub fn times(self, factor: i128) -> Interval {
        let (low, high) = (self.low.saturating_mul(factor), self.high.saturating_mul(factor));
        if factor < 0 { Interval::new(high, low) } else { Interval::new(low, high) }
    }

    /// The integers whose multiple by the positive `factor` is in the interval.
    fn shrunk(self, factor: i128) -> Interval {
        let low = self.low.div_euclid(factor) + i128::from(self.low.rem_euclid(factor) != 0);
        Interval::new(low, self.high.div_euclid(factor))
    }

    /// The results of `self op other` before any wrapping.
    pub fn apply(self, op: BinaryOp, other: Interval, dtype: DType) -> Interval {
        let corners = |f: fn(i128, i128) -> i128| {
            let at =
                |a: i128| Interval::point(f(a, other.low)).hull(Interval::point(f(a, other.high)));
            at(self.low).hull(at(self.high))
        };
        let is_shift = other.low >= 0 && other.high < 8 * dtype.bytes() as i128;
        match op {
            _ if self.is_empty() || other.is_empty() => Interval::ALL,
            BinaryOp::Add => self.plus(other),
            BinaryOp::Sub => self.plus(other.times(-1)),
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
            _ => Interval::ALL,
        }
    }

    fn remainder(self, op: BinaryOp, divisor: Interval) -> Interval {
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

/// A multiple of an axis, or of an expression that is not linear.
#[derive(Clone, Copy, Debug)]
struct Term {
    /// The hash of that expression.
    atom: u64,
    factor: i128,
    range: Interval,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Linear {
    terms: Vec<Term>,
    constant: i128,
}

/// What a guard says: that `linear` lies in `range`.
#[derive(Clone, Debug)]
pub(super) struct Fact {
    pub linear: Linear,
    pub range: Interval,
}

impl Linear {
    /// With these limits, no sum of a few products of factors and values overflows.
    const MAX_TERMS: usize = 32;
    const MAX_FACTOR: u128 = 1 << 24;

    pub fn atom(atom: u64, range: Interval) -> Linear {
        match range.low == range.high {
            true => Linear { terms: Vec::new(), constant: range.low },
            false => Linear { terms: vec![Term { atom, factor: 1, range }], constant: 0 },
        }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// `self + factor * other`, unless that is too large to reason about.
    pub fn plus(&self, factor: i128, other: &Linear) -> Option<Linear> {
        let mut sum = self.clone();
        sum.constant = sum.constant.checked_add(factor.checked_mul(other.constant)?)?;
        for term in &other.terms {
            let factor = factor.checked_mul(term.factor)?;
            match sum.terms.iter_mut().find(|own| own.atom == term.atom) {
                Some(own) => own.factor = own.factor.checked_add(factor)?,
                None => sum.terms.push(Term { factor, ..*term }),
            }
        }
        sum.terms.retain(|term| term.factor != 0);
        let is_small = sum.terms.len() <= Self::MAX_TERMS
            && sum.constant.unsigned_abs() < 1 << 96
            && sum.terms.iter().all(|term| term.factor.unsigned_abs() <= Self::MAX_FACTOR);
        is_small.then_some(sum)
    }

    /// The values that the sum can take while the facts hold.
    pub fn range(&self, facts: &[Fact]) -> Interval {
        let narrowed = facts.iter().filter_map(|fact| self.range_given(fact));
        narrowed.fold(self.plain_range(), Interval::intersection)
    }

    fn plain_range(&self) -> Interval {
        let add = |sum: Interval, term: &Term| sum.plus(term.range.times(term.factor));
        self.terms.iter().fold(Interval::point(self.constant), add)
    }

    /// Writes a multiple of the sum as a multiple of the fact plus a rest, and bounds both.
    fn range_given(&self, fact: &Fact) -> Option<Interval> {
        let (own, theirs) = self.terms.iter().find_map(|own| {
            let theirs = fact.linear.terms.iter().find(|term| term.atom == own.atom)?;
            Some((own.factor, theirs.factor))
        })?;
        let (scale, multiple) = match own % theirs {
            0 => (1, own / theirs),
            _ => (theirs.abs(), own * theirs.signum()),
        };
        let rest = Linear::default().plus(scale, self)?.plus(-multiple, &fact.linear)?;
        Some(fact.range.times(multiple).plus(rest.plain_range()).shrunk(scale))
    }
}
