//! Rules that derive a task's schedules from decisions.

mod builder;
mod candidate;
mod capabilities;
mod cpu;
mod decision;
mod gpu;
mod grid;
mod lengths;
mod space;
mod structure;
mod variation;

pub use candidate::{Answer, Candidate, answer_to, distance};
pub use capabilities::SpaceKind;
pub use decision::{Choice, Chooser, Decision, DecisionKey};
pub use grid::Grid;
pub use space::Space;
