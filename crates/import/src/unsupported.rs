//! One error for all the operators of a model that cannot be read.

use std::collections::BTreeMap;

use tune_graph::{Result, ensure};

/// How many nodes of one operator are named.
const NODES_SHOWN: usize = 5;

/// The nodes of each operator that is not supported.
#[derive(Default)]
pub(crate) struct Unsupported(BTreeMap<String, Vec<String>>);

impl Unsupported {
    pub fn add(&mut self, operator: String, node: String) {
        self.0.entry(operator).or_default().push(node);
    }

    pub fn check(self) -> Result<()> {
        let line = |(operator, nodes): (&String, &Vec<String>)| {
            let shown = nodes[..nodes.len().min(NODES_SHOWN)].join(", ");
            match nodes.len().saturating_sub(NODES_SHOWN) {
                0 => format!("\n  {operator}: {shown}"),
                more => format!("\n  {operator}: {shown} and {more} more"),
            }
        };
        let lines: String = self.0.iter().map(line).collect();
        ensure!(self.0.is_empty(), "these operators are not supported:{lines}");
        Ok(())
    }
}
