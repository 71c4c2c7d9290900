//! The steps of a run whose sizes or path vary, and their tables for `runtime/flow.c`.

use std::collections::HashMap;
use std::fmt::Write;

use tune_codegen::c_text;
use tune_ir::{Size, Symbol};

use crate::library::tables::place;
use crate::library::{Entry, Place};

/// Messages may hold the user's text. A failed run shows one, with the numbers at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// A position in [`Entry::run`], with its items or its grid. It is skipped if that is empty.
    Launch {
        call: usize,
        work: [Size; 3],
    },
    /// The run fails if the value is outside the symbol's range.
    Set {
        symbol: Symbol,
        value: Size,
        what: String,
    },
    /// The same with the `int32_t` at a place.
    Read {
        symbol: Symbol,
        from: Place,
        what: String,
    },
    /// The run fails unless `smaller <= larger`. Setting the shapes checks one that `is_of_inputs`.
    Require {
        smaller: Size,
        larger: Size,
        fault: String,
        is_of_inputs: bool,
    },
    Copy {
        from: Place,
        to: Place,
        offset: Size,
        bytes: Size,
    },
    /// Goes on at another action if the condition is negative.
    JumpUnless {
        condition: Size,
        to: usize,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// By number, each with whether a reset makes it 0.
    pub symbols: Vec<(Symbol, bool)>,
    /// An input's sizes are numbers and single symbols.
    pub input_shapes: Vec<Vec<Size>>,
    pub output_shapes: Vec<Vec<Size>>,
    pub actions: Vec<Action>,
}

/// Numbers the distinct sizes, which one C function computes.
#[derive(Default)]
pub(super) struct Sizes {
    numbers: HashMap<Size, usize>,
    cases: String,
}

impl Sizes {
    pub fn number(&mut self, size: Size) -> usize {
        let next = self.numbers.len();
        *self.numbers.entry(size).or_insert_with(|| {
            let value = c_text(size, &|symbol| format!("symbols[{}]", symbol.number));
            let _ = writeln!(self.cases, "    case {next}: return {value};");
            next
        })
    }

    pub fn function(&self) -> String {
        format!(
            "static long long size_value(size_t number, const long long *symbols) {{\n    \
             (void)symbols;\n    switch (number) {{\n{}    }}\n    return 0;\n}}\n",
            self.cases
        )
    }
}

/// The most bytes of a message, which leaves room for its numbers.
const MAX_TEXT_BYTES: usize = 400;

/// Users' text as a string of C in which only letters, digits and spaces are themselves.
fn literal(text: &str) -> String {
    let text = text.replace(char::is_control, "?");
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b' ' {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!(
        "\"{}\"",
        text[..text.floor_char_boundary(MAX_TEXT_BYTES)].bytes().map(escape).collect::<String>()
    )
}

/// `first_step` is the position of the entry's first run among all calls.
pub(super) fn tables(entry: &Entry, flow: &Flow, first_step: usize, sizes: &mut Sizes) -> String {
    let row = |action: &Action| {
        let mut list = |all: &[Size]| {
            all.iter().map(|it| format!("{}, ", sizes.number(*it))).collect::<String>()
        };
        let fields = match action {
            Action::Launch { call, work } => {
                format!("LAUNCH, {}, {{{}}}", first_step + call, list(work))
            }
            Action::Set { symbol, value, what } => {
                format!("SET, {}, {{{}}}, {}", symbol.number, list(&[*value]), literal(what))
            }
            Action::Read { symbol, from, what } => {
                format!("READ, {}, {{0}}, {}, {}", symbol.number, literal(what), place(from, sizes))
            }
            Action::Require { smaller, larger, fault, is_of_inputs } => {
                format!(
                    "REQUIRE, {}, {{{}}}, {}",
                    u8::from(*is_of_inputs),
                    list(&[*smaller, *larger]),
                    literal(fault)
                )
            }
            Action::Copy { from, to, offset, bytes } => {
                format!(
                    "COPY, 0, {{{}}}, NULL, {}{}",
                    list(&[*offset, *bytes]),
                    place(from, sizes),
                    place(to, sizes)
                )
            }
            Action::JumpUnless { condition, to } => {
                format!("JUMP_UNLESS, {to}, {{{}}}", list(&[*condition]))
            }
        };
        format!("    {{TUNE_{fields}}},\n")
    };
    let actions: String = flow.actions.iter().map(row).collect();
    let symbol = |(it, is_state): &(Symbol, bool)| {
        format!(
            "    {{{}LL, {}LL, {}, {}}},\n",
            it.low,
            it.high,
            u8::from(*is_state),
            literal(it.name)
        )
    };
    let given: Vec<Symbol> =
        flow.input_shapes.iter().flatten().filter_map(|size| size.as_symbol()).collect();
    let (mut ports, mut extents, mut count) = (String::new(), String::new(), 0);
    let interface = &entry.interface;
    for (port, shape) in interface
        .inputs
        .iter()
        .zip(&flow.input_shapes)
        .chain(interface.outputs.iter().zip(&flow.output_shapes))
    {
        let bytes = shape.iter().product::<Size>() * port.dtype.bytes() as i64;
        // What an output may take must be known before the run.
        let room = if bytes.symbols().iter().all(|it| given.contains(it)) {
            bytes
        } else {
            (port.bytes() as i64).into()
        };
        let _ = writeln!(
            ports,
            "    {{{count}, {}, {}, {}, {}}},",
            shape.len(),
            sizes.number(bytes),
            sizes.number(room),
            literal(&port.name)
        );
        for size in shape {
            let _ = write!(
                extents,
                "{{{}, {}}}, ",
                sizes.number(*size),
                size.as_symbol().map_or(-1, |it| it.number as i64)
            );
        }
        count += shape.len();
    }
    format!(
        "#define TUNE_FLOW 1\n\
         #define TUNE_ACTIONS {}\n\
         #define TUNE_SYMBOLS {}\n\
         #define TUNE_EXTENTS {count}\n\
         #define TUNE_FLOW_PORTS {}\n\
         #define TUNE_NEEDS_SHAPES {}\n\
         static const tune_action tune_actions[] = {{\n{actions}    {{0}}}};\n\
         static const tune_symbol tune_symbols[] = {{\n{}    {{0}}}};\n\
         static const tune_port tune_ports[] = {{\n{ports}    {{0}}}};\n\
         static const tune_extent tune_extents[] = {{{extents}{{0}}}};\n",
        flow.actions.len(),
        flow.symbols.len(),
        flow.input_shapes.len() + flow.output_shapes.len(),
        u8::from(!given.is_empty()),
        flow.symbols.iter().map(symbol).collect::<String>(),
    )
}
