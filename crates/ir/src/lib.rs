//! Tensor expressions, tasks, their text format, the index algebra and the reference evaluator.
//!
//! ```
//! use tune_ir::{Array, DType, Task, evaluate};
//!
//! let task: Task = "task total  input x: float32[3]  output y[] = sum(k: 3; x[k])".parse()?;
//! let x = Array::from_f64(DType::F32, &[3], [1.0, 2.0, 4.0]);
//! assert_eq!(evaluate(&task, &[x])[0].f64_at(0), 7.0);
//! # Ok::<(), tune_ir::ParseError>(())
//! ```

mod array;
mod check;
mod evaluate;
mod expr;
mod flops;
mod identity;
mod index;
pub mod limits;
mod routine;
mod size;
mod synopsis;
mod table;
mod task;
mod text;
mod varying;
mod workload;

pub use array::Array;
pub use evaluate::{Sample, Sampler, evaluate, evaluate_at};
pub use expr::{BinaryOp, CompareOp, Expr, MathFn};
pub use identity::{StableHasher, TaskHash};
pub use index::{
    Atom, AxisIndex, AxisVar, Bound, Index, IndexOp, Interval, Simplifier, Term, UsesVariables,
    Variable,
};
pub use routine::{Algorithm, Routine};
pub use size::{Arithmetic, Size, Symbol};
pub use synopsis::Synopsis;
pub use table::Table;
pub use task::{Axis, Compute, ReduceOp, Reduction, Source, Task, TaskError, Tensor, TensorId};
pub use text::{ParseError, parse_tasks, print_tasks};
pub use tune_dtype::DType;
pub use varying::{samples, symbols_in};
pub use workload::{Group, WeightedTask, Workload};
