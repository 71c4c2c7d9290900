//! Extents that may be known only at run time.

mod arithmetic;

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{fmt, iter, ops};

pub use self::arithmetic::Arithmetic;
use self::arithmetic::Spelling;
use crate::DType;
use crate::expr::{BinaryOp, Expr};
use crate::index::{Atom, Index, IndexOp, Interval, Simplifier, Term, Variable};

/// An integer that is given, or found, as a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// Its position among those of its task or its network.
    pub number: usize,
    /// The user's text.
    pub name: &'static str,
    pub low: i64,
    pub high: i64,
}

impl Symbol {
    pub fn new(number: usize, name: &str, Interval { low, high }: Interval) -> Symbol {
        static NAMES: Interned<String> = LazyLock::new(Mutex::default);
        Symbol { number, name: intern(&NAMES, name.to_owned()).as_str(), low, high }
    }

    /// The two values at which programs are timed. One alone would reward a tile that happens to
    /// divide it. They stay near the low end of a wide range, where a trial is quick.
    pub fn samples(self) -> [i64; 2] {
        let (low, high) = (self.low as f64, self.high as f64);
        let middle = match self.low {
            ..=0 => (high / 2.0).min(128.0),
            _ => (low * high).sqrt().min(1.4 * low + 32.0),
        };
        [0.8, 1.25].map(|share| ((middle * share).round() as i64).max(1).clamp(self.low, self.high))
    }
}

impl Variable for Symbol {
    type Data = Infallible;
    type Bound = i64;

    fn range(self, _: &[Interval]) -> Interval {
        Interval::new(self.low, self.high)
    }

    fn find(terms: &[Term<Symbol>], atom: &Atom<Symbol>) -> Result<usize, usize> {
        terms.binary_search_by(|(other, _)| other.cmp(atom))
    }
}

type Interned<T> = LazyLock<Mutex<HashSet<&'static T>>>;

/// Each distinct value is kept for good, so that sizes are `Copy`, as the integers beside them are.
fn intern<T: Eq + Hash>(known: &Interned<T>, value: T) -> &'static T {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(&value).copied().unwrap_or_else(|| {
        let kept: &'static T = Box::leak(Box::new(value));
        known.insert(kept);
        kept
    })
}

/// A polynomial of symbols, quotients, minima and maxima. Arithmetic on fixed sizes saturates.
///
/// Sizes that compare equal always have one value. Others may too, so sizes have no order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Size {
    constant: i64,
    terms: Option<&'static Index<Symbol>>,
}

impl From<i64> for Size {
    fn from(constant: i64) -> Size {
        Size { constant, terms: None }
    }
}

impl From<&i64> for Size {
    fn from(constant: &i64) -> Size {
        Size::from(*constant)
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Size {
        Index::from(symbol).into()
    }
}

impl From<Index<Symbol>> for Size {
    fn from(mut index: Index<Symbol>) -> Size {
        static TERMS: Interned<Index<Symbol>> = LazyLock::new(Mutex::default);
        let constant = std::mem::take(&mut index.constant);
        Size { constant, terms: (!index.terms().is_empty()).then(|| intern(&TERMS, index)) }
    }
}

impl PartialEq<i64> for Size {
    fn eq(&self, other: &i64) -> bool {
        self.fixed() == Some(*other)
    }
}

impl Size {
    pub const ZERO: Size = Size { constant: 0, terms: None };
    pub const ONE: Size = Size { constant: 1, terms: None };

    pub fn list<T: Into<Size> + Copy>(extents: &[T]) -> Vec<Size> {
        extents.iter().map(|extent| (*extent).into()).collect()
    }

    /// The [`bound`](Size::bound) of each.
    pub fn bounds(sizes: &[Size]) -> Vec<i64> {
        sizes.iter().map(|size| size.bound()).collect()
    }

    pub fn fixed(self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn varies(self) -> bool {
        self.terms.is_some()
    }

    pub fn index(self) -> Index<Symbol> {
        self.terms.cloned().unwrap_or_default() + self.constant
    }

    pub fn as_symbol(self) -> Option<Symbol> {
        let Atom::Var(symbol) = self.terms?.as_atom()? else { return None };
        (self.constant == 0).then_some(*symbol)
    }

    pub fn range(self) -> Interval {
        match self.terms {
            None => Interval::point(self.constant),
            Some(_) => Simplifier::default().bounds(&self.index()),
        }
    }

    /// The extent that is planned for. An axis of extent 1 has no loop, so one that may be empty gets 2.
    pub fn bound(self) -> i64 {
        match self.range() {
            Interval { low, high } if low == high => high,
            Interval { high, .. } => high.max(2),
        }
    }

    /// Whether the ranges show that it is never below `other`.
    pub fn is_at_least(self, other: impl Into<Size>) -> bool {
        (self - other.into()).range().low >= 0
    }

    pub fn min(self, other: impl Into<Size>) -> Size {
        self.extreme(other.into(), i64::min, Simplifier::min)
    }

    pub fn max(self, other: impl Into<Size>) -> Size {
        self.extreme(other.into(), i64::max, Simplifier::max)
    }

    fn extreme(self, other: Size, of_numbers: fn(i64, i64) -> i64, of_indices: Extreme) -> Size {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return of_numbers(a, b).into();
        }
        // A far constant, such as a slice's "no end", must not wrap in a difference.
        let near = |size: Size| Size { constant: size.constant.clamp(-FAR, FAR), ..size }.index();
        let (a, b) = (near(self), near(other));
        let (a, b) = if a <= b { (a, b) } else { (b, a) };
        of_indices(&Simplifier::default(), a, b).into()
    }

    pub fn div_ceil(self, divisor: i64) -> Size {
        (self + (divisor - 1)) / divisor
    }

    /// The quotient of two polynomials, if they leave no remainder.
    pub fn divided_exactly(self, divisor: Size) -> Option<Size> {
        if let (Some(a), Some(b)) = (self.fixed(), divisor.fixed()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        let (by_powers, by_factor) = divisor.leading_term()?;
        let (mut quotient, mut rest) = (Size::ZERO, self);
        while let Some((powers, factor)) = rest.leading_term() {
            let left = powers - &by_powers;
            if factor.checked_rem(by_factor)? != 0 || left.terms().iter().any(|it| it.1 < 0) {
                return None;
            }
            let atoms = left.factors().map(|atom| Size::from(Index::from(atom.clone())));
            let term = atoms.product::<Size>() * (factor / by_factor);
            (quotient, rest) = (quotient + term, rest - term * divisor);
        }
        Some(quotient)
    }

    /// The powers and the coefficient of the term of highest degree. Zero has none.
    fn leading_term(self) -> Option<(Index<Symbol>, i64)> {
        let terms = self.terms.iter().flat_map(|index| index.terms());
        let all = terms.map(|(atom, factor)| (atom.powers(), *factor));
        let factors = |powers: &Index<Symbol>| powers.factors().cloned().collect::<Vec<_>>();
        let leading = all.max_by_key(|(powers, _)| (powers.factors().count(), factors(powers)));
        leading.or((self.constant != 0).then(|| (Index::default(), self.constant)))
    }

    /// The same formula in another type, with `leaf` for its symbols and constants.
    pub fn compute<T: Arithmetic>(self, leaf: &impl Fn(Size) -> T) -> T {
        let atom = |atom: &Atom<Symbol>| {
            let op = match atom {
                Atom::Var(symbol) => return leaf((*symbol).into()),
                Atom::Op(op) => &**op,
            };
            let of = |index: &Index<Symbol>| Size::from(index.clone()).compute(leaf);
            match op {
                IndexOp::Div(a, by) => of(a).apply(BinaryOp::FloorDiv, leaf(by.into())),
                IndexOp::Min(a, b) => of(a).apply(BinaryOp::Min, of(b)),
                IndexOp::Max(a, b) => of(a).apply(BinaryOp::Max, of(b)),
                IndexOp::Product(powers) => (powers.factors().map(|it| of(&it.clone().into())))
                    .reduce(|a, b| a.apply(BinaryOp::Mul, b))
                    .expect("a product has factors"),
                IndexOp::Mod(..) => unreachable!("a size spells a remainder with a quotient"),
                IndexOp::Data(never) => match *never {},
            }
        };
        let terms = self.terms.iter().flat_map(|index| index.terms());
        let terms = terms.map(|(each, factor)| match factor.wrapping_abs() {
            1 => (atom(each), *factor),
            times => (leaf(times.into()).apply(BinaryOp::Mul, atom(each)), *factor),
        });
        let constant = (self.constant != 0 && self.varies())
            .then(|| (leaf(self.constant.wrapping_abs().into()), self.constant));
        let (added, taken): (Vec<_>, Vec<_>) = terms.chain(constant).partition(|it| it.1 > 0);
        let sum = added.into_iter().map(|it| it.0).reduce(|a, b| a.apply(BinaryOp::Add, b));
        let sum = sum.unwrap_or_else(|| leaf(self.fixed().unwrap_or(0).into()));
        taken.into_iter().fold(sum, |sum, (term, _)| sum.apply(BinaryOp::Sub, term))
    }

    pub fn substituted(self, value_of: &impl Fn(Symbol) -> Size) -> Size {
        self.compute(&|leaf| leaf.as_symbol().map_or(leaf, value_of))
    }

    /// Its value, given each symbol's by its number.
    pub fn at(self, values: &[i64]) -> i64 {
        self.substituted(&|symbol| values[symbol.number].into()).constant
    }

    pub fn symbols(self) -> BTreeSet<Symbol> {
        self.compute(&|leaf| leaf.as_symbol().into_iter().collect())
    }

    /// How many symbols, constants and operations spell it.
    pub fn complexity(self) -> usize {
        self.compute(&|_| 1)
    }

    /// As an `I32`.
    pub fn expr(self) -> Expr {
        self.fixed().map_or(Expr::Size(self), Expr::index)
    }

    /// The size that an `I32` expression of sizes and constants is.
    pub fn of(expr: &Expr) -> Option<Size> {
        match expr {
            Expr::Int(value, DType::I32) => Some(value.into()),
            Expr::Size(size) => Some(*size),
            Expr::Binary(op, a, b) => Size::of(a)?.binary(*op, Size::of(b)?),
            _ => None,
        }
    }

    /// `None` if no size is the result, or if it could leave 32 bits or grow long.
    pub fn binary(self, op: BinaryOp, other: Size) -> Option<Size> {
        let divisor = other.fixed().filter(|divisor| (1..=FAR).contains(divisor));
        let rounds_down = self.is_at_least(0);
        let result = match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul if self.complexity() * other.complexity() > MAX_COMPLEXITY => {
                return None;
            }
            BinaryOp::Mul => self * other,
            BinaryOp::Min => self.min(other),
            BinaryOp::Max => self.max(other),
            BinaryOp::FloorDiv => self / divisor?,
            BinaryOp::FloorMod => self % divisor?,
            BinaryOp::Div if other.varies() && other.is_at_least(1) => {
                self.divided_exactly(other)?
            }
            BinaryOp::Div if rounds_down => self / divisor?,
            BinaryOp::Div => self.max(0) / divisor? - (-self).max(0) / divisor?,
            BinaryOp::Rem if rounds_down => self % divisor?,
            _ => return None,
        };
        let fits = result.range().is_within(Interval::new(i32::MIN.into(), i32::MAX.into()));
        (!result.varies() || fits && result.complexity() <= MAX_COMPLEXITY).then_some(result)
    }

    /// Spelled as in a `.tasks` file, with `name` for each symbol.
    pub fn spelled(self, name: &impl Fn(Symbol) -> String) -> String {
        let leaf = |leaf: Size| leaf.as_symbol().map_or_else(|| leaf.constant.to_string(), name);
        self.compute(&|it| Spelling { text: leaf(it), is_sum: false, is_product: false }).text
    }
}

type Extreme = fn(&Simplifier<Symbol>, Index<Symbol>, Index<Symbol>) -> Index<Symbol>;

/// Beyond every extent, and far from overflow.
const FAR: i64 = 1 << 40;
const MAX_COMPLEXITY: usize = 4096;

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(&|symbol| symbol.name.to_owned()))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $of_numbers:ident |$a:ident, $b:ident| $of_indices:expr;)*) => {$(
        impl<T: Into<Size>> ops::$trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                let other = other.into();
                if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
                    return a.$of_numbers(b).into();
                }
                let ($a, $b) = (self.index(), other.index());
                $of_indices.into()
            }
        }
    )*};
}

arithmetic! {
    Add add saturating_add |a, b| a + &b;
    Sub sub saturating_sub |a, b| a - &b;
    Mul mul saturating_mul |a, b| a.times(&b);
}

impl ops::Neg for Size {
    type Output = Size;

    fn neg(self) -> Size {
        Size::ZERO - self
    }
}

/// Rounds down. The divisor is positive.
impl ops::Div<i64> for Size {
    type Output = Size;

    fn div(self, divisor: i64) -> Size {
        match self.fixed() {
            Some(value) => value.div_euclid(divisor).into(),
            None => Simplifier::default().div(&self.index(), divisor).into(),
        }
    }
}

impl ops::Rem<i64> for Size {
    type Output = Size;

    fn rem(self, divisor: i64) -> Size {
        self - self / divisor * divisor
    }
}

impl<T: std::borrow::Borrow<Size>> iter::Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, |sum, size| sum + *size.borrow())
    }
}

impl<T: std::borrow::Borrow<Size>> iter::Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(Size::ONE, |product, size| product * *size.borrow())
    }
}
