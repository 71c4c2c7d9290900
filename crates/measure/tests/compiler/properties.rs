//! Random schedules of random tasks. `TUNE_TEST_SEEDS=5000..9000` tries other seeds.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_schedule::{LowerError, State, lower};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::{random_task, seeds};

use crate::random_steps::random_step;
use crate::{assert_right, compile, cpu, runnable_cpus};

fn sample(seed: u64, target: &Target) -> (Arc<tune_ir::Task>, State) {
    let task = Arc::new(random_task(seed));
    let kind = if seed.is_multiple_of(5) { SpaceKind::Ansor } else { SpaceKind::Full };
    let space = Space::new(task.clone(), target, kind);
    let state = space.sample_evenly(&mut SmallRng::seed_from_u64(seed)).state;
    assert!(kind == SpaceKind::Full || state.steps().iter().all(|step| step.is_ansor()));
    (task, state)
}

#[test]
fn sampled_schedules_agree_with_the_evaluator() {
    let cpus = runnable_cpus();
    // These have a masked load and a masked store that LLVM widens, if it can see their masks.
    for seed in seeds(200).chain([373, 1530]) {
        let cpu = &cpus[seed as usize % cpus.len()];
        let (task, state) = sample(seed, &Target::Cpu(cpu.clone()));
        assert_right(&task, &state, cpu, &format!("seed {seed}"));
    }
}

#[test]
fn sampled_schedules_compile_for_neon() {
    let cpu = cpu("llvm -mtriple=aarch64-linux-gnu -mcpu=carmel");
    for seed in seeds(40) {
        let (_, state) = sample(seed, &Target::Cpu(cpu.clone()));
        assert!(!compile(&state, &cpu).unwrap().code.is_empty());
    }
}

/// Logs bring schedules that no rule would make.
#[test]
fn any_steps_that_apply_are_right_or_refused() {
    let cpus = runnable_cpus();
    let (seeds, mut refused) = (seeds(250), 0);
    for seed in seeds.clone() {
        let (task, cpu) = (random_task(seed), &cpus[seed as usize % cpus.len()]);
        let (mut state, mut rng) = (State::new(&task), SmallRng::seed_from_u64(seed));
        for _ in 0..24 {
            let step = random_step(&state, &mut rng);
            let _ = state.apply(step);
        }
        match lower(&state, &Target::Cpu(cpu.clone())) {
            Err(LowerError::Refused(_)) => refused += 1,
            _ => assert_right(&task, &state, cpu, &format!("seed {seed}")),
        }
    }
    assert!(refused <= seeds.count() / 2, "{refused} were refused, so too few were checked");
}
