//! Indices and values as C expressions.

use tune_ir::{BinaryOp, DType, ReduceOp};
use tune_schedule::{Access, Atom, Dot, Index, IndexOp, Value};

use super::kernel::Printer;
use super::text;
use crate::simt::{self, Level, Text};

impl Printer<'_> {
    pub(super) fn index(&self, index: &Index) -> Text {
        let is_wide = !index.reads_data() && self.outgrows_int(index);
        let literal =
            |value: i64| text::integer(value, if is_wide { DType::I64 } else { DType::I32 });
        simt::sum(index, &self.variables, is_wide, literal, |atom| self.atom(atom))
    }

    pub(super) fn atom(&self, atom: &Atom) -> Text {
        let op = match atom {
            Atom::Var(var) => {
                let named = self.variables.iter().rfind(|(other, _)| other == var);
                return Text::tight(&named.expect("the program is verified").1);
            }
            Atom::Op(op) => &**op,
        };
        let divide = |a: &Index, divisor: i64, operator: &str, op: BinaryOp| {
            let (reach, divisor) = (self.ranges.bounds(a), Text::tight(divisor));
            match reach.low >= 0 {
                true => self.index(a).infix(operator, Level::Product, &divisor),
                false => text::binary(op, DType::I32, &self.index(a), &divisor),
            }
        };
        let either = |op, a, b| text::binary(op, DType::I32, &self.narrow(a), &self.narrow(b));
        let full = match op {
            IndexOp::Div(a, divisor) => divide(a, *divisor, "/", BinaryOp::FloorDiv),
            IndexOp::Mod(a, divisor) => divide(a, *divisor, "%", BinaryOp::FloorMod),
            IndexOp::Min(a, b) => either(BinaryOp::Min, a, b),
            IndexOp::Max(a, b) => either(BinaryOp::Max, a, b),
            IndexOp::Product(powers) => (powers.factors().map(|it| self.atom(it)))
                .reduce(|a, b| a.infix("*", Level::Product, &b))
                .expect("a product has factors"),
            IndexOp::Data(value) => self.value(value).converted(DType::I32),
        };
        let named = self.abbreviations.iter().find(|(known, _)| *known == full);
        named.map_or(full, |(_, name)| Text::tight(name))
    }

    /// An index as an `int`, for a function whose overloads need both operands alike.
    fn narrow(&self, index: &Index) -> Text {
        let text = self.index(index);
        if self.outgrows_int(index) { text.converted(DType::I32) } else { text }
    }

    fn outgrows_int(&self, index: &Index) -> bool {
        let reach = self.ranges.bounds(index);
        reach.high.max(-reach.low) > i64::from(i32::MAX)
    }

    pub(super) fn test(&self, condition: &Index) -> Text {
        simt::test(condition, |side| self.index(side))
    }

    pub(super) fn all_hold(&self, conditions: &[Index]) -> Option<Text> {
        conditions.iter().map(|condition| self.test(condition)).reduce(|all, next| all.and(&next))
    }

    /// The element in memory, which can be assigned to.
    pub(super) fn element(&self, access: &Access) -> Text {
        Text::tight(format!("{}[{}]", self.buffer_name(access.buffer), self.index(&access.index)))
    }

    /// The value as memory holds it, without widening a half only to round it again.
    pub(super) fn stored(&self, value: &Value) -> Text {
        match value {
            Value::Load(access) => {
                let fetched = self.lanes.iter().find(|(known, _)| known == access);
                fetched.map_or_else(|| self.element(access), |(_, lane)| lane.clone())
            }
            Value::Cast(to, a) if to.is_half() && a.dtype() == DType::F32 => {
                text::to_storage(*to, self.value(a))
            }
            _ => text::to_storage(value.dtype(), self.value(value)),
        }
    }

    pub(super) fn value(&self, value: &Value) -> Text {
        match value {
            Value::Int(number, dtype) => text::integer(*number, *dtype),
            Value::Float(number, dtype) => text::float(number.get(), *dtype),
            Value::Index(index, DType::I32) => self.narrow(index),
            Value::Index(index, dtype) => self.index(index).converted(*dtype),
            Value::Test(condition) => self.test(condition),
            Value::Load(access) => text::from_storage(access.dtype, self.stored(value)),
            Value::Binary(op, a, b) => match (op, &**b) {
                (BinaryOp::Add, Value::Dot(dot)) => self.dot(dot, self.value(a)),
                (BinaryOp::Sub, _)
                    if a.dtype().is_float() && matches!(**a, Value::Binary(BinaryOp::Mul, ..)) =>
                {
                    text::unfused_difference(a.dtype(), &self.value(a), &self.value(b))
                }
                _ => text::binary(*op, a.dtype(), &self.value(a), &self.value(b)),
            },
            Value::Compare(op, a, b) => text::compare(*op, &self.value(a), &self.value(b)),
            Value::Not(a) if a.dtype() == DType::Bool => self.value(a).prefixed("!"),
            Value::Not(a) => self.value(a).prefixed("~").converted(a.dtype()),
            Value::Select(condition, then, otherwise) => {
                self.value(condition).choose(&self.value(then), &self.value(otherwise))
            }
            Value::Cast(dtype, a) => text::cast(*dtype, a.dtype(), &self.value(a)),
            Value::Call(function, arguments) => {
                let arguments: Vec<Text> = arguments.iter().map(|a| self.value(a)).collect();
                text::call(*function, value.dtype(), &arguments)
            }
            Value::Dot(dot) => {
                self.dot(dot, self.value(&Value::identity(ReduceOp::Sum, value.dtype())))
            }
            Value::Horizontal { .. } => unreachable!("only a CPU keeps vectors of partial sums"),
        }
    }

    fn dot(&self, Dot { product, factors: [a, b] }: &Dot, sum: Text) -> Text {
        if !product.is_of_bytes() {
            let dtype = product.sum();
            return a.iter().zip(b).fold(sum, |sum, (a, b)| {
                let term = text::binary(BinaryOp::Mul, dtype, &self.value(a), &self.value(b));
                text::binary(BinaryOp::Add, dtype, &sum, &term)
            });
        }
        let [a_type, b_type] = product.factors.map(text::storage_type);
        a.chunks(4).zip(b.chunks(4)).fold(sum, |sum, (a, b)| {
            let (a, b) = (self.word(a), self.word(b));
            Text::tight(format!("dot_bytes<{a_type}, {b_type}>({a}, {b}, {sum})"))
        })
    }

    /// Up to four bytes as one `int`, in a single load where they are neighbours.
    fn word(&self, bytes: &[Value]) -> String {
        if let [Value::Load(first), _, _, _] = bytes
            && first.index.is_multiple_of(4)
            && (0..).zip(bytes).all(|(offset, byte)| {
                *byte == Value::Load(Access { index: first.index.clone() + offset, ..*first })
            })
        {
            return format!("*(const int *)&{}", self.element(first));
        }
        let byte =
            |at: usize| bytes.get(at).map_or("0".into(), |byte| self.value(byte).to_string());
        format!("pack_bytes({})", [0, 1, 2, 3].map(byte).join(", "))
    }
}
