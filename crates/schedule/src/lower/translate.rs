//! A stage's formula as a value, with inlined stages put in place.

use tune_ir::{DType, Expr};

use super::LowerError;
use crate::loops::{Index, Ranges, Value, index_of};
use crate::{Place, Stage, StageKey, State};

/// Inlining a stage that is read twice doubles it, so a chain of them grows without bound.
const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 1024;

/// Turns a load of a stage that is not inlined into a value.
type Load<'a> = dyn FnMut(StageKey, Vec<Index>) -> Value + 'a;

pub(super) struct Translation {
    pub value: Value,
    /// The indices at which it reads tables that have zeros.
    pub table_indices: Vec<Index>,
}

/// The formula of `stage` where its axes have these values.
pub(super) fn translate(
    state: &State,
    stage: StageKey,
    axes: &[Index],
    ranges: &Ranges,
    load: &mut Load<'_>,
) -> Result<Translation, LowerError> {
    let mut translator =
        Translator { state, ranges, load, nodes: 0, depth: 0, table_indices: Vec::new() };
    let value = translator.formula(state.stage(stage), axes);
    if translator.nodes > MAX_NODES {
        let name = state.stage(stage).name();
        return Err(LowerError::Refused(format!(
            "inlining makes the formula of `{name}` too large"
        )));
    }
    Ok(Translation { value, table_indices: translator.table_indices })
}

struct Translator<'a, 'b> {
    state: &'a State,
    ranges: &'a Ranges,
    load: &'a mut Load<'b>,
    nodes: usize,
    depth: usize,
    table_indices: Vec<Index>,
}

impl Translator<'_, '_> {
    fn formula(&mut self, stage: &Stage, axes: &[Index]) -> Value {
        let formula = stage.formula().expect("the stage is computed");
        if formula.table.as_ref().is_some_and(|table| table.has_zeros()) {
            self.table_indices.extend(axes.iter().filter(|index| !index.reads_data()).cloned());
        }
        self.operand(&formula.body, stage, axes)
    }

    fn operand(&mut self, expr: &Expr, stage: &Stage, axes: &[Index]) -> Value {
        self.nodes += if self.depth < MAX_DEPTH { 1 } else { MAX_NODES };
        if self.nodes > MAX_NODES {
            // The caller discards the result.
            return Value::Int(0, DType::I32);
        }
        self.depth += 1;
        let value = self.node(expr, stage, axes);
        self.depth -= 1;
        value
    }

    fn node(&mut self, expr: &Expr, stage: &Stage, axes: &[Index]) -> Value {
        let ranges = self.ranges;
        let mut operand = |expr: &Expr| self.operand(expr, stage, axes);
        match expr {
            Expr::Int(value, dtype) => Value::Int(dtype.wrap(*value), *dtype),
            Expr::Float(value, dtype) => Value::float(*value, *dtype),
            Expr::Axis(axis) => Value::from_index(axes[*axis].clone(), DType::I32),
            Expr::Size(size) => Value::from_index(index_of(*size), DType::I32),
            Expr::Binary(op, a, b) => ranges.binary(*op, operand(a), operand(b)),
            Expr::Compare(op, a, b) => ranges.compare(*op, operand(a), operand(b)),
            Expr::Not(a) => ranges.not(operand(a)),
            Expr::Select(condition, then, otherwise) => ranges
                .select(operand(condition), |taken| operand(if taken { then } else { otherwise })),
            Expr::Cast(dtype, a) => ranges.cast(*dtype, operand(a)),
            Expr::Call(function, arguments) => {
                ranges.call(*function, arguments.iter().map(operand).collect())
            }
            Expr::Load(input, indices) => {
                let indices: Vec<_> =
                    indices.iter().map(|index| operand(index).into_index()).collect();
                let input = stage.inputs[input.0];
                match self.state.stage(input) {
                    inlined if inlined.place == Place::Inline => self.formula(inlined, &indices),
                    _ => (self.load)(input, indices),
                }
            }
        }
    }
}
