use std::time::Duration;

use tune_ir::{Array, DType, Sample, Sampler, Task, evaluate, evaluate_at};
use tune_testing::{assert_matches, mismatch, random_inputs, random_task};

fn value(expression: &str) -> f64 {
    let task: Task = format!("task t output y[] = {expression}").parse().unwrap();
    evaluate(&task, &[])[0].f64_at(0)
}

fn samples(task: &Task, inputs: &[Array]) -> Vec<Sample> {
    let output = task.outputs().last().unwrap();
    let indices: Vec<usize> = (0..task.tensor(output).elements() as usize).collect();
    evaluate_at(task, inputs, output, &indices)
}

#[test]
fn operations_have_their_documented_meaning() {
    let cases = [
        ("-7 / 2", -3.0),
        ("-7 // 2", -4.0),
        ("-7 % 2", 1.0),
        ("7 % -2", -1.0),
        ("rem(-7, 2)", -1.0),
        ("5 / 0 + 5 % 0", 0.0),
        ("-2147483648 // -1", -2147483648.0),
        ("int8(100) + 100", -56.0),
        ("uint8(3) - 4", 255.0),
        ("1 << 33", 2.0),
        ("int8(-8) >> 1", -4.0),
        ("uint64(18446744073709551615) >> 63", 1.0),
        ("uint64(18446744073709551615) > 1", 1.0),
        ("~uint8(1)", 254.0),
        ("int8(300.5)", 127.0),
        ("int32(-2.9)", -2.0),
        ("int32(nan)", 0.0),
        ("uint8(int32(257))", 1.0),
        ("float16(float32(2049))", 2048.0),
        ("round(2.5) + round_even(2.5)", 5.0),
        ("-7.5 % 2", 0.5),
        ("1 + 2 * 3 - -4", 11.0),
        ("float64(1) * (1 / 4)", 0.25),
        ("if 1 < 2 < 2 or not true then 1 else 2", 2.0),
        ("product(k: 4; k + 1)", 24.0),
        ("max(k: 3; -1.0 - float32(k))", -1.0),
        ("min(k: 3; uint8(k) + 250)", 250.0),
    ];
    for (expression, expected) in cases {
        assert_eq!(value(expression), expected, "{expression}");
    }
    assert!((value("erf(float64(0.5))") - 0.520_499_877_813_046_5).abs() < 1e-15);
}

#[test]
fn whole_and_sampled_evaluation_agree() {
    let (mut all, mut tight) = (0, 0);
    for seed in 0..400 {
        let task = random_task(seed);
        let inputs = random_inputs(&task, seed);
        assert_matches(&task, &inputs, &evaluate(&task, &inputs));
        for sample in samples(&task, &inputs) {
            all += 1;
            tight += usize::from(sample.error <= 0.02 * sample.value.abs().max(1.0));
        }
    }
    assert!(tight > all * 97 / 100, "only {tight} of {all} bounds could catch a fault");
}

#[test]
fn bounds_allow_reordering_but_not_a_missing_term() {
    let task: Task = "task t input x: float32[8, 100]
        total[i: 8] = sum(k: 100; x[i, k])  output y[i: 8] = sin(total[i])"
        .parse()
        .unwrap();
    let inputs = random_inputs(&task, 1);
    let in_float32 = |terms: usize| {
        let term = |row: usize, k: usize| inputs[0].f64_at(row * 100 + k) as f32;
        let rows = (0..8).map(|row| (0..terms).rev().map(|k| term(row, k)).sum::<f32>().sin());
        [Array::from_f64(DType::F32, &[8], rows.map(f64::from))]
    };
    assert_eq!(mismatch(&task, &inputs, &in_float32(100)), None);
    assert!(mismatch(&task, &inputs, &in_float32(99)).is_some());
}

#[test]
fn a_rounding_tie_may_go_either_way() {
    let task: Task =
        "task t input x: float32[2]  output y[i: 2] = int8(round(x[i] * 0.1))".parse().unwrap();
    let found = samples(&task, &[Array::from_f64(DType::F32, &[2], [25.0, 22.0])]);
    assert!(found[0].accepts(2.0) && found[0].accepts(3.0));
    assert_eq!(found[1], Sample { value: 2.0, error: 0.0 });
}

#[test]
fn the_deepest_chain_fits_a_thread_s_stack() {
    let mut text = String::from("task t input t0: float32[1]\n");
    for n in 1..1000 {
        text += &format!("t{n}[i: 1] = t{}[i]\n", n - 1);
    }
    let task: Task = (text + "output y[] = t999[0]").parse().unwrap();
    assert_eq!(samples(&task, &[Array::from_f64(DType::F32, &[1], [3.0])])[0].value, 3.0);
}

#[test]
fn whole_products_and_interrupted_work_give_the_samples_of_single_elements() {
    for (dtype, inexact) in [("float32", "exp(x[i, k])"), ("int32", "x[i, k] * 3")] {
        let task: Task = format!(
            "task stacked  input x: {dtype}[200, 300]  input w: {dtype}[300, 40]
             e[i: 200, k: 300] = {inexact}
             output y[i: 200, j: 40] = sum(k: 300; e[i, k] * w[k, j])"
        )
        .parse()
        .unwrap();
        let input = |id| {
            let tensor = task.tensor(id);
            let values = (0..tensor.elements()).map(|n| (n * 37 % 101) as f64 / 17.0 - 3.0);
            Array::from_f64(tensor.dtype, &tensor.shape, values)
        };
        let inputs: Vec<Array> = task.inputs().map(input).collect();
        let (output, all) = (task.outputs().next().unwrap(), Vec::from_iter(0..8000));

        let (mut sampler, mut turns) = (Sampler::new(&task, &inputs), 0);
        let attempt = || {
            turns += 1;
            sampler.samples(output, &all, Duration::ZERO)
        };
        let together = std::iter::repeat_with(attempt).flatten().next().unwrap();
        assert!(turns > 10, "{turns}");
        for index in [0, 5003, 7999] {
            let (alone, shared) =
                (evaluate_at(&task, &inputs, output, &[index])[0], together[index]);
            assert!((alone.value - shared.value).abs() < 1e-9, "{alone:?} {shared:?}");
            assert!(
                (alone.error - shared.error).abs() <= 1e-6 * alone.error,
                "{alone:?} {shared:?}"
            );
        }
    }
}
