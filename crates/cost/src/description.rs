//! What a cost model knows about a schedule.

/// Names the meaning of the features and of the estimate, on which trees depend. A feature that is
/// added at the end leaves it as it is.
pub const FEATURE_VERSION: u32 = 1;

/// How a program will run, beyond its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// Whether constants start outside the caches, as a network's weights do.
    pub cold_constants: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// Finite, and in the order of [`feature_names`](crate::feature_names).
    pub features: Vec<f32>,
    /// The analytic estimate.
    pub estimate_seconds: f64,
    /// Whether a GPU's warp uses less than half of the sectors that it fetches of some constant.
    pub gathers_constant: bool,
    /// Whether the items of a CPU's longest kernel leave many of the threads idle in its last round.
    pub divides_unevenly: bool,
}
