//! How much of each stage is computed and read, and how often, in plain numbers.
//!
//! This is bound inference without symbols, for rules and cost models. It takes each tile to start at
//! a multiple of its length, and is a hundred times quicker than lowering's. The tests in
//! `crates/sketch/tests/regions.rs` hold it to that exact one.

use smallvec::SmallVec;

use crate::state::{
    Definition, IterKey, Place, Read, Relation, Spans, Stage, StageKey, State, Work,
};

/// A computed stage's share of the program.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// The box that one run of its loops computes.
    pub region: Spans,
    /// Every iterator's extent.
    pub iters: SmallVec<[i64; 32]>,
    /// How often its loops run, over all threads.
    pub runs: f64,
    /// By how much its tiles, and those that it is inside, overhang what there is to compute.
    pub overhang: f64,
    outer_overhang: f64,
}

/// What a stage reads of one stage that is in memory.
#[derive(Clone, Debug)]
pub struct Operand {
    pub source: StageKey,
    pub spans: Spans,
}

pub struct Geometry<'a> {
    pub state: &'a State,
    /// By [`StageKey`].
    extents: Vec<Extent>,
}

/// The product of lengths, as a float since it may be huge.
#[inline]
pub fn volume(spans: &[i64]) -> f64 {
    spans.iter().map(|span| *span as f64).product()
}

/// How many consecutive elements a box of `spans` covers in a tensor of this shape.
#[inline]
pub fn run_length(spans: &[i64], shape: &[i64]) -> f64 {
    let partial = spans.iter().zip(shape).rposition(|(span, size)| span < size);
    partial.map_or(volume(shape), |at| spans[at] as f64 * volume(&shape[at + 1..]))
}

impl<'a> Geometry<'a> {
    pub fn of(state: &'a State) -> Geometry<'a> {
        let mut geometry =
            Geometry { state, extents: vec![Extent::default(); state.order().len()] };
        for &key in state.order().iter().rev().filter(|key| state.stage(**key).is_computed()) {
            let stage = state.stage(key);
            let (region, runs, outer_overhang) = match state.host(key) {
                Some((host, outer_loops)) => {
                    let outer = geometry.extent(host);
                    let (fixed, ranging) = state.stage(host).loops.split_at(outer_loops);
                    let passes: f64 = fixed.iter().map(|iter| outer.iters[iter.0] as f64).product();
                    let spans = geometry.axis_spans(host, ranging);
                    let overhang =
                        outer.outer_overhang * geometry.overhang_of(host, passes, &spans);
                    (geometry.needed(key, host, spans), outer.runs * passes, overhang)
                }
                None => (stage.shape().into(), 1.0, 1.0),
            };
            let iters = stage.extents(&region);
            let axes = stage.formula().map_or(0, |formula| formula.axes.len());
            let visited: f64 = stage.loops.iter().map(|iter| iters[iter.0] as f64).product();
            let overhang = outer_overhang * visited / volume(&iters[..axes]);
            geometry.extents[key.0] = Extent { region, iters, runs, overhang, outer_overhang };
        }
        geometry
    }

    #[inline]
    pub fn extent(&self, key: StageKey) -> &Extent {
        &self.extents[key.0]
    }

    /// By how much `passes` boxes of `spans` overhang a stage's region.
    pub fn overhang_of(&self, key: StageKey, passes: f64, spans: &[i64]) -> f64 {
        (passes * volume(spans) / volume(&self.extent(key).iters[..spans.len()])).max(1.0)
    }

    /// How much of each axis is covered while these iterators range. They may be parts of a fused loop.
    pub fn axis_spans(&self, key: StageKey, ranging: &[IterKey]) -> Spans {
        let (stage, extents) = (self.state.stage(key), &self.extent(key).iters[..]);
        let spans = &mut SmallVec::<[i64; 32]>::from_elem(1, extents.len())[..];
        ranging.iter().for_each(|iter| spans[iter.0] = extents[iter.0]);
        for relation in stage.relations.iter().rev() {
            match *relation {
                // Ranging over tiles but not within them touches only one element of each.
                Relation::Split { parent, outer, inner, .. } => {
                    spans[parent.0] =
                        spans[outer.0].saturating_mul(spans[inner.0]).min(extents[parent.0]);
                }
                Relation::Fuse { outer, inner, fused } if spans[fused.0] > 1 => {
                    spans[inner.0] = spans[fused.0].min(extents[inner.0]);
                    spans[outer.0] = (spans[fused.0] - 1) / extents[inner.0] + 1;
                }
                Relation::Fuse { .. } => {}
            }
        }
        Spans::from_slice(&spans[..stage.formula().map_or(0, |formula| formula.axes.len())])
    }

    /// The box of `key` that is needed, through any stages between, while the axes of `host` cover
    /// `host_spans`.
    pub fn needed(&self, key: StageKey, host: StageKey, host_spans: Spans) -> Spans {
        if key == host {
            return host_spans;
        }
        let state = self.state;
        let mut pending: SmallVec<[Operand; 4]> =
            smallvec::smallvec![Operand { source: host, spans: host_spans }];
        for &reader in
            state.order()[state.position(key).0 + 1..=state.position(host).0].iter().rev()
        {
            let Some(position) = pending.iter().position(|operand| operand.source == reader) else {
                continue;
            };
            let Operand { spans, .. } = pending.swap_remove(position);
            state.add_needs(reader, spans, &mut pending);
        }
        let found = pending.into_iter().find(|operand| operand.source == key);
        found.map_or_else(|| state.stage(key).shape().into(), |operand| operand.spans)
    }

    /// What a stage reads from memory, through inlined stages, while its axes cover `spans`.
    pub fn operands(&self, key: StageKey, spans: Spans) -> SmallVec<[Operand; 4]> {
        let state = self.state;
        let mut operands = SmallVec::new();
        let touched =
            |read: &Read, spans: &[i64], input| Some(read.spans(spans, state.stage(input).shape()));
        add_reads(state.stage(key), spans, &mut operands, touched);
        loop {
            // The latest first, so that each is expanded once.
            let inlined = operands
                .iter()
                .enumerate()
                .filter(|(_, operand)| state.stage(operand.source).place == Place::Inline);
            let Some((position, _)) =
                inlined.max_by_key(|(_, operand)| state.position(operand.source))
            else {
                return operands;
            };
            let Operand { source, spans } = operands.remove(position);
            add_reads(state.stage(source), spans, &mut operands, touched);
        }
    }

    /// The operations of one evaluation of a stage's formula, with the stages inlined into it.
    pub fn work(&self, key: StageKey) -> Work {
        let mut stages: SmallVec<[StageKey; 16]> = smallvec::smallvec![key];
        let (mut total, mut next) = (Work::default(), 0);
        while let Some(&current) = stages.get(next) {
            let stage = self.state.stage(current);
            // A formula of the axes alone folds away where it is unrolled.
            if let Some(formula) = stage.formula().filter(|_| !stage.inputs.is_empty()) {
                total.arithmetic += formula.work.arithmetic;
                total.costly += formula.work.costly;
                total.guards += formula.work.guards;
            }
            for &input in
                stage.inputs.iter().filter(|input| self.state.stage(**input).place == Place::Inline)
            {
                if !stages.contains(&input) {
                    stages.push(input);
                }
            }
            next += 1;
        }
        total
    }

    /// The stage at the root whose kernel computes this one.
    pub fn root(&self, key: StageKey) -> StageKey {
        match self.state.stage(key).place {
            Place::At(host, _) => self.root(host),
            _ => key,
        }
    }

    /// The shape of the buffer that holds a stage.
    #[inline]
    pub fn stored_shape(&self, key: StageKey) -> &[i64] {
        match self.state.stage(key).place {
            Place::At(..) => &self.extent(key).region,
            _ => self.state.stage(key).shape(),
        }
    }

    /// A stage's loops of several passes, outermost first, with fused ones taken apart.
    pub fn unfused_loops(&self, key: StageKey, loops: &[IterKey]) -> SmallVec<[IterKey; 16]> {
        let mut parts: SmallVec<[IterKey; 16]> = loops.into();
        for relation in self.state.stage(key).relations.iter().rev() {
            if let Relation::Fuse { outer, inner, fused } = *relation
                && let Some(position) = parts.iter().position(|part| *part == fused)
            {
                parts[position] = inner;
                parts.insert(position, outer);
            }
        }
        parts.retain(|part| self.extent(key).iters[part.0] > 1);
        parts
    }
}

impl State {
    /// The boxes that must be computed of a stage's inputs, for it to compute a box of `spans`.
    pub fn needs(&self, reader: StageKey, spans: Spans) -> SmallVec<[Operand; 4]> {
        let mut needs = SmallVec::new();
        self.add_needs(reader, spans, &mut needs);
        needs
    }

    fn add_needs(&self, reader: StageKey, spans: Spans, needs: &mut SmallVec<[Operand; 4]>) {
        add_reads(self.stage(reader), spans, needs, |read, spans, input| {
            let Definition { formula, shape, slack, .. } = &*self.stage(input).definition;
            formula.as_ref()?;
            let mut spans = read.enclosing_spans(spans, shape);
            for ((span, slack), size) in spans.iter_mut().zip(slack).zip(shape) {
                *span = span.saturating_add(*slack).min(*size);
            }
            Some(spans)
        });
    }
}

/// Adds the `box_of` each of `reader`'s loads while its leading axes cover `spans` and the others range.
fn add_reads(
    reader: &Stage,
    mut spans: Spans,
    operands: &mut SmallVec<[Operand; 4]>,
    box_of: impl Fn(&Read, &[i64], StageKey) -> Option<Spans>,
) {
    let Some(formula) = reader.formula() else { return };
    spans.extend(formula.axes[spans.len()..].iter().map(|axis| axis.extent));
    for read in &formula.reads {
        let source = reader.inputs[read.input];
        let Some(spans) = box_of(read, &spans, source) else { continue };
        match operands.iter_mut().find(|operand| operand.source == source) {
            Some(known) => {
                known.spans.iter_mut().zip(spans).for_each(|(span, other)| *span = other.max(*span))
            }
            None => operands.push(Operand { source, spans }),
        }
    }
}
