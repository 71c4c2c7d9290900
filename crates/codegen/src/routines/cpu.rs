//! Routines for CPUs. Each is one kernel in C, which is compiled with the library's runtime.

use tune_ir::{Algorithm, Routine};

use super::{arguments, fill, flag, parts, tallies, unsigned, value_type, wide};
use crate::{Call, Launch, Manifest, Source};

/// How many running sums that lie side by side a thread advances together.
const SUMS_PER_ITEM: i64 = 64;

/// C that needs `stdint.h` and `string.h`. Its names all start with `symbol`.
pub fn print_c_routine(routine: &Routine, symbol: &str) -> Source {
    let (dtype, [outer, _, inner]) = (routine.dtype, routine.shape);
    let (template, mut words, items, scratch_bytes) = match routine.algorithm {
        Algorithm::TopPositions { count, .. } => {
            let (entry, entry_bytes) =
                if dtype.bytes() > 4 { ("unsigned __int128", 16) } else { ("uint64_t", 8) };
            let words = vec![
                ("$ENTRY", entry.to_owned()),
                ("$BITS", value_type(unsigned(dtype)).to_owned()),
                ("$IS_FLOAT", flag(dtype.is_float())),
                ("$IS_SIGNED", flag(dtype.is_float() || dtype.is_signed_integer())),
            ];
            (include_str!("top_k.c"), words, outer * inner, count as usize * entry_bytes)
        }
        Algorithm::RunningSum { .. } => {
            let width = inner.min(SUMS_PER_ITEM);
            let words = vec![("$WIDTH", wide(width))];
            (include_str!("running_sum.c"), words, outer * parts(inner, width), 0)
        }
        Algorithm::ClampIndices { .. } => {
            (include_str!("clamp_indices.c"), Vec::new(), tallies(routine), 0)
        }
    };
    words.push(("$NAME", symbol.to_owned()));
    let buffers = arguments(routine);
    let call = Call {
        symbol: symbol.to_owned(),
        buffers: (0..buffers.len()).collect(),
        launch: Launch::Cpu { items: items as u64, scratch_bytes },
    };
    let manifest = Manifest { buffers, prepare: Vec::new(), run: vec![call] };
    Source { text: fill(template, routine, &words), manifest }
}
