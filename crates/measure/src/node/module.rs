//! An entry point of a built JavaScript module, called in Node as its users call it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tune_loader::{Interface, Port};
use tune_toolchain::array_type;

use super::process::Node;
use crate::library::Entry;

pub struct ModuleEntry {
    node: Node,
    outputs: usize,
}

impl ModuleEntry {
    /// `data` holds the inputs and then the constants, at the shapes that `entry` has.
    pub fn new(
        path: &Path,
        threads: Option<usize>,
        entry: &Interface,
        data: &[Vec<u8>],
    ) -> Result<ModuleEntry> {
        let given = |ports: &[Port]| -> Value {
            ports.iter().map(|it| json!({"name": it.name, "type": array_type(it.dtype), "shape": it.shape, "bytes": it.bytes()})).collect()
        };
        let request = json!({
            "path": std::path::absolute(path)?.to_string_lossy(), "task": entry.task, "threads": threads,
            "inputs": given(&entry.inputs), "constants": given(&entry.constants),
        });
        let node = Node::start()?;
        node.ask::<()>("create", request, &data.concat())?;
        Ok(ModuleEntry { node, outputs: entry.outputs.len() })
    }
}

impl Entry for ModuleEntry {
    fn time(&mut self, runs: usize) -> Result<f64> {
        Ok(self.node.ask("run", json!({"runs": runs}), &[])?.0)
    }

    fn profile(&mut self) -> Result<Vec<f64>> {
        Ok(self.node.ask("profile", json!({}), &[])?.0)
    }

    fn outputs(&self) -> Result<Vec<(Vec<i64>, Vec<u8>)>> {
        (0..self.outputs)
            .map(|position| self.node.ask("output", json!({"position": position}), &[]))
            .collect()
    }

    fn clamped_indices(&mut self) -> Result<Option<u64>> {
        Ok(self.node.ask("clampedIndices", json!({}), &[])?.0)
    }
}
