//! Schedule steps, the loop state they build, and its lowering to loops.

mod geometry;
mod loops;
mod lower;
mod state;
mod step;
mod step_json;

pub use geometry::{Extent, Geometry, Operand, run_length, volume};
pub use loops::{
    Access, Atom, Buffer, BufferId, Digit, Distribution, Dot, GpuLaunch, Index, IndexOp, Interval,
    Kernel, LoadKind, Loop, LoopKind, Memory, OperandLoad, Program, Ranges, Real, Recipe, Staging,
    Stmt, Value, Var, Variable, WarpProduct, evaluate, index_of, wavefronts,
};
pub use lower::{LowerError, MAX_SHUFFLED_STRIDE, infer_bounds, lower, native_lanes};
pub use state::{
    Definition, DimensionTerm, Factor, Formula, Iter, IterKey, Place, Prefetch, Read, Relation,
    Scaled, Spans, Stage, StageKey, State, StepError, StoredFactor, Work,
};
pub use step::{Annotation, IterId, LayoutPart, Scope, StageId, Step, UnrollLimit};
