//! The numeric analysis of regions, which rules and costs use, held to lowering's exact one.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tune_ir::Task;
use tune_schedule::{Geometry, IterId, Place, StageId, StageKey, State, Step, infer_bounds};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::{random_task, seeds};

/// The extents of a stage's loops by the numeric analysis, and by the exact one.
fn extents(state: &State, key: StageKey) -> (Vec<i64>, Vec<i64>) {
    let geometry = Geometry::of(state);
    let numeric = state.stage(key).loops.iter().map(|iter| geometry.extent(key).iters[iter.0]);
    let exact = infer_bounds(state).unwrap().swap_remove(state.position(key).0);
    (numeric.collect(), exact.into_iter().map(|(extent, _)| extent).collect())
}

/// An index of the axes `i` and `j` that is never negative.
fn random_index(random: &mut SmallRng, depth: usize) -> String {
    if depth == 0 {
        return ["i", "j"].choose(random).unwrap().to_string();
    }
    let (inner, number) = (random_index(random, depth - 1), random.random_range(2..=8));
    match random.random_range(0..6) {
        0 => format!("({inner} + {})", random_index(random, depth - 1)),
        1 => format!("({inner} + {number})"),
        2 => format!("({inner} * {number})"),
        3 => format!("({inner} // {number})"),
        4 => format!("({inner} % {number})"),
        _ => inner,
    }
}

/// GPU rules rely on this to fit tiles into shared memory.
#[test]
fn one_load_s_box_is_never_too_small_and_is_exact_without_division() {
    for seed in seeds(3000) {
        let mut random = SmallRng::seed_from_u64(seed);
        let index = random_index(&mut random, 3);
        let text = format!(
            "task load
            input a: float32[100000]
            b[k: 100000] = a[k] * 2
            output c[i: 48, j: 48] = b[{index}]"
        );
        let (stage, tile) = (StageId(2), [0, 1].map(|_| random.random_range(1..=16)));
        let split = |axis: usize| Step::Split {
            stage,
            iter: IterId(axis),
            extent: 48,
            lengths: vec![tile[axis]],
            inner_to_outer: true,
        };
        let steps = [
            split(1),
            split(0),
            Step::Reorder { stage, order: [0, 2, 1, 3].map(IterId).into() },
            Step::ComputeAt { stage: StageId(1), target: stage, iter: IterId(1) },
        ];
        let state = State::replay(&text.parse::<Task>().unwrap(), &steps).unwrap();
        let (numeric, exact) = extents(&state, StageKey(1));
        let holds = if index.contains(['/', '%']) { numeric >= exact } else { numeric == exact };
        assert!(holds, "{index} in tiles of {tile:?}: {numeric:?}, and exactly {exact:?}");
    }
}

/// Along a chain of stages, a producer's tile need not start at a multiple of its length, and the
/// edge of a tensor may cut it short. So the two analyses may differ there, but seldom.
#[test]
fn the_regions_of_random_schedules_nearly_always_agree() {
    let target: Target = "llvm -mcpu=haswell -num-cores=4".parse().unwrap();
    let (mut placed, mut smaller, mut larger) = (0, 0, 0);
    for seed in seeds(1500) {
        let space = Space::new(Arc::new(random_task(seed)), &target, SpaceKind::Full);
        let state = space.sample_evenly(&mut SmallRng::seed_from_u64(seed)).state;
        let is_placed = |key: &&StageKey| matches!(state.stage(**key).place, Place::At(..));
        for &key in state.order().iter().filter(is_placed) {
            let (numeric, exact) = extents(&state, key);
            let [numeric, exact] = [numeric, exact].map(|it| it.iter().product::<i64>());
            placed += 1;
            smaller += usize::from(numeric < exact);
            larger += usize::from(numeric > exact);
        }
    }
    let counts = format!("of {placed} regions, {smaller} are too small and {larger} too large");
    println!("{counts}");
    assert!(placed > 0 && 50 * (smaller + larger) <= placed, "{counts}");
}
