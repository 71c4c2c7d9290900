//! Steps for sums of products of narrow numbers.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use smallvec::smallvec;
use tune_ir::{Axis, BinaryOp, DType, Expr, ReduceOp, TensorId};
use tune_target::Product;

use super::definition::{renumbered, whole_load};
use super::insertion::numbered_axes;
use super::{Definition, Formula, Stage, StageKey, State};
use crate::{IterId, StageId};

/// The most products that any instruction adds to one sum.
const MAX_DOT_TERMS: i64 = 32;

/// The stage that a factor reads, and where.
pub type StoredFactor<'a> = (StageKey, &'a [Expr]);

impl State {
    /// The factors of a sum of products, each if it is a load that casts only widen.
    pub fn stored_factors(&self, key: StageKey) -> [Option<StoredFactor<'_>>; 2] {
        let formula = self.stage(key).formula().filter(|it| it.reduction == Some(ReduceOp::Sum));
        let factors = formula.and_then(|formula| formula.body.factors());
        factors.map_or([None; 2], |both| both.map(|factor| Some(self.widened_load(key, factor)?.0)))
    }

    /// The load under `expr`, and the type of `expr`.
    fn widened_load<'a>(&self, key: StageKey, expr: &'a Expr) -> Option<(StoredFactor<'a>, DType)> {
        match expr {
            Expr::Load(input, indices) => {
                let source = self.stage(key).inputs[input.0];
                Some(((source, indices), self.stage(source).definition.dtype))
            }
            Expr::Cast(to, operand) => {
                let (load, from) = self.widened_load(key, operand)?;
                to.holds(from).then_some((load, *to))
            }
            _ => None,
        }
    }

    /// What a stage sums, if that is a product which a matrix instruction could take.
    pub fn narrow_product(&self, key: StageKey) -> Option<Product> {
        let [a, b] = self.stored_factors(key);
        let factors = [a?, b?].map(|(source, _)| self.stage(source).definition.dtype);
        let (_, dtype) = self.widened_load(key, self.stage(key).formula()?.body.factors()?[0])?;
        let product = Product { factors, dtype };
        let is_summed_so = dtype.is_float() || self.stage(key).definition.dtype == DType::I32;
        (is_narrow(product) && is_summed_so).then_some(product)
    }

    /// `for k in 0..4: c += a[k] * b[k]` becomes `c += dot(a[0..4], b[0..4])`.
    pub(super) fn dot_product(&mut self, id: StageId, iter: IterId) -> Result<()> {
        let (key, iter) = self.iter(id, iter)?;
        let stage = &mut self.stages[key.0];
        let sums_products = stage.formula().is_some_and(|formula| {
            formula.reduction == Some(ReduceOp::Sum) && formula.body.factors().is_some()
        });
        let dtype = stage.definition.dtype;
        if !sums_products || !(dtype.is_half() || matches!(dtype, DType::I32 | DType::F32)) {
            bail!("a dot product needs a sum of products in int32, float32 or a narrower float");
        } else if !stage.iters[iter.0].is_reduction || stage.iters[iter.0].extent > MAX_DOT_TERMS {
            bail!("a dot product needs a reduction loop of at most {MAX_DOT_TERMS} passes");
        }
        stage.dot_product = Some(iter);
        Ok(())
    }

    /// `c = sum(float32(a[k]) * w[k])` becomes `a.wide[k] = float32(a[k])` and
    /// `c = sum(a.wide[k] * w[k])`. Bytes become `I16`.
    pub(super) fn widen(&mut self, id: StageId, reader: StageId) -> Result<()> {
        let source = self.key(id)?;
        let key = self.reader_of(source, reader)?;
        let (sum, narrow) = (self.stage(key).definition.dtype, self.stage(source).definition.dtype);
        let wide = match sum {
            DType::I32 if narrow.is_byte() => DType::I16,
            DType::F32 if narrow.bytes() < 4 => DType::F32,
            _ => bail!("only a narrow factor of an int32 or a float32 sum can be widened"),
        };
        let stored = self.stored_factors(key);
        let Some(side) = stored.iter().position(|it| it.is_some_and(|(read, _)| read == source))
        else {
            bail!("only a factor of a sum of products can be widened");
        };
        self.check_room_for_stages(1)?;
        let stage = self.stage(key);
        let old = stage.formula().expect("a reader is computed");
        let (added, (_, indices)) = (stage.inputs.len(), stored[side].expect("it is a factor"));
        let mut factors = old.body.factors().expect("it has a factor").map(Expr::clone);
        // Halves that were multiplied as such are now multiplied exactly.
        if matches!(old.body, Expr::Cast(..)) {
            factors = factors.map(|factor| factor.cast(sum));
        }
        let load = Expr::Load(TensorId(added), indices.to_vec());
        factors[side] = if wide == sum { load } else { load.cast(sum) };
        let [a, b] = factors;
        let (body, axes) = (a * b, old.axes.clone());

        let copy = self.copy_as(source, "wide", wide, |element| element);
        let copy = self.add_stage(id.0 + 1, copy);
        let stage = &mut self.stages[key.0];
        let old_inputs = std::mem::take(&mut stage.inputs);
        let body = renumbered(
            &body,
            |input| old_inputs.get(input).copied().unwrap_or(copy),
            &mut stage.inputs,
        );
        let formula = Some(Formula::new(axes, Some(ReduceOp::Sum), body));
        stage.definition = Arc::new(Definition { formula, ..Definition::clone(&stage.definition) });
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
        const ONLY_BYTES: &str = "a sign is flipped only in an int32 sum of 8-bit products";
        let source = self.key(id)?;
        let key = self.reader_of(source, reader)?;
        let is_direct = |(_, indices): &StoredFactor| {
            !indices.iter().any(|index| index.reads_tensor() || index.uses_sizes())
        };
        let [Some(a), Some(b)] = self.stored_factors(key).map(|it| it.filter(is_direct)) else {
            bail!("{ONLY_BYTES}")
        };
        ensure!(self.narrow_product(key).is_some_and(Product::is_of_bytes), "{ONLY_BYTES}");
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
            (fewer_axes[axis], position[axis]) = (Axis::new(&axes[axis].name, 1), Expr::index(0));
        }
        let term = factor(0, other_indices) * Expr::Int(-shift, DType::I32);
        let correction = sum_like(stage, "correction", fewer_axes, term);
        let is_fixed =
            correction.formula.iter().flat_map(|it| &it.axes).all(|axis| axis.varying.is_none());
        let correction =
            Stage::new(correction, smallvec![other], self.stage(other).is_constant && is_fixed);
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
        let dtype = stage.definition.dtype.other_sign();
        let shift = if dtype == DType::U8 { 128 } else { -128 };
        let flip = |element: Expr| element.binary(BinaryOp::Xor, Expr::Int(shift, dtype));
        (self.copy_as(source, "flipped", dtype, flip), shift)
    }

    /// A stage whose elements are those of `source`, cast and then changed.
    fn copy_as(
        &self,
        source: StageKey,
        suffix: &str,
        dtype: DType,
        change: impl FnOnce(Expr) -> Expr,
    ) -> Stage {
        let stage = self.stage(source);
        let (name, shape) = (format!("{}.{suffix}", stage.name()), stage.definition.sizes());
        let body = change(whole_load(shape.len()).cast(dtype));
        let formula = Formula::new(numbered_axes(&shape), None, body);
        let definition = Definition::computed(name, dtype, shape.len(), formula);
        Stage::new(Arc::new(definition), smallvec![source], stage.is_constant)
    }
}

/// Whether both factors are halves, or both are integers that `I16` holds.
pub(crate) fn is_narrow(Product { factors, dtype }: Product) -> bool {
    match dtype {
        DType::I32 => {
            factors.iter().all(|factor| DType::I16.holds(*factor) && *factor != DType::Bool)
        }
        _ => factors[0].is_half() && factors[0] == factors[1] && DType::F32.holds(dtype),
    }
}

/// A sum with the type and rank of `like`, and named after it.
fn sum_like(like: &Stage, suffix: &str, axes: Vec<Axis>, term: Expr) -> Arc<Definition> {
    let (name, formula) =
        (format!("{}.{suffix}", like.name()), Formula::new(axes, Some(ReduceOp::Sum), term));
    Arc::new(Definition::computed(name, like.definition.dtype, like.shape().len(), formula))
}

fn uses_axis(index: &Expr, axis: usize) -> bool {
    *index == Expr::Axis(axis) || index.children().any(|operand| uses_axis(operand, axis))
}
