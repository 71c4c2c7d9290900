//! Rules that derive a task's schedules from decisions.

mod builder;
mod cpu;
mod decision;
mod space;
mod structure;

pub use decision::{Choice, Chooser, Decision, DecisionKey};
pub use space::{Space, SpaceKind};
