//! The index algebra: quasi-affine integer expressions, their ranges and their simplification.
//!
//! It is generic over a [`Variable`]: a stage's axes, a program's loops, or the subexpressions that
//! the bounds check cannot see into. A variable is any integer with a range. So an extent that is
//! known only at run time is a variable too, and a fact keeps its loop's variable below it. A
//! stride that is known only then makes an [`IndexOp::Product`].

mod axes;
mod interval;
mod simplifier;
mod sum;

pub use axes::{AxisIndex, AxisVar};
pub use interval::{Bound, Interval};
pub use simplifier::Simplifier;
pub use sum::{Atom, Index, IndexOp, Term, UsesVariables, Variable};
