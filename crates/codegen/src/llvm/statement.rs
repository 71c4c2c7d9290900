//! Loops, branches and allocations.

use tune_schedule::{BufferId, Index, Interval, Loop, LoopKind, Stmt, Var, index_of};

use super::{Mask, Name, Printer};

/// Twice the largest register file.
const MAX_REGISTER_BUFFER_BYTES: usize = 4096;
const SCRATCH_ALIGNMENT: usize = 64;
/// More than the stores and loops of any kernel, each of which adds one to a buffer's version.
const VERSIONS_PER_BUFFER: usize = 1 << 20;

impl Printer<'_> {
    pub(super) fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Block(statements) => self.block(statements),
            Stmt::For(header, body) if header.kind == LoopKind::Vector => {
                self.vector_loop(header.var, body)
            }
            Stmt::For(header, body) => self.counted_loop(header, body),
            Stmt::If { conditions, then, otherwise } => {
                let holds = self.all_hold(conditions);
                self.branch(&holds, then, otherwise);
            }
            Stmt::Allocate(buffer, body) => self.allocate(*buffer, body),
            Stmt::Store(access, value) => self.store(access, value),
            Stmt::Prefetch(_) if self.is_wasm() => {}
            Stmt::Prefetch(access) => self.prefetch(access),
            Stmt::Barrier
            | Stmt::AllReduce(..)
            | Stmt::Multiply(_)
            | Stmt::Distribute(_)
            | Stmt::CommitCopies
            | Stmt::AwaitCopies(_) => {
                unreachable!("only a GPU program has {statement:?}")
            }
        }
    }

    fn all_hold(&mut self, conditions: &[Index]) -> Name {
        let tests: Vec<_> = conditions.iter().map(|condition| self.test(condition)).collect();
        let kind = self.vector_of("i1");
        let both = |a: Name, b: Name| self.function.compute(format!("and {kind} {a}, {b}"));
        tests.into_iter().reduce(both).expect("a branch has a condition")
    }

    pub(super) fn branch(&mut self, holds: &str, then: &Stmt, otherwise: &Stmt) {
        self.arms(holds, |printer, taken| printer.statement(if taken { then } else { otherwise }));
    }

    /// Prints both sides of a branch. They end in the blocks `then{N}.end` and `else{N}.end`, for
    /// the number returned.
    pub(super) fn arms(&mut self, holds: &str, mut arm: impl FnMut(&mut Self, bool)) -> usize {
        let id = self.function.unique();
        self.function.line(format_args!("br i1 {holds}, label %then{id}, label %else{id}"));
        let mut other = self.registers.clone();
        for (side, taken) in [("then", true), ("else", false)] {
            if !taken {
                std::mem::swap(&mut self.registers, &mut other);
            }
            self.function.label(format_args!("{side}{id}"));
            self.function.enter();
            arm(self, taken);
            self.function.leave(String::new());
            self.function.continue_in(format_args!("{side}{id}.end"));
            self.function.line(format_args!("br label %join{id}"));
        }
        self.function.label(format_args!("join{id}"));
        self.merge_registers(&format!("else{id}.end"), &other, &format!("then{id}.end"));
        id
    }

    fn counted_loop(&mut self, header: &Loop, body: &Stmt) {
        let index = self.index_type();
        let (is_parallel, last) = (header.kind == LoopKind::Parallel, self.program.end_of(header));
        let (begin, end): (Name, Name) = match is_parallel {
            true => ("%begin".into(), "%end".into()),
            false => (self.scalar_index(&header.begin).0, self.scalar_index(&last).0),
        };
        let id = self.function.unique();
        self.function.continue_in(format_args!("before{id}"));
        let always_runs = !is_parallel && self.ranges.bounds(&(last - &header.begin)).low > 0;
        if always_runs {
            self.function.line(format_args!("br label %loop{id}"));
        } else {
            self.function.line(format_args!("%runs{id} = icmp slt {index} {begin}, {end}"));
            self.function.line(format_args!("br i1 %runs{id}, label %loop{id}, label %after{id}"));
        }
        self.function.label(format_args!("loop{id}"));
        self.function.line(format_args!(
            "%i{id} = phi {index} [{begin}, %before{id}], [%next{id}, %latch{id}]"
        ));
        self.function.enter();
        let value = self.value_of_pass(header.var, format!("%i{id}").into());
        self.variables.insert(header.var, (value, self.function.depth()));
        self.versions.values_mut().for_each(|version| *version += 1);
        let before = self.registers.clone();
        self.rename_registers(body);
        let renamed = self.registers.clone();
        self.statement(body);
        self.function.leave(self.loop_phis(id, &before, &renamed));
        self.function.continue_in(format_args!("latch{id}"));
        self.function.line(format_args!("%next{id} = add nsw {index} %i{id}, 1"));
        self.function.line(format_args!("%again{id} = icmp slt {index} %next{id}, {end}"));
        self.function.line(format_args!("br i1 %again{id}, label %loop{id}, label %after{id}"));
        self.function.label(format_args!("after{id}"));
        if !always_runs {
            self.merge_registers(&format!("latch{id}"), &before, &format!("before{id}"));
        }
    }

    /// The value of a variable whose loop counts only the passes that have work.
    fn value_of_pass(&mut self, var: Var, counter: Name) -> Name {
        let index = self.index_type();
        let [_, inner @ ..] = self.program.digits(var) else { return counter };
        let (depth, mut rest, mut low, mut stride) =
            (self.function.depth(), counter, Name::from("0"), 1);
        for digit in inner.iter().rev() {
            // A loop with no passes divides nothing.
            let (passes, _) = self.scalar_index(&index_of(digit.passes));
            let own = self.function.hoist(depth, format!("urem {index} {rest}, {passes}"));
            rest = self.function.hoist(depth, format!("udiv {index} {rest}, {passes}"));
            let scaled = self.function.hoist(depth, format!("mul nsw {index} {own}, {stride}"));
            low = self.function.hoist(depth, format!("add nsw {index} {low}, {scaled}"));
            stride *= digit.extent;
        }
        if inner.is_empty() {
            return rest;
        }
        let high = self.function.hoist(depth, format!("mul nsw {index} {rest}, {stride}"));
        self.function.hoist(depth, format!("add nsw {index} {high}, {low}"))
    }

    fn vector_loop(&mut self, lane: Var, body: &Stmt) {
        let (conditions, store) = body.guards_and_store();
        let (by_lane, uniform): (Vec<Index>, Vec<Index>) =
            conditions.iter().cloned().partition(|condition| condition.uses(lane));
        let vector_store = |printer: &mut Self| {
            (printer.lane, printer.lanes) = (Some(lane), printer.program.extent(lane) as usize);
            if !by_lane.is_empty() {
                let lanes = Some(printer.all_hold(&by_lane));
                printer.mask =
                    Mask { lanes, may_be_empty: !printer.holds_for_some_lane(lane, &by_lane) };
            }
            printer.statement(store);
            (printer.lane, printer.lanes, printer.mask) = (None, 1, Mask::default());
        };
        if uniform.is_empty() {
            return vector_store(self);
        }
        let holds = self.all_hold(&uniform);
        self.arms(&holds, |printer, taken| {
            if taken {
                vector_store(printer);
            }
        });
    }

    fn holds_for_some_lane(&mut self, lane: Var, conditions: &[Index]) -> bool {
        (0..self.lanes as i64).any(|position| {
            self.ranges.assuming(&lane.into(), Interval::point(position), |at| {
                conditions.iter().all(|it| at.bounds(&at.simplify_index(it)).low >= 0)
            })
        })
    }

    /// A buffer that cannot be registers goes in the thread's scratch memory.
    fn allocate(&mut self, id: BufferId, body: &Stmt) {
        let bytes = self.program.buffer(id).bytes().next_multiple_of(SCRATCH_ALIGNMENT);
        if bytes <= MAX_REGISTER_BUFFER_BYTES && self.claim_registers(id, body) {
            self.statement(body);
            return self.release_registers(id);
        }
        let offset = self.scratch_bytes;
        self.scratch_bytes += bytes;
        self.most_scratch_bytes = self.most_scratch_bytes.max(self.scratch_bytes);
        let address =
            self.function.hoist(0, format!("getelementptr i8, ptr %scratch, i64 {offset}"));
        self.buffers.insert(id, address);
        // Scratch memory is reused, so a load from here must not pass for one of another buffer.
        let version = self.function.unique() * VERSIONS_PER_BUFFER;
        self.versions.insert(id, version);
        self.statement(body);
        self.scratch_bytes = offset;
    }
}
