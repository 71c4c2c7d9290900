//! Tuning, and the commands that read what it logs.

mod dumps;
mod in_network;
mod inspecting;
mod learning;
mod refusals;
mod runs;
mod unreliable;

use serde_json::Value;

use crate::folder::{Folder, text};

const MATMUL: &str = "
task matmul
  input A: float32[48, 40]
  constant B: float32[40, 72]
  output C[i: 48, j: 72] = sum(k: 40; A[i, k] * B[k, j])
";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("matmul.tasks", MATMUL);
    folder
}

/// The log's whole trial lines.
fn trials(folder: &Folder, log: &str) -> Vec<Value> {
    let text = text(&folder.read(log));
    let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["kind"] == "trial").collect()
}

/// How many different schedules the log holds. A leader that was timed again is there twice.
fn schedules(folder: &Folder, log: &str) -> usize {
    let trials = trials(folder, log);
    let keys = trials.iter().map(|trial| format!("{} {}", trial["task"], trial["steps"]));
    keys.collect::<std::collections::BTreeSet<_>>().len()
}
