//! A task's identity: a hash of its structure. Logs store it, so it never changes.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Expr, Size, Source, Symbol, Tensor, TensorId};

/// FNV-1a. Unlike the standard library's hashers, it is the same in every release.
#[derive(Clone, Copy, Debug)]
pub struct StableHasher(u64);

impl Default for StableHasher {
    fn default() -> StableHasher {
        StableHasher(0xcbf2_9ce4_8422_2325)
    }
}

impl StableHasher {
    pub fn number(self, value: i64) -> StableHasher {
        self.bytes(&value.to_le_bytes())
    }

    pub fn text(self, text: &str) -> StableHasher {
        self.number(text.len() as i64).bytes(text.as_bytes())
    }

    pub fn finish(self) -> u64 {
        self.0
    }

    pub fn bytes(self, bytes: &[u8]) -> StableHasher {
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        StableHasher(bytes.iter().fold(self.0, mix))
    }

    pub fn numbers(self, values: &[i64]) -> StableHasher {
        values.iter().fold(self.number(values.len() as i64), |hash, value| hash.number(*value))
    }

    fn size(self, size: Size) -> StableHasher {
        self.text(&size.spelled(&|symbol| format!("#{}", symbol.number)))
    }

    /// Adds one node, without its operands.
    pub fn node(self, expr: &Expr) -> StableHasher {
        match expr {
            Expr::Int(value, dtype) => self.text(dtype.name()).number(*value),
            Expr::Float(value, dtype) => self.text(dtype.name()).number(value.to_bits() as i64),
            Expr::Axis(axis) => self.text("axis").number(*axis as i64),
            Expr::Size(size) => self.size(*size),
            Expr::Load(tensor, _) => self.text("load").number(tensor.0 as i64),
            Expr::Binary(op, ..) => self.text(op.symbol()),
            Expr::Compare(op, ..) => self.text(op.symbol()),
            Expr::Not(_) => self.text("not"),
            Expr::Select(..) => self.text("select"),
            Expr::Cast(dtype, _) => self.text("cast").text(dtype.name()),
            Expr::Call(function, _) => self.text(function.name()),
        }
    }
}

/// Written as sixteen hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskHash(pub u64);

impl TaskHash {
    pub(crate) fn of(tensors: &[Tensor], arguments: &[TensorId], symbols: &[Symbol]) -> TaskHash {
        let arguments: Vec<i64> = arguments.iter().map(|id| id.0 as i64).collect();
        let mut hash = StableHasher::default().numbers(&arguments);
        for symbol in symbols {
            hash = hash.numbers(&[symbol.low, symbol.high]);
        }
        for tensor in tensors {
            if tensor.varies() {
                hash = tensor.axis_sizes().into_iter().fold(hash, StableHasher::size);
            }
            hash = hash.text(tensor.dtype.name()).numbers(&tensor.shape);
            match &tensor.source {
                Source::Input => hash = hash.text("input"),
                Source::Constant => hash = hash.text("constant"),
                Source::Compute(compute) => {
                    let kind = compute.reduction.as_ref().map_or("map", |over| over.op.name());
                    hash = hash.text(kind).numbers(&tensor.axis_extents());
                    compute.body.visit(&mut |expr| hash = hash.node(expr));
                }
            }
        }
        TaskHash(hash.finish())
    }
}

impl fmt::Display for TaskHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for TaskHash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TaskHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<TaskHash, D::Error> {
        let digits = String::deserialize(deserializer)?;
        u64::from_str_radix(&digits, 16).map(TaskHash).map_err(de::Error::custom)
    }
}
