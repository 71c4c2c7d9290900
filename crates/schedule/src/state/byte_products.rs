//! Steps for sums of products of 8-bit integers.

use std::sync::Arc;

use anyhow::{Result, bail};
use smallvec::smallvec;
use tune_ir::{Axis, BinaryOp, DType, Expr, ReduceOp, TensorId};

use super::definition::whole_load;
use super::insertion::numbered_axes;
use super::{Definition, Formula, Spans, Stage, StageKey, State};
use crate::{IterId, StageId};

/// How many products one dot-product instruction adds to each sum.
pub const DOT_TERMS: i64 = 4;

/// The stage that a factor reads, and where.
pub type ByteFactor<'a> = (StageKey, &'a [Expr]);

impl State {
    /// The factors of a stage that is `sum(int32(a[..]) * int32(b[..]))`, both of 8 bits.
    pub fn byte_factors(&self, key: StageKey) -> Option<[ByteFactor<'_>; 2]> {
        let stage = self.stage(key);
        let formula = stage.formula().filter(|formula| formula.reduction == Some(ReduceOp::Sum))?;
        let Expr::Binary(BinaryOp::Mul, a, b) = &formula.body else { return None };
        let [a, b] = [a, b].map(|factor| {
            let Expr::Cast(DType::I32, byte) = &**factor else { return None };
            let Expr::Load(input, indices) = &**byte else { return None };
            let source = stage.inputs[input.0];
            matches!(self.stage(source).definition.dtype, DType::I8 | DType::U8)
                .then_some((source, &indices[..]))
        });
        Some([a?, b?])
    }

    /// `for k in 0..4: c += a[k] * b[k]` becomes `c += dot(a[0..4], b[0..4])`.
    pub(super) fn dot_product(&mut self, id: StageId, iter: IterId) -> Result<()> {
        let (key, iter) = self.iter(id, iter)?;
        let stage = &mut self.stages[key.0];
        let sums_products = stage.formula().is_some_and(|formula| {
            formula.reduction == Some(ReduceOp::Sum)
                && matches!(formula.body, Expr::Binary(BinaryOp::Mul, ..))
        });
        if !sums_products || stage.definition.dtype != DType::I32 {
            bail!("a dot product needs an int32 sum of products");
        } else if !stage.iters[iter.0].is_reduction || stage.iters[iter.0].extent > DOT_TERMS {
            bail!("a dot product needs a reduction loop of at most four passes");
        }
        stage.dot_product = Some(iter);
        Ok(())
    }

    /// With a signed `a`, `c[i, j] = sum(a[i, k] * w[k, j])` becomes
    ///
    /// ```text
    /// a.flipped[i, k] = uint8(a[i, k] + 128)
    /// c.correction[0, j] = sum(w[k, j] * -128)
    /// c.flipped[i, j] = sum(a.flipped[i, k] * w[k, j])
    /// c[i, j] = c.flipped[i, j] + c.correction[0, j]
    /// ```
    pub(super) fn flip_sign(&mut self, id: StageId, reader: StageId) -> Result<()> {
        let source = self.key(id)?;
        let key = self.reader_of(source, reader)?;
        let is_direct = |(_, indices): &ByteFactor| !indices.iter().any(Expr::reads_tensor);
        let Some([a, b]) = self.byte_factors(key).filter(|both| both.iter().all(is_direct)) else {
            bail!("a sign is flipped only in an int32 sum of 8-bit products");
        };
        let stage = self.stage(key);
        if !stage.relations.is_empty() || self.has_attachments(key) {
            bail!("flipping a sign must come before other steps on the reader");
        }
        self.check_room_for_stages(3)?;
        let ((_, own_indices), (other, other_indices)) =
            if a.0 == source { (a, b) } else { (b, a) };
        let factor = |input, indices: &[Expr]| {
            Expr::Load(TensorId(input), indices.to_vec()).cast(DType::I32)
        };
        let (axes, rank) =
            (&stage.formula().expect("a reader is computed").axes, stage.shape().len());

        let (flipped, shift) = self.flipped_copy(source);
        let mut fewer_axes = axes.clone();
        let mut position: Vec<Expr> = (0..rank).map(Expr::Axis).collect();
        for axis in (0..rank).filter(|axis| !other_indices.iter().any(|at| uses_axis(at, *axis))) {
            (fewer_axes[axis].extent, position[axis]) = (1, Expr::index(0));
        }
        let term = factor(0, other_indices) * Expr::Int(-shift, DType::I32);
        let correction = sum_like(stage, "correction", fewer_axes, term);
        let correction = Stage::new(correction, smallvec![other], self.stage(other).is_constant);
        let term = factor(0, own_indices) * factor(1, other_indices);
        let (products, is_constant) =
            (sum_like(stage, "flipped", axes.clone(), term), stage.is_constant);
        let total = whole_load(rank) + Expr::Load(TensorId(1), position);
        let (name, total) =
            (stage.name().to_owned(), Formula::new(axes[..rank].to_vec(), None, total));

        let flipped = self.add_stage(id.0 + 1, flipped);
        let correction = self.add_stage(reader.0 + 1, correction);
        let products = Stage::new(products, smallvec![flipped, other], is_constant);
        let products = self.add_stage(reader.0 + 2, products);
        self.redefine(key, name, total, &[products, correction]);
        Ok(())
    }

    /// Also returns what was added to each value.
    fn flipped_copy(&self, source: StageKey) -> (Stage, i64) {
        let stage = self.stage(source);
        let (dtype, shift) =
            if stage.definition.dtype == DType::I8 { (DType::U8, 128) } else { (DType::I8, -128) };
        let shape = stage.shape().to_vec();
        let body =
            whole_load(shape.len()).cast(dtype).binary(BinaryOp::Xor, Expr::Int(shift, dtype));
        let formula = Some(Formula::new(numbered_axes(&shape), None, body));
        let definition = Definition {
            name: format!("{}.flipped", stage.name()),
            dtype,
            shape,
            formula,
            slack: Spans::new(),
        };
        (Stage::new(Arc::new(definition), smallvec![source], stage.is_constant), shift)
    }
}

/// A sum with the type and rank of `like`, and named after it.
fn sum_like(like: &Stage, suffix: &str, axes: Vec<Axis>, term: Expr) -> Arc<Definition> {
    Arc::new(Definition {
        name: format!("{}.{suffix}", like.name()),
        dtype: like.definition.dtype,
        shape: axes[..like.shape().len()].iter().map(|axis| axis.extent).collect(),
        formula: Some(Formula::new(axes, Some(ReduceOp::Sum), term)),
        slack: Spans::new(),
    })
}

fn uses_axis(index: &Expr, axis: usize) -> bool {
    *index == Expr::Axis(axis) || index.children().any(|operand| uses_axis(operand, axis))
}
