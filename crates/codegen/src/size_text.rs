//! Sizes as expressions in C and in WGSL, and as JSON.

use serde_json::{Value, json};
use tune_ir::{Arithmetic, BinaryOp, Size, Symbol};

/// The functions that [`c_text`] calls, each after `qualifiers`.
pub fn c_size_functions(qualifiers: &str) -> String {
    let function = |(name, value)| {
        let head = format!("{qualifiers} long long tune_{name}(long long a, long long b)");
        format!("{head} {{ return {value}; }}\n")
    };
    [("least", "a < b ? a : b"), ("most", "a < b ? b : a"), ("quotient", "a / b - (a % b < 0)")]
        .map(function)
        .concat()
}

/// A `long long`, with `name` for each symbol.
pub fn c_text(size: Size, name: &impl Fn(Symbol) -> String) -> String {
    infix_text(size, "LL", name)
}

/// Its numbers end in `suffix`.
pub(crate) fn infix_text(size: Size, suffix: &str, name: &impl Fn(Symbol) -> String) -> String {
    size.compute(&|leaf| {
        Text(leaf.as_symbol().map_or_else(|| format!("{}{suffix}", leaf.bound()), name))
    })
    .0
}

/// A number, `{"symbol": N}`, or `[operator, a, b]`.
pub fn size_json(size: Size) -> Value {
    size.compute(&|leaf| {
        Tree(
            leaf.as_symbol().map_or_else(|| json!(leaf.bound()), |it| json!({"symbol": it.number})),
        )
    })
    .0
}

struct Tree(Value);

impl Arithmetic for Tree {
    fn apply(self, op: BinaryOp, other: Tree) -> Tree {
        let name = match op {
            BinaryOp::Min => "min",
            BinaryOp::Max => "max",
            BinaryOp::FloorDiv => "/",
            _ => op.symbol(),
        };
        Tree(Value::Array(vec![name.into(), self.0, other.0]))
    }
}

struct Text(String);

impl Arithmetic for Text {
    fn apply(self, op: BinaryOp, Text(b): Text) -> Text {
        let Text(a) = self;
        Text(match op {
            BinaryOp::Min => format!("tune_least({a}, {b})"),
            BinaryOp::Max => format!("tune_most({a}, {b})"),
            BinaryOp::FloorDiv => format!("tune_quotient({a}, {b})"),
            _ => format!("({a} {} {b})", op.symbol()),
        })
    }
}
