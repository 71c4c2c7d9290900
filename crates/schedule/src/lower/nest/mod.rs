//! Builds each stage's loop nest, with its buffer, guards, accumulators and attached stages.

mod carry;

use tune_ir::{DType, ReduceOp, Size};
use tune_target::Target;

use super::bounds::{BoundLoop, Bounds, Point};
use super::loop_plan::{LoopPlan, PlannedLoop, serial};
use super::translate::{Translation, translate};
use super::{LowerError, gpu, hints, recipe};
use crate::loops::{
    Access, Buffer, BufferId, Index, Kernel, Loop, LoopKind, Memory, Program, Ranges, Stmt, Value,
    Var, index_of,
};
use crate::{Place, StageKey, State};

/// Sizes stop growing here, well past what an index can reach.
const TOO_MANY_ELEMENTS: i64 = 1 << 32;

pub(super) fn build(
    state: &State,
    bounds: &Bounds,
    target: &Target,
) -> Result<Program, LowerError> {
    let program = Program {
        symbols: state.symbols().to_vec(),
        variables: bounds.variables.clone(),
        ..Program::default()
    };
    let layouts = vec![None; state.order().len()];
    let mut builder = Builder {
        state,
        bounds,
        target,
        program,
        ranges: bounds.ranges.clone(),
        layouts,
        starts: Vec::new(),
    };
    for &key in state.order().iter().filter(|key| state.stage(**key).place != Place::Inline) {
        builder.layouts[key.0] = Some(builder.lay_out(key)?);
    }
    for &key in state.order() {
        let stage = state.stage(key);
        if stage.is_computed() && stage.place == Place::Root {
            let kernel = Kernel { body: builder.stage(key, 0)? };
            let program = &mut builder.program;
            if stage.is_prepared() { &mut program.prepare } else { &mut program.kernels }
                .push(kernel);
        }
    }
    Ok(builder.program)
}

/// Element `i` of a stage is at `offset + sum(i[d] * strides[d])`.
#[derive(Clone)]
struct Layout {
    buffer: BufferId,
    /// For a running peak, the factors by which its last rise scales the sums. They lie as it does.
    decay: Option<BufferId>,
    strides: Vec<Size>,
    offset: Index,
}

struct Builder<'a> {
    state: &'a State,
    bounds: &'a Bounds,
    target: &'a Target,
    program: Program,
    ranges: Ranges,
    /// By [`StageKey`].
    layouts: Vec<Option<Layout>>,
    /// What the online stages that have been built do before their host's loop.
    starts: Vec<Stmt>,
}

/// What a stage's innermost statement needs.
#[derive(Clone)]
struct Element {
    point: Point,
    destination: Access,
    term: Value,
    table_indices: Vec<Index>,
}

impl Builder<'_> {
    fn lay_out(&mut self, key: StageKey) -> Result<Layout, LowerError> {
        let (stage, own) = (self.state.stage(key), self.bounds.of(key));
        let memory =
            own.memory.or(stage.argument.map(Memory::Argument)).expect("an input is an argument");
        let mut strides = vec![0; stage.shape().len()];
        let (mut elements, mut offset) = (1i64, Index::default());
        for dimension in (0..strides.len()).rev() {
            if let Some(&(_, factor, remainder)) =
                stage.alignments.iter().rfind(|aligned| aligned.0 == dimension)
            {
                elements += (remainder - elements).rem_euclid(factor);
            }
            strides[dimension] = elements;
            let mut extent = stage.shape()[dimension];
            if !memory.is_global() {
                offset.add_multiple(&own.region[dimension].first, -elements);
                extent = own.region[dimension].extent;
            }
            elements = elements.saturating_mul(extent).min(TOO_MANY_ELEMENTS);
        }
        for thread in gpu::virtual_threads(self.bounds, key) {
            offset.add_multiple(&thread.var.into(), elements);
            elements = elements.saturating_mul(thread.extent).min(TOO_MANY_ELEMENTS);
        }
        if elements > i64::from(i32::MAX) {
            return Err(LowerError::Refused(format!(
                "`{}` would have over 2^31 elements",
                stage.name()
            )));
        }
        let holds_sums = stage.is_reduction() && stage.argument.is_none();
        let dtype = stage.definition.dtype;
        let dtype = if holds_sums { accumulator_type(dtype) } else { dtype };
        let buffer = Buffer::new(stage.name().to_owned(), dtype, elements, memory);
        let decay = Buffer::new(format!("{}.decay", stage.name()), dtype, elements, memory);
        let is_shared = memory == Memory::Prepared && !self.state.symbols().is_empty();
        let recipe = is_shared.then(|| recipe::of(self.state, key, &own.region, &strides));
        // An argument is dense at each run's shape. Other buffers keep the strides of their bounds.
        let (strides, varying) = match &stage.definition.varying[..] {
            sizes @ [_, ..] if stage.argument.is_some() => (
                (1..=sizes.len()).map(|inner| sizes[inner..].iter().product()).collect(),
                Some(sizes.iter().product()),
            ),
            _ => (Size::list(&strides), None),
        };
        let buffer =
            self.program.add_buffer(Buffer { staging: stage.staging, varying, recipe, ..buffer });
        let decay = self.is_peak(key).then(|| self.program.add_buffer(decay));
        Ok(Layout { buffer, decay, strides, offset })
    }

    fn layout(&self, key: StageKey) -> &Layout {
        self.layouts[key.0].as_ref().expect("only inlined stages have no layout")
    }

    fn access(&self, key: StageKey, indices: &[Index]) -> Access {
        let layout = self.layout(key);
        let mut index = layout.offset.clone();
        for (position, stride) in indices.iter().zip(&layout.strides) {
            match stride.fixed() {
                Some(stride) => index.add_multiple(position, stride),
                None => index.add_multiple(&position.times(&index_of(*stride)), 1),
            }
        }
        let dtype = self.program.buffer(layout.buffer).dtype;
        Access { buffer: layout.buffer, dtype, index: self.ranges.recombine(index) }
    }

    fn declare(&mut self, like: Var, suffix: &str, extent: i64) -> Var {
        let name = format!("{}.{suffix}", self.program.variables[like.0].name);
        self.program.declare(&name, extent);
        self.ranges.declare(extent)
    }

    fn stage(&mut self, key: StageKey, unroll_limit: i64) -> Result<Stmt, LowerError> {
        let (state, bounds, target) = (self.state, self.bounds, self.target);
        let mut declare = |like, suffix: &str, extent| self.declare(like, suffix, extent);
        let plan = LoopPlan::new(state, bounds, key, target, unroll_limit, &mut declare)?;
        let element = self.element(key, &plan)?;
        let reduction = state.stage(key).formula().and_then(|formula| formula.reduction);
        let nest = match (reduction, plan.loops.iter().position(|each| each.is_reduction)) {
            (Some(op), Some(first)) => {
                let inner = self.reduction(key, &plan, first, op, &element)?;
                self.nest(key, &plan, 0..first, &element, inner)?
            }
            _ => {
                let store = self.store(key, &plan, &element, element.term.clone());
                self.nest(key, &plan, 0..plan.loops.len(), &element, store)?
            }
        };
        let nest = self.ranges.simplify_statement(&nest);
        if state.stage(key).is_online {
            let start = self.start(key, &plan, &element);
            self.starts.push(start);
        }
        Ok(match &bounds.of(key).online {
            Some(online) => {
                // An earlier pass of the epilogue may still be reading the totals.
                let starts = self.starts.split_off(self.starts.len() - online.stages.len());
                Stmt::block([Stmt::Barrier].into_iter().chain(starts).chain([nest]))
            }
            None => nest,
        })
    }

    fn element(&mut self, key: StageKey, plan: &LoopPlan) -> Result<Element, LowerError> {
        let stage = self.state.stage(key);
        let mut point = self.bounds.point(stage, key, &|_| true);
        if let Some((wide, position, guard)) = &plan.vector_split {
            let Point { axes, spatial_guards, reduction_guards } = &mut point;
            self.ranges.replacing(*wide, position.clone(), |ranges| {
                let indices =
                    axes.iter_mut().chain(&mut *spatial_guards).chain(&mut *reduction_guards);
                indices.for_each(|index| *index = ranges.simplify_index(index));
            });
            let is_reduction = plan.loops.last().is_some_and(|lane| lane.is_reduction);
            if is_reduction { reduction_guards } else { spatial_guards }.push(guard.clone());
        }
        let Translation { value: mut term, table_indices } =
            translate(self.state, key, &point.axes, &self.ranges, &mut |read, indices| {
                let dtype = self.state.stage(read).definition.dtype;
                self.ranges.cast(dtype, Value::Load(self.access(read, &indices)))
            })?;
        if let Some(var) = plan.dot_product {
            term = hints::dot_product(&term, var, &mut point.reduction_guards, &mut self.ranges);
        }
        Ok(Element { destination: self.access(key, &point.axes), point, term, table_indices })
    }

    /// Wraps `body` in some of the stage's loops, with what is attached to them.
    fn nest(
        &mut self,
        key: StageKey,
        plan: &LoopPlan,
        positions: std::ops::Range<usize>,
        element: &Element,
        mut body: Stmt,
    ) -> Result<Stmt, LowerError> {
        for position in positions.rev() {
            let each = &plan.loops[position];
            let mut statements = self.prefetches(key, &plan.loops[..=position], &element.term);
            let mut producers = Vec::new();
            for &producer in &each.attached {
                producers.push((producer, self.stage(producer, plan.unroll_limit)?));
            }
            statements.extend(gpu::with_barriers(self.bounds, producers));
            if position == 0 {
                statements.push(self.rescale(key, plan, &plan.loops[1..], element));
            }
            body = Stmt::block(statements.into_iter().chain([body]));
            for &producer in
                each.attached.iter().rev().filter(|it| !self.state.stage(**it).is_online)
            {
                let buffers = self
                    .carried_buffers(producer)
                    .into_iter()
                    .chain([self.layout(producer).buffer]);
                body = buffers.fold(body, |body, buffer| Stmt::allocate(buffer, body));
            }
            body = each.around(body);
            if let Stmt::For(header, _) = &mut body {
                header.indexes_table = element.table_indices.iter().any(|at| at.uses(header.var));
            }
        }
        Ok(body)
    }

    /// What the innermost of `loops` prefetches in each pass.
    fn prefetches(&self, key: StageKey, loops: &[PlannedLoop], term: &Value) -> Vec<Stmt> {
        if let Some(wanted) = self.state.stage(key).prefetch
            && let Some(innermost) = loops.last().filter(|last| last.kind != LoopKind::Vector)
            && innermost.iter == Some(wanted.iter)
            && let Some(Layout { buffer, .. }) = self.layouts[wanted.source.0]
            && self.program.buffer(buffer).memory.is_global()
        {
            let outer = self.bounds.of(key).enclosing.iter().map(serial);
            let loops: Vec<_> = outer.chain(loops.iter().cloned()).collect();
            return hints::prefetch(term, buffer, &loops, wanted.distance, &self.ranges);
        }
        Vec::new()
    }

    /// Stores one element of the stage. Where several GPU threads have it, only the first does.
    fn store(&mut self, key: StageKey, plan: &LoopPlan, element: &Element, value: Value) -> Stmt {
        let Element { point, destination, .. } = element;
        let store = Stmt::Store(destination.clone(), self.ranges.cast(destination.dtype, value));
        let reduces = plan.loops.iter().any(|each| each.is_reduction);
        let guards =
            point.spatial_guards.iter().chain(point.reduction_guards.iter().filter(|_| !reduces));
        let mut guards: Vec<_> = guards.cloned().collect();
        let own = self.bounds.of(key);
        if own.memory == Some(Memory::Shared) {
            let shares = |outer: &&BoundLoop| {
                let is_own = own.loops.iter().any(|each| each.annotation == outer.annotation);
                outer.annotation.thread_axis().is_some() && !is_own
            };
            guards.extend(
                own.enclosing.iter().filter(shares).map(|outer| Index::from(outer.var).below(1)),
            );
        }
        Stmt::guarded(guards, store)
    }

    /// The loops from the first reduction loop inwards.
    fn reduction(
        &mut self,
        key: StageKey,
        plan: &LoopPlan,
        first: usize,
        op: ReduceOp,
        element: &Element,
    ) -> Result<Stmt, LowerError> {
        let crosses_threads = plan.loops.iter().any(PlannedLoop::reduces_across_threads);
        let is_in_registers = self.target.is_simt()
            && self.bounds.of(key).memory == Some(Memory::Local)
            && !crosses_threads;
        let start = plan.accumulation_start().filter(|_| !is_in_registers);
        if crosses_threads && start != Some(first) {
            let name = self.state.stage(key).name();
            let cause =
                format!("`{name}` reduces across threads, so its spatial loops must come first");
            return Err(LowerError::Refused(cause));
        }
        let is_online = self.state.stage(key).is_online;
        if is_online && (crosses_threads || start != Some(first))
            || self.bounds.of(key).online.is_some() && !is_in_registers
        {
            let name = self.state.stage(key).name();
            return Err(LowerError::Refused(format!(
                "`{name}` is part of an online softmax, so one thread must make each of its results"
            )));
        }
        let so_far = Value::Load(element.destination.clone());
        let (inner, end) = match start {
            Some(start) if start == first => {
                return self.accumulate(key, plan, start, op, element, None);
            }
            Some(start) => (self.accumulate(key, plan, start, op, element, Some(so_far))?, start),
            None => {
                let term = self.ranges.cast(so_far.dtype(), element.term.clone());
                let store =
                    self.store(key, plan, element, self.ranges.binary(op.combiner(), so_far, term));
                (merge_guards(element.point.reduction_guards.clone(), store), plan.loops.len())
            }
        };
        let clear = self.store(key, plan, element, Value::identity(op, element.destination.dtype));
        let clear = wrap(plan.loops[first..].iter().filter(|each| !each.is_reduction), clear);
        Ok(Stmt::block([clear, self.nest(key, plan, first..end, element, inner)?]))
    }

    /// The loops from `start` inwards, reducing into registers and storing once at the end.
    fn accumulate(
        &mut self,
        key: StageKey,
        plan: &LoopPlan,
        start: usize,
        op: ReduceOp,
        element: &Element,
        so_far: Option<Value>,
    ) -> Result<Stmt, LowerError> {
        let loops = &plan.loops[start..];
        let tile: Vec<_> = loops.iter().filter(|each| each.spans_accumulators()).collect();
        let (partials, spatial): (Vec<&PlannedLoop>, Vec<&PlannedLoop>) =
            tile.iter().partition(|each| each.is_reduction);
        let slot_of = |loops: &[&PlannedLoop]| {
            loops.iter().fold(Index::default(), |slot, each| slot * each.extent + &each.var.into())
        };
        let dtype = accumulator_type(element.destination.dtype);
        let name = format!("{}.acc", self.state.stage(key).name());
        let elements = tile.iter().map(|each| each.extent).product();
        let buffer =
            self.program.add_buffer(Buffer::new(name, dtype, elements, Memory::Accumulator));
        let accumulator = Access { buffer, dtype, index: slot_of(&tile) };
        let identity = Value::identity(op, dtype);
        let so_far = so_far.map(|value| self.ranges.cast(dtype, value));
        let exists = &element.point.spatial_guards;
        let update = self.update(op, &accumulator, element, partials.last().map(|lane| lane.var));

        let (initial, total) = match partials.last() {
            None => (so_far.unwrap_or(identity), Value::Load(accumulator.clone())),
            Some(lane) => {
                let count: i64 = partials.iter().map(|each| each.extent).product();
                let first = Access { index: slot_of(&spatial) * count, ..accumulator };
                let total = Value::Horizontal {
                    op,
                    first,
                    lanes: lane.extent,
                    vectors: count / lane.extent,
                };
                (
                    identity,
                    so_far.into_iter().fold(total, |a, b| self.ranges.binary(op.combiner(), a, b)),
                )
            }
        };
        let initial = Stmt::guarded(exists.clone(), Stmt::Store(accumulator.clone(), initial));
        let mut finish = match self.state.stage(key).is_online {
            true => self.carry(key, plan, element, total),
            false => vec![self.store(key, plan, element, total)],
        };
        if let Some(threads) = loops.iter().find(|each| each.reduces_across_threads()) {
            if self.bounds.of(key).memory != Some(Memory::Local) {
                let first = Loop::new(self.declare(threads.var, "first", 1), threads.kind, 1);
                finish = vec![first.around(Stmt::block(finish))];
            }
            finish = vec![Stmt::block([Stmt::AllReduce(op, accumulator), Stmt::block(finish)])];
        }
        let body = [
            wrap(tile.iter().copied(), initial),
            self.nest(key, plan, start..plan.loops.len(), element, update)?,
            Stmt::block(finish.into_iter().map(|each| wrap(spatial.iter().copied(), each))),
        ];
        Ok(Stmt::allocate(buffer, Stmt::block(body)))
    }

    /// Adds one term to its accumulator. A `lane` past the end of the reduction still joins the
    /// final sum, so it adds the identity.
    fn update(
        &self,
        op: ReduceOp,
        accumulator: &Access,
        element: &Element,
        lane: Option<Var>,
    ) -> Stmt {
        let mut term = self.ranges.cast(accumulator.dtype, element.term.clone());
        let mut guards = element.point.spatial_guards.clone();
        for guard in element.point.reduction_guards.iter().cloned() {
            if lane.is_some_and(|lane| guard.uses(lane)) {
                let identity = Value::identity(op, accumulator.dtype);
                term = Value::Select(Value::Test(guard).into(), term.into(), identity.into());
            } else {
                guards.push(guard);
            }
        }
        let sum = self.ranges.binary(op.combiner(), Value::Load(accumulator.clone()), term);
        Stmt::guarded(guards, Stmt::Store(accumulator.clone(), sum))
    }
}

/// Half precision would lose the small terms of a long sum.
fn accumulator_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

fn wrap<'a>(loops: impl DoubleEndedIterator<Item = &'a PlannedLoop>, body: Stmt) -> Stmt {
    loops.rfold(body, |body, each| each.around(body))
}

/// Adds guards to a store that may already have some.
fn merge_guards(mut guards: Vec<Index>, store: Stmt) -> Stmt {
    match store {
        Stmt::If { conditions, then, .. } => {
            guards.extend(conditions);
            Stmt::guarded(guards, *then)
        }
        other => Stmt::guarded(guards, other),
    }
}
