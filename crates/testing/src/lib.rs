//! What the tests of several crates share: skipping, reference results, random tasks and kept cases.

mod answers;
mod case;
mod environment;
mod expected;
mod pages;
mod random_task;
mod spilling;

pub use answers::{assert_matches, mismatch, random_inputs, random_sizes};
pub use case::{Case, cases};
pub use environment::{
    VALIDATED, has_node, has_vulkan, python, repository, seeds, shared, shared_files, skip,
};
pub use expected::{Expected, expected};
pub use pages::assert_page_is;
pub use random_task::{random_task, random_varying_task};
pub use spilling::{SPILLING_STEPS, SQUARE};
