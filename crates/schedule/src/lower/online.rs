//! Checks the stages of an online softmax, and works out what each pass of its loop covers.
//!
//! ```text
//! peak = lowest, total = 0, sums = 0
//! for each tile of the terms:
//!     decay = exp(peak - max(peak, the tile)), peak = max(peak, the tile)
//!     total = total * decay + the tile's
//!     sums = sums * decay + the tile's
//! ```

use tune_ir::Expr;

use super::LowerError;
use super::bounds::Bounds;
use super::region::Span;
use crate::loops::{Index, Memory};
use crate::state::Scaled;
use crate::{StageKey, State};

#[derive(Clone, Debug)]
pub(super) struct Online {
    /// The peak, and then the sums that run along with the host's.
    pub stages: Vec<StageKey>,
    /// The terms that one pass covers.
    pub window: Span,
    sums: Vec<Scaled>,
}

impl Online {
    /// That which `host` runs, once its loops are known.
    pub fn of(
        state: &State,
        bounds: &Bounds,
        host: StageKey,
    ) -> Result<Option<Online>, LowerError> {
        let stages = state.online_in(host).to_vec();
        let Some((&peak, totals)) = stages.split_first() else { return Ok(None) };
        let (stage, own) = (state.stage(host), bounds.of(host));
        let refused = |cause: &str| {
            LowerError::Refused(format!("`{}` cannot run an online softmax: {cause}", stage.name()))
        };
        let sums = state.sums_under(peak).map_err(|cause| refused(&cause.to_string()))?;
        let mut found: Vec<StageKey> = sums.iter().map(|sum| sum.stage).collect();
        found.sort_by_key(|key| state.position(*key));
        if found != [totals, &[host]].concat() {
            return Err(refused("its sum and the others of those exponentials must all take part"));
        }
        if own.memory != Some(Memory::Local)
            || !stages.iter().all(|key| bounds.is_on_gpu && state.host(*key) == Some((host, 1)))
        {
            return Err(refused(
                "it must be a GPU thread's own, with the others in its first loop",
            ));
        }
        let passes = own.loops[0];
        let is_fixed = |var| var == passes.var;
        let terms = bounds.point(stage, host, &is_fixed).axes.pop().expect("it sums one axis");
        let window = Span::of(&terms, &is_fixed, &bounds.ranges);
        let step = if passes.extent > 1 { window.extent } else { 0 };
        if passes.annotation.is_bound() || window.first != Index::from(passes.var) * step {
            return Err(refused("its first loop must step through whole tiles of the terms"));
        }
        Ok(Some(Online { stages, window, sums }))
    }

    /// The element of the peak that scales a sum's element at `axes`.
    pub fn row(&self, sum: StageKey, axes: &[Index]) -> Vec<Index> {
        let sum = self.sums.iter().find(|it| it.stage == sum).expect("it is one of the sums");
        let index = |index: &Expr| match index {
            Expr::Axis(axis) => axes[*axis].clone(),
            Expr::Int(value, _) => (*value).into(),
            _ => unreachable!("a row's indices are plain"),
        };
        sum.row.iter().map(index).collect()
    }
}
