//! Indices over loop variables.

use tune_ir::{Term, UsesVariables};

use super::Value;

/// A loop variable: a position in [`Program::variables`](super::Program::variables).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub usize);

pub type Index = tune_ir::Index<Var>;
pub type IndexOp = tune_ir::IndexOp<Var>;
pub type Atom = tune_ir::Atom<Var>;
pub type Interval = tune_ir::Interval<i64>;

impl tune_ir::Variable for Var {
    type Data = Value;
    type Bound = i64;

    #[inline]
    fn range(self, declared: &[Interval]) -> Interval {
        declared[self.0]
    }

    /// Terms are sorted by atom, so that equal sums compare equal.
    #[inline]
    fn find(terms: &[Term<Var>], atom: &Atom) -> Result<usize, usize> {
        terms.binary_search_by(|(other, _)| other.cmp(atom))
    }
}

impl UsesVariables<Var> for Value {
    fn any_var(&self, test: &mut dyn FnMut(Var) -> bool) -> bool {
        Value::any_var(self, test)
    }
}
