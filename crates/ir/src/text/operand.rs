//! Parsed expressions, whose plain numbers take their type from what they are combined with.

use anyhow::{Context, Result, bail, ensure};

use crate::check::node_type;
use crate::limits::{MAX_DEPTH, MAX_NODES};
use crate::{DType, Expr, Tensor};

#[derive(Clone)]
pub(super) struct Operand {
    pub expr: Expr,
    pub dtype: DType,
    /// Made of plain numbers only, so that `dtype` is just the default.
    pub is_untyped: bool,
    depth: usize,
    pub nodes: usize,
}

impl Operand {
    pub fn leaf(expr: Expr) -> Operand {
        Operand { dtype: expr.dtype(&[]), expr, is_untyped: false, depth: 1, nodes: 1 }
    }

    pub fn float(value: f64) -> Operand {
        Operand { is_untyped: true, ..Operand::leaf(Expr::Float(value, DType::F32)) }
    }

    pub fn integer(value: i128) -> Option<Operand> {
        let dtype = [DType::I32, DType::I64, DType::U64].into_iter().find(|t| fits(value, *t))?;
        Some(Operand { is_untyped: true, ..Operand::leaf(Expr::Int(value as i64, dtype)) })
    }

    pub fn is_plain_number(&self) -> bool {
        self.is_untyped && self.nodes == 1
    }

    /// Gives plain numbers this type. A typed operand stays as it is.
    pub fn adopt(&mut self, dtype: DType) -> Result<()> {
        if self.is_untyped && self.dtype != dtype {
            retype(&mut self.expr, dtype)?;
            self.dtype = dtype;
        }
        Ok(())
    }

    /// The node that `make` builds from `N` operands, or from a list. Those from `first_alike` on
    /// must share one type, which their plain numbers adopt.
    pub fn combine<Operands: TryFrom<Vec<Expr>>>(
        mut operands: Vec<Operand>,
        first_alike: usize,
        tensors: &[Tensor],
        make: impl FnOnce(Operands) -> Expr,
    ) -> Result<Operand> {
        let count = operands.len();
        let alike = &mut operands[first_alike.min(count)..];
        let leader = alike.iter().max_by_key(|operand| (!operand.is_untyped, operand.dtype));
        let is_untyped = leader.is_some_and(|leader| leader.is_untyped);
        if let Some(dtype) = leader.map(|leader| leader.dtype) {
            alike.iter_mut().try_for_each(|operand| operand.adopt(dtype))?;
        }
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let nodes = 1 + operands.iter().map(|operand| operand.nodes).sum::<usize>();
        ensure!(depth <= MAX_DEPTH, "the expression nests more than {MAX_DEPTH} deep");
        ensure!(nodes <= MAX_NODES, "the expression has more than {MAX_NODES} nodes");
        let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
        let exprs: Vec<Expr> = operands.into_iter().map(|operand| operand.expr).collect();
        let wrong_count = || format!("this function does not take {count} argument(s)");
        let expr = make(exprs.try_into().ok().with_context(wrong_count)?);
        let dtype = node_type(&expr, &dtypes, tensors)?;
        Ok(Operand { expr, dtype, is_untyped: is_untyped && dtype != DType::Bool, depth, nodes })
    }
}

fn fits(value: i128, dtype: DType) -> bool {
    let (low, high) = dtype.integer_range();
    (low..=high).contains(&value)
}

fn retype(expr: &mut Expr, to: DType) -> Result<()> {
    match expr {
        Expr::Int(value, from) if to.is_float() => {
            *expr = Expr::Float(from.widen(*value) as f64, to)
        }
        Expr::Int(value, from) if fits(from.widen(*value), to) => *from = to,
        Expr::Int(value, from) => bail!("{} does not fit {to}", from.widen(*value)),
        Expr::Float(_, from) if to.is_float() => *from = to,
        Expr::Float(value, _) => {
            bail!("{value:?} is not {to}; cast the integer, as in float32(...)");
        }
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) => retype(a, to).and(retype(b, to))?,
        Expr::Not(a) => retype(a, to)?,
        Expr::Call(_, arguments) => arguments.iter_mut().try_for_each(|a| retype(a, to))?,
        Expr::Axis(_) | Expr::Size(_) | Expr::Load(..) | Expr::Compare(..) | Expr::Cast(..) => {}
    }
    Ok(())
}
