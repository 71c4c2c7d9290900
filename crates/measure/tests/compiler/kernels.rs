//! The operators that networks are made of, at awkward sizes.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_codegen::print_llvm;
use tune_ir::Task;
use tune_schedule::{Step, lower};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;

use crate::{Evenly, LLVM, Likeliest, assert_right, cpu, runnable_cpus};

const DENSE: &str = "task dense
    input a: float32[29, 300]
    constant w: float32[83, 300]
    constant bias: float32[83]
    product[i: 29, j: 83] = sum(k: 300; a[i, k] * w[j, k])
    output c[i: 29, j: 83] = max(product[i, j] + bias[j], 0)";

const CONVOLUTION: &str = "task convolution
    input x: float32[11, 13, 5]
    constant w: float32[3, 3, 5, 37]
    padded[y: 13, z: 15, c: 5] = if 1 <= y < 12 and 1 <= z < 14 then x[y - 1, z - 1, c] else 0
    output out[y: 6, z: 7, f: 37] = sum(r: 3, s: 3, c: 5; padded[2 * y + r, 2 * z + s, c] * w[r, s, c, f])";

const SOFTMAX: &str = "task softmax
    input x: float32[7, 53]
    top[i: 7] = max(k: 53; x[i, k])
    power[i: 7, j: 53] = exp(x[i, j] - top[i])
    total[i: 7] = sum(k: 53; power[i, k])
    output out[i: 7, j: 53] = power[i, j] / total[i]";

const LONG_SUM: &str = "task norm
    input x: float32[10007]
    output total[i: 1] = sum(k: 10007; x[k] * x[k])";

fn byte_matmul(left: &str, right: &str, depth: i64) -> String {
    format!(
        "task bytes
        input a: {left}[9, {depth}]
        constant w: {right}[41, {depth}]
        output c[i: 9, j: 41] = sum(k: {depth}; int32(a[i, k]) * int32(w[j, k]))"
    )
}

fn space(text: &str, target: &Target) -> Space {
    Space::new(Arc::new(text.parse::<Task>().unwrap()), target, SpaceKind::Full)
}

#[test]
fn common_operators_are_right_under_any_decisions() {
    for cpu in runnable_cpus().iter().take(2) {
        for text in [DENSE, CONVOLUTION, SOFTMAX, LONG_SUM] {
            let space = space(text, &Target::Cpu(cpu.clone()));
            for seed in 0..8 {
                let state = space.derive(&mut Evenly(SmallRng::seed_from_u64(seed)));
                assert_right(space.task(), &state, cpu, &format!("seed {seed}"));
            }
        }
    }
}

#[test]
fn byte_products_are_right_for_every_signedness_and_depth() {
    for cpu in runnable_cpus() {
        for (left, right, depth) in [
            ("uint8", "int8", 64),
            ("int8", "int8", 30),
            ("uint8", "uint8", 7),
            ("int8", "uint8", 4),
        ] {
            let space = space(&byte_matmul(left, right, depth), &Target::Cpu(cpu.clone()));
            let state = space.derive(&mut Likeliest);
            assert!(state.steps().iter().any(|step| matches!(step, Step::DotProduct { .. })));
            assert_right(space.task(), &state, &cpu, "the likeliest schedule");
        }
    }
}

#[test]
fn each_target_gets_its_own_instructions() {
    let bytes = byte_matmul("int8", "int8", 64);
    let cases = [
        ("llvm -mcpu=skylake-avx512", DENSE, ["vfmadd", "zmm"]),
        ("llvm -mcpu=core-avx2", DENSE, ["vfmadd", "ymm"]),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=carmel", DENSE, ["fmla", ".4s"]),
        ("llvm -mcpu=cascadelake", &bytes, ["vpdpbusd", "zmm"]),
        ("llvm -mcpu=core-avx2", &bytes, ["vpmaddwd", "ymm"]),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a78", &bytes, ["sdot", ".16b"]),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=carmel", &bytes, ["smull", ".4s"]),
    ];
    for (target, text, wanted) in cases {
        let cpu = cpu(target);
        let space = space(text, &Target::Cpu(cpu.clone()));
        let program = lower(&space.derive(&mut Likeliest), space.target()).unwrap();
        let assembly = LLVM.assembly(&print_llvm(&program, &cpu, "kernel").text, &cpu).unwrap();
        let has_all = |line: &str| wanted.iter().all(|word| line.contains(word));
        assert!(assembly.lines().any(has_all), "no {wanted:?} for {target}");
    }
}

#[test]
fn an_operator_tunes_the_same_under_other_names() {
    let target = Target::Cpu(cpu("llvm"));
    let renamed = DENSE.replace("dense", "mystery").replace("product", "t0").replace("bias", "t1");
    let [a, b] = [DENSE, &renamed].map(|text| space(text, &target).derive(&mut Likeliest));
    assert_eq!(a.steps(), b.steps());
}
