//! Indices and values. Each operation gets a name, because compilers limit how deep an expression
//! may be, and refuse a constant one that overflows.

use std::collections::BTreeMap;

use tune_ir::{BinaryOp, DType, ReduceOp};
use tune_schedule::{Atom, Dot, Index, IndexOp, Value};

use super::kernel::Printer;
use super::operators::{binary, call, cast, compare, float, integer};
use crate::simt::{self, Text};

impl Printer<'_> {
    /// An `i32`, or a literal.
    pub(super) fn index(&mut self, index: &Index) -> Text {
        let names: BTreeMap<&Atom, String> =
            index.terms().iter().map(|(atom, _)| (atom, self.atom(atom))).collect();
        simt::sum(index, &self.variables, false, Text::tight, |atom| Text::tight(&names[atom]))
    }

    pub(super) fn named_index(&mut self, index: &Index) -> String {
        let text = self.index(index).to_string();
        if index.as_atom().is_some() { text } else { self.named(text) }
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let op = match atom {
            Atom::Var(var) => {
                let named = self.variables.iter().rfind(|(other, _)| other == var);
                return named.expect("the program is verified").1.clone();
            }
            Atom::Op(op) => &**op,
        };
        let text = match op {
            IndexOp::Div(a, divisor) | IndexOp::Mod(a, divisor) => {
                let (op, operator) = if matches!(op, IndexOp::Div(..)) {
                    (BinaryOp::FloorDiv, "/")
                } else {
                    (BinaryOp::FloorMod, "%")
                };
                let name = self.named_index(a);
                match self.ranges.bounds(a).low >= 0 {
                    true => format!("i32(u32({name}) {operator} {divisor}u)"),
                    false => binary(op, DType::I32, &name, &divisor.to_string()),
                }
            }
            IndexOp::Min(a, b) => format!("min({}, {})", self.index(a), self.index(b)),
            IndexOp::Max(a, b) => format!("max({}, {})", self.index(a), self.index(b)),
            IndexOp::Product(powers) => {
                powers.factors().map(|it| self.atom(it)).collect::<Vec<_>>().join(" * ")
            }
            IndexOp::Data(value) => cast(DType::I32, value.dtype(), &self.value(value)),
        };
        self.named(text)
    }

    pub(super) fn test(&mut self, condition: &Index) -> Text {
        simt::test(condition, |side| self.index(side))
    }

    pub(super) fn value(&mut self, value: &Value) -> String {
        let text = match value {
            Value::Int(number, dtype) => integer(*number, *dtype),
            Value::Float(number, DType::F64) => cast(DType::F64, DType::F32, &float(number.get())),
            Value::Float(number, _) => float(number.get()),
            Value::Index(index, dtype) => cast(*dtype, DType::I32, &self.named_index(index)),
            Value::Test(condition) => self.test(condition).to_string(),
            Value::Load(access) => return self.load(access),
            Value::Binary(op, a, b) => match (op, &**a, &**b) {
                (BinaryOp::Add, _, Value::Dot(dot)) => return self.dot(dot, a),
                (BinaryOp::Add, _, Value::Binary(BinaryOp::Mul, x, y))
                    if a.dtype() == DType::F32 =>
                {
                    format!("{} + {} * {}", self.value(a), self.value(x), self.value(y))
                }
                // A driver may fuse a product, and then softmax overflows. It may also cancel terms that a
                // formula needs, to keep what a sum rounds away or to pass NaN on.
                (BinaryOp::Sub, left, right)
                    if a.dtype().is_float()
                        && a.dtype() != DType::F64
                        && (left == right || matches!(left, Value::Binary(..))) =>
                {
                    format!("unfused({}) - {}", self.value(a), self.value(b))
                }
                _ => binary(*op, a.dtype(), &self.value(a), &self.value(b)),
            },
            Value::Compare(op, a, b) => compare(*op, a.dtype(), &self.value(a), &self.value(b)),
            Value::Not(a) => {
                binary(BinaryOp::Xor, a.dtype(), &self.value(a), &integer(-1, a.dtype()))
            }
            Value::Select(condition, then, otherwise) => {
                let holds = self.value(condition);
                let (then, otherwise) =
                    (self.branch(&holds, then), self.branch(&format!("!{holds}"), otherwise));
                format!("select({otherwise}, {then}, {holds})")
            }
            Value::Cast(dtype, a) => cast(*dtype, a.dtype(), &self.value(a)),
            Value::Call(function, arguments) => {
                call(*function, &arguments.iter().map(|it| self.value(it)).collect::<Vec<_>>())
            }
            Value::Dot(dot) => {
                return self.dot(dot, &Value::identity(ReduceOp::Sum, value.dtype()));
            }
            Value::Horizontal { .. } => unreachable!("only a CPU keeps vectors of partial sums"),
        };
        self.named(text)
    }

    /// Both branches of a select are computed, but a load that could leave its buffer runs only
    /// where its branch is taken.
    fn branch(&mut self, is_taken: &str, value: &Value) -> String {
        let mut may_stray = false;
        value.visit(&mut |part| {
            may_stray |= matches!(part, Value::Load(access) if self.may_stray(access))
        });
        let outer = self.guard.clone();
        if may_stray {
            self.guard = Some(
                outer
                    .as_ref()
                    .map_or(is_taken.into(), |outer| self.named(format!("{outer} & {is_taken}"))),
            );
        }
        let name = self.value(value);
        self.guard = outer;
        name
    }

    fn dot(&mut self, Dot { product, factors: [a, b] }: &Dot, start: &Value) -> String {
        let mut sum = self.value(start);
        for pair in a.iter().zip(b) {
            let [a, b] = [pair.0, pair.1]
                .map(|factor| cast(product.sum(), factor.dtype(), &self.value(factor)));
            sum = self.named(format!("{sum} + {a} * {b}"));
        }
        sum
    }
}
