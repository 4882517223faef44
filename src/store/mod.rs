//! The data directory: blobs named by their SHA-256, and the names that point at them.
//!
//! Looking a name up and reusing an open blob never block. Everything else does, and belongs on a blocking thread.

mod blob;
mod edit;
mod error;
mod extents;
mod gauges;
mod graph;
mod journal;
mod layout;
mod lru;
mod missed;
mod names;
mod partial;
mod quota;
mod record;
mod recovery;
mod repair;
mod staging;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;

pub(crate) use blob::Blob;
pub(crate) use edit::Edit;
pub(crate) use error::StoreError;
pub(crate) use graph::LISTED_NAME_MEMORY;
pub(crate) use layout::{Layout, Lock};
pub(crate) use names::Removal;
pub(crate) use partial::Partial;
pub(crate) use quota::{Eviction, Hold, Reclaimable};
pub(crate) use record::{Entry, PinOwner, Record};
pub(crate) use recovery::HOW_TO_RECOVER;
pub(crate) use staging::{Sealed, Staged};

use crate::model::Key;

pub(crate) struct Store {
    layout: Layout,
    limit: u64,
    /// What readers see: the graph's entries, as of its last durable change.
    index: DashMap<Key, Arc<Entry>>,
    graph: Mutex<graph::Graph>,
    journal: Mutex<journal::Journal>,
    reservations: Mutex<quota::Reservations>,
    /// Entries used since the journal last recorded it.
    recently_used: Mutex<Vec<Key>>,
    /// The entries that keep their blob open, oldest first.
    open_blobs: Mutex<VecDeque<Weak<Entry>>>,
    missed: missed::Missed,
    gauges: gauges::Gauges,
    partials: Mutex<partial::Partials>,
    evictions: AtomicU64,
    damaged: AtomicU64,
    lost_at_start: Mutex<Vec<(Key, &'static str)>>,
    /// `Some` if names were lost, with the blobs that this left without one.
    nameless: Mutex<Option<Vec<crate::model::Digest>>>,
    _lock: Lock,
}

/// A name as people see it: with everything under it, such as a tag's layers.
pub(crate) struct Root {
    pub(crate) entry: Arc<Entry>,
    pub(crate) total_size: u64,
    pub(crate) complete: bool,
    /// By its own pin, or by that of something that it is part of.
    pub(crate) pinned: bool,
}

impl Store {
    pub(crate) fn directory(&self) -> &std::path::Path {
        self.layout.root()
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.index.get(key).map(|entry| Arc::clone(&entry))
    }

    /// Makes `entry` the last to be evicted.
    pub(crate) fn touch(&self, entry: &Entry) {
        if entry.mark_used() {
            self.recently_used.lock().push(entry.name.clone());
        }
    }

    pub(crate) fn entries(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        self.index.iter().filter(|entry| wanted(entry)).map(|entry| Arc::clone(&entry)).collect()
    }

    /// What `list` shows, sorted by name: every asset, every pinned name, and every name that has no parent.
    pub(crate) fn roots(&self) -> Vec<Root> {
        Self::roots_of(self.graph.lock())
    }

    /// `None` if a change to the store does not end in time.
    pub(crate) fn roots_within(&self, patience: std::time::Duration) -> Option<Vec<Root>> {
        self.graph.try_lock_for(patience).map(Self::roots_of)
    }

    fn roots_of(graph: parking_lot::MutexGuard<'_, graph::Graph>) -> Vec<Root> {
        let is_root = |key: &Key| key.kind().is_linked() || !graph.has_parent(key);
        let listed = graph.entries().filter(|entry| entry.pinned || is_root(&entry.name));
        let mut roots: Vec<Root> = listed
            .map(|entry| Root {
                entry: Arc::clone(entry),
                total_size: graph.total_size(&entry.name),
                complete: graph.is_complete(&entry.name),
                pinned: entry.is_covered_by_pin(),
            })
            .collect();
        drop(graph);
        roots.sort_by_cached_key(|root| root.entry.name.to_string());
        roots
    }

    /// The stored entries among `keys` and everything under them.
    pub(crate) fn closure<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Vec<Arc<Entry>> {
        self.graph.lock().closure(keys).into_iter().cloned().collect()
    }

    pub(crate) fn is_complete(&self, key: &Key) -> bool {
        self.graph.lock().is_complete(key)
    }

    pub(crate) fn total_size(&self, key: &Key) -> u64 {
        self.graph.lock().total_size(key)
    }

    /// Writes what is kept in memory between changes: the order of use, and offline misses.
    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        self.partials.lock().expire(&self.layout);
        self.edit().commit()?;
        self.save_missed()
    }

    /// The names that opening the store had to drop, each with what was wrong with its file. Tells them once.
    pub(crate) fn take_lost_at_start(&self) -> Vec<(Key, &'static str)> {
        std::mem::take(&mut self.lost_at_start.lock())
    }

    pub(crate) fn note_miss(&self, key: &Key) {
        self.missed.note(key);
    }

    /// Remembers a miss that has no name, such as an unknown schematic. `id` tells it from the others.
    pub(crate) fn note_nameless_miss(&self, id: crate::model::Digest, description: Option<&str>) {
        self.missed.describe(id, description);
    }

    /// The descriptions of those misses, except for schematics that have been stored since.
    pub(crate) fn nameless_misses(&self) -> Vec<String> {
        let known: HashSet<_> = self
            .entries(|entry| !entry.fingerprints.is_empty())
            .iter()
            .flat_map(|entry| entry.fingerprints.clone())
            .collect();
        self.missed
            .descriptions()
            .into_iter()
            .filter(|(id, _)| !known.contains(id))
            .map(|(_, description)| description)
            .collect()
    }

    /// Offline misses that are still missing, oldest first.
    pub(crate) fn missed(&self) -> Vec<Key> {
        self.missed.keys().into_iter().filter(|key| !self.index.contains_key(key)).collect()
    }

    pub(crate) fn save_missed(&self) -> Result<(), StoreError> {
        self.missed.save(&self.layout)
    }
}

fn distinct_bytes<'a>(entries: impl IntoIterator<Item = &'a Arc<Entry>>) -> u64 {
    let mut seen = HashSet::new();
    entries.into_iter().filter(|entry| seen.insert(entry.digest)).map(|entry| entry.size).sum()
}
