//! Floats of 16 bits, to and from the `float`s that they are computed in.

use tune_ir::{BinaryOp, CompareOp, DType};
use tune_schedule::Value;

use super::{Name, Printer};

/// A bfloat16 is the upper half of a float32.
const DROPPED_BITS: i64 = 16;
const QUIET_NAN: i64 = 0x7fc0_0000;
/// A float16 has this many fewer bits of fraction than a float32, and this much less bias.
const FEWER_BITS: i64 = 13;
const LESS_BIAS: i64 = 112;
const INFINITY: i64 = 0x7f80_0000;

impl Printer<'_> {
    pub(super) fn widen_half(&mut self, stored: &str, dtype: DType) -> Name {
        if dtype == DType::F16 {
            return if self.is_wasm() {
                self.widen_by_bits(stored)
            } else {
                self.convert("fpext", stored, "half", "float")
            };
        }
        let (low, shift) =
            (self.convert("zext", stored, "i16", "i32"), self.integer(DROPPED_BITS, DType::U32));
        let bits = self.binary(BinaryOp::ShiftLeft, DType::U32, &low, &shift);
        self.convert("bitcast", &bits, "i32", "float")
    }

    /// Rounds to the nearest, and ties to the even one.
    pub(super) fn narrow_to_half(&mut self, value: &str, dtype: DType) -> Name {
        if dtype == DType::F16 {
            return if self.is_wasm() {
                self.narrow_by_bits(value)
            } else {
                self.convert("fptrunc", value, "float", "half")
            };
        }
        if self.cpu.has_feature("avx512bf16") && self.lanes >= 8 {
            let function = format!("llvm.x86.avx512bf16.cvtneps2bf16.{}", self.lanes * 32);
            return self.call(
                &self.vector_of("i16"),
                &function,
                &[(&self.vector_of("float"), value)],
            );
        }
        let [shift, one, under_half, nan] =
            [DROPPED_BITS, 1, 0x7fff, QUIET_NAN].map(|it| self.integer(it, DType::U32));
        let bits = self.convert("bitcast", value, "float", "i32");
        let upper = self.binary(BinaryOp::ShiftRight, DType::U32, &bits, &shift);
        let is_odd = self.binary(BinaryOp::And, DType::U32, &upper, &one);
        let bias = self.binary(BinaryOp::Add, DType::U32, &is_odd, &under_half);
        let rounded = self.binary(BinaryOp::Add, DType::U32, &bits, &bias);
        let is_number = self.compare(CompareOp::Eq, DType::F32, value, value);
        let bits = self.select(DType::U32, &is_number, &rounded, &nan);
        self.upper_half(&bits)
    }

    /// `small` where `magnitude` is under `limit`, and else `large`.
    fn below(&mut self, magnitude: &str, limit: i64, small: &str, large: &str) -> Name {
        let limit = self.integer(limit, DType::I32);
        let is_small = self.compare(CompareOp::Lt, DType::I32, magnitude, &limit);
        self.select(DType::U32, &is_small, small, large)
    }

    /// WebAssembly has no float16, and LLVM would call a function for each lane.
    fn widen_by_bits(&mut self, half: &str) -> Name {
        let short = self.convert("bitcast", half, "half", "i16");
        let bits = self.convert("sext", &short, "i16", "i32");
        let (sign, magnitude) = (
            self.with_integer(DType::U32, BinaryOp::And, &bits, 1 << 31),
            self.with_integer(DType::U32, BinaryOp::And, &bits, 0x7fff),
        );
        let shifted = self.with_integer(DType::U32, BinaryOp::ShiftLeft, &magnitude, FEWER_BITS);
        let (normal, special) = (
            self.with_integer(DType::U32, BinaryOp::Add, &shifted, LESS_BIAS << 23),
            self.with_integer(DType::U32, BinaryOp::Or, &shifted, INFINITY),
        );
        let (count, unit) = (
            self.cast(&magnitude, DType::I32, DType::F32),
            self.float(0.5f64.powi(24), DType::F32),
        );
        let subnormal = self.binary(BinaryOp::Mul, DType::F32, &count, &unit);
        let subnormal = self.convert("bitcast", &subnormal, "float", "i32");
        let finite = self.below(&magnitude, 0x400, &subnormal, &normal);
        let unsigned = self.below(&magnitude, 0x7c00, &finite, &special);
        let bits = self.binary(BinaryOp::Or, DType::U32, &unsigned, &sign);
        self.convert("bitcast", &bits, "i32", "float")
    }

    fn narrow_by_bits(&mut self, value: &str) -> Name {
        let bits = self.convert("bitcast", value, "float", "i32");
        let magnitude = self.with_integer(DType::U32, BinaryOp::And, &bits, i32::MAX.into());
        let kept = self.with_integer(DType::U32, BinaryOp::ShiftRight, &magnitude, FEWER_BITS);
        let is_odd = self.with_integer(DType::U32, BinaryOp::And, &kept, 1);
        let biased =
            self.with_integer(DType::U32, BinaryOp::Sub, &magnitude, (LESS_BIAS << 23) - 0xfff);
        let rounded = self.binary(BinaryOp::Add, DType::U32, &biased, &is_odd);
        let normal = self.with_integer(DType::U32, BinaryOp::ShiftRight, &rounded, FEWER_BITS);
        // The last bit of 0.5 is worth one step between subnormal halves, so adding it rounds to them.
        let (positive, one_half) =
            (self.convert("bitcast", &magnitude, "i32", "float"), self.float(0.5, DType::F32));
        let sum = self.binary(BinaryOp::Add, DType::F32, &positive, &one_half);
        let sum = self.convert("bitcast", &sum, "float", "i32");
        let subnormal = self.with_integer(DType::U32, BinaryOp::And, &sum, 0x7ff);
        let [infinity, nan] = [0x7c00, 0x7e00].map(|it| self.integer(it, DType::U32));
        let finite = self.below(&magnitude, (LESS_BIAS + 1) << 23, &subnormal, &normal);
        let number = self.below(&magnitude, (LESS_BIAS + 31) << 23, &finite, &infinity);
        let unsigned = self.below(&magnitude, INFINITY + 1, &number, &nan);
        let upper = self.with_integer(DType::U32, BinaryOp::ShiftRight, &bits, DROPPED_BITS);
        let sign = self.with_integer(DType::U32, BinaryOp::And, &upper, 0x8000);
        let bits = self.binary(BinaryOp::Or, DType::U32, &unsigned, &sign);
        let short = self.convert("trunc", &bits, "i32", "i16");
        self.convert("bitcast", &short, "i16", "half")
    }

    fn upper_half(&mut self, bits: &str) -> Name {
        let shift = self.integer(DROPPED_BITS, DType::U32);
        let upper = self.binary(BinaryOp::ShiftRight, DType::U32, bits, &shift);
        self.convert("trunc", &upper, "i32", "i16")
    }

    /// A value as it is in memory.
    pub(super) fn stored(&mut self, value: &Value) -> Name {
        let computed = self.value(value);
        match value.dtype() {
            DType::Bool => self.convert("zext", &computed, "i1", "i8"),
            DType::BF16 if is_rounded(value) => {
                let bits = self.convert("bitcast", &computed, "float", "i32");
                self.upper_half(&bits)
            }
            dtype if dtype.is_half() => self.narrow_to_half(&computed, dtype),
            _ => computed,
        }
    }
}

/// Whether a half is exact as it is computed. Arithmetic keeps more precision.
fn is_rounded(value: &Value) -> bool {
    match value {
        Value::Load(_) | Value::Cast(..) => true,
        Value::Float(number, dtype) => dtype.round(number.get()) == number.get(),
        Value::Select(_, a, b) | Value::Binary(BinaryOp::Min | BinaryOp::Max, a, b) => {
            is_rounded(a) && is_rounded(b)
        }
        _ => false,
    }
}
