//! Element types.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a tensor's elements. A `Bool` takes one byte, holding 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DType {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    BF16,
    /// Two to a byte in row-major order, the first in the low half, as is `U4`.
    I4,
    U4,
}

impl DType {
    /// The types that can be computed.
    pub const ALL: [DType; 13] = {
        use DType::*;
        [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, BF16]
    };
    /// The types that are only given, and are cast where they are read.
    pub const PACKED: [DType; 2] = [DType::I4, DType::U4];

    /// The name that NumPy and TVM use.
    pub fn name(self) -> &'static str {
        match self {
            DType::Bool => "bool",
            DType::I8 => "int8",
            DType::U8 => "uint8",
            DType::I16 => "int16",
            DType::U16 => "uint16",
            DType::I32 => "int32",
            DType::U32 => "uint32",
            DType::I64 => "int64",
            DType::U64 => "uint64",
            DType::F16 => "float16",
            DType::F32 => "float32",
            DType::F64 => "float64",
            DType::BF16 => "bfloat16",
            DType::I4 => "int4",
            DType::U4 => "uint4",
        }
    }

    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.into_iter().chain(DType::PACKED).find(|dtype| dtype.name() == name)
    }

    /// The size of an element, or of the byte that two packed ones share.
    #[inline]
    pub fn bytes(self) -> usize {
        match self {
            DType::Bool | DType::I8 | DType::U8 | DType::I4 | DType::U4 => 1,
            DType::I16 | DType::U16 | DType::F16 | DType::BF16 => 2,
            DType::I32 | DType::U32 | DType::F32 => 4,
            DType::I64 | DType::U64 | DType::F64 => 8,
        }
    }

    /// The size of a dense tensor.
    #[inline]
    pub fn bytes_of(self, elements: usize) -> usize {
        if self.is_packed() { elements.div_ceil(2) } else { elements * self.bytes() }
    }

    #[inline]
    pub fn is_packed(self) -> bool {
        matches!(self, DType::I4 | DType::U4)
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    /// Whether it is a float of 16 bits. Those are computed in `F32`, and rounded when stored.
    #[inline]
    pub fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    pub fn is_byte(self) -> bool {
        matches!(self, DType::I8 | DType::U8)
    }

    /// For a type of bytes, the one with the other signedness.
    pub fn other_sign(self) -> DType {
        if self == DType::I8 { DType::U8 } else { DType::I8 }
    }

    /// Whether every value of `other` is also one of this type.
    pub fn holds(self, other: DType) -> bool {
        match (self.is_float(), other.is_float()) {
            (true, true) => self == other || self.bytes() > other.bytes(),
            (true, false) => self.bytes() > other.bytes(),
            (false, true) => false,
            (false, false) => {
                let ((low, high), (least, most)) = (self.integer_range(), other.integer_range());
                low <= least && most <= high
            }
        }
    }

    #[inline]
    pub fn is_signed_integer(self) -> bool {
        matches!(self, DType::I4 | DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    /// Wraps an integer into this type's range. A `U64` keeps its bit pattern.
    #[inline]
    pub fn wrap(self, value: i64) -> i64 {
        match self {
            DType::Bool => i64::from(value != 0),
            DType::I4 => value << 60 >> 60,
            DType::U4 => value & 15,
            DType::I8 => i64::from(value as i8),
            DType::U8 => i64::from(value as u8),
            DType::I16 => i64::from(value as i16),
            DType::U16 => i64::from(value as u16),
            DType::I32 => i64::from(value as i32),
            DType::U32 => i64::from(value as u32),
            _ => value,
        }
    }

    /// Rounds to the nearest value of a float type.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        match self {
            DType::F16 => f16::from_f64(value).to_f64(),
            DType::BF16 => bf16::from_f32(value as f32).to_f64(),
            DType::F32 => f64::from(value as f32),
            _ => value,
        }
    }

    /// The lowest and the highest value of an integer type.
    #[inline]
    pub fn integer_range(self) -> (i128, i128) {
        let bits = if self == DType::Bool { 1 } else { self.bytes_of(8) };
        match self.is_signed_integer() {
            true => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            false => (0, (1 << bits) - 1),
        }
    }

    /// The number that an integer of this type stands for, given its bit pattern.
    #[inline]
    pub fn widen(self, value: i64) -> i128 {
        if self == DType::U64 { i128::from(value as u64) } else { i128::from(self.wrap(value)) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
