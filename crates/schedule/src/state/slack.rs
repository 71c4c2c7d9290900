//! How much more of a stage is computed than any one of its loads needs.
//!
//! A stage that is computed inside a loop covers one box around all that the loop reads of it. Where
//! its loads lie apart, as the two halves of a roll do, that box is far larger than either.

use std::collections::BTreeMap;

use tune_ir::{BinaryOp, Expr, Task};

use super::Spans;

/// For each tensor and dimension, what to add to the length that one load covers.
pub(super) fn slacks(task: &Task) -> Vec<Spans> {
    let tensors = task.tensors();
    let mut loads = vec![Vec::new(); tensors.len()];
    for (reader, tensor) in tensors.iter().enumerate() {
        let Some(compute) = tensor.compute() else { continue };
        compute.body.visit(&mut |expr| {
            if let Expr::Load(read, indices) = expr {
                loads[read.0].push((reader, indices));
            }
        });
    }
    let of_tensor = |(tensor, loads): (&tune_ir::Tensor, Vec<(usize, &Vec<Expr>)>)| {
        let of_dimension = |(dimension, size): (usize, &i64)| {
            let indices = loads.iter().map(|(reader, indices)| (*reader, &indices[dimension]));
            slack(indices).unwrap_or(*size)
        };
        tensor.shape.iter().enumerate().map(of_dimension).collect()
    };
    tensors.iter().zip(loads).map(of_tensor).collect()
}

/// `None` if the indices, each with the stage that it is in, may reach the whole dimension.
fn slack<'a>(indices: impl Iterator<Item = (usize, &'a Expr)>) -> Option<i64> {
    let (mut forms, mut offsets) = (BTreeMap::new(), Vec::new());
    for (reader, index) in indices {
        let (form, offset) = without_offset(index);
        if *forms.entry(reader).or_insert(form) != form {
            return None;
        }
        offsets.push(offset);
    }
    Some(offsets.iter().max().zip(offsets.iter().min()).map_or(0, |(a, b)| a - b))
}

/// The part of an index that moves, if any does, and the constant that is added to it.
fn without_offset(index: &Expr) -> (Option<&Expr>, i64) {
    match index {
        Expr::Int(offset, _) => (None, *offset),
        Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) => match **right {
            Expr::Int(offset, _) if *op == BinaryOp::Add => (Some(left), offset),
            Expr::Int(offset, _) => (Some(left), -offset),
            _ => (Some(index), 0),
        },
        _ => (Some(index), 0),
    }
}
