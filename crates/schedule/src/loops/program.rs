//! Statements, kernels and whole programs.

use std::collections::BTreeSet;

use tune_ir::{DType, ReduceOp, Size, Symbol};

use super::index::index_of;
use super::{Access, Distribution, Index, Ranges, Value, Var, WarpProduct};

/// A position in [`Program::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The task's argument at this position.
    Argument(usize),
    /// Filled once, by [`Program::prepare`].
    Prepared,
    /// Passes values between kernels.
    Intermediate,
    /// A GPU block's.
    Shared,
    /// A thread's.
    Local,
    /// A thread's running reduction, meant for registers. Every lane of a vector has its own
    /// element, so a store need not be masked.
    Accumulator,
}

impl Memory {
    /// Whether it outlives a kernel, so that kernels take it as a parameter.
    pub(crate) fn is_global(self) -> bool {
        matches!(self, Memory::Argument(_) | Memory::Prepared | Memory::Intermediate)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The user's text, which code generators must not trust.
    pub name: String,
    pub dtype: DType,
    /// The bound, if it varies.
    pub elements: i64,
    /// How many elements an argument has in each run, if that varies.
    pub varying: Option<Size>,
    /// What a prepared buffer holds, in a task whose siblings may hold the same.
    pub recipe: Option<Recipe>,
    pub memory: Memory,
    pub staging: Staging,
    /// How many of its tiles may be on their way at once. If any, a store to it that only copies may
    /// finish as late as a [`Stmt::AwaitCopies`].
    pub tiles_in_flight: i64,
}

/// Equal recipes make equal bytes from equal constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub hash: u64,
    /// The constants' positions among the task's arguments.
    pub arguments: Vec<usize>,
}

/// What the schedule wants for a shared buffer. Lowering does what the kernel and the device allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staging {
    /// Whether its next tile is fetched while the current one is in use.
    pub is_double_buffered: bool,
    /// How many tiles it has room for, if asynchronous copies do that.
    pub asynchronous_tiles: i64,
    pub is_swizzled: bool,
}

impl Buffer {
    pub(crate) fn new(name: String, dtype: DType, elements: i64, memory: Memory) -> Buffer {
        Buffer {
            name,
            dtype,
            elements,
            varying: None,
            recipe: None,
            memory,
            staging: Staging::default(),
            tiles_in_flight: 0,
        }
    }

    /// How many elements it has in every run.
    pub fn least_elements(&self) -> i64 {
        self.varying.map_or(self.elements, |size| size.range().low)
    }

    pub fn bytes(&self) -> usize {
        self.elements as usize * self.dtype.bytes()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The user's text, which code generators must not trust. Names repeat.
    pub name: String,
    /// The variable stays in `0..extent`.
    pub extent: i64,
    /// Outermost first. Empty unless sizes leave some of its values with no work. A loop may skip those.
    pub digits: Vec<Digit>,
}

/// One of the loops that were fused into a variable, of which only the first `passes` have work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digit {
    pub extent: i64,
    pub passes: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    Serial,
    /// Only a GPU program keeps these; a CPU program is already unrolled.
    Unrolled,
    /// Holds one store, perhaps under an `If`. On a CPU its extent is a power of two.
    Vector,
    /// A CPU kernel's outermost statement.
    Parallel,
    /// The variable is `blockIdx` on this axis.
    Block(usize),
    /// The variable is `threadIdx` on this axis, and threads past the end skip the body.
    Thread(usize),
}

/// Only a serial loop has other bounds than 0 and its variable's extent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub var: Var,
    pub kind: LoopKind,
    pub begin: Index,
    pub end: Index,
    /// Whether the variable picks entries of a constant table that has zeros.
    pub indexes_table: bool,
}

impl Loop {
    pub fn new(var: Var, kind: LoopKind, extent: i64) -> Loop {
        Loop { var, kind, begin: 0.into(), end: extent.into(), indexes_table: false }
    }

    pub(crate) fn around(self, body: Stmt) -> Stmt {
        if body.is_nothing() { body } else { Stmt::For(self, Box::new(body)) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stmt {
    Block(Vec<Stmt>),
    For(Loop, Box<Stmt>),
    /// Takes `then` when no condition is negative.
    If {
        conditions: Vec<Index>,
        then: Box<Stmt>,
        otherwise: Box<Stmt>,
    },
    /// A buffer that is not global lives, uninitialised, for the statement inside.
    Allocate(BufferId, Box<Stmt>),
    Store(Access, Value),
    /// A hint, whose address may be outside the buffer.
    Prefetch(Access),
    /// All threads of a block meet.
    Barrier,
    /// Leaves in each thread's accumulator the reduction of all those along `threadIdx.x`.
    AllReduce(ReduceOp, Access),
    /// All threads of a warp run it together.
    Multiply(Box<WarpProduct>),
    /// All threads of a warp exchange sums.
    Distribute(Box<Distribution>),
    /// Makes a group of the thread's asynchronous copies since the last one.
    CommitCopies,
    /// Waits until at most this many of the thread's latest groups are unfinished.
    AwaitCopies(i64),
}

impl Stmt {
    pub fn nothing() -> Stmt {
        Stmt::Block(Vec::new())
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self, Stmt::Block(statements) if statements.is_empty())
    }

    pub(crate) fn block(statements: impl IntoIterator<Item = Stmt>) -> Stmt {
        let mut flat = Vec::new();
        for statement in statements {
            match statement {
                Stmt::Block(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Stmt::Block(flat) }
    }

    pub(crate) fn branch(conditions: Vec<Index>, then: Stmt, otherwise: Stmt) -> Stmt {
        if conditions.is_empty() || then == otherwise {
            return then;
        }
        Stmt::If { conditions, then: Box::new(then), otherwise: Box::new(otherwise) }
    }

    pub(crate) fn guarded(conditions: Vec<Index>, then: Stmt) -> Stmt {
        Stmt::branch(conditions, then, Stmt::nothing())
    }

    /// The conditions and the store of a vector loop's body.
    pub fn guards_and_store(&self) -> (&[Index], &Stmt) {
        match self {
            Stmt::If { conditions, then, .. } => (conditions, then),
            store => (&[], store),
        }
    }

    pub(crate) fn allocate(buffer: BufferId, body: Stmt) -> Stmt {
        if body.is_nothing() { body } else { Stmt::Allocate(buffer, Box::new(body)) }
    }

    pub fn children(&self) -> impl Iterator<Item = &Stmt> {
        let (boxed, listed): ([Option<&Stmt>; 2], &[Stmt]) = match self {
            Stmt::Block(statements) => ([None; 2], statements),
            Stmt::For(_, body) | Stmt::Allocate(_, body) => ([Some(body), None], &[]),
            Stmt::If { then, otherwise, .. } => ([Some(then), Some(otherwise)], &[]),
            _ => ([None; 2], &[]),
        };
        boxed.into_iter().flatten().chain(listed)
    }

    /// The same statement around changed children.
    pub(crate) fn map_children(&self, mut change: impl FnMut(&Stmt) -> Stmt) -> Stmt {
        match self {
            Stmt::Block(statements) => Stmt::block(statements.iter().map(change)),
            Stmt::For(header, body) => header.clone().around(change(body)),
            Stmt::Allocate(buffer, body) => Stmt::allocate(*buffer, change(body)),
            Stmt::If { conditions, then, otherwise } => {
                Stmt::branch(conditions.clone(), change(then), change(otherwise))
            }
            _ => self.clone(),
        }
    }

    /// The same statement with each access changed, those inside indices aside.
    pub(crate) fn map_accesses(&self, change: &dyn Fn(&Access) -> Access) -> Stmt {
        match self {
            Stmt::Store(access, value) => Stmt::Store(change(access), value.map_loads(change)),
            Stmt::Multiply(product) => Stmt::Multiply(product.map_accesses(change).into()),
            Stmt::Distribute(it) => {
                let (sums, scratch) = (it.sums.iter().map(change).collect(), change(&it.scratch));
                Stmt::Distribute(Distribution { sums, scratch }.into())
            }
            _ => self.map_children(|child| child.map_accesses(change)),
        }
    }

    /// Whether an index inside it is read from memory.
    pub(crate) fn looks_up(&self) -> bool {
        let mut looks_up = false;
        self.visit(&mut |each| {
            if let Stmt::Store(_, value) = each {
                value.visit(&mut |part| looks_up |= part.index().is_some_and(Index::reads_data));
            }
        });
        looks_up
    }

    pub fn uses_tensor_cores(&self) -> bool {
        matches!(self, Stmt::Multiply(_)) || self.children().any(Stmt::uses_tensor_cores)
    }

    /// Calls `visitor` on every statement, outer ones first.
    pub fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Stmt)) {
        visitor(self);
        self.children().for_each(|child| child.visit(visitor));
    }

    /// Whether a block's threads wait for each other inside it.
    pub fn synchronizes(&self) -> bool {
        matches!(self, Stmt::Barrier | Stmt::AllReduce(..))
            || self.children().any(Stmt::synchronizes)
    }

    /// Calls `visitor` on every access, with whether it writes.
    pub fn visit_accesses<'a>(&'a self, visitor: &mut dyn FnMut(&'a Access, bool)) {
        self.visit(&mut |statement| match statement {
            Stmt::Store(access, value) => {
                value.visit(&mut |value| {
                    if let Value::Load(read) | Value::Horizontal { first: read, .. } = value {
                        visitor(read, false);
                    }
                });
                visitor(access, true);
            }
            Stmt::Prefetch(access) => visitor(access, false),
            Stmt::AllReduce(_, access) => visitor(access, true),
            Stmt::Multiply(product) => {
                let loads = product.operands.iter().flatten();
                loads.flat_map(|load| &load.accesses).for_each(|read| visitor(read, false));
                product.sums.iter().for_each(|sum| visitor(sum, true));
            }
            Stmt::Distribute(it) => {
                it.sums.iter().chain([&it.scratch]).for_each(|access| visitor(access, true))
            }
            _ => {}
        });
    }
}

/// One root stage, with all that is computed inside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub body: Stmt,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// Those of the task. Each is also the variable of its number.
    pub symbols: Vec<Symbol>,
    pub variables: Vec<Variable>,
    pub buffers: Vec<Buffer>,
    /// Runs once, and reads only constants.
    pub prepare: Vec<Kernel>,
    pub kernels: Vec<Kernel>,
}

impl Program {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    pub fn extent(&self, var: Var) -> i64 {
        self.variables[var.0].extent
    }

    pub(crate) fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    pub(crate) fn declare(&mut self, name: &str, extent: i64) -> Var {
        self.variables.push(Variable { name: name.to_owned(), extent, digits: Vec::new() });
        Var(self.variables.len() - 1)
    }

    /// What holds everywhere in the program.
    pub fn ranges(&self) -> Ranges {
        Ranges::new(self.variables.iter().map(|variable| variable.extent))
            .with_symbols(&self.symbols)
    }

    pub fn digits(&self, var: Var) -> &[Digit] {
        &self.variables[var.0].digits
    }

    /// How many values of the variable have work.
    pub fn passes(&self, var: Var) -> Size {
        match self.digits(var) {
            [] => self.extent(var).into(),
            digits => digits.iter().map(|digit| digit.passes).product(),
        }
    }

    /// Where a loop's counter stops. With several digits, it counts only the values that have work.
    pub fn end_of(&self, header: &Loop) -> Index {
        match header.kind {
            LoopKind::Serial if !self.digits(header.var).is_empty() => {
                self.ranges().min(header.end.clone(), index_of(self.passes(header.var)))
            }
            _ => header.end.clone(),
        }
    }

    /// The global buffers that a kernel uses, in ascending order.
    pub fn parameters(&self, kernel: &Kernel) -> Vec<BufferId> {
        let mut used = BTreeSet::new();
        kernel.body.visit_accesses(&mut |access, _| {
            used.insert(access.buffer);
        });
        used.into_iter().filter(|id| self.buffer(*id).memory.is_global()).collect()
    }
}
