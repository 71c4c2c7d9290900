//! How a load moves with the axes, in plain numbers.

use smallvec::SmallVec;
use tune_ir::{Atom, Axis, AxisIndex, DType, Expr, IndexOp};

/// A length for each axis or dimension.
pub type Spans = SmallVec<[i64; 8]>;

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
    /// The dimensions whose indices are not [`Form::Aligned`].
    irregular: Vec<(usize, Form)>,
}

/// How closely the terms of a [`Read`] describe an index. The later, the less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// A constant plus multiples of `axis / divisor % modulus`.
    Aligned,
    /// It divides something else, such as a sum, so any tile may straddle the division's steps.
    Shifted,
    /// Lowering cannot follow it, and takes the whole dimension.
    Opaque,
}

/// Whether an index is an axis, divided any number of times.
fn is_quotient(index: &AxisIndex) -> bool {
    match (index.terms(), index.constant) {
        ([(Atom::Op(op), 1)], 0) => matches!(&**op, IndexOp::Div(a, _) if is_quotient(a)),
        (terms, constant) => matches!((terms, constant), ([(Atom::Var(_), 1)], 0) | ([], _)),
    }
}

impl Read {
    /// Summarises a load in a formula with these axes.
    pub fn new(input: usize, indices: &[Expr], axes: &[Axis]) -> Read {
        let extents: Spans = axes.iter().map(|axis| axis.extent).collect();
        let mut read = Read { input, terms: SmallVec::new(), is_linear: true, irregular: vec![] };
        for (dimension, index) in indices.iter().enumerate() {
            let whole = DimensionTerm { dimension, axis: 0, factor: 1, divisor: 1, modulus: None };
            // Most indices are one axis, and a search builds many reads.
            if let Expr::Axis(axis) = *index
                && extents[axis] > 1
            {
                read.terms.push(DimensionTerm { axis, ..whole });
                continue;
            }
            let form = read.add(&AxisIndex::outline(index, &extents), whole, &extents);
            read.irregular.extend((form != Form::Aligned).then_some((dimension, form)));
        }
        read
    }

    fn form(&self, dimension: usize) -> Form {
        self.irregular.iter().find(|(at, _)| *at == dimension).map_or(Form::Aligned, |it| it.1)
    }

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
            let span = &mut spans[term.dimension];
            *span = span.saturating_add(reach).min(shape[term.dimension]);
        }
        spans
    }

    /// A box around all that any one tile of `axis_spans` reads, if tiles start at multiples of
    /// their lengths. It is never smaller than the box that lowering infers for this load, and is
    /// larger than [`Read::spans`] where tiles straddle the steps of a division.
    pub fn enclosing_spans(&self, axis_spans: &[i64], shape: &[i64]) -> Spans {
        let mut spans = Spans::from_elem(1, shape.len());
        for &DimensionTerm { dimension, axis, factor, divisor, modulus } in &self.terms {
            let tile = axis_spans[axis];
            let mut steps = tile - 1;
            if steps > 0 && (divisor > 1 || modulus.is_some()) {
                let straddles = |step: i64| {
                    self.form(dimension) != Form::Aligned || (tile % step != 0 && step % tile != 0)
                };
                steps = match modulus {
                    Some(it) if straddles(divisor) || straddles(it.saturating_mul(divisor)) => {
                        it - 1
                    }
                    Some(it) => (steps / divisor).min(it - 1),
                    None if straddles(divisor) => (steps - 1) / divisor + 1,
                    None => steps / divisor,
                };
            }
            let reach = steps.saturating_mul(factor.abs());
            spans[dimension] = spans[dimension].saturating_add(reach).min(shape[dimension]);
        }
        for &(dimension, form) in &self.irregular {
            if form == Form::Opaque {
                spans[dimension] = shape[dimension];
            }
        }
        spans
    }

    /// Adds a term for each use of an axis in `index`, which is itself used as `outer` says.
    /// Returns how well those terms describe it.
    fn add(&mut self, index: &AxisIndex, outer: DimensionTerm, extents: &[i64]) -> Form {
        let mut form = Form::Aligned;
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
            let divided = |a| if is_quotient(a) { Form::Aligned } else { Form::Shifted };
            form = form.max(match op {
                IndexOp::Div(a, by) => {
                    term.divisor = term.divisor.saturating_mul(*by);
                    self.add(a, term, extents).max(divided(a))
                }
                IndexOp::Mod(a, by) => {
                    term.modulus.get_or_insert(*by);
                    self.add(a, term, extents).max(divided(a))
                }
                IndexOp::Product(_) => unreachable!("a product of two axes is data"),
                IndexOp::Min(a, b) | IndexOp::Max(a, b) => [a, b]
                    .map(|each| self.add(each, term, extents))
                    .into_iter()
                    .fold(Form::Opaque, Form::max),
                IndexOp::Data(expr) => {
                    let is_widened = matches!(expr, Expr::Cast(DType::I32 | DType::I64, _));
                    let parts = expr
                        .children()
                        .map(|each| self.add(&AxisIndex::outline(each, extents), term, extents));
                    parts.fold(if is_widened { Form::Aligned } else { Form::Opaque }, Form::max)
                }
            });
        }
        form
    }
}
