//! The memory plan: activations share one arena.

use std::collections::BTreeMap;

use crate::{Network, Value, ValueId};

/// Every offset is a multiple of this: a cache line, and the widest vector.
const ALIGNMENT: usize = 64;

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

/// Places the activations, given the chosen alternative of each piece. The largest go first, each
/// into the lowest gap that is free for its whole life.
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
    let mut largest_first: Vec<(ValueId, Life)> = lives.into_iter().collect();
    largest_first.sort_by_key(|(_, life)| std::cmp::Reverse(life.bytes));

    let mut arena = Arena::default();
    let mut by_offset: Vec<(usize, Life)> = Vec::new();
    for (id, life) in largest_first {
        let mut offset = 0;
        let meets = |other: &Life| other.first <= life.last && life.first <= other.last;
        for (start, other) in by_offset.iter().filter(|(_, other)| meets(other)) {
            if offset + life.bytes <= *start {
                break;
            }
            offset = offset.max(start + other.bytes);
        }
        by_offset.insert(by_offset.partition_point(|(start, _)| *start < offset), (offset, life));
        arena.offsets.insert(id, offset);
        arena.bytes = arena.bytes.max(offset + life.bytes);
    }
    arena
}
