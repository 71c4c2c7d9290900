//! What a trial ran on.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tune_ir::StableHasher;
use tune_target::Target;

/// Times are comparable between trials whose devices have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(u64);

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The processor's own name. Empty where nothing ran.
    pub name: String,
    /// What the programs were compiled for, with the kernels' thread count.
    pub target: Target,
    /// What moves timings, such as a Jetson's power mode and clocks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// The CUDA driver's, such as 11040, which a build's compiler must suit. It is no part of the id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<u32>,
    /// The source did not say which processor it was, so `target` is only of the right kind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guess: bool,
}

impl Device {
    pub fn new(name: impl Into<String>, target: Target) -> Device {
        Device {
            name: name.into(),
            target,
            settings: BTreeMap::new(),
            driver_version: None,
            is_guess: false,
        }
    }

    pub fn id(&self) -> DeviceId {
        let hash = StableHasher::default().text(&self.name).text(&self.target.to_string());
        let add =
            |hash: StableHasher, (name, value): (&String, &String)| hash.text(name).text(value);
        DeviceId(self.settings.iter().fold(hash, add).finish())
    }

    /// Whether its programs were made for this very processor and thread count.
    pub fn is_exactly(&self, target: &Target) -> bool {
        !self.is_guess && self.target.to_string() == target.to_string()
    }

    /// Whether both are CPUs or both are GPUs, so that its schedules may serve.
    pub fn is_like(&self, target: &Target) -> bool {
        self.target.is_simt() == target.is_simt()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name.as_str(), self.is_guess) {
            ("", _) => self.target.fmt(f),
            (name, true) => f.write_str(name),
            (name, false) => write!(f, "{} ({name})", self.target),
        }?;
        self.settings.iter().try_for_each(|(name, value)| write!(f, ", {name} {value}"))
    }
}
