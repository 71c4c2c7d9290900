//! What is learned from measurements and carried to other runs, and the file that holds it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tune_cost::{FEATURE_VERSION, FitError, Forest, GpuConstants, feature_names};
use tune_ir::TaskHash;
use tune_target::Target;

use crate::proposer::Proposer;

const FORMAT: &str = "tune-model";
const FORMAT_VERSION: u32 = 1;
const SHIPPED: &str = include_str!("../shipped-model.json");
/// How far what was learned counts on another instruction set. Some of it holds anywhere, and some,
/// such as the best shape of a register tile, misleads.
const FOREIGN_SHARE: f32 = 0.5;

/// Trees that correct the analytic estimate, and a proposer, for CPUs, GPUs or both. The default
/// has learned nothing, and so predicts the estimate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub(crate) cpu: Option<Part>,
    pub(crate) gpu: Option<Part>,
}

/// CPUs and GPUs have different features, so they share nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub feature_version: u32,
    pub features: Vec<String>,
    pub trained_on: Vec<Provenance>,
    /// Those that `trees` were trained on. With none, they count in full everywhere.
    #[serde(default)]
    pub instruction_sets: BTreeSet<String>,
    /// The estimate's, under which the trees were trained. A GPU's part without any has the
    /// unfitted defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constants: Option<GpuConstants>,
    pub trees: Vec<Forest>,
    /// What adapting added, already scaled by its shrinkage factor.
    #[serde(default)]
    pub adapted: Vec<Forest>,
    pub proposer: Proposer,
}

/// A model's trees, as they count on one target.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trees<'a> {
    base: &'a [Forest],
    base_share: f32,
    adapted: &'a [Forest],
}

impl Trees<'_> {
    /// What they add to the logarithm of the estimate.
    pub fn predict(&self, features: &[f32]) -> f32 {
        self.base_share * sum(self.base, features) + sum(self.adapted, features)
    }
}

pub(crate) fn sum(forests: &[Forest], features: &[f32]) -> f32 {
    forests.iter().map(|forest| forest.predict(features)).sum()
}

/// The records of one device that a model learned from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub device: String,
    pub records: usize,
    /// The tree library that fitted them.
    pub booster: String,
    /// For records that adapted an existing model: the factor on their trees, from 0 to 1.
    #[serde(rename = "trust")]
    pub shrinkage: Option<f32>,
    pub tasks: Vec<TaskHash>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ModelError {
    #[error("not a cost model: {0}")]
    Malformed(String),
    #[error(
        "the model's format is version {0}, and this tune reads {FORMAT_VERSION}; upgrade tune"
    )]
    Newer(u32),
    #[error(
        "the model was trained on other features (version {0}) than this tune computes (version \
         {FEATURE_VERSION}); train it again from its logs"
    )]
    OtherFeatures(u32),
    #[error("{0}")]
    TooLittleData(&'static str),
    #[error(transparent)]
    Fit(#[from] FitError),
}

#[derive(Serialize)]
struct File<'a> {
    format: &'a str,
    version: u32,
    #[serde(flatten)]
    model: &'a Model,
}

impl Model {
    /// The model inside the binary.
    pub fn shipped() -> &'static Model {
        static MODEL: LazyLock<Model> = LazyLock::new(|| SHIPPED.parse().expect("a test reads it"));
        &MODEL
    }

    pub fn trained_on(&self) -> impl Iterator<Item = &Provenance> {
        self.cpu.iter().chain(&self.gpu).flat_map(|part| &part.trained_on)
    }

    /// Whether the model has learned anything about this kind of target.
    pub fn covers(&self, target: &Target) -> bool {
        self.part(target).is_some()
    }

    /// A model that knows nothing of GPUs estimates as the shipped one does.
    pub(crate) fn gpu_constants(&self) -> GpuConstants {
        let part = self.gpu.as_ref().or(Model::shipped().gpu.as_ref());
        part.and_then(|part| part.constants).unwrap_or_default()
    }

    /// What picks default schedules. Constants and trees that have seen only other tuners' GPU
    /// programs favour smaller tiles than ours do well with, and no measurement follows to correct
    /// them. A GPU's proposer is trained only on our programs, so it shows whether there were any.
    pub(crate) fn for_defaults(&self, target: &Target) -> &Model {
        static UNFITTED: LazyLock<Model> =
            LazyLock::new(|| Model { cpu: None, gpu: Some(Part::default()) });
        let knows_ours = self.gpu.as_ref().is_some_and(|part| part.proposer.is_trained());
        if target.is_simt() && !knows_ours { &UNFITTED } else { self }
    }

    pub(crate) fn trees(&self, target: &Target) -> Trees<'_> {
        self.part(target).map_or_else(Trees::default, |part| Trees {
            base: &part.trees,
            base_share: part.share_on(target),
            adapted: &part.adapted,
        })
    }

    pub(crate) fn proposer(&self, target: &Target) -> Proposer {
        self.part(target)
            .map(|part| part.proposer.scaled(part.share_on(target)))
            .unwrap_or_default()
    }

    fn part(&self, target: &Target) -> Option<&Part> {
        if target.is_simt() { self.gpu.as_ref() } else { self.cpu.as_ref() }
    }
}

impl Part {
    fn share_on(&self, target: &Target) -> f32 {
        let known = &self.instruction_sets;
        if known.is_empty() || known.contains(&target.instruction_set()) {
            1.0
        } else {
            FOREIGN_SHARE
        }
    }

    /// `like` is any target of the part's kind.
    fn check(&self, like: &Target) -> Result<(), ModelError> {
        // Features are added at the end, so an older model uses the first of today's.
        let names = feature_names(like).iter().take(self.features.len());
        if self.feature_version != FEATURE_VERSION || !self.features.iter().eq(names) {
            return Err(ModelError::OtherFeatures(self.feature_version));
        }
        if self.constants.is_some_and(|constants| !constants.is_possible()) {
            return Err(ModelError::Malformed("one of its constants is out of range".into()));
        }
        let mut forests = self.trees.iter().chain(&self.adapted);
        let trees = forests.try_for_each(|forest| forest.check(self.features.len()));
        trees.and(self.proposer.check()).map_err(|cause| ModelError::Malformed(cause.to_owned()))
    }
}

impl FromStr for Model {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Model, ModelError> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u32,
        }
        let malformed = |error: serde_json::Error| ModelError::Malformed(error.to_string());
        let text = text.trim_start_matches('\u{feff}');
        let header: Header = serde_json::from_str(text).map_err(malformed)?;
        if header.format != FORMAT {
            return Err(ModelError::Malformed(format!("its format is {:?}", header.format)));
        } else if header.version > FORMAT_VERSION {
            return Err(ModelError::Newer(header.version));
        }
        let model: Model = serde_json::from_str(text).map_err(malformed)?;
        for (is_simt, part) in [(false, &model.cpu), (true, &model.gpu)] {
            part.iter().try_for_each(|part| part.check(&Target::typical(is_simt)))?;
        }
        Ok(model)
    }
}

/// The text of the model's file.
impl fmt::Display for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = File { format: FORMAT, version: FORMAT_VERSION, model: self };
        writeln!(formatter, "{}", serde_json::to_string(&file).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_model_is_current_and_small() {
        SHIPPED.parse::<Model>().unwrap();
        assert!(SHIPPED.len() < 2_000_000);
    }
}
