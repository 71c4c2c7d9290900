//! Operators and casts.

use tune_ir::{BinaryOp, CompareOp, DType};
use tune_target::Isa;

use super::{Name, Printer, computed_as};

/// Products may fuse into sums and the sign of zero is free. Nothing else is relaxed.
const FLOAT_FLAGS: &str = "contract nsz";
/// A product is rounded before anything is taken from it. Otherwise `a * b` less its own maximum
/// is not 0, and softmax overflows.
const SUBTRACTION_FLAGS: &str = "nsz";

impl Printer<'_> {
    pub(super) fn binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Name {
        if dtype.is_float() {
            self.float_binary(op, dtype, a, b)
        } else {
            self.integer_binary(op, dtype, a, b)
        }
    }

    fn instruction(&mut self, name: &str, dtype: DType, a: &str, b: &str) -> Name {
        let flags = match name {
            "fsub" => SUBTRACTION_FLAGS,
            _ if dtype.is_float() => FLOAT_FLAGS,
            _ => "",
        };
        self.function.compute(format!("{name} {flags} {} {a}, {b}", self.type_of(dtype)))
    }

    /// An intrinsic whose arguments and result all have one type.
    pub(super) fn intrinsic(&mut self, name: &str, dtype: DType, arguments: &[&str]) -> Name {
        let kind = self.type_of(dtype);
        let arguments: Vec<_> = arguments.iter().map(|argument| (&*kind, *argument)).collect();
        self.call(&kind, &format!("llvm.{name}.{}", self.mangled(computed_as(dtype))), &arguments)
    }

    pub(super) fn multiply_add(&mut self, dtype: DType, a: &str, b: &str, addend: &str) -> Name {
        self.intrinsic("fmuladd", dtype, &[a, b, addend])
    }

    fn float_binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Name {
        match op {
            BinaryOp::Add => self.instruction("fadd", dtype, a, b),
            BinaryOp::Sub => self.instruction("fsub", dtype, a, b),
            BinaryOp::Mul => self.instruction("fmul", dtype, a, b),
            BinaryOp::Div => self.instruction("fdiv", dtype, a, b),
            BinaryOp::Rem => self.instruction("frem", dtype, a, b),
            BinaryOp::FloorDiv => {
                let quotient = self.instruction("fdiv", dtype, a, b);
                self.intrinsic("floor", dtype, &[&quotient])
            }
            BinaryOp::FloorMod => {
                let remainder = self.instruction("frem", dtype, a, b);
                self.with_sign_of_divisor(dtype, &remainder, b).0
            }
            BinaryOp::Min | BinaryOp::Max => {
                let extreme = self.extreme_of_number(op, dtype, a, b);
                if self.cpu.isa == Isa::Neon {
                    return extreme;
                }
                let is_nan = self.compare(CompareOp::Ne, dtype, a, a);
                self.select(dtype, &is_nan, a, &extreme)
            }
            _ => unreachable!("a valid task has no {op:?} of floats"),
        }
    }

    /// The `Min` or `Max` of floats in one instruction, which on x86 passes on only a NaN in `x`.
    pub(super) fn extreme_of_number(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        number: &str,
        x: &str,
    ) -> Name {
        let (name, relation) = if op == BinaryOp::Min {
            ("minimum", CompareOp::Lt)
        } else {
            ("maximum", CompareOp::Gt)
        };
        if self.cpu.isa == Isa::Neon {
            return self.intrinsic(name, dtype, &[number, x]);
        }
        let wins = self.compare(relation, dtype, number, x);
        self.select(dtype, &wins, number, x)
    }

    fn integer_binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Name {
        let is_signed = dtype.is_signed_integer();
        let name = match op {
            BinaryOp::Add if dtype == DType::Bool => "or",
            BinaryOp::Add => "add",
            BinaryOp::Sub => "sub",
            BinaryOp::Mul => "mul",
            BinaryOp::And => "and",
            BinaryOp::Or => "or",
            BinaryOp::Xor => "xor",
            BinaryOp::Min => {
                return self.intrinsic(if is_signed { "smin" } else { "umin" }, dtype, &[a, b]);
            }
            BinaryOp::Max => {
                return self.intrinsic(if is_signed { "smax" } else { "umax" }, dtype, &[a, b]);
            }
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
                let width = self.integer(8 * dtype.bytes() as i64 - 1, dtype);
                let amount = self.instruction("and", dtype, b, &width);
                let right = if is_signed { "ashr" } else { "lshr" };
                return self.instruction(
                    if op == BinaryOp::ShiftLeft { "shl" } else { right },
                    dtype,
                    a,
                    &amount,
                );
            }
            BinaryOp::Div | BinaryOp::Rem | BinaryOp::FloorDiv | BinaryOp::FloorMod => {
                return self.divide(op, dtype, a, b);
            }
        };
        self.instruction(name, dtype, a, b)
    }

    /// Dividing by 0, or the lowest integer by -1, would trap, so those divide by 1 and multiply.
    fn divide(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Name {
        let is_signed = dtype.is_signed_integer();
        let [zero, one, minus_one] = [0, 1, -1].map(|number| self.integer(number, dtype));
        let mut would_trap = self.compare(CompareOp::Eq, dtype, b, &zero);
        if is_signed {
            let negates = self.compare(CompareOp::Eq, dtype, b, &minus_one);
            would_trap = self.instruction("or", DType::Bool, &would_trap, &negates);
        }
        let divisor = self.select(dtype, &would_trap, &one, b);
        let quotient =
            self.instruction(if is_signed { "sdiv" } else { "udiv" }, dtype, a, &divisor);
        let product = self.instruction("mul", dtype, &quotient, &divisor);
        let remainder = self.instruction("sub", dtype, a, &product);
        let factor = self.select(dtype, &would_trap, b, &one);
        let quotient = self.instruction("mul", dtype, &quotient, &factor);
        match op {
            BinaryOp::FloorMod if is_signed => self.with_sign_of_divisor(dtype, &remainder, b).0,
            BinaryOp::FloorDiv if is_signed => {
                let (_, rounded_up) = self.with_sign_of_divisor(dtype, &remainder, b);
                let lower = self.instruction("sub", dtype, &quotient, &one);
                self.select(dtype, &rounded_up, &lower, &quotient)
            }
            BinaryOp::Div | BinaryOp::FloorDiv => quotient,
            _ => remainder,
        }
    }

    /// The remainder of rounding down, from that of rounding towards zero, and where they differ.
    fn with_sign_of_divisor(
        &mut self,
        dtype: DType,
        remainder: &str,
        divisor: &str,
    ) -> (Name, Name) {
        let [is_negative, wants_negative] =
            [remainder, divisor].map(|x| self.compare(CompareOp::Lt, dtype, x, "zeroinitializer"));
        let is_inexact = self.compare(CompareOp::Ne, dtype, remainder, "zeroinitializer");
        let signs_differ = self.instruction("xor", DType::Bool, &is_negative, &wants_negative);
        let differs = self.instruction("and", DType::Bool, &signs_differ, &is_inexact);
        let moved = self.binary(BinaryOp::Add, dtype, remainder, divisor);
        (self.select(dtype, &differs, &moved, remainder), differs)
    }

    pub(super) fn compare(&mut self, op: CompareOp, dtype: DType, a: &str, b: &str) -> Name {
        let relation = match op {
            CompareOp::Eq => "eq",
            CompareOp::Ne => "ne",
            CompareOp::Lt => "lt",
            CompareOp::Le => "le",
            CompareOp::Gt => "gt",
            CompareOp::Ge => "ge",
        };
        let test = match op {
            CompareOp::Ne if dtype.is_float() => "fcmp u",
            _ if dtype.is_float() => "fcmp o",
            CompareOp::Eq | CompareOp::Ne => "icmp ",
            _ if dtype.is_signed_integer() => "icmp s",
            _ => "icmp u",
        };
        self.function.compute(format!("{test}{relation} {} {a}, {b}", self.type_of(dtype)))
    }

    pub(super) fn convert(&mut self, instruction: &str, value: &str, from: &str, to: &str) -> Name {
        let (from, to) = (self.vector_of(from), self.vector_of(to));
        self.function.compute(format!("{instruction} {from} {value} to {to}"))
    }

    pub(super) fn cast(&mut self, value: &Name, from: DType, to: DType) -> Name {
        let (source, result) = (computed_as(from), computed_as(to));
        let is_signed = from.is_signed_integer();
        let converted = match (from.is_float(), to.is_float()) {
            _ if to == DType::Bool => self.compare(CompareOp::Ne, from, value, "zeroinitializer"),
            _ if source == result => value.clone(),
            (true, true) => self.convert(
                if to == DType::F64 { "fpext" } else { "fptrunc" },
                value,
                source,
                result,
            ),
            (false, true) => {
                self.convert(if is_signed { "sitofp" } else { "uitofp" }, value, source, result)
            }
            (true, false) => self.saturate(value, from, to),
            _ if to.bytes() < from.bytes() => self.convert("trunc", value, source, result),
            _ => self.convert(if is_signed { "sext" } else { "zext" }, value, source, result),
        };
        if !to.is_half() || from == to {
            return converted;
        }
        let rounded = self.narrow_to_half(&converted, to);
        self.widen_half(&rounded, to)
    }

    /// Rounds a vector of floats, halves to even, adds a zero point, and saturates to a byte.
    pub(super) fn round_to_byte(&mut self, value: &Name, zero: Option<Name>, to: DType) -> Name {
        // Past this, every zero point leaves the result saturated.
        const FAR: f64 = 512.0;
        let (low, high) = to.integer_range();
        let (below, above) = (self.float(-FAR, DType::F32), self.float(FAR, DType::F32));
        let near = self.extreme_of_number(BinaryOp::Min, DType::F32, &above, value);
        // NaN must give 0. x86 converts it, and all that is too low, to the lowest integer.
        let is_lowest_right = low == 0 && zero.is_none() && !self.is_wasm();
        let near = if is_lowest_right {
            near
        } else {
            self.extreme_of_number(BinaryOp::Max, DType::F32, &below, &near)
        };
        let mut whole = self.round_to_integer(&near);
        if let Some(zero) = &zero {
            whole = self.binary(BinaryOp::Add, DType::I32, &whole, zero);
        }
        if !is_lowest_right {
            let is_number = self.compare(CompareOp::Eq, DType::F32, value, value);
            whole = self.select(DType::I32, &is_number, &whole, "zeroinitializer");
        }
        // LLVM makes these limits part of the instructions that pack.
        let [low, high] = [low, high].map(|limit| self.integer(limit as i64, DType::I32));
        let raised = self.binary(BinaryOp::Max, DType::I32, &whole, &low);
        let clamped = self.binary(BinaryOp::Min, DType::I32, &raised, &high);
        self.cast(&clamped, DType::I32, to)
    }

    fn round_to_integer(&mut self, value: &str) -> Name {
        let (floats, integers) = (self.type_of(DType::F32), self.type_of(DType::I32));
        let (operand, all_lanes, current_rounding) =
            ((&*floats, value), ("i16", "-1"), ("i32", "4"));
        match (self.cpu.isa, self.lanes) {
            (Isa::Neon, 4) => {
                self.call(&integers, "llvm.aarch64.neon.fcvtns.v4i32.v4f32", &[operand])
            }
            // Its conversion takes many instructions. This sum has no bits left for a fraction.
            (Isa::Simd128, _) => {
                const ROUNDER: f32 = (3 << 22) as f32;
                let (rounder, its_bits) = (
                    self.float(ROUNDER.into(), DType::F32),
                    self.integer(ROUNDER.to_bits().into(), DType::I32),
                );
                let sum = self.binary(BinaryOp::Add, DType::F32, value, &rounder);
                let bits = self.convert("bitcast", &sum, "float", "i32");
                self.binary(BinaryOp::Sub, DType::I32, &bits, &its_bits)
            }
            (_, 4) => self.call(&integers, "llvm.x86.sse2.cvtps2dq", &[operand]),
            (_, 8) => self.call(&integers, "llvm.x86.avx.cvt.ps2dq.256", &[operand]),
            _ => self.call(
                &integers,
                "llvm.x86.avx512.mask.cvtps2dq.512",
                &[operand, (&integers, "zeroinitializer"), all_lanes, current_rounding],
            ),
        }
    }

    /// On x86 LLVM expands its saturating conversion lane by lane, so the common ones are spelled out.
    fn saturate(&mut self, value: &str, from: DType, to: DType) -> Name {
        let (source, result) = (computed_as(from), computed_as(to));
        if to.bytes() > 4 || to == DType::U32 {
            let sign = if to.is_signed_integer() { 's' } else { 'u' };
            let function =
                format!("llvm.fpto{sign}i.sat.{}.{}", self.mangled(result), self.mangled(source));
            return self.call(
                &self.vector_of(result),
                &function,
                &[(&self.vector_of(source), value)],
            );
        }
        let count = 1i64 << (8 * to.bytes());
        let lowest = if to.is_signed_integer() { -count / 2 } else { 0 };
        let (floor, past_highest) =
            (self.float(lowest as f64, from), self.float((lowest + count) as f64, from));
        let is_number = self.compare(CompareOp::Eq, from, value, value);
        let number = self.select(from, &is_number, value, "zeroinitializer");
        let raised = self.extreme_of_number(BinaryOp::Max, from, &floor, &number);
        let (whole, highest) = (
            self.convert("fptosi", &raised, source, "i32"),
            self.integer(lowest + count - 1, DType::I32),
        );
        let fits = self.compare(CompareOp::Lt, from, &raised, &past_highest);
        let saturated = self.select(DType::I32, &fits, &whole, &highest);
        self.cast(&saturated, DType::I32, to)
    }
}
