//! Integer expressions of loop variables, kept as sums so that equal ones compare equal.

use std::ops;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Value;

/// A loop variable: a position in [`Program::variables`](super::Program::variables).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IndexOp {
    /// Rounds down. The divisor is above 1.
    Div(Index, i64),
    /// Never negative. The divisor is above 1.
    Mod(Index, i64),
    Min(Index, Index),
    Max(Index, Index),
    /// An integer that index arithmetic cannot express, such as one read from a tensor.
    Data(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Var(Var),
    Op(Arc<IndexOp>),
}

impl Atom {
    pub fn any_var(&self, test: &mut dyn FnMut(Var) -> bool) -> bool {
        match self {
            Atom::Var(var) => test(*var),
            Atom::Op(op) => match &**op {
                IndexOp::Div(a, _) | IndexOp::Mod(a, _) => a.any_var(test),
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => a.any_var(test) || b.any_var(test),
                IndexOp::Data(value) => value.any_var(test),
            },
        }
    }

    pub fn reads_data(&self) -> bool {
        match self {
            Atom::Var(_) => false,
            Atom::Op(op) => match &**op {
                IndexOp::Div(a, _) | IndexOp::Mod(a, _) => a.reads_data(),
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => a.reads_data() || b.reads_data(),
                IndexOp::Data(_) => true,
            },
        }
    }
}

/// A constant plus multiples of atoms. As a condition, it holds when it is not negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub constant: i64,
    /// Sorted by atom, with no zero coefficient.
    terms: SmallVec<[(Atom, i64); 4]>,
}

impl Index {
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The atom, if this is exactly one.
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [(atom, 1)] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    pub fn coefficient(&self, atom: &Atom) -> i64 {
        self.terms.iter().find(|(other, _)| other == atom).map_or(0, |(_, factor)| *factor)
    }

    /// How much one step of `var` adds, unless that varies.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let hides_var =
            |atom: &Atom| matches!(atom, Atom::Op(_)) && atom.any_var(&mut |v| v == var);
        let is_linear = !self.terms.iter().any(|(atom, _)| hides_var(atom));
        is_linear.then(|| self.coefficient(&Atom::Var(var)))
    }

    pub fn any_var(&self, test: &mut dyn FnMut(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_var(test))
    }

    pub fn uses(&self, var: Var) -> bool {
        self.any_var(&mut |other| other == var)
    }

    pub fn reads_data(&self) -> bool {
        self.terms.iter().any(|(atom, _)| atom.reads_data())
    }

    /// The terms that pass `test`, and the rest with the constant.
    pub fn partition(&self, mut test: impl FnMut(&Atom, i64) -> bool) -> (Index, Index) {
        let (passed, rest) =
            self.terms.iter().cloned().partition(|(atom, factor)| test(atom, *factor));
        (Index { constant: 0, terms: passed }, Index { constant: self.constant, terms: rest })
    }

    /// The greatest common divisor of the coefficients, or 0 for a constant.
    pub fn common_factor(&self) -> i64 {
        self.terms.iter().fold(0, |common, (_, factor)| gcd(common, *factor))
    }

    /// Divides coefficients that are all multiples of `divisor`. The constant rounds down.
    pub(crate) fn divide_exactly(mut self, divisor: i64) -> Index {
        self.constant = self.constant.div_euclid(divisor);
        self.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        self
    }

    pub(crate) fn add_term(&mut self, atom: &Atom, factor: i64) {
        match self.terms.binary_search_by(|(other, _)| other.cmp(atom)) {
            Ok(at) if self.terms[at].1 == -factor => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 += factor,
            Err(at) if factor != 0 => self.terms.insert(at, (atom.clone(), factor)),
            Err(_) => {}
        }
    }

    pub fn add_multiple(&mut self, other: &Index, factor: i64) {
        self.constant += other.constant * factor;
        for (atom, coefficient) in other.terms() {
            self.add_term(atom, coefficient * factor);
        }
    }

    /// The condition `self < limit`.
    pub fn below(&self, limit: i64) -> Index {
        Index::from(limit - 1) - self
    }
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index { constant, terms: SmallVec::new() }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index { constant: 0, terms: smallvec::smallvec![(atom, 1)] }
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Index {
        Atom::Var(var).into()
    }
}

impl From<IndexOp> for Index {
    fn from(op: IndexOp) -> Index {
        Atom::Op(Arc::new(op)).into()
    }
}

impl ops::Add<&Index> for Index {
    type Output = Index;

    fn add(mut self, other: &Index) -> Index {
        self.add_multiple(other, 1);
        self
    }
}

impl ops::Sub<&Index> for Index {
    type Output = Index;

    fn sub(mut self, other: &Index) -> Index {
        self.add_multiple(other, -1);
        self
    }
}

impl ops::Add<i64> for Index {
    type Output = Index;

    fn add(mut self, constant: i64) -> Index {
        self.constant += constant;
        self
    }
}

impl ops::Mul<i64> for Index {
    type Output = Index;

    fn mul(self, factor: i64) -> Index {
        let mut product = Index::default();
        product.add_multiple(&self, factor);
        product
    }
}
