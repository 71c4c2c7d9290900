//! Programs as text for people.

use std::fmt::{self, Display, Formatter};

use super::{Access, Atom, Index, IndexOp, LoopKind, Program, Stmt, Value};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (title, kernels) in [("prepare", &self.prepare), ("kernel", &self.kernels)] {
            for (number, kernel) in kernels.iter().enumerate() {
                writeln!(f, "{title} {number}:")?;
                self.write_statement(f, &kernel.body, 1)?;
            }
        }
        Ok(())
    }
}

impl Program {
    fn write_statement(
        &self,
        f: &mut Formatter<'_>,
        statement: &Stmt,
        depth: usize,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        match statement {
            Stmt::Block(all) => {
                all.iter().try_for_each(|each| self.write_statement(f, each, depth))
            }
            Stmt::For(header, body) => {
                let kind = match header.kind {
                    LoopKind::Serial => "for".to_owned(),
                    LoopKind::Unrolled => "unroll".to_owned(),
                    LoopKind::Vector => "vectorize".to_owned(),
                    LoopKind::Parallel => "parallel".to_owned(),
                    LoopKind::Block(axis) => format!("blockIdx.{}", ["x", "y", "z"][axis]),
                    LoopKind::Thread(axis) => format!("threadIdx.{}", ["x", "y", "z"][axis]),
                };
                let name = &self.variables[header.var.0].name;
                let (begin, end) = (self.index_text(&header.begin), self.index_text(&header.end));
                writeln!(f, "{indent}{kind} {name} in {begin}..{end}:")?;
                self.write_statement(f, body, depth + 1)
            }
            Stmt::If { conditions, then, otherwise } => {
                let tests: Vec<_> =
                    conditions.iter().map(|test| self.condition_text(test)).collect();
                writeln!(f, "{indent}if {}:", tests.join(" and "))?;
                self.write_statement(f, then, depth + 1)?;
                if !otherwise.is_nothing() {
                    writeln!(f, "{indent}else:")?;
                }
                self.write_statement(f, otherwise, depth + 1)
            }
            Stmt::Allocate(buffer, body) => {
                let buffer = self.buffer(*buffer);
                writeln!(
                    f,
                    "{indent}allocate {}: {}[{}]",
                    buffer.name, buffer.dtype, buffer.elements
                )?;
                self.write_statement(f, body, depth)
            }
            Stmt::Store(access, value) => {
                writeln!(f, "{indent}{} = {}", self.access_text(access), self.value_text(value))
            }
            Stmt::Prefetch(access) => writeln!(f, "{indent}prefetch {}", self.access_text(access)),
            Stmt::Barrier => writeln!(f, "{indent}barrier"),
            Stmt::CommitCopies => writeln!(f, "{indent}commit copies"),
            Stmt::AwaitCopies(groups) => {
                writeln!(f, "{indent}await all but {groups} of the commits")
            }
            Stmt::Multiply(product) => {
                let [a, b] = product
                    .operands
                    .each_ref()
                    .map(|loads| self.access_text(&loads[0].accesses[0]));
                let (sums, name) =
                    (&self.buffer(product.sums[0].buffer).name, product.instruction.name);
                writeln!(
                    f,
                    "{indent}{sums} += {} x {name} from {a} and {b}",
                    product.issues().len()
                )
            }
            Stmt::Distribute(it) => {
                let [first, scratch] = [&it.sums[0], &it.scratch].map(|at| self.access_text(at));
                writeln!(
                    f,
                    "{indent}distribute {} sums from {first} through {scratch}",
                    it.sums.len()
                )
            }
            Stmt::AllReduce(op, access) => {
                writeln!(f, "{indent}{op:?} across threads of {}", self.access_text(access))
            }
        }
    }

    fn access_text(&self, access: &Access) -> String {
        format!("{}[{}]", self.buffer(access.buffer).name, self.index_text(&access.index))
    }

    fn condition_text(&self, condition: &Index) -> String {
        let (sum, constant) = condition.partition(|_, _| true);
        match sum.terms().first() {
            Some((_, ..0)) => format!("{} <= {}", self.index_text(&(sum * -1)), constant.constant),
            _ => format!("{} >= {}", self.index_text(&sum), -constant.constant),
        }
    }

    fn index_text(&self, index: &Index) -> String {
        let term = |(atom, factor): &(Atom, i64)| match factor {
            1 => self.atom_text(atom),
            _ => format!("{factor} * {}", self.atom_text(atom)),
        };
        let mut terms: Vec<_> = index.terms().iter().map(term).collect();
        if index.constant != 0 || terms.is_empty() {
            terms.push(index.constant.to_string());
        }
        terms.join(" + ").replace("+ -", "- ")
    }

    fn atom_text(&self, atom: &Atom) -> String {
        let operand = |index: &Index| match index.as_atom() {
            Some(atom) => self.atom_text(atom),
            None => format!("({})", self.index_text(index)),
        };
        match atom {
            Atom::Var(var) => self.variables[var.0].name.clone(),
            Atom::Op(op) => match &**op {
                IndexOp::Div(a, divisor) => format!("({} / {divisor})", operand(a)),
                IndexOp::Mod(a, divisor) => format!("({} % {divisor})", operand(a)),
                IndexOp::Min(a, b) => {
                    format!("min({}, {})", self.index_text(a), self.index_text(b))
                }
                IndexOp::Max(a, b) => {
                    format!("max({}, {})", self.index_text(a), self.index_text(b))
                }
                IndexOp::Product(powers) => powers
                    .factors()
                    .map(|it| self.index_text(&it.clone().into()))
                    .collect::<Vec<_>>()
                    .join(" * "),
                IndexOp::Data(value) => self.value_text(value),
            },
        }
    }

    fn value_text(&self, value: &Value) -> String {
        let operands: Vec<_> = value.children().map(|child| self.value_text(child)).collect();
        let call = |name: &str| format!("{name}({})", operands.join(", "));
        let infix = |symbol: &str| format!("({})", operands.join(&format!(" {symbol} ")));
        match value {
            Value::Int(value, _) => value.to_string(),
            Value::Float(value, _) => format!("{:?}", value.get()),
            Value::Index(index, _) => format!("({})", self.index_text(index)),
            Value::Test(condition) => format!("({})", self.condition_text(condition)),
            Value::Load(access) => self.access_text(access),
            Value::Binary(op, ..) if op.symbol().starts_with(char::is_alphabetic) => {
                call(op.symbol())
            }
            Value::Binary(op, ..) => infix(op.symbol()),
            Value::Compare(op, ..) => infix(op.symbol()),
            Value::Not(_) => call("not"),
            Value::Select(..) => call("select"),
            Value::Cast(dtype, _) => call(dtype.name()),
            Value::Call(function, _) => call(function.name()),
            Value::Horizontal { op, first, lanes, vectors } => {
                format!("{op:?} of {} from {}", lanes * vectors, self.access_text(first))
            }
            Value::Dot(..) => call("dot"),
        }
    }
}
