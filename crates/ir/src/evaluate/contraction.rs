//! Sums of products of two tensors, where networks spend nearly all their time, as plain loops.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};

use rayon::prelude::*;

use super::node::{Affine, Memory, Node, Stage};
use super::rounding::Bounded;
use super::scalar::Scalar;
use super::{Stored, next_point};
use crate::{BinaryOp, ReduceOp, TensorId};

/// The terms' offsets are tabulated, up to this many.
const MAX_TERMS: i64 = 1 << 22;

/// The stage's elements, if it is such a sum.
pub(super) fn evaluate(stage: &Stage, stored: &[Stored]) -> Option<Vec<Scalar>> {
    let (Some((ReduceOp::Sum, _)), Node::Binary(BinaryOp::Mul, _, factors)) =
        (&stage.reduction, &stage.body)
    else {
        return None;
    };
    if stage.extents[stage.rank..].iter().product::<i64>() > MAX_TERMS {
        return None;
    }
    let [a, b] = &**factors;
    Some(if stage.dtype.is_float() {
        let factor = |node| Factor::new(node, stored, Scalar::float);
        contract(stage, &factor(a)?, &factor(b)?).into_iter().map(Scalar::from).collect()
    } else {
        let factor = |node| Factor::new(node, stored, |value| Wrapping(value.integer()));
        let sums = contract(stage, &factor(a)?, &factor(b)?);
        sums.into_iter().map(|sum| stage.dtype.wrap(sum.0).into()).collect()
    })
}

/// A function of one element of one tensor, computed for all of its elements.
struct Factor<'a, T> {
    values: Vec<T>,
    index: &'a Affine,
}

impl<'a, T> Factor<'a, T> {
    fn new(node: &'a Node, stored: &[Stored], convert: fn(Scalar) -> T) -> Option<Factor<'a, T>> {
        let (tensor, index) = only_load(node)?;
        let source = &stored[tensor.0];
        let zeros = [0; 2 * crate::limits::MAX_RANK];
        let at = |element| convert(node.value(&zeros, &mut Always(source.at(element))).value);
        Some(Factor { values: (0..source.len()).map(at).collect(), index })
    }
}

fn only_load(node: &Node) -> Option<(TensorId, &Affine)> {
    match node {
        Node::Load(tensor, index, others) if others.is_empty() => Some((*tensor, index)),
        Node::Cast(.., operand) => only_load(operand),
        Node::Binary(.., operands) => match &**operands {
            [Node::Constant(_), other] | [other, Node::Constant(_)] => only_load(other),
            _ => None,
        },
        _ => None,
    }
}

/// Answers every load with one value.
struct Always(Scalar);

impl Memory for Always {
    const TRACKS_ERROR: bool = false;

    fn load(&mut self, _: TensorId, _: i64) -> Bounded {
        Bounded::exact(self.0)
    }
}

trait Number: Copy + Default + Send + Sync + AddAssign + Mul<Output = Self> {}
impl Number for f64 {}
impl Number for Wrapping<i64> {}

/// Works on rows of the result, or on dot products where both factors are dense along a sum.
fn contract<T: Number>(stage: &Stage, a: &Factor<T>, b: &Factor<T>) -> Vec<T> {
    let strides = |axis: usize| (a.index.stride(axis), b.index.stride(axis));
    let is_dense = |axis: &usize| strides(*axis) == (1, 1) && stage.extents[*axis] >= 16;
    let dot_axis = (stage.rank..stage.extents.len()).find(is_dense);
    let row_axis = (0..stage.rank).rfind(|axis| stage.extents[*axis] > 1);
    let (row_length, row_strides) = match row_axis {
        Some(axis) if dot_axis.is_none() => (stage.extents[axis] as usize, strides(axis)),
        _ => (1, (0, 0)),
    };
    let mut extents = stage.extents.clone();
    let dot_length = dot_axis.map(|axis| std::mem::replace(&mut extents[axis], 1) as usize);

    let (mut offsets, mut point) = (Vec::new(), stage.point(0));
    let origin = (a.index.at(&point), b.index.at(&point));
    loop {
        offsets.push((a.index.at(&point) - origin.0, b.index.at(&point) - origin.1));
        if !next_point(&mut point[stage.rank..], &extents[stage.rank..]) {
            break;
        }
    }
    let mut result = vec![T::default(); extents[..stage.rank].iter().product::<i64>() as usize];
    result.par_chunks_mut(row_length).enumerate().for_each(|(number, row)| {
        let point = stage.point((number * row_length) as i64);
        let start = (a.index.at(&point), b.index.at(&point));
        for offset in &offsets {
            let (i, j) = ((start.0 + offset.0) as usize, (start.1 + offset.1) as usize);
            match dot_length {
                Some(length) => row[0] += dot(&a.values[i..][..length], &b.values[j..][..length]),
                None => add_products(row, (&a.values, &b.values), (i, j), row_strides),
            }
        }
    });
    result
}

fn dot<T: Number>(a: &[T], b: &[T]) -> T {
    const LANES: usize = 8;
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [T::default(); LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        (0..LANES).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
    }
    let mut sum = T::default();
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| *a * *b);
    lanes.into_iter().chain(rest).for_each(|part| sum += part);
    sum
}

fn add_products<T: Number>(
    row: &mut [T],
    (a, b): (&[T], &[T]),
    (i, j): (usize, usize),
    strides: (i64, i64),
) {
    let mut add_multiple = |factor: T, values: &[T]| {
        row.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * *value);
    };
    match strides {
        (0, 1) => add_multiple(a[i], &b[j..]),
        (1, 0) => add_multiple(b[j], &a[i..]),
        _ => {
            for (step, sum) in (0_i64..).zip(row) {
                let (i, j) = (i as i64 + step * strides.0, j as i64 + step * strides.1);
                *sum += a[i as usize] * b[j as usize];
            }
        }
    }
}
