//! Types, literals and operators in CUDA C.

use tune_ir::{BinaryOp, CompareOp, DType, MathFn};

use crate::simt::{Level, Text};

impl Text {
    pub fn converted(&self, dtype: DType) -> Text {
        self.prefixed(&format!("({})", value_type(dtype)))
    }
}

/// The type that holds an element in memory.
pub(crate) fn storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I8 => "signed char",
        DType::U8 | DType::I4 | DType::U4 => "unsigned char",
        DType::I16 => "short",
        DType::U16 | DType::F16 | DType::BF16 => "unsigned short",
        DType::I32 => "int",
        DType::U32 => "unsigned",
        DType::I64 => "long long",
        DType::U64 => "unsigned long long",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// The type that computes with it. Halves need no header this way, and NVRTC comes with none.
fn value_type(dtype: DType) -> &'static str {
    storage_type(if dtype.is_half() { DType::F32 } else { dtype })
}

pub(super) fn from_storage(dtype: DType, element: Text) -> Text {
    match dtype {
        DType::F16 => Text::tight(format!("half_to_float({element})")),
        DType::BF16 => Text::tight(format!("bfloat_to_float({element})")),
        _ => element,
    }
}

pub(super) fn to_storage(dtype: DType, value: Text) -> Text {
    match dtype {
        DType::F16 => Text::tight(format!("float_to_half({value})")),
        DType::BF16 => Text::tight(format!("float_to_bfloat({value})")),
        _ => value,
    }
}

pub(super) fn integer(value: i64, dtype: DType) -> Text {
    Text::tight(match dtype {
        DType::Bool => (value != 0).to_string(),
        // C has no negative literals, and the most negative number has no positive twin.
        DType::I32 if value == i64::from(i32::MIN) => format!("({} - 1)", value + 1),
        DType::I64 if value == i64::MIN => format!("({}LL - 1)", value + 1),
        DType::U32 => format!("{value}u"),
        DType::I64 => format!("{value}LL"),
        DType::U64 => format!("{}ULL", value as u64),
        _ => value.to_string(),
    })
}

pub(super) fn float(value: f64, dtype: DType) -> Text {
    match (value.is_finite(), dtype) {
        (true, DType::F64) => Text::tight(format!("{value:?}")),
        (true, _) => Text::tight(format!("{:?}f", value as f32)),
        (false, DType::F64) => float(value, DType::F32).converted(dtype),
        (false, _) => Text::tight(format!("__int_as_float({:#x})", (value as f32).to_bits())),
    }
}

fn math(name: &str, dtype: DType, arguments: &[&Text]) -> Text {
    let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
    let suffix = if dtype == DType::F64 { "" } else { "f" };
    Text::tight(format!("{name}{suffix}({})", arguments.join(", ")))
}

pub(super) fn call(function: MathFn, dtype: DType, arguments: &[Text]) -> Text {
    let arguments: Vec<&Text> = arguments.iter().collect();
    match function {
        MathFn::Abs => math("fabs", dtype, &arguments),
        MathFn::RoundEven => math("rint", dtype, &arguments),
        MathFn::Sigmoid => {
            let (one, minus_x) = (float(1.0, dtype), Text::tight(format!("-({})", arguments[0])));
            let sum = one.infix("+", Level::Sum, &math("exp", dtype, &[&minus_x]));
            one.infix("/", Level::Product, &sum)
        }
        _ => math(function.name(), dtype, &arguments),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &Text, b: &Text) -> Text {
    if dtype.is_float() { float_binary(op, dtype, a, b) } else { integer_binary(op, dtype, a, b) }
}

fn float_binary(op: BinaryOp, dtype: DType, a: &Text, b: &Text) -> Text {
    let helper = |name: &str| Text::tight(format!("{name}<{}>({a}, {b})", value_type(dtype)));
    match op {
        BinaryOp::Add => a.infix("+", Level::Sum, b),
        BinaryOp::Sub => a.infix("-", Level::Sum, b),
        BinaryOp::Mul => a.infix("*", Level::Product, b),
        BinaryOp::Div => a.infix("/", Level::Product, b),
        BinaryOp::Rem => math("fmod", dtype, &[a, b]),
        BinaryOp::FloorDiv => math("floor", dtype, &[&a.infix("/", Level::Product, b)]),
        BinaryOp::FloorMod => helper("floor_remainder"),
        BinaryOp::Min => helper("minimum"),
        BinaryOp::Max => helper("maximum"),
        _ => unreachable!("a checked task has no {op:?} of floats"),
    }
}

/// NVRTC would fuse a product in `a`. Then `a` less its own maximum is not 0, and softmax overflows.
pub(super) fn unfused_difference(dtype: DType, a: &Text, b: &Text) -> Text {
    Text::tight(format!("__{}sub_rn({a}, {b})", if dtype == DType::F64 { "d" } else { "f" }))
}

/// Overflow and division by zero are undefined in C and defined for tasks, so most are helpers.
fn integer_binary(op: BinaryOp, dtype: DType, a: &Text, b: &Text) -> Text {
    let helper = |name: &str| Text::tight(format!("{name}<{}>({a}, {b})", value_type(dtype)));
    let bitwise = |operator: &str| {
        Text::tight(format!("({} {operator} {})", a.at(Level::Unary), b.at(Level::Unary)))
    };
    match op {
        BinaryOp::And if dtype == DType::Bool => a.and(b),
        BinaryOp::Or if dtype == DType::Bool => a.infix("||", Level::Or, b),
        BinaryOp::And => bitwise("&"),
        BinaryOp::Or => bitwise("|"),
        BinaryOp::Xor => bitwise("^"),
        BinaryOp::Min => Text::tight(format!("min({a}, {b})")),
        BinaryOp::Max => Text::tight(format!("max({a}, {b})")),
        BinaryOp::Add => helper("wrapping_add"),
        BinaryOp::Sub => helper("wrapping_sub"),
        BinaryOp::Mul => helper("wrapping_mul"),
        BinaryOp::Div => helper("truncating_div"),
        BinaryOp::Rem => helper("truncating_mod"),
        BinaryOp::FloorDiv => helper("floor_div"),
        BinaryOp::FloorMod => helper("floor_mod"),
        BinaryOp::ShiftLeft => helper("shift_left"),
        BinaryOp::ShiftRight => helper("shift_right"),
    }
}

pub(super) fn compare(op: CompareOp, a: &Text, b: &Text) -> Text {
    a.infix(op.symbol(), Level::Comparison, b)
}

pub(super) fn cast(to: DType, from: DType, a: &Text) -> Text {
    match (to, from) {
        (DType::F16, DType::F32) | (DType::BF16, _) => from_storage(to, to_storage(to, a.clone())),
        (DType::F16, _) => from_storage(to, Text::tight(format!("double_to_half({a})"))),
        _ if from.is_float() && !to.is_float() && to != DType::Bool => {
            let [low, high] = [tune_ir::ReduceOp::Max, tune_ir::ReduceOp::Min].map(|op| {
                let tune_ir::Expr::Int(limit, _) = op.identity(to) else {
                    unreachable!("an integer's limit is an integer")
                };
                integer(limit, to)
            });
            Text::tight(format!("saturate_to<{}>({a}, {low}, {high})", value_type(to)))
        }
        _ => a.converted(to),
    }
}
