//! The first pass: rounds activations and weights to the types that were asked for, and widens them again.

use std::collections::{BTreeMap, BTreeSet};

use tune_ir::{Array, DType, Expr, ReduceOp, TensorId};

use super::coded::real;
use super::contraction::Contraction;
use super::rebuild::{Rebuilder, with_loads};
use super::sites::{Site, Sites, origin};
use super::types::{Mix, Precision, Types};
use super::weights::{Rows, converted, data_behind};
use crate::dag::{Dag, Role};
use crate::lower::Model;
use crate::rewrite::loads;
use crate::{Result, Scalar};

/// Up to this many uses of each weight, some target takes longer to read it than to multiply by it.
const MOST_USES_IF_BOUND_BY_WEIGHTS: i64 = 128;
/// This many 4-bit weights share a scale.
const BLOCK: i64 = 32;
/// A smaller table of embeddings is not worth narrowing.
const MIN_TABLE_ELEMENTS: i64 = 1 << 16;

struct Rounding<'a> {
    nodes: Rebuilder<'a>,
    /// The new node that the readers of each old one load.
    read_as: Vec<TensorId>,
    /// Weights that several sums load in one way, as the steps of a recurrence do, are narrowed once.
    weights: BTreeMap<TensorId, Vec<NarrowWeights>>,
}

struct NarrowWeights {
    dtype: DType,
    indices: Vec<Expr>,
    extents: Vec<i64>,
    load: Expr,
}

/// `None` if nothing is to be rounded.
pub(super) fn round(model: &Model, sites: &Sites, mix: &Mix) -> Result<Option<Model>> {
    let dag = &model.dag;
    let is_own = mix.groups.is_empty() && mix.all == Types::default();
    if is_own && sites.activations.values().all(|activation| activation.is_single) {
        return Ok(None);
    }
    let mut pass =
        Rounding { nodes: Rebuilder::new(dag), read_as: Vec::new(), weights: BTreeMap::new() };
    let (tables, mut ranges) = (tables(model, mix), mix.ranges.iter());
    // The same as `read_as`, for the readers that lead to no sum.
    let mut bypassed = Vec::new();
    for node in (0..dag.tensors.len()).map(TensorId) {
        let narrowed = sites.sums.get(&node).map(|site| pass.sum(site, mix)).transpose()?.flatten();
        let origin = origin(dag, node);
        let feeds_sum = sites.sums.contains_key(&node)
            || origin != node && sites.activations.contains_key(&origin);
        let sources = if feeds_sum { &pass.read_as } else { &bypassed };
        let own = narrowed.unwrap_or_else(|| pass.nodes.copy(|_, body| reading(body, sources)));
        let read_as = match (sites.activations.get(&node), tables.get(&node)) {
            (Some(activation), _) => {
                let own_type = (!activation.is_single).then_some(Precision::Float16);
                match (mix.of_group(activation.group).products.or(own_type), ranges.next()) {
                    (Some(Precision::Int8), Some(range)) if activation.meets_weights => {
                        pass.through_bytes(own, *range)
                    }
                    (Some(half), _) if half.dtype().is_half() => {
                        pass.through_half(own, half.dtype())
                    }
                    _ => own,
                }
            }
            (_, Some(dtype)) => {
                pass.narrow_table(&data_behind(dag, node, &[])?.0, *dtype).unwrap_or(own)
            }
            _ => own,
        };
        bypassed.push(if read_as != own && is_normalised(dag, node) { own } else { read_as });
        pass.read_as.push(read_as);
        pass.nodes.moved.push(own);
    }
    let is_changed = pass.nodes.new.tensors.len() > dag.tensors.len();
    Ok(is_changed.then(|| pass.nodes.finish(model)))
}

/// Whether statistics of rows have gone into it since the last sum of products. That is a
/// transformer's residual stream, whose roundings would add up over all its layers.
fn is_normalised(dag: &Dag, node: TensorId) -> bool {
    const MAX_DEPTH: usize = 6;
    let mut level = vec![node];
    for _ in 0..MAX_DEPTH {
        level.retain(|it| dag.note(*it).role == Role::Map && !dag.note(*it).is_constant);
        level = BTreeSet::from_iter(level.iter().flat_map(|it| dag.operands(*it)))
            .into_iter()
            .collect();
        if level.iter().any(|it| dag.note(*it).role == Role::Rows && !dag.note(*it).is_constant) {
            return true;
        }
    }
    false
}

fn reading(expr: &Expr, nodes: &[TensorId]) -> Expr {
    with_loads(expr, |read, indices| Expr::Load(nodes[read.0], indices))
}

/// The large float32 tables that are read at indices from data, if halves were asked for. Where
/// sizes vary, integer weights make them bytes; tasks of fixed sizes stay as released logs know them.
fn tables(model: &Model, mix: &Mix) -> BTreeMap<TensorId, DType> {
    let mut asked = [mix.all.products.map(Precision::dtype), mix.all.weights.map(|it| it.dtype())]
        .into_iter()
        .flatten();
    let bytes = mix.all.weights.filter(|_| !model.symbols.is_empty()).map(|_| DType::I8);
    let Some(dtype) =
        asked.find(|dtype| dtype.is_half()).or(bytes).filter(|_| mix.groups.is_empty())
    else {
        return BTreeMap::new();
    };
    let is_table = |(read, indices): &(TensorId, &[Expr])| {
        let (tensor, has_data) = (&model.dag.tensors[read.0], model.dag.note(*read).data.is_some());
        has_data
            && tensor.dtype == DType::F32
            && tensor.elements() >= MIN_TABLE_ELEMENTS
            && indices.iter().any(Expr::reads_tensor)
    };
    model
        .dag
        .tensors
        .iter()
        .flat_map(loads)
        .filter(is_table)
        .map(|(read, _)| (read, dtype))
        .collect()
}

impl Rounding<'_> {
    fn elementwise(&mut self, node: TensorId, formula: impl FnOnce(Scalar) -> Scalar) -> TensorId {
        let tensor = &self.nodes.new.tensors[node.0];
        let (shape, element) =
            (tensor.sizes(), Scalar { expr: self.nodes.element(node), dtype: tensor.dtype });
        self.nodes.map(&shape, &formula(element).expr)
    }

    fn widened(&mut self, node: TensorId) -> TensorId {
        self.elementwise(node, |x| x.cast(DType::F32))
    }

    /// Integers get a scale for each row.
    fn narrow_table(&mut self, array: &Array, dtype: DType) -> Option<TensorId> {
        if dtype.is_half() {
            let narrow = self.nodes.table(converted(array, dtype));
            return Some(self.widened(narrow));
        }
        let axes: Vec<Expr> = (0..array.shape.len()).map(Expr::Axis).collect();
        self.dequantized(Rows::gather(array, &axes, &array.shape), dtype, axes.len() - 1)
    }

    fn dequantized(&mut self, rows: Rows, dtype: DType, scaled: usize) -> Option<TensorId> {
        let (integers, scales) = rows.quantized(dtype, scaled)?;
        let [integers, scales] = [integers, scales].map(|array| self.nodes.table(array));
        let scale = Scalar { expr: self.nodes.element(scales), dtype: DType::F32 };
        Some(self.elementwise(integers, |x| x.cast(DType::F32) * scale))
    }

    fn through_half(&mut self, node: TensorId, dtype: DType) -> TensorId {
        // A float16 input has only just been widened.
        if let Some(Expr::Cast(_, half)) = self.nodes.new.tensors[node.0]
            .compute()
            .filter(|it| it.reduction.is_none())
            .map(|it| &it.body)
            && matches!(**half, Expr::Load(read, _) if self.nodes.new.tensors[read.0].dtype == dtype)
        {
            return node;
        }
        let narrow = self.elementwise(node, |x| x.cast(dtype));
        self.widened(narrow)
    }

    /// The range is stretched to hold zero, which padding needs to be exact.
    fn through_bytes(&mut self, node: TensorId, [low, high]: [f32; 2]) -> TensorId {
        let (low, high) = (low.min(0.0), high.max(0.0));
        let scale = Some((high - low) / 255.0).filter(|scale| scale.is_normal()).unwrap_or(1.0);
        let zero = Scalar {
            expr: Expr::constant((-low / scale).round().into(), DType::U8),
            dtype: DType::U8,
        };
        let scale = Scalar { expr: real(scale.into()), dtype: DType::F32 };
        let bytes = self.elementwise(node, |x| (x / &scale).quantized(&zero, DType::U8));
        self.elementwise(bytes, |x| x.dequantized(&scale, &zero))
    }

    /// The current sum with narrow weights, unless it is to keep those that it has.
    fn sum(&mut self, site: &Site, mix: &Mix) -> Result<Option<TensorId>> {
        let (types, old) = (mix.of_group(site.group), self.nodes.old);
        let is_bound = site.contraction.uses_of(1) <= MOST_USES_IF_BOUND_BY_WEIGHTS
            && !site.contraction.is_depthwise();
        let stored = types.weights.filter(|_| is_bound).map(|it| it.dtype());
        let products = types.products.filter(|it| *it != Precision::Int8 || !mix.ranges.is_empty());
        let is_worth_it = |dtype: &DType| {
            if site.contraction.is_depthwise() { dtype.is_byte() } else { *dtype != DType::F32 }
        };
        let dtype = stored.or(products.map(Precision::dtype)).filter(is_worth_it);
        let Some(dtype) = dtype.filter(|_| old.note(site.contraction.operands[1].0).is_constant)
        else {
            return Ok(None);
        };

        let contraction =
            if dtype.is_packed() { in_blocks(&site.contraction) } else { site.contraction.clone() };
        let Some(weights) = self.narrow_weights(&contraction, dtype)? else { return Ok(None) };
        let (activation, indices) = &contraction.operands[0];
        let product = Expr::Load(self.read_as[activation.0], indices.clone()) * weights;
        let sum = self.nodes.reduce(
            &self.nodes.shape(),
            Some(ReduceOp::Sum),
            contraction.reduced(),
            Role::Anchor,
            &product,
        );
        if stored.is_none() && dtype.is_half() {
            self.nodes.keep_variants(sum);
        }
        Ok(Some(sum))
    }

    fn narrow_weights(&mut self, contraction: &Contraction, dtype: DType) -> Result<Option<Expr>> {
        let ((node, indices), extents) = (&contraction.operands[1], &contraction.extents);
        let mut known = self.weights.get(node).into_iter().flatten();
        if let Some(same) =
            known.find(|it| (it.dtype, &it.indices, &it.extents) == (dtype, indices, extents))
        {
            return Ok(Some(same.load.clone()));
        }
        let (array, at) = data_behind(self.nodes.old, *node, indices)?;
        let load = if dtype.is_half() {
            let narrow = self.nodes.table(converted(&array, dtype));
            Expr::Load(self.widened(narrow), at)
        } else {
            let rows = Rows::gather(&array, &at, extents);
            let channels =
                rows.position.iter().filter(|axis| !contraction.varies_in_sum(axis)).count();
            let is_blocked = dtype.is_packed()
                && rows.shape.last() == Some(&BLOCK)
                && channels < rows.shape.len();
            let (scaled, position) =
                (if is_blocked { rows.shape.len() - 1 } else { channels }, rows.position.clone());
            let Some(weights) = self.dequantized(rows, dtype, scaled) else { return Ok(None) };
            Expr::Load(weights, position)
        };
        let narrowed = NarrowWeights {
            dtype,
            indices: indices.clone(),
            extents: extents.clone(),
            load: load.clone(),
        };
        self.weights.entry(*node).or_default().push(narrowed);
        Ok(Some(load))
    }
}

/// The same sum with its last axis cut into blocks, if they divide it.
fn in_blocks(contraction: &Contraction) -> Contraction {
    let mut blocked = contraction.clone();
    let last = blocked.extents.len() - 1;
    if blocked.extents[last] > BLOCK
        && blocked.sizes[last].fixed().is_some_and(|it| it % BLOCK == 0)
    {
        blocked.sizes.splice(last.., [blocked.sizes[last] / BLOCK, BLOCK.into()]);
        blocked.extents[last] /= BLOCK;
        blocked.extents.push(BLOCK);
        let mut values: Vec<Expr> = (0..last).map(Expr::Axis).collect();
        values.push(Expr::Axis(last) * Expr::index(BLOCK) + Expr::Axis(last + 1));
        for index in blocked.operands.iter_mut().flat_map(|(_, indices)| indices) {
            *index = index.substituted(&values);
        }
    }
    blocked
}
