//! What is known about loop variables at a point, and the index arithmetic that this allows.

use super::index::gcd;
use super::{Atom, Index, IndexOp, Var};

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i64,
    pub high: i64,
}

impl Interval {
    pub const ANY: Interval = Interval { low: -(1 << 62), high: 1 << 62 };

    pub fn point(value: i64) -> Interval {
        Interval { low: value, high: value }
    }

    /// `0..extent`.
    pub fn extent(extent: i64) -> Interval {
        Interval { low: 0, high: extent - 1 }
    }

    fn plus_multiple(self, other: Interval, factor: i64) -> Interval {
        let (a, b) = (other.low.saturating_mul(factor), other.high.saturating_mul(factor));
        let limited = |value: i64| value.clamp(Interval::ANY.low, Interval::ANY.high);
        Interval {
            low: limited(self.low.saturating_add(a.min(b))),
            high: limited(self.high.saturating_add(a.max(b))),
        }
    }

    /// Never empty. Ranges that do not meet describe code that never runs, where any answer will do.
    fn intersect(self, other: Interval) -> Interval {
        Interval {
            low: other.low.clamp(self.low, self.high),
            high: other.high.clamp(self.low, self.high),
        }
    }
}

/// A range for each variable, and for sums that enclosing conditions have narrowed.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    variables: Vec<Interval>,
    /// Each sum has no constant and no common factor.
    facts: Vec<(Index, Interval)>,
    /// A variable that stands for an expression while simplifying.
    replacement: Option<(Var, Index)>,
}

impl Ranges {
    pub fn new(extents: impl IntoIterator<Item = i64>) -> Ranges {
        Ranges {
            variables: extents.into_iter().map(Interval::extent).collect(),
            ..Ranges::default()
        }
    }

    pub(crate) fn declare(&mut self, extent: i64) -> Var {
        self.variables.push(Interval::extent(extent));
        Var(self.variables.len() - 1)
    }

    /// Runs `inside` knowing that `sum`, which has no constant or common factor, is in `range`.
    pub fn assuming<T>(
        &mut self,
        sum: &Index,
        range: Interval,
        inside: impl FnOnce(&mut Ranges) -> T,
    ) -> T {
        let undo = self.assume(sum, range);
        let result = inside(self);
        self.retract(undo);
        result
    }

    pub(crate) fn assume(&mut self, sum: &Index, range: Interval) -> Option<(Var, Interval)> {
        if let Some(&Atom::Var(var)) = sum.as_atom() {
            let old = self.variables[var.0];
            self.variables[var.0] = old.intersect(range);
            return Some((var, old));
        }
        self.facts.push((sum.clone(), range));
        None
    }

    pub(crate) fn retract(&mut self, undo: Option<(Var, Interval)>) {
        match undo {
            Some((var, old)) => self.variables[var.0] = old,
            None => drop(self.facts.pop()),
        }
    }

    /// Runs `inside` with simplification putting `index` in place of `var`.
    pub(crate) fn replacing<T>(
        &mut self,
        var: Var,
        index: Index,
        inside: impl FnOnce(&Ranges) -> T,
    ) -> T {
        self.replacement = Some((var, index));
        let result = inside(self);
        self.replacement = None;
        result
    }

    pub fn bounds(&self, index: &Index) -> Interval {
        self.bounds_given(index, &self.facts)
    }

    fn bounds_given(&self, index: &Index, facts: &[(Index, Interval)]) -> Interval {
        let mut bounds = Interval::point(index.constant);
        for (atom, factor) in index.terms() {
            bounds = bounds.plus_multiple(self.atom_bounds(atom), *factor);
        }
        for (position, (sum, range)) in facts.iter().enumerate() {
            let (first, first_factor) = &sum.terms()[0];
            let times = index.coefficient(first) / first_factor;
            let is_part = |(atom, factor): &(Atom, i64)| index.coefficient(atom) == factor * times;
            if times != 0 && sum.terms().iter().all(is_part) {
                let mut rest = index.clone();
                rest.add_multiple(sum, -times);
                let rest = self.bounds_given(&rest, &facts[..position]);
                bounds = bounds.intersect(rest.plus_multiple(*range, times));
            }
        }
        bounds
    }

    fn atom_bounds(&self, atom: &Atom) -> Interval {
        let op = match atom {
            Atom::Var(var) => return self.variables[var.0],
            Atom::Op(op) => &**op,
        };
        match op {
            IndexOp::Div(a, divisor) => {
                let Interval { low, high } = self.bounds(a);
                Interval { low: low.div_euclid(*divisor), high: high.div_euclid(*divisor) }
            }
            IndexOp::Mod(_, divisor) => Interval::extent(*divisor),
            IndexOp::Min(a, b) => {
                let (a, b) = (self.bounds(a), self.bounds(b));
                Interval { low: a.low.min(b.low), high: a.high.min(b.high) }
            }
            IndexOp::Max(a, b) => {
                let (a, b) = (self.bounds(a), self.bounds(b));
                Interval { low: a.low.max(b.low), high: a.high.max(b.high) }
            }
            IndexOp::Data(_) => Interval::ANY,
        }
    }

    /// Whether a condition always holds, or never does.
    pub fn decide(&self, condition: &Index) -> Option<bool> {
        match self.bounds(condition) {
            Interval { low: 0.., .. } => Some(true),
            Interval { high: ..0, .. } => Some(false),
            _ => None,
        }
    }

    /// `index / divisor`, rounded down, for a positive divisor.
    pub fn div(&self, index: &Index, divisor: i64) -> Index {
        let (whole, rest) = split_multiples(index, divisor);
        let Interval { low, high } = self.bounds(&rest);
        if low.div_euclid(divisor) == high.div_euclid(divisor) {
            return whole + low.div_euclid(divisor);
        }
        if let Some((coarse, unit, _)) = self.split_fine_part(&rest, divisor) {
            return whole + &self.div(&coarse, divisor / unit);
        }
        if let Some(Atom::Op(op)) = rest.as_atom()
            && let IndexOp::Div(inner, first) = &**op
        {
            return whole + &self.div(inner, first * divisor);
        }
        whole + &IndexOp::Div(rest, divisor).into()
    }

    /// The remainder of [`Ranges::div`].
    pub fn modulo(&self, index: &Index, divisor: i64) -> Index {
        let (_, rest) = split_multiples(index, divisor);
        let Interval { low, high } = self.bounds(&rest);
        if low.div_euclid(divisor) == high.div_euclid(divisor) {
            return rest + -low.div_euclid(divisor) * divisor;
        }
        if let Some((coarse, unit, fine)) = self.split_fine_part(&rest, divisor) {
            return self.modulo(&coarse, divisor / unit) * unit + &fine;
        }
        if let Some(Atom::Op(op)) = rest.as_atom()
            && let IndexOp::Mod(inner, first) = &**op
            && first % divisor == 0
        {
            return self.modulo(inner, divisor);
        }
        IndexOp::Mod(rest, divisor).into()
    }

    /// Writes `index` as `coarse * unit + fine`, where `unit` divides `divisor` and `fine` is in
    /// `0..unit`, so that `fine` cannot change the quotient.
    fn split_fine_part(&self, index: &Index, divisor: i64) -> Option<(Index, i64, Index)> {
        let units = index.terms().iter().map(|(_, factor)| gcd(*factor, divisor));
        let splits = units.filter(|unit| *unit > 1).filter_map(|unit| {
            let (coarse, fine) = split_multiples(index, unit);
            let Interval { low, high } = self.bounds(&fine);
            (low >= 0 && high < unit).then_some((coarse, unit, fine))
        });
        splits.max_by_key(|(_, unit, _)| *unit)
    }

    pub fn min(&self, a: Index, b: Index) -> Index {
        match self.order(&a, &b) {
            Some(true) => a,
            Some(false) => b,
            None => IndexOp::Min(a, b).into(),
        }
    }

    pub fn max(&self, a: Index, b: Index) -> Index {
        match self.order(&a, &b) {
            Some(true) => b,
            Some(false) => a,
            None => IndexOp::Max(a, b).into(),
        }
    }

    /// True if `a` is never above `b`, and false if never below.
    fn order(&self, a: &Index, b: &Index) -> Option<bool> {
        match self.bounds(&(b.clone() - a)) {
            Interval { low: 0.., .. } => Some(true),
            Interval { high: ..=0, .. } => Some(false),
            _ => None,
        }
    }

    /// Rebuilds an index with what is known here. A variable with one value becomes that value.
    pub fn simplify_index(&self, index: &Index) -> Index {
        let mut sum = Index::from(index.constant);
        for (atom, factor) in index.terms() {
            match (atom, &self.replacement) {
                (Atom::Var(var), Some((replaced, by))) if var == replaced => {
                    sum.add_multiple(by, *factor);
                }
                (Atom::Var(var), _) => match self.variables[var.0] {
                    Interval { low, high } if low == high => sum.constant += low * factor,
                    _ => sum.add_term(atom, *factor),
                },
                (Atom::Op(op), _) => sum.add_multiple(&self.simplify_op(op), *factor),
            }
        }
        self.recombine(sum)
    }

    fn simplify_op(&self, op: &IndexOp) -> Index {
        match op {
            IndexOp::Div(a, divisor) => self.div(&self.simplify_index(a), *divisor),
            IndexOp::Mod(a, divisor) => self.modulo(&self.simplify_index(a), *divisor),
            IndexOp::Min(a, b) => self.min(self.simplify_index(a), self.simplify_index(b)),
            IndexOp::Max(a, b) => self.max(self.simplify_index(a), self.simplify_index(b)),
            IndexOp::Data(value) => self.simplify(value).into_index(),
        }
    }

    /// Turns `x / n * n + x % n` back into `x`, which makes a fused loop's accesses contiguous.
    pub(crate) fn recombine(&self, mut sum: Index) -> Index {
        let whole_of = |sum: &Index, (atom, factor): &(Atom, i64)| {
            let Atom::Op(op) = atom else { return None };
            let IndexOp::Mod(x, divisor) = &**op else { return None };
            let quotient = self.div(x, *divisor);
            let is_present = sum.coefficient(quotient.as_atom()?) == factor * divisor;
            is_present
                .then(|| (x.clone() - &(quotient * *divisor) - &atom.clone().into()) * *factor)
        };
        while let Some(change) = sum.terms().iter().find_map(|term| whole_of(&sum, term)) {
            sum = sum + &change;
        }
        sum
    }
}

/// Writes `index` as `whole * divisor + rest`, with all that divides evenly in `whole`.
fn split_multiples(index: &Index, divisor: i64) -> (Index, Index) {
    let (mut whole, mut rest) = index.partition(|_, factor| factor % divisor == 0);
    whole.constant = rest.constant;
    rest.constant = rest.constant.rem_euclid(divisor);
    (whole.divide_exactly(divisor), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assumptions_that_contradict_each_other_leave_a_range() {
        let mut ranges = Ranges::new([8, 8]);
        let sum = Index::from(Var(0)) + &Var(1).into();
        let bounds = ranges.assuming(&sum, Interval { low: 12, high: 14 }, |ranges| {
            ranges.assuming(&Var(0).into(), Interval::point(0), |ranges| ranges.bounds(&sum))
        });
        assert!(bounds.low <= bounds.high, "{bounds:?}");
    }

    #[test]
    fn quotients_and_remainders_keep_their_values() {
        let mut ranges = Ranges::new([5, 4, 3]);
        for (factors, constant, divisor) in
            [([12, 3, 1], 0, 6), ([8, -2, 1], -5, 4), ([16, 4, 2], 7, 24)]
        {
            let index = (0..3).fold(Index::from(constant), |sum, var| {
                sum + &(Index::from(Var(var)) * factors[var])
            });
            let results =
                [index.clone(), ranges.div(&index, divisor), ranges.modulo(&index, divisor)];
            for point in 0..60 {
                let values = [point / 12, point / 3 % 4, point % 3];
                let undo = [0, 1, 2]
                    .map(|var| ranges.assume(&Var(var).into(), Interval::point(values[var])));
                let [x, quotient, remainder] =
                    results.each_ref().map(|each| ranges.simplify_index(each).constant);
                assert_eq!((quotient, remainder), (x.div_euclid(divisor), x.rem_euclid(divisor)));
                undo.into_iter().for_each(|each| ranges.retract(each));
            }
        }
    }
}
