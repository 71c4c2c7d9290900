//! The memory plan: activations share one arena.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Callee, Control, Network, Value, ValueId};

/// Every offset is a multiple of this: a cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// Only this many slots are tried in turn, or a wide network would take quadratic time.
const SEARCHED_SLOTS: usize = 128;

/// Where the activations lie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arena {
    pub bytes: usize,
    /// The offset of each activation that the chosen calls use, a multiple of 64.
    pub offsets: BTreeMap<ValueId, usize>,
}

/// An activation's size, and the first and last calls that use it.
#[derive(Clone, Copy)]
struct Life {
    bytes: usize,
    first: usize,
    last: usize,
}

/// A part of the arena that holds one activation at a time.
struct Slot {
    offset: usize,
    bytes: usize,
    /// The last call of each life, by its first.
    lives: BTreeMap<usize, usize>,
}

impl Slot {
    fn end(&self) -> usize {
        self.lives.last_key_value().map_or(0, |(_, last)| *last)
    }

    fn is_free_for(&self, life: Life) -> bool {
        self.lives.range(..=life.last).next_back().is_none_or(|(_, last)| *last < life.first)
    }
}

/// Places the activations, given the chosen alternative of each piece. The largest go first, each
/// into the middle of the first slot that is free for its whole life. Threads take the parts of a
/// tensor in order, so centring makes a thread mostly write lines that it already holds.
pub fn plan_arena(network: &Network, choices: &[usize]) -> Arena {
    let mut lives = BTreeMap::new();
    for (time, call) in network.calls(choices).enumerate() {
        for id in &call.values {
            if let Value::Activation { bytes } = network.values[id.0] {
                let bytes = bytes.next_multiple_of(ALIGNMENT);
                lives.entry(*id).or_insert(Life { bytes, first: time, last: time }).last = time;
            }
        }
    }
    for (start, end) in loops(network, choices) {
        // What crosses the edge of a loop lasts through all of it, since each turn may use it again.
        for life in lives
            .values_mut()
            .filter(|it| it.first <= end && it.last >= start && (it.first < start || it.last > end))
        {
            (life.first, life.last) = (life.first.min(start), life.last.max(end));
        }
    }
    let mut largest_first: Vec<(ValueId, Life)> = lives.into_iter().collect();
    largest_first.sort_by_key(|(_, life)| std::cmp::Reverse(life.bytes));

    let mut arena = Arena::default();
    let mut slots: Vec<Slot> = Vec::new();
    // Each slot's last call and its position. After the searched slots, the first to end is tried.
    let mut ends = BTreeSet::<(usize, usize)>::new();
    for (id, life) in largest_first {
        let mut tried =
            (0..slots.len().min(SEARCHED_SLOTS)).chain(ends.first().map(|(_, slot)| *slot));
        let position = tried.find(|slot| slots[*slot].is_free_for(life)).unwrap_or_else(|| {
            slots.push(Slot { offset: arena.bytes, bytes: life.bytes, lives: BTreeMap::new() });
            arena.bytes += life.bytes;
            slots.len() - 1
        });
        let slot = &mut slots[position];
        ends.remove(&(slot.end(), position));
        slot.lives.insert(life.first, life.last);
        ends.insert((slot.end(), position));
        arena
            .offsets
            .insert(id, slot.offset + (slot.bytes - life.bytes) / 2 / ALIGNMENT * ALIGNMENT);
    }
    arena
}

/// The first and last call of each loop, inner ones first.
fn loops(network: &Network, choices: &[usize]) -> Vec<(usize, usize)> {
    let (mut labels, mut loops) = (BTreeMap::new(), Vec::new());
    for (time, call) in network.calls(choices).enumerate() {
        let Callee::Control(control) = call.callee else { continue };
        match network.controls[control] {
            Control::Label(label) => drop(labels.insert(label, time)),
            Control::JumpUnless { label, .. } => {
                loops.extend(labels.get(&label).map(|start| (*start, time)))
            }
            _ => {}
        }
    }
    loops
}
