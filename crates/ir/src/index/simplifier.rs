//! The ranges of indices, and the arithmetic that ranges simplify.

use super::interval::Interval;
use super::sum::{Atom, Index, IndexOp, Term, Variable, gcd};
use crate::expr::BinaryOp;

/// A sum with no constant and no common factor, and a range that it is known to be in.
type Fact<V> = (Index<V>, Interval<<V as Variable>::Bound>);

/// What is known about variables at one point of a program.
#[derive(Clone, Debug)]
pub struct Simplifier<V: Variable> {
    /// The ranges of the variables that do not carry their own.
    pub declared: Vec<Interval<V::Bound>>,
    /// Outermost first. Each bounds the indices that hold a multiple of its whole sum.
    pub facts: Vec<Fact<V>>,
}

impl<V: Variable> Default for Simplifier<V> {
    fn default() -> Self {
        Simplifier { declared: Vec::new(), facts: Vec::new() }
    }
}

impl<V: Variable> Simplifier<V> {
    pub fn bounds(&self, index: &Index<V>) -> Interval<V::Bound> {
        self.bounds_given(index, &self.facts)
    }

    fn bounds_given(&self, index: &Index<V>, facts: &[Fact<V>]) -> Interval<V::Bound> {
        let mut bounds = Interval::point(V::Bound::from(index.constant));
        for (atom, factor) in index.terms() {
            bounds = bounds.plus_multiple(self.atom_bounds(atom), *factor);
        }
        for (position, (sum, range)) in facts.iter().enumerate() {
            let (first, first_factor) = &sum.terms()[0];
            let times = index.coefficient(first) / first_factor;
            let is_part = |(atom, factor): &Term<V>| index.coefficient(atom) == factor * times;
            if times != 0 && sum.terms().iter().all(is_part) {
                let mut rest = index.clone();
                rest.add_multiple(sum, -times);
                let rest = self.bounds_given(&rest, &facts[..position]);
                bounds = bounds.narrowed(rest.plus_multiple(*range, times));
            }
        }
        bounds
    }

    fn atom_bounds(&self, atom: &Atom<V>) -> Interval<V::Bound> {
        let op = match atom {
            Atom::Var(var) => return var.range(&self.declared),
            Atom::Op(op) => &**op,
        };
        match op {
            IndexOp::Div(a, divisor) => self.bounds(a).floor_div(*divisor),
            IndexOp::Mod(_, divisor) => Interval::extent(*divisor),
            IndexOp::Min(a, b) => {
                let (a, b) = (self.bounds(a), self.bounds(b));
                Interval::new(a.low.min(b.low), a.high.min(b.high))
            }
            IndexOp::Max(a, b) => {
                let (a, b) = (self.bounds(a), self.bounds(b));
                Interval::new(a.low.max(b.low), a.high.max(b.high))
            }
            IndexOp::Product(powers) => (powers.factors().map(|it| self.atom_bounds(it)))
                .fold(Interval::point(1.into()), Interval::times),
            IndexOp::Data(_) => V::DATA_RANGE,
        }
    }
}

impl<V: Variable<Bound = i64>> Simplifier<V> {
    /// Whether a condition always holds, or never does.
    pub fn decide(&self, condition: &Index<V>) -> Option<bool> {
        match self.bounds(condition) {
            Interval { low: 0.., .. } => Some(true),
            Interval { high: ..0, .. } => Some(false),
            _ => None,
        }
    }

    /// `a op b` before any wrapping, if that is an index.
    pub fn arithmetic(&self, op: BinaryOp, a: Index<V>, b: Index<V>) -> Option<Index<V>> {
        let divisor = b.as_constant().filter(|divisor| *divisor > 0);
        let rounds_down = || self.decide(&a) == Some(true);
        Some(match op {
            BinaryOp::Add => self.settled(a + &b),
            BinaryOp::Sub => self.settled(a - &b),
            BinaryOp::Mul => match (a.as_constant(), b.as_constant()) {
                (Some(factor), _) => b * factor,
                (_, factor) => a * factor?,
            },
            BinaryOp::FloorDiv => self.div(&a, divisor?),
            BinaryOp::FloorMod => self.modulo(&a, divisor?),
            BinaryOp::Div if rounds_down() => self.div(&a, divisor?),
            BinaryOp::Rem if rounds_down() => self.modulo(&a, divisor?),
            BinaryOp::Min => self.min(a, b),
            BinaryOp::Max => self.max(a, b),
            _ => return None,
        })
    }

    /// `index / divisor`, rounded down, for a positive divisor.
    pub fn div(&self, index: &Index<V>, divisor: i64) -> Index<V> {
        let (whole, rest) = split_multiples(index, divisor);
        if let Some(quotient) = self.constant_quotient(&rest, divisor) {
            return whole + quotient;
        }
        if let Some((coarse, unit, _)) = self.split_fine_part(&rest, divisor) {
            return self.settled(whole + &self.div(&coarse, divisor / unit));
        }
        let quotient = match rest.as_atom().and_then(Atom::as_op) {
            Some(IndexOp::Div(inner, first)) if V::IS_FROZEN => {
                IndexOp::Div(inner.clone(), first * divisor).into()
            }
            Some(IndexOp::Div(inner, first)) => self.div(inner, first * divisor),
            _ => IndexOp::Div(rest, divisor).into(),
        };
        self.settled(whole + &quotient)
    }

    /// The remainder of [`Simplifier::div`].
    pub fn modulo(&self, index: &Index<V>, divisor: i64) -> Index<V> {
        let (_, rest) = split_multiples(index, divisor);
        if let Some(quotient) = self.constant_quotient(&rest, divisor) {
            return rest + -quotient * divisor;
        }
        if let Some((coarse, unit, fine)) = self.split_fine_part(&rest, divisor) {
            return self.settled(self.modulo(&coarse, divisor / unit) * unit + &fine);
        }
        match rest.as_atom().and_then(Atom::as_op) {
            Some(IndexOp::Mod(inner, first)) if first % divisor == 0 && !V::IS_FROZEN => {
                self.modulo(inner, divisor)
            }
            _ => IndexOp::Mod(rest, divisor).into(),
        }
    }

    fn constant_quotient(&self, index: &Index<V>, divisor: i64) -> Option<i64> {
        let Interval { low, high } = self.bounds(index).floor_div(divisor);
        (low == high).then_some(low)
    }

    /// Writes `index` as `coarse * unit + fine`, where `unit` divides `divisor` and `fine` is in
    /// `0..unit`, so that `fine` cannot change the quotient.
    fn split_fine_part(&self, index: &Index<V>, divisor: i64) -> Option<(Index<V>, i64, Index<V>)> {
        let splits = index.terms().iter().filter_map(|(_, factor)| {
            let unit = gcd(*factor, divisor);
            if unit == 1 || (V::IS_FROZEN && unit != *factor) {
                return None;
            }
            let (coarse, fine) = split_multiples(index, unit);
            self.bounds(&fine).is_within(Interval::extent(unit)).then_some((coarse, unit, fine))
        });
        splits.max_by_key(|(_, unit, _)| *unit)
    }

    pub fn min(&self, a: Index<V>, b: Index<V>) -> Index<V> {
        match self.order(&a, &b) {
            Some(true) => a,
            Some(false) => b,
            None => IndexOp::Min(a, b).into(),
        }
    }

    pub fn max(&self, a: Index<V>, b: Index<V>) -> Index<V> {
        match self.order(&a, &b) {
            Some(true) => b,
            Some(false) => a,
            None => IndexOp::Max(a, b).into(),
        }
    }

    /// True if `a` is never above `b`, and false if never below.
    fn order(&self, a: &Index<V>, b: &Index<V>) -> Option<bool> {
        match self.bounds(&(b.clone() - a)) {
            Interval { low: 0.., .. } => Some(true),
            Interval { high: ..=0, .. } => Some(false),
            _ => None,
        }
    }

    /// Simplifies an index again with what is known here. A variable with one value becomes that
    /// value, `replacement` puts an index in place of one variable, and `data` rebuilds each
    /// [`IndexOp::Data`].
    pub fn rebuild(
        &self,
        index: &Index<V>,
        replacement: Option<&(V, Index<V>)>,
        data: &impl Fn(&V::Data) -> Index<V>,
    ) -> Index<V> {
        let operand = |index: &Index<V>| self.rebuild(index, replacement, data);
        let operation = |op: &IndexOp<V>| match op {
            IndexOp::Div(a, divisor) => self.div(&operand(a), *divisor),
            IndexOp::Mod(a, divisor) => self.modulo(&operand(a), *divisor),
            IndexOp::Min(a, b) => self.min(operand(a), operand(b)),
            IndexOp::Max(a, b) => self.max(operand(a), operand(b)),
            IndexOp::Product(powers) => (powers.factors().map(|it| operand(&it.clone().into())))
                .fold(Index::from(1), |product, factor| product.times(&factor)),
            IndexOp::Data(value) => data(value),
        };
        let mut sum = Index::<V>::from(index.constant);
        for (atom, factor) in index.terms() {
            match (atom, replacement) {
                (Atom::Var(var), Some((replaced, by))) if var == replaced => {
                    sum.add_multiple(by, *factor);
                }
                (Atom::Var(var), _) => match var.range(&self.declared) {
                    Interval { low, high } if low == high => sum.constant += low * factor,
                    _ => sum.add_term(atom, *factor),
                },
                (Atom::Op(op), _) => sum.add_multiple(&operation(op), *factor),
            }
        }
        self.recombine(sum)
    }

    /// Orders the terms, and turns `x / n * n + x % n` back into `x`. That cancels a reshape and
    /// its reverse, and makes a fused loop's accesses contiguous.
    pub fn recombine(&self, mut sum: Index<V>) -> Index<V> {
        let whole_of = |sum: &Index<V>, (atom, factor): &Term<V>| {
            let IndexOp::Mod(x, divisor) = atom.as_op()? else { return None };
            let quotient = self.div(x, *divisor);
            let is_present = sum.coefficient(quotient.as_atom()?) == factor * divisor;
            is_present
                .then(|| (x.clone() - &(quotient * *divisor) - &atom.clone().into()) * *factor)
        };
        loop {
            V::sort(&mut sum.terms);
            match sum.terms().iter().find_map(|term| whole_of(&sum, term)) {
                Some(change) => sum.add_multiple(&change, 1),
                None => return sum,
            }
        }
    }

    /// The frozen rules recombine after every addition, and the others only when asked.
    fn settled(&self, sum: Index<V>) -> Index<V> {
        if V::IS_FROZEN { self.recombine(sum) } else { sum }
    }
}

/// Writes `index` as `whole * divisor + rest`, with all that divides evenly in `whole`.
fn split_multiples<V: Variable>(index: &Index<V>, divisor: i64) -> (Index<V>, Index<V>) {
    let (mut whole, mut rest) = index.partition(|_, factor| factor % divisor == 0);
    whole.constant = rest.constant;
    rest.constant = rest.constant.rem_euclid(divisor);
    (whole.divide_exactly(divisor), rest)
}
