//! How buffers are declared, loaded from and stored to.

use std::collections::BTreeSet;

use tune_ir::DType;
use tune_schedule::{Access, BufferId, Index, Interval, Memory, Stmt, Value};

use super::kernel::Printer;
use super::operators::{cast, from_bits, to_bits, value_type};

const WORD_BYTES: usize = 4;
const QUAD: i64 = 4;

/// How a buffer's elements lie in a WGSL array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One to an item, as they are computed.
    Plain,
    /// Four to an item, so that neighbours take one load. It is only read.
    Quads,
    /// Several to a word. It is only read.
    Packed,
    /// Likewise, and threads may write different parts of one word.
    Atomic,
}

impl Layout {
    /// For a buffer whose bytes others see.
    pub fn exact(dtype: DType, is_written: bool) -> Layout {
        match dtype.bytes() < WORD_BYTES {
            true if is_written => Layout::Atomic,
            true => Layout::Packed,
            false => Layout::Plain,
        }
    }

    fn item_type(self, dtype: DType) -> String {
        match self {
            Layout::Plain => value_type(dtype).into(),
            Layout::Quads => format!("vec4<{}>", value_type(dtype)),
            Layout::Packed => "u32".into(),
            Layout::Atomic => "atomic<u32>".into(),
        }
    }

    fn per_item(self, dtype: DType) -> i64 {
        match self {
            Layout::Plain => 1,
            Layout::Quads => QUAD,
            Layout::Packed | Layout::Atomic => (WORD_BYTES / dtype.bytes()) as i64,
        }
    }

    /// The item that holds an element, and the element's place in it.
    fn locate(self, dtype: DType, array: &str, index: &str) -> [String; 2] {
        let count = self.per_item(dtype);
        [format!("{array}[u32({index}) / {count}u]"), format!("u32({index}) % {count}u")]
    }

    fn part_of(self, dtype: DType, item: &str, place: &str) -> String {
        let bits = 8 * dtype.bytes();
        match self {
            Layout::Plain => item.into(),
            Layout::Quads => format!("{item}[{place}]"),
            _ => from_bits(dtype, &format!("extractBits({item}, {place} * {bits}u, {bits}u)")),
        }
    }

    pub fn load(self, dtype: DType, array: &str, index: &str) -> String {
        let [item, place] = self.locate(dtype, array, index);
        match self {
            Layout::Plain => format!("{array}[{index}]"),
            Layout::Atomic => self.part_of(dtype, &format!("atomicLoad(&{item})"), &place),
            _ => self.part_of(dtype, &item, &place),
        }
    }

    pub fn store(self, dtype: DType, array: &str, index: &str, value: &str) -> String {
        let ([item, place], bits) = (self.locate(dtype, array, index), 8 * dtype.bytes());
        match self {
            Layout::Atomic => format!(
                "atomicAnd(&{item}, ~({}u << ({place} * {bits}u))); atomicOr(&{item}, {} << ({place} * {bits}u));",
                (1 << bits) - 1,
                to_bits(dtype, value)
            ),
            _ if dtype.is_half() => {
                format!("{array}[{index}] = {};", cast(dtype, DType::F32, value))
            }
            _ => format!("{array}[{index}] = {value};"),
        }
    }
}

/// Declares a kernel's buffer at this position.
pub fn binding(
    position: usize,
    name: &str,
    dtype: DType,
    layout: Layout,
    is_written: bool,
) -> String {
    let (access, item) = (if is_written { "read_write" } else { "read" }, layout.item_type(dtype));
    format!("@group(0) @binding({}) var<storage, {access}> {name}: array<{item}>;\n", position + 1)
}

/// The position of the item that holds the element, and its place there, if that place is constant.
fn split(index: &Index, count: i64) -> Option<(Index, i64)> {
    let place = index.constant.rem_euclid(count);
    let start = index.clone() + -place;
    start.is_multiple_of(count).then(|| (start.divide_exactly(count), place))
}

impl Printer<'_> {
    /// Declares the buffers in the device's memory.
    pub(super) fn bind(&mut self, parameters: &[BufferId], body: &Stmt) {
        let mut are_side_by_side = BTreeSet::new();
        body.visit_accesses(&mut |access, is_write| {
            self.written.extend(is_write.then_some(access.buffer));
            if split(&access.index, QUAD).is_some_and(|(_, place)| place == QUAD - 1) {
                are_side_by_side.insert(access.buffer);
            }
        });
        for (position, id) in parameters.iter().enumerate() {
            let (dtype, is_written) = (self.program.buffer(*id).dtype, self.written.contains(id));
            let layout =
                match dtype.bytes() == WORD_BYTES && !is_written && are_side_by_side.contains(id) {
                    true => Layout::Quads,
                    false => Layout::exact(dtype, is_written),
                };
            self.globals += &binding(position, &self.buffer_name(*id), dtype, layout, is_written);
            self.layouts.insert(*id, layout);
        }
    }

    /// Declares the shared buffers. Narrow elements take a word each, if all then fit in `room` bytes.
    pub(super) fn share(&mut self, body: &Stmt, room: usize) {
        let mut shared = BTreeSet::new();
        body.visit(&mut |statement| match statement {
            Stmt::Allocate(id, _) if self.program.buffer(*id).memory == Memory::Shared => {
                _ = shared.insert(*id)
            }
            _ => {}
        });
        let bytes = |id: &BufferId, least: usize| {
            let buffer = self.program.buffer(*id);
            (buffer.elements as usize * buffer.dtype.bytes().max(least)).next_multiple_of(16)
        };
        let widens = shared.iter().map(|id| bytes(id, WORD_BYTES)).sum::<usize>() <= room;
        self.shared_bytes +=
            shared.iter().map(|id| bytes(id, if widens { WORD_BYTES } else { 1 })).sum::<usize>();
        for id in shared {
            let layout = if widens {
                Layout::Plain
            } else {
                Layout::exact(self.program.buffer(id).dtype, true)
            };
            self.layouts.insert(id, layout);
            self.globals += &format!("var<workgroup> {};\n", self.declaration(id));
        }
    }

    fn layout(&self, id: BufferId) -> Layout {
        self.layouts.get(&id).copied().unwrap_or(Layout::Plain)
    }

    pub(super) fn declaration(&self, id: BufferId) -> String {
        let (buffer, layout) = (self.program.buffer(id), self.layout(id));
        let items = (buffer.elements.max(1) as u64).div_ceil(layout.per_item(buffer.dtype) as u64);
        format!("{}: array<{}, {items}>", self.buffer_name(id), layout.item_type(buffer.dtype))
    }

    pub(super) fn may_stray(&self, access: &Access) -> bool {
        let Interval { low, high } = self.ranges.bounds(&access.index);
        low < 0 || high >= self.program.buffer(access.buffer).least_elements()
    }

    /// WGSL refuses a constant index outside its array, even in code that never runs.
    fn harmless_index(&self, access: &Access) -> Index {
        let last = (self.program.buffer(access.buffer).elements - 1).max(0);
        access
            .index
            .as_constant()
            .map_or_else(|| access.index.clone(), |it| it.clamp(0, last).into())
    }

    pub(super) fn load(&mut self, access: &Access) -> String {
        let (layout, array, dtype) =
            (self.layout(access.buffer), self.buffer_name(access.buffer), access.dtype);
        let index = self.harmless_index(access);
        match split(&index, layout.per_item(dtype)).filter(|_| layout != Layout::Atomic) {
            Some((item, place)) => {
                let item = format!("{array}[{}]", self.index(&item));
                let item = self.read(access, item, &layout.item_type(dtype));
                match layout {
                    Layout::Plain => item,
                    _ => self.named(layout.part_of(dtype, &item, &format!("{place}u"))),
                }
            }
            None => {
                let index = self.named_index(&index);
                self.read(access, layout.load(dtype, &array, &index), value_type(dtype))
            }
        }
    }

    fn read(&mut self, access: &Access, text: String, kind: &str) -> String {
        let guard = self.guard.clone().filter(|_| self.may_stray(access));
        let key = match self.program.buffer(access.buffer).memory {
            Memory::Shared => Some(format!("{text} if {guard:?} at {}", self.shared_version)),
            _ => (!self.written.contains(&access.buffer)).then(|| format!("{text} if {guard:?}")),
        };
        self.define(key, |name| match guard {
            Some(guard) => format!("var {name}: {kind}; if {guard} {{ {name} = {text}; }}"),
            None => format!("let {name} = {text};"),
        })
    }

    pub(super) fn store(&mut self, access: &Access, value: &Value) {
        let value = self.value(value);
        self.assign(access, &value);
    }

    pub(super) fn assign(&mut self, access: &Access, value: &str) {
        let (layout, index) = (self.layout(access.buffer), self.harmless_index(access));
        let index = if layout == Layout::Plain {
            self.index(&index).to_string()
        } else {
            self.named_index(&index)
        };
        self.line(layout.store(access.dtype, &self.buffer_name(access.buffer), &index, value));
        self.shared_version +=
            usize::from(self.program.buffer(access.buffer).memory == Memory::Shared);
    }
}
