//! Each routine as one function over items, in C that is also CUDA C.
//!
//! A template that says `$LANE` is shared by the `$LANES` threads of a block, which meet at `$MEET`.
//! A CPU runs it with one lane.

use tune_ir::{Algorithm, Routine, Size};

use super::{fill, flag, tallies, unsigned, value_type, wide};

/// How many running sums that lie side by side a CPU's thread advances together.
const SUMS_PER_ITEM: i64 = 64;

pub(super) struct Function {
    pub text: String,
    pub items: Size,
    pub scratch_bytes: usize,
    pub has_lanes: bool,
}

/// `words` spell the function's name, its qualifiers and its lanes.
pub(super) fn function(routine: &Routine, is_on_gpu: bool, words: &[(&str, String)]) -> Function {
    let (dtype, [outer, length, inner]) = (routine.dtype, routine.shape);
    let (template, own, items, scratch_bytes) = match routine.algorithm {
        Algorithm::TopPositions { .. } if is_on_gpu => {
            (include_str!("top_k_by_rank.c"), Vec::new(), outer * length * inner, 0)
        }
        Algorithm::TopPositions { count, .. } => {
            let (entry, entry_bytes) =
                if dtype.bytes() > 4 { ("unsigned __int128", 16) } else { ("uint64_t", 8) };
            let words = vec![
                ("$ENTRY", entry.to_owned()),
                ("$BITS", value_type(unsigned(dtype)).to_owned()),
                ("$IS_FLOAT", flag(dtype.is_float())),
                ("$IS_SIGNED", flag(dtype.is_float() || dtype.is_signed_integer())),
            ];
            (
                include_str!("top_k.c"),
                words,
                outer * inner * count.min(1),
                count.bound() as usize * entry_bytes,
            )
        }
        Algorithm::RunningSum { .. } => {
            let width = if is_on_gpu { 1 } else { inner.bound().min(SUMS_PER_ITEM) };
            (
                include_str!("running_sum.c"),
                vec![("$WIDTH", wide(width))],
                outer * inner.div_ceil(width),
                0,
            )
        }
        Algorithm::ClampIndices { .. } => {
            (include_str!("clamp_indices.c"), Vec::new(), tallies(routine).into(), 0)
        }
        Algorithm::TruePositions => (include_str!("true_positions.c"), Vec::new(), Size::ONE, 0),
        Algorithm::Scatter { .. } => (include_str!("scatter.c"), Vec::new(), Size::ONE, 0),
        Algorithm::Suppress => (include_str!("suppress.c"), Vec::new(), outer, 0),
    };
    let text = fill(template, routine, &[&own, words].concat());
    Function { text, items, scratch_bytes, has_lanes: template.contains("$LANE") }
}
