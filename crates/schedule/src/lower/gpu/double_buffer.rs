//! Fetches the next tile of a shared stage while the current one is in use.
//!
//! GPUs before Ampere cannot copy to shared memory in the background, so the tile waits in
//! registers:
//!
//! ```text
//! for k:                        registers = global[0]
//!     barrier                   for k:
//!     shared = global[k]            shared[k % 2] = registers
//!     barrier                       if k + 1 < n: registers = global[k + 1]
//!     use(shared)                   barrier
//!                                   use(shared[k % 2])
//! ```
//!
//! The fetch comes before the barrier because the assembler would otherwise sink it below the
//! multiplies, to save registers.
//!
//! Where two copies do not fit, one serves, with a second barrier before it is overwritten.

use std::sync::Arc;

use tune_target::Gpu;

use crate::loops::{
    Access, Buffer, BufferId, Index, Loop, LoopKind, Memory, Program, Stmt, Value, Var,
};

/// A thread that held more of one tile would run out of registers.
const MAX_HELD_BYTES: i64 = 256;

pub(super) fn fetch_ahead(body: &Stmt, program: &mut Program, gpu: &Gpu) -> Stmt {
    let room = gpu.shared_bytes_per_block.saturating_sub(program.gpu_launch(body).shared_bytes);
    Pipeliner { program, room, threads: Vec::new() }.statement(body, false)
}

struct Pipeliner<'a> {
    program: &'a mut Program,
    /// The shared memory that is still free.
    room: usize,
    /// The variables of the enclosing thread loops.
    threads: Vec<Var>,
}

/// A nest of loops that fills a shared buffer from global memory.
struct Fill<'a> {
    loops: Vec<&'a Loop>,
    conditions: &'a [Index],
    destination: &'a Access,
    value: &'a Value,
}

impl<'a> Fill<'a> {
    fn of(mut statement: &'a Stmt, program: &Program) -> Option<Fill<'a>> {
        let (mut loops, mut conditions) = (Vec::new(), &[][..]);
        while let Stmt::For(header, body) = statement {
            loops.push(header);
            statement = body;
        }
        if let Stmt::If { conditions: tests, then, otherwise } = statement
            && otherwise.is_nothing()
        {
            (conditions, statement) = (tests, then);
        }
        let Stmt::Store(destination, value) = statement else { return None };
        let mut is_wanted = true;
        statement.visit_accesses(&mut |access, writes| {
            let buffer = program.buffer(access.buffer);
            is_wanted &= if writes { buffer.is_double_buffered } else { buffer.memory.is_global() };
        });
        let fill = Fill { loops, conditions, destination, value };
        let held_bytes = fill.held_elements().saturating_mul(destination.dtype.bytes() as i64);
        (is_wanted && held_bytes <= MAX_HELD_BYTES).then_some(fill)
    }

    /// The loops that each thread runs through.
    fn own_loops(&self) -> impl Iterator<Item = &&'a Loop> {
        self.loops.iter().filter(|each| !matches!(each.kind, LoopKind::Thread(_)))
    }

    fn held_elements(&self) -> i64 {
        self.own_loops().fold(1, |elements, each| elements.saturating_mul(each.end.constant))
    }

    fn held_in(&self, buffer: BufferId) -> Access {
        let slot = |slot: Index, each: &&Loop| slot * each.end.constant + &each.var.into();
        let index = self.own_loops().fold(Index::default(), slot);
        Access { buffer, dtype: self.destination.dtype, index }
    }

    /// Registers cannot be indexed, so the loops are unrolled.
    fn around(&self, body: Stmt) -> Stmt {
        self.loops.iter().rfold(body, |body, each| match each.kind {
            LoopKind::Serial => Loop { kind: LoopKind::Unrolled, ..Loop::clone(each) }.around(body),
            _ => Loop::clone(each).around(body),
        })
    }

    fn fetch(&self, registers: BufferId) -> Stmt {
        let mut tests = self.conditions.iter().cloned().map(Value::Test);
        let Some(first) = tests.next() else {
            return self.around(Stmt::Store(self.held_in(registers), self.value.clone()));
        };
        let both = |a, b| Value::Binary(tune_ir::BinaryOp::And, Arc::new(a), Arc::new(b));
        let zero = Value::identity(tune_ir::ReduceOp::Sum, self.destination.dtype);
        let value =
            Value::Select(tests.fold(first, both).into(), self.value.clone().into(), zero.into());
        self.around(Stmt::Store(self.held_in(registers), value))
    }

    /// An element outside the tensor still has its place in the tile, and gets its zero untested.
    fn publish(&self, registers: BufferId, threads: &[Var]) -> Stmt {
        let is_own = |var| threads.contains(&var) || self.loops.iter().any(|each| each.var == var);
        let within_tile =
            self.conditions.iter().filter(|test| !test.any_var(&mut |var| !is_own(var)));
        let store = Stmt::Store(self.destination.clone(), Value::Load(self.held_in(registers)));
        self.around(Stmt::guarded(within_tile.cloned().collect(), store))
    }
}

impl Pipeliner<'_> {
    fn statement(&mut self, statement: &Stmt, is_repeated: bool) -> Stmt {
        if let Stmt::Block(statements) = statement
            && let Some(batched) = self.batch(statements, is_repeated)
        {
            return batched;
        }
        let Stmt::For(header, body) = statement else {
            return statement.map_children(|child| self.statement(child, is_repeated));
        };
        let depth = self.threads.len();
        let inside = match header.kind {
            LoopKind::Block(_) => self.statement(body, is_repeated),
            LoopKind::Thread(_) => {
                self.threads.push(header.var);
                self.statement(body, is_repeated)
            }
            _ => match self.pipeline(header, body, is_repeated) {
                Some(pipeline) => return pipeline,
                None => self.statement(body, true),
            },
        };
        self.threads.truncate(depth);
        header.clone().around(inside)
    }

    /// With one tile there is nothing to overlap, but its loads can all start before any is stored.
    fn batch(&mut self, statements: &[Stmt], is_repeated: bool) -> Option<Stmt> {
        let fills: Vec<Fill> =
            statements.iter().map_while(|each| Fill::of(each, self.program)).collect();
        if fills.is_empty() {
            return None;
        }
        let registers: Vec<BufferId> = fills.iter().map(|fill| self.add_registers(fill)).collect();
        let pairs = || fills.iter().zip(&registers);
        let mut batched: Vec<Stmt> = pairs().map(|(fill, held)| fill.fetch(*held)).collect();
        batched.extend(pairs().map(|(fill, held)| fill.publish(*held, &self.threads)));
        batched
            .extend(statements[fills.len()..].iter().map(|each| self.statement(each, is_repeated)));
        Some(
            registers
                .iter()
                .rfold(Stmt::block(batched), |inside, held| Stmt::allocate(*held, inside)),
        )
    }

    fn pipeline(&mut self, header: &Loop, mut body: &Stmt, is_repeated: bool) -> Option<Stmt> {
        let mut buffers = Vec::new();
        while let Stmt::Allocate(buffer, inside) = body {
            buffers.push(*buffer);
            body = inside;
        }
        let Stmt::Block(statements) = body else { return None };
        let [Stmt::Barrier, rest @ ..] = &statements[..] else { return None };
        let (fills, rest) = rest.split_at(rest.iter().position(|each| *each == Stmt::Barrier)?);
        let fills: Vec<Fill> =
            fills.iter().map(|fill| Fill::of(fill, self.program)).collect::<Option<_>>()?;
        // Loads inside indices are not moved to the current half, so they rule a pipeline out.
        let mut looks_up = false;
        Stmt::block(rest.iter().cloned()).visit(&mut |each| {
            if let Stmt::Store(_, value) = each {
                value.visit(&mut |part| looks_up |= part.index().is_some_and(Index::reads_data));
            }
        });
        if fills.len() != buffers.len() || looks_up {
            return None;
        }

        let halves = self.double(&buffers);
        let (mut fetches, mut passes) = (Vec::new(), Vec::new());
        passes.extend(halves.is_empty().then_some(Stmt::Barrier));
        for fill in &fills {
            let registers = self.add_registers(fill);
            buffers.push(registers);
            fetches.push(fill.fetch(registers));
            passes.push(fill.publish(registers, &self.threads));
        }
        let mut ranges = self.program.ranges();
        let mut fetch = |tile: Index| {
            let fetches = Stmt::block(fetches.iter().cloned());
            ranges.replacing(header.var, tile, |at| at.simplify_statement(&fetches))
        };
        let next = Index::from(header.var) + 1;
        let first = fetch(0.into());
        let ahead = Stmt::guarded(vec![next.below(header.end.constant)], fetch(next));
        passes.extend([ahead, Stmt::Barrier].into_iter().chain(rest[1..].iter().cloned()));

        let parity = ranges.modulo(&header.var.into(), 2);
        let passes = shift(&Stmt::block(passes), &halves, &parity);
        let wait = (is_repeated && !halves.is_empty()).then_some(Stmt::Barrier);
        let whole = Stmt::block(wait.into_iter().chain([first, header.clone().around(passes)]));
        Some(buffers.into_iter().rfold(whole, |inside, buffer| Stmt::allocate(buffer, inside)))
    }

    /// Doubles all the buffers or none, and gives where each one's second half starts.
    fn double(&mut self, buffers: &[BufferId]) -> Vec<(BufferId, i64)> {
        let aligned = |id: &BufferId| self.program.buffer(*id).bytes().next_multiple_of(16);
        let Some(room) = self.room.checked_sub(buffers.iter().map(aligned).sum()) else {
            return Vec::new();
        };
        self.room = room;
        let double = |id: &BufferId| {
            let buffer = &mut self.program.buffers[id.0];
            let half = (buffer.bytes().next_multiple_of(16) / buffer.dtype.bytes()) as i64;
            buffer.elements = 2 * half;
            (*id, half)
        };
        buffers.iter().map(double).collect()
    }

    fn add_registers(&mut self, fill: &Fill) -> BufferId {
        self.program.add_buffer(Buffer {
            name: format!("{}.next", self.program.buffer(fill.destination.buffer).name),
            dtype: fill.destination.dtype,
            elements: fill.held_elements(),
            memory: Memory::Local,
            is_double_buffered: false,
        })
    }
}

/// Moves every access of a doubled buffer to the half that `parity` picks.
fn shift(statement: &Stmt, halves: &[(BufferId, i64)], parity: &Index) -> Stmt {
    let moved = |access: &Access| {
        let half = halves.iter().find(|(buffer, _)| *buffer == access.buffer);
        let offset = parity.clone() * half.map_or(0, |(_, half)| *half);
        Access { index: offset + &access.index, ..*access }
    };
    match statement {
        Stmt::Store(access, value) => Stmt::Store(moved(access), value.map_loads(&moved)),
        _ => statement.map_children(|child| shift(child, halves, parity)),
    }
}
