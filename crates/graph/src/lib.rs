//! Networks as tasks: operators, folding, fusion, layouts and the memory plan.
//!
//! An importer calls a [`Graph`]'s operators on [`View`]s, and [`Graph::finish`] gives a
//! [`Network`].
//!
//! ```
//! use tune_graph::{Graph, Port};
//! use tune_ir::DType;
//!
//! let mut graph = Graph::default();
//! let x = graph.input(Port::new("x", DType::F32, &[4, 2]))?;
//! let weights = graph.floats(DType::F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?;
//! let product = graph.matmul(&x, &weights)?;
//! let y = graph.elementwise([&product], |[x]| x.max(0.0))?;
//! graph.output("y", &y)?;
//! assert_eq!(graph.finish()?.tasks.len(), 1);
//! # Ok::<(), tune_graph::GraphError>(())
//! ```

mod arena;
mod arrangement;
mod axes;
mod bookkeeping;
mod branches;
mod chains;
mod classes;
mod control;
mod dag;
mod deferral;
mod draft;
mod error;
mod evaluate;
mod flow;
mod fold;
mod fusion;
mod graph;
mod index;

mod layout;
mod lower;
mod narrow;
mod network;
mod ops;
mod rewrite;
mod scalar;
mod state;
mod strassen;
mod symbolic;
mod tied;
mod values;
mod view;

pub use arena::{Arena, plan_arena};
pub use branches::{Branch, Loop, MAX_TURNS, Turn};
pub use control::{Control, Declared, Origin};
pub use error::{GraphError, Result};
pub use evaluate::{Evaluator, evaluate_network};
pub use flow::Limit;
pub use graph::Graph;
pub use index::Index;
pub use narrow::{Mix, Narrowable, Precision, Types, WeightPrecision};
pub use network::{Call, Callee, Network, Piece, Port, Quantization, Value, ValueId};
pub use ops::{
    Activation, Cell, Convolution, Interpolation, Outside, Padding, Recurrence, Regions, Sequence,
    Window,
};
pub use scalar::Scalar;
pub use state::StateId;
pub use view::{Extent, View, broadcast_shape, check_shape, with};
