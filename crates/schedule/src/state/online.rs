//! Softmax's maximum and sums in one pass over their terms.
//!
//! A sum of `exp(x - peak)` can use the largest `x` so far as its peak, if it is scaled by
//! `exp(old - new)` whenever that rises.

use anyhow::{Context, Result, bail, ensure};
use smallvec::SmallVec;
use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn, ReduceOp, TensorId};

use super::{Place, Stage, StageKey, State};
use crate::{IterId, Scope, StageId};

/// A running peak starts here and not at minus infinity, which would make its exponentials NaN.
pub(crate) const LOWEST_PEAK: f64 = f32::MIN as f64;

/// A stage whose values are proportional to `exp(-peak)`.
#[derive(Clone, Debug)]
pub struct Scaled {
    pub stage: StageKey,
    /// The element of the peak, in terms of the stage's axes.
    pub(crate) row: Vec<Expr>,
    /// The axis along which the peak is taken.
    term: usize,
}

impl State {
    /// `for b: { m = max(x[..]); u += f(m, b) }` becomes `for b: { m = max(m, x[b]); u += f(m, b) }`.
    /// That the stages make up a softmax is checked with the bounds, after the last step.
    pub(super) fn compute_online(
        &mut self,
        id: StageId,
        target: StageId,
        iter: IterId,
    ) -> Result<()> {
        let (key, (host, iter)) = (self.intermediate(id)?, self.iter(target, iter)?);
        let stage = self.stage(key);
        ensure!(term_axis(stage).is_some(), "`{}` is not a reduction over one axis", stage.name());
        ensure!(
            self.stage(host).iters[iter.0].is_reduction,
            "only a reduction's loop can be joined"
        );
        let comes_later = |other: StageKey| self.position(other) >= target;
        ensure!(
            key != host && !stage.inputs.iter().any(|input| comes_later(*input)),
            "`{}` needs a stage that comes no earlier than `{}`",
            stage.name(),
            self.stage(host).name()
        );
        if id > target {
            ensure!(!self.has_attachments(key), "`{}` cannot move with stages in it", stage.name());
            self.order[target.0..=id.0].rotate_right(1);
        }
        let stage = &mut self.stages[key.0];
        (stage.place, stage.scope) = (Place::At(host, iter), Some(Scope::Shared));
        stage.is_online = true;
        Ok(())
    }

    /// The sums of `peak`'s exponentials. It is an error if anything else could tell a running peak
    /// from the final one.
    pub fn sums_under(&self, peak: StageKey) -> Result<Vec<Scaled>> {
        let stage = self.stage(peak);
        let is_peak = stage.formula().is_some_and(|it| it.reduction == Some(ReduceOp::Max));
        ensure!(
            is_peak && term_axis(stage).is_some() && stage.definition.dtype == DType::F32,
            "`{}` is not a float32 maximum over one axis",
            stage.name()
        );
        let fed = self.fed_by(peak);
        let mut pending = Vec::new();
        for reader in self.readers(peak) {
            match self.exponential(peak, reader) {
                Some(power) => pending.push(power),
                None if self.only_tests_for_lowest(reader, peak) => {}
                None => bail!("`{}` is no exponential of its terms", self.stage(reader).name()),
            }
        }
        let mut sums = Vec::new();
        while let Some(scaled) = pending.pop() {
            let stage = self.stage(scaled.stage);
            ensure!(!stage.is_output(), "`{}` is an output", stage.name());
            if stage.is_reduction() {
                sums.push(scaled);
                continue;
            }
            for reader in self.readers(scaled.stage) {
                let name = self.stage(reader).name();
                let next = self.proportional(&scaled, reader, &fed);
                pending.push(next.with_context(|| format!("`{name}` does not scale with it"))?);
            }
        }
        Ok(sums)
    }

    /// The stage, and all that depend on it, in order.
    pub fn fed_by(&self, source: StageKey) -> Vec<StageKey> {
        let mut fed = vec![source];
        for &key in self.order() {
            if self.stage(key).inputs.iter().any(|input| fed.contains(input)) {
                fed.push(key);
            }
        }
        fed
    }

    /// The body, with loads that name stages by their keys.
    fn keyed_body(&self, key: StageKey) -> Option<Expr> {
        let stage = self.stage(key);
        Some(stage.formula()?.body.rewrite(&mut |expr| match expr {
            Expr::Load(input, at) => Expr::Load(TensorId(stage.inputs[input.0].0), at),
            other => other,
        }))
    }

    /// The reader, if it is `exp(x - peak)` for each term `x` of the peak.
    fn exponential(&self, peak: StageKey, reader: StageKey) -> Option<Scaled> {
        let stage = Some(self.stage(reader)).filter(|it| !it.is_reduction())?;
        let Expr::Call(MathFn::Exp, operands) = self.keyed_body(reader)? else { return None };
        let Expr::Binary(BinaryOp::Sub, x, shift) = &operands[0] else { return None };
        let shift = match &**shift {
            Expr::Binary(BinaryOp::Max, shift, floor) if is_lowest(floor) => shift,
            shift => shift,
        };
        let Expr::Load(read, row) = shift else { return None };
        let (rank, terms) = (stage.shape().len(), self.stage(peak).formula()?.axes.last()?.extent);
        let is_term = |axis: &usize| {
            let at: Vec<Expr> = row.iter().cloned().chain([Expr::Axis(*axis)]).collect();
            stage.shape()[*axis] == terms
                && !row.contains(&Expr::Axis(*axis))
                && self.keyed_body(peak).is_some_and(|body| body.substituted(&at) == **x)
        };
        let term = (0..rank).find(is_term).filter(|_| read.0 == peak.0 && are_plain(row))?;
        Some(Scaled { stage: reader, row: row.clone(), term })
    }

    /// A masked softmax asks whether all of a row is masked, which a running peak answers alike.
    fn only_tests_for_lowest(&self, reader: StageKey, peak: StageKey) -> bool {
        let is_peak = |expr: &Expr| matches!(expr, Expr::Load(read, _) if read.0 == peak.0);
        let mut other_loads = 0;
        self.keyed_body(reader).iter().for_each(|body| {
            body.visit(&mut |expr| match expr {
                Expr::Compare(CompareOp::Le, a, b) if is_peak(a) && is_lowest(b) => {
                    other_loads -= 1
                }
                _ => other_loads += i32::from(is_peak(expr)),
            })
        });
        other_loads == 0
    }

    /// The reader, if it is `source` times what is not `fed` by the peak, or a sum of that along the terms.
    fn proportional(&self, source: &Scaled, reader: StageKey, fed: &[StageKey]) -> Option<Scaled> {
        let is_fed = |expr: &Expr| {
            let mut is_fed = false;
            expr.visit(&mut |it| {
                is_fed |= matches!(it, Expr::Load(read, _) if fed.contains(&StageKey(read.0)))
            });
            is_fed
        };
        let (stage, body) = (self.stage(reader), self.keyed_body(reader)?);
        let mut factor = &body;
        let at = loop {
            factor = match factor {
                Expr::Cast(dtype, operand) if dtype.is_float() => operand,
                Expr::Binary(BinaryOp::Mul, a, b) if !is_fed(b) => a,
                Expr::Binary(BinaryOp::Mul, a, b) if !is_fed(a) => b,
                Expr::Load(_, at) if are_plain(at) => break at,
                _ => return None,
            };
        };
        let Expr::Axis(term) = at[source.term] else { return None };
        let row: Vec<Expr> = source.row.iter().map(|index| index.substituted(at)).collect();
        let sums_terms = stage.formula()?.reduction == Some(ReduceOp::Sum)
            && stage.definition.dtype == DType::F32
            && term_axis(stage) == Some(term);
        let terms = stage.formula()?.axes[term].extent;
        let suits = (sums_terms || !stage.is_reduction())
            && terms == self.stage(source.stage).shape()[source.term]
            && !row.contains(&Expr::Axis(term));
        suits.then_some(Scaled { stage: reader, row, term })
    }

    /// The stages that run along with this one's loops, with the peak first.
    pub(crate) fn online_in(&self, host: StageKey) -> SmallVec<[StageKey; 2]> {
        let runs_along = |key: &StageKey| {
            self.stage(*key).is_online && self.host(*key).is_some_and(|it| it.0 == host)
        };
        self.order().iter().copied().filter(runs_along).collect()
    }
}

/// The only reduction axis.
fn term_axis(stage: &Stage) -> Option<usize> {
    let rank = stage.shape().len();
    (stage.formula()?.axes.len() == rank + 1).then_some(rank)
}

fn is_lowest(expr: &Expr) -> bool {
    *expr == Expr::Float(LOWEST_PEAK, DType::F32)
}

fn are_plain(indices: &[Expr]) -> bool {
    indices.iter().all(|index| matches!(index, Expr::Axis(_) | Expr::Int(..)))
}
