//! What a stage computes, with a summary of it for rules and cost models.

use std::sync::Arc;

use smallvec::SmallVec;
use tune_ir::{Axis, BinaryOp, DType, Expr, MathFn, ReduceOp, Size, Table, Tensor, TensorId};

use super::StageKey;
use super::read::{Read, Spans};

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub dtype: DType,
    /// The bounds, where it varies.
    pub shape: Vec<i64>,
    /// Empty if the shape is fixed.
    pub varying: Vec<Size>,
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
        let mut reads: Vec<Read> = Vec::new();
        body.visit(&mut |expr| {
            let Expr::Load(input, indices) = expr else { return };
            let read = Read::new(input.0, indices, &axes);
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

/// Makes loads name positions in `inputs`, and adds the stages that they read to it.
pub(super) fn renumbered(
    body: &Expr,
    stage_of: impl Fn(usize) -> StageKey,
    inputs: &mut SmallVec<[StageKey; 4]>,
) -> Expr {
    body.rewrite(&mut |expr| match expr {
        Expr::Load(read, indices) => {
            let source = stage_of(read.0);
            let position = inputs.iter().position(|input| *input == source).unwrap_or_else(|| {
                inputs.push(source);
                inputs.len() - 1
            });
            Expr::Load(TensorId(position), indices)
        }
        other => other,
    })
}

impl Definition {
    /// That of a stage whose first `rank` axes are spatial.
    pub(crate) fn computed(
        name: String,
        dtype: DType,
        rank: usize,
        formula: Formula,
    ) -> Definition {
        let sizes: Vec<Size> = formula.axes[..rank].iter().map(Axis::size).collect();
        let Tensor { shape, varying, .. } = Tensor::new("", dtype, &sizes, tune_ir::Source::Input);
        Definition { name, dtype, shape, varying, formula: Some(formula), slack: Spans::new() }
    }

    pub fn size(&self, dimension: usize) -> Size {
        self.varying.get(dimension).copied().unwrap_or(self.shape[dimension].into())
    }

    pub fn sizes(&self) -> Vec<Size> {
        (0..self.shape.len()).map(|dimension| self.size(dimension)).collect()
    }

    /// With a value for each symbol. An axis that is then empty has one position.
    pub(crate) fn at(&self, values: &[i64]) -> Definition {
        let extent = |size: Size| size.at(values).max(1);
        let formula = self.formula.as_ref().map(|formula| {
            let axes = formula.axes.iter().map(|axis| Axis::new(&axis.name, extent(axis.size())));
            let body = formula.body.with_sizes(&|size| size.at(values).into());
            Formula {
                table: formula.table.clone(),
                ..Formula::new(axes.collect(), formula.reduction, body)
            }
        });
        let shape = self.sizes().into_iter().map(extent).collect();
        Definition {
            name: self.name.clone(),
            dtype: self.dtype,
            shape,
            varying: Vec::new(),
            formula,
            slack: self.slack.clone(),
        }
    }

    /// Also returns the stages that the formula's loads stand for.
    pub(crate) fn of_tensor(
        tensor: &Tensor,
        table: Option<&Arc<Table>>,
    ) -> (Definition, SmallVec<[StageKey; 4]>) {
        let mut inputs = SmallVec::<[StageKey; 4]>::new();
        let formula = tensor.compute().map(|compute| {
            let body = renumbered(&compute.body, StageKey, &mut inputs);
            let spatial = compute.axis_names.iter().zip(tensor.sizes());
            let mut axes: Vec<_> = spatial.map(|(name, size)| Axis::new(name, size)).collect();
            axes.extend(compute.reduction.iter().flat_map(|reduction| reduction.axes.clone()));
            let reduction = compute.reduction.as_ref().map(|reduction| reduction.op);
            Formula { table: table.cloned(), ..Formula::new(axes, reduction, body) }
        });
        let (name, shape) = (tensor.name.clone(), tensor.shape.clone());
        (
            Definition {
                name,
                dtype: tensor.dtype,
                shape,
                varying: tensor.varying.clone(),
                formula,
                slack: Spans::new(),
            },
            inputs,
        )
    }
}
