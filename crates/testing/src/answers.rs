//! Inputs for any task, and the check of its outputs against the reference evaluator.

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tune_ir::{Array, DType, Symbol, Task, evaluate_at};

/// Outputs up to this size are checked whole, and larger ones at about this many places.
const CHECKED_ELEMENTS: usize = 20_000;

/// Floats from -1 to 1, 8-bit integers over their whole range, and small wider integers.
pub fn random_inputs(task: &Task, seed: u64) -> Vec<Array> {
    let mut random = SmallRng::seed_from_u64(seed);
    let array = |id| {
        let tensor = task.tensor(id);
        let (dtype, elements) = (tensor.dtype, 0..tensor.elements());
        let range = match dtype {
            _ if dtype.is_float() => {
                let values = elements.map(|_| random.random_range(-1.0..1.0));
                return Array::from_f64(dtype, &tensor.shape, values);
            }
            DType::Bool => 0..2,
            DType::I8 | DType::U8 | DType::I4 | DType::U4 => 0..256,
            _ if dtype.is_signed_integer() => -40..40,
            _ => 0..80,
        };
        Array::from_i64(dtype, &tensor.shape, elements.map(|_| random.random_range(range.clone())))
    };
    task.inputs().map(array).collect()
}

/// Values for the task's symbols: the lowest, the highest and a few between, each with the task there.
pub fn random_sizes(task: &Task) -> Vec<(Vec<i64>, Task)> {
    let mut random = SmallRng::seed_from_u64(task.flops() as u64);
    let mut value = |round, it: &Symbol| {
        *[it.low, it.high].get(round).unwrap_or(&random.random_range(it.low..=it.high))
    };
    let all: BTreeSet<Vec<i64>> =
        (0..5).map(|round| task.symbols().iter().map(|it| value(round, it)).collect()).collect();
    all.into_iter().map(|values| (values.clone(), task.at(&values).unwrap())).collect()
}

/// The first element of `outputs` that rounding cannot explain, in words.
pub fn mismatch(task: &Task, inputs: &[Array], outputs: &[Array]) -> Option<String> {
    assert_eq!(outputs.len(), task.outputs().count(), "the number of outputs");
    task.outputs().zip(outputs).find_map(|(id, output)| {
        let tensor = task.tensor(id);
        assert_eq!((output.dtype, output.data.len()), (tensor.dtype, tensor.bytes()));
        let stride = (output.len() / CHECKED_ELEMENTS) | 1;
        let indices: Vec<usize> = (0..output.len()).rev().step_by(stride).collect();
        let samples = evaluate_at(task, inputs, id, &indices);
        let mut pairs = indices.iter().zip(samples).rev();
        let (index, sample) =
            pairs.find(|(index, sample)| !sample.accepts(output.f64_at(**index)))?;
        let (name, computed) = (&tensor.name, output.f64_at(*index));
        Some(format!(
            "element {index} of {name} is {computed}, not {} ± {:e}",
            sample.value, sample.error
        ))
    })
}

#[track_caller]
pub fn assert_matches(task: &Task, inputs: &[Array], outputs: &[Array]) {
    if let Some(mismatch) = mismatch(task, inputs, outputs) {
        panic!("{mismatch}, in\n{task}");
    }
}
