//! Weights as narrow data. They are converted on import, so that no build carries the wide ones.

use tune_ir::{Array, DType, Expr, TensorId};

use crate::dag::Dag;
use crate::fold::value_of;
use crate::rewrite::axes_in;
use crate::{Index, Result};

/// A load of data, in the order of its reader's axes: each output channel's weights are one row.
pub(super) struct Rows {
    pub shape: Vec<i64>,
    /// The reader's axes that the dimensions stand for.
    pub position: Vec<Expr>,
    pub values: Vec<f32>,
}

/// The data behind a load of a constant, before any widening, and where the load reads it.
pub(super) fn data_behind(
    dag: &Dag,
    node: TensorId,
    indices: &[Expr],
) -> Result<(Array, Vec<Expr>)> {
    if let Some(compute) = dag.tensors[node.0].compute().filter(|it| it.reduction.is_none())
        && let Expr::Cast(DType::F32, half) = &compute.body
        && let Expr::Load(read, at) = &**half
        && dag.tensors[read.0].dtype.is_half()
    {
        return data_behind(
            dag,
            *read,
            &at.iter().map(|it| it.substituted(indices)).collect::<Vec<_>>(),
        );
    }
    Ok((
        Array { shape: dag.tensors[node.0].shape.clone(), ..value_of(dag, node)? },
        indices.to_vec(),
    ))
}

pub(super) fn converted(array: &Array, dtype: DType) -> Array {
    match array.dtype == dtype {
        true => array.clone(),
        false => Array::from_f64(dtype, &array.shape, (0..array.len()).map(|at| array.f64_at(at))),
    }
}

impl Rows {
    /// `extents` are those of the reader's axes.
    pub fn gather(array: &Array, indices: &[Expr], extents: &[i64]) -> Rows {
        let axes = axes_in(indices);
        let shape: Vec<i64> = axes.iter().map(|axis| extents[*axis]).collect();
        let flat = Index::flatten(&Index::parse_all(indices, extents), &array.shape);
        let (is_linear, expr) = (flat.terms().all(|(axis, _)| axis.is_some()), flat.expr());
        let (length, stride) =
            axes.last().map_or((1, 0), |last| (extents[*last], flat.coefficient(*last)));
        let mut point = vec![0; extents.len()];
        let mut locate = |mut number: i64| {
            for axis in axes.iter().rev() {
                (point[*axis], number) = (number % extents[*axis], number / extents[*axis]);
            }
            expr.integer_at(&point).expect("the index reads no data")
        };
        let count: i64 = shape.iter().product();
        let (mut values, run) =
            (Vec::with_capacity(count as usize), if is_linear { length } else { 1 });
        for first in (0..count).step_by(run as usize).map(&mut locate) {
            values
                .extend((0..run).map(|step| array.f64_at((first + step * stride) as usize) as f32));
        }
        Rows { shape, position: axes.into_iter().map(Expr::Axis).collect(), values }
    }

    pub fn into_array(self, dtype: DType) -> Array {
        Array::from_f64(dtype, &self.shape, self.values.into_iter().map(f64::from))
    }

    /// Signed integers, and the scales of the first `scaled` dimensions. `None` if a weight is not finite.
    pub fn quantized(mut self, dtype: DType, scaled: usize) -> Option<(Array, Array)> {
        self.values.iter().all(|value| value.is_finite()).then_some(())?;
        let (low, high) = dtype.integer_range();
        let mut scales = Vec::new();
        for run in self.values.chunks_mut(self.shape[scaled..].iter().product::<i64>() as usize) {
            let extreme = run
                .iter()
                .fold(0.0, |most: f32, it| if it.abs() > most.abs() { *it } else { most });
            // Four bits have no value to spare, so there the extreme becomes the lowest integer.
            let scale =
                if dtype.is_packed() { extreme / low as f32 } else { extreme.abs() / high as f32 };
            let scale = if scale.is_normal() { scale } else { f32::MIN_POSITIVE };
            run.iter_mut().for_each(|value| *value = (*value / scale).round_ties_even());
            scales.push(f64::from(scale));
        }
        let scales = Array::from_f64(DType::F32, &self.shape[..scaled], scales);
        Some((self.into_array(dtype), scales))
    }
}
