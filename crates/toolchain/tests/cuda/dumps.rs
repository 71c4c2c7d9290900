use std::fs;

use serde_json::Value;
use tune_codegen::print_cuda;
use tune_schedule::{State, lower};
use tune_target::Target;
use tune_testing::{Case, expected, shared};
use tune_tvm::{AnsorLine, DumpedTask, parse_steps};

use crate::harness::{
    H100, Sampler, V100, XAVIER, all_cuda_tasks, cuda_tasks, emulate, one_of_each_kind, printed,
    sample, space,
};

fn check_against_tvm(programs: &[(&DumpedTask, Case)]) {
    let Some(expected) = expected() else { return };
    for (DumpedTask { task, key, .. }, case) in programs {
        let source = printed(case);
        let outputs =
            emulate(task, &source, &expected[key].inputs(task)).map_err(|fault| fault.to_string());
        let verdict = outputs.and_then(|outputs| expected[key].check(&outputs));
        case.check(|_| verdict.unwrap_or_else(|wrong| panic!("{wrong}\n{}", source.text)));
    }
}

fn check_samples(tasks: &[DumpedTask]) {
    let mut sampler = Sampler::new(1, 1.0);
    let targets = [XAVIER, V100, H100].into_iter().cycle();
    let programs = tasks
        .iter()
        .zip(targets)
        .map(|(dumped, target)| (dumped, sample(&space(&dumped.task, target), &mut sampler)));
    check_against_tvm(&programs.collect::<Vec<_>>());
}

#[test]
fn a_sample_of_each_kind_of_task_matches_tvm() {
    let Some(tasks) = all_cuda_tasks() else { return };
    let kinds = one_of_each_kind(tasks);
    assert!(kinds.len() >= 10, "only {} kinds", kinds.len());
    check_samples(&kinds);
}

#[test]
#[ignore = "takes minutes: see docs/cuda.md"]
fn a_sample_of_every_task_matches_tvm() {
    check_samples(&all_cuda_tasks().unwrap_or_default());
}

/// Lowers every record of Ansor's, and emulates those whose tasks have at most `most_flops`, one in `stride`.
fn replay(most_flops: f64, stride: usize) {
    for (log, folder, target) in [
        ("bert_base-v100", "tlm/v100", V100),
        ("bert_base-v100-tlm", "tlm/v100", V100),
        ("resnet_50-xavier", "tlm/xavier", XAVIER),
    ] {
        let (Some(tasks), Some(logs)) = (cuda_tasks(&[folder]), shared("data/logs/replay")) else {
            return;
        };
        let read = |suffix: &str| fs::read_to_string(logs.join(format!("{log}.{suffix}"))).unwrap();
        let (target, mut programs): (Target, Vec<_>) = (target.parse().unwrap(), Vec::new());
        for (line, loops) in read("json").lines().zip(read("loops.jsonl").lines()) {
            let line = AnsorLine::parse(line).unwrap();
            let key = &serde_json::from_str::<Value>(line.head).unwrap()[0];
            let dumped = tasks.iter().find(|dumped| *key == *dumped.key).unwrap();
            let state = State::replay(&dumped.task, &parse_steps(line.steps).unwrap()).unwrap();
            match lower(&state, &target) {
                Ok(program) => {
                    assert!(!print_cuda(&program, "kernel").manifest.run.is_empty());
                    programs.push((dumped, Case::new(log, &dumped.task, &target, state)));
                }
                Err(refusal) => {
                    assert_eq!(
                        serde_json::from_str::<Value>(loops).unwrap()["fits"],
                        false,
                        "{refusal}"
                    );
                    assert!(refusal.to_string().contains("the device's limit is"), "{refusal}");
                }
            }
        }
        programs.retain(|(dumped, _)| dumped.task.flops() <= most_flops);
        assert!(!programs.is_empty());
        check_against_tvm(&programs.into_iter().step_by(stride).collect::<Vec<_>>());
    }
}

#[test]
fn ansors_records_lower_if_they_fit_and_small_ones_match_tvm() {
    replay(6e7, 2);
}

#[test]
#[ignore = "takes minutes: see docs/cuda.md"]
fn all_of_ansors_records_that_fit_match_tvm() {
    replay(f64::INFINITY, 1);
}
