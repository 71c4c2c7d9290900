//! A buffer of its own for each place of a plan.
//!
//! WebGPU lets a kernel write one part of a buffer only if it reads no other, and devices bind only a
//! limited range of one, from an aligned offset. Values that start at one offset are never alive
//! together, so they can still share.

use std::collections::BTreeMap;

use crate::library::{Action, Entry, Place, Plan};

/// Kernels load this many bytes at once.
const PADDING: usize = 16;

/// Whether it serves only to prepare, its region as in `library.h`, the entry that keeps it, and its
/// offset or position.
pub(super) type Key = [usize; 4];

pub(super) struct Slots {
    /// In order, each with its bytes.
    pub all: Vec<(Key, usize)>,
}

fn key(entry: usize, place: Place) -> Key {
    match place {
        Place::Arena(at) => [0, 1, 0, at],
        Place::Kept(at) => [0, 2, entry, at],
        Place::Setup(at) => [1, 3, 0, at],
        Place::Input(at) => [0, 4, 0, at],
        Place::Output(at) => [0, 5, 0, at],
        Place::Weights(_) | Place::Size(_) => unreachable!("{place:?} is not in a device's memory"),
    }
}

/// Every place that it uses, with how many bytes.
fn uses(entry: &Entry) -> Vec<(Place, usize)> {
    let (interface, calls) = (&entry.interface, entry.prepare.iter().chain(&entry.run));
    let mut all: Vec<_> = calls
        .flat_map(|call| call.buffers.iter().copied().zip(call.bytes.iter().copied()))
        .collect();
    all.extend(entry.uploads.iter().map(|it| (it.to, it.from.len())));
    all.extend(
        entry
            .constants
            .iter()
            .zip(&interface.constants)
            .map(|(place, port)| (*place, port.bytes())),
    );
    all.extend(
        interface.inputs.iter().enumerate().map(|(at, port)| (Place::Input(at), port.bytes())),
    );
    all.extend(
        interface.outputs.iter().enumerate().map(|(at, port)| (Place::Output(at), port.bytes())),
    );
    for action in entry.flow.iter().flat_map(|flow| &flow.actions) {
        match action {
            Action::Read { from, .. } => all.push((*from, size_of::<i32>())),
            Action::Copy { from, to, offset, bytes } => all.extend(
                [(*from, *bytes), (*to, *offset + *bytes)]
                    .map(|(place, end)| (place, end.bound().max(0) as usize)),
            ),
            _ => {}
        }
    }
    all
}

impl Slots {
    pub fn of(plan: &Plan) -> Slots {
        let mut all = BTreeMap::new();
        for (position, entry) in plan.entries.iter().enumerate() {
            for (place, bytes) in uses(entry) {
                let most = all.entry(key(position, place)).or_insert(PADDING);
                *most = bytes.next_multiple_of(PADDING).max(*most);
            }
        }
        Slots { all: all.into_iter().collect() }
    }

    pub fn number(&self, entry: usize, place: Place) -> usize {
        self.all.partition_point(|(other, _)| *other < key(entry, place))
    }

    pub fn first_setup(&self) -> usize {
        self.all.partition_point(|([is_setup, ..], _)| *is_setup == 0)
    }
}
