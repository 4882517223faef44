//! The names that eviction may take, in order of use.

use std::collections::{BTreeSet, HashMap};

use crate::model::{Key, Kind};

#[derive(Default)]
pub(super) struct Lru {
    order: BTreeSet<(u64, Key)>,
    times: HashMap<Key, u64>,
    counts: HashMap<Kind, usize>,
}

impl Lru {
    /// Queues `key` as last used at `time`, or takes it out.
    pub(super) fn set(&mut self, key: &Key, time: Option<u64>) {
        if let Some(earlier) = self.times.remove(key) {
            self.order.remove(&(earlier, key.clone()));
            *self.counts.entry(key.kind()).or_default() -= 1;
        }
        if let Some(time) = time {
            self.times.insert(key.clone(), time);
            self.order.insert((time, key.clone()));
            *self.counts.entry(key.kind()).or_default() += 1;
        }
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &(u64, Key)> {
        self.order.iter()
    }

    pub(super) fn count(&self, kind: Kind) -> usize {
        self.counts.get(&kind).copied().unwrap_or(0)
    }
}
