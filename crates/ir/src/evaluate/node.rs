//! Expressions compiled for evaluation: types resolved, and linear indices flattened.

use super::next_point;
use super::rounding::{self, Bounded, Terms};
use super::scalar::{Scalar, call};
use crate::{BinaryOp, CompareOp, Compute, DType, Expr, MathFn, ReduceOp, Tensor, TensorId};

/// Where loads get their values.
pub(super) trait Memory {
    const TRACKS_ERROR: bool;

    fn load(&mut self, tensor: TensorId, index: i64) -> Bounded;
}

/// `offset` plus the sum of each axis times its stride.
#[derive(Clone, Debug, Default)]
pub(super) struct Affine {
    offset: i64,
    strides: Vec<(usize, i64)>,
}

impl Affine {
    pub fn at(&self, axes: &[i64]) -> i64 {
        let add = |sum: i64, (axis, stride): &(usize, i64)| {
            sum.wrapping_add(axes[*axis].wrapping_mul(*stride))
        };
        self.strides.iter().fold(self.offset, add)
    }

    pub fn stride(&self, axis: usize) -> i64 {
        self.strides.iter().filter(|(own, _)| *own == axis).map(|(_, stride)| stride).sum()
    }

    /// Adds `factor * index`, or returns `None` if the index is not linear.
    fn add(&mut self, index: &Expr, factor: i64) -> Option<()> {
        // Small numbers cannot wrap at 32 bits and come back into the tensor.
        let small = |value: i64| (value.unsigned_abs() < 1 << 30).then_some(value);
        let times = |value: i64| small(factor.checked_mul(value)?);
        match index {
            Expr::Int(value, DType::I32) => self.offset = small(self.offset + times(*value)?)?,
            Expr::Axis(axis) => self.strides.push((*axis, factor)),
            Expr::Binary(op, a, b) => match (op, &**a, &**b) {
                (BinaryOp::Add, ..) => self.add(a, factor).and(self.add(b, factor))?,
                (BinaryOp::Sub, ..) => self.add(a, factor).and(self.add(b, -factor))?,
                (BinaryOp::Mul, Expr::Int(value, _), other)
                | (BinaryOp::Mul, other, Expr::Int(value, _)) => self.add(other, times(*value)?)?,
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }
}

pub(super) enum Node {
    Constant(Scalar),
    Axis(usize),
    /// The flat index is the affine part plus each other index times its stride.
    Load(TensorId, Affine, Vec<(Node, i64)>),
    Binary(BinaryOp, DType, Box<[Node; 2]>),
    Compare(CompareOp, DType, Box<[Node; 2]>),
    Not(DType, Box<Node>),
    Select(DType, Box<[Node; 3]>),
    Cast(DType, DType, Box<Node>),
    /// An exponential, rounded to a half. An online softmax rounds some multiple of it.
    RoundedPower(DType, Box<Node>),
    Call(MathFn, DType, Vec<Node>),
    /// An index that reads no data but goes through floats, which must round as in the kernel.
    Index(Expr),
}

impl Node {
    fn new(expr: &Expr, tensors: &[Tensor]) -> Node {
        let of = |operand: &Expr| Node::new(operand, tensors);
        match expr {
            Expr::Int(value, _) => Node::Constant((*value).into()),
            Expr::Float(value, _) => Node::Constant((*value).into()),
            Expr::Axis(axis) => Node::Axis(*axis),
            Expr::Size(_) => unreachable!("a task is evaluated at fixed sizes"),
            Expr::Load(read, indices) => Node::load(*read, indices, tensors),
            Expr::Cast(to, a)
                if !to.is_float() && a.dtype(tensors).is_float() && !a.reads_tensor() =>
            {
                Node::Index(expr.clone())
            }
            Expr::Compare(_, a, _) if a.dtype(tensors).is_float() && !expr.reads_tensor() => {
                Node::Index(expr.clone())
            }
            Expr::Binary(op, a, b) => Node::Binary(*op, a.dtype(tensors), Box::new([of(a), of(b)])),
            Expr::Compare(op, a, b) => {
                Node::Compare(*op, a.dtype(tensors), Box::new([of(a), of(b)]))
            }
            Expr::Not(a) => Node::Not(a.dtype(tensors), Box::new(of(a))),
            Expr::Select(a, b, c) => {
                Node::Select(b.dtype(tensors), Box::new([of(a), of(b), of(c)]))
            }
            Expr::Cast(to, a) if to.is_half() && is_stored_exponential(a, tensors) => {
                Node::RoundedPower(*to, Box::new(of(a)))
            }
            Expr::Cast(to, a) => Node::Cast(a.dtype(tensors), *to, Box::new(of(a))),
            Expr::Call(function, arguments) => {
                Node::Call(*function, expr.dtype(tensors), arguments.iter().map(of).collect())
            }
        }
    }

    fn load(read: TensorId, indices: &[Expr], tensors: &[Tensor]) -> Node {
        let (mut affine, mut others, mut stride) = (Affine::default(), Vec::new(), 1);
        for (index, extent) in indices.iter().zip(&tensors[read.0].shape).rev() {
            let mut extended = affine.clone();
            match extended.add(index, stride) {
                Some(()) => affine = extended,
                None => others.push((Node::new(index, tensors), stride)),
            }
            stride *= extent;
        }
        Node::Load(read, affine, others)
    }

    pub fn value<M: Memory>(&self, axes: &[i64], memory: &mut M) -> Bounded {
        match self {
            Node::Constant(value) => Bounded::exact(*value),
            Node::Axis(axis) => Bounded::exact(axes[*axis]),
            Node::Index(expr) => Bounded::exact(expr.integer_at(axes).unwrap_or_default()),
            Node::Load(read, affine, others) => {
                let (mut index, mut is_certain) = (affine.at(axes), true);
                for (node, stride) in others {
                    let part = node.value(axes, memory);
                    index = index.wrapping_add(part.value.integer().wrapping_mul(*stride));
                    is_certain &= part.error == 0.0;
                }
                let loaded = memory.load(*read, index);
                if is_certain { loaded } else { Bounded { error: f64::INFINITY, ..loaded } }
            }
            Node::Binary(op, dtype, operands) => {
                let (a, b) = (operands[0].value(axes, memory), operands[1].value(axes, memory));
                let value = a.value.binary(*op, b.value, *dtype);
                bounded::<M>(value, || rounding::binary(*op, a, b, value, *dtype))
            }
            Node::Compare(op, dtype, operands) => {
                let (a, b) = (operands[0].value(axes, memory), operands[1].value(axes, memory));
                bounded::<M>(a.value.compare(*op, b.value, *dtype), || {
                    rounding::compare(a, b, *dtype)
                })
            }
            Node::Not(dtype, operand) => {
                let a = operand.value(axes, memory);
                Bounded { value: a.value.invert(*dtype), ..a }
            }
            Node::Select(dtype, operands) => {
                let condition = operands[0].value(axes, memory);
                let (taken, other) = if condition.value.integer() != 0 { (1, 2) } else { (2, 1) };
                let mut result = operands[taken].value(axes, memory);
                if condition.error > 0.0 {
                    let other = operands[other].value(axes, memory);
                    result.error = rounding::either(result, other, *dtype);
                }
                result
            }
            Node::Cast(from, to, operand) => {
                let a = operand.value(axes, memory);
                let value = a.value.cast(*from, *to);
                bounded::<M>(value, || rounding::cast(a, *from, *to, value))
            }
            Node::RoundedPower(to, operand) => {
                let a = operand.value(axes, memory);
                let value = a.value.cast(DType::F32, *to);
                bounded::<M>(value, || rounding::rescaled(a, *to, value))
            }
            Node::Call(function, dtype, arguments) => {
                let x = arguments[0].value(axes, memory);
                let y = arguments.get(1).map_or(Bounded::default(), |y| y.value(axes, memory));
                let z = call(*function, x.value.float(), y.value.float());
                bounded::<M>(z.into(), || rounding::math(*function, x, y, z, *dtype))
            }
        }
    }
}

fn is_stored_exponential(expr: &Expr, tensors: &[Tensor]) -> bool {
    let Expr::Load(read, _) = expr else { return false };
    let is_exponential =
        |it: &Compute| it.reduction.is_none() && matches!(it.body, Expr::Call(MathFn::Exp, _));
    tensors[read.0].dtype == DType::F32 && tensors[read.0].compute().is_some_and(is_exponential)
}

fn bounded<M: Memory>(value: Scalar, error: impl FnOnce() -> f64) -> Bounded {
    Bounded { value, error: if M::TRACKS_ERROR { error() } else { 0.0 } }
}

/// A compute, ready to give any of its elements.
pub(super) struct Stage {
    pub body: Node,
    pub dtype: DType,
    pub rank: usize,
    /// Spatial, then reduced.
    pub extents: Vec<i64>,
    /// With its identity.
    pub reduction: Option<(ReduceOp, Node)>,
    /// It is a sum of `float32(a * b)` with `F16` factors. The body is then the exact product.
    pub has_half_products: bool,
}

impl Stage {
    pub fn new(tensor: &Tensor, compute: &Compute, tensors: &[Tensor]) -> Stage {
        let with_identity = |op: ReduceOp| (op, Node::new(&op.identity(tensor.dtype), tensors));
        let is_sum = compute.reduction.as_ref().is_some_and(|it| it.op == ReduceOp::Sum);
        let are_halves = |[a, _]: &[&Expr; 2]| {
            is_sum && tensor.dtype == DType::F32 && a.dtype(tensors) == DType::F16
        };
        let halves = compute.body.factors().filter(are_halves);
        let exact = halves.map(|[a, b]| a.clone().cast(DType::F32) * b.clone().cast(DType::F32));
        Stage {
            body: Node::new(exact.as_ref().unwrap_or(&compute.body), tensors),
            has_half_products: exact.is_some(),
            dtype: tensor.dtype,
            rank: tensor.shape.len(),
            extents: tensor.axis_extents(),
            reduction: compute.reduction.as_ref().map(|reduction| with_identity(reduction.op)),
        }
    }

    /// How often the body is evaluated for one element.
    pub fn terms(&self) -> f64 {
        self.extents[self.rank..].iter().map(|extent| *extent as f64).product()
    }

    /// The axes' values for the first term of the element at a flat index.
    pub fn point(&self, mut index: i64) -> Vec<i64> {
        let mut point = vec![0; self.extents.len()];
        for (axis, extent) in point.iter_mut().zip(&self.extents).take(self.rank).rev() {
            (index, *axis) = (index / extent, index % extent);
        }
        point
    }

    /// The point's reduction axes are zero, before and after.
    pub fn element<M: Memory>(&self, point: &mut [i64], memory: &mut M) -> Bounded {
        let Some((op, identity)) = &self.reduction else { return self.body.value(point, memory) };
        let (mut total, mut terms) = (identity.value(point, memory), Terms::default());
        loop {
            let term = self.body.value(point, memory);
            let value = total.value.binary(op.combiner(), term.value, self.dtype);
            total = bounded::<M>(value, || terms.add(*op, total, term, value, self.dtype));
            if !next_point(&mut point[self.rank..], &self.extents[self.rank..]) {
                let products = || if self.has_half_products { terms.half_products() } else { 0.0 };
                return bounded::<M>(value, || {
                    total.error + terms.reordering(self.dtype) + products()
                });
            }
        }
    }
}
