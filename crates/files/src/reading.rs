//! The shapes and types in which a model was read. A log holds them, so that a build needs
//! no flags or samples.

use serde::{Deserialize, Serialize};
use tune_graph::{Mix, Types};

use crate::shaping::Shaping;

/// Written as a task's identity is.
pub use tune_ir::TaskHash as Fingerprint;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Of the model's shapes, since one log may serve several models.
    pub outline: Fingerprint,
    #[serde(default, skip_serializing_if = "Shaping::is_empty")]
    pub shaping: Shaping,
    #[serde(default)]
    pub asked: Types,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_error: Option<f64>,
    #[serde(default)]
    pub mix: Mix,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
}

/// What a mix's ranges and its error were measured on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// As the user named it.
    pub file: String,
    pub samples: usize,
    /// Of the samples, and of the model's weights.
    pub data: Fingerprint,
    pub weights: Fingerprint,
    /// The largest error of any output on any sample, as a share of its largest float32 value.
    pub error: f64,
}

impl Reading {
    pub fn json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("it has only string keys")
    }
}
