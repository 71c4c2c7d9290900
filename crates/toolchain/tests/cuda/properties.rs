use std::collections::BTreeSet;

use tune_codegen::Source;
use tune_ir::Task;
use tune_schedule::{LoopKind, Stmt, lower};
use tune_sketch::{Space, SpaceKind};
use tune_testing::{
    Case, cases, mismatch, random_inputs, random_sizes, random_task, random_varying_task, seeds,
};

use crate::harness::{
    H100, Sampler, V100, XAVIER, emulate, emulated, launch, printed, sample, space,
};

/// Tasks that reach each rule's awkward cases, with words that some sample's text must have.
pub const AWKWARD: [(&str, &[&str]); 13] = [
    (
        "task primes  input A: float32[67, 61]  input B: float32[61, 53]
         output C[i: 67, j: 53] = sum(k: 61; A[i, k] * B[k, j])",
        &["__shared__", "next", "else"],
    ),
    (
        "task deep  input A: float32[24, 1024]  constant B: float32[40, 1024]  constant bias: float32[40]
         T[i: 24, j: 40] = sum(k: 1024; A[i, k] * B[j, k])
         output C[i: 24, j: 40] = max(T[i, j] + bias[j], 0)",
        &["packed", "_rf_", "Vector<float, 4>"],
    ),
    (
        "task strided  input X: float32[1, 15, 15, 8]  constant W: float32[3, 3, 8, 24]
         P[n: 1, y: 17, x: 17, c: 8] = if 1 <= y < 16 and 1 <= x < 16 then X[n, y - 1, x - 1, c] else 0
         output Y[n: 1, y: 8, x: 8, f: 24] = sum(r: 3, s: 3, c: 8; P[n, 2 * y + r, 2 * x + s, c] * W[r, s, c, f])",
        &["__shared__"],
    ),
    (
        "task bytes  input A: uint8[33, 72]  constant B: int8[72, 48]
         output C[i: 33, j: 48] = sum(k: 72; int32(A[i, k]) * int32(B[k, j]))",
        &["dot_bytes<", "*(const int *)"],
    ),
    (
        "task halves  input A: float16[20, 32]  input B: float16[32, 24]
         output C[i: 20, j: 24] = sum(k: 32; A[i, k] * B[k, j])",
        &["half_to_float"],
    ),
    (
        "task softmax  input X: float32[7, 300]
         M[i: 7] = max(k: 300; X[i, k])
         E[i: 7, j: 300] = exp(X[i, j] - M[i])
         S[i: 7] = sum(k: 300; E[i, k])
         output Y[i: 7, j: 300] = E[i, j] / S[i]",
        &["__shfl_xor_sync"],
    ),
    ("task total  input X: float32[70001]  output S[] = sum(k: 70001; X[k])", &["_rf_", "partials"]),
    (
        "task depthwise  input X: float32[1, 30, 30, 64]  constant W: float32[3, 3, 64]
         P[n: 1, y: 32, x: 32, c: 64] = if 1 <= y < 31 and 1 <= x < 31 then X[n, y - 1, x - 1, c] else 0
         output Y[n: 1, y: 30, x: 30, c: 64] = sum(r: 3, s: 3; P[n, y + r, x + s, c] * W[r, s, c])",
        &["p_local"],
    ),
    (
        "task matrix_vector  input X: float32[512]  constant W: float32[512, 40]
         output Y[j: 40] = sum(k: 512; X[k] * W[k, j])",
        &["packed", "Vector<float, 4>", "__shfl_xor_sync"],
    ),
    (
        "task channels_first_weights  input X: float32[12, 12, 32]  constant W: float32[32, 3, 3]
         output Y[y: 10, x: 10, c: 32] = sum(r: 3, s: 3; X[y + r, x + s, c] * W[c, r, s])",
        &["packed", "Vector<float, "],
    ),
    (
        "task windows  input X: float32[90, 6, 6]  constant B: float32[90, 6, 6]
         S[i: 90, y: 6, x: 6] = X[i, y, x] + B[i, y, x]
         output M[i: 90] = max(y: 6, x: 6; S[i, y, x])",
        &["Vector<float, 4>", "__shfl_xor_sync"],
    ),
    (
        "task concatenation  input A: float32[5, 256]  input B: float32[5, 256]
         output Y[i: 10, j: 256] = if i < 5
           then (if i < 1 then A[4, j] else if i < 2 then B[3, j] else if i < 3 then A[2, j] else if i < 4 then B[1, j] else A[0, j])
           else (if i < 6 then B[4, j] else if i < 7 then A[3, j] else if i < 8 then B[2, j] else if i < 9 then A[1, j] else B[0, j])",
        &["Vector<float, ", "else"],
    ),
    (
        "task gram  input A: float32[24, 40]
         output G[i: 24, j: 24] = sum(k: 40; A[i, k] * A[j, k])",
        &[],
    ),
];

pub fn assert_right(case: &Case) {
    let source = printed(case);
    case.check(|Case { name, task, .. }| {
        let mut module = emulated(&source.text);
        for (sizes, task) in random_sizes(task) {
            let manifest = source.manifest.clone().at(std::slice::from_ref(&sizes));
            let inputs = random_inputs(&task, 1);
            let wrong = match launch(&mut module, &task, &manifest, &inputs) {
                Ok(outputs) => mismatch(&task, &inputs, &outputs),
                Err(fault) => Some(fault.to_string()),
            };
            if let Some(wrong) = wrong {
                panic!("{name} at {sizes:?}: {wrong}\n{}", source.text);
            }
        }
    });
}

#[test]
fn past_failures_and_pinned_kernels_are_right() {
    let folders = ["crates/toolchain/tests/cuda/regressions", "crates/codegen/tests/kernels/cuda"];
    folders.into_iter().flat_map(cases).for_each(|case| assert_right(&case));
}

#[test]
fn random_schedules_are_right_at_every_size() {
    for seed in seeds(12) {
        let (task, target) = (random_varying_task(seed), [XAVIER, V100, H100][seed as usize % 3]);
        assert_right(&sample(&space(&task, target), &mut Sampler::new(seed, 0.3)));
    }
}

#[test]
fn random_schedules_of_random_tasks_are_right() {
    for seed in seeds(24) {
        let (task, target) = (random_task(seed), [XAVIER, V100, H100][seed as usize % 3]);
        assert_right(&sample(&space(&task, target), &mut Sampler::new(seed, 0.3)));
    }
}

#[test]
fn schedules_of_awkward_tasks_are_right() {
    for (text, words) in AWKWARD {
        let task: Task = text.parse().unwrap();
        let spaces = [space(&task, XAVIER), space(&task, H100)];
        let sampled =
            |seed: u64, power| sample(&spaces[seed as usize % 2], &mut Sampler::new(seed, power));
        let has_words = |case: &Case| {
            let text = printed(case).text;
            words.iter().all(|word| text.contains(word))
        };
        let typical = (0..40).map(|seed| sampled(seed, 1.0)).find(has_words);
        assert_right(&typical.unwrap_or_else(|| {
            panic!("no sample has {words:?}:\n{}", printed(&sampled(0, 1.0)).text)
        }));
        seeds(1).for_each(|seed| assert_right(&sampled(seed, 0.2)));
    }
}

#[test]
fn the_emulator_catches_a_missing_barrier_and_a_wrong_index_in_a_printed_kernel() {
    let task: Task = AWKWARD[0].0.parse().unwrap();
    let source = printed(&sample(&space(&task, XAVIER), &mut Sampler::new(0, 4.0)));
    for (right, wrong, cause) in
        [("__syncthreads();", "", "race"), ("= blockIdx.x;", "= blockIdx.x - 1;", "out of bounds")]
    {
        assert!(source.text.contains(right));
        let broken = Source { text: source.text.replacen(right, wrong, 1), ..source.clone() };
        let fault = emulate(&task, &broken, &random_inputs(&task, 0)).unwrap_err();
        assert!(fault.cause.contains(cause), "{fault}");
    }
}

#[test]
fn rules_keep_to_lowered_limits_and_to_ansors_steps() {
    let target = "cuda -arch=sm_70 -max_threads_per_block=48 -max_shared_memory_per_block=4096"
        .parse()
        .unwrap();
    for (text, _) in AWKWARD {
        let task: Task = text.parse().unwrap();
        let (space, mut sampler) =
            (Space::new(task.into(), &target, SpaceKind::Ansor), Sampler::new(5, 0.0));
        for _ in 0..20 {
            let case = sample(&space, &mut sampler);
            assert!(case.state.steps().iter().all(tune_tvm::is_ansor_step), "{case}");
            assert!(!printed(&case).manifest.run.is_empty());
        }
    }
}

/// TVM's check of GPU code refuses any other.
#[test]
fn ansors_space_binds_a_thread_axis_at_one_extent_in_a_kernel() {
    let strided = "task strided  input X: float32[1, 14, 14, 16]  constant W: float32[3, 3, 16, 24]
        P[n: 1, y: 16, x: 16, c: 16] = if 1 <= y < 15 and 1 <= x < 15 then X[n, y - 1, x - 1, c] else 0
        output Y[n: 1, y: 7, x: 7, f: 24] = sum(r: 3, s: 3, c: 16; P[n, 2 * y + r, 2 * x + s, c] * W[r, s, c, f])";
    let written = AWKWARD.iter().map(|(text, _)| *text).chain([strided]);
    for task in written.map(|text| text.parse().unwrap()).chain(seeds(24).map(random_task)) {
        let space = Space::new(task.into(), &V100.parse().unwrap(), SpaceKind::Ansor);
        for seed in 0..40 {
            let case = sample(&space, &mut Sampler::new(seed, 0.3));
            let program = case.check(|it| lower(&it.state, &it.target).unwrap());
            for kernel in program.prepare.iter().chain(&program.kernels) {
                let mut bound = BTreeSet::new();
                kernel.body.visit(&mut |statement| {
                    // Lowering's own loops of one pass elect a writer, and are no part of the steps.
                    if let Stmt::For(header, _) = statement
                        && let LoopKind::Thread(axis) = header.kind
                        && !program.variables[header.var.0].name.ends_with("first")
                    {
                        bound.insert((axis, program.extent(header.var)));
                    }
                });
                let axes: BTreeSet<usize> = bound.iter().map(|(axis, _)| *axis).collect();
                assert_eq!(bound.len(), axes.len(), "{bound:?}\n{program}\n{case}");
            }
        }
    }
}
