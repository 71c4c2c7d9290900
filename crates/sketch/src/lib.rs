//! Rules that derive a task's schedules from decisions.

mod decision;

pub use decision::{Choice, Chooser, Decision, DecisionKey};
