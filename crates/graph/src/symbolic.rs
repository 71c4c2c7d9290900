//! Works out the tensors that hold sizes, as exporters compute shapes with the model's own operators.

use tune_ir::limits::MAX_ELEMENTS;
use tune_ir::{
    Array, BinaryOp, CompareOp, DType, Expr, Interval, MathFn, ReduceOp, Size, Table, TensorId,
};

use crate::dag::Dag;
use crate::rewrite::{loads, simplify};
use crate::{Graph, Index, Result, View};

/// The most steps of a node that is worked out as it is added.
const MAX_STEPS: i64 = 128;
/// The most nodes of formulas that one element may take, and how deep they may nest.
const BUDGET: usize = 4096;
const MAX_DEPTH: usize = 200;
/// Below this, float32 holds every whole number, so a float formula of sizes is exact.
const EXACT: i64 = 1 << 24;
const MAX_DENOMINATOR: i64 = 1 << 16;

#[derive(Clone)]
enum Known {
    Literal(Expr),
    /// A size over a positive number. That number is 1 unless the type is a float.
    Ratio(Size, i64, DType),
}

impl Known {
    fn ratio(&self) -> Option<(Size, i64)> {
        match *self {
            Known::Ratio(size, over, _) => Some((size, over)),
            Known::Literal(Expr::Int(number, dtype)) if dtype != DType::U64 || number >= 0 => {
                Some((number.into(), 1))
            }
            Known::Literal(Expr::Float(number, _)) => {
                let mut powers = (0..=MAX_DENOMINATOR.ilog2()).map(|power| 1i64 << power);
                let over = powers.find(|over| (number * *over as f64).fract() == 0.0)?;
                (number.abs() <= EXACT as f64)
                    .then(|| (((number * over as f64) as i64).into(), over))
            }
            Known::Literal(_) => None,
        }
    }

    fn dtype(&self) -> DType {
        match self {
            Known::Literal(literal) => literal.dtype(&[]),
            Known::Ratio(.., dtype) => *dtype,
        }
    }

    /// `None` if the type may not hold it exactly.
    fn new(size: Size, over: i64, dtype: DType) -> Option<Known> {
        let (low, high) = match dtype {
            DType::F32 | DType::F64 => (-EXACT, EXACT),
            DType::I32 | DType::I64 => (-MAX_ELEMENTS, MAX_ELEMENTS),
            _ => return None,
        };
        let fits = size.range().is_within(Interval::new(low, high)) && over <= MAX_DENOMINATOR;
        fits.then(|| match size.fixed() {
            Some(number) if dtype.is_float() => {
                Known::Literal(Expr::Float(dtype.round(number as f64 / over as f64), dtype))
            }
            Some(number) => Known::Literal(Expr::Int(number, dtype)),
            None => Known::Ratio(size, over, dtype),
        })
    }

    fn expr(self) -> Expr {
        match self {
            Known::Literal(literal) => literal,
            Known::Ratio(size, 1, dtype) => View::of_size(size, dtype).element,
            Known::Ratio(size, over, dtype) => {
                size.expr().cast(dtype) / Expr::Float(over as f64, dtype)
            }
        }
    }

    fn binary(self, op: BinaryOp, other: Known) -> Option<Known> {
        if let (Known::Literal(a), Known::Literal(b)) = (&self, &other) {
            return a.clone().binary(op, b.clone()).literal_at(&[]).map(Known::Literal);
        }
        let ((a, under_a), (b, under_b), dtype) = (self.ratio()?, other.ratio()?, self.dtype());
        // A quotient by another number has been rounded, which only rounding it further hides.
        if under_a.count_ones() > 1 || under_b.count_ones() > 1 {
            return None;
        }
        match op {
            _ if !dtype.is_float() => Known::new(a.binary(op, b)?, 1, dtype),
            BinaryOp::Mul => Known::new(a.binary(op, b)?, under_a * under_b, dtype),
            BinaryOp::Div => {
                Known::new(a * under_b, under_a * b.fixed().filter(|b| *b > 0)?, dtype)
            }
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max => {
                let over = under_a.max(under_b);
                Known::new((a * (over / under_a)).binary(op, b * (over / under_b))?, over, dtype)
            }
            _ => None,
        }
    }

    fn compare(&self, op: CompareOp, other: &Known) -> Option<Known> {
        let ((a, under_a), (b, under_b)) = (self.ratio()?, other.ratio()?);
        let near = |size: Size| size.max(-2 * MAX_ELEMENTS).min(2 * MAX_ELEMENTS);
        let Interval { low, high } = (near(a) * under_b - near(b) * under_a).range();
        let holds = op.holds(low, 0);
        (low.signum()..=high.signum())
            .all(|sign| op.holds(sign, 0) == holds)
            .then(|| Known::Literal(Expr::Int(holds.into(), DType::Bool)))
    }
}

struct Worker<'a> {
    dag: &'a Dag,
    budget: usize,
    depth: usize,
}

impl Worker<'_> {
    fn new(dag: &Dag) -> Worker<'_> {
        Worker { dag, budget: BUDGET, depth: 0 }
    }

    fn value(&mut self, expr: &Expr, axes: &[i64]) -> Option<Known> {
        self.budget = self.budget.checked_sub(1).filter(|_| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        let known = self.node(expr, axes);
        self.depth -= 1;
        known
    }

    fn node(&mut self, expr: &Expr, axes: &[i64]) -> Option<Known> {
        match expr {
            Expr::Int(..) | Expr::Float(..) | Expr::Axis(_) => {
                return expr.literal_at(axes).map(Known::Literal);
            }
            Expr::Size(size) => return Known::new(*size, 1, DType::I32),
            Expr::Select(test, a, b) => {
                let is_taken = self.value(test, axes)?.ratio()?.0 != 0;
                return self.value(if is_taken { a } else { b }, axes);
            }
            _ => {}
        }
        let operands: Vec<Known> =
            expr.children().map(|it| self.value(it, axes)).collect::<Option<_>>()?;
        let literal = |it: &Known| {
            if let Known::Literal(literal) = it { Some(literal.clone()) } else { None }
        };
        let literals: Option<Vec<Expr>> = operands.iter().map(literal).collect();
        let whole = match (expr, literals, &operands[..]) {
            (Expr::Load(node, _), Some(indices), _) => {
                return self.element(
                    *node,
                    indices.iter().map(|it| it.integer_at(&[])).collect::<Option<_>>()?,
                );
            }
            (Expr::Binary(op, ..), _, [a, b]) => return a.clone().binary(*op, b.clone()),
            (Expr::Compare(op, ..), Some(both), _) => both[0].clone().compare(*op, both[1].clone()),
            (Expr::Not(_), Some(only), _) => Expr::Not(only[0].clone().into()),
            (Expr::Cast(dtype, _), Some(only), _) => only[0].clone().cast(*dtype),
            (Expr::Call(function, _), Some(all), _) => Expr::Call(*function, all),
            (Expr::Compare(op, ..), _, [a, b]) => return a.compare(*op, b),
            (Expr::Cast(to, _), _, [Known::Ratio(size, over, _)]) if to.is_float() => {
                return Known::new(*size, *over, *to);
            }
            (Expr::Cast(to, _), _, [Known::Ratio(size, over, _)]) => {
                return Known::new(size.binary(BinaryOp::Div, over.into())?, 1, *to);
            }
            (Expr::Call(MathFn::Floor, _), _, [Known::Ratio(size, over, dtype)]) => {
                return Known::new(*size / *over, 1, *dtype);
            }
            (Expr::Call(MathFn::Ceil, _), _, [Known::Ratio(size, over, dtype)]) => {
                return Known::new(size.div_ceil(*over), 1, *dtype);
            }
            (Expr::Call(MathFn::Abs, _), _, [Known::Ratio(size, over, dtype)]) => {
                return Known::new(size.max(-*size), *over, *dtype);
            }
            _ => return None,
        };
        whole.literal_at(&[]).map(Known::Literal)
    }

    fn element(&mut self, node: TensorId, at: Vec<i64>) -> Option<Known> {
        let tensor = &self.dag.tensors[node.0];
        let places = || at.iter().zip(&tensor.shape);
        places().all(|(index, extent)| (0..*extent).contains(index)).then_some(())?;
        if let Some(array) = &self.dag.note(node).data {
            let flat = places().fold(0, |flat, (index, extent)| flat * extent + index);
            return (!array.dtype.is_packed())
                .then(|| Known::Literal(array.literal(flat as usize)));
        }
        let compute = tensor.compute()?;
        let Some(reduction) = &compute.reduction else { return self.value(&compute.body, &at) };
        let extents: Vec<i64> =
            reduction.axes.iter().map(|axis| axis.size().fixed()).collect::<Option<_>>()?;
        let mut term =
            |step| self.value(&compute.body, &[&at[..], &point(step, &extents)].concat());
        let first = term(0)?;
        (1..extents.iter().product())
            .try_fold(first, |all, step| all.binary(reduction.op.combiner(), term(step)?))
    }

    /// A number that no element of the expression is above.
    fn highest(&mut self, expr: &Expr) -> Option<f64> {
        self.budget = self.budget.checked_sub(BUDGET / MAX_DEPTH)?;
        match expr {
            Expr::Int(number, _) => Some(*number as f64),
            Expr::Float(number, _) => Some(*number),
            Expr::Size(size) => Some(size.range().high as f64),
            Expr::Cast(_, flag) if flag.dtype(&self.dag.tensors) == DType::Bool => Some(1.0),
            Expr::Cast(_, a) => self.highest(a),
            Expr::Call(MathFn::Floor | MathFn::Ceil | MathFn::RoundEven, a) => {
                self.highest(&a[0]).map(f64::ceil)
            }
            Expr::Binary(BinaryOp::Min, a, b) => {
                [b, a].into_iter().filter_map(|it| self.highest(it)).reduce(f64::min)
            }
            Expr::Binary(BinaryOp::Max, a, b) | Expr::Select(_, a, b) => {
                Some(self.highest(a)?.max(self.highest(b)?))
            }
            Expr::Binary(BinaryOp::Add, a, b) => Some(self.highest(a)? + self.highest(b)?),
            Expr::Load(node, _) => {
                let compute = self.dag.formula(*node)?;
                let each = self.highest(&compute.body)?;
                match &compute.reduction {
                    Some(sum) if sum.op == ReduceOp::Sum => Some(
                        sum.axes.iter().fold(each.max(0.0), |all, axis| all * axis.extent as f64),
                    ),
                    Some(other) if other.op == ReduceOp::Product => None,
                    _ => Some(each),
                }
            }
            _ => None,
        }
    }
}

/// The position of a flat index.
fn point(mut flat: i64, extents: &[i64]) -> Vec<i64> {
    let mut point = vec![0; extents.len()];
    for (index, extent) in point.iter_mut().zip(extents).rev() {
        (*index, flat) = (flat % extent, flat / extent);
    }
    point
}

impl View {
    /// A small tensor that lists its elements, and is stored nowhere.
    pub(crate) fn choice(dtype: DType, shape: &[i64], elements: Vec<Expr>) -> View {
        let mut elements = elements.into_iter();
        let table = Table::new(shape, |_| elements.next().expect("there is one for each position"));
        View { dtype, shape: Size::list(shape), element: simplify(&table.expr(), shape) }
    }
}

impl Graph {
    /// The size that an element with no axes is, unless it depends on data.
    pub(crate) fn known_size(&self, element: &Expr) -> Option<Size> {
        let (size, over) = Worker::new(&self.dag).value(element, &[])?.ratio()?;
        (over == 1).then_some(size)
    }

    /// A bound on an element that its formula gives, such as by clipping.
    pub(crate) fn highest(&self, element: &Expr) -> Option<i64> {
        let highest = Worker::new(&self.dag).highest(element)?;
        (highest <= MAX_ELEMENTS as f64).then_some(highest as i64)
    }

    /// Works out a new, small node that reads only sizes and data.
    pub(crate) fn fold_sizes(&mut self, view: View) -> Result<View> {
        let Expr::Load(node, _) = view.element else { return Ok(view) };
        let tensor = &self.dag.tensors[node.0];
        let suits = tensor.compute().is_some_and(|it| it.body.uses_sizes())
            && tensor
                .axis_sizes()
                .iter()
                .product::<Size>()
                .fixed()
                .is_some_and(|it| it <= MAX_STEPS)
            && loads(tensor).iter().all(|(read, _)| self.dag.note(*read).data.is_some());
        if !suits {
            return Ok(view);
        }
        let shape = view.bounds();
        let element = |flat: i64| {
            let at: Vec<Index> = point(flat, &shape).into_iter().map(Index::from).collect();
            Worker::new(&self.dag).value(&view.at(&at), &[]).map(Known::expr)
        };
        let Some(elements) = (0..shape.iter().product()).map(element).collect::<Option<Vec<_>>>()
        else {
            return Ok(view);
        };
        match elements.iter().any(Expr::uses_sizes) {
            true => Ok(View::choice(view.dtype, &shape, elements)),
            false => self.constant(Array::from_literals(view.dtype, &shape, &elements)),
        }
    }
}
