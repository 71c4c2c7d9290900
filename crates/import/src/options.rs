//! What a caller adds to a model's file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tune_ir::Interval;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Shapes by input name. Each open dimension gets one extent, or a range.
    pub input_shapes: BTreeMap<String, Vec<Interval>>,
    /// The same by the dimensions' names.
    pub dims: BTreeMap<String, Interval>,
    /// The inputs that become constants, with their elements as the user wrote them.
    pub input_values: BTreeMap<String, Vec<String>>,
    /// The tensors at which the model is cut, if any.
    pub model_inputs: Vec<String>,
    pub model_outputs: Vec<String>,
    /// Outputs, each with the input that it is in the next run. A `*` stands for the same text in both.
    pub state: Vec<[String; 2]>,
    /// Whether TFLite's variable tensors are state, and not zeros at the start of each run.
    pub keeps_variables: bool,
    /// The bound on a size that depends on data, where the model gives none.
    pub max_extent: Option<i64>,
    /// A Darknet model's weights. Without them it gets seeded ones, which are enough to tune.
    pub weights: Option<PathBuf>,
}

impl ImportOptions {
    pub(crate) fn cuts(&self) -> bool {
        !self.model_inputs.is_empty() || !self.model_outputs.is_empty()
    }
}
