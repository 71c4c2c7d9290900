//! Which of our schedules TVM can replay. Some of its steps allow less than they do here.

use std::collections::BTreeMap;

use tune_ir::Task;
use tune_schedule::{Annotation, IterId, StageId, State, Step};

/// Whether TVM knows this step.
pub fn is_ansor_step(step: &Step) -> bool {
    use Step::{
        AsyncCopy, ComputeOnline, DotProduct, DoubleBuffer, FlipSign, Pack, Prefetch, Swizzle,
        Widen,
    };
    !matches!(
        step,
        Pack { .. }
            | Prefetch { .. }
            | DoubleBuffer { .. }
            | DotProduct { .. }
            | FlipSign { .. }
            | Widen { .. }
            | AsyncCopy { .. }
            | Swizzle { .. }
            | ComputeOnline { .. }
    )
}

/// Why TVM could not replay these steps, if it could not. A step that does not apply at all is no
/// matter of TVM's, and ends the check.
pub fn tvm_refusal(task: &Task, steps: &[Step]) -> Option<String> {
    let mut state = State::new(task);
    // The stage whose loops only the last step has changed: by a fuse, or by a split after one.
    let (mut just_fused, mut just_split) = (None, None);
    // How many of each stage's innermost loops TVM can no longer name.
    let mut forgotten = BTreeMap::new();
    for step in steps {
        if let Some((id, iter)) = innermost_named(step)
            && let Some(key) = state.order().get(id.0)
            && let Some(count) = forgotten.get(key)
            && iter.0.saturating_add(*count) >= state.stage(*key).loops.len()
        {
            return Some("TVM forgets a stage's other loops when it adds a unit loop".into());
        }
        let stage = |id: &StageId| state.order().get(id.0).map(|key| state.stage(*key));
        let (was_fused, was_split) = (just_fused.take(), just_split.take());
        match step {
            _ if !is_ansor_step(step) => return Some(format!("TVM has no step `{}`", step.tag())),
            Step::Fuse { stage: id, iters } if iters.is_empty() && !stage(id)?.loops.is_empty() => {
                forgotten.insert(state.order()[id.0], stage(id)?.loops.len());
            }
            Step::Fuse { stage: id, .. } if stage(id)?.relations.is_empty() => {
                just_fused = Some(id)
            }
            Step::Split { stage: id, .. }
                if was_fused == Some(id) || stage(id)?.relations.is_empty() =>
            {
                just_split = Some(id);
            }
            Step::FactorReduction { stage: id, .. } if was_split != Some(id) => {
                return Some("TVM needs `RF` directly after its stage's first `SP`".into());
            }
            Step::Annotate { stage: id, iter, annotation: Annotation::Vectorize }
                if stage(id)?.iters[stage(id)?.loops.get(iter.0)?.0].is_reduction =>
            {
                return Some("TVM does not vectorise a reduction".into());
            }
            _ => {}
        }
        state.apply(step.clone()).ok()?;
    }
    None
}

/// The innermost of the loops that a step names.
fn innermost_named(step: &Step) -> Option<(StageId, IterId)> {
    let (stage, loops): (_, &[IterId]) = match step {
        Step::Fuse { stage, iters } | Step::Reorder { stage, order: iters } => (stage, iters),
        Step::Split { stage, iter, .. }
        | Step::FollowSplit { stage, iter, .. }
        | Step::FollowFusedSplit { stage, iter, .. }
        | Step::Annotate { stage, iter, .. }
        | Step::StorageAlign { stage, iter, .. }
        | Step::ComputeAt { target: stage, iter, .. } => (stage, std::slice::from_ref(iter)),
        _ => return None,
    };
    Some((*stage, *loops.iter().max()?))
}
