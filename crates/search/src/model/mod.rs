//! What is learned from measurements and carried to other runs, and the file that holds it.

mod accuracy;
mod correction;
mod proposer;
mod training;

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tune_cost::{FEATURE_VERSION, FitError, Forest, feature_names};
use tune_ir::TaskHash;
use tune_target::{Cpu, Gpu, Target};

pub use accuracy::{Accuracy, accuracy, cross_validate};
pub(crate) use correction::{Example, fit_correction};
pub(crate) use proposer::{Proposer, SpaceProposer};
pub use training::{Series, adapt, train};

const FORMAT: &str = "tune-model";
const FORMAT_VERSION: u32 = 1;
const SHIPPED: &str = include_str!("../../shipped-model.json");

/// Trees that correct the analytic estimate, and a proposer, for CPUs, GPUs or both. The default
/// has learned nothing, and so predicts the estimate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    cpu: Option<Part>,
    gpu: Option<Part>,
}

/// CPUs and GPUs have different features, so they share nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Part {
    feature_version: u32,
    features: Vec<String>,
    trained_on: Vec<Provenance>,
    trees: Vec<Forest>,
    proposer: Proposer,
}

/// The records of one device that a model learned from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub device: String,
    pub records: usize,
    /// The tree library that fitted them.
    pub booster: String,
    /// For records that adapted an existing model: how far their trees count, from 0 to 1.
    pub trust: Option<f32>,
    pub tasks: Vec<TaskHash>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ModelError {
    #[error("not a cost model that `tune model train` wrote: {0}")]
    Malformed(String),
    #[error(
        "the model's format is version {0}, and this tune reads {FORMAT_VERSION}; upgrade tune"
    )]
    Newer(u32),
    #[error(
        "the model was trained on other features (version {0}) than this tune computes (version \
         {FEATURE_VERSION}); train it again from its logs with `tune model train LOG... -o FILE`"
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
        // A test holds the file to today's features, so the fallback serves only while they change.
        static MODEL: LazyLock<Model> = LazyLock::new(|| SHIPPED.parse().unwrap_or_default());
        &MODEL
    }

    pub fn trained_on(&self) -> impl Iterator<Item = &Provenance> {
        self.cpu.iter().chain(&self.gpu).flat_map(|part| &part.trained_on)
    }

    /// Whether the model has learned anything about this kind of target.
    pub fn covers(&self, target: &Target) -> bool {
        self.part(target).is_some()
    }

    pub(crate) fn trees(&self, target: &Target) -> &[Forest] {
        self.part(target).map_or(&[], |part| &part.trees)
    }

    pub(crate) fn proposer(&self, target: &Target) -> &Proposer {
        static UNTRAINED: Proposer = Proposer::UNTRAINED;
        self.part(target).map_or(&UNTRAINED, |part| &part.proposer)
    }

    fn part(&self, target: &Target) -> Option<&Part> {
        match target {
            Target::Cpu(_) => self.cpu.as_ref(),
            Target::Gpu(_) => self.gpu.as_ref(),
        }
    }
}

impl Part {
    /// `like` is any target of the part's kind.
    fn check(&self, like: &Target) -> Result<(), ModelError> {
        let names = feature_names(like);
        if self.feature_version != FEATURE_VERSION || self.features != names {
            return Err(ModelError::OtherFeatures(self.feature_version));
        }
        let trees = self.trees.iter().try_for_each(|forest| forest.check(names.len()));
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
        model.cpu.iter().try_for_each(|part| part.check(&Target::Cpu(Cpu::host())))?;
        model.gpu.iter().try_for_each(|part| {
            part.check(&Target::Gpu(Gpu::typical(70).expect("a known architecture")))
        })?;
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
