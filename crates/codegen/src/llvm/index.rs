//! Index arithmetic: scalars are as wide as addresses and hoisted as far as they go, vectors are `i32`.

use tune_ir::{BinaryOp, DType};
use tune_schedule::{Atom, Index, IndexOp, Interval};

use super::{Name, Printer, listed};

/// A scalar, and the depth of the scope whose head defines it. One that reads memory has none.
type Placed = (Name, Option<usize>);

impl Printer<'_> {
    /// Whether a term can differ between lanes, or must not be read for a lane that is masked off.
    pub(super) fn varies(&self, atom: &Atom) -> bool {
        let Some(lane) = self.lane else { return false };
        atom.any_var(&mut |var| var == lane) || (self.mask.may_be_empty && atom.reads_data())
    }

    pub(super) fn place(&mut self, depth: Option<usize>, instruction: String) -> Placed {
        match depth {
            Some(depth) => (self.function.hoist(depth, instruction), Some(depth)),
            None => (self.function.compute(instruction), None),
        }
    }

    /// The terms' values, those of the outermost loops first.
    pub(super) fn scalar_terms(&mut self, index: &Index) -> Vec<Placed> {
        let scalar = self.index_type();
        let term = |(atom, factor): &(Atom, i64)| match (self.scalar_atom(atom), factor) {
            (placed, 1) => placed,
            ((name, depth), _) => self.place(depth, format!("mul nsw {scalar} {name}, {factor}")),
        };
        let mut terms: Vec<Placed> = index.terms().iter().map(term).collect();
        terms.sort_by_key(|(_, depth)| depth.unwrap_or(usize::MAX));
        terms
    }

    pub(super) fn scalar_index(&mut self, index: &Index) -> Placed {
        let scalar = self.index_type();
        let constant: Placed = (index.constant.to_string().into(), Some(0));
        let terms = self.scalar_terms(index);
        let terms = terms.into_iter().chain((index.constant != 0).then(|| constant.clone()));
        let add = |a: Placed, b: Placed| {
            self.place(deeper(&a, &b), format!("add nsw {scalar} {}, {}", a.0, b.0))
        };
        terms.reduce(add).unwrap_or(constant)
    }

    fn scalar_atom(&mut self, atom: &Atom) -> Placed {
        let scalar = self.index_type();
        let op = match atom {
            Atom::Var(var) => return (self.variables[var].0.clone(), Some(self.variables[var].1)),
            Atom::Op(op) => &**op,
        };
        match op {
            IndexOp::Div(dividend, divisor) | IndexOp::Mod(dividend, divisor) => {
                let is_quotient = matches!(op, IndexOp::Div(..));
                if dividend.reads_data() {
                    let op = if is_quotient { BinaryOp::FloorDiv } else { BinaryOp::FloorMod };
                    let (dividend, _) = self.scalar_index(dividend);
                    return (
                        self.as_scalar(|printer| {
                            printer.binary(
                                op,
                                printer.index_dtype(),
                                &dividend,
                                &divisor.to_string(),
                            )
                        }),
                        None,
                    );
                }
                // Whole multiples of the divisor make the dividend positive, so that it divides unsigned.
                let shift = self.ranges.bounds(dividend).low.min(0).div_euclid(*divisor);
                let (positive, depth) = self.scalar_index(&(dividend.clone() + -shift * divisor));
                let instruction = if is_quotient { "udiv" } else { "urem" };
                match self.place(depth, format!("{instruction} {scalar} {positive}, {divisor}")) {
                    (quotient, _) if is_quotient && shift < 0 => {
                        self.place(depth, format!("add nsw {scalar} {quotient}, {shift}"))
                    }
                    result => result,
                }
            }
            IndexOp::Min(a, b) | IndexOp::Max(a, b) => {
                let (a, b) = (self.scalar_index(a), self.scalar_index(b));
                let function = if matches!(op, IndexOp::Min(..)) { "smin" } else { "smax" };
                let call = self.call_text(
                    scalar,
                    &format!("llvm.{function}.{scalar}"),
                    &[(scalar, &a.0), (scalar, &b.0)],
                );
                self.place(deeper(&a, &b), format!("call {call}"))
            }
            IndexOp::Product(powers) => {
                let mut factors: Vec<Placed> =
                    powers.factors().map(|it| self.scalar_atom(it)).collect();
                factors.sort_by_key(|(_, depth)| depth.unwrap_or(usize::MAX));
                let multiply = |a: Placed, b: Placed| {
                    self.place(deeper(&a, &b), format!("mul nsw {scalar} {}, {}", a.0, b.0))
                };
                factors.into_iter().reduce(multiply).expect("a product has factors")
            }
            IndexOp::Data(value) => {
                let widened = self.as_scalar(|printer| {
                    let narrow = printer.value(value);
                    printer.cast(&narrow, value.dtype(), printer.index_dtype())
                });
                (widened, None)
            }
        }
    }

    /// The index in every lane, or as a scalar outside a vector loop.
    pub(super) fn index_i32(&mut self, index: &Index) -> Name {
        let (varying, uniform) = index.partition(|atom, _| self.varies(atom));
        let (wide, depth) = self.scalar_index(&uniform);
        let narrow = match self.index_dtype() {
            DType::I32 => wide,
            _ => self.place(depth, format!("trunc i64 {wide} to i32")).0,
        };
        let mut sum = self.splat("i32", &narrow);
        for (atom, factor) in varying.terms() {
            let term = match self.lane_values(&(Index::from(atom.clone()) * *factor)) {
                Some(values) => {
                    listed("i32", values.into_iter().map(|value| DType::I32.wrap(value))).into()
                }
                None => {
                    let (atom, factor) =
                        (self.vector_atom(atom), self.integer(*factor, DType::I32));
                    self.binary(BinaryOp::Mul, DType::I32, &atom, &factor)
                }
            };
            sum = self.binary(BinaryOp::Add, DType::I32, &sum, &term);
        }
        sum
    }

    fn vector_atom(&mut self, atom: &Atom) -> Name {
        let Atom::Op(op) = atom else { unreachable!("the lane's own values are constants") };
        let (op, a, b) = match &**op {
            IndexOp::Data(value) => {
                let read = self.value(value);
                return self.cast(&read, value.dtype(), DType::I32);
            }
            IndexOp::Product(powers) => {
                let factors: Vec<Name> =
                    powers.factors().map(|it| self.index_i32(&it.clone().into())).collect();
                let multiply = |a: Name, b: Name| self.binary(BinaryOp::Mul, DType::I32, &a, &b);
                return factors.into_iter().reduce(multiply).expect("a product has factors");
            }
            IndexOp::Div(a, divisor) => (BinaryOp::FloorDiv, a, Index::from(*divisor)),
            IndexOp::Mod(a, divisor) => (BinaryOp::FloorMod, a, Index::from(*divisor)),
            IndexOp::Min(a, b) => (BinaryOp::Min, a, b.clone()),
            IndexOp::Max(a, b) => (BinaryOp::Max, a, b.clone()),
        };
        let divides_unsigned =
            matches!(op, BinaryOp::FloorDiv | BinaryOp::FloorMod) && self.ranges.bounds(a).low >= 0;
        let (a, b) = (self.index_i32(a), self.index_i32(&b));
        self.binary(op, if divides_unsigned { DType::U32 } else { DType::I32 }, &a, &b)
    }

    /// Each lane's value of an index that depends on nothing else.
    fn lane_values(&mut self, index: &Index) -> Option<Vec<i64>> {
        let lane = self.lane?;
        if index.any_var(&mut |var| var != lane) {
            return None;
        }
        let at = |position: i64| {
            self.ranges.assuming(&lane.into(), Interval::point(position), |at| {
                at.simplify_index(index).as_constant()
            })
        };
        (0..self.lanes as i64).map(at).collect()
    }

    /// Whether the index is not negative.
    pub(super) fn test(&mut self, condition: &Index) -> Name {
        if let Some(values) = self.lane_values(condition) {
            return listed("i1", values.into_iter().map(|value| i64::from(value >= 0))).into();
        }
        if condition.terms().iter().any(|(atom, _)| self.varies(atom)) {
            let (index, kind) = (self.index_i32(condition), self.vector_of("i32"));
            return self.function.compute(format!("icmp sge {kind} {index}, zeroinitializer"));
        }
        let (sum, constant) = condition.partition(|_, _| true);
        let ((sum, _), scalar) = (self.scalar_index(&sum), self.index_type());
        let holds =
            self.function.compute(format!("icmp sge {scalar} {sum}, {}", -constant.constant));
        self.splat("i1", &holds)
    }
}

fn deeper(a: &Placed, b: &Placed) -> Option<usize> {
    Some(a.1?.max(b.1?))
}
