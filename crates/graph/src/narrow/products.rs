//! Sums of products of narrow values. Scales and zero points move behind the sum.

use tune_ir::{BinaryOp, DType, Expr, ReduceOp, TensorId};

use super::coded::{Coded, cast, plus, times};
use super::contraction::Contraction;
use super::storage::Narrower;
use super::weights::{Rows, data_behind};
use crate::Result;
use crate::dag::Role;
use crate::rewrite::simplify;

/// More products of two bytes, each less its zero point, could overflow an `I32`.
const MAX_INTEGER_TERMS: i64 = 1 << 15;

impl Narrower<'_> {
    /// Adds the current node, unless no operand of it is narrow.
    pub fn narrow_sum(&mut self, sum: &Contraction) -> Result<Option<TensorId>> {
        let loads = sum
            .operands
            .each_ref()
            .map(|(read, at)| Expr::Load(self.nodes.moved[read.0], at.clone()));
        let is_coded =
            |side: usize| self.coded.contains_key(&self.nodes.moved[sum.operands[side].0.0]);
        if !is_coded(0) && !is_coded(1) {
            return Ok(None);
        }
        let dtype = self.nodes.old.tensors[self.nodes.current().0].dtype;
        let is_integral = |it: &Coded| {
            it.dtype.is_byte()
                && !sum.varies_in_sum(&it.zero)
                && !it.scale.iter().any(|scale| sum.varies_in_sum(scale))
        };
        let (total, scales) = match (loads.each_ref().map(|load| self.decode(load)), dtype) {
            ([Some(a), Some(b)], DType::F32 | DType::I32)
                if is_integral(&a)
                    && is_integral(&b)
                    && !self.in_float32
                    && sum.terms() <= MAX_INTEGER_TERMS =>
            {
                let total = match sum.is_depthwise() && self.nodes.new.is_constant(&loads[1]) {
                    true if dtype == DType::I32 => return Ok(None),
                    true => self.sum_of_whole_floats(sum, &a, &b)?,
                    false => cast(self.sum_of_bytes(sum, &a, b.clone())?, DType::I32, dtype),
                };
                (total, [a.scale, b.scale])
            }
            ([Some(a), Some(b)], DType::F32)
                if a.dtype.is_half()
                    && a.dtype == b.dtype
                    && !self.in_float32
                    && !sum.is_depthwise() =>
            {
                let product = match a.dtype {
                    DType::F16 => (a.stored * b.stored).cast(DType::F32),
                    _ => a.value(DType::F32) * b.value(DType::F32),
                };
                let node = self.anchor(sum, &product);
                self.nodes.keep_variants(node);
                return Ok(Some(node));
            }
            ([a, b], DType::F32) => {
                // Integer activations are decoded once, ahead of the sum.
                let is_weights = self.nodes.new.is_constant(&loads[1]);
                let a = a.filter(|it| it.dtype.is_half());
                let b = b
                    .filter(|it| if is_weights { !sum.is_depthwise() } else { it.dtype.is_half() });
                if a.is_none() && b.is_none() {
                    return Ok(None);
                }
                let [first, second] = loads;
                let (second, scale) =
                    b.map_or(Ok((second, None)), |it| self.widened_weights(sum, it))?;
                let node = self.anchor(sum, &(a.map_or(first, |it| it.value(DType::F32)) * second));
                if scale.is_none() {
                    return Ok(Some(node));
                }
                (self.nodes.element(node), [None, scale])
            }
            _ => return Ok(None),
        };
        let value = match scales.into_iter().flatten().reduce(times) {
            Some(scale) => total * self.nodes.hoist(&scale)?,
            None => total,
        };
        Ok(Some(self.nodes.map(&self.nodes.shape(), &value)))
    }

    fn anchor(&mut self, sum: &Contraction, product: &Expr) -> TensorId {
        self.nodes.reduce(
            &self.nodes.shape(),
            Some(ReduceOp::Sum),
            sum.reduced(),
            Role::Anchor,
            product,
        )
    }

    /// `sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a)`, as an `I32`.
    fn sum_of_bytes(&mut self, sum: &Contraction, a: &Coded, b: Coded) -> Result<Expr> {
        let b = self.signed(b);
        let [x, y] = [a, &b].map(|it| it.stored.clone().cast(DType::I32));
        let products = self.anchor(sum, &(x.clone() * y));
        let mut total = self.nodes.element(products);
        if a.has_zero() {
            let steps = Coded { zero: self.zero_argument(&b)?, ..b.clone() }.steps(DType::I32);
            let correction = self.nodes.total(&steps) * self.nodes.hoist(&a.zero)?;
            total = total - self.nodes.hoist(&correction)?;
        }
        if b.has_zero() {
            total = total - self.nodes.total(&x) * self.nodes.hoist(&b.zero)?;
        }
        Ok(total)
    }

    fn zero_argument(&mut self, coded: &Coded) -> Result<Expr> {
        if coded.has_zero() { self.nodes.hoist(&coded.zero) } else { Ok(coded.zero.clone()) }
    }

    /// The same values from signed bytes, which every dot product takes as its second factor.
    fn signed(&mut self, coded: Coded) -> Coded {
        let (Expr::Load(read, indices), DType::U8) = (&coded.stored, coded.dtype) else {
            return coded;
        };
        let flipped = self
            .nodes
            .element(*read)
            .cast(DType::I8)
            .binary(BinaryOp::Xor, Expr::Int(-128, DType::I8));
        let copy = self.nodes.map(&self.nodes.new.tensors[read.0].sizes(), &flipped);
        Coded {
            stored: Expr::Load(copy, indices.clone()),
            dtype: DType::I8,
            zero: plus(coded.zero, Expr::index(-128)),
            scale: coded.scale,
        }
    }

    /// A depthwise sum is short enough to be exact in floats, which multiply and add in one
    /// instruction.
    fn sum_of_whole_floats(&mut self, sum: &Contraction, a: &Coded, b: &Coded) -> Result<Expr> {
        let weights = self.nodes.hoist(&b.steps(DType::F32))?;
        let products = self.anchor(sum, &(a.stored.clone().cast(DType::F32) * weights.clone()));
        if !a.has_zero() {
            return Ok(self.nodes.element(products));
        }
        let zero = self.nodes.hoist(&cast(a.zero.clone(), DType::I32, DType::F32))?;
        let correction = self.nodes.total(&weights) * zero;
        Ok(self.nodes.element(products) - self.nodes.hoist(&correction)?)
    }

    /// A factor that is widened in the loop, and the scale that can wait until after the sum.
    fn widened_weights(
        &mut self,
        sum: &Contraction,
        mut weights: Coded,
    ) -> Result<(Expr, Option<Expr>)> {
        // Two weights share a byte along the sum, so that vectors along the result load whole bytes.
        if let Expr::Load(read, indices) = simplify(&weights.stored, &sum.extents)
            && weights.dtype.is_packed()
        {
            let (array, indices) = data_behind(&self.nodes.new, read, &indices)?;
            let rows = Rows::gather(&array, &indices, &sum.extents);
            let position = rows.position.clone();
            weights.stored = Expr::Load(self.nodes.table(rows.into_array(weights.dtype)), position);
        }
        let mut steps = weights.stored.clone().cast(DType::F32);
        if weights.has_zero() {
            let zero = cast(weights.zero, DType::I32, DType::F32);
            steps = steps - if zero.reads_tensor() { self.nodes.hoist(&zero)? } else { zero };
        }
        Ok(match weights.scale {
            Some(scale) if sum.varies_in_sum(&scale) => (steps * scale, None),
            scale => (steps, scale),
        })
    }
}
