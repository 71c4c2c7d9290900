//! Prints a CPU program as LLVM IR, with explicit vectors.
//!
//! Registers are assigned and addresses are hoisted while printing, so LLVM has little to do
//! before it selects instructions.

mod abreast;
mod arithmetic;
mod dot;
mod function;
mod halves;
mod index;
mod math;
mod memory;
mod registers;
mod rescale;
mod statement;
mod transpose;
mod value;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use tune_ir::DType;
use tune_schedule::{BufferId, Kernel, LoopKind, Program, Ranges, Stmt, Var};
use tune_target::{Cpu, Isa};

pub use self::dot::dot_instruction;
use crate::{Launch, Manifest, Source};
use function::{Function, Name};
use registers::Registers;

/// Prints one module. Its kernels are named `PREFIX_0`, `PREFIX_1` and so on.
pub fn print_llvm(program: &Program, cpu: &Cpu, prefix: &str) -> Source {
    let (mut text, mut declarations) = (String::new(), BTreeSet::new());
    let manifest = Manifest::of(program, prefix, |kernel, symbol, takes_sizes| {
        let mut printer = Printer::new(program, cpu, &mut declarations);
        let launch = printer.kernel(kernel, takes_sizes);
        let index = printer.index_type();
        let export = if printer.is_wasm() {
            format!(r#" "wasm-export-name"="{symbol}""#)
        } else {
            String::new()
        };
        let signature =
            format!("(ptr %buffers, ptr %scratch, {index} %begin, {index} %end) #0{export}");
        let _ = write!(
            text,
            "define void @{symbol}{signature} {{\n{}  ret void\n}}\n\n",
            printer.function.finish()
        );
        launch
    });
    text.extend(declarations.iter().map(|declaration| format!("declare {declaration}\n")));
    text.push_str(if cpu.isa == Isa::Simd128 { WASM_ATTRIBUTES } else { ATTRIBUTES });
    Source { text, manifest }
}

/// Without a frame pointer LLVM does not align the stack for spilled vectors, and a spill that
/// straddles two pages makes a kernel several times slower. Without the widths it would cut
/// 512-bit vectors in two for some processors.
const ATTRIBUTES: &str = concat!(
    r#"attributes #0 = { nounwind "frame-pointer"="all" "#,
    r#""min-legal-vector-width"="512" "prefer-vector-width"="512" }"#,
    "\n"
);

const WASM_ATTRIBUTES: &str = "attributes #0 = { nounwind }\n";

/// Printed modules as one, which declares each function once.
pub fn join_llvm<'a>(modules: impl IntoIterator<Item = &'a str>) -> String {
    let mut declared = BTreeSet::new();
    let is_declaration =
        |line: &str| line.starts_with("declare ") || line.starts_with("attributes ");
    let lines = modules.into_iter().flat_map(|text| text.split_inclusive('\n'));
    lines.filter(|line| !is_declaration(line) || declared.insert(*line)).collect()
}

/// Which lanes of the current vector count.
#[derive(Clone, Debug, Default)]
struct Mask {
    /// Absent when all do.
    lanes: Option<Name>,
    /// Whether it could be that none does.
    may_be_empty: bool,
}

struct Printer<'a> {
    program: &'a Program,
    cpu: &'a Cpu,
    ranges: Ranges,
    declarations: &'a mut BTreeSet<String>,
    function: Function,
    /// Each variable's value, and the depth of the scope that defines it.
    variables: BTreeMap<Var, (Name, usize)>,
    /// Each buffer's address.
    buffers: BTreeMap<BufferId, Name>,
    /// For each buffer that the kernel writes, a number that changes whenever its contents may.
    versions: BTreeMap<BufferId, usize>,
    registers: Registers,
    /// The variable of the vector loop that is being printed.
    lane: Option<Var>,
    lanes: usize,
    mask: Mask,
    /// A scalar condition without which loads could leave their buffers.
    guard: Option<Name>,
    /// What the enclosing allocations take of a thread's scratch memory.
    scratch_bytes: usize,
    most_scratch_bytes: usize,
}

impl<'a> Printer<'a> {
    fn new(program: &'a Program, cpu: &'a Cpu, declarations: &'a mut BTreeSet<String>) -> Self {
        Printer {
            program,
            cpu,
            ranges: program.ranges(),
            declarations,
            function: Function::default(),
            variables: BTreeMap::new(),
            buffers: BTreeMap::new(),
            versions: BTreeMap::new(),
            registers: Registers::new(),
            lane: None,
            lanes: 1,
            mask: Mask::default(),
            guard: None,
            scratch_bytes: 0,
            most_scratch_bytes: 0,
        }
    }

    fn kernel(&mut self, kernel: &Kernel, takes_sizes: bool) -> Launch {
        let (parameters, index) = (self.program.parameters(kernel), self.index_type());
        for var in self.ranges.symbols().filter(|_| takes_sizes) {
            let position = parameters.len() + var.0;
            let slot =
                self.function.hoist(0, format!("getelementptr ptr, ptr %buffers, i64 {position}"));
            self.variables.insert(
                var,
                (
                    self.function.hoist(
                        0,
                        format!("load {index}, ptr {slot}, align {}", self.index_dtype().bytes()),
                    ),
                    0,
                ),
            );
        }
        for (position, buffer) in parameters.into_iter().enumerate() {
            let slot =
                self.function.hoist(0, format!("getelementptr ptr, ptr %buffers, i64 {position}"));
            let address = self
                .function
                .hoist(0, format!("load ptr, ptr {slot}, align {}", self.index_dtype().bytes()));
            self.buffers.insert(buffer, address);
        }
        kernel.body.visit_accesses(&mut |access, is_write| {
            if is_write {
                self.versions.insert(access.buffer, 0);
            }
        });
        let items = match &kernel.body {
            Stmt::For(header, _) if header.kind == LoopKind::Parallel => {
                self.statement(&kernel.body);
                self.program.extent(header.var) as u64
            }
            whole => {
                let has_item = self.function.compute(format!("icmp slt {index} %begin, %end"));
                self.branch(&has_item, whole, &Stmt::nothing());
                1
            }
        };
        Launch::Cpu { items, scratch_bytes: self.most_scratch_bytes }
    }

    fn is_wasm(&self) -> bool {
        self.cpu.isa == Isa::Simd128
    }

    /// Scalar indices are as wide as addresses.
    fn index_dtype(&self) -> DType {
        if self.is_wasm() { DType::I32 } else { DType::I64 }
    }

    fn index_type(&self) -> &'static str {
        stored_as(self.index_dtype())
    }

    /// The type of the current vector, or the scalar type outside a vector loop.
    fn vector_of(&self, scalar: &str) -> String {
        if self.lanes == 1 { scalar.to_owned() } else { format!("<{} x {scalar}>", self.lanes) }
    }

    /// Whether the current vector, in floats, is as wide as one kind of the processor's registers.
    /// Loops that pack constants may have been planned for another processor.
    fn fills_register(&self) -> bool {
        self.lanes >= 4 && self.lanes * 4 <= self.cpu.vector_bytes()
    }

    fn type_of(&self, dtype: DType) -> String {
        self.vector_of(computed_as(dtype))
    }

    /// How an intrinsic's name spells [`Printer::vector_of`].
    fn mangled(&self, scalar: &str) -> String {
        let short = match scalar {
            "half" => "f16",
            "float" => "f32",
            "double" => "f64",
            "ptr" => "p0",
            integer => integer,
        };
        if self.lanes == 1 { short.to_owned() } else { format!("v{}{short}", self.lanes) }
    }

    fn call_text(&mut self, result: &str, function: &str, arguments: &[(&str, &str)]) -> String {
        let types: Vec<_> = arguments.iter().map(|(kind, _)| *kind).collect();
        self.declarations.insert(format!("{result} @{function}({})", types.join(", ")));
        let arguments: Vec<_> =
            arguments.iter().map(|(kind, name)| format!("{kind} {name}")).collect();
        format!("{result} @{function}({})", arguments.join(", "))
    }

    /// Calls a function that depends on its arguments alone.
    fn call(&mut self, result: &str, function: &str, arguments: &[(&str, &str)]) -> Name {
        let call = self.call_text(result, function, arguments);
        self.function.compute(format!("call {call}"))
    }

    /// Prints `inside` as if outside the vector loop. It must not use the lane.
    fn as_scalar(&mut self, inside: impl FnOnce(&mut Self) -> Name) -> Name {
        let saved = (
            self.lane.take(),
            std::mem::replace(&mut self.lanes, 1),
            std::mem::take(&mut self.mask),
        );
        let result = inside(self);
        (self.lane, self.lanes, self.mask) = saved;
        result
    }

    fn splat(&mut self, scalar_type: &str, scalar: &str) -> Name {
        if self.lanes == 1 {
            return scalar.into();
        }
        let (vector, indices) = (self.vector_of(scalar_type), self.vector_of("i32"));
        // A constant is spelled once for the whole function.
        let depth = (!scalar.starts_with('%')).then_some(0);
        let (first, _) = self
            .place(depth, format!("insertelement {vector} poison, {scalar_type} {scalar}, i64 0"));
        self.place(
            depth,
            format!("shufflevector {vector} {first}, {vector} poison, {indices} zeroinitializer"),
        )
        .0
    }
}

fn stored_as(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::I8 | DType::U8 | DType::I4 | DType::U4 => "i8",
        DType::I16 | DType::U16 | DType::BF16 => "i16",
        DType::I32 | DType::U32 => "i32",
        DType::I64 | DType::U64 => "i64",
        DType::F16 => "half",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

fn computed_as(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::F16 | DType::BF16 => "float",
        other => stored_as(other),
    }
}

/// A vector constant of integers.
fn listed(scalar_type: &str, elements: impl IntoIterator<Item = i64>) -> String {
    let elements: Vec<_> =
        elements.into_iter().map(|element| format!("{scalar_type} {element}")).collect();
    format!("<{}>", elements.join(", "))
}
