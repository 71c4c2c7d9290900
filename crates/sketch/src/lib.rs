//! Rules that derive a task's schedules from decisions.

mod builder;
mod candidate;
mod cpu;
mod decision;
mod gpu;
mod grid;
mod space;
mod structure;
mod variation;

pub use candidate::{Answer, Candidate, answer_to, distance};
pub use decision::{Choice, Chooser, Decision, DecisionKey};
pub use grid::Grid;
pub use space::{Space, SpaceKind};

/// How many tiles of this length cover an extent.
fn tiles_in(extent: i64, length: i64) -> i64 {
    (extent + length - 1) / length
}
