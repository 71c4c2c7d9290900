//! What a stage computes, with a summary of it for rules and cost models.

use std::sync::Arc;

use smallvec::SmallVec;
use tune_ir::{
    Atom, Axis, AxisIndex, BinaryOp, DType, Expr, IndexOp, MathFn, ReduceOp, Table, Tensor,
    TensorId,
};

use super::StageKey;

/// A length for each axis or dimension.
pub type Spans = SmallVec<[i64; 8]>;

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// Absent for an input or a constant.
    pub formula: Option<Formula>,
    /// For each dimension, how much its loads together reach beyond any one. Empty for none.
    pub slack: Spans,
}

#[derive(Clone, Debug)]
pub struct Formula {
    /// Spatial axes, then reduction axes.
    pub axes: Vec<Axis>,
    pub reduction: Option<ReduceOp>,
    /// Its loads name positions in [`Stage::inputs`](super::Stage::inputs).
    pub body: Expr,
    /// The distinct loads of the body.
    pub reads: Vec<Read>,
    pub work: Work,
    /// The values of the body, if it is a small constant table.
    pub table: Option<Arc<Table>>,
}

/// Roughly `axis / divisor % modulus * factor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DimensionTerm {
    pub dimension: usize,
    pub axis: usize,
    pub factor: i64,
    pub divisor: i64,
    pub modulus: Option<i64>,
}

/// How a load's indices move with the axes. It guides choices, and is not exact enough to lower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// A position in [`Stage::inputs`](super::Stage::inputs).
    pub input: usize,
    pub terms: SmallVec<[DimensionTerm; 8]>,
    /// Whether each index is exactly the sum of its terms' `axis * factor`, with no constant.
    pub is_linear: bool,
}

impl Read {
    pub fn uses(&self, axis: usize) -> bool {
        self.terms.iter().any(|term| term.axis == axis)
    }

    /// Whether each dimension is indexed by the axis of the same number, and by nothing else.
    pub fn is_identity(&self) -> bool {
        let is_own = |term: &DimensionTerm| term.axis == term.dimension && term.factor == 1;
        self.is_linear && self.terms.iter().all(is_own)
    }

    /// The box that is read from a tensor of this shape while the axes cover `axis_spans`, taking
    /// tiles to be aligned.
    pub fn spans(&self, axis_spans: &[i64], shape: &[i64]) -> Spans {
        let mut spans = Spans::from_elem(1, shape.len());
        for term in &self.terms {
            let mut values = axis_spans[term.axis];
            if term.divisor > 1 {
                values = (values - 1) / term.divisor + 1;
            }
            let reach =
                (values.min(term.modulus.unwrap_or(values)) - 1).saturating_mul(term.factor.abs());
            spans[term.dimension] =
                spans[term.dimension].saturating_add(reach).min(shape[term.dimension]);
        }
        spans
    }

    /// The box that is computed of `source` for those spans. A tile that straddles the steps of a
    /// division, and loads that lie apart, make it larger than what is read.
    pub fn computed_spans(&self, axis_spans: &[i64], source: &Definition) -> Spans {
        let mut spans = self.spans(axis_spans, &source.shape);
        for term in &self.terms {
            let tile = axis_spans[term.axis];
            let straddles = |step: i64| tile % step != 0 && step % tile != 0;
            let steps = match term.modulus {
                Some(modulus) if straddles(modulus.saturating_mul(term.divisor)) => modulus,
                _ => i64::from(straddles(term.divisor)),
            };
            spans[term.dimension] += steps.saturating_mul(term.factor.abs()).min(1 << 32);
        }
        for (dimension, (span, size)) in spans.iter_mut().zip(&source.shape).enumerate() {
            *span = span.saturating_add(*source.slack.get(dimension).unwrap_or(&0)).min(*size);
        }
        spans
    }

    /// Adds a term for each use of an axis in `index`, which is itself used as `outer` says.
    fn add(&mut self, index: &AxisIndex, outer: DimensionTerm, extents: &[i64]) {
        self.is_linear &= index.constant == 0;
        for (atom, factor) in index.terms() {
            let factor = outer.factor.saturating_mul(*factor).max(-i64::MAX);
            let mut term = DimensionTerm { factor, ..outer };
            let op = match atom {
                Atom::Var(axis) => {
                    self.terms.push(DimensionTerm { axis: axis.id, ..term });
                    continue;
                }
                Atom::Op(op) => &**op,
            };
            self.is_linear = false;
            match op {
                IndexOp::Div(a, by) => {
                    term.divisor = term.divisor.saturating_mul(*by);
                    self.add(a, term, extents);
                }
                IndexOp::Mod(a, by) => {
                    term.modulus.get_or_insert(*by);
                    self.add(a, term, extents);
                }
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => {
                    [a, b].into_iter().for_each(|each| self.add(each, term, extents));
                }
                IndexOp::Data(expr) => (expr.children())
                    .for_each(|each| self.add(&AxisIndex::outline(each, extents), term, extents)),
            }
        }
    }
}

/// The operations of one evaluation of a body, index arithmetic aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub arithmetic: u32,
    /// Divisions, roots, transcendental functions, and loads at indices from data.
    pub costly: u32,
    /// Selects on the axes, such as padding, which lowering can often decide.
    pub guards: u32,
    /// Repeats included, since inlining an input copies it into each.
    pub loads: u32,
}

impl Work {
    /// The operations on data, with each costly one worth eight.
    pub fn weighted(self) -> u32 {
        self.arithmetic + 8 * self.costly
    }

    /// Returns whether the expression reads a tensor.
    fn count(&mut self, expr: &Expr) -> bool {
        match expr {
            Expr::Load(_, indices) => {
                self.loads += 1;
                self.costly += u32::from(indices.iter().any(Expr::reads_tensor));
                return true;
            }
            Expr::Select(condition, then, otherwise) => {
                let on_data = self.count(condition);
                *(if on_data { &mut self.arithmetic } else { &mut self.guards }) += 1;
                return on_data | self.count(then) | self.count(otherwise);
            }
            _ => {}
        }
        let on_data = expr.children().filter(|operand| self.count(operand)).count() > 0;
        match expr {
            _ if !on_data => {}
            Expr::Call(MathFn::Abs | MathFn::Floor | MathFn::Ceil | MathFn::RoundEven, _) => {
                self.arithmetic += 1;
            }
            Expr::Call(..) | Expr::Binary(BinaryOp::Div | BinaryOp::FloorDiv, ..) => {
                self.costly += 1
            }
            _ => self.arithmetic += 1,
        }
        on_data
    }
}

impl Formula {
    pub(crate) fn new(axes: Vec<Axis>, reduction: Option<ReduceOp>, body: Expr) -> Formula {
        let extents: Spans = axes.iter().map(|axis| axis.extent).collect();
        let mut reads: Vec<Read> = Vec::new();
        body.visit(&mut |expr| {
            let Expr::Load(input, indices) = expr else { return };
            let mut read = Read { input: input.0, terms: SmallVec::new(), is_linear: true };
            for (dimension, index) in indices.iter().enumerate() {
                let whole =
                    DimensionTerm { dimension, axis: 0, factor: 1, divisor: 1, modulus: None };
                read.add(&AxisIndex::outline(index, &extents), whole, &extents);
            }
            if !reads.contains(&read) {
                reads.push(read);
            }
        });
        let mut work = Work::default();
        work.count(&body);
        Formula { axes, reduction, body, reads, work, table: None }
    }

    /// How often its body is evaluated.
    pub fn iterations(&self) -> f64 {
        self.axes.iter().map(|axis| axis.extent as f64).product()
    }

    /// Each element is the same element of the only input.
    pub(crate) fn copy(axes: Vec<Axis>) -> Formula {
        let body = whole_load(axes.len());
        Formula::new(axes, None, body)
    }
}

/// The first input, element for element.
pub(super) fn whole_load(rank: usize) -> Expr {
    Expr::Load(TensorId(0), (0..rank).map(Expr::Axis).collect())
}

impl Definition {
    /// Also returns the stages that the formula's loads stand for.
    pub(crate) fn of_tensor(
        tensor: &Tensor,
        table: Option<&Arc<Table>>,
    ) -> (Definition, SmallVec<[StageKey; 4]>) {
        let mut inputs = SmallVec::<[StageKey; 4]>::new();
        let formula = tensor.compute().map(|compute| {
            let body = compute.body.rewrite(&mut |expr| match expr {
                Expr::Load(read, indices) => {
                    let known = inputs.iter().position(|input| input.0 == read.0);
                    let position = known.unwrap_or_else(|| {
                        inputs.push(StageKey(read.0));
                        inputs.len() - 1
                    });
                    Expr::Load(TensorId(position), indices)
                }
                other => other,
            });
            let spatial = compute.axis_names.iter().zip(&tensor.shape);
            let mut axes: Vec<_> = spatial
                .map(|(name, extent)| Axis { name: name.clone(), extent: *extent })
                .collect();
            axes.extend(compute.reduction.iter().flat_map(|reduction| reduction.axes.clone()));
            let reduction = compute.reduction.as_ref().map(|reduction| reduction.op);
            Formula { table: table.cloned(), ..Formula::new(axes, reduction, body) }
        });
        let (name, shape) = (tensor.name.clone(), tensor.shape.clone());
        (Definition { name, dtype: tensor.dtype, shape, formula, slack: Spans::new() }, inputs)
    }
}
