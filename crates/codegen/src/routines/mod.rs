//! Prints a network's fixed routines, from templates in C for CPUs and in CUDA C for GPUs.

mod cpu;
mod cuda;

use tune_ir::{Algorithm, DType, Routine};

pub use self::cpu::print_c_routine;
pub use self::cuda::print_cuda_routine;
use crate::cuda::storage_type;
use crate::{Role, Storage};

/// The argument, after a routine's operand and result, in which it counts clamped indices. It holds
/// `u32` tallies, all of which every run writes.
pub const TALLIES_ARGUMENT: usize = 2;
const INDICES_PER_TALLY: i64 = 16384;

fn tallies(routine: &Routine) -> i64 {
    parts(routine.shape.iter().product(), INDICES_PER_TALLY)
}

fn parts(whole: i64, part: i64) -> i64 {
    (whole + part - 1) / part
}

fn bytes(dtype: DType, shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize * dtype.bytes()
}

fn arguments(routine: &Routine) -> Vec<Storage> {
    let (dtype, shape) = routine.result();
    let mut sizes = vec![bytes(routine.dtype, &routine.shape), bytes(dtype, &shape)];
    if let Algorithm::ClampIndices { .. } = routine.algorithm {
        sizes.push(bytes(DType::U32, &[tallies(routine)]));
    }
    let argument = |(position, bytes)| Storage { bytes, role: Role::Argument(position) };
    sizes.into_iter().enumerate().map(argument).collect()
}

fn unsigned(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][dtype.bytes().ilog2() as usize]
}

fn value_type(dtype: DType) -> &'static str {
    storage_type(if dtype == DType::Bool { DType::U8 } else { dtype })
}

/// Integers wrap, which C promises only of unsigned ones.
fn sum_type(dtype: DType) -> &'static str {
    storage_type(if dtype.is_float() { dtype } else { unsigned(dtype) })
}

fn wide(number: i64) -> String {
    format!("{number}LL")
}

fn flag(holds: bool) -> String {
    u8::from(holds).to_string()
}

/// Replaces each `$WORD` of a template: the routine's own, and those in `more`.
fn fill(template: &str, routine: &Routine, more: &[(&str, String)]) -> String {
    let (dtype, [_, length, inner]) = (routine.dtype, routine.shape);
    let mut words = vec![
        ("$VALUE", value_type(dtype).to_owned()),
        ("$LENGTH", wide(length)),
        ("$INNER", wide(inner)),
    ];
    words.extend(match &routine.algorithm {
        Algorithm::TopPositions { count, largest } => {
            vec![("$COUNT", wide(*count)), ("$LARGEST", flag(*largest))]
        }
        Algorithm::RunningSum { exclusive, reverse } => vec![
            ("$SUM", sum_type(dtype).to_owned()),
            ("$EXCLUSIVE", flag(*exclusive)),
            ("$REVERSE", flag(*reverse)),
        ],
        Algorithm::ClampIndices { extents } => vec![
            ("$EXTENTS", extents.iter().map(i64::to_string).collect::<Vec<_>>().join(", ")),
            ("$ELEMENTS", wide(routine.shape.iter().product())),
            ("$PART", wide(INDICES_PER_TALLY)),
        ],
    });
    words.iter().chain(more).fold(template.to_owned(), |text, (word, by)| text.replace(word, by))
}
