//! TIR expressions as ours.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tune_ir::limits::{MAX_DEPTH, MAX_NODES, MAX_TENSORS};
use tune_ir::{BinaryOp, CompareOp, DType, Expr, TensorId};

use super::intrinsics::intrinsic;
use super::nodes::Node;

const BINARY: [(&str, BinaryOp); 11] = [
    ("Add", BinaryOp::Add),
    ("Sub", BinaryOp::Sub),
    ("Mul", BinaryOp::Mul),
    ("Div", BinaryOp::Div),
    ("Mod", BinaryOp::Rem),
    ("FloorDiv", BinaryOp::FloorDiv),
    ("FloorMod", BinaryOp::FloorMod),
    ("Min", BinaryOp::Min),
    ("Max", BinaryOp::Max),
    ("And", BinaryOp::And),
    ("Or", BinaryOp::Or),
];

const COMPARISONS: [(&str, CompareOp); 6] = [
    ("EQ", CompareOp::Eq),
    ("NE", CompareOp::Ne),
    ("LT", CompareOp::Lt),
    ("LE", CompareOp::Le),
    ("GT", CompareOp::Gt),
    ("GE", CompareOp::Ge),
];

#[derive(Default)]
pub(super) struct Converter<'a> {
    /// The operation of each tensor met so far. Loads number tensors in this order.
    pub operations: Vec<Node<'a>>,
    /// What each variable in scope stands for, by its node.
    pub variables: BTreeMap<usize, Expr>,
    /// A table shares nodes and an expression does not, so a small table can describe a huge one.
    nodes: usize,
}

impl<'a> Converter<'a> {
    pub fn tensor(&mut self, tensor: Node<'a>) -> Result<TensorId> {
        let operation = tensor.child("op")?;
        let known = self.operations.iter().position(|known| known.id == operation.id);
        if known.is_none() && self.operations.len() == MAX_TENSORS {
            bail!("it has more than {MAX_TENSORS} tensors");
        }
        Ok(TensorId(known.unwrap_or_else(|| {
            self.operations.push(operation);
            self.operations.len() - 1
        })))
    }

    pub fn expr(&mut self, node: Node<'a>) -> Result<Expr> {
        self.nested(node, 1)
    }

    fn nested(&mut self, node: Node<'a>, depth: usize) -> Result<Expr> {
        check_depth(depth)?;
        self.count(1)?;
        let operands = match node.kind() {
            "IntImm" | "FloatImm" | "Var" | "SizeVar" => Vec::new(),
            "Cast" | "Let" => vec![node.child("value")?],
            "Not" => vec![node.child("a")?],
            "Select" => {
                vec![
                    node.child("condition")?,
                    node.child("true_value")?,
                    node.child("false_value")?,
                ]
            }
            "ProducerLoad" => node.list("indices")?,
            "Call" => node.list("args")?,
            _ => match (node.child("a"), node.child("b")) {
                (Ok(a), Ok(b)) => vec![a, b],
                _ => return Err(node.fault("this kind of expression is not supported")),
            },
        };
        let mut converted = Vec::new();
        for operand in operands {
            converted.push(self.nested(operand, depth + 1)?);
        }
        if node.kind() == "Let" {
            self.variables.insert(node.child("var")?.id, converted.remove(0));
            return self.nested(node.child("body")?, depth + 1);
        }
        self.build(node, converted)
    }

    fn build(&mut self, node: Node<'a>, mut operands: Vec<Expr>) -> Result<Expr> {
        let kind = node.kind();
        let mut next = || operands.remove(0);
        if let Some(op) = binary_op(kind) {
            return Ok(next().binary(op, next()));
        }
        if let Some((_, op)) = COMPARISONS.iter().find(|(name, _)| *name == kind) {
            return Ok(narrowed(next().compare(*op, next())));
        }
        match kind {
            "IntImm" => Ok(Expr::Int(node.number("value")?, node.dtype()?)),
            "FloatImm" => Ok(Expr::Float(node.number("value")?, node.dtype()?)),
            "Cast" => Ok(next().cast(node.dtype()?)),
            "Not" => Ok(Expr::Not(Box::new(next()))),
            "Select" => Ok(next().select(next(), next())),
            "ProducerLoad" => {
                let indices = operands.into_iter().map(narrowed).collect();
                Ok(Expr::Load(self.tensor(node.child("producer")?)?, indices))
            }
            "Var" | "SizeVar" => {
                let open = || node.fault("a free variable; tasks need fixed shapes");
                let value = self.variables.get(&node.id).ok_or_else(open)?.clone();
                self.counted(value, 0)
            }
            "Call" => {
                let name = node.child("op")?.text();
                let short = name.strip_prefix("tir.").unwrap_or(name);
                let operand_nodes = operands.iter().map(Expr::size).sum();
                let operand_type =
                    node.list("args")?.last().map_or(node.dtype(), |last| last.dtype())?;
                let unknown = || node.fault(format_args!("the call `{name:.40}` is not supported"));
                let expanded = intrinsic(short, &operands, operand_type).ok_or_else(unknown)?;
                self.counted(expanded, operand_nodes)
            }
            _ => Err(node.fault("this kind of expression is not supported")),
        }
    }

    /// Checks an expression that was copied or expanded, of which some nodes are already counted.
    fn counted(&mut self, expr: Expr, already: usize) -> Result<Expr> {
        check_depth(expr.depth())?;
        self.count(expr.size().saturating_sub(already + 1)).map(|()| expr)
    }

    fn count(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        ensure!(self.nodes <= MAX_NODES, "its expressions have more than {MAX_NODES} nodes");
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "an expression nests more than {MAX_DEPTH} deep");
    Ok(())
}

pub(super) fn binary_op(kind: &str) -> Option<BinaryOp> {
    BINARY.iter().find(|(name, _)| *name == kind).map(|(_, op)| *op)
}

/// Some importers give TVM 64-bit shapes. Arithmetic on such axes is done in our 32 bits, which
/// hold every index, so that schedules still see it as linear.
pub(super) fn narrowed(expr: Expr) -> Expr {
    let mut is_on_axes = true;
    expr.visit(&mut |node| match node {
        Expr::Int(value, _) => is_on_axes &= i32::try_from(*value).is_ok(),
        Expr::Cast(dtype, _) => is_on_axes &= matches!(dtype, DType::I32 | DType::I64),
        Expr::Binary(op, ..) => {
            is_on_axes &= !matches!(op, BinaryOp::ShiftLeft | BinaryOp::ShiftRight)
        }
        Expr::Load(..) | Expr::Float(..) => is_on_axes = false,
        _ => {}
    });
    if !is_on_axes {
        return expr;
    }
    expr.rewrite(&mut |node| match node {
        Expr::Int(value, DType::I64) => Expr::index(value),
        Expr::Cast(_, inner) if inner.dtype(&[]) == DType::I32 => *inner,
        Expr::Cast(_, inner) => inner.cast(DType::I32),
        other => other,
    })
}
