//! Types, literals and operators in WGSL. Operands are names or calls.
//!
//! WGSL has only types of 32 bits. A narrower number is held widened, and an integer of 64 bits as
//! its low word and its high word. A float64 is the sum of two floats, which serves only to add float32
//! more exactly: see [`can_print_wgsl`](super::can_print_wgsl).

use tune_ir::{BinaryOp, CompareOp, DType, MathFn};

pub fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I8 | DType::I16 | DType::I32 => "i32",
        DType::U8 | DType::I4 | DType::U4 | DType::U16 | DType::U32 => "u32",
        DType::I64 | DType::U64 => "vec2<u32>",
        DType::F16 | DType::BF16 | DType::F32 => "f32",
        DType::F64 => "vec2<f32>",
    }
}

fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U64)
}

pub fn integer(value: i64, dtype: DType) -> String {
    match dtype {
        DType::Bool => (value != 0).to_string(),
        _ if is_wide(dtype) => format!("vec2({}u, {}u)", value as u32, (value >> 32) as u32),
        _ => format!("{}({})", value_type(dtype), dtype.wrap(value)),
    }
}

/// A constant expression must be finite, and compilers differ on literals at the ends of the range.
pub fn float(value: f64) -> String {
    let value = value as f32;
    match value.to_bits() {
        bits if bits == 0 || (value.is_normal() && value.abs() < 1e38) => format!("{value:?}f"),
        bits => format!("as_float({bits:#x}u)"),
    }
}

/// Brings an integer back into a narrow type's range.
fn wrapped(dtype: DType, text: String) -> String {
    match dtype.bytes() {
        1 | 2 => format!("extractBits({text}, 0u, {}u)", 8 * dtype.bytes()),
        _ => text,
    }
}

pub fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
    let function = |name: &str| format!("{name}({a}, {b})");
    let infix = |operator: &str| format!("{a} {operator} {b}");
    let sign = if dtype.is_signed_integer() { "signed" } else { "unsigned" };
    let divide = |stem: &str| {
        let pair = function(&format!(
            "{}_{stem}",
            if sign == "signed" && matches!(op, BinaryOp::FloorDiv | BinaryOp::FloorMod) {
                "floored"
            } else {
                sign
            }
        ));
        let parts = if is_wide(dtype) { ["xy", "zw"] } else { ["x", "y"] };
        format!("{pair}.{}", parts[usize::from(matches!(op, BinaryOp::Rem | BinaryOp::FloorMod))])
    };
    match op {
        _ if dtype == DType::Bool => match op {
            BinaryOp::And | BinaryOp::Mul | BinaryOp::Min => infix("&"),
            BinaryOp::Xor | BinaryOp::Sub => infix("!="),
            _ => infix("|"),
        },
        BinaryOp::And => infix("&"),
        BinaryOp::Or => infix("|"),
        BinaryOp::Xor => infix("^"),
        BinaryOp::Add if dtype == DType::F64 => function("paired_sum"),
        BinaryOp::Sub if dtype == DType::F64 => format!("paired_sum({a}, -{b})"),
        _ if dtype.is_float() => match op {
            BinaryOp::Rem => function("remainder"),
            BinaryOp::FloorDiv => format!("floor({a} / {b})"),
            BinaryOp::FloorMod => function("floor_remainder"),
            BinaryOp::Min => function("minimum"),
            BinaryOp::Max => function("maximum"),
            _ => infix(op.symbol()),
        },
        _ if is_wide(dtype) => match op {
            BinaryOp::Add => function("wide_add"),
            BinaryOp::Sub => function("wide_subtract"),
            BinaryOp::Mul => function("wide_multiply"),
            BinaryOp::Min => format!("select({b}, {a}, {})", compare(CompareOp::Lt, dtype, a, b)),
            BinaryOp::Max => format!("select({a}, {b}, {})", compare(CompareOp::Lt, dtype, a, b)),
            BinaryOp::ShiftLeft => function("wide_shift_left"),
            BinaryOp::ShiftRight => function(&format!("{sign}_wide_shift_right")),
            _ => divide("wide_division"),
        },
        BinaryOp::Min => function("min"),
        BinaryOp::Max => function("max"),
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => wrapped(dtype, infix(op.symbol())),
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
            let operator = if op == BinaryOp::ShiftLeft { "<<" } else { ">>" };
            wrapped(dtype, format!("({a} {operator} (u32({b}) & {}u))", 8 * dtype.bytes() - 1))
        }
        _ => wrapped(dtype, divide("division")),
    }
}

pub fn compare(op: CompareOp, dtype: DType, a: &str, b: &str) -> String {
    let less = |a: &str, b: &str| {
        format!("{}signed_wide_less({a}, {b})", if dtype == DType::I64 { "" } else { "un" })
    };
    match op {
        _ if dtype == DType::Bool => {
            compare(op, DType::U32, &format!("u32({a})"), &format!("u32({b})"))
        }
        CompareOp::Eq if dtype.is_float() => format!("are_equal({a}, {b})"),
        CompareOp::Ne if dtype.is_float() => format!("!are_equal({a}, {b})"),
        _ if !is_wide(dtype) => format!("({a} {} {b})", op.symbol()),
        CompareOp::Eq => format!("all({a} == {b})"),
        CompareOp::Ne => format!("any({a} != {b})"),
        CompareOp::Lt => less(a, b),
        CompareOp::Gt => less(b, a),
        CompareOp::Le => format!("!{}", less(b, a)),
        CompareOp::Ge => format!("!{}", less(a, b)),
    }
}

pub fn cast(to: DType, from: DType, a: &str) -> String {
    let sign = |dtype: DType| if dtype.is_signed_integer() { "signed" } else { "unsigned" };
    match to {
        _ if to == from && !to.is_half() => a.into(),
        DType::F64 => format!("vec2({a}, 0.0f)"),
        _ if from == DType::F64 => format!("{a}.x"),
        DType::Bool => compare(CompareOp::Ne, from, a, &format!("{}()", value_type(from))),
        DType::F16 | DType::BF16 => from_bits(to, &to_bits(to, &cast(DType::F32, from, a))),
        _ if to.is_float() && is_wide(from) => format!("{}_wide_to_float({a})", sign(from)),
        _ if to.is_float() => format!("f32({a})"),
        _ if from.is_float() && is_wide(to) => format!("float_to_{}_wide({a})", sign(to)),
        _ if from.is_float() && to.bytes() == 4 => format!("float_to_{}({a})", sign(to)),
        _ if from.is_float() => {
            let (low, high) = to.integer_range();
            format!("{}(clamp(float_to_signed({a}), {low}, {high}))", value_type(to))
        }
        _ if is_wide(to) && is_wide(from) => a.into(),
        _ if is_wide(to) && from.is_signed_integer() => format!("widened({a})"),
        _ if is_wide(to) => format!("vec2(u32({a}), 0u)"),
        _ => {
            wrapped(to, format!("{}({a}{})", value_type(to), if is_wide(from) { ".x" } else { "" }))
        }
    }
}

/// WGSL allows its own functions a far larger error than tasks do.
pub fn call(function: MathFn, arguments: &[String]) -> String {
    let name = match function {
        MathFn::Abs | MathFn::Floor | MathFn::Ceil | MathFn::Trunc | MathFn::Sqrt => {
            function.name().into()
        }
        MathFn::RoundEven => "round".into(),
        _ => format!("exact_{}", function.name()),
    };
    format!("{name}({})", arguments.join(", "))
}

/// The value whose bits in memory are the low ones of a `u32`. Any higher bits are zero.
pub fn from_bits(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("({bits} != 0u)"),
        DType::F16 => format!("half_to_float({bits})"),
        DType::BF16 => format!("bitcast<f32>({bits} << 16u)"),
        DType::F32 => format!("bitcast<f32>({bits})"),
        DType::I8 | DType::I16 | DType::I32 => wrapped(dtype, format!("i32({bits})")),
        _ => bits.into(),
    }
}

pub fn to_bits(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("float_to_half({value})"),
        DType::BF16 => format!("float_to_bfloat({value})"),
        DType::F32 => format!("bitcast<u32>({value})"),
        _ => wrapped(dtype, format!("u32({value})")),
    }
}
