//! Fixed-point rescaling on x86: `int32(int64(x) * fraction + offset >> shift)`.
//!
//! Widening a vector's lower and upper halves, and narrowing them again, takes six shuffles. Its
//! even and odd lanes are 64 bits apart as they lie, and need one.

use tune_ir::{BinaryOp, DType};
use tune_schedule::Value;

use super::{Name, Printer, computed_as};

/// A vector's even lanes and its odd lanes.
type Halves = [Name; 2];

impl Printer<'_> {
    /// Whether narrowing this value to `I32` ends a rescaling that suits [`Printer::rescale`].
    pub(super) fn is_rescaling(&self, wide: &Value) -> bool {
        let is_shift = matches!(wide, Value::Binary(BinaryOp::ShiftRight, ..));
        is_shift && wide.dtype() == DType::I64 && self.lanes >= 4 && self.cpu.isa.is_x86()
    }

    pub(super) fn rescale(&mut self, wide: &Value) -> Name {
        let lanes = self.lanes as i64;
        let (halves, from, to) = (self.halves(wide), lanes / 2, self.vector_of("i32"));
        let [even, odd] = halves
            .map(|half| self.function.compute(format!("bitcast <{from} x i64> {half} to {to}")));
        let low_words = (0..lanes).map(|lane| lane / 2 * 2 + lane % 2 * lanes);
        self.shuffle("i32", lanes, &even, &odd, low_words.collect())
    }

    fn halves(&mut self, value: &Value) -> Halves {
        match value {
            Value::Binary(op, a, b) if value.dtype() == DType::I64 => {
                let (a, b) = (self.halves(a), self.halves(b));
                self.each_half(|half, side| half.binary(*op, DType::I64, &a[side], &b[side]))
            }
            Value::Cast(DType::I64, narrow) if narrow.dtype() == DType::I32 => self.widened(narrow),
            Value::Compare(op, a, b) if a.dtype() == DType::I32 => {
                let (a, b) = (self.widened(a), self.widened(b));
                self.each_half(|half, side| half.compare(*op, DType::I64, &a[side], &b[side]))
            }
            Value::Select(test, a, b) if self.needs_no_guard(a) && self.needs_no_guard(b) => {
                let [test, a, b] = [test, a, b].map(|operand| self.halves(operand));
                self.each_half(|half, side| {
                    half.select(value.dtype(), &test[side], &a[side], &b[side])
                })
            }
            _ => {
                let (whole, lanes) = (self.value(value), self.lanes as i64);
                [0, 1].map(|first| {
                    let picks = (first..lanes).step_by(2).collect();
                    self.shuffle(computed_as(value.dtype()), lanes, &whole, "poison", picks)
                })
            }
        }
    }

    /// LLVM drops these shifts where only a multiply or a test of the sign follows.
    fn widened(&mut self, narrow: &Value) -> Halves {
        let (words, from) = (self.value(narrow), self.vector_of("i32"));
        self.each_half(|half, side| {
            let (to, width) = (half.vector_of("i64"), half.integer(32, DType::I64));
            let mut pairs = half.function.compute(format!("bitcast {from} {words} to {to}"));
            if side == 0 {
                pairs = half.binary(BinaryOp::ShiftLeft, DType::I64, &pairs, &width);
            }
            half.binary(BinaryOp::ShiftRight, DType::I64, &pairs, &width)
        })
    }

    fn each_half(&mut self, mut print: impl FnMut(&mut Self, usize) -> Name) -> Halves {
        self.lanes /= 2;
        let halves = [0, 1].map(|side| print(self, side));
        self.lanes *= 2;
        halves
    }

    fn needs_no_guard(&self, branch: &Value) -> bool {
        let mut is_inside = true;
        branch.visit(&mut |part| {
            is_inside &= !matches!(part, Value::Load(access) if !self.is_always_inside(access));
        });
        is_inside
    }
}
