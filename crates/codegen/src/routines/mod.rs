//! Prints a network's fixed routines, from templates in C, CUDA C and WGSL, or as data for JavaScript.

mod cpu;
mod cuda;
mod script;
mod template;
mod wgsl;

use tune_ir::{Algorithm, DType, ReduceOp, Routine, Size};

pub use self::cpu::print_c_routine;
pub use self::cuda::print_cuda_routine;
pub use self::script::print_script_routine;
pub use self::wgsl::print_wgsl_routine;
use crate::c_text;
use crate::cuda::storage_type;
use crate::{Call, Manifest, Role, Scaling, Storage};

const INDICES_PER_TALLY: i64 = 16384;

fn tallies(routine: &Routine) -> i64 {
    routine.elements().div_ceil(INDICES_PER_TALLY).bound().max(1)
}

fn parts(whole: i64, part: i64) -> i64 {
    (whole + part - 1) / part
}

fn bytes(dtype: DType, shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize * dtype.bytes()
}

/// The operands, the result, and any tallies.
fn arguments(routine: &Routine) -> Vec<Storage> {
    let (dtype, shape) = routine.result();
    let all = routine.operands().into_iter().chain([(dtype, shape.iter().product())]);
    let argument = |(position, (dtype, elements)): (usize, (DType, Size))| Storage {
        bytes: bytes(dtype, &[elements.bound()]),
        role: Role::Argument(position),
    };
    let mut buffers: Vec<Storage> = all.enumerate().map(argument).collect();
    if let Algorithm::ClampIndices { .. } = routine.algorithm {
        buffers
            .push(Storage { bytes: bytes(DType::U32, &[tallies(routine)]), role: Role::Tallies });
    }
    buffers
}

/// That of one kernel, which takes every argument and has `work` items or blocks.
fn manifest(routine: &Routine, call: impl FnOnce(Vec<usize>) -> Call, work: Size) -> Manifest {
    let buffers = arguments(routine);
    let call = call((0..buffers.len()).collect());
    let scaling = (!routine.symbols().is_empty()).then(|| Scaling {
        run: vec![(call.clone(), [work, Size::ONE, Size::ONE])],
        ..Scaling::default()
    });
    Manifest { buffers, prepare: Vec::new(), run: vec![call], scaling }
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

/// In a template, the sizes follow the buffers.
fn spelled(size: Size, routine: &Routine) -> String {
    let first = arguments(routine).len();
    size.fixed().map_or_else(
        || c_text(size, &|symbol| format!("(long long)buffers[{}]", first + symbol.number)),
        wide,
    )
}

fn flag(holds: bool) -> String {
    u8::from(holds).to_string()
}

/// Replaces each `$WORD` of a template: the routine's own, and those in `more`.
fn fill(template: &str, routine: &Routine, more: &[(&str, String)]) -> String {
    let (dtype, [_, length, inner]) = (routine.dtype, routine.shape);
    let size = |size: Size| spelled(size, routine);
    let mut words = vec![
        ("$VALUE", value_type(dtype).to_owned()),
        ("$LENGTH", size(length)),
        ("$INNER", size(inner)),
    ];
    words.extend(match &routine.algorithm {
        Algorithm::TopPositions { count, largest } => {
            vec![("$COUNT", size(*count)), ("$LARGEST", flag(*largest))]
        }
        Algorithm::RunningSum { exclusive, reverse } => vec![
            ("$SUM", sum_type(dtype).to_owned()),
            ("$EXCLUSIVE", flag(*exclusive)),
            ("$REVERSE", flag(*reverse)),
        ],
        Algorithm::ClampIndices { extents } => vec![
            ("$EXTENTS", extents.iter().map(|it| size(*it)).collect::<Vec<_>>().join(", ")),
            ("$ELEMENTS", size(routine.elements())),
            ("$PART", wide(INDICES_PER_TALLY)),
        ],
        Algorithm::Scatter { count, op } => {
            let joined = match op {
                None => "update",
                Some(ReduceOp::Sum) => "($SUM)old + ($SUM)update",
                Some(ReduceOp::Product) => "($SUM)old * ($SUM)update",
                Some(ReduceOp::Max) => "update > old || update != update ? update : old",
                Some(ReduceOp::Min) => "update < old || update != update ? update : old",
            };
            vec![
                ("$COUNT", size(*count)),
                ("$JOINED", joined.to_owned()),
                ("$SUM", sum_type(dtype).to_owned()),
            ]
        }
        Algorithm::TruePositions | Algorithm::Suppress => Vec::new(),
    });
    words.iter().chain(more).fold(template.to_owned(), |text, (word, by)| text.replace(word, by))
}
