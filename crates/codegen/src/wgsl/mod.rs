//! Prints a GPU program as WGSL that needs no optional feature.
//!
//! A kernel's buffers are bindings 1, 2 and so on of group 0. Binding 0 is a uniform of `i32`: the
//! number of the dispatch's first block along x, and then the sizes. A dispatch has at most 65535
//! blocks along an axis, so a longer grid takes several.

mod kernel;
mod memory;
mod operators;
mod values;

use std::sync::LazyLock;

use tune_ir::{BinaryOp, DType};
use tune_schedule::{Memory, Program, Stmt, Value};
use tune_target::Gpu;

pub(crate) use self::memory::{Layout, binding};
pub(crate) use self::operators::{binary, cast, compare, value_type};
use crate::polynomials::{ERF, EXP, LN_2_HEAD, LOG, TANH};
use crate::{Manifest, Source, simt};

static HELPERS: LazyLock<String> = LazyLock::new(|| {
    let horner = |coefficients: &[f64], x: &str| {
        let literals = coefficients.iter().rev().map(|it| operators::float(*it));
        literals.reduce(|sum, next| format!("fma({sum}, {x}, {next})")).unwrap_or_default()
    };
    let words = [
        ("$EXP", horner(EXP, "r")),
        ("$LOG", horner(LOG, "square")),
        ("$LN_2_HEAD", operators::float(LN_2_HEAD)),
        ("$LN_2_TAIL", operators::float(std::f64::consts::LN_2 - LN_2_HEAD)),
        ("$ERF_LIMIT", operators::float(ERF.limit)),
        (
            "$ERF",
            format!("{} / {}", horner(ERF.numerator, "square"), horner(ERF.denominator, "square")),
        ),
        ("$TANH_LIMIT", operators::float(TANH.limit)),
        (
            "$TANH",
            format!(
                "{} / {}",
                horner(TANH.numerator, "square"),
                horner(TANH.denominator, "square")
            ),
        ),
    ];
    let files = [include_str!("integers.wgsl"), include_str!("floats.wgsl")];
    words.iter().fold(files.join("\n"), |text, (word, by)| text.replace(word, by))
});

/// Whether the program needs float64 for no more than a sum of float32, as LogSoftmax does.
pub fn can_print_wgsl(program: &Program) -> bool {
    let is_double = |value: &Value| value.dtype() == DType::F64;
    let is_fine = |value: &Value| match value {
        Value::Load(_) | Value::Select(..) | Value::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => {
            true
        }
        Value::Float(number, _) => {
            DType::F32.round(number.get()) == number.get() || number.get().is_nan()
        }
        Value::Cast(to, operand)
            if matches!(
                (to, operand.dtype()),
                (DType::F32 | DType::F64, DType::F32 | DType::F64)
            ) =>
        {
            true
        }
        _ => !is_double(value) && !value.children().any(is_double),
    };
    let mut can = program
        .buffers
        .iter()
        .all(|it| it.dtype != DType::F64 || !matches!(it.memory, Memory::Argument(_)));
    for kernel in program.prepare.iter().chain(&program.kernels) {
        kernel.body.visit(&mut |statement| match statement {
            Stmt::Store(_, value) => value.visit(&mut |part| can &= is_fine(part)),
            Stmt::AllReduce(op, access) => {
                can &= access.dtype != DType::F64 || op.combiner() == BinaryOp::Add
            }
            _ => {}
        });
    }
    can
}

/// Prints one module. The manifest's kernels are `PREFIX_0`, `PREFIX_1` and so on.
pub fn print_wgsl(program: &Program, gpu: &Gpu, prefix: &str) -> Source {
    let mut kernels = Vec::new();
    let manifest = Manifest::of(program, prefix, |kernel, symbol, takes_sizes| {
        let (text, launch) = kernel::print_kernel(program, gpu, kernel, symbol, takes_sizes);
        kernels.push(text);
        launch
    });
    Source { text: module(&kernels.join("\n"), program.symbols.len()), manifest }
}

/// The function that a manifest's symbol stands for. WGSL forbids some names that C allows.
pub fn entry_point(symbol: &str) -> String {
    format!("kernel{}", symbol.rsplit('_').next().unwrap_or_default())
}

/// Puts the uniform and the helpers before some kernels.
pub(crate) fn module(kernels: &str, sizes: usize) -> String {
    fn name_of(helper: &str) -> &str {
        let function = helper.split_once("fn ").expect("a helper is a function").1;
        function.split('(').next().unwrap_or_default()
    }
    let sizes: String = (0..sizes).map(|number| format!(", size{number}: i32")).collect();
    format!(
        "struct Launch {{ first_block: i32{sizes} }}\n@group(0) @binding(0) var<uniform> launch: Launch;\n\n{}{kernels}",
        simt::helpers_used_by(kernels, &HELPERS, name_of)
    )
}

/// An entry point's first lines. They define `block` and `thread`, each three `i32`.
pub(crate) fn entry_head(symbol: &str, [x, y, z]: [i64; 3]) -> String {
    format!(
        "@compute @workgroup_size({x}, {y}, {z})\n\
         fn {}(@builtin(workgroup_id) group_id: vec3<u32>, @builtin(local_invocation_id) local_id: vec3<u32>) {{\n  \
         let block = vec3<i32>(group_id) + vec3(launch.first_block, 0, 0);\n  \
         let thread = vec3<i32>(local_id);\n",
        entry_point(symbol)
    )
}
