use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_schedule::lower;
use tune_sketch::{Grid, answer_to};

use crate::simulation::*;

#[test]
fn answers_derive_the_same_schedule_again() {
    let (space, mut rng) = (matmul(57, 130, 96), SmallRng::seed_from_u64(0));
    for _ in 0..50 {
        let sampled = space.sample_evenly(&mut rng);
        let again = space.nearest(|key| answer_to(&sampled.answers, key));
        assert_eq!(again.state.steps(), sampled.state.steps());
    }
}

#[test]
fn children_and_neighbours_are_new_and_legal() {
    let (space, mut rng) = (matmul(57, 130, 96), SmallRng::seed_from_u64(0));
    for _ in 0..10 {
        let (a, b) = (space.sample(&mut rng).answers, space.sample(&mut rng).answers);
        lower(&space.crossover(&a, &b, &mut rng).state, space.target()).unwrap();
        for child in space.neighbours(&a, 1).chain([space.mutate(&a, &mut rng)]) {
            assert_ne!(child.answers, a);
            lower(&child.state, space.target()).unwrap();
        }
    }
}

#[test]
fn the_grid_holds_every_sample_once() {
    let (space, mut grid) = (matmul(2, 3, 2), Grid::default());
    let walked: Vec<_> = std::iter::from_fn(|| grid.advance(&space)).map(|it| it.answers).collect();
    assert_eq!(walked[0], space.likeliest().answers);
    let distinct: HashSet<_> = walked.iter().collect();
    assert_eq!(distinct.len(), walked.len());
    let mut rng = SmallRng::seed_from_u64(0);
    assert!((0..200).all(|_| distinct.contains(&space.sample_evenly(&mut rng).answers)));
}
