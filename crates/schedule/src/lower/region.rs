//! Boxes around the elements that an index reaches while some loops range.

use crate::loops::{Atom, Index, IndexOp, Interval, Ranges, Var};

/// `extent` consecutive positions. The first depends only on loops that stand still.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub first: Index,
    pub extent: i64,
}

impl Span {
    pub fn whole(extent: i64) -> Span {
        Span { first: 0.into(), extent }
    }

    fn of_interval(Interval { low, high }: Interval) -> Span {
        const FAR: i64 = 1 << 32;
        let (low, high) = (low.clamp(-FAR, FAR), high.clamp(-FAR, FAR));
        Span { first: low.into(), extent: high - low + 1 }
    }

    /// The span of `index` while every variable ranges that is not `is_fixed`.
    pub fn of(index: &Index, is_fixed: &dyn Fn(Var) -> bool, ranges: &Ranges) -> Span {
        if index.reads_data() {
            return Span::of_interval(ranges.bounds(index));
        }
        let mut span = Span { first: index.constant.into(), extent: 1 };
        for (atom, factor) in index.terms() {
            let Span { first, extent } = Span::of_atom(atom, is_fixed, ranges);
            span.first.add_multiple(&(first + if *factor < 0 { extent - 1 } else { 0 }), *factor);
            span.extent += (extent - 1) * factor.abs();
        }
        span
    }

    fn of_atom(atom: &Atom, is_fixed: &dyn Fn(Var) -> bool, ranges: &Ranges) -> Span {
        if !atom.any_var(&mut |var| !is_fixed(var)) {
            return Span { first: atom.clone().into(), extent: 1 };
        }
        let everything = Span::of_interval(ranges.bounds(&atom.clone().into()));
        let Atom::Op(op) = atom else { return everything };
        let (IndexOp::Div(dividend, divisor) | IndexOp::Mod(dividend, divisor)) = &**op else {
            return everything;
        };
        let Span { first, extent } = Span::of(dividend, is_fixed, ranges);
        let remainder = ranges.modulo(&first, *divisor);
        let reach = ranges.bounds(&remainder).high + extent - 1;
        let span = match **op {
            IndexOp::Div(..) => {
                Span { first: ranges.div(&first, *divisor), extent: reach / divisor + 1 }
            }
            _ if reach < *divisor => Span { first: remainder, extent },
            _ => return everything,
        };
        if span.extent < everything.extent { span } else { everything }
    }

    /// A span around both.
    pub fn union(&self, other: &Span, ranges: &Ranges) -> Span {
        if let Some(shift) = (other.first.clone() - &self.first).as_constant() {
            let (low, end) = (shift.min(0), self.extent.max(shift + other.extent));
            return Span { first: self.first.clone() + low, extent: end - low };
        }
        let (a, b) = (ranges.bounds(&self.first), ranges.bounds(&other.first));
        let high = (a.high + self.extent).max(b.high + other.extent) - 1;
        Span::of_interval(Interval { low: a.low.min(b.low), high })
    }

    /// Cuts off what is certainly outside `0..size`. What may be outside needs a guard.
    pub fn within(self, size: i64) -> Span {
        match self.first.as_constant() {
            Some(first) => {
                let low = first.clamp(0, size - 1);
                Span { first: low.into(), extent: (first + self.extent).clamp(low + 1, size) - low }
            }
            None if self.extent >= size => Span::whole(size),
            None => self,
        }
    }
}
