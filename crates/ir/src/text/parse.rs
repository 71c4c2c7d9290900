//! Parses a file's statements.

use std::collections::BTreeMap;

use super::expression::{ExpressionParser, REDUCTION_IS_WHOLE};
use super::lexer::{Kind, Lexer};
use super::operand::Operand;
use super::{Level, ParseError, VERSION};
use crate::limits::{MAX_ELEMENTS, MAX_NODES, MAX_RANK, MAX_SYMBOLS, MAX_TENSORS};
use crate::{
    Axis, Compute, DType, Group, Interval, ReduceOp, Reduction, Size, Source, Symbol, Task, Tensor,
    TensorId, WeightedTask, Workload,
};

/// Reads the text of a `.tasks` file.
pub fn parse_tasks(text: &str) -> Result<Workload, ParseError> {
    let mut lexer = Lexer::new(text);
    let (mut tasks, mut groups) = (Vec::new(), Vec::new());
    while lexer.next.kind != Kind::End {
        let at = lexer.next.offset;
        if lexer.accept("version") {
            let version: u64 = lexer.number("a version number")?;
            if !(1..=VERSION).contains(&version) {
                let cause = format!("this release reads version {VERSION}, not {version}");
                return Err(lexer.error(at, cause));
            }
        } else if lexer.accept("task") {
            tasks.push(task(&mut lexer, at)?);
        } else if lexer.accept("group") {
            groups.push(group(&mut lexer, tasks.len())?);
        } else {
            return Err(lexer.unexpected("`task`"));
        }
    }
    Ok(Workload::with_groups(tasks, groups))
}

/// `WEIGHT: [0] or [1, 2]`
fn group(lexer: &mut Lexer, tasks: usize) -> Result<Group, ParseError> {
    let mut group = Group { weight: lexer.number("the group's weight")?, alternatives: Vec::new() };
    lexer.expect(":")?;
    while group.alternatives.is_empty() || lexer.accept("or") {
        lexer.expect("[")?;
        if lexer.next.is("]") {
            return Err(lexer.unexpected("a task's number"));
        }
        let mut members = Vec::new();
        while lexer.continues_list(members.len(), "]")? {
            let at = lexer.next.offset;
            match lexer.number("a task's number")? {
                member if member < tasks => members.push(member),
                member => return Err(lexer.error(at, format!("no task {member} is defined above"))),
            }
        }
        group.alternatives.push(members);
    }
    Ok(group)
}

fn task(lexer: &mut Lexer, start: usize) -> Result<WeightedTask, ParseError> {
    let name = lexer.name()?.into_owned();
    let mut parser = TaskParser::default();
    while lexer.next.kind != Kind::End && parser.statement(lexer)? {}
    let TaskParser { tensors, offsets, arguments, weight, flops, tvm_keys, .. } = parser;
    let task =
        Task::new(name, tensors, arguments).map_err(|error| match offsets.get(error.tensor.0) {
            Some(offset) => lexer.error(*offset, error.to_string()),
            None => lexer.error(start, error.cause),
        })?;
    let task = if let Some(flops) = flops { task.with_flops(flops) } else { task };
    Ok(WeightedTask { task: task.into(), weight: weight.unwrap_or(1), tvm_keys })
}

#[derive(Default)]
struct TaskParser {
    tensors: Vec<Tensor>,
    /// Where each tensor is defined.
    offsets: Vec<usize>,
    names: BTreeMap<String, TensorId>,
    symbols: Vec<Symbol>,
    arguments: Vec<TensorId>,
    nodes: usize,
    weight: Option<u64>,
    flops: Option<f64>,
    tvm_keys: Vec<String>,
}

impl TaskParser {
    /// Returns false at a statement that is not part of a task.
    fn statement(&mut self, lexer: &mut Lexer) -> Result<bool, ParseError> {
        let at = lexer.next.offset;
        if lexer.next.is_name() && lexer.ahead(1).is("[") {
            self.compute(lexer)?;
        } else if lexer.accept("output") {
            let output = self.compute(lexer)?;
            self.arguments.push(output);
        } else if lexer.accept("input") {
            self.placeholder(lexer, Source::Input)?;
        } else if lexer.accept("constant") {
            self.placeholder(lexer, Source::Constant)?;
        } else if lexer.accept("size") {
            self.symbol(lexer)?;
        } else if lexer.accept("weight") {
            if self.weight.replace(lexer.number("a whole number")?).is_some() {
                return Err(lexer.error(at, "the task already has a weight"));
            }
        } else if lexer.accept("flops") {
            self.flops = Some(lexer.number::<f64>("a number")?.min(f64::MAX));
        } else if lexer.accept("tvm_key") {
            self.tvm_keys.push(lexer.name()?.into_owned());
        } else if lexer.accept("arguments") {
            self.reorder_arguments(lexer, at)?;
        } else if ["task", "group", "version"].iter().any(|word| lexer.next.is(word)) {
            return Ok(false);
        } else {
            return Err(lexer.unexpected("`input`, `constant`, `output`, `NAME[...] =` or `task`"));
        }
        Ok(true)
    }

    /// `NAME: LOW to HIGH`
    fn symbol(&mut self, lexer: &mut Lexer) -> Result<(), ParseError> {
        let (at, name) = (lexer.next.offset, lexer.name()?.into_owned());
        lexer.expect(":")?;
        let low = whole_number(lexer)?;
        lexer.expect("to")?;
        let range = Interval::new(low, whole_number(lexer)?);
        let cause = match () {
            _ if range.is_empty() => format!("`{name}` has no value from {low} to {}", range.high),
            _ if !range.is_within(Interval::new(-MAX_ELEMENTS, MAX_ELEMENTS)) => {
                format!("a size is at most {MAX_ELEMENTS}")
            }
            _ if self.symbols.iter().any(|it| it.name == name) => {
                format!("`{name}` is already defined")
            }
            _ if self.symbols.len() == MAX_SYMBOLS => {
                format!("a task has at most {MAX_SYMBOLS} sizes")
            }
            _ => {
                self.symbols.push(Symbol::new(self.symbols.len(), &name, range));
                return Ok(());
            }
        };
        Err(lexer.error(at, cause))
    }

    /// `NAME: DTYPE[EXTENT, ...]`
    fn placeholder(&mut self, lexer: &mut Lexer, source: Source) -> Result<(), ParseError> {
        let (at, name) = (lexer.next.offset, lexer.name()?.into_owned());
        lexer.expect(":")?;
        let dtype = DType::from_name(&lexer.next.text.to_ascii_lowercase())
            .ok_or_else(|| lexer.unexpected("a type, such as float32 or int8"))?;
        lexer.advance();
        lexer.expect("[")?;
        let mut shape = Vec::new();
        while lexer.continues_list(shape.len(), "]")? {
            shape.push(self.extent(lexer, shape.len())?);
        }
        let id = self.define(lexer, at, Tensor::new(name, dtype, &shape, source))?;
        self.arguments.push(id);
        Ok(())
    }

    /// `NAME[AXIS: EXTENT, ...] = EXPRESSION`, or `... = sum(AXIS: EXTENT, ...; EXPRESSION)`
    fn compute(&mut self, lexer: &mut Lexer) -> Result<TensorId, ParseError> {
        let (at, name) = (lexer.next.offset, lexer.name()?.into_owned());
        lexer.expect("[")?;
        let mut axis_names = Vec::new();
        let spatial = self.axes(lexer, &mut axis_names, "]")?;
        lexer.expect("=")?;
        let mut reduction = None;
        let op = ReduceOp::ALL.into_iter().find(|op| lexer.next.is(op.name()));
        if let Some(op) = op.filter(|_| lexer.ahead(1).is("(") && lexer.ahead(3).is(":")) {
            lexer.advance();
            lexer.advance();
            reduction = Some(Reduction { op, axes: self.axes(lexer, &mut axis_names, ";")? });
        }
        let body = self.expression(lexer, &axis_names)?;
        if reduction.is_some() {
            lexer.expect(")")?;
            if lexer.next.kind == Kind::Symbol {
                return Err(lexer.error(lexer.next.offset, REDUCTION_IS_WHOLE));
            }
        }
        self.nodes += body.nodes;
        let (shape, axis_names): (Vec<Size>, _) =
            spatial.into_iter().map(|axis| (axis.size(), axis.name)).unzip();
        let source = Source::Compute(Compute { axis_names, reduction, body: body.expr });
        self.define(lexer, at, Tensor::new(name, body.dtype, &shape, source))
    }

    fn define(&mut self, lexer: &Lexer, at: usize, tensor: Tensor) -> Result<TensorId, ParseError> {
        let id = TensorId(self.tensors.len());
        if self.names.insert(tensor.name.clone(), id).is_some() {
            return Err(lexer.error(at, format!("`{}` is already defined", tensor.name)));
        }
        if id.0 == MAX_TENSORS {
            return Err(lexer.error(at, format!("a task has at most {MAX_TENSORS} tensors")));
        }
        if self.nodes > MAX_NODES {
            let cause = format!("the task's expressions have more than {MAX_NODES} nodes");
            return Err(lexer.error(at, cause));
        }
        self.tensors.push(tensor);
        self.offsets.push(at);
        Ok(id)
    }

    /// `(NAME, ...)`
    fn reorder_arguments(&mut self, lexer: &mut Lexer, at: usize) -> Result<(), ParseError> {
        lexer.expect("(")?;
        let mut order = Vec::new();
        while lexer.continues_list(order.len(), ")")? {
            order.push(self.names.get(&*lexer.name()?).copied());
        }
        let is_listed = |id: &TensorId| order.contains(&Some(*id));
        if order.len() != self.arguments.len() || !self.arguments.iter().all(is_listed) {
            let cause = "`arguments` must name each input, constant and output above it, once";
            return Err(lexer.error(at, cause));
        }
        self.arguments = order.into_iter().flatten().collect();
        Ok(())
    }

    fn expression(&self, lexer: &mut Lexer, axis_names: &[String]) -> Result<Operand, ParseError> {
        let (tensors, tensor_names, symbols) = (&self.tensors, &self.names, &self.symbols);
        ExpressionParser {
            lexer,
            tensors,
            tensor_names,
            axis_names,
            symbols,
            nesting: 0,
            repeats: 0,
        }
        .expression(Level::If)
    }

    /// `AXIS: EXTENT, ...` up to `close`. Their names are added to those in scope.
    fn axes(
        &self,
        lexer: &mut Lexer,
        in_scope: &mut Vec<String>,
        close: &str,
    ) -> Result<Vec<Axis>, ParseError> {
        let mut axes = Vec::new();
        while lexer.continues_list(axes.len(), close)? {
            let (at, name) = (lexer.next.offset, lexer.name()?.into_owned());
            if self.symbols.iter().any(|symbol| symbol.name == name) {
                return Err(lexer.error(at, format!("there is already a size `{name}`")));
            }
            if in_scope.contains(&name) {
                return Err(lexer.error(at, format!("there is already an axis `{name}`")));
            }
            if !lexer.accept(":") {
                let hint = if close == ";" { ", or `;` before the reduced expression" } else { "" };
                return Err(lexer.unexpected(&format!("`:` and the extent of `{name}`{hint}")));
            }
            in_scope.push(name.clone());
            axes.push(Axis::new(name, self.extent(lexer, axes.len())?));
        }
        Ok(axes)
    }

    fn extent(&self, lexer: &mut Lexer, position: usize) -> Result<Size, ParseError> {
        let at = lexer.next.offset;
        let size = match self.symbols.is_empty() {
            true => Some(lexer.number::<i64>("an extent of at least 1")?.into()),
            false => Size::of(&self.expression(lexer, &[])?.expr),
        };
        match size {
            None => Err(lexer
                .error(at, "an extent is made of sizes, whole numbers, + - * // %, min and max")),
            Some(size) if size == 0 => Err(lexer.error(at, "an extent must be at least 1")),
            _ if position == MAX_RANK => {
                Err(lexer.error(at, format!("the limit is {MAX_RANK} axes")))
            }
            Some(size) => Ok(size),
        }
    }
}

fn whole_number(lexer: &mut Lexer) -> Result<i64, ParseError> {
    let sign = if lexer.accept("-") { -1 } else { 1 };
    Ok(sign * lexer.number::<i64>("a whole number")?)
}
