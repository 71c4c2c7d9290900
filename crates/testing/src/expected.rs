//! What TVM computed for each task of the shared dumps.

use std::collections::BTreeMap;

use serde::Deserialize;
use tune_ir::{Array, Task, TensorId};

use crate::shared;

/// TVM's own float32 sums differ from exact ones by far less than this share of the largest value.
const TOLERANCE: f64 = 2e-4;

#[derive(Clone, Debug, Deserialize)]
pub struct Expected {
    pub key: String,
    pub flops: f64,
    /// The stages' names in TVM, in order.
    pub stages: Vec<String>,
    low: f64,
    outputs: Vec<Output>,
}

#[derive(Clone, Debug, Deserialize)]
struct Output {
    abs_max: f64,
    abs_sum: f64,
    at: Vec<(usize, f64)>,
}

/// The results by workload key. Skips the test if they are absent.
pub fn expected() -> Option<BTreeMap<String, Expected>> {
    let text = std::fs::read_to_string(shared("data/dumps/expected.jsonl")?).expect("readable");
    let parse = |line| serde_json::from_str::<Expected>(line).expect("a result");
    Some(text.lines().map(parse).map(|result| (result.key.clone(), result)).collect())
}

impl Expected {
    /// The inputs that TVM was given, in the order of [`Task::inputs`].
    pub fn inputs(&self, task: &Task) -> Vec<Array> {
        let array = |(position, id): (u32, &TensorId)| {
            let tensor = task.tensor(*id);
            let values = (0..tensor.elements() as u32).map(|index| {
                let bits = (index + 1 + 1_000_003 * position).wrapping_mul(2_654_435_761);
                let bits = (bits ^ (bits >> 15)).wrapping_mul(2_246_822_519);
                f64::from(bits >> 8) / f64::from(1 << 24) + self.low
            });
            tensor.compute().is_none().then(|| Array::from_f64(tensor.dtype, &tensor.shape, values))
        };
        (0..).zip(task.arguments()).filter_map(array).collect()
    }

    /// The flat indices at which output number `output` is known.
    pub fn indices(&self, output: usize) -> Vec<usize> {
        self.outputs[output].at.iter().map(|(index, _)| *index).collect()
    }

    /// Compares the values at the leading [`Expected::indices`].
    pub fn check_samples(&self, output: usize, values: &[f64]) -> Result<(), String> {
        let Output { abs_max, at, .. } = &self.outputs[output];
        for ((index, expected), value) in at.iter().zip(values) {
            if !is_close(*value, *expected, *abs_max) {
                return Err(format!(
                    "element {index} of output {output} is {value}, not {expected}"
                ));
            }
        }
        Ok(())
    }

    /// Compares whole outputs: their known elements, and the largest and the sum of magnitudes.
    pub fn check(&self, outputs: &[Array]) -> Result<(), String> {
        assert_eq!(outputs.len(), self.outputs.len(), "the number of outputs");
        for (number, (array, expected)) in outputs.iter().zip(&self.outputs).enumerate() {
            let known: Vec<f64> =
                expected.at.iter().map(|(index, _)| array.f64_at(*index)).collect();
            self.check_samples(number, &known)?;
            let magnitudes = || (0..array.len()).map(|index| array.f64_at(index).abs());
            let totals = [
                ("largest magnitude", magnitudes().fold(0.0, f64::max), expected.abs_max),
                ("sum of magnitudes", magnitudes().sum(), expected.abs_sum),
            ];
            if let Some((what, value, known)) = totals.iter().find(|t| !is_close(t.1, t.2, t.2)) {
                return Err(format!("the {what} of output {number} is {value}, not {known}"));
            }
        }
        Ok(())
    }
}

fn is_close(value: f64, expected: f64, scale: f64) -> bool {
    (value - expected).abs() <= TOLERANCE * scale
}
