//! Values that the rules expect to lose stay within reach of a search, and are legal.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_schedule::lower;
use tune_sketch::{Space, SpaceKind};

const PROCESSOR: &str = "llvm -mcpu=haswell -num-cores=4";
const XAVIER: &str = "nvidia/jetson-agx-xavier";

fn matmul(target: &str) -> Space {
    let task = "task matmul
        input a: float32[512, 768]
        input b: float32[768, 512]
        output c[i: 512, j: 512] = sum(k: 768; a[i, k] * b[k, j])";
    Space::new(Arc::new(task.parse().unwrap()), &target.parse().unwrap(), SpaceKind::Full)
}

/// The values that even samples give to decisions of one kind. Every sample must lower.
fn values(space: &Space, kind: &str) -> BTreeSet<i64> {
    let mut random = SmallRng::seed_from_u64(0);
    let samples = (0..100).map(|_| space.sample_evenly(&mut random));
    let answers = samples.flat_map(|sample| {
        lower(&sample.state, space.target()).unwrap();
        sample.answers
    });
    answers.filter(|answer| answer.key.kind == kind).map(|answer| answer.value).collect()
}

#[test]
fn long_shots_add_legal_values_and_leave_the_likeliest_schedule_alone() {
    for (target, kind) in [
        (PROCESSOR, "vector_axis"),
        (PROCESSOR, "vector_width"),
        (PROCESSOR, "parallel"),
        (XAVIER, "reduction_step"),
    ] {
        let whole = matmul(target);
        let likely = whole.without_long_shots();
        assert!(values(&whole, kind).difference(&values(&likely, kind)).count() > 0, "{kind}");
        assert_eq!(whole.likeliest().state.steps(), likely.likeliest().state.steps());
    }
}

#[test]
fn a_value_that_is_not_legal_never_moves_to_a_long_shot() {
    let space = matmul(PROCESSOR);
    let width = |wanted: i64| {
        let nearest = space.nearest(|key| (key.kind == "vector_width").then_some(wanted));
        nearest.answers.iter().find(|answer| answer.key.kind == "vector_width").unwrap().value
    };
    assert_eq!([width(64), width(128)], [64, 32]);
}

#[test]
fn prefetching_a_constant_that_is_read_once_is_a_long_shot() {
    let product = |rows: usize| {
        let task = format!(
            "task dense
               input x: float32[{rows}, 256]
               constant w: float32[1024, 256]
               output y[i: {rows}, j: 1024] = sum(k: 256; x[i, k] * w[j, k])"
        );
        Space::new(Arc::new(task.parse().unwrap()), &PROCESSOR.parse().unwrap(), SpaceKind::Full)
    };
    assert!(values(&product(1), "prefetch").contains(&1));
    assert!(!values(&product(1).without_long_shots(), "prefetch").contains(&1));
    assert!(values(&product(64).without_long_shots(), "prefetch").contains(&1));
}
