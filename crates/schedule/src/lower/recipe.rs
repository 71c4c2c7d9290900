//! Says what a prepared buffer holds, so that the programs for different sizes share one.

use std::collections::BTreeMap;

use tune_ir::StableHasher;

use super::region::Span;
use crate::loops::Recipe;
use crate::{StageKey, State};

/// Only `region` of the stage is filled, at these strides.
pub(super) fn of(state: &State, key: StageKey, region: &[Span], strides: &[i64]) -> Recipe {
    let (mut arguments, mut known) = (Vec::new(), BTreeMap::new());
    let mut hash = values(state, key, &mut arguments, &mut known).numbers(strides);
    for span in region {
        hash = hash.numbers(&[span.first.constant, span.extent]);
    }
    Recipe { hash: hash.finish(), arguments }
}

fn values(
    state: &State,
    key: StageKey,
    arguments: &mut Vec<usize>,
    known: &mut BTreeMap<StageKey, StableHasher>,
) -> StableHasher {
    if let Some(hash) = known.get(&key) {
        return *hash;
    }
    let stage = state.stage(key);
    let mut hash =
        StableHasher::default().text(stage.definition.dtype.name()).numbers(stage.shape());
    match stage.formula() {
        None => {
            hash = hash.number(arguments.len() as i64);
            arguments.extend(stage.argument);
        }
        Some(formula) => {
            hash = hash.text(formula.reduction.map_or("map", |op| op.name()));
            hash = formula.axes.iter().fold(hash, |hash, axis| hash.number(axis.extent));
            formula.body.visit(&mut |expr| hash = hash.node(expr));
            for input in &stage.inputs {
                hash = hash.number(values(state, *input, arguments, known).finish() as i64);
            }
        }
    }
    known.insert(key, hash);
    hash
}
