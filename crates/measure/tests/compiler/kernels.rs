//! The operators that networks are made of, at awkward sizes.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_codegen::print_llvm;
use tune_ir::Task;
use tune_schedule::{Step, lower};
use tune_sketch::{Space, SpaceKind};
use tune_target::{Cpu, Target};
use tune_testing::{Case, seeds};

use crate::{LLVM, assert_right, cpu, runnable_cpus};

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

const RESCALING: &str = "task rescaling
    input x: int32[5, 37]
    constant fraction: int32[37]
    constant offset: int64[37]
    constant shift: int64[37]
    once[i: 5, j: 37] = int32(int64(x[i, j] * 50000000) * int64(fraction[j] * 50000000)
        + (if x[i, j] < 0 then offset[j] << 30 else int64(7)) >> shift[j])
    output twice[i: 5, j: 37] = int32(int64(once[i, j]) * 1623821475
        + (if j > 0 then offset[j - 1] << 31 else int64(0)) >> 33)";

fn byte_matmul(left: &str, right: &str, depth: i64) -> String {
    format!(
        "task bytes
        input a: {left}[9, {depth}]
        constant w: {right}[41, {depth}]
        output c[i: 9, j: 41] = sum(k: {depth}; int32(a[i, k]) * int32(w[j, k]))"
    )
}

/// A colour image's first layer, or a later one, whose result is read again.
fn byte_convolution(image: &str, weights: &str, channels: i64) -> String {
    format!(
        "task bytes
        input x: {image}[7, 9, {channels}]
        constant w: {weights}[3, 3, {channels}, 21]
        padded[y: 9, z: 11, c: {channels}] = if 1 <= y < 8 and 1 <= z < 10 then x[y - 1, z - 1, c] else 5
        sums[y: 7, z: 9, f: 21] = sum(r: 3, s: 3, c: {channels}; int32(padded[y + r, z + s, c]) * int32(w[r, s, c, f]))
        output out[y: 7, z: 9, f: 21] = sums[y, z, f] >> 1"
    )
}

fn space(text: &str, target: &Target) -> Space {
    Space::new(Arc::new(text.parse::<Task>().unwrap()), target, SpaceKind::Full)
}

fn sample(space: &Space, seed: u64) -> Case {
    let state = space.sample_evenly(&mut SmallRng::seed_from_u64(seed)).state;
    Case::new(format!("seed {seed}"), space.task(), space.target(), state)
}

#[test]
fn common_operators_are_right_under_any_decisions() {
    for cpu in runnable_cpus().iter().take(2) {
        for text in [DENSE, CONVOLUTION, SOFTMAX, LONG_SUM, RESCALING] {
            let space = space(text, &Target::Cpu(cpu.clone()));
            (0..8).for_each(|seed| assert_right(&sample(&space, seed)));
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
            let state = space.likeliest().state;
            assert!(state.steps().iter().any(|step| matches!(step, Step::DotProduct { .. })));
            assert_right(&Case::new("the likeliest", space.task(), space.target(), state));
        }
    }
}

#[test]
fn byte_convolutions_are_right_under_any_decisions() {
    let (cpu, types) = (cpu("llvm"), ["int8", "uint8"]);
    for seed in seeds(24) {
        let pick = seed as usize;
        let text = byte_convolution(types[pick % 2], types[pick / 2 % 2], [3, 8, 6][pick % 3]);
        assert_right(&sample(&space(&text, &Target::Cpu(cpu.clone())), seed));
    }
}

#[test]
fn a_dot_product_with_constant_weights_needs_no_correction_in_its_loop() {
    for (target, image, channels, dot, subtraction) in [
        ("llvm -mcpu=cascadelake", "int8", 16, "vpdpbusd", "vpsubd"),
        ("llvm -mcpu=cascadelake", "int8", 3, "vpdpbusd", "vpsubd"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a78", "uint8", 16, "sdot", "sub\tv"),
    ] {
        let assembly = likeliest_assembly(target, &byte_convolution(image, "int8", channels));
        let (_, run) = assembly.rsplit_once("@function").unwrap();
        assert!(run.contains(dot) && !run.contains(subtraction), "{run}");
    }
}

fn likeliest_assembly(target: &str, text: &str) -> String {
    let cpu = cpu(target);
    let space = space(text, &Target::Cpu(cpu.clone()));
    let program = lower(&space.likeliest().state, space.target()).unwrap();
    LLVM.assembly(&print_llvm(&program, &cpu, "kernel").text, &cpu).unwrap()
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
        let assembly = likeliest_assembly(target, text);
        let has_all = |line: &str| wanted.iter().all(|word| line.contains(word));
        assert!(assembly.lines().any(has_all), "no {wanted:?} for {target}");
    }
}

#[test]
fn an_operator_tunes_the_same_under_other_names() {
    let target = Target::Cpu(cpu("llvm"));
    let renamed = DENSE.replace("dense", "mystery").replace("product", "t0").replace("bias", "t1");
    let [a, b] = [DENSE, &renamed].map(|text| space(text, &target).likeliest().state);
    assert_eq!(a.steps(), b.steps());
}

fn sampled_sources(text: &str, cpu: &Cpu) -> impl Iterator<Item = String> {
    let target = Target::Cpu(cpu.clone());
    let space = space(text, &target);
    (0..24).map(move |seed| {
        let state = space.sample(&mut SmallRng::seed_from_u64(seed)).state;
        print_llvm(&lower(&state, &target).unwrap(), cpu, "kernel").text
    })
}

#[test]
fn an_edge_of_half_a_vector_broadcasts_without_gathers() {
    let text = "task narrow
        input a: float32[100, 160]
        constant w: float32[160, 72]
        output c[i: 100, j: 72] = sum(k: 160; a[i, k] * w[k, j])";
    let cpu = cpu("llvm -mcpu=skylake-avx512");
    assert!(sampled_sources(text, &cpu).all(|source| !source.contains("masked.gather")));
}

#[test]
fn spilled_vectors_are_aligned() {
    let cpu = cpu("llvm -mcpu=core-avx2");
    let assemblies = sampled_sources(CONVOLUTION, &cpu).map(|it| LLVM.assembly(&it, &cpu).unwrap());
    let assembly: String = assemblies.collect();
    let spills: Vec<&str> =
        assembly.lines().filter(|it| it.contains("%ymm") && it.contains("(%rsp)")).collect();
    assert!(
        !spills.is_empty() && spills.iter().all(|line| !line.contains("vmovups")),
        "{spills:?}"
    );
}
