//! Checks what code generators rely on, so that a fault in a pass is named instead of compiled.

use anyhow::{Result, bail, ensure};

use crate::loops::{Access, BufferId, Index, LoopKind, Memory, Program, Stmt, Value, Var};

pub(super) fn verify(program: &Program) -> Result<()> {
    let mut scope = Scope { program, variables: Vec::new(), buffers: Vec::new(), is_prepare: true };
    program.prepare.iter().try_for_each(|kernel| scope.statement(&kernel.body))?;
    scope.is_prepare = false;
    scope.variables.extend(program.ranges().symbols());
    program.kernels.iter().try_for_each(|kernel| scope.statement(&kernel.body))
}

struct Scope<'a> {
    program: &'a Program,
    variables: Vec<Var>,
    buffers: Vec<BufferId>,
    is_prepare: bool,
}

impl Scope<'_> {
    fn statement(&mut self, statement: &Stmt) -> Result<()> {
        let depths = (self.variables.len(), self.buffers.len());
        match statement {
            Stmt::For(header, body) => {
                let name = &self.program.variables[header.var.0].name;
                ensure!(!self.variables.contains(&header.var), "loop `{name}` is inside itself");
                let is_misplaced = header.kind == LoopKind::Parallel
                    && depths != (if self.is_prepare { 0 } else { self.program.symbols.len() }, 0);
                ensure!(!is_misplaced, "parallel loop `{name}` is not outermost");
                let is_vector_body = header.kind != LoopKind::Vector || is_one_store(body);
                ensure!(is_vector_body, "vector loop `{name}` holds more than a store");
                self.index(&header.begin).and(self.index(&header.end))?;
                self.variables.push(header.var);
            }
            Stmt::If { conditions, .. } => {
                conditions.iter().try_for_each(|condition| self.index(condition))?
            }
            Stmt::Allocate(buffer, _) => self.buffers.push(*buffer),
            Stmt::Store(access, value) => {
                let buffer = self.program.buffer(access.buffer);
                let name = &buffer.name;
                ensure!(access.dtype == value.dtype(), "a {} is stored in `{name}`", value.dtype());
                let is_in_phase = !buffer.memory.is_global()
                    || (buffer.memory == Memory::Prepared) == self.is_prepare;
                ensure!(is_in_phase, "`{name}` is written at the wrong time");
                self.access(access).and(self.value(value))?;
            }
            Stmt::Prefetch(access) | Stmt::AllReduce(_, access) => self.access(access)?,
            Stmt::Multiply(_) | Stmt::Distribute(_) => {
                let mut accesses = Vec::new();
                statement.visit_accesses(&mut |access, _| accesses.push(access));
                accesses.into_iter().try_for_each(|access| self.access(access))?;
            }
            Stmt::Block(_) | Stmt::Barrier | Stmt::CommitCopies | Stmt::AwaitCopies(_) => {}
        }
        statement.children().try_for_each(|child| self.statement(child))?;
        self.variables.truncate(depths.0);
        self.buffers.truncate(depths.1);
        Ok(())
    }

    fn index(&self, index: &Index) -> Result<()> {
        let mut stray = None;
        index.any_var(&mut |var| {
            stray = (!self.variables.contains(&var)).then_some(var);
            stray.is_some()
        });
        stray.map_or(Ok(()), |var| {
            bail!("`{}` is used outside its loop", self.program.variables[var.0].name)
        })
    }

    fn access(&self, access: &Access) -> Result<()> {
        let buffer = self.program.buffer(access.buffer);
        let is_live = buffer.memory.is_global() || self.buffers.contains(&access.buffer);
        ensure!(is_live, "`{}` is used outside its allocation", buffer.name);
        ensure!(access.dtype == buffer.dtype, "`{}` is accessed as {}", buffer.name, access.dtype);
        self.index(&access.index)
    }

    fn value(&self, value: &Value) -> Result<()> {
        match value {
            Value::Load(access) | Value::Horizontal { first: access, .. } => self.access(access)?,
            Value::Index(index, _) | Value::Test(index) => self.index(index)?,
            Value::Binary(_, a, b) | Value::Compare(_, a, b) | Value::Select(_, a, b) => {
                ensure!(
                    a.dtype() == b.dtype(),
                    "an operator mixes {} and {}",
                    a.dtype(),
                    b.dtype()
                );
            }
            _ => {}
        }
        value.children().try_for_each(|child| self.value(child))
    }
}

fn is_one_store(statement: &Stmt) -> bool {
    match statement {
        Stmt::If { then, otherwise, .. } => {
            otherwise.is_nothing() && matches!(**then, Stmt::Store(..))
        }
        other => matches!(other, Stmt::Store(..)),
    }
}
