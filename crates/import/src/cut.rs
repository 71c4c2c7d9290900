//! Cutting a model at named tensors, and saying where one that is refused could be cut.

use std::collections::HashSet;
use std::hash::Hash;

use tune_graph::GraphError;

use crate::error::{Refusal, Remedy};

/// A longer list would not be typed.
const MOST_SUGGESTED: usize = 32;

/// The tensors that a node reads, and those that it writes.
pub(crate) struct Wires<T> {
    pub reads: Vec<T>,
    pub writes: Vec<T>,
}

/// Which nodes the `outputs` need, if the `inputs` are given, and the tensors that those nodes read.
pub(crate) fn needed<T: Copy + Eq + Hash>(
    nodes: &[Wires<T>],
    inputs: &[T],
    outputs: &[T],
) -> (Vec<bool>, HashSet<T>) {
    let (mut is_needed, mut wanted) =
        (vec![false; nodes.len()], outputs.iter().copied().collect::<HashSet<T>>());
    // A node may write a variable after it is read, so one pass backwards may not find it.
    loop {
        let before = wanted.len();
        for (node, is_needed) in nodes.iter().zip(&mut is_needed).rev() {
            if node.writes.iter().any(|it| wanted.contains(it) && !inputs.contains(it)) {
                *is_needed = true;
                wanted.extend(&node.reads);
            }
        }
        if wanted.len() == before {
            return (is_needed, wanted);
        }
    }
}

/// Adds to the cause the last tensors that follow from the inputs without the `failing` nodes.
pub(crate) fn suggest<T: Copy + Eq + Hash>(
    cause: GraphError,
    nodes: &[Wires<T>],
    failing: &[usize],
    [inputs, outputs]: [&[T]; 2],
    name: impl Fn(T) -> String,
) -> Refusal {
    let (mut lost, mut computed, mut last) =
        (HashSet::new(), inputs.iter().copied().collect::<HashSet<T>>(), Vec::new());
    for (position, node) in nodes.iter().enumerate() {
        if failing.contains(&position) || node.reads.iter().any(|it| lost.contains(it)) {
            lost.extend(node.writes.iter().copied());
            last.extend(&node.reads);
        } else if node.reads.iter().any(|it| computed.contains(it)) {
            computed.extend(&node.writes);
        }
    }
    let mut seen: HashSet<T> = inputs.iter().copied().collect();
    let last =
        outputs.iter().chain(&last).copied().filter(|it| computed.contains(it) && seen.insert(*it));
    let outputs: Vec<String> = last.map(name).collect();
    if !(1..=MOST_SUGGESTED).contains(&outputs.len()) {
        return cause.into();
    }
    let cause = GraphError(format!(
        "{cause}\nThe last tensors that can be computed are `{}`",
        outputs.join("`, `")
    ));
    Refusal(cause, Some(Remedy::Cut { outputs }))
}
