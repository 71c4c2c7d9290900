//! What rules learn from a task's expressions: what to inline, what to unroll, what fuses.

use smallvec::SmallVec;
use tune_ir::{BinaryOp, Expr};
use tune_schedule::{Place, Spans, StageKey, State, Step};

/// Inlining stops where one formula would grow past this many nodes.
const MAX_INLINED_NODES: usize = 1500;
/// It also stops where the copies of one load's divided indices would have this many.
const MAX_COPIED_INDEX_NODES: usize = 500;

/// Enough for the two 8 x 8 matrices of Winograd's F(6, 3).
const MAX_TRANSFORM_STATEMENTS: i64 = 64 * 64;

/// In operations: a select on the axes, which mostly folds away, and storing and loading a value.
const GUARD_COST: f64 = 0.01;
const STORING_COST: f64 = 2.0;
/// A stage is never inlined if that repeats more operations for each of its elements.
const MAX_WASTE: f64 = 64.0;
/// The prior of inlining a stage that only selects, as padding does.
const PADDING_PRIOR: f32 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inlining {
    Never,
    Always,
    /// Inlining repeats work. It is still the better choice with about this probability.
    Optional(f32),
}

/// Facts about the task's own tensors, by [`StageKey`].
#[derive(Clone, Debug)]
pub(crate) struct Structure {
    /// The stages that are read at indices too large to be put into their own.
    tangled: Vec<StageKey>,
    inlining: Vec<Inlining>,
    granules: Vec<Spans>,
}

impl Structure {
    /// With `stores_views`, a transposed or sliced constant is copied ahead of time in the order of
    /// its view. Rules that pack every constant themselves have no need of that.
    pub fn of(state: &State, stores_views: bool) -> Structure {
        let (inlining, tangled) = inlining(state, stores_views);
        let mut granules: Vec<Spans> = Vec::new();
        for &key in state.order() {
            granules.push(granules_of(state, key, &inlining, &granules));
        }
        Structure { tangled, inlining, granules }
    }

    pub fn is_tangled(&self, key: StageKey) -> bool {
        self.tangled.contains(&key)
    }

    pub fn tensors(&self) -> usize {
        self.inlining.len()
    }

    pub fn inlining(&self, key: StageKey) -> Inlining {
        self.inlining.get(key.0).copied().unwrap_or(Inlining::Never)
    }

    /// For each axis, how many consecutive values to unroll so that the constant matrices of this
    /// stage and of those just before it fold away. Empty if there are none.
    pub fn granules(&self, key: StageKey) -> &[i64] {
        self.granules.get(key.0).map_or(&[], |granules| granules)
    }

    pub fn inline_the_certain(&self, state: &mut State) {
        for key in (0..self.tensors())
            .rev()
            .map(StageKey)
            .filter(|key| self.inlining(*key) == Inlining::Always)
        {
            state
                .apply(Step::Inline { stage: state.position(key) })
                .expect("an elementwise intermediate inlines");
        }
    }
}

fn inlining(state: &State, stores_views: bool) -> (Vec<Inlining>, Vec<StageKey>) {
    let mut tangled = Vec::new();
    let count = state.order().len();
    let mut inlining = vec![Inlining::Never; count];
    let (mut sizes, mut axis_uses) = (vec![0; count], vec![0; count]);
    for &key in state.order() {
        let stage = state.stage(key);
        let Some(formula) = stage.formula() else { continue };
        let (mut size, mut uses) = (0, axes_in(&formula.body));
        formula.body.visit(&mut |expr| {
            size += 1;
            let Expr::Load(input, indices) = expr else { return };
            // Inlining puts an index in each place where the input uses an axis. Sums collapse
            // there, but divisions do not, so a chain of views would grow exponentially.
            let input = stage.inputs[input.0].0;
            let divided = || indices.iter().filter(|index| divides(index));
            let copies = axis_uses[input] / indices.len().max(1);
            let growth = copies * divided().map(Expr::size).sum::<usize>();
            if growth > MAX_COPIED_INDEX_NODES {
                (inlining[input], sizes[input], axis_uses[input]) = (Inlining::Never, 0, 0);
                tangled.push(StageKey(input));
                return;
            }
            size += sizes[input] + growth;
            uses += copies
                * (indices.len() - divided().count() + divided().map(axes_in).sum::<usize>());
        });
        if size <= MAX_INLINED_NODES && formula.reduction.is_none() && !stage.is_output() {
            (inlining[key.0], sizes[key.0], axis_uses[key.0]) = (Inlining::Always, size, uses);
        }
    }

    // How often each stage would be evaluated for each stage that has loops. Paths that meet in
    // one formula count once, since equal subexpressions are computed once.
    let mut uses: Vec<SmallVec<[(StageKey, f64); 2]>> = vec![SmallVec::new(); count];
    for &key in state.order().iter().rev() {
        let stage = state.stage(key);
        let Some(formula) = stage.formula() else { continue };
        if inlining[key.0] != Inlining::Never {
            inlining[key.0] = worth_of_inlining(state, key, &uses[key.0], stores_views);
        }
        let own = match inlining[key.0] {
            Inlining::Always => uses[key.0].clone(),
            _ => smallvec::smallvec![(key, formula.iterations())],
        };
        for (position, input) in stage.inputs.iter().enumerate() {
            let reads = formula.reads.iter().filter(|read| read.input == position).count() as f64;
            for &(user, evaluations) in &own {
                match uses[input.0].iter_mut().find(|(known, _)| *known == user) {
                    Some((_, most)) => *most = most.max(evaluations * reads),
                    None => uses[input.0].push((user, evaluations * reads)),
                }
            }
        }
    }
    (inlining, tangled)
}

fn axes_in(expr: &Expr) -> usize {
    usize::from(matches!(expr, Expr::Axis(_))) + expr.children().map(axes_in).sum::<usize>()
}

/// Whether an index is more than a sum of multiples of axes.
fn divides(index: &Expr) -> bool {
    match index {
        Expr::Int(..) | Expr::Axis(_) => false,
        Expr::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) => {
            index.children().any(divides)
        }
        _ => true,
    }
}

fn worth_of_inlining(
    state: &State,
    key: StageKey,
    uses: &[(StageKey, f64)],
    stores_views: bool,
) -> Inlining {
    let stage = state.stage(key);
    let formula = stage.formula().expect("the stage is computed");
    let repeats =
        uses.iter().map(|(_, evaluations)| evaluations).sum::<f64>() / formula.iterations();
    let is_for_constants = uses.iter().all(|(user, _)| state.stage(*user).is_constant);
    let work = formula.work;
    if stage.loads_nothing() {
        // Only a table's selects fold away, by unrolling. Ahead of time, storing the table is as
        // good, and far quicker to compile.
        let keeps_selects = if stage.is_table() { is_for_constants } else { work.guards > 1 };
        return if keeps_selects && repeats > 1.0 { Inlining::Never } else { Inlining::Always };
    }
    if stage.is_constant && !is_for_constants {
        let is_view = work.arithmetic + work.costly + work.guards == 0;
        let elements = |input: &StageKey| state.stage(*input).shape().iter().product::<i64>();
        let is_broadcast = stage.inputs.iter().all(|input| elements(input) < elements(&key));
        let is_free = is_view && (is_broadcast || !stores_views);
        return if is_free { Inlining::Always } else { Inlining::Never };
    }
    let cost = f64::from(work.weighted()) + GUARD_COST * f64::from(work.guards);
    let waste = cost * (repeats - 1.0);
    match work.arithmetic + work.costly {
        _ if waste <= 0.0 => Inlining::Always,
        0 => Inlining::Optional(PADDING_PRIOR),
        _ if waste > MAX_WASTE => Inlining::Never,
        _ => Inlining::Optional((STORING_COST / (STORING_COST + waste)) as f32),
    }
}

fn granules_of(state: &State, key: StageKey, inlining: &[Inlining], earlier: &[Spans]) -> Spans {
    let stage = state.stage(key);
    let Some(formula) = stage.formula().filter(|_| !stage.is_constant) else { return Spans::new() };
    let is_matrix =
        |input: StageKey| state.stage(input).is_table() && inlining[input.0] == Inlining::Always;
    let reads_matrix = stage.inputs.iter().any(|input| is_matrix(*input));
    if formula.reduction.is_some() && !reads_matrix {
        return Spans::new();
    }
    let mut granules = Spans::from_elem(1, formula.axes.len());
    for read in &formula.reads {
        let input = stage.inputs[read.input];
        for term in read.terms.iter().filter(|term| term.divisor == 1) {
            let wanted = match is_matrix(input) {
                true => state.stage(input).shape()[term.dimension],
                false => earlier[input.0].get(term.dimension).copied().unwrap_or(1),
            };
            granules[term.axis] =
                granules[term.axis].max(wanted.min(formula.axes[term.axis].extent));
        }
    }
    let statements =
        granules.iter().fold(1i64, |product, granule| product.saturating_mul(*granule));
    if (2..=MAX_TRANSFORM_STATEMENTS).contains(&statements) { granules } else { Spans::new() }
}

/// Whether the axis indexes a constant table.
pub(crate) fn indexes_matrix(state: &State, key: StageKey, axis: usize) -> bool {
    let stage = state.stage(key);
    stage.formula().into_iter().flat_map(|formula| &formula.reads).any(|read| {
        let input = state.stage(stage.inputs[read.input]);
        input.is_table() && read.uses(axis)
    })
}

/// The largest reduction that only `consumer` reads, and element for element, so that the two can
/// share their tiles.
pub(crate) fn fusable_producer(state: &State, consumer: StageKey) -> Option<StageKey> {
    let stage = state.stage(consumer);
    let formula = stage.formula().filter(|formula| formula.reduction.is_none())?;
    let aligned = formula.reads.iter().filter_map(|read| {
        let input = stage.inputs[read.input];
        let producer = state.stage(input);
        let is_aligned =
            read.is_identity() && producer.shape() == stage.shape() && !producer.is_output();
        match producer
            .formula()
            .filter(|_| is_aligned && producer.is_constant == stage.is_constant)?
            .reduction
        {
            None if producer.place == Place::Inline => fusable_producer(state, input),
            None => None,
            Some(_) => Some(input),
        }
    });
    let work = |key: &StageKey| {
        state.stage(*key).formula().map_or(0, |formula| formula.iterations() as u64)
    };
    aligned
        .filter(|producer| {
            stage.place == Place::Inline || is_read_only_by(state, *producer, consumer)
        })
        .max_by_key(work)
}

fn is_read_only_by(state: &State, key: StageKey, consumer: StageKey) -> bool {
    state.readers(key).all(|reader| {
        reader == consumer
            || (state.stage(reader).place == Place::Inline
                && is_read_only_by(state, reader, consumer))
    })
}

/// How far apart the elements are that a stage reads from memory at neighbouring values of an
/// axis: 0 for the same element, and `None` where it varies. Calls `visit` with each read's
/// position in the formula, once for every load that inlining makes of it.
pub(crate) fn strides_along(
    state: &State,
    key: StageKey,
    axis: usize,
    visit: &mut dyn FnMut(usize, Option<i64>),
) {
    let axes = state.stage(key).formula().map_or(0, |formula| formula.axes.len());
    let steps: Spans = (0..axes).map(|other| i64::from(other == axis)).collect();
    follow_steps(state, key, &steps, None, visit);
}

/// Does that for a stage whose axes move by `steps`. An inlined one was reached `via` some read.
fn follow_steps(
    state: &State,
    key: StageKey,
    steps: &[i64],
    via: Option<usize>,
    visit: &mut dyn FnMut(usize, Option<i64>),
) {
    const LONGEST_STEP: i64 = 1 << 20;
    let stage = state.stage(key);
    for (position, read) in stage.formula().iter().flat_map(|formula| &formula.reads).enumerate() {
        let (input, via) = (stage.inputs[read.input], via.unwrap_or(position));
        let shape = state.stage(input).shape();
        let mut moved = Spans::from_elem(0, shape.len());
        let mut is_regular = true;
        for term in read.terms.iter().filter(|term| steps[term.axis] != 0) {
            // A quotient by a multiple of 8 holds still through a vector, as a group's number does.
            is_regular &= term.divisor == 1 || term.divisor % 8 == 0;
            if term.divisor == 1 {
                let step = term.factor.saturating_mul(steps[term.axis]);
                moved[term.dimension] += step.clamp(-LONGEST_STEP, LONGEST_STEP);
            }
        }
        if !is_regular {
            visit(via, None);
        } else if state.stage(input).place == Place::Inline {
            follow_steps(state, input, &moved, Some(via), visit);
        } else {
            let stride =
                moved.iter().zip(shape).fold(0, |stride, (step, size)| stride * size + step);
            visit(via, Some(stride));
        }
    }
}
