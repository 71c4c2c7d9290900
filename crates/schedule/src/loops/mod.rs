//! The loop IR: what lowering produces and code generators print.

mod display;
mod fold;
mod index;
mod launch;
mod program;
mod ranges;
mod unroll;
mod value;
mod warp;

pub use index::{Atom, Index, IndexOp, Interval, Var, evaluate, index_of};
pub use launch::GpuLaunch;
pub use program::{
    Buffer, BufferId, Digit, Kernel, Loop, LoopKind, Memory, Program, Recipe, Staging, Stmt,
    Variable,
};
pub use ranges::Ranges;
pub use value::{Access, Dot, Real, Value};
pub use warp::{Distribution, LoadKind, OperandLoad, WarpProduct, wavefronts};
