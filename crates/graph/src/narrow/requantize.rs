//! Quantising a result: all the scales, biases and zero points before it become one multiply-add
//! for each operand.

use tune_ir::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use tune_ir::{DType, Expr, MathFn, TensorId};

use super::coded::{Coded, cast, literal, plus, real, times};
use super::storage::Narrower;
use crate::Result;
use crate::dag::Role;

/// The multiplier of an `I32` sum is stored in these units. Programs are checked on random
/// constants of about 1, under which every result would otherwise saturate.
const UNIT_OF_SUMS: f64 = 1.0 / 4096.0;
/// So many nodes are looked through, which bounds the size of the formula.
const MAX_DEPTH: usize = 6;

/// The sum of each float times its constant factor, and a constant.
struct Linear {
    terms: Vec<(Expr, Expr)>,
    offset: Expr,
}

impl Linear {
    fn scaled(self, scale: impl Fn(Expr) -> Expr) -> Linear {
        let terms = self.terms.into_iter().map(|(value, factor)| (value, scale(factor))).collect();
        Linear { terms, offset: scale(self.offset) }
    }

    fn plus(mut self, other: Linear) -> Linear {
        self.terms.extend(other.terms);
        Linear { terms: self.terms, offset: plus(self.offset, other.offset) }
    }
}

fn over(a: Expr, b: &Expr) -> Expr {
    match (a, b) {
        (Expr::Float(a, _), Expr::Float(b, _)) => real(a / b),
        (zero @ Expr::Float(0.0, _), _) => zero,
        (a, b) => a / b.clone(),
    }
}

/// The steps, the zero point and the type, if the formula is that of `Scalar::quantized`.
fn quantization(body: &Expr) -> Option<(&Expr, Option<&Expr>, DType)> {
    let Expr::Cast(dtype @ (DType::I8 | DType::U8), clamped) = body else { return None };
    let Expr::Binary(Min, raised, high) = &**clamped else { return None };
    let Expr::Binary(Max, shifted, low) = &**raised else { return None };
    let (rounded, zero) = match &**shifted {
        Expr::Binary(Add, rounded, zero) => (&**rounded, Some(&**zero)),
        rounded => (rounded, None),
    };
    let Expr::Call(MathFn::RoundEven, operands) = rounded else { return None };
    let (Expr::Cast(DType::F32, steps), (least, most)) = (&operands[0], dtype.integer_range())
    else {
        return None;
    };
    (**low == real(least as f64) && **high == real(most as f64)).then_some((steps, zero, *dtype))
}

impl Narrower<'_> {
    /// Adds the current node, if it quantises. Its bytes are stored unsigned, as x86 wants them.
    pub fn requantize(&mut self, body: &Expr) -> Result<Option<TensorId>> {
        let Some((steps, zero, dtype)) = quantization(body) else { return Ok(None) };
        let shift = if dtype == DType::I8 { 128 } else { 0 };
        let known = zero.map_or(Some(0.0), |zero| literal(&self.nodes.new, zero));
        let unsigned = match (known.map(|zero| zero + shift as f64), zero) {
            (Some(zero), _) if (0.0..=255.0).contains(&zero) && zero.fract() == 0.0 => {
                self.with_known_zero(steps, zero)?
            }
            (None, Some(zero)) if shift == 0 => {
                (rounded(self.widening(steps)) + self.widening(zero)).cast(DType::U8)
            }
            _ => return Ok(None),
        };
        let is_output = self.nodes.old.note(self.nodes.current()).is_output;
        if shift == 0 && (is_output || !matches!(unsigned, Expr::Load(..))) {
            return Ok(Some(self.nodes.map(&self.nodes.shape(), &unsigned)));
        }
        let stored = match unsigned {
            Expr::Load(..) => unsigned,
            _ => {
                let node = self.nodes.map(&self.nodes.shape(), &unsigned);
                self.nodes.element(node)
            }
        };
        Ok(Some(
            self.add_coded(Coded { zero: Expr::index(shift), ..Coded::plain(stored, DType::U8) }),
        ))
    }

    fn with_known_zero(&mut self, steps: &Expr, zero: f64) -> Result<Expr> {
        let (operand, divisor, [low, high]) = self.without_limits(steps);
        let Linear { terms, offset } =
            self.expand(&operand, MAX_DEPTH).scaled(|it| over(it, &real(divisor)));
        let tensors = &self.nodes.new.tensors;
        let widened_from = |value: &Expr| match value {
            Expr::Cast(_, integer) => integer.dtype(tensors),
            _ => DType::F32,
        };
        let from: Vec<DType> = terms.iter().map(|(value, _)| widened_from(value)).collect();
        // A limit that saturation already keeps costs nothing.
        let limits = [(Max, low, low + zero >= 0.5), (Min, high, high + zero <= 254.5)];
        let limits: Vec<_> = limits.into_iter().filter(|(.., is_needed)| *is_needed).collect();
        if let ([(Expr::Cast(_, stored), Expr::Float(1.0, _))], [DType::U8]) =
            (&terms[..], &from[..])
            && offset == real(-zero)
            && limits.is_empty()
            && matches!(**stored, Expr::Load(..))
        {
            return Ok(Expr::clone(stored));
        }
        // Halves go to the even integer before the zero point is added. Only sums of scaled bytes
        // and given numbers often land on a half.
        let is_zero_inside = zero % 2.0 == 0.0 || from.contains(&DType::I32);
        let inside = if is_zero_inside { zero } else { 0.0 };
        let mut value = match &terms[..] {
            [(value, _)] if *value == operand => {
                let quotient = operand / self.nodes.hoist(&real(divisor))?;
                return self.limited(quotient, &limits, 0.0, zero);
            }
            _ => self.nodes.hoist(&plus(offset, real(inside)))?,
        };
        for ((operand, factor), from) in terms.into_iter().zip(from) {
            let unit = real(if from == DType::I32 { UNIT_OF_SUMS } else { 1.0 });
            let stored = self.nodes.hoist(&over(factor, &unit))?;
            value = value
                + operand
                    * if from == DType::I32 {
                        self.nodes.prepare(&(stored * unit))
                    } else {
                        stored
                    };
        }
        self.limited(value, &limits, inside, zero - inside)
    }

    /// Applies limits, which are `shift` too low, and then rounds and adds the zero point.
    fn limited(
        &mut self,
        value: Expr,
        limits: &[(tune_ir::BinaryOp, f64, bool)],
        shift: f64,
        zero: f64,
    ) -> Result<Expr> {
        let value = rounded(
            limits
                .iter()
                .fold(value, |value, (op, limit, _)| value.binary(*op, real(limit + shift))),
        );
        let value = if zero == 0.0 {
            value
        } else {
            value + self.nodes.hoist(&Expr::constant(zero, DType::U8))?.cast(DType::F32)
        };
        Ok(value.cast(DType::U8))
    }

    /// Writes `steps` as `clamp(operand / divisor, limits)`, which takes in a ReLU before it.
    fn without_limits(&self, steps: &Expr) -> (Expr, f64, [f64; 2]) {
        let (mut operand, divisor) = match steps {
            Expr::Binary(Div, operand, divisor) => match **divisor {
                Expr::Float(divisor, _) if divisor > 0.0 => (Expr::clone(operand), divisor),
                _ => (steps.clone(), 1.0),
            },
            _ => (steps.clone(), 1.0),
        };
        let mut limits = [f64::NEG_INFINITY, f64::INFINITY];
        while let Expr::Binary(op @ (Max | Min), inside, limit) =
            self.inlined(&operand).unwrap_or(operand.clone())
            && let Expr::Float(limit, _) = *limit
            && !limit.is_nan()
        {
            limits[usize::from(op == Min)] = (limit / divisor).clamp(limits[0], limits[1]);
            operand = *inside;
        }
        (operand, divisor, limits)
    }

    /// The formula behind a load, if that costs nothing: nothing else needs that node, or it only widens.
    fn inlined(&self, expr: &Expr) -> Option<Expr> {
        let (Expr::Load(read, indices), new) = (expr, &self.nodes.new) else { return None };
        let (tensor, note) = (&new.tensors[read.0], new.note(*read));
        let is_own = !self.shared.contains(read)
            && tensor.elements() == self.nodes.shape().iter().map(|it| it.bound()).product::<i64>();
        let is_free = note.role == Role::Map
            && !note.is_constant
            && (is_own || self.coded.contains_key(read));
        Some(tensor.compute().filter(|_| is_free)?.body.substituted(indices))
    }

    fn expand(&self, expr: &Expr, depth: usize) -> Linear {
        self.linear(expr, depth).unwrap_or_else(|| Linear {
            terms: vec![(self.widening(expr), real(1.0))],
            offset: real(0.0),
        })
    }

    fn linear(&self, expr: &Expr, depth: usize) -> Option<Linear> {
        let new = &self.nodes.new;
        let expand = |expr| self.expand(expr, depth);
        Some(match expr {
            _ if new.is_constant(expr) => Linear { terms: Vec::new(), offset: expr.clone() },
            Expr::Load(..) => self.linear(&self.inlined(expr)?, depth.checked_sub(1)?)?,
            Expr::Cast(_, integer) if !integer.dtype(&new.tensors).is_float() => {
                let coded = self
                    .decode(integer)
                    .unwrap_or(Coded::plain(self.widening(integer), integer.dtype(&new.tensors)));
                let zero = new
                    .is_constant(&coded.zero)
                    .then(|| cast(coded.zero, DType::I32, DType::F32))?;
                Linear {
                    terms: vec![(coded.stored.cast(DType::F32), real(1.0))],
                    offset: times(zero, real(-1.0)),
                }
            }
            Expr::Binary(Add, a, b) => expand(a).plus(expand(b)),
            Expr::Binary(Sub, a, b) => expand(a).plus(expand(b).scaled(|it| times(it, real(-1.0)))),
            Expr::Binary(Mul, a, b) if new.is_constant(b) => {
                expand(a).scaled(|it| times(it, Expr::clone(b)))
            }
            Expr::Binary(Div, a, b) if new.is_constant(b) => expand(a).scaled(|it| over(it, b)),
            _ => return None,
        })
    }
}

/// The cast makes the evaluator, which works in float64, see the same halves as a kernel.
fn rounded(steps: Expr) -> Expr {
    Expr::Call(MathFn::RoundEven, vec![steps.cast(DType::F32)])
}
