//! Fitted trees, laid out for fast prediction.

use serde::{Deserialize, Serialize};

/// How many trees are walked side by side, so that their loads overlap.
const ABREAST: usize = 8;

/// A node of a back end's tree. A row goes left when its feature is below the threshold.
#[derive(Clone, Copy)]
pub(super) enum Node {
    Leaf(f32),
    Split { feature: usize, threshold: f32, left: usize, right: usize },
}

/// A sum of complete binary trees of one depth, so that a walk has no branch to mispredict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forest {
    depth: usize,
    /// Each tree's features and thresholds, level by level.
    splits: Vec<(u16, f32)>,
    leaves: Vec<f32>,
}

impl Forest {
    pub const MAX_DEPTH: usize = 10;

    pub(super) fn new(depth: usize) -> Forest {
        Forest { depth, ..Forest::default() }
    }

    /// Adds the tree whose root is node 0. A leaf above the last level is repeated down to it.
    pub(super) fn push(&mut self, node: impl Fn(usize) -> Node) {
        let mut level = vec![0];
        for _ in 0..self.depth {
            let mut below = Vec::with_capacity(2 * level.len());
            for id in level {
                let (split, children) = match node(id) {
                    Node::Leaf(_) => ((0, 0.0), [id, id]),
                    Node::Split { feature, threshold, left, right } => {
                        ((feature as u16, threshold.min(f32::MAX)), [left, right])
                    }
                };
                self.splits.push(split);
                below.extend(children);
            }
            level = below;
        }
        self.leaves.extend(level.into_iter().map(|id| match node(id) {
            Node::Leaf(value) => value,
            Node::Split { .. } => unreachable!("a tree is deeper than was asked"),
        }));
    }

    pub fn trees(&self) -> usize {
        self.leaves.len() >> self.depth
    }

    /// Multiplies every prediction by `factor`.
    pub fn scaled(mut self, factor: f32) -> Forest {
        self.leaves.iter_mut().for_each(|leaf| *leaf *= factor);
        self
    }

    pub fn predict(&self, features: &[f32]) -> f32 {
        let (trees, inner) = (self.trees(), (1 << self.depth) - 1);
        let mut sum = 0.0;
        for first in (0..trees).step_by(ABREAST) {
            let mut nodes = [0; ABREAST];
            let nodes = &mut nodes[..ABREAST.min(trees - first)];
            for _ in 0..self.depth {
                for (tree, node) in (first..).zip(nodes.iter_mut()) {
                    let (feature, threshold) = self.splits[tree * inner + *node];
                    *node =
                        2 * *node + 1 + usize::from(features[usize::from(feature)] >= threshold);
                }
            }
            for (tree, node) in (first..).zip(nodes.iter()) {
                sum += self.leaves[(tree << self.depth) + node - inner];
            }
        }
        sum
    }

    /// Whether a forest that was read from a file can predict from this many features.
    pub fn check(&self, features: usize) -> Result<(), &'static str> {
        if self.depth > Forest::MAX_DEPTH {
            return Err("its trees are too deep");
        }
        let trees = self.trees();
        if self.leaves.len() != trees << self.depth
            || self.splits.len() + trees != self.leaves.len()
        {
            return Err("its trees are incomplete");
        }
        if self.splits.iter().any(|(feature, _)| usize::from(*feature) >= features) {
            return Err("its trees use a feature that does not exist");
        }
        match self.leaves.iter().all(|leaf| leaf.is_finite()) {
            true => Ok(()),
            false => Err("its trees hold a value that is not finite"),
        }
    }
}
