//! What the guards around a read say about sums of its subexpressions.

use std::convert::Infallible;

use super::range::Range;
use crate::index::{Index, Simplifier, Variable};

/// Only the innermost facts are used, which keeps the analysis linear in the expression's size.
pub(super) const MAX_FACTS: usize = 48;
/// With these limits, no sum of a few products of factors and values overflows.
const MAX_TERMS: usize = 32;
const MAX_FACTOR: u64 = 1 << 24;

/// An axis, or an expression that is not linear. Those with one hash have one value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unknown {
    hash: u64,
    position: usize,
}

impl PartialEq for Unknown {
    fn eq(&self, other: &Unknown) -> bool {
        self.hash == other.hash
    }
}

impl Variable for Unknown {
    type Data = Infallible;
    type Bound = i128;

    fn range(self, declared: &[Range]) -> Range {
        declared[self.position]
    }
}

pub(super) type Linear = Index<Unknown>;

/// `a + factor * b`, unless that is too large to reason about.
pub(super) fn plus(a: &Linear, factor: i64, b: &Linear) -> Option<Linear> {
    i32::try_from(factor).ok()?;
    b.constant.checked_mul(factor)?.checked_add(a.constant)?;
    let mut sum = a.clone();
    sum.add_multiple(b, factor);
    let is_small = sum.terms().len() <= MAX_TERMS
        && sum.terms().iter().all(|(_, factor)| factor.unsigned_abs() <= MAX_FACTOR);
    is_small.then_some(sum)
}

/// What a guard says: that `linear` lies in `range`.
pub(super) struct Fact {
    pub linear: Linear,
    pub range: Range,
}

#[derive(Default)]
pub(super) struct Knowledge {
    unknowns: Simplifier<Unknown>,
    /// Outermost first. Unlike the simplifier's, one also bounds a sum that holds only part of it.
    pub facts: Vec<Fact>,
}

impl Knowledge {
    pub fn declare(&mut self, hash: u64, range: Range) -> Linear {
        match i64::try_from(range.low) {
            Ok(value) if range.low == range.high => value.into(),
            _ => {
                self.unknowns.declared.push(range);
                Unknown { hash, position: self.unknowns.declared.len() - 1 }.into()
            }
        }
    }

    /// The values that the sum can take while the facts hold.
    pub fn range(&self, linear: &Linear) -> Range {
        let innermost = self.facts.iter().rev().take(MAX_FACTS);
        let narrowed = innermost.filter_map(|fact| self.range_given(linear, fact));
        narrowed.fold(self.unknowns.bounds(linear), Range::intersection)
    }

    /// Writes a multiple of the sum as a multiple of the fact plus a rest, and bounds both.
    fn range_given(&self, linear: &Linear, fact: &Fact) -> Option<Range> {
        let mut factors =
            linear.terms().iter().map(|(atom, own)| (*own, fact.linear.coefficient(atom)));
        let (own, theirs) = factors.find(|(_, theirs)| *theirs != 0)?;
        let (scale, multiple) = match own % theirs {
            0 => (1, own / theirs),
            _ => (theirs.abs(), own * theirs.signum()),
        };
        let rest = plus(&plus(&Linear::default(), scale, linear)?, -multiple, &fact.linear)?;
        let scaled = self.unknowns.bounds(&rest).plus_multiple(fact.range, multiple);
        // Only multiples of `scale` occur, so the low end rounds up.
        Some(
            Range { low: scaled.low.saturating_add((scale - 1).into()), ..scaled }.floor_div(scale),
        )
    }
}
