//! The part of a record that names its task and its device.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tune_records::{Device, LineError, json_cause};
use tune_target::{Cpu, Machine, Target, TargetSpec};

/// In the order of the newest version's array. Older versions leave out the end.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct AnsorHead {
    pub key: String,
    target: String,
    #[serde(default)]
    hardware: Option<[i64; 8]>,
    #[serde(default)]
    host: String,
    #[serde(default)]
    layout_rewrite: u8,
    #[serde(default)]
    input_names: Vec<String>,
}

impl AnsorHead {
    pub fn parse(json: &str) -> Result<AnsorHead, LineError> {
        let cause = |error| format!("in the record's task, {}", json_cause(&error));
        serde_json::from_str(json).map_err(|error| LineError::Malformed(cause(error)))
    }

    /// As TVM would write it. On a CPU it packs weights ahead of time, as we do.
    pub fn new(key: &str, target: &Target) -> AnsorHead {
        AnsorHead {
            key: key.to_owned(),
            target: target.tvm_string(),
            hardware: Some(target.tvm_hardware()),
            host: target.tvm_host_string(),
            layout_rewrite: if target.is_simt() { 0 } else { 2 },
            input_names: Vec::new(),
        }
    }

    pub fn with_key(&self, key: &str) -> AnsorHead {
        AnsorHead { key: key.to_owned(), ..self.clone() }
    }

    /// The target as a user would name it, if it is one that we know.
    pub fn target_spec(&self) -> Option<TargetSpec> {
        let spec = self.target.parse::<TargetSpec>().ok()?;
        Some(spec.clone().with_host(&self.host).unwrap_or(spec))
    }

    /// A bare `llvm` or `cuda`, or a processor that we do not know, gives a guess.
    pub fn device(&self) -> Device {
        let named = self.target_spec().filter(|spec| !spec.asks_device());
        let named = named.and_then(|spec| spec.resolve(&Machine::host()).ok());
        let is_guess = named.is_none();
        let target = named.unwrap_or_else(|| {
            Target::typical(self.target.starts_with("cuda") || self.target.contains("gpu"))
        });
        let target = match self.hardware {
            Some([cores, ..]) if Cpu::THREADS.contains(&(cores as usize)) => {
                target.with_threads(cores as usize)
            }
            _ => target,
        };
        let name = if is_guess { self.target.trim() } else { "" };
        Device { is_guess, ..Device::new(name, target) }
    }

    /// The newest version's array.
    pub(super) fn array(&self) -> impl Serialize {
        let hardware = self.hardware.unwrap_or_else(|| self.device().target.tvm_hardware());
        (&self.key, &self.target, hardware, &self.host, self.layout_rewrite, &self.input_names)
    }
}

/// What a key's flat and nested forms have in common.
pub fn key_identity(key: &str) -> String {
    fn flatten(value: &Value, items: &mut Vec<String>) {
        match value {
            Value::Array(inner) => inner.iter().for_each(|item| flatten(item, items)),
            other => items.push(other.to_string()),
        }
    }
    let Ok(value) = serde_json::from_str(key) else { return key.to_owned() };
    let mut items = Vec::new();
    flatten(&value, &mut items);
    items.join(",")
}
