//! Rules that derive a task's schedules from decisions.
//!
//! The machine's numbers come from `tune_target`, which says where each is from. Every number that
//! is written in this crate is a judgement: none was fitted to measurements or taken from a manual.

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
