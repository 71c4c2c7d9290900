use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tune_ir::Task;
use tune_schedule::{State, Stmt, lower};
use tune_sketch::{Chooser, Decision, Space};
use tune_testing::{Case, seeds};

use crate::compiled::compile_case;
use crate::harness::{H100, Sampler, T4, V100, XAVIER, nvrtc, printed, space};
use crate::properties::assert_right;

/// Takes an online softmax wherever one is offered.
struct Fusing(Sampler);

impl Chooser for Fusing {
    fn choose(&mut self, decision: Decision<'_>) -> usize {
        if decision.key.kind == "online_softmax" { 1 } else { self.0.choose(decision) }
    }
}

/// With or without a mask, which may hide whole tiles, and with the scores by rows or by columns.
fn attention_text(seed: u64, [queries, keys, width]: [i64; 3], dtype: &str) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    let (axes, at) = match random.random_bool(0.7) {
        true => (format!("h: 2, i: {queries}, j: {keys}"), "h, i, j"),
        false => (format!("h: 2, j: {keys}, i: {queries}"), "h, j, i"),
    };
    let mask = ["0.5", "B[j]", "(if j < 33 then -inf else 0.0)"].choose(&mut random).unwrap();
    let (shift, share) = match seed % 7 {
        3 => (
            "max(M[h, i], -3.4028235e38)",
            "if M[h, i] <= -3.4028235e38 then 0.0 else 1.0 / T[h, i]",
        ),
        _ => ("M[h, i]", "1.0 / T[h, i]"),
    };
    let result = format!("h: 2, i: {queries}, e: {width}");
    format!(
        "task attention_{seed}
         input Q: {dtype}[2, {queries}, {width}]  input K: {dtype}[2, {keys}, {width}]
         input V: {dtype}[2, {keys}, {width}]  input B: float32[{keys}]
         S[{axes}] = sum(d: {width}; float32(Q[h, i, d]) * float32(K[h, j, d]))
         A[{axes}] = S[{at}] * 2.0 + {mask}
         M[h: 2, i: {queries}] = max(j: {keys}; A[{at}])
         E[{axes}] = exp(A[{at}] - {shift})
         T[h: 2, i: {queries}] = sum(j: {keys}; E[{at}])
         R[h: 2, i: {queries}] = {share}
         P[{axes}] = {dtype}(E[{at}])
         U[{result}] = sum(j: {keys}; float32(P[{at}]) * float32(V[h, j, e]))
         output Y[{result}] = U[h, i, e] * R[h, i]"
    )
}

fn attention(seed: u64, sizes: [i64; 3], dtype: &str) -> Task {
    attention_text(seed, sizes, dtype).parse().unwrap()
}

fn in_one_kernel(space: &Space, seed: u64, power: f32) -> Case {
    let state = space.derive(&mut Fusing(Sampler::new(seed, power)));
    let case = Case::new(
        format!("an online softmax from seed {seed}"),
        space.task(),
        space.target(),
        state,
    );
    assert_eq!(printed(&case).manifest.run.len(), 1, "{case}");
    case
}

#[test]
fn attention_in_one_kernel_is_right() {
    for seed in seeds(24) {
        let sizes = [[37, 75, 32], [48, 64, 16], [27, 131, 24], [32, 96, 64]][seed as usize % 4];
        let task = attention(seed, sizes, ["float32", "float32", "float16"][seed as usize % 3]);
        let gpu = [XAVIER, H100, T4, V100, H100][seed as usize % 5];
        assert_right(&in_one_kernel(&space(&task, gpu), seed, 0.5));
    }
}

#[test]
fn every_kernel_of_long_attention_fits_its_gpu() {
    for seed in seeds(12) {
        let task = attention(seed, [1500, 1500, 64], ["float32", "float16"][seed as usize % 2]);
        let space = space(&task, [XAVIER, H100, T4][seed as usize % 3]);
        for seed in 0..12 {
            in_one_kernel(&space, seed, 0.0);
        }
    }
}

#[test]
fn both_products_of_halves_get_tensor_cores() {
    for (seed, gpu) in (0..).zip([XAVIER, T4, H100]) {
        let task = attention(seed, [64, 128, 64], "float16");
        let case = in_one_kernel(&space(&task, gpu), seed, 4.0);
        let mut summed = BTreeSet::new();
        lower(&case.state, &case.target).unwrap().kernels[0].body.visit(&mut |statement| {
            if let Stmt::Multiply(product) = statement {
                summed.insert(product.sums[0].buffer);
            }
        });
        assert_eq!(summed.len(), 2, "{case}");
        assert_right(&case);
    }
}

#[test]
fn an_online_softmax_compiles() {
    let Some(nvrtc) = nvrtc(12) else { return };
    for (seed, (dtype, gpu)) in (0..).zip([("float32", XAVIER), ("float16", H100)]) {
        let task = attention(seed, [1500, 1500, 64], dtype);
        compile_case(&nvrtc, &in_one_kernel(&space(&task, gpu), seed, 1.0));
    }
}

#[test]
fn what_is_no_softmax_cannot_run_online() {
    let task = attention(0, [32, 64, 16], "float32");
    let case = in_one_kernel(&space(&task, XAVIER), 0, 1.0);
    for (right, wrong, cause) in [
        ("float32(P[h, i, j])", "float32(P[h, i, j] + 1.0)", "does not scale with it"),
        ("exp(A[h, i, j] -", "exp(2.0 * A[h, i, j] -", "is no exponential of its terms"),
        ("1.0 / T[h, i]", "M[h, i] / T[h, i]", "is no exponential of its terms"),
    ] {
        let text = attention_text(0, [32, 64, 16], "float32");
        assert!(text.contains(right), "{text}");
        let other: Task = text.replace(right, wrong).parse().unwrap();
        let state = State::replay(&other, case.state.steps()).unwrap();
        let error = lower(&state, &case.target).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        let state = space(&other, XAVIER).derive(&mut Fusing(Sampler::new(0, 1.0)));
        assert!(lower(&state, &case.target).unwrap().kernels.len() > 1);
    }
}
