//! Prints tasks so that they parse back the same.

use std::fmt::{self, Display, Formatter, Write};

use super::lexer::{continues_word, starts_word};
use super::{INFIX, Level, RESERVED, VERSION};
use crate::{Compute, DType, Expr, Size, Source, Task, Tensor, TensorId, Workload};

/// The text of a `.tasks` file.
pub fn print_tasks(workload: &Workload) -> String {
    fmt::from_fn(|f| {
        writeln!(f, "version {VERSION}")?;
        for weighted in &workload.tasks {
            writeln!(f, "\ntask {}", Name(&weighted.task.name))?;
            writeln!(f, "  weight {}", weighted.weight)?;
            for key in &weighted.tvm_keys {
                writeln!(f, "  tvm_key {}", Name(key))?;
            }
            statements(f, &weighted.task)?;
        }
        if workload.groups != Workload::from_tasks(workload.tasks.clone()).groups {
            for group in &workload.groups {
                let ways: Vec<_> =
                    group.alternatives.iter().map(|way| format!("{way:?}")).collect();
                write!(f, "\ngroup {}: {}", group.weight, ways.join(" or "))?;
            }
            writeln!(f)?;
        }
        Ok(())
    })
    .to_string()
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "task {}", Name(&self.name))?;
        statements(f, self)
    }
}

fn statements(f: &mut Formatter<'_>, task: &Task) -> fmt::Result {
    if let Some(flops) = task.stated_flops() {
        writeln!(f, "  flops {flops}")?;
    }
    for symbol in task.symbols() {
        writeln!(f, "  size {}: {} to {}", Name(symbol.name), symbol.low, symbol.high)?;
    }
    let mut declared: Vec<TensorId> = task.inputs().collect();
    for tensor in task.inputs().map(|id| task.tensor(id)) {
        let keyword = if tensor.source == Source::Constant { "constant" } else { "input" };
        let shape = listed(tensor.sizes().into_iter().map(spelled));
        writeln!(f, "  {keyword} {}: {}[{shape}]", Name(&tensor.name), tensor.dtype)?;
    }
    for (position, tensor) in task.tensors().iter().enumerate() {
        let Some(compute) = tensor.compute() else { continue };
        f.write_str("  ")?;
        if task.arguments().contains(&TensorId(position)) {
            declared.push(TensorId(position));
            f.write_str("output ")?;
        }
        Printer { tensors: task.tensors(), compute }.definition(f, tensor)?;
    }
    if declared != task.arguments() {
        let names = task.arguments().iter().map(|id| Name(&task.tensor(*id).name));
        writeln!(f, "  arguments ({})", listed(names))?;
    }
    Ok(())
}

fn listed(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn spelled(size: Size) -> String {
    size.spelled(&|symbol| Name(symbol.name).to_string())
}

/// A name, quoted where it is not a plain word.
struct Name<'a>(&'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_word = self.0.starts_with(starts_word) && self.0.chars().all(continues_word);
        if is_word && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(self.0)) {
            return f.write_str(self.0);
        }
        let quote = if self.0.contains('"') { '\'' } else { '"' };
        f.write_char(quote)?;
        for character in self.0.chars() {
            match character {
                _ if character == quote || character == '\\' => write!(f, "\\{character}")?,
                _ if character.is_control() => write!(f, "{}", character.escape_unicode())?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char(quote)
    }
}

struct Printer<'a> {
    tensors: &'a [Tensor],
    compute: &'a Compute,
}

impl Printer<'_> {
    fn definition(&self, f: &mut Formatter<'_>, tensor: &Tensor) -> fmt::Result {
        let extents: Vec<String> = tensor.axis_sizes().into_iter().map(spelled).collect();
        let axis =
            |axis: usize| format!("{}: {}", Name(self.compute.axis_name(axis)), extents[axis]);
        let rank = tensor.shape.len();
        write!(f, "{}[{}] = ", Name(&tensor.name), listed((0..rank).map(axis)))?;
        let body = self.show(&self.compute.body, Level::If, None);
        match &self.compute.reduction {
            Some(reduction) => {
                let axes = listed((rank..extents.len()).map(axis));
                writeln!(f, "{}({axes}; {body})", reduction.op.name())
            }
            None => writeln!(f, "{body}"),
        }
    }

    /// `expr` where operators below `lowest` need parentheses. A number takes its type from
    /// `partner`, unless that is a number too.
    fn show(&self, expr: &Expr, lowest: Level, partner: Option<&Expr>) -> impl Display {
        fmt::from_fn(move |f| match expr {
            Expr::Int(value, DType::Bool) => write!(f, "{}", *value != 0),
            Expr::Int(_, dtype) | Expr::Float(_, dtype) => {
                let is_default = matches!(dtype, DType::I32 | DType::F32);
                match is_default || partner.is_some_and(|partner| !is_number(partner)) {
                    true => f.write_str(&number(expr)),
                    false => write!(f, "{dtype}({})", number(expr)),
                }
            }
            _ if self.level(expr) < lowest => {
                write!(f, "({})", fmt::from_fn(|f| self.node(f, expr)))
            }
            _ => self.node(f, expr),
        })
    }

    fn level(&self, expr: &Expr) -> Level {
        match expr {
            Expr::Select(..) => Level::If,
            Expr::Compare(..) => Level::Compare,
            Expr::Not(a) if a.dtype(self.tensors) == DType::Bool => Level::Not,
            _ => self.infix(expr).map_or(Level::Unary, |(_, level, _)| level),
        }
    }

    fn infix(&self, expr: &Expr) -> Option<(&'static str, Level, Level)> {
        let Expr::Binary(op, left, _) = expr else { return None };
        let mut spellings = INFIX.iter().filter(|(_, own, ..)| own == op);
        let is_logical = left.dtype(self.tensors) == DType::Bool;
        let (text, _, level, right) =
            if is_logical { spellings.next() } else { spellings.next_back() }?;
        Some((text, *level, *right))
    }

    fn node(&self, f: &mut Formatter<'_>, expr: &Expr) -> fmt::Result {
        let whole = |expr| self.show(expr, Level::If, None);
        let beside = |expr, level, partner| self.show(expr, level, Some(partner));
        match expr {
            Expr::Int(..) | Expr::Float(..) => whole(expr).fmt(f),
            Expr::Axis(axis) => Name(self.compute.axis_name(*axis)).fmt(f),
            Expr::Size(size) if size.as_symbol().is_some() => f.write_str(&spelled(*size)),
            Expr::Size(size) => write!(f, "({})", spelled(*size)),
            Expr::Load(read, indices) => {
                write!(
                    f,
                    "{}[{}]",
                    Name(&self.tensors[read.0].name),
                    listed(indices.iter().map(whole))
                )
            }
            Expr::Binary(op, a, b) => match self.infix(expr) {
                Some((text, left, right)) => {
                    write!(f, "{} {text} {}", beside(a, left, b), beside(b, right, a))
                }
                None => {
                    write!(
                        f,
                        "{}({}, {})",
                        op.symbol(),
                        beside(a, Level::If, b),
                        beside(b, Level::If, a)
                    )
                }
            },
            Expr::Compare(op, a, b) => {
                let (left, right) = (beside(a, Level::BitOr, b), beside(b, Level::BitOr, a));
                write!(f, "{left} {} {right}", op.symbol())
            }
            Expr::Not(a) => match self.level(expr) {
                Level::Not => write!(f, "not {}", self.show(a, Level::Not, None)),
                _ => write!(f, "~{}", self.show(a, Level::Unary, None)),
            },
            Expr::Select(condition, a, b) => {
                let (then, otherwise) = (beside(a, Level::Or, b), beside(b, Level::If, a));
                write!(
                    f,
                    "if {} then {then} else {otherwise}",
                    self.show(condition, Level::Or, None)
                )
            }
            Expr::Cast(dtype, a) if is_number(a) && a.dtype(&[]) != DType::Bool => {
                write!(f, "{dtype}({}({}))", a.dtype(&[]), number(a))
            }
            Expr::Cast(dtype, a) => write!(f, "{dtype}({})", whole(a)),
            Expr::Call(function, arguments) => {
                write!(f, "{}({})", function.name(), listed(arguments.iter().map(whole)))
            }
        }
    }
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Int(..) | Expr::Float(..))
}

/// The fewest digits that read back, through an `f64`, as the same constant.
fn number(constant: &Expr) -> String {
    match constant {
        Expr::Int(value, dtype) => dtype.widen(*value).to_string(),
        Expr::Float(value, dtype) => {
            let short = format!("{:?}", *value as f32);
            let reads_back = short.parse().is_ok_and(|read| dtype.round(read) == *value);
            if reads_back { short } else { format!("{value:?}").to_lowercase() }
        }
        _ => unreachable!("only constants are printed as numbers"),
    }
}
