//! Which names are kept by a pin, or by a hold: their own, or that of a name above them.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;

use crate::model::Key;

/// What keeps a name from eviction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeper {
    Pin,
    /// A running command.
    Hold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shift {
    Gain,
    Loss,
}

impl Shift {
    /// Returns whether `count` has left zero, or reached it.
    pub(super) fn apply(self, count: &mut u32) -> bool {
        match self {
            Self::Gain => *count += 1,
            Self::Loss => *count = count.saturating_sub(1),
        }
        *count == u32::from(self == Self::Gain)
    }
}

/// For each kept name, stored or not, how many reasons it has: its own pin or holds, and each kept name that lists it.
#[derive(Default)]
pub(super) struct Cover(HashMap<Key, u32>);

impl Cover {
    pub(super) fn has(&self, name: &Key) -> bool {
        self.0.contains_key(name)
    }

    /// Returns whether that was the name's first reason, or its last.
    pub(super) fn shift(&mut self, name: Key, shift: Shift) -> bool {
        match (self.0.entry(name), shift) {
            (Slot::Vacant(_), Shift::Loss) => false,
            (Slot::Occupied(last), Shift::Loss) if *last.get() == 1 => {
                last.remove();
                true
            }
            (slot, _) => shift.apply(slot.or_default()),
        }
    }
}
