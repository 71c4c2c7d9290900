//! What a back end that fits trees is given, and gives back.

use super::forest::Forest;

/// One example. Every number is finite, and the weight is positive.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub features: &'a [f32],
    pub label: f32,
    pub weight: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Boosting {
    pub trees: usize,
    /// At most [`Forest::MAX_DEPTH`].
    pub depth: usize,
    pub learning_rate: f32,
    /// The least weight of rows that a leaf may hold.
    pub leaf_weight: f32,
    /// The share of the features that each tree may use.
    pub feature_share: f32,
    pub bins: u16,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot fit trees: {0}")]
pub struct FitError(String);

impl FitError {
    pub(super) fn new(cause: impl ToString) -> FitError {
        FitError(cause.to_string())
    }
}

/// Fits trees by least squares, on one thread, starting from a prediction of zero.
pub trait Booster: Sync {
    fn name(&self) -> &'static str;

    /// There is at least one row, and all rows are equally long.
    fn fit(&self, rows: &[Row<'_>], boosting: &Boosting) -> Result<Forest, FitError>;
}
