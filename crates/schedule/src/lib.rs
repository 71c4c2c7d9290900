//! Schedule steps, the loop state they build, and its lowering to loops.

mod step;

pub use step::{Annotation, IterId, LayoutPart, Scope, StageId, Step};
