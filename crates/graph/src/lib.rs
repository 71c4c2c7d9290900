//! Networks as tasks: operators, folding, fusion, layouts and the memory plan.

mod arena;
mod network;

pub use arena::{Arena, plan_arena};
pub use network::{Call, Network, Piece, Port, Quantization, Value, ValueId};
