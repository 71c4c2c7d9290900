//! What a caller adds to a model's file.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Shapes by input name, which fix open dimensions.
    pub input_shapes: BTreeMap<String, Vec<i64>>,
    /// A Darknet model's weights. Without them it gets seeded ones, which are enough to tune.
    pub weights: Option<PathBuf>,
}
