//! Tensor expressions, tasks, their text format and the reference evaluator.

mod array;
mod dtype;
mod expr;
mod task;
mod workload;

pub use array::Array;
pub use dtype::DType;
pub use expr::{BinaryOp, CompareOp, Expr, MathFn};
pub use task::{Axis, Compute, ReduceOp, Reduction, Source, Task, TaskError, Tensor, TensorId};
pub use workload::{Group, WeightedTask, Workload};
