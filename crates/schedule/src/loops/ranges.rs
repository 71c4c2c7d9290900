//! What is known about loop variables at a point of a program.

use std::ops::Deref;

use tune_ir::{Simplifier, Symbol};

use super::{Atom, Index, Interval, Var};

/// A range for each variable, and for sums that enclosing conditions have narrowed. Index
/// arithmetic comes from its [`Simplifier`].
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pub(super) known: Simplifier<Var>,
    /// A variable that stands for an expression while simplifying.
    pub(super) replacement: Option<(Var, Index)>,
    /// How many of the first variables are symbols.
    symbols: usize,
}

impl Deref for Ranges {
    type Target = Simplifier<Var>;

    fn deref(&self) -> &Simplifier<Var> {
        &self.known
    }
}

impl Ranges {
    pub fn new(extents: impl IntoIterator<Item = i64>) -> Ranges {
        let declared = extents.into_iter().map(Interval::extent).collect();
        Ranges { known: Simplifier { declared, facts: Vec::new() }, replacement: None, symbols: 0 }
    }

    pub(crate) fn with_symbols(mut self, symbols: &[Symbol]) -> Ranges {
        for symbol in symbols {
            self.known.declared[symbol.number] = Interval::new(symbol.low, symbol.high);
        }
        Ranges { symbols: symbols.len(), ..self }
    }

    pub fn symbols(&self) -> impl Iterator<Item = Var> + use<> {
        (0..self.symbols).map(Var)
    }

    pub(crate) fn is_symbol(&self, var: Var) -> bool {
        var.0 < self.symbols
    }

    pub(crate) fn declare(&mut self, extent: i64) -> Var {
        self.known.declared.push(Interval::extent(extent));
        Var(self.known.declared.len() - 1)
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
            let old = self.known.declared[var.0];
            self.known.declared[var.0] = old.narrowed(range);
            return Some((var, old));
        }
        self.known.facts.push((sum.clone(), range));
        None
    }

    pub(crate) fn retract(&mut self, undo: Option<(Var, Interval)>) {
        match undo {
            Some((var, old)) => self.known.declared[var.0] = old,
            None => drop(self.known.facts.pop()),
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
}
