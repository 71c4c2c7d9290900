//! Math functions. In `f32`, those that networks use are polynomials on whole vectors, with a
//! relative error under 5e-7. The others, and all in `f64`, call the C library for each lane.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use tune_ir::DType::{F32, I32};
use tune_ir::{BinaryOp, CompareOp, DType, MathFn};
use tune_target::Isa;

use super::{Name, Printer, computed_as};
use crate::polynomials::{ERF, EXP, LN_2_HEAD, LOG, OddRational, TANH};

const MANTISSA_BITS: i64 = 23;
const EXPONENT_BIAS: i64 = 127;

impl Printer<'_> {
    pub(super) fn math(&mut self, function: MathFn, dtype: DType, arguments: &[Name]) -> Name {
        let x = &*arguments[0];
        match function {
            MathFn::Abs => self.intrinsic("fabs", dtype, &[x]),
            MathFn::RoundEven => self.intrinsic("rint", dtype, &[x]),
            // WebAssembly has no such instruction. Adding a whole half would round up the float just below it.
            MathFn::Round if self.is_wasm() && dtype != DType::F64 => {
                let under_half = self.float(0.5f32.next_down().into(), F32);
                let nudge = self.intrinsic("copysign", F32, &[&under_half, x]);
                let nudged = self.binary(BinaryOp::Add, F32, x, &nudge);
                self.intrinsic("trunc", F32, &[&nudged])
            }
            MathFn::Floor | MathFn::Ceil | MathFn::Trunc | MathFn::Round | MathFn::Sqrt => {
                self.intrinsic(function.name(), dtype, &[x])
            }
            MathFn::Sigmoid => {
                let negated = self.binary(BinaryOp::Sub, dtype, "zeroinitializer", x);
                let (power, one) =
                    (self.math(MathFn::Exp, dtype, &[negated]), self.float(1.0, dtype));
                let sum = self.binary(BinaryOp::Add, dtype, &power, &one);
                self.binary(BinaryOp::Div, dtype, &one, &sum)
            }
            _ if dtype == DType::F64 => self.call_each_lane(function.name(), dtype, arguments),
            MathFn::Exp => self.exp(x),
            MathFn::Log => self.log(x),
            MathFn::Erf => self.odd_rational(&ERF, x),
            MathFn::Tanh => self.odd_rational(&TANH, x),
            _ => self.call_each_lane(&format!("{}f", function.name()), dtype, arguments),
        }
    }

    fn call_each_lane(&mut self, function: &str, dtype: DType, arguments: &[Name]) -> Name {
        let (scalar, vector) = (computed_as(dtype), self.type_of(dtype));
        let mut result: Name = "poison".into();
        for lane in 0..self.lanes {
            let element = |argument: &Name| match self.lanes {
                1 => argument.clone(),
                _ => {
                    self.function.compute(format!("extractelement {vector} {argument}, i64 {lane}"))
                }
            };
            let elements: Vec<_> = arguments.iter().map(element).collect();
            let elements: Vec<_> = elements.iter().map(|element| (scalar, &**element)).collect();
            let element = self.call(scalar, function, &elements);
            result = match self.lanes {
                1 => element,
                _ => self.function.compute(format!(
                    "insertelement {vector} {result}, {scalar} {element}, i64 {lane}"
                )),
            };
        }
        result
    }

    fn with_constant(&mut self, op: BinaryOp, x: &str, constant: f64) -> Name {
        let constant = self.float(constant, F32);
        self.binary(op, F32, x, &constant)
    }

    pub(super) fn with_integer(
        &mut self,
        dtype: DType,
        op: BinaryOp,
        x: &str,
        constant: i64,
    ) -> Name {
        let constant = self.integer(constant, dtype);
        self.binary(op, dtype, x, &constant)
    }

    fn add_multiple(&mut self, sum: &str, x: &str, factor: f64) -> Name {
        let factor = self.float(factor, F32);
        self.multiply_add(F32, x, &factor, sum)
    }

    fn clamp(&mut self, x: &str, low: f64, high: f64) -> Name {
        let (low, high) = (self.float(low, F32), self.float(high, F32));
        let raised = self.extreme_of_number(BinaryOp::Max, F32, &low, x);
        self.extreme_of_number(BinaryOp::Min, F32, &high, &raised)
    }

    fn polynomial(&mut self, coefficients: &[f64], x: &str) -> Name {
        let coefficients: Vec<_> =
            coefficients.iter().rev().map(|each| self.float(*each, F32)).collect();
        let step = |sum: Name, next: Name| self.multiply_add(F32, &sum, x, &next);
        coefficients.into_iter().reduce(step).expect("a polynomial has a coefficient")
    }

    fn odd_rational(&mut self, function: &OddRational, x: &str) -> Name {
        let x = self.clamp(x, -function.limit, function.limit);
        let square = self.binary(BinaryOp::Mul, F32, &x, &x);
        let (above, below) = (
            self.polynomial(function.numerator, &square),
            self.polynomial(function.denominator, &square),
        );
        let above = self.binary(BinaryOp::Mul, F32, &above, &x);
        let ratio = self.binary(BinaryOp::Div, F32, &above, &below);
        self.clamp(&ratio, -1.0, 1.0)
    }

    /// `exp(x) = 2^n * exp(r)`, where `x = n * ln(2) + r`.
    fn exp(&mut self, x: &str) -> Name {
        // Adding this leaves no bits for a fraction, so the sum's low bits are the nearest integer.
        // They also get the bias of two exponents.
        const ROUNDER: f64 = ((3 << (MANTISSA_BITS - 1)) + 2 * EXPONENT_BIAS) as f64;
        let (x, rounder) = (self.clamp(x, -105.0, 89.0), self.float(ROUNDER, F32));
        let shifted = self.add_multiple(&rounder, &x, LOG2_E);
        let n = self.binary(BinaryOp::Sub, F32, &shifted, &rounder);
        let r = self.add_multiple(&x, &n, -LN_2_HEAD);
        let r = self.add_multiple(&r, &n, LN_2_HEAD - LN_2);
        let mut result = self.polynomial(EXP, &r);
        if self.cpu.isa == Isa::Avx512 && self.lanes == 16 {
            let (kind, all_lanes, current_rounding) =
                (&*self.type_of(F32), ("i16", "-1"), ("i32", "4"));
            let arguments = [
                (kind, &*result),
                (kind, &n),
                (kind, "zeroinitializer"),
                all_lanes,
                current_rounding,
            ];
            return self.call(kind, "llvm.x86.avx512.mask.scalef.ps.512", &arguments);
        }
        // Two factors, as 2^n alone would overflow or vanish at the ends of the range.
        let bits = self.convert("bitcast", &shifted, "float", "i32");
        let half = self.with_integer(I32, BinaryOp::ShiftRight, &bits, 1);
        let [whole, half] =
            [bits, half].map(|it| self.with_integer(I32, BinaryOp::ShiftLeft, &it, MANTISSA_BITS));
        for bits in [self.binary(BinaryOp::Sub, I32, &whole, &half), half] {
            let power = self.convert("bitcast", &bits, "i32", "float");
            result = self.binary(BinaryOp::Mul, F32, &result, &power);
        }
        result
    }

    /// `ln(x) = e * ln(2) + ln(m)`, where `x = 2^e * m` and `m` is within a factor of √2 of 1.
    fn log(&mut self, x: &str) -> Name {
        let (smallest_normal, zero) =
            (self.float(f64::from(f32::MIN_POSITIVE), F32), "zeroinitializer");
        let is_subnormal = self.compare(CompareOp::Lt, F32, x, &smallest_normal);
        let enlarged = self.with_constant(BinaryOp::Mul, x, (1 << MANTISSA_BITS) as f64);
        let (normal, added) =
            (self.select(F32, &is_subnormal, &enlarged, x), self.integer(MANTISSA_BITS, I32));
        let added = self.select(I32, &is_subnormal, &added, zero);

        let bits = self.convert("bitcast", &normal, "float", "i32");
        let above = self.with_integer(
            I32,
            BinaryOp::Sub,
            &bits,
            i64::from((FRAC_1_SQRT_2 as f32).to_bits()),
        );
        let e = self.with_integer(I32, BinaryOp::ShiftRight, &above, MANTISSA_BITS);
        let scale = self.with_integer(I32, BinaryOp::ShiftLeft, &e, MANTISSA_BITS);
        let m = self.binary(BinaryOp::Sub, I32, &bits, &scale);
        let m = self.convert("bitcast", &m, "i32", "float");
        let e = self.binary(BinaryOp::Sub, I32, &e, &added);
        let e = self.cast(&e, I32, F32);

        let [less, more] = [-1.0, 1.0].map(|one| self.with_constant(BinaryOp::Add, &m, one));
        let s = self.binary(BinaryOp::Div, F32, &less, &more);
        let square = self.binary(BinaryOp::Mul, F32, &s, &s);
        let series = self.polynomial(LOG, &square);
        let fraction = self.binary(BinaryOp::Mul, F32, &series, &s);
        let mut result = self.add_multiple(&fraction, &e, LN_2);

        let [infinity, lowest, nan] =
            [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|value| self.float(value, F32));
        for (op, limit, otherwise) in [
            (CompareOp::Lt, &*infinity, x),
            (CompareOp::Gt, zero, &lowest),
            (CompareOp::Ge, zero, &nan),
        ] {
            let is_ordinary = self.compare(op, F32, x, limit);
            result = self.select(F32, &is_ordinary, &result, otherwise);
        }
        result
    }
}
