//! What the tests of several crates share: skipping, reference results and random tasks.

mod answers;
mod environment;
mod expected;
mod random_task;
mod spilling;

pub use answers::{assert_matches, mismatch, random_inputs};
pub use environment::{python, repository, seeds, shared, shared_files, skip};
pub use expected::{Expected, expected};
pub use random_task::random_task;
pub use spilling::{SPILLING_STEPS, SQUARE};
