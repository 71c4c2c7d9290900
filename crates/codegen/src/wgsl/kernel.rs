//! One kernel's declarations and statements.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tune_ir::{DType, ReduceOp};
use tune_schedule::{
    Access, BufferId, GpuLaunch, Kernel, Loop, LoopKind, Memory, Program, Ranges, Stmt, Var,
};
use tune_target::Gpu;

use super::memory::Layout;
use super::operators::{binary, from_bits, to_bits, value_type};
use super::{entry_head, entry_point};
use crate::Launch;
use crate::simt::{AXES, identifier, value_of_pass};

pub(super) struct Printer<'a> {
    pub program: &'a Program,
    pub ranges: Ranges,
    launch: GpuLaunch,
    /// It starts the names that the module's other kernels can see.
    entry_point: String,
    /// The enclosing loops' variables, outermost first.
    pub variables: Vec<(Var, String)>,
    /// For each open brace, the names of the values that were computed inside it.
    scopes: Vec<HashMap<String, String>>,
    /// The condition without which a load could leave its buffer.
    pub guard: Option<String>,
    pub layouts: BTreeMap<BufferId, Layout>,
    pub written: BTreeSet<BufferId>,
    /// It changes whenever shared memory may.
    pub shared_version: usize,
    pub shared_bytes: usize,
    pub globals: String,
    names_made: usize,
    text: String,
}

pub(super) fn print_kernel(
    program: &Program,
    gpu: &Gpu,
    kernel: &Kernel,
    symbol: &str,
    takes_sizes: bool,
) -> (String, Launch) {
    let launch = program.gpu_launch(&kernel.body);
    let sizes = program.ranges().symbols().filter(|_| takes_sizes);
    let mut printer = Printer {
        program,
        ranges: program.ranges(),
        launch,
        entry_point: entry_point(symbol),
        variables: sizes.map(|var| (var, format!("launch.size{}", var.0))).collect(),
        scopes: vec![HashMap::new()],
        guard: None,
        layouts: BTreeMap::new(),
        written: BTreeSet::new(),
        shared_version: 0,
        shared_bytes: 0,
        globals: String::new(),
        names_made: program.buffers.len(),
        text: entry_head(symbol, launch.block),
    };
    // WGSL has no way to ask for unrolling, without which a tile would not be in registers.
    let body = program.unrolled(&kernel.body);
    printer.bind(&program.parameters(kernel), &body);
    printer.share(&body, gpu.shared_bytes_per_block);
    printer.statement(&body);
    // A page's pipeline has only the bindings that its kernel mentions.
    for id in program.parameters(kernel) {
        printer.line(format!("_ = &{};", printer.buffer_name(id)));
    }
    let Printer { globals, text, shared_bytes, .. } = printer;
    let [grid, block] =
        [launch.grid, launch.block].map(|extents| extents.map(|extent| extent as u32));
    (
        format!("{globals}\n// A grid of {grid:?} blocks.\n{text}}}\n"),
        Launch::Gpu { grid, block, shared_bytes },
    )
}

impl Printer<'_> {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(["  ".repeat(self.scopes.len()).as_str(), line.as_ref(), "\n"]);
    }

    fn braced(&mut self, head: &str, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.scopes.push(HashMap::new());
        inside(self);
        self.scopes.pop();
        self.line("}");
    }

    pub fn buffer_name(&self, id: BufferId) -> String {
        format!("{}_{}", self.entry_point, identifier(&self.program.buffer(id).name, id.0))
    }

    fn new_name(&mut self, text: &str) -> String {
        self.names_made += 1;
        identifier(text, self.names_made - 1)
    }

    /// Prints the statement that defines a new name, unless a value with this key has one already.
    pub fn define(
        &mut self,
        key: Option<String>,
        statement: impl FnOnce(&str) -> String,
    ) -> String {
        if let Some(known) =
            key.as_ref().and_then(|key| self.scopes.iter().find_map(|scope| scope.get(key)))
        {
            return known.clone();
        }
        let name = self.new_name("v");
        self.line(statement(&name));
        self.scopes
            .last_mut()
            .expect("the kernel's own scope stays")
            .extend(key.map(|key| (key, name.clone())));
        name
    }

    /// The name of an expression that reads no memory.
    pub fn named(&mut self, text: String) -> String {
        self.define(Some(text.clone()), |name| format!("let {name} = {text};"))
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Block(statements) => statements.iter().for_each(|each| self.statement(each)),
            Stmt::For(header, body) => self.for_loop(header, body),
            Stmt::If { conditions, then, otherwise } => {
                let tests: Vec<String> =
                    conditions.iter().map(|it| format!("({})", self.test(it))).collect();
                self.braced(&format!("if {}", tests.join(" & ")), |inside| inside.statement(then));
                if !otherwise.is_nothing() {
                    self.braced("else", |inside| inside.statement(otherwise));
                }
            }
            Stmt::Allocate(id, body) if self.program.buffer(*id).memory == Memory::Shared => {
                self.statement(body)
            }
            Stmt::Allocate(id, body) => self.braced("", |inside| {
                inside.line(format!("var {};", inside.declaration(*id)));
                inside.statement(body);
            }),
            Stmt::Store(access, value) => self.store(access, value),
            Stmt::Prefetch(_) => {}
            Stmt::Barrier => self.barrier(),
            Stmt::AllReduce(op, access) => self.all_reduce(*op, access),
            Stmt::Multiply(_) | Stmt::Distribute(_) | Stmt::CommitCopies | Stmt::AwaitCopies(_) => {
                unreachable!("only some vendors' GPUs have {statement:?}")
            }
        }
    }

    fn barrier(&mut self) {
        self.shared_version += 1;
        self.line("workgroupBarrier();");
    }

    fn for_loop(&mut self, header: &Loop, body: &Stmt) {
        let (var, extent) = (header.var, self.program.extent(header.var));
        let (name, head) = match header.kind {
            LoopKind::Block(axis) => {
                let counter = format!("block.{}", AXES[axis]);
                let value = value_of_pass(self.program, var, &counter, |index| self.index(index));
                let name = value.map_or(counter, |value| self.named(value));
                (
                    name.clone(),
                    (extent < self.launch.grid[axis]).then(|| format!("if {name} < {extent}")),
                )
            }
            LoopKind::Thread(axis) => {
                let name = format!("thread.{}", AXES[axis]);
                (
                    name.clone(),
                    (extent < self.launch.block[axis]).then(|| format!("if {name} < {extent}")),
                )
            }
            _ => {
                self.shared_version += 1;
                let name = self.new_name(&self.program.variables[var.0].name);
                let (begin, end) =
                    (self.index(&header.begin), self.index(&self.program.end_of(header)));
                (
                    name.clone(),
                    Some(format!("for (var {name}: i32 = {begin}; {name} < {end}; {name}++)")),
                )
            }
        };
        self.variables.push((var, name));
        match head {
            Some(head) => self.braced(&head, |inside| inside.statement(body)),
            None => self.statement(body),
        }
        self.variables.pop();
    }

    /// The threads of a row halve their number, through shared memory.
    fn all_reduce(&mut self, op: ReduceOp, access: &Access) {
        let ([width, rows, _], dtype) = (self.launch.block, access.dtype);
        if width == 1 {
            return;
        }
        // One array serves every type that fits a word.
        let carried = if dtype.is_half() { DType::F32 } else { dtype };
        let (item, bytes, kind) = if carried.bytes() > 4 {
            (value_type(carried), 8, carried)
        } else {
            ("u32", 4, DType::U32)
        };
        let partials = format!("{}_partials_{kind}", self.entry_point);
        let declaration =
            format!("var<workgroup> {partials}: array<{item}, {}>;\n", self.launch.threads());
        if !self.globals.contains(&declaration) {
            self.globals += &declaration;
            self.shared_bytes += (bytes * self.launch.threads() as usize).next_multiple_of(16);
        }
        let row = self.named(format!("(thread.z * {rows} + thread.y) * {width}"));
        let slot = |offset: &str| from_bits(carried, &format!("{partials}[{row}{offset}]"));
        let publish = |printer: &mut Self, value: String| {
            let value = printer.define(None, |name| format!("let {name} = {value};"));
            let bits = if bytes == 8 { value } else { to_bits(carried, &value) };
            printer.line(format!("{partials}[{row} + thread.x] = {bits};"));
        };
        let own = self.load(access);
        publish(self, own);
        self.barrier();
        let half = (width as u64).next_power_of_two() / 2;
        self.braced(&format!("for (var apart = {half}; apart > 0; apart /= 2)"), |inside| {
            inside.braced(&format!("if thread.x < min(apart, {width} - apart)"), |inside| {
                publish(
                    inside,
                    binary(
                        op.combiner(),
                        carried,
                        &slot(" + thread.x"),
                        &slot(" + thread.x + apart"),
                    ),
                );
            });
            inside.barrier();
        });
        self.assign(access, &slot(""));
        self.barrier();
    }
}
