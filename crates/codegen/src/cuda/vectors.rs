//! Vector loops. A GPU has no vector arithmetic, but it moves up to 16 aligned bytes at once.

use tune_ir::BinaryOp;
use tune_schedule::{Access, BufferId, Index, Loop, Memory, Program, Stmt, Value, Var};
use tune_target::Gpu;

use super::kernel::Printer;
use super::text::{self, storage_type};
use crate::simt::{Level, Text};

/// Each vector that is loaded ahead takes registers, so a choice among more, as in a long
/// concatenation, becomes a branch.
const MOST_LOADS_AHEAD: usize = 8;

/// The variable of a vector loop, and how many values it takes.
#[derive(Clone, Copy)]
struct Lanes {
    var: Var,
    count: i64,
    /// Whether they go unchanged from one vector to another.
    are_copied: bool,
}

impl Lanes {
    fn of(header: &Loop, program: &Program) -> Lanes {
        Lanes { var: header.var, count: program.extent(header.var), are_copied: false }
    }

    /// The index in lane 0, and how much each lane adds.
    fn first(self, index: &Index) -> Option<(Index, i64)> {
        let stride = index.stride(self.var)?;
        Some((index.clone() - &(Index::from(self.var) * stride), stride))
    }

    /// A condition without the variable that holds just when this one does, in any lane.
    fn uniform(self, condition: &Index) -> Option<Index> {
        let (first, stride) = self.first(condition)?;
        // The other terms move in steps of this size, so they cannot fall between the lanes.
        let step = first.common_factor().max(1);
        let last = first.constant + stride * (self.count - 1);
        let is_uniform = first.constant.div_euclid(step) == last.div_euclid(step);
        (is_uniform && !first.reads_data()).then_some(first)
    }

    /// Narrow lanes that are only copied travel as words. The compiler would give each a register of
    /// its own, and wait for the load in order to take it apart.
    fn vector_type(self, access: &Access) -> String {
        let bytes = self.count * access.dtype.bytes() as i64;
        match self.are_copied && access.dtype.bytes() < 4 && bytes >= Gpu::WORD_BYTES {
            true => format!("Vector<unsigned, {}>", bytes / Gpu::WORD_BYTES),
            false => format!("Vector<{}, {}>", storage_type(access.dtype), self.count),
        }
    }
}

/// A load that is done for all lanes at once, and when. `None` is always.
type Fetch<'a> = (&'a Access, Option<Text>);

impl Printer<'_> {
    /// Whether a buffer is read and written in vectors. Registers are not, unless they hold
    /// several elements each.
    pub(super) fn is_addressable(&self, id: BufferId) -> bool {
        let buffer = self.program.buffer(id);
        !matches!(buffer.memory, Memory::Local | Memory::Accumulator) || buffer.dtype.bytes() < 4
    }

    /// Prints the loop and returns true, unless its lanes can share nothing.
    pub(super) fn vector_loop(&mut self, header: &Loop, body: &Stmt) -> bool {
        let lanes = Lanes::of(header, self.program);
        let (conditions, store) = body.guards_and_store();
        let conditions: Option<Vec<Index>> =
            conditions.iter().map(|test| lanes.uniform(test)).collect();
        let (Stmt::Store(destination, value), Some(conditions), 2 | 4 | 8 | 16) =
            (store, conditions, lanes.count)
        else {
            return false;
        };
        self.when(self.all_hold(&conditions), |inside| {
            inside.vector_store(header, destination, value)
        });
        true
    }

    fn vector_store(&mut self, header: &Loop, destination: &Access, value: &Value) {
        let lanes = Lanes::of(header, self.program);
        let mut loads = 0;
        value.visit(&mut |part| loads += usize::from(matches!(part, Value::Load(_))));
        let copied = value.copied_load(&|test| self.uniform_test(lanes, test).is_some());
        let is_vector = |access| self.vector_start(lanes, access).is_some();
        let is_copy = copied.is_some_and(is_vector) && is_vector(destination);
        // Bytes that are padded with their zero point are branched on, to stay in words.
        let is_padded = destination.dtype.is_byte()
            && lanes.count >= Gpu::WORD_BYTES
            && is_vector(destination)
            && !is_copy
            && self.only_moves(lanes, value);
        let lanes = Lanes { are_copied: is_copy || is_padded, ..lanes };
        if let Value::Int(byte, _) = value
            && is_padded
            && let Some(place) = self.vector_at(lanes, destination, "")
        {
            let word = format!("{:#x}u", u32::from_ne_bytes([*byte as u8; 4]));
            let words = vec![word; (lanes.count / Gpu::WORD_BYTES) as usize];
            return self.line(format!("{place} = {{{{{}}}}};", words.join(", ")));
        }
        if let Value::Select(condition, then, otherwise) = value
            && (loads > MOST_LOADS_AHEAD || is_padded)
            && let Some(holds) = self.uniform_test(lanes, condition)
        {
            self.when(Some(holds), |inside| inside.vector_store(header, destination, then));
            return self
                .braced("else", |inside| inside.vector_store(header, destination, otherwise));
        }
        if let Some(copy) = copied.and_then(|_| self.asynchronous_copy(lanes, destination, value)) {
            return self.line(copy);
        }
        let store = Stmt::Store(destination.clone(), value.clone());
        let vectors = self.fetch_vectors(lanes, value);
        let place = self.vector_at(lanes, destination, "");
        let copied = vectors.iter().find(|(access, _)| Some(*access) == copied);
        if let (Some(place), Some((_, vector))) = (&place, copied) {
            return self.line(format!("{place} = {vector};"));
        }
        // The vector is already zero wherever the tests would choose zero.
        let plain = copied.map(|(access, _)| Value::Load(Access::clone(access)));
        let value = plain.as_ref().unwrap_or(value);
        let result = place.map(|place| (place, self.new_name("result")));
        if let Some((_, result)) = &result {
            self.line(format!("{} {result};", lanes.vector_type(destination)));
        }
        self.counted_loop(header, &store, |inside| {
            let lane = inside.index(&lanes.var.into());
            let lane_of = |vector: &str| Text::tight(format!("{vector}.lane[{lane}]"));
            let fetched =
                vectors.iter().map(|(access, vector)| (Access::clone(access), lane_of(vector)));
            inside.lanes = fetched.collect();
            match &result {
                Some((_, result)) => {
                    let value = inside.stored(value);
                    inside.line(format!("{} = {value};", lane_of(result)));
                }
                None => inside.store(destination, value),
            }
            inside.lanes.clear();
        });
        if let Some((place, result)) = result {
            self.line(format!("{place} = {result};"));
        }
    }

    /// Whether it only chooses among integers and whole vectors, alike in all lanes.
    fn only_moves(&self, lanes: Lanes, value: &Value) -> bool {
        match value {
            Value::Int(..) => true,
            Value::Load(access) => self.vector_start(lanes, access).is_some(),
            Value::Select(test, then, otherwise) => {
                self.uniform_test(lanes, test).is_some()
                    && [then, otherwise].iter().all(|it| self.only_moves(lanes, it))
            }
            _ => false,
        }
    }

    /// The statement that starts to copy `value`, which is one load or else zero, if it may finish later.
    fn asynchronous_copy(
        &self,
        lanes: Lanes,
        destination: &Access,
        value: &Value,
    ) -> Option<String> {
        let bytes = lanes.count as usize * destination.dtype.bytes();
        if self.program.buffer(destination.buffer).tiles_in_flight == 0
            || !matches!(bytes, 4 | 8 | 16)
        {
            return None;
        }
        let mut fetches = Vec::new();
        self.find_fetches(lanes, value, None, &mut fetches);
        let [(source, condition)] = &fetches[..] else { return None };
        let (to, from) =
            (self.vector_start(lanes, destination)?, self.vector_start(lanes, source)?);
        let exists = condition.clone().unwrap_or_else(|| Text::tight("true"));
        // An address that is not read still stays inside the tensor.
        let from = match condition {
            Some(it) => {
                it.choose(&from.prefixed("&"), &Text::tight(self.buffer_name(source.buffer)))
            }
            None => from.prefixed("&"),
        };
        Some(format!("start_copy<{bytes}>(&{to}, {from}, {exists});"))
    }

    /// The first lane's element, if the lanes' are neighbours and start at a multiple of their number.
    fn vector_start(&self, lanes: Lanes, access: &Access) -> Option<Text> {
        let (index, 1) = lanes.first(&access.index)? else { return None };
        (index.is_multiple_of(lanes.count) && self.is_addressable(access.buffer))
            .then(|| self.element(&Access { index, ..*access }))
    }

    fn vector_at(&self, lanes: Lanes, access: &Access, constness: &str) -> Option<String> {
        let first = self.vector_start(lanes, access)?;
        Some(format!("*({constness}{} *)&{first}", lanes.vector_type(access)))
    }

    /// Loads what `value` reads in whole vectors, and gives their names. One that is not needed is zero.
    fn fetch_vectors<'a>(&mut self, lanes: Lanes, value: &'a Value) -> Vec<(&'a Access, String)> {
        let (mut fetches, mut vectors) = (Vec::new(), Vec::new());
        self.find_fetches(lanes, value, None, &mut fetches);
        for (access, condition) in fetches {
            let Some(source) = self.vector_at(lanes, access, "const ") else { continue };
            let name = self.new_name(&self.program.buffer(access.buffer).name);
            let vector_type = lanes.vector_type(access);
            match condition {
                None => self.line(format!("const {vector_type} {name} = {source};")),
                Some(condition) => {
                    self.line(format!("{vector_type} {name} = {{}};"));
                    self.line(format!("if ({condition}) {name} = {source};"));
                }
            }
            vectors.push((access, name));
        }
        vectors
    }

    /// Finds the loads that every lane does, or none.
    fn find_fetches<'a>(
        &self,
        lanes: Lanes,
        value: &'a Value,
        when: Option<&Text>,
        found: &mut Vec<Fetch<'a>>,
    ) {
        match value {
            Value::Load(access) => match found.iter_mut().find(|(known, _)| *known == access) {
                None => found.push((access, when.cloned())),
                Some((_, earlier)) if earlier.as_ref() == when => {}
                Some((_, earlier)) => {
                    *earlier = earlier.as_ref().zip(when).map(|(a, b)| a.infix("||", Level::Or, b));
                }
            },
            Value::Select(condition, then, otherwise) => {
                self.find_fetches(lanes, condition, when, found);
                let Some(holds) = self.uniform_test(lanes, condition) else { return };
                for (branch, taken) in [(then, holds.clone()), (otherwise, holds.prefixed("!"))] {
                    let when = when.map_or(taken.clone(), |outer| outer.and(&taken));
                    self.find_fetches(lanes, branch, Some(&when), found);
                }
            }
            _ => value.children().for_each(|child| self.find_fetches(lanes, child, when, found)),
        }
    }

    fn uniform_test(&self, lanes: Lanes, condition: &Value) -> Option<Text> {
        match condition {
            Value::Test(test) => Some(self.test(&lanes.uniform(test)?)),
            Value::Not(a) => Some(self.uniform_test(lanes, a)?.prefixed("!")),
            Value::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                let (a, b) = (self.uniform_test(lanes, a)?, self.uniform_test(lanes, b)?);
                Some(text::binary(*op, tune_ir::DType::Bool, &a, &b))
            }
            _ => None,
        }
    }
}
