//! The index algebra, held to plain arithmetic at random points.

use std::convert::Infallible;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tune_ir::BinaryOp::{Add, Div, FloorDiv, FloorMod, Max, Min, Mul, Rem, Sub};
use tune_ir::{Atom, AxisIndex, Expr, Index, IndexOp, Interval, Simplifier, Variable};

const CASES: u64 = 3000;
const VARIABLES: usize = 3;

/// An integer of which only the declared range is known.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Symbol(usize);

impl Variable for Symbol {
    type Data = Infallible;
    type Bound = i64;

    fn range(self, declared: &[Interval]) -> Interval {
        declared[self.0]
    }
}

fn value(index: &Index<Symbol>, point: &[i64]) -> i64 {
    let atom_value = |atom: &Atom<Symbol>| match atom {
        Atom::Var(symbol) => point[symbol.0],
        Atom::Op(op) => match &**op {
            IndexOp::Div(a, divisor) => value(a, point).div_euclid(*divisor),
            IndexOp::Mod(a, divisor) => value(a, point).rem_euclid(*divisor),
            IndexOp::Min(a, b) => value(a, point).min(value(b, point)),
            IndexOp::Max(a, b) => value(a, point).max(value(b, point)),
            IndexOp::Product(powers) => {
                powers.factors().map(|it| value(&it.clone().into(), point)).product()
            }
            IndexOp::Data(never) => match *never {},
        },
    };
    index.terms().iter().fold(index.constant, |sum, (atom, by)| sum + atom_value(atom) * by)
}

/// Favours the shapes that rules look for: digits, and a quotient beside its remainder.
fn random_expr(rng: &mut SmallRng, depth: usize) -> Expr {
    if depth == 0 {
        return Expr::Axis(rng.random_range(0..VARIABLES));
    }
    let [a, b] = [depth - 1, rng.random_range(0..depth)].map(|depth| random_expr(rng, depth));
    let n = Expr::index(*[1, 2, 3, 4, 6, 8, 12].choose(rng).unwrap());
    match rng.random_range(0..8) {
        0 | 1 => a * n + b,
        2 => a - b + Expr::index(rng.random_range(-5..6)),
        3 | 4 => a.binary(*[FloorDiv, FloorMod].choose(rng).unwrap(), n),
        5 => a.clone().binary(FloorDiv, n.clone()) * n.clone() + b + a.binary(FloorMod, n),
        6 => a.binary(*[Div, Rem, Mul].choose(rng).unwrap(), n),
        _ => a.binary(*[Min, Max, Add, Sub].choose(rng).unwrap(), b),
    }
}

/// `None` where a truncating division may have a negative dividend.
fn simplified(expr: &Expr, known: &Simplifier<Symbol>) -> Option<Index<Symbol>> {
    match expr {
        Expr::Int(value, _) => Some((*value).into()),
        Expr::Axis(id) => Some(Symbol(*id).into()),
        Expr::Binary(op, a, b) => {
            known.arithmetic(*op, simplified(a, known)?, simplified(b, known)?)
        }
        _ => None,
    }
}

#[test]
fn indices_over_axes_keep_their_values_and_ranges() {
    for seed in 0..CASES {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let extents = [(); VARIABLES].map(|_| rng.random_range(1..9));
        let expr = random_expr(rng, 4);
        let index = AxisIndex::parse(&expr, &extents);
        let (printed, range) = (index.expr(), Simplifier::default().bounds(&index));
        for _ in 0..8 {
            let point = extents.map(|extent| rng.random_range(0..extent));
            let expected = expr.integer_at(&point).unwrap();
            assert_eq!(printed.integer_at(&point), Some(expected), "{expr:?} at {point:?}");
            assert!(Interval::point(expected).is_within(range), "{expr:?} at {point:?}");
        }
    }
}

#[test]
fn indices_over_symbols_keep_their_values_under_facts_and_substitution() {
    let mut checked = 0;
    for seed in 0..CASES {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let around = |rng: &mut SmallRng, value: i64| {
            Interval::new(value - rng.random_range(0..4), value + rng.random_range(0..4))
        };
        let point = [(); VARIABLES].map(|_| rng.random_range(-2..8));
        let declared = point.map(|value| around(rng, value)).to_vec();
        let mut known = Simplifier { declared, facts: Vec::new() };
        let expr = random_expr(rng, 4);
        let Some(index) = simplified(&expr, &known) else { continue };

        let sum = Index::from(Symbol(0)) * rng.random_range(-4..5) + &Symbol(1).into();
        known.facts.push((sum.clone(), around(rng, value(&sum, &point))));
        let equal_to_last = (Symbol(2), sum.clone() + (point[2] - value(&sum, &point)));
        let rebuilt = [None, Some(&equal_to_last)]
            .map(|replacement| known.rebuild(&index, replacement, &|never| match *never {}));
        let expected = expr.integer_at(&point).unwrap();
        for form in rebuilt.iter().chain([&index]) {
            assert_eq!(value(form, &point), expected, "{expr:?} at {point:?} as {form:?}");
            assert!(Interval::point(expected).is_within(known.bounds(form)), "{form:?}, {known:?}");
            assert_ne!(known.decide(form), Some(expected < 0), "{form:?}, {known:?}");
        }
        checked += 1;
    }
    assert!(checked > CASES / 2, "only {checked} expressions were indices");
}

#[test]
fn an_extent_may_be_a_bounded_symbol() {
    let [extent, position] = [0, 1].map(|id| Index::from(Symbol(id)));
    let last = extent.clone() + -1;
    let declared = vec![Interval::new(1, 512), Interval::extent(512)];
    let mut known = Simplifier { declared, facts: Vec::new() };
    assert_eq!(known.decide(&(last.clone() - &position)), None);

    known.facts.push((extent.clone() - &position, Interval::new(1, 512)));
    assert_eq!(known.decide(&(last.clone() - &position)), Some(true));
    assert_eq!(known.min(position.clone(), last), position);
    assert_eq!(known.bounds(&known.div(&(extent + 15), 16)), Interval::new(1, 32));
}
