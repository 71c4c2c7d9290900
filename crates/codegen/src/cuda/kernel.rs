//! One kernel's signature and statements.

use std::collections::BTreeSet;

use tune_ir::{BinaryOp, DType, ReduceOp};
use tune_schedule::{
    Access, Atom, BufferId, GpuLaunch, Index, IndexOp, Kernel, Loop, LoopKind, Memory, Program,
    Ranges, Stmt, Value, Var,
};

use super::text::{self, storage_type};
use crate::dynamic_shared_bytes;
use crate::simt::{AXES, Text, identifier, value_of_pass};

pub(super) struct Printer<'a> {
    pub program: &'a Program,
    pub ranges: Ranges,
    launch: GpuLaunch,
    /// The enclosing loops' variables, outermost first.
    pub variables: Vec<(Var, String)>,
    /// Quotients and remainders that have been given names.
    pub abbreviations: Vec<(Text, String)>,
    /// Inside a vector loop, the loads that were done ahead for all lanes.
    pub lanes: Vec<(Access, Text)>,
    /// How much of the shared memory that the launch asks for has been given out.
    placed_bytes: usize,
    names_made: usize,
    indent: usize,
    text: String,
}

pub(super) fn print_kernel(
    program: &Program,
    kernel: &Kernel,
    symbol: &str,
    takes_sizes: bool,
) -> String {
    let mut printer = Printer {
        program,
        ranges: program.ranges(),
        launch: program.gpu_launch(&kernel.body),
        variables: Vec::new(),
        abbreviations: Vec::new(),
        lanes: Vec::new(),
        placed_bytes: 0,
        names_made: program.buffers.len(),
        indent: 0,
        text: String::new(),
    };
    let GpuLaunch { grid, block, .. } = printer.launch;
    printer.line(format!("// A grid of {grid:?} blocks of {block:?} threads."));
    let sizes = if takes_sizes { program.symbols.len() } else { 0 };
    let signature = printer.signature(kernel, symbol, sizes);
    printer.braced(&signature, |printer| {
        for number in 0..sizes {
            let name = printer.new_name(program.symbols[number].name);
            printer.line(format!("const int {name} = (int)size{number};"));
            printer.variables.push((Var(number), name));
        }
        for (stem, extents) in [("block", grid), ("thread", block)] {
            for (axis, _) in AXES.iter().zip(extents).filter(|(_, extent)| *extent > 1) {
                printer.line(format!("const int {stem}_{axis} = {stem}Idx.{axis};"));
            }
        }
        printer.statement(&kernel.body);
    });
    printer.text
}

impl Printer<'_> {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(["  ".repeat(self.indent).as_str(), line.as_ref(), "\n"]);
    }

    pub fn braced(&mut self, head: &str, inside: impl FnOnce(&mut Self)) {
        let known = self.abbreviations.len();
        self.line(format!("{head} {{"));
        self.indent += 1;
        inside(self);
        self.indent -= 1;
        self.line("}");
        self.abbreviations.truncate(known);
    }

    pub fn when(&mut self, condition: Option<Text>, inside: impl FnOnce(&mut Self)) {
        match condition {
            Some(condition) => self.braced(&format!("if ({condition})"), inside),
            None => inside(self),
        }
    }

    pub fn buffer_name(&self, id: BufferId) -> String {
        identifier(&self.program.buffer(id).name, id.0)
    }

    pub fn new_name(&mut self, text: &str) -> String {
        self.names_made += 1;
        identifier(text, self.names_made - 1)
    }

    fn signature(&self, kernel: &Kernel, symbol: &str, sizes: usize) -> String {
        let mut written = BTreeSet::new();
        kernel
            .body
            .visit_accesses(&mut |access, writes| written.extend(writes.then_some(access.buffer)));
        let prefetched = self.prefetched(kernel);
        let parameter = |id: BufferId| {
            // A load that no store can alias may be moved past a barrier, and so past the multiplies
            // that were to hide it. Restricting either pointer would allow that.
            let may_alias =
                prefetched.contains(&id) || (!prefetched.is_empty() && written.contains(&id));
            let restriction = if may_alias { "" } else { "__restrict__ " };
            let constness = if written.contains(&id) { "" } else { "const " };
            let element = storage_type(self.program.buffer(id).dtype);
            format!("\n    {constness}{element} *{restriction}{}", self.buffer_name(id))
        };
        let sizes = (0..sizes).map(|number| format!("\n    long long size{number}"));
        let parameters: Vec<String> =
            self.program.parameters(kernel).into_iter().map(parameter).chain(sizes).collect();
        // The bound makes the compiler keep a block's registers within what the device has. With no
        // count of blocks, it would spill to fit more of them on an SM.
        let threads = self.launch.threads();
        format!(
            "extern \"C\" __global__ void __launch_bounds__({threads}, 1) {symbol}({})",
            parameters.join(",")
        )
    }

    /// The buffers whose next tile a loop fetches into registers.
    fn prefetched(&self, kernel: &Kernel) -> BTreeSet<BufferId> {
        let mut prefetched = BTreeSet::new();
        let mut note_fetch = |statement: &Stmt| {
            if let Stmt::Store(destination, _) = statement
                && self.program.buffer(destination.buffer).memory == Memory::Local
            {
                statement.visit_accesses(&mut |access, _| _ = prefetched.insert(access.buffer));
            }
        };
        kernel.body.visit(&mut |statement| match statement {
            Stmt::For(header, body) if header.kind == LoopKind::Serial && body.synchronizes() => {
                body.visit(&mut note_fetch)
            }
            _ => {}
        });
        prefetched
    }

    pub fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Block(statements) => statements.iter().for_each(|each| self.statement(each)),
            Stmt::For(header, body) => self.for_loop(header, body),
            Stmt::If { conditions, then, otherwise } => {
                self.when(self.all_hold(conditions), |inside| inside.statement(then));
                if !otherwise.is_nothing() {
                    self.braced("else", |inside| inside.statement(otherwise));
                }
            }
            Stmt::Allocate(id, body) => {
                let buffer = self.program.buffer(*id);
                let (name, elements) = (self.buffer_name(*id), buffer.elements);
                let alignment = if self.is_addressable(*id) { "__align__(16) " } else { "" };
                match buffer.memory {
                    Memory::Shared => self.declare_shared(alignment, buffer.dtype, &name, elements),
                    _ => self.line(format!(
                        "{alignment}{} {name}[{elements}];",
                        storage_type(buffer.dtype)
                    )),
                }
                self.statement(body);
            }
            Stmt::Store(access, value) => self.store(access, value),
            Stmt::Prefetch(_) => {}
            Stmt::Barrier => self.line("__syncthreads();"),
            Stmt::AllReduce(op, access) => self.all_reduce(*op, access),
            Stmt::Multiply(product) => self.multiply(product),
            Stmt::Distribute(distribution) => self.distribute(distribution),
            Stmt::CommitCopies => self.line("commit_copies();"),
            Stmt::AwaitCopies(groups) => self.line(format!("await_copies<{groups}>();")),
        }
    }

    fn declare_shared(&mut self, alignment: &str, dtype: DType, name: &str, elements: i64) {
        let element = storage_type(dtype);
        if dynamic_shared_bytes(self.launch.shared_bytes) == 0 {
            return self.line(format!("__shared__ {alignment}{element} {name}[{elements}];"));
        }
        let start = self.placed_bytes;
        self.placed_bytes += (elements as usize * dtype.bytes()).next_multiple_of(16);
        self.line(format!("auto &{name} = dynamic_shared<{element}[{elements}]>({start});"));
    }

    pub fn store(&mut self, access: &Access, value: &Value) {
        let element = self.element(access);
        match value {
            Value::Binary(BinaryOp::Add, sum, term)
                if **sum == Value::Load(access.clone())
                    && access.dtype.is_float()
                    && access.dtype.bytes() > 2 =>
            {
                self.line(format!("{element} += {};", self.value(term)));
            }
            _ => self.line(format!("{element} = {};", self.stored(value))),
        }
    }

    fn for_loop(&mut self, header: &Loop, body: &Stmt) {
        let extent = self.program.extent(header.var);
        let (stem, axis, launched) = match header.kind {
            LoopKind::Block(axis) => ("block", axis, self.launch.grid[axis]),
            LoopKind::Thread(axis) => ("thread", axis, self.launch.block[axis]),
            LoopKind::Vector if self.vector_loop(header, body) => return,
            _ => return self.counted_loop(header, body, |inside| inside.statement(body)),
        };
        let name = if launched > 1 { format!("{stem}_{}", AXES[axis]) } else { "0".to_owned() };
        let name = if stem == "block" { self.value_of_pass(header.var, name) } else { name };
        let takes_part = (extent < launched).then(|| {
            text::compare(tune_ir::CompareOp::Lt, &Text::tight(&name), &Text::tight(extent))
        });
        self.variables.push((header.var, name));
        self.when(takes_part, |inside| {
            inside.abbreviate(header.var, body);
            inside.statement(body);
        });
        self.variables.pop();
    }

    /// The value of a variable whose blocks are only those that have work.
    fn value_of_pass(&mut self, var: Var, counter: String) -> String {
        let Some(value) = value_of_pass(self.program, var, &counter, |index| self.index(index))
        else {
            return counter;
        };
        let name = self.new_name("pass");
        self.line(format!("const int {name} = {value};"));
        name
    }

    pub fn counted_loop(&mut self, header: &Loop, body: &Stmt, inside: impl FnOnce(&mut Self)) {
        match header.kind {
            LoopKind::Unrolled | LoopKind::Vector => self.line("#pragma unroll"),
            _ if body.synchronizes() => self.line("#pragma unroll 1"),
            _ => {}
        }
        let name = self.new_name(&self.program.variables[header.var.0].name);
        let (begin, end) = (self.index(&header.begin), self.index(&self.program.end_of(header)));
        let head = format!("for (int {name} = {begin}; {name} < {end}; {name}++)");
        self.variables.push((header.var, name));
        self.braced(&head, |printer| {
            printer.abbreviate(header.var, body);
            inside(printer);
        });
        self.variables.pop();
    }

    /// Names the quotients and remainders in `body` that can be computed now that `var` is known.
    fn abbreviate(&mut self, var: Var, body: &Stmt) {
        let mut atoms = Vec::new();
        body.visit(&mut |statement| match statement {
            Stmt::If { conditions, .. } => {
                conditions.iter().for_each(|test| divisions(test, &mut atoms))
            }
            Stmt::Store(access, value) => {
                divisions(&access.index, &mut atoms);
                value.visit(&mut |part| {
                    part.index().into_iter().for_each(|index| divisions(index, &mut atoms))
                });
            }
            Stmt::Multiply(_) | Stmt::Distribute(_) => {
                statement.visit_accesses(&mut |it, _| divisions(&it.index, &mut atoms))
            }
            _ => {}
        });
        for (atom, stem) in atoms {
            let is_unknown = &mut |used| self.variables.iter().all(|(known, _)| *known != used);
            if atom.any_var(is_unknown) || !atom.any_var(&mut |used| used == var) {
                continue;
            }
            let full = self.atom(atom);
            if self.abbreviations.iter().all(|(_, name)| Text::tight(name) != full) {
                let name = self.new_name(stem);
                self.line(format!("const int {name} = {full};"));
                self.abbreviations.push((full, name));
            }
        }
    }

    /// Neighbours combine by shuffles, and those groups through shared memory.
    fn all_reduce(&mut self, op: ReduceOp, access: &Access) {
        let (own, dtype) = (self.element(access), access.dtype);
        let combine = |other: String| text::binary(op.combiner(), dtype, &own, &Text::tight(other));
        let (width, slots) = (self.launch.shuffle_width(), self.launch.reduction_slots());
        if width > 1 {
            self.line("#pragma unroll");
            self.braced(
                &format!("for (int step = {}; step > 0; step /= 2)", width / 2),
                |inside| {
                    // There are no shuffles of types narrower than `int`.
                    let offered =
                        if dtype.bytes() < 4 { own.converted(DType::I32) } else { own.clone() };
                    let other = format!("__shfl_xor_sync(0xffffffff, {offered}, step)");
                    inside.line(format!("{own} = {};", combine(other)));
                },
            );
        }
        if slots == 0 {
            return;
        }
        let [row_threads, rows, _] = self.launch.block;
        let (groups, partials) = (row_threads / width, self.new_name("partials"));
        let row = match self.launch.threads() == row_threads {
            true => String::new(),
            false => format!("(threadIdx.z * {rows} + threadIdx.y) * {groups} + "),
        };
        self.declare_shared("", dtype, &partials, slots);
        self.line(format!(
            "if (thread_x % {width} == 0) {partials}[{row}thread_x / {width}] = {own};"
        ));
        self.line("__syncthreads();");
        self.line(format!("{own} = {partials}[{row}0];"));
        self.braced(&format!("for (int group = 1; group < {groups}; group++)"), |inside| {
            inside.line(format!("{own} = {};", combine(format!("{partials}[{row}group]"))));
        });
        self.line("__syncthreads();");
    }
}

/// Adds the index's quotients and remainders, inner ones first, with a word for each.
fn divisions<'a>(index: &'a Index, found: &mut Vec<(&'a Atom, &'static str)>) {
    for (atom, _) in index.terms() {
        let Atom::Op(op) = atom else { continue };
        let (dividend, stem) = match &**op {
            IndexOp::Div(dividend, _) => (dividend, "div"),
            IndexOp::Mod(dividend, _) => (dividend, "mod"),
            _ => continue,
        };
        if !atom.reads_data() && found.iter().all(|(known, _)| *known != atom) {
            divisions(dividend, found);
            found.push((atom, stem));
        }
    }
}
