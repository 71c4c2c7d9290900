//! Random schedules of random tasks. `TUNE_TEST_SEEDS=5000..9000` tries other seeds.
//!
//! A seed's meaning changes with the rules, so a failure is kept as a task and its steps, in
//! `regressions/`. A failing test prints that file. One that crashes leaves it in `target/tmp/`.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_ir::Task;
use tune_schedule::{LowerError, State, lower};
use tune_sketch::{Space, SpaceKind};
use tune_target::{Cpu, Machine, Target};
use tune_testing::{Case, cases, random_task, random_varying_task, seeds};

use crate::random_steps::random_step;
use crate::{assert_compiles, assert_right, cpu, runnable_cpus};

fn sample(random_task: fn(u64) -> Task, seed: u64, cpu: &Cpu) -> Case {
    let (task, target) = (Arc::new(random_task(seed)), Target::Cpu(cpu.clone()));
    let kind = if seed.is_multiple_of(5) { SpaceKind::Ansor } else { SpaceKind::Full };
    let space = Space::new(task.clone(), &target, kind);
    let state = space.sample_evenly(&mut SmallRng::seed_from_u64(seed)).state;
    assert!(kind == SpaceKind::Full || state.steps().iter().all(tune_tvm::is_ansor_step));
    Case::new(format!("seed {seed}"), &task, &target, state)
}

#[test]
fn past_failures_and_pinned_kernels_are_right() {
    let folders =
        ["crates/measure/tests/compiler/regressions", "crates/codegen/tests/kernels/llvm"];
    for case in folders.into_iter().flat_map(cases) {
        match Machine::host().check(&case.target) {
            Ok(()) => assert_right(&case),
            Err(_) => assert_compiles(&case),
        }
    }
}

#[test]
fn sampled_schedules_agree_with_the_evaluator() {
    let cpus = runnable_cpus();
    for seed in seeds(200) {
        assert_right(&sample(random_task, seed, &cpus[seed as usize % cpus.len()]));
    }
}

#[test]
fn sampled_schedules_are_right_at_every_size() {
    let cpus = runnable_cpus();
    for seed in seeds(100) {
        assert_right(&sample(random_varying_task, seed, &cpus[seed as usize % cpus.len()]));
    }
}

#[test]
fn sampled_schedules_compile_for_neon() {
    let cpu = cpu("llvm -mtriple=aarch64-linux-gnu -mcpu=carmel");
    for seed in seeds(40) {
        assert_compiles(&sample(random_task, seed, &cpu));
    }
}

/// Logs bring schedules that no rule would make.
#[test]
fn any_steps_that_apply_are_right_or_refused() {
    let cpus = runnable_cpus();
    let (seeds, mut refused) = (seeds(250), 0);
    for seed in seeds.clone() {
        let (task, cpu) = (
            [random_task, random_varying_task][usize::from(seed % 4 == 3)](seed),
            &cpus[seed as usize % cpus.len()],
        );
        let (mut state, mut rng) = (State::new(&task), SmallRng::seed_from_u64(seed));
        for _ in 0..24 {
            let step = random_step(&state, &mut rng);
            let _ = state.apply(step);
        }
        let case = Case::new(format!("seed {seed}"), &task, &Target::Cpu(cpu.clone()), state);
        match case.check(|it| lower(&it.state, &it.target)) {
            Err(LowerError::Refused(_)) => refused += 1,
            _ => assert_right(&case),
        }
    }
    assert!(refused <= seeds.count() / 2, "{refused} were refused, so too few were checked");
}
