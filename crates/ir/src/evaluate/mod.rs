//! The reference evaluator. It computes in `f64` and shares no code with lowering.

mod contraction;
mod node;
mod rounding;
mod sampler;
mod scalar;

use std::time::Duration;

use rayon::prelude::*;

use crate::{Array, Task, Tensor, TensorId};
use node::{Memory, Stage};
use rounding::Bounded;
pub use sampler::Sampler;
use scalar::Scalar;

/// One element of a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub value: f64,
    /// How far a right kernel may be from `value`, by rounding, reordered reductions and
    /// approximate math functions. Zero for exact integers, and infinite where nothing can be said.
    pub error: f64,
}

impl Sample {
    pub fn accepts(&self, computed: f64) -> bool {
        computed == self.value
            || (computed - self.value).abs() <= self.error
            || self.error == f64::INFINITY
            || (computed.is_nan() && self.value.is_nan())
    }
}

/// The task's outputs, for inputs in the order of [`Task::inputs`].
///
/// # Panics
///
/// If an input's type or size is not the task's.
pub fn evaluate(task: &Task, inputs: &[Array]) -> Vec<Array> {
    let mut stored = stored_inputs(task, inputs);
    for (position, stage) in stages(task).iter().enumerate() {
        let Some(stage) = stage else { continue };
        let values =
            contraction::evaluate(stage, &stored).unwrap_or_else(|| all_elements(stage, &stored));
        stored[position] = Stored::Computed(values);
    }
    task.outputs().map(|id| stored[id.0].to_array(task.tensor(id))).collect()
}

/// Some elements of the tensor `output`, by flat index. Only what they need is computed.
///
/// # Panics
///
/// If an input's type or size is not the task's.
pub fn evaluate_at(
    task: &Task,
    inputs: &[Array],
    output: TensorId,
    indices: &[usize],
) -> Vec<Sample> {
    let samples = Sampler::new(task, inputs).samples(output, indices, Duration::MAX);
    samples.expect("there is no limit on the time")
}

/// Steps to the next point in row-major order. After the last, returns false and is back at zero.
pub(crate) fn next_point(point: &mut [i64], extents: &[i64]) -> bool {
    for (axis, extent) in point.iter_mut().zip(extents).rev() {
        *axis += 1;
        if *axis < *extent {
            return true;
        }
        *axis = 0;
    }
    false
}

fn stages(task: &Task) -> Vec<Option<Stage>> {
    let stage = |tensor: &Tensor| Some(Stage::new(tensor, tensor.compute()?, task.tensors()));
    task.tensors().iter().map(stage).collect()
}

#[derive(Clone)]
enum Stored {
    Given(Array),
    Computed(Vec<Scalar>),
}

impl Stored {
    fn len(&self) -> usize {
        match self {
            Stored::Given(array) => array.len(),
            Stored::Computed(values) => values.len(),
        }
    }

    fn at(&self, index: usize) -> Scalar {
        match self {
            Stored::Given(array) => Scalar::read(array, index),
            Stored::Computed(values) => values[index],
        }
    }

    fn to_array(&self, tensor: &Tensor) -> Array {
        let values = (0..self.len()).map(|index| self.at(index));
        match tensor.dtype.is_float() {
            true => Array::from_f64(tensor.dtype, &tensor.shape, values.map(Scalar::float)),
            false => Array::from_i64(tensor.dtype, &tensor.shape, values.map(Scalar::integer)),
        }
    }
}

fn stored_inputs(task: &Task, inputs: &[Array]) -> Vec<Stored> {
    assert_eq!(inputs.len(), task.inputs().count(), "the number of inputs of `{}`", task.name);
    let mut stored = vec![Stored::Computed(Vec::new()); task.tensors().len()];
    for (id, array) in task.inputs().zip(inputs) {
        let tensor = task.tensor(id);
        let expected = (tensor.dtype, tensor.bytes());
        assert_eq!((array.dtype, array.data.len()), expected, "input `{}`", tensor.name);
        stored[id.0] = Stored::Given(array.clone());
    }
    stored
}

impl Memory for &[Stored] {
    const TRACKS_ERROR: bool = false;

    fn load(&mut self, tensor: TensorId, index: i64) -> Bounded {
        Bounded::exact(self[tensor.0].at(index as usize))
    }
}

fn all_elements(stage: &Stage, stored: &[Stored]) -> Vec<Scalar> {
    const CHUNK: usize = 1024;
    let shape = &stage.extents[..stage.rank];
    let mut values = vec![Scalar::default(); shape.iter().product::<i64>() as usize];
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(number, chunk)| {
        let (mut point, mut memory) = (stage.point((number * CHUNK) as i64), stored);
        for value in chunk {
            *value = stage.element(&mut point, &mut memory).value;
            next_point(&mut point[..stage.rank], shape);
        }
    });
    values
}
