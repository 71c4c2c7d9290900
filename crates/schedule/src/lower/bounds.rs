//! Bound inference: which part of each stage is computed, and by what loops.
//!
//! Readers come first. Loops at or outside a stage's attachment stand still and the others range,
//! and the stage computes a box around what is read meanwhile.

use std::collections::BTreeSet;

use tune_ir::{Axis, Symbol};

use super::online::Online;
use super::region::Span;
use super::translate::translate;
use super::{LowerError, gpu, passes};
use crate::loops::{Access, BufferId, Index, Memory, Ranges, Value, Var, Variable, index_of};
use crate::{Annotation, Factor, IterKey, Place, Relation, Stage, StageKey, State};

#[derive(Clone, Copy, Debug)]
pub(super) struct BoundLoop {
    pub stage: StageKey,
    pub iter: IterKey,
    pub var: Var,
    pub extent: i64,
    pub annotation: Annotation,
    pub is_reduction: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct StageBounds {
    /// The loops that the stage is computed in, outermost first.
    pub enclosing: Vec<BoundLoop>,
    pub loops: Vec<BoundLoop>,
    pub region: Vec<Span>,
    /// Absent for an input or an inlined stage.
    pub memory: Option<Memory>,
    /// The computed stages that read it, directly or through inlined ones.
    pub readers: Vec<StageKey>,
    /// The online softmax that runs in its first loop.
    pub online: Option<Online>,
    /// The terms that one pass of an online stage covers.
    window: Option<Span>,
    /// Every iterator's extent and variable, by [`IterKey`].
    iters: Vec<(i64, Var)>,
}

/// A stage's axes in terms of its loops.
#[derive(Clone)]
pub(super) struct Point {
    pub axes: Vec<Index>,
    /// Whether the element exists and is visited for the first time.
    pub spatial_guards: Vec<Index>,
    /// Whether the term belongs to the reduction.
    pub reduction_guards: Vec<Index>,
}

pub(super) struct Bounds {
    stages: Vec<StageBounds>,
    pub variables: Vec<Variable>,
    pub ranges: Ranges,
    pub is_on_gpu: bool,
}

impl Bounds {
    pub fn infer(state: &State, is_on_gpu: bool) -> Result<Bounds, LowerError> {
        let stages = vec![StageBounds::default(); state.order().len()];
        let variable = |it: &Symbol| Variable {
            name: it.name.to_owned(),
            extent: it.high + 1,
            digits: Vec::new(),
        };
        let variables: Vec<Variable> = state.symbols().iter().map(variable).collect();
        let ranges =
            Ranges::new(variables.iter().map(|it| it.extent)).with_symbols(state.symbols());
        let mut bounds = Bounds { stages, variables, ranges, is_on_gpu };
        for &key in state.order().iter().rev() {
            let stage = state.stage(key);
            let readers = state.readers(key).flat_map(|reader| match state.stage(reader).place {
                Place::Inline => bounds.of(reader).readers.clone(),
                _ => vec![reader],
            });
            bounds.stages[key.0].readers = readers.collect::<BTreeSet<_>>().into_iter().collect();
            if stage.is_computed() {
                bounds.place(state, key)?;
                bounds.stages[key.0].region = bounds.region(state, key)?;
                bounds.declare_loops(stage, key);
                bounds.stages[key.0].online = Online::of(state, &bounds, key)?;
            }
        }
        Ok(bounds)
    }

    pub fn of(&self, key: StageKey) -> &StageBounds {
        &self.stages[key.0]
    }

    fn place(&mut self, state: &State, key: StageKey) -> Result<(), LowerError> {
        let stage = state.stage(key);
        let Place::At(host, iter) = stage.place else {
            let other = if stage.is_prepared() { Memory::Prepared } else { Memory::Intermediate };
            self.stages[key.0].memory = Some(stage.argument.map_or(other, Memory::Argument));
            return Ok(());
        };
        let online = self.of(host).online.as_ref().filter(|_| stage.is_online);
        // An online stage outlives the loop, as its host's sums do.
        let epilogue = online.and(state.host(host)).map(|(epilogue, _)| epilogue);
        let window = online.map(|online| online.window.clone());
        let is_inside = |reader: StageKey| {
            let is_attachment = |outer: &BoundLoop| (outer.stage, outer.iter) == (host, iter);
            reader == host
                || Some(reader) == epilogue
                || self.of(reader).enclosing.iter().any(is_attachment)
        };
        if let Some(outside) = self.of(key).readers.iter().find(|reader| !is_inside(**reader)) {
            let (name, host, reader) =
                (stage.name(), state.stage(host).name(), state.stage(*outside).name());
            return Err(LowerError::Refused(format!(
                "`{name}` is computed in a loop of `{host}`, but `{reader}` reads it outside that loop"
            )));
        }
        let depth = state.stage(host).position(iter).0;
        let enclosing = [&self.of(host).enclosing[..], &self.of(host).loops[..=depth]].concat();
        let memory =
            if self.is_on_gpu { gpu::memory_of(stage, &enclosing)? } else { Memory::Local };
        (self.stages[key.0].enclosing, self.stages[key.0].memory) = (enclosing, Some(memory));
        self.stages[key.0].window = window;
        Ok(())
    }

    fn region(&self, state: &State, key: StageKey) -> Result<Vec<Span>, LowerError> {
        let (stage, own) = (state.stage(key), self.of(key));
        if stage.is_output() || (stage.is_packed && stage.place == Place::Root) {
            return Ok(stage.shape().iter().map(|size| Span::whole(*size)).collect());
        }
        let spans_threads = own.memory == Some(Memory::Shared);
        let still =
            own.enclosing.iter().filter(|outer| !(spans_threads && gpu::is_within_block(outer)));
        // A root stage may be prepared, before any size is known.
        let symbols = self.ranges.symbols().filter(|_| stage.place != Place::Root);
        let fixed: Vec<Var> = still.map(|outer| outer.var).chain(symbols).collect();
        let is_fixed = |var: Var| fixed.contains(&var);

        let mut reads = BTreeSet::new();
        for &reader in &own.readers {
            let axes = self.point(state.stage(reader), reader, &is_fixed).axes;
            let mut loads = 0;
            translate(state, reader, &axes, &self.ranges, &mut |read, indices| {
                if read == key {
                    reads.insert(indices);
                }
                // Only the indices matter, but two loads must not pass for one.
                loads += 1;
                let dtype = state.stage(read).definition.dtype;
                Value::Load(Access { buffer: BufferId(read.0), dtype, index: loads.into() })
            })?;
        }
        let span = |(dimension, size): (usize, &i64)| {
            let spans =
                reads.iter().map(|read| Span::of(&read[dimension], &is_fixed, &self.ranges));
            spans
                .reduce(|a, b| a.union(&b, &self.ranges))
                .map_or(Span::whole(1), |span| span.within(*size))
        };
        Ok(stage.shape().iter().enumerate().map(span).collect())
    }

    fn declare_loops(&mut self, stage: &Stage, key: StageKey) {
        let spans = self.of(key).region.iter().chain(&self.of(key).window);
        let lengths: Vec<i64> = spans.map(|span| span.extent).collect();
        let extents = stage.extents(&lengths);
        let mut digits = match self.ranges.symbols().next() {
            Some(_) => {
                let spans: Vec<Span> =
                    self.of(key).region.iter().chain(&self.of(key).window).cloned().collect();
                passes::digits(stage, &spans, &extents, self.is_on_gpu)
            }
            None => Vec::new(),
        }
        .into_iter();
        let declare = |(extent, name): (i64, String)| {
            self.variables.push(Variable {
                name,
                extent,
                digits: digits.next().unwrap_or_default(),
            });
            (extent, self.ranges.declare(extent))
        };
        let iters: Vec<_> = extents.into_iter().zip(iter_names(stage)).map(declare).collect();
        let bound = |&iter: &IterKey| {
            let ((extent, var), known) = (iters[iter.0], stage.iters[iter.0]);
            BoundLoop {
                stage: key,
                iter,
                var,
                extent,
                annotation: known.annotation,
                is_reduction: known.is_reduction,
            }
        };
        self.stages[key.0].loops = stage.loops.iter().map(bound).collect();
        self.stages[key.0].iters = iters;
    }

    /// Follows the splits and fusions back from the loops to the axes.
    ///
    /// An iterator none of whose loops `is_fixed` stands for itself, so that overhanging tiles do
    /// not widen what it reaches.
    pub fn point(&self, stage: &Stage, key: StageKey, is_fixed: &dyn Fn(Var) -> bool) -> Point {
        let own = self.of(key);
        let extent = |iter: IterKey| own.iters[iter.0].0;
        let itself =
            |&(extent, var): &(i64, Var)| if extent == 1 { 0.into() } else { Index::from(var) };
        let mut values: Vec<Index> = own.iters.iter().map(itself).collect();
        let mut is_whole: Vec<bool> =
            own.iters.iter().map(|(extent, var)| *extent == 1 || !is_fixed(*var)).collect();
        let (mut spatial_guards, mut reduction_guards) = (Vec::new(), Vec::new());
        let is_open = open_ended(stage, own);
        for relation in stage.relations.iter().rev() {
            match *relation {
                Relation::Split { parent, outer, inner, .. } => {
                    is_whole[parent.0] = is_whole[outer.0] && is_whole[inner.0];
                    let value = values[outer.0].clone() * extent(inner) + &values[inner.0];
                    if extent(outer) * extent(inner) > extent(parent) && !is_open.contains(&parent)
                    {
                        let is_reduction = stage.iters[parent.0].is_reduction;
                        let guards =
                            if is_reduction { &mut reduction_guards } else { &mut spatial_guards };
                        guards.push(value.below(extent(parent)));
                    }
                    if !is_whole[parent.0] || is_fixed(own.iters[parent.0].1) {
                        values[parent.0] = value;
                    }
                }
                Relation::Fuse { outer, inner, fused } => {
                    (is_whole[outer.0], is_whole[inner.0]) = (is_whole[fused.0], is_whole[fused.0]);
                    if !is_whole[fused.0] || is_fixed(own.iters[fused.0].1) {
                        values[outer.0] = self.ranges.div(&values[fused.0], extent(inner));
                        values[inner.0] = self.ranges.modulo(&values[fused.0], extent(inner));
                    }
                }
            }
        }
        values.truncate(stage.formula().map_or(0, |formula| formula.axes.len()));
        let axes = stage.formula().map_or(&[][..], |formula| &formula.axes);
        for ((axis, span), Axis { extent: size, varying, .. }) in
            values.iter_mut().zip(&own.region).zip(axes)
        {
            axis.add_multiple(&span.first, 1);
            let reach = self.ranges.bounds(&span.first);
            spatial_guards.extend((reach.low < 0).then(|| axis.clone()));
            spatial_guards.extend(
                (reach.high + span.extent > *size && varying.is_none()).then(|| axis.below(*size)),
            );
        }
        if let Some((axis, window)) = values.last_mut().zip(own.window.as_ref()) {
            axis.add_multiple(&window.first, 1);
            let terms = stage.iters[own.region.len()].extent;
            let overhangs = self.ranges.bounds(&window.first).high + window.extent > terms;
            reduction_guards.extend(overhangs.then(|| axis.below(terms)));
        }
        for (position, (value, axis)) in values.iter().zip(axes).enumerate() {
            let guards = if position < own.region.len() {
                &mut spatial_guards
            } else {
                &mut reduction_guards
            };
            guards.extend(axis.varying.map(|size| index_of(size - 1) - value));
        }
        Point { axes: values, spatial_guards, reduction_guards }
    }
}

/// The iterators that reach to the bound of an axis that varies. The guard of that axis also covers
/// the tiles that overhang them.
fn open_ended(stage: &Stage, own: &StageBounds) -> Vec<IterKey> {
    let axes = stage.formula().into_iter().flat_map(|formula| formula.axes.iter().enumerate());
    let is_whole = |position: usize, extent| {
        own.iters[position].0 == extent
            && own.region.get(position).is_none_or(|span| *span == Span::whole(extent))
    };
    let mut open: Vec<IterKey> = axes
        .filter(|(position, axis)| {
            axis.varying.is_some() && own.window.is_none() && is_whole(*position, axis.extent)
        })
        .map(|(position, _)| IterKey(position))
        .collect();
    for relation in &stage.relations {
        if let Relation::Split { parent, outer, factor: Factor::Inner(_), .. } = *relation
            && open.contains(&parent)
        {
            open.push(outer);
        }
    }
    open
}

/// Names such as `k.0` and `i.0@j.0`, as Ansor prints them.
fn iter_names(stage: &Stage) -> Vec<String> {
    const MAX_FUSED_NAME: usize = 48;
    let axes = stage.formula().into_iter().flat_map(|formula| &formula.axes);
    let mut stems: Vec<String> = axes.map(|axis| axis.name.clone()).collect();
    stems.resize(stage.iters.len(), "unit".to_owned());
    let mut parents = vec![None; stage.iters.len()];
    for relation in &stage.relations {
        if let Relation::Split { parent, outer, inner, .. } = *relation {
            (parents[outer.0], parents[inner.0]) = (Some((parent, 0)), Some((parent, 1)));
        }
    }
    // The unsplit parts of one axis are numbered from the outermost.
    let lineage = |mut iter: IterKey| {
        let mut sides = Vec::new();
        while let Some((parent, side)) = parents[iter.0] {
            sides.insert(0, side);
            iter = parent;
        }
        (iter, sides)
    };
    let is_split = |iter: &IterKey| parents.iter().flatten().any(|(parent, _)| parent == iter);
    let parts: Vec<_> =
        (0..stems.len()).map(IterKey).filter(|iter| !is_split(iter)).map(lineage).collect();
    let name = |stems: &[String], iter: IterKey| match lineage(iter) {
        (root, sides) if sides.is_empty() => stems[root.0].clone(),
        (root, sides) => {
            let earlier = parts.iter().filter(|(other, path)| *other == root && *path < sides);
            format!("{}.{}", stems[root.0], earlier.count())
        }
    };
    for relation in &stage.relations {
        if let Relation::Fuse { outer, inner, fused } = *relation {
            let joined = format!("{}@{}", name(&stems, outer), name(&stems, inner));
            stems[fused.0] =
                if joined.len() <= MAX_FUSED_NAME { joined } else { "fused".to_owned() };
        }
    }
    (0..stems.len()).map(|iter| name(&stems, IterKey(iter))).collect()
}
