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
//!
//! Asynchronous copies need no registers, and can be several tiles ahead. With room for three:
//!
//! ```text
//! copy shared[0], commit, copy shared[1], commit
//! for k:
//!     await all but one commit, barrier
//!     if k + 2 < n: copy shared[(k + 2) % 3]
//!     commit
//!     use(shared[k % 3])
//! ```

use tune_target::Gpu;

use super::fill::Fill;
use super::limits;
use crate::loops::{Access, Buffer, BufferId, Index, Loop, LoopKind, Memory, Program, Stmt, Var};

pub(super) fn fetch_ahead(body: &Stmt, program: &mut Program, gpu: &Gpu) -> Stmt {
    let room =
        limits::shared_bytes(body, gpu).saturating_sub(program.gpu_launch(body).shared_bytes);
    Pipeliner { program, gpu, room, threads: Vec::new() }.statement(body, false)
}

struct Pipeliner<'a> {
    program: &'a mut Program,
    gpu: &'a Gpu,
    /// The shared memory that is still free.
    room: usize,
    /// The variables of the enclosing thread loops.
    threads: Vec<Var>,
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
        let fills = statements.iter().map_while(|each| Fill::of(each, self.program));
        let fills: Vec<Fill> = fills.take_while(Fill::fits_registers).collect();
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
        let work = Stmt::block(rest[1..].iter().cloned());
        if fills.len() != buffers.len() || work.looks_up() {
            return None;
        }
        let whole = self
            .copy_ahead(header, &fills, &work, &buffers, is_repeated)
            .or_else(|| self.hold_ahead(header, &fills, &work, &mut buffers, is_repeated))?;
        Some(buffers.into_iter().rfold(whole, |inside, buffer| Stmt::allocate(buffer, inside)))
    }

    fn copy_ahead(
        &mut self,
        header: &Loop,
        fills: &[Fill],
        work: &Stmt,
        buffers: &[BufferId],
        is_repeated: bool,
    ) -> Option<Stmt> {
        let wanted = buffers.iter().map(|id| self.program.buffer(*id).staging.asynchronous_tiles);
        let tiles = wanted.min()?.min(header.end.constant);
        if tiles < 2
            || !self.gpu.has_asynchronous_copies()
            || !fills.iter().all(Fill::is_plain_copy)
        {
            return None;
        }
        let lengths = self.enlarge(buffers, tiles)?;
        buffers.iter().for_each(|id| self.program.buffers[id.0].tiles_in_flight = tiles - 1);
        let mut ranges = self.program.ranges();
        let slot = ranges.modulo(&header.var.into(), tiles);
        let copies = shift(&Stmt::block(fills.iter().map(Fill::directly)), &lengths, &slot);
        let last = self.program.end_of(header) + -1;
        let mut copy = |tile: Index| {
            let exists = vec![last.clone() - &tile];
            let copies = Stmt::guarded(
                exists,
                ranges.replacing(header.var, tile, |at| at.simplify_statement(&copies)),
            );
            [ranges.simplify_statement(&copies), Stmt::CommitCopies]
        };
        let [ahead, commit] = copy(Index::from(header.var) + (tiles - 1));
        let wait = Stmt::AwaitCopies(tiles - 2);
        let passes =
            Stmt::block([wait, Stmt::Barrier, ahead, commit, shift(work, &lengths, &slot)]);
        let first = (0..tiles - 1).flat_map(|tile| copy(tile.into()));
        let start = is_repeated.then_some(Stmt::Barrier).into_iter().chain(first);
        Some(Stmt::block(start.chain([header.clone().around(passes)])))
    }

    /// Adds the registers that hold the next tile to `buffers`.
    fn hold_ahead(
        &mut self,
        header: &Loop,
        fills: &[Fill],
        work: &Stmt,
        buffers: &mut Vec<BufferId>,
        is_repeated: bool,
    ) -> Option<Stmt> {
        if !fills.iter().all(Fill::fits_registers) {
            return None;
        }
        let halves = self.enlarge(buffers, 2).unwrap_or_default();
        let (mut fetches, mut passes) = (Vec::new(), Vec::new());
        passes.extend(halves.is_empty().then_some(Stmt::Barrier));
        for fill in fills {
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
        let ahead = Stmt::guarded(vec![self.program.end_of(header) + -1 - &next], fetch(next));
        passes.extend([ahead, Stmt::Barrier, work.clone()]);

        let parity = ranges.modulo(&header.var.into(), 2);
        let passes = shift(&Stmt::block(passes), &halves, &parity);
        let wait = (is_repeated && !halves.is_empty()).then_some(Stmt::Barrier);
        Some(Stmt::block(wait.into_iter().chain([first, header.clone().around(passes)])))
    }

    /// Makes room for that many tiles in all the buffers or none, and gives each one's length of a tile.
    fn enlarge(&mut self, buffers: &[BufferId], tiles: i64) -> Option<Vec<(BufferId, i64)>> {
        let aligned = |id: &BufferId| self.program.buffer(*id).bytes().next_multiple_of(16);
        let added = (tiles as usize - 1) * buffers.iter().map(aligned).sum::<usize>();
        self.room = self.room.checked_sub(added)?;
        let enlarge = |id: &BufferId| {
            let buffer = &mut self.program.buffers[id.0];
            let length = (buffer.bytes().next_multiple_of(16) / buffer.dtype.bytes()) as i64;
            buffer.elements = tiles * length;
            (*id, length)
        };
        Some(buffers.iter().map(enlarge).collect())
    }

    fn add_registers(&mut self, fill: &Fill) -> BufferId {
        let Access { buffer, dtype, .. } = *fill.destination;
        let name = format!("{}.next", self.program.buffer(buffer).name);
        self.program.add_buffer(Buffer::new(name, dtype, fill.held_elements(), Memory::Local))
    }
}

/// Moves every access of an enlarged buffer to the tile that `slot` picks.
fn shift(statement: &Stmt, lengths: &[(BufferId, i64)], slot: &Index) -> Stmt {
    statement.map_accesses(&|access| {
        let length = lengths.iter().find(|(buffer, _)| *buffer == access.buffer);
        let offset = slot.clone() * length.map_or(0, |(_, length)| *length);
        Access { index: offset + &access.index, ..*access }
    })
}
