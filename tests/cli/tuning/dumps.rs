//! Dumped tasks under default and sampled CPU schedules, against the results that TVM computed.
//!
//! With `TUNE_TEST_ALL_DUMPS=N` it checks every task, with N samples each. Otherwise it checks the
//! smallest task of each kind, with one.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_cost::Conditions;
use tune_driver::{Compiler, CompilerOptions};
use tune_measure::{ExecutorKind, run_here};
use tune_schedule::State;
use tune_search::default_schedule;
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::{expected, shared_files};
use tune_tvm::{DumpedTask, read_dump};

const FOLDERS: [&str; 5] = ["", "tenset", "tlm/avx512", "tlm/v100", "tlm/xavier"];

/// By key, each with the file that it came from.
fn dumped_tasks() -> Option<BTreeMap<String, (String, DumpedTask)>> {
    let mut tasks = BTreeMap::new();
    for folder in FOLDERS {
        for path in shared_files(&format!("data/dumps/{folder}"), ".pkl")? {
            for dumped in read_dump(&std::fs::read(&path).unwrap()).unwrap() {
                tasks.entry(dumped.key.clone()).or_insert((path.display().to_string(), dumped));
            }
        }
    }
    Some(tasks)
}

#[test]
fn default_and_sampled_schedules_give_what_tvm_computed() {
    let (Some(expected), Some(tasks)) = (expected(), dumped_tasks()) else { return };
    let samples: Option<u64> =
        std::env::var("TUNE_TEST_ALL_DUMPS").ok().map(|it| it.parse().unwrap());
    let mut tasks: Vec<_> = tasks.into_values().collect();
    tasks.sort_by(|a, b| a.1.task.flops().total_cmp(&b.1.task.flops()));
    if samples.is_none() {
        let mut kinds = std::collections::BTreeSet::new();
        tasks.retain(|(_, dumped)| {
            dumped.task.flops() < 5e8 && kinds.insert(dumped.stage_names.clone())
        });
    }
    assert!(tasks.len() >= 20, "only {} tasks", tasks.len());

    let target = "llvm".parse::<Target>().unwrap().with_threads(2);
    let compiler = Compiler::new(&target, &CompilerOptions::default()).unwrap();
    let mut faults = Vec::new();
    for (number, (file, DumpedTask { task, key, .. })) in (0..).zip(&tasks) {
        let inputs = expected[key].inputs(task);
        let check = |state: &State| {
            let code = compiler.compile(state).map_err(|refusal| refusal.to_string())?;
            let outputs = run_here(ExecutorKind::Cpu, 2, task, &code, &inputs);
            expected[key].check(&outputs.map_err(|outcome| outcome.to_string())?)
        };
        let space = |kind| Space::new(task.clone(), &target, kind);
        let sample = |seed: u64| {
            let mut rng = SmallRng::seed_from_u64(seed);
            match seed % 3 {
                0 => space(SpaceKind::Full).sample(&mut rng).state,
                1 => space(SpaceKind::Full).sample_evenly(&mut rng).state,
                _ => space(SpaceKind::Ansor).sample(&mut rng).state,
            }
        };
        let default =
            default_schedule(&space(SpaceKind::Full), Conditions { cold_constants: true });
        for state in
            [default].into_iter().chain((number..number + samples.unwrap_or(1)).map(sample))
        {
            if let Err(fault) = check(&state) {
                let steps = serde_json::to_string(state.steps()).unwrap();
                faults.push(format!("{fault}\n  in {file}\n  of {key}\n  under {steps}"));
            }
        }
    }
    eprintln!("checked {} tasks", tasks.len());
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
