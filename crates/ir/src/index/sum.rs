//! Indices as sums of terms, and the arithmetic that needs no ranges.

use std::fmt::Debug;
use std::ops;
use std::sync::Arc;

use smallvec::SmallVec;

use super::interval::{Bound, Interval};

/// What an index is a function of, and how sums of it are kept.
pub trait Variable: Copy + Debug + PartialEq {
    /// An integer that index arithmetic cannot express, such as one read from a tensor.
    type Data: Clone + Debug + PartialEq;
    type Bound: Bound;

    const DATA_RANGE: Interval<Self::Bound> = Interval::ANY;
    /// Whether simplified indices are hashed into task identities. Their form may then never
    /// change, so they keep to the first release's rules.
    const IS_FROZEN: bool = false;

    /// A variable either carries its range or has a place among the `declared` ones.
    fn range(self, declared: &[Interval<Self::Bound>]) -> Interval<Self::Bound>;

    /// Where the atom's term is, or else where it belongs.
    fn find(terms: &[Term<Self>], atom: &Atom<Self>) -> Result<usize, usize> {
        terms.iter().position(|(other, _)| other == atom).ok_or(terms.len())
    }

    /// Restores an order of terms that `find` alone does not keep.
    fn sort(_terms: &mut [Term<Self>]) {}
}

/// Data that may itself depend on variables.
pub trait UsesVariables<V> {
    fn any_var(&self, test: &mut dyn FnMut(V) -> bool) -> bool;
}

// `D` is always its default. As a parameter, it lets `Ord` and `Hash` derive where the data has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IndexOp<V: Variable, D = <V as Variable>::Data> {
    /// Rounds down. The divisor is positive.
    Div(Index<V, D>, i64),
    /// Never negative. The divisor is positive.
    Mod(Index<V, D>, i64),
    Min(Index<V, D>, Index<V, D>),
    Max(Index<V, D>, Index<V, D>),
    /// Of two or more atoms, whose coefficients here are their powers.
    Product(Index<V, D>),
    Data(D),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom<V: Variable, D = <V as Variable>::Data> {
    Var(V),
    Op(Arc<IndexOp<V, D>>),
}

/// An atom and its coefficient.
pub type Term<V> = (Atom<V>, i64);

/// A constant plus multiples of atoms. As a condition, it holds when it is not negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index<V: Variable, D = <V as Variable>::Data> {
    pub constant: i64,
    /// No atom comes twice, and no coefficient is zero.
    pub(super) terms: SmallVec<[(Atom<V, D>, i64); 4]>,
}

impl<V: Variable> Atom<V> {
    pub fn as_op(&self) -> Option<&IndexOp<V>> {
        match self {
            Atom::Var(_) => None,
            Atom::Op(op) => Some(op),
        }
    }

    /// Itself as the operand of an [`IndexOp::Product`].
    pub(crate) fn powers(&self) -> Index<V> {
        match self.as_op() {
            Some(IndexOp::Product(powers)) => powers.clone(),
            _ => self.clone().into(),
        }
    }

    pub fn reads_data(&self) -> bool {
        self.as_op().is_some_and(|op| match op {
            IndexOp::Div(a, _) | IndexOp::Mod(a, _) | IndexOp::Product(a) => a.reads_data(),
            IndexOp::Min(a, b) | IndexOp::Max(a, b) => a.reads_data() || b.reads_data(),
            IndexOp::Data(_) => true,
        })
    }
}

impl<V: Variable<Data: UsesVariables<V>>> Atom<V> {
    pub fn any_var(&self, test: &mut dyn FnMut(V) -> bool) -> bool {
        match self {
            Atom::Var(var) => test(*var),
            Atom::Op(op) => match &**op {
                IndexOp::Div(a, _) | IndexOp::Mod(a, _) | IndexOp::Product(a) => a.any_var(test),
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => a.any_var(test) || b.any_var(test),
                IndexOp::Data(data) => data.any_var(test),
            },
        }
    }
}

impl<V: Variable<Data: UsesVariables<V>>> Index<V> {
    pub fn any_var(&self, test: &mut dyn FnMut(V) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_var(test))
    }

    pub fn uses(&self, var: V) -> bool {
        self.any_var(&mut |other| other == var)
    }

    /// How much one step of `var` adds, unless that varies.
    pub fn stride(&self, var: V) -> Option<i64> {
        let hides_var = |atom: &Atom<V>| atom.as_op().is_some() && atom.any_var(&mut |v| v == var);
        let is_linear = !self.terms.iter().any(|(atom, _)| hides_var(atom));
        is_linear.then(|| self.coefficient(&Atom::Var(var)))
    }
}

impl<V: Variable> Index<V> {
    pub fn terms(&self) -> &[Term<V>] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The atom, if this is exactly one.
    pub fn as_atom(&self) -> Option<&Atom<V>> {
        match self.terms() {
            [(atom, 1)] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    pub fn coefficient(&self, atom: &Atom<V>) -> i64 {
        self.terms.iter().find(|(other, _)| other == atom).map_or(0, |(_, factor)| *factor)
    }

    pub fn reads_data(&self) -> bool {
        self.terms.iter().any(|(atom, _)| atom.reads_data())
    }

    /// Calls `visitor` on every operation, those inside it first.
    pub fn visit_ops<'a>(&'a self, visitor: &mut dyn FnMut(&'a IndexOp<V>)) {
        for op in self.terms.iter().filter_map(|(atom, _)| atom.as_op()) {
            match op {
                IndexOp::Div(a, _) | IndexOp::Mod(a, _) | IndexOp::Product(a) => {
                    a.visit_ops(visitor)
                }
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => {
                    a.visit_ops(visitor);
                    b.visit_ops(visitor);
                }
                IndexOp::Data(_) => {}
            }
            visitor(op);
        }
    }

    /// The terms that pass `test`, and the rest with the constant.
    pub fn partition(&self, mut test: impl FnMut(&Atom<V>, i64) -> bool) -> (Self, Self) {
        let (passed, rest) =
            self.terms.iter().cloned().partition(|(atom, factor)| test(atom, *factor));
        (Index { constant: 0, terms: passed }, Index { constant: self.constant, terms: rest })
    }

    /// The greatest common divisor of the coefficients, or 0 for a constant.
    pub fn common_factor(&self) -> i64 {
        self.terms.iter().fold(0, |common, (_, factor)| gcd(common, *factor))
    }

    /// Whether the constant and every coefficient are.
    pub fn is_multiple_of(&self, divisor: i64) -> bool {
        self.constant % divisor == 0 && self.common_factor() % divisor == 0
    }

    /// Divides coefficients that are all multiples of `divisor`. The constant rounds down.
    pub fn divide_exactly(mut self, divisor: i64) -> Self {
        self.constant = self.constant.div_euclid(divisor);
        self.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        self
    }

    pub(super) fn add_term(&mut self, atom: &Atom<V>, factor: i64) {
        match V::find(&self.terms, atom) {
            Ok(at) => match self.terms[at].1.wrapping_add(factor) {
                0 => drop(self.terms.remove(at)),
                sum => self.terms[at].1 = sum,
            },
            Err(at) if factor != 0 => self.terms.insert(at, (atom.clone(), factor)),
            Err(_) => {}
        }
    }

    /// Sums and products wrap, as the integers of an expression do.
    pub fn add_multiple(&mut self, other: &Self, factor: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for (atom, coefficient) in other.terms() {
            self.add_term(atom, coefficient.wrapping_mul(factor));
        }
    }

    /// The product, with its terms multiplied out.
    pub fn times(&self, other: &Self) -> Self {
        let mut product = other.clone() * self.constant;
        for (atom, factor) in self.terms() {
            product.add_term(atom, factor.wrapping_mul(other.constant));
            for (by, times) in other.terms() {
                let both = IndexOp::Product(atom.powers() + &by.powers());
                product.add_term(&Atom::Op(Arc::new(both)), factor.wrapping_mul(*times));
            }
        }
        product
    }

    /// The atoms of an [`IndexOp::Product`], each as often as its power.
    pub fn factors(&self) -> impl Iterator<Item = &Atom<V>> {
        self.terms.iter().flat_map(|(atom, power)| std::iter::repeat_n(atom, *power as usize))
    }

    /// The condition `self < limit`.
    pub fn below(&self, limit: i64) -> Self {
        Self::from(limit - 1) - self
    }
}

#[inline]
pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl<V: Variable> Default for Index<V> {
    fn default() -> Self {
        Self::from(0)
    }
}

impl<V: Variable> From<i64> for Index<V> {
    fn from(constant: i64) -> Self {
        Index { constant, terms: SmallVec::new() }
    }
}

impl<V: Variable> From<Atom<V>> for Index<V> {
    fn from(atom: Atom<V>) -> Self {
        Index { constant: 0, terms: smallvec::smallvec![(atom, 1)] }
    }
}

impl<V: Variable> From<V> for Index<V> {
    fn from(var: V) -> Self {
        Self::from(Atom::<V>::Var(var))
    }
}

impl<V: Variable> From<IndexOp<V>> for Index<V> {
    fn from(op: IndexOp<V>) -> Self {
        Self::from(Atom::Op(Arc::new(op)))
    }
}

impl<V: Variable> ops::Add<&Index<V>> for Index<V> {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.add_multiple(other, 1);
        self
    }
}

impl<V: Variable> ops::Sub<&Index<V>> for Index<V> {
    type Output = Self;

    fn sub(mut self, other: &Self) -> Self {
        self.add_multiple(other, -1);
        self
    }
}

impl<V: Variable> ops::Add<i64> for Index<V> {
    type Output = Self;

    fn add(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
    }
}

impl<V: Variable> ops::Mul<i64> for Index<V> {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        let mut product = Self::default();
        product.add_multiple(&self, factor);
        product
    }
}
