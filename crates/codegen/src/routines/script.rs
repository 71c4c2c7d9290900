//! Routines beside WebAssembly. The runtime has each in JavaScript, so only its numbers are printed.

use serde_json::json;
use tune_ir::{Algorithm, ReduceOp, Routine, Size};

use super::manifest;
use crate::{Call, Launch, Source, size_json};

/// The JSON of a `Routine` in the runtime's `plan.d.ts`.
pub fn print_script_routine(routine: &Routine, symbol: &str) -> Source {
    let mut text = match &routine.algorithm {
        Algorithm::TopPositions { count, largest } => {
            json!({"sizes": [size_json(*count)], "largest": largest})
        }
        Algorithm::RunningSum { exclusive, reverse } => {
            json!({"exclusive": exclusive, "reverse": reverse})
        }
        Algorithm::ClampIndices { extents } => {
            json!({"sizes": Vec::from_iter(extents.iter().copied().map(size_json))})
        }
        Algorithm::Scatter { count, op } => {
            let join = op.map(|op| match op {
                ReduceOp::Sum => "sum",
                ReduceOp::Product => "product",
                ReduceOp::Max => "max",
                ReduceOp::Min => "min",
            });
            json!({"sizes": [size_json(*count)], "join": join})
        }
        Algorithm::TruePositions | Algorithm::Suppress => json!({}),
    };
    text["name"] = routine.name().into();
    text["dtype"] = routine.dtype.name().into();
    text["shape"] = routine.shape.map(size_json).into();
    let launch = Launch::Cpu { items: 1, scratch_bytes: 0 };
    let call = |buffers| Call { symbol: symbol.to_owned(), buffers, sizes: Vec::new(), launch };
    Source { text: text.to_string(), manifest: manifest(routine, call, Size::ONE) }
}
