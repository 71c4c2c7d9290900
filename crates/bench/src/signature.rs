//! The types and shapes that an entry point works on. Times compare only where these agree.

use serde::{Deserialize, Serialize};
use tune_loader::{Interface, Port};

/// Each tensor is written like `float32[1, 128]`. Names are left out, since exporters renumber them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// How many times the entry point counts in the total.
    pub weight: u64,
    pub inputs: Vec<String>,
    pub constants: Vec<String>,
    pub outputs: Vec<String>,
}

impl Signature {
    pub(crate) fn of(interface: &Interface, weight: u64) -> Signature {
        let listed = |ports: &[Port]| {
            ports.iter().map(|port| format!("{}{}", port.dtype, port.spelled_shape())).collect()
        };
        Signature {
            weight,
            inputs: listed(&interface.inputs),
            constants: listed(&interface.constants),
            outputs: listed(&interface.outputs),
        }
    }

    fn difference(&self, new: &Signature) -> Option<String> {
        let lists = [
            ("input", &self.inputs, &new.inputs),
            ("constant", &self.constants, &new.constants),
            ("output", &self.outputs, &new.outputs),
        ];
        for (kind, old, new) in lists {
            if old.len() != new.len() {
                return Some(format!("it has {} {kind}(s), not {}", old.len(), new.len()));
            }
            if let Some(at) = old.iter().zip(new).position(|(old, new)| old != new) {
                return Some(format!(
                    "its {kind} {at} is {}, not {}",
                    old[at].escape_debug(),
                    new[at]
                ));
            }
        }
        let (old, new) = (self.weight, new.weight);
        (old != new).then(|| format!("a task of it has the weight {old}, not {new}"))
    }
}

/// Refuses a baseline whose entry points differ from the timed ones.
pub(crate) fn check_same_signatures(old: &[Signature], new: &[Signature]) -> anyhow::Result<()> {
    let difference = match old.len() == new.len() {
        true => old.iter().zip(new).find_map(|(old, new)| old.difference(new)),
        false => Some(format!("it times {} task(s), not {}", old.len(), new.len())),
    };
    difference.map_or(Ok(()), |difference| {
        anyhow::bail!("this baseline does other work: {difference}. Make a new one from this model")
    })
}
