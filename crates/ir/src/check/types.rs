//! The typing rule of each kind of node.

use anyhow::{Result, bail, ensure};

use crate::{DType, Expr, Tensor};

/// The type of `expr`, given those of its direct operands.
pub(crate) fn node_type(expr: &Expr, operands: &[DType], tensors: &[Tensor]) -> Result<DType> {
    if let Some(dtype) = operands.iter().find(|dtype| dtype.is_packed()) {
        ensure!(
            matches!(expr, Expr::Cast(..)),
            "{dtype} has no arithmetic; cast it, as in int32(...)"
        );
    }
    match expr {
        Expr::Int(_, dtype) | Expr::Cast(dtype, _) if dtype.is_packed() => {
            bail!("only an input or a constant can be {dtype}")
        }
        Expr::Int(_, dtype) if dtype.is_float() => bail!("an integer constant is {dtype}"),
        Expr::Float(_, dtype) if !dtype.is_float() => bail!("a float constant is {dtype}"),
        Expr::Int(_, dtype) | Expr::Float(_, dtype) | Expr::Cast(dtype, _) => Ok(*dtype),
        Expr::Axis(_) | Expr::Size(_) => Ok(DType::I32),
        Expr::Load(read, _) => load_type(&tensors[read.0], operands),
        Expr::Binary(op, ..) => {
            let dtype = common(op.symbol(), operands)?;
            defined(op.symbol(), dtype, op.accepts(dtype))
        }
        Expr::Compare(op, ..) => common(op.symbol(), operands).map(|_| DType::Bool),
        Expr::Not(_) => defined("not", operands[0], !operands[0].is_float()),
        Expr::Select(..) if operands[0] != DType::Bool => {
            bail!("a condition must be bool, not {}", operands[0])
        }
        Expr::Select(..) => common("if", &operands[1..]),
        Expr::Call(function, _) if operands.len() != function.arity() => {
            let (name, arity) = (function.name(), function.arity());
            bail!("`{name}` takes {arity} argument(s), not {}", operands.len())
        }
        Expr::Call(function, _) => {
            let dtype = common(function.name(), operands)?;
            defined(function.name(), dtype, dtype.is_float())
        }
    }
}

fn load_type(tensor: &Tensor, indices: &[DType]) -> Result<DType> {
    let (name, rank) = (&tensor.name, tensor.shape.len());
    ensure!(
        indices.len() == rank,
        "`{name}` has {rank} dimension(s), but is read with {}",
        indices.len()
    );
    match indices.iter().find(|dtype| dtype.is_float() || **dtype == DType::Bool) {
        Some(dtype) => bail!("an index of `{name}` is {dtype}, not an integer"),
        None => Ok(tensor.dtype),
    }
}

fn common(operation: &str, operands: &[DType]) -> Result<DType> {
    let first = operands[0];
    match operands.iter().find(|dtype| **dtype != first) {
        Some(other) => {
            bail!("`{operation}` mixes {first} and {other}; cast one, as in {first}(...)")
        }
        None => Ok(first),
    }
}

fn defined(operation: &str, dtype: DType, is_defined: bool) -> Result<DType> {
    ensure!(is_defined, "`{operation}` is not defined on {dtype}");
    Ok(dtype)
}
