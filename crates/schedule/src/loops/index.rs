//! Indices over loop variables.

use tune_ir::{Size, Term, UsesVariables};

use super::Value;

/// A loop variable: a position in [`Program::variables`](super::Program::variables). The task's symbols come
/// first, and stand outside every loop.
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

pub fn index_of(size: Size) -> Index {
    size.compute(&|leaf| match leaf.as_symbol() {
        Some(symbol) => Var(symbol.number).into(),
        None => leaf.bound().into(),
    })
}

/// Its value at one point. An index that is read from a tensor is taken to be scattered.
pub fn evaluate(index: &Index, value_of: &dyn Fn(Var) -> i64) -> i64 {
    let atom_value = |atom: &Atom| match atom {
        Atom::Var(var) => value_of(*var),
        Atom::Op(op) => match &**op {
            IndexOp::Div(a, divisor) => evaluate(a, value_of).div_euclid(*divisor),
            IndexOp::Mod(a, divisor) => evaluate(a, value_of).rem_euclid(*divisor),
            IndexOp::Min(a, b) => evaluate(a, value_of).min(evaluate(b, value_of)),
            IndexOp::Max(a, b) => evaluate(a, value_of).max(evaluate(b, value_of)),
            IndexOp::Product(powers) => {
                powers.factors().map(|it| evaluate(&it.clone().into(), value_of)).product()
            }
            IndexOp::Data(value) => {
                let mut mixed = 0;
                value.any_var(&mut |var| {
                    mixed += value_of(var) * 37;
                    false
                });
                mixed
            }
        },
    };
    index.terms().iter().fold(index.constant, |sum, (atom, factor)| sum + atom_value(atom) * factor)
}
