//! Steps that insert a stage.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use smallvec::{SmallVec, smallvec};
use tune_ir::{Axis, BinaryOp, CompareOp, Expr, Size, TensorId};

use super::{Definition, Formula, IterKey, Relation, Stage, StageKey, State};
use crate::{IterId, LayoutPart, Scope, StageId};

/// Each insertion lengthens a chain that lowering follows by recursion.
const MAX_STAGES_PER_TENSOR: usize = 8;

impl State {
    /// `b[i] = f(a[i])` becomes `a.shared[i] = a[i]` and `b[i] = f(a.shared[i])`.
    pub(super) fn cache_read(
        &mut self,
        id: StageId,
        scope: Scope,
        readers: &[StageId],
    ) -> Result<()> {
        let source = self.key(id)?;
        let readers = readers.iter().map(|reader| self.reader_of(source, *reader));
        let readers = readers.collect::<Result<SmallVec<[StageKey; 2]>>>()?;
        if readers.is_empty() {
            bail!("a cached copy needs a reader");
        }
        let formula = Formula::copy(numbered_axes(&self.stage(source).definition.sizes()));
        let copy = self.insert(id.0 + 1, source, scope.name(), formula, smallvec![source])?;
        self.stages[copy.0].scope = Some(scope);
        for reader in readers {
            self.redirect(reader, source, copy);
        }
        Ok(())
    }

    /// `c[i] = f(i)` becomes `c.local[i] = f(i)` and `c[i] = c.local[i]`.
    pub(super) fn cache_write(&mut self, id: StageId, scope: Scope) -> Result<()> {
        let key = self.computed(id)?;
        let stage = self.stage(key);
        if !stage.relations.is_empty() || self.has_attachments(key) {
            bail!("a cache write must come before other steps on its stage");
        }
        let formula = stage.formula().expect("the stage is computed").clone();
        let copy = Formula::copy(formula.axes[..stage.shape().len()].to_vec());
        let cache = self.insert(id.0, key, scope.name(), formula, stage.inputs.clone())?;
        self.stages[cache.0].scope = Some(scope);
        self.redefine(key, self.stage(key).name().to_owned(), copy, &[cache]);
        Ok(())
    }

    /// With `k = k0 * 4 + k1` and `k1` factored, `s = sum(a[k])` becomes
    /// `s.rf[k1] = sum over k0 of a[k0 * 4 + k1]` and `s.repl = sum(s.rf[k1])`.
    pub(super) fn factor_reduction(
        &mut self,
        id: StageId,
        iter: IterId,
        position: usize,
    ) -> Result<()> {
        let (key, factored) = self.iter(id, iter)?;
        let stage = self.stage(key);
        let (formula, rank) =
            (stage.formula().expect("the stage is computed"), stage.shape().len());
        let (Some(op), true) = (formula.reduction, stage.iters[factored.0].is_reduction) else {
            bail!("only a reduction loop can be factored");
        };
        if position > rank {
            bail!("the stage has {rank} dimensions, so a new one cannot be number {position}");
        } else if self.has_attachments(key) {
            bail!("a reduction cannot be factored while a stage is attached to it");
        }

        let mut iters: Vec<IterKey> = (0..rank).map(IterKey).collect();
        iters.insert(position, factored);
        let remaining = stage
            .loops
            .iter()
            .filter(|iter| stage.iters[iter.0].is_reduction && **iter != factored);
        let (untouched, parts): (Vec<IterKey>, Vec<IterKey>) =
            remaining.partition(|iter| iter.0 < formula.axes.len());
        iters.extend(untouched.into_iter().chain(parts));
        let axis_of = |iter: &IterKey| {
            let part = || Axis::new(format!("k{}", iter.0), stage.iters[iter.0].extent);
            formula.axes.get(iter.0).cloned().unwrap_or_else(part)
        };
        let (values, mut in_range) = axes_in_terms_of(stage, &iters);
        // The parts of a split axis run to its bound.
        for (position, axis) in formula.axes.iter().enumerate() {
            let size = axis.varying.filter(|_| !iters.contains(&IterKey(position)));
            in_range.extend(size.map(|size| below(&values[position], size)));
        }
        let term = formula.body.substituted(&values);
        let body = guarded(term, in_range, op.identity(stage.definition.dtype));
        let partial = Formula::new(iters.iter().map(axis_of).collect(), Some(op), body);

        let mut axes = numbered_axes(&stage.definition.sizes());
        axes.push(axis_of(&factored));
        let mut indices: Vec<_> = (0..rank).map(Expr::Axis).collect();
        indices.insert(position, Expr::Axis(rank));
        let total = Formula::new(axes, Some(op), Expr::Load(TensorId(0), indices));

        let name = format!("{}.repl", stage.name());
        let partial =
            self.insert_shaped(id.0, key, "rf", rank + 1, partial, stage.inputs.clone())?;
        self.redefine(key, name, total, &[partial]);
        Ok(())
    }

    /// With `j` in blocks of 16, `c = f(w[j, k])` becomes `w.packed[j0, k, j1] = w[j0 * 16 + j1, k]`
    /// and `c = f(w.packed[j / 16, k, j % 16])`.
    pub(super) fn pack(
        &mut self,
        id: StageId,
        reader: StageId,
        layout: &[LayoutPart],
    ) -> Result<()> {
        let source = self.key(id)?;
        let reader = self.reader_of(source, reader)?;
        let definition = &self.stage(source).definition;
        let covered = covered_extents(layout, &definition.shape)?;

        let mut indices = vec![Expr::index(0); covered.len()];
        for (axis, part) in layout.iter().enumerate() {
            let term = Expr::Axis(axis) * Expr::index(part.stride);
            indices[part.dim] = std::mem::replace(&mut indices[part.dim], Expr::index(0)) + term;
        }
        // The outermost part of a dimension follows its size, and holds no padding if it is the only one.
        let size_of = |part: &LayoutPart| match definition.size(part.dim) {
            size if size.varies()
                && part.extent > 1
                && part.extent == size.div_ceil(part.stride).bound()
                && part.stride * part.extent == covered[part.dim] =>
            {
                size.div_ceil(part.stride)
            }
            _ => part.extent.into(),
        };
        let is_exact = |dim: usize| {
            layout.iter().filter(|part| part.dim == dim).map(size_of).product::<Size>()
                == definition.size(dim)
        };
        let overhanging = (0..covered.len()).filter(|dim| !is_exact(*dim));
        let in_range = overhanging.map(|dim| below(&indices[dim], definition.size(dim))).collect();
        let body = guarded(
            Expr::Load(TensorId(0), indices),
            in_range,
            Expr::constant(0.0, definition.dtype),
        );
        let shape: Vec<Size> = layout.iter().map(size_of).collect();
        let formula = Formula::new(numbered_axes(&shape), None, body);
        let packed = self.insert_shaped(
            id.0 + 1,
            source,
            "packed",
            shape.len(),
            formula,
            smallvec![source],
        )?;
        self.stages[packed.0].is_packed = true;

        let part_of = |indices: &[Expr], part: &LayoutPart| {
            let mut index = indices[part.dim].clone();
            if !matches!(index, Expr::Axis(_)) {
                index = index.cast(tune_ir::DType::I32);
            }
            if part.stride > 1 {
                index = index.binary(BinaryOp::FloorDiv, Expr::index(part.stride));
            }
            if part.stride * part.extent < covered[part.dim] {
                index = index.binary(BinaryOp::FloorMod, Expr::index(part.extent));
            }
            index
        };
        let stage = &mut self.stages[reader.0];
        let old = stage.formula().expect("a reader is computed");
        let body = old.body.rewrite(&mut |expr| match expr {
            Expr::Load(input, indices) if stage.inputs[input.0] == source => {
                Expr::Load(input, layout.iter().map(|part| part_of(&indices, part)).collect())
            }
            other => other,
        });
        let formula = Some(Formula::new(old.axes.clone(), old.reduction, body));
        stage.definition = Arc::new(Definition { formula, ..Definition::clone(&stage.definition) });
        self.redirect(reader, source, packed);
        Ok(())
    }

    fn redirect(&mut self, reader: StageKey, from: StageKey, to: StageKey) {
        self.stages[reader.0]
            .inputs
            .iter_mut()
            .filter(|input| **input == from)
            .for_each(|input| *input = to);
    }

    /// Adds a stage with the type and shape of `like`, and named after it.
    fn insert(
        &mut self,
        position: usize,
        like: StageKey,
        suffix: &str,
        formula: Formula,
        inputs: SmallVec<[StageKey; 4]>,
    ) -> Result<StageKey> {
        self.insert_shaped(position, like, suffix, self.stage(like).shape().len(), formula, inputs)
    }

    fn insert_shaped(
        &mut self,
        position: usize,
        like: StageKey,
        suffix: &str,
        rank: usize,
        formula: Formula,
        inputs: SmallVec<[StageKey; 4]>,
    ) -> Result<StageKey> {
        self.check_room_for_stages(1)?;
        let like = self.stage(like);
        let name = [like.name(), suffix].join(".");
        let definition = Definition::computed(name, like.definition.dtype, rank, formula);
        Ok(self.add_stage(position, Stage::new(Arc::new(definition), inputs, like.is_constant)))
    }

    pub(super) fn check_room_for_stages(&self, added: usize) -> Result<()> {
        ensure!(
            self.stages.len() + added - self.tensors <= self.tensors * MAX_STAGES_PER_TENSOR,
            "a schedule adds at most {MAX_STAGES_PER_TENSOR} stages for each tensor"
        );
        Ok(())
    }

    pub(super) fn add_stage(&mut self, position: usize, stage: Stage) -> StageKey {
        let key = StageKey(self.stages.len());
        self.stages.push(stage);
        self.order.insert(position, key);
        key
    }

    /// Gives a stage fresh loops and another formula.
    pub(super) fn redefine(
        &mut self,
        key: StageKey,
        name: String,
        formula: Formula,
        inputs: &[StageKey],
    ) {
        let old = self.stage(key);
        let definition =
            Arc::new(Definition::computed(name, old.definition.dtype, old.shape().len(), formula));
        let fresh = Stage::new(definition, inputs.into(), old.is_constant);
        self.stages[key.0] =
            Stage { argument: old.argument, place: old.place, scope: old.scope, ..fresh };
    }
}

pub(super) fn numbered_axes(shape: &[Size]) -> Vec<Axis> {
    let axis = |(number, size): (usize, &Size)| Axis::new(format!("ax{number}"), *size);
    shape.iter().enumerate().map(axis).collect()
}

fn below(index: &Expr, limit: impl Into<Size>) -> Expr {
    index.clone().compare(CompareOp::Lt, limit.into().expr())
}

fn guarded(value: Expr, conditions: Vec<Expr>, otherwise: Expr) -> Expr {
    match conditions.into_iter().reduce(|all, next| all & next) {
        Some(condition) => condition.select(value, otherwise),
        None => value,
    }
}

/// Each iterator of `stage` as an expression of new axes that stand for `iters`, which cover the
/// reduction, and the conditions under which no split overhangs.
fn axes_in_terms_of(stage: &Stage, iters: &[IterKey]) -> (Vec<Expr>, Vec<Expr>) {
    let mut values = vec![Expr::index(0); stage.iters.len()];
    for (axis, iter) in iters.iter().enumerate() {
        values[iter.0] = Expr::Axis(axis);
    }
    let extent = |iter: IterKey| stage.iters[iter.0].extent;
    let mut in_range = Vec::new();
    for relation in stage.relations.iter().rev() {
        match *relation {
            Relation::Split { parent, outer, inner, .. } if stage.iters[parent.0].is_reduction => {
                values[parent.0] =
                    values[outer.0].clone() * Expr::index(extent(inner)) + values[inner.0].clone();
                if extent(outer) * extent(inner) > extent(parent) {
                    in_range.push(below(&values[parent.0], extent(parent)));
                }
            }
            Relation::Fuse { outer, inner, fused } if stage.iters[fused.0].is_reduction => {
                let part = |op| values[fused.0].clone().binary(op, Expr::index(extent(inner)));
                (values[outer.0], values[inner.0]) =
                    (part(BinaryOp::FloorDiv), part(BinaryOp::FloorMod));
            }
            _ => {}
        }
    }
    (values, in_range)
}

/// How far a layout reaches in each dimension, if it holds every element exactly once.
fn covered_extents(layout: &[LayoutPart], shape: &[i64]) -> Result<Vec<i64>> {
    let mut parts: SmallVec<[LayoutPart; 8]> = layout.into();
    parts.sort_by_key(|part| (part.stride, part.extent));
    let mut covered = vec![1; shape.len()];
    let mut elements = 1i64;
    for part in parts {
        elements = elements.saturating_mul(part.extent);
        if covered.get(part.dim) != Some(&part.stride) || !(1..1 << 31).contains(&elements) {
            bail!("the layout's parts of dimension {} do not nest, or are too large", part.dim);
        }
        covered[part.dim] *= part.extent;
    }
    match (0..shape.len()).find(|dim| covered[*dim] < shape[*dim]) {
        Some(dim) => {
            bail!("the layout covers {} of {} in dimension {dim}", covered[dim], shape[dim])
        }
        None => Ok(covered),
    }
}
