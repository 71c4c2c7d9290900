//! Sizes that vary, held to plain arithmetic at random points.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tune_ir::{Interval, Size, Symbol, Task};

/// With its value where the symbols have `values`.
fn random_size(
    rng: &mut SmallRng,
    symbols: &[Symbol],
    values: &[i64],
    depth: usize,
) -> (Size, i64) {
    if depth == 0 {
        let number = rng.random_range(0..symbols.len());
        return (symbols[number].into(), values[number]);
    }
    let [(a, x), (b, y)] = [depth - 1, rng.random_range(0..depth)]
        .map(|depth| random_size(rng, symbols, values, depth));
    let n = rng.random_range(1..7);
    match rng.random_range(0..7) {
        0 => (a * n + b, x * n + y),
        1 => (a - b + n, x - y + n),
        2 => (a * b, x * y),
        3 => (a / n, x.div_euclid(n)),
        4 => (a % n, x.rem_euclid(n)),
        5 => (a.min(b), x.min(y)),
        _ => (a.max(b), x.max(y)),
    }
}

#[test]
fn sizes_keep_their_values_ranges_and_order() {
    for seed in 0..3000 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let symbols = [0, 1, 2].map(|number| {
            let low = rng.random_range(0..4);
            Symbol::new(number, "n", Interval::new(low, low + rng.random_range(1..6)))
        });
        let values = symbols.map(|it| rng.random_range(it.low..=it.high));
        let [(a, x), (b, y)] = [3, 2].map(|depth| random_size(rng, &symbols, &values, depth));
        assert_eq!(a.at(&values), x, "seed {seed}");
        assert!(Interval::point(x).is_within(a.range()), "seed {seed}");
        assert!(!a.is_at_least(b) || x >= y, "seed {seed}");
        if let Some(quotient) = (a * b).divided_exactly(b).filter(|_| y != 0) {
            assert_eq!(quotient.at(&values), x, "seed {seed}");
        }
    }
}

#[test]
fn bad_sizes_name_their_cause() {
    for (statements, cause) in [
        ("size n: 4 to 2", "no value from 4 to 2"),
        ("size n: 1 to 2  size n: 1 to 3", "already defined"),
        ("size n: 1 to 9  output y[n: 2] = 1", "already a size `n`"),
        ("size n: 1 to 9  output y[i: n * 0.5] = 1", "int32"),
        ("size n: 1 to 9  input x: int8[n]  output y[i: 9] = x[i]", "`x`"),
    ] {
        let error = format!("task t {statements}").parse::<Task>().unwrap_err().to_string();
        assert!(error.contains(cause), "{statements}: {error}");
    }
}
