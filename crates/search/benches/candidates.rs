//! How many candidates one core mutates, describes and predicts in a second.

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_cost::Conditions;
use tune_ir::parse_tasks;
use tune_search::{Model, Scorer, default_schedule};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;

const RESNET_50: &str = include_str!("../../../examples/resnet50.tasks");
const CONDITIONS: Conditions = Conditions { cold_constants: true };

/// Each iteration takes the next of ResNet-50's tasks.
fn candidates(criterion: &mut Criterion) {
    let target: Target = "llvm".parse().expect("this machine is a target");
    let tasks = parse_tasks(RESNET_50).expect("the example is valid").tasks;
    let space = |task| Space::new(Arc::clone(task), &target, SpaceKind::Full);
    let spaces: Vec<Space> = tasks.iter().map(|weighted| space(&weighted.task)).collect();
    let mut group = criterion.benchmark_group("resnet50");
    group.throughput(Throughput::Elements(1));

    let mut rng = SmallRng::seed_from_u64(0);
    let parents: Vec<_> = spaces.iter().map(|space| space.sample(&mut rng).answers).collect();
    let mut turns = spaces.iter().zip(&parents).cycle();
    group.bench_function("mutate_describe_predict", |bencher| {
        bencher.iter(|| {
            let (space, parent) = turns.next()?;
            let scorer = Scorer::new(space, CONDITIONS, Model::shipped());
            Some(scorer.score(space.mutate(parent, &mut rng)))
        });
    });
    group.bench_function("default_schedule", |bencher| {
        bencher.iter(|| turns.next().map(|(space, _)| default_schedule(space, CONDITIONS)));
    });
    group.finish();
}

criterion_group!(benches, candidates);
criterion_main!(benches);
