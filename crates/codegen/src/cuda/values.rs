//! Indices and values as C expressions.

use tune_ir::{BinaryOp, CompareOp, DType, ReduceOp};
use tune_schedule::{Access, Atom, Dot, Index, IndexOp, Value};

use super::kernel::Printer;
use super::text::{self, Level, Text};

impl Printer<'_> {
    /// Terms go from the outermost loop's inwards, as a person would write them.
    pub(super) fn index(&self, index: &Index) -> Text {
        let is_wide = !index.reads_data() && self.outgrows_int(index);
        let literal =
            |value: i64| text::integer(value, if is_wide { DType::I64 } else { DType::I32 });
        let mut terms: Vec<_> = index.terms().iter().collect();
        terms.sort_by_key(|(atom, factor)| (*factor < 0, self.depth(atom), -factor.abs()));
        let terms = terms.into_iter().map(|(atom, factor)| match factor.abs() {
            1 if !is_wide => (self.atom(atom), *factor),
            size => (self.atom(atom).infix("*", Level::Product, &literal(size)), *factor),
        });
        let constant =
            (index.constant != 0).then(|| (literal(index.constant.abs()), index.constant));
        let sum = terms.chain(constant).fold(None, |sum: Option<Text>, (term, sign)| {
            Some(match sum {
                None if sign < 0 => term.prefixed("-"),
                None => term,
                Some(sum) => sum.infix(if sign < 0 { "-" } else { "+" }, Level::Sum, &term),
            })
        });
        sum.unwrap_or_else(|| literal(0))
    }

    /// How many loops enclose the innermost one that the atom depends on.
    fn depth(&self, atom: &Atom) -> Option<usize> {
        self.variables.iter().rposition(|(var, _)| atom.any_var(&mut |used| used == *var))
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

    /// Whether `condition` is not negative, with each term on the side where it is positive.
    pub(super) fn test(&self, condition: &Index) -> Text {
        let (positive, rest) = condition.partition(|_, factor| factor > 0);
        let taken = rest * -1;
        if positive.terms().is_empty() {
            let limit = Index::from(1 - taken.constant);
            let sum = taken + -(1 - limit.constant);
            return text::compare(CompareOp::Lt, &self.index(&sum), &self.index(&limit));
        }
        text::compare(CompareOp::Ge, &self.index(&positive), &self.index(&taken))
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
