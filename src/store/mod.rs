//! The data directory: blobs named by their SHA-256, and the names that point at them.
//!
//! Looking a name up and reusing an open blob never block. Everything else does, and belongs on a blocking thread.

mod blob;
mod cover;
mod edit;
mod error;
mod extents;
mod gauges;
mod graph;
mod hold;
mod interrupted;
mod journal;
mod layout;
mod lru;
mod missed;
mod misses;
mod names;
mod partial;
mod quota;
mod reading;
mod record;
mod recovery;
mod repair;
mod reservations;
mod staging;
#[cfg(test)]
mod tests;
mod tree;
mod use_order;
mod volume;

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;

pub(crate) use blob::Blob;
pub(crate) use edit::Edit;
pub(crate) use error::StoreError;
pub(crate) use graph::LISTED_NAME_MEMORY;
pub(crate) use hold::Hold;
pub(crate) use layout::{Layout, Lock};
pub(crate) use misses::Misses;
pub(crate) use names::{Fate, Removal};
pub(crate) use partial::Partial;
pub(crate) use quota::Reclaimable;
pub(crate) use record::{Entry, PinOwner, Record};
pub(crate) use recovery::HOW_TO_RECOVER;
pub(crate) use reservations::Eviction;
pub(crate) use staging::{Sealed, Staged};

use crate::model::{Digest, Key, Platform, Survey};
use crate::telemetry::Usage;

pub(crate) struct Store {
    layout: Layout,
    limit: u64,
    /// What readers see: the graph's entries, as of its last durable change.
    index: DashMap<Key, Arc<Entry>>,
    graph: Mutex<graph::Graph>,
    journal: Mutex<journal::Journal>,
    reservations: Mutex<reservations::Reservations>,
    /// The names of holds that were dropped, which the graph has yet to hear of.
    released: Mutex<Vec<Key>>,
    /// Entries used since the journal last recorded it.
    recently_used: Mutex<Vec<Key>>,
    /// The entries that keep their blob open, oldest first.
    open_blobs: Mutex<VecDeque<Weak<Entry>>>,
    missed: Mutex<missed::Missed>,
    gauges: gauges::Gauges,
    partials: Mutex<interrupted::Partials>,
    /// Counts the changes to the names.
    revision: AtomicU64,
    evictions: AtomicU64,
    damaged: AtomicU64,
    lost_at_start: Mutex<Vec<(Key, &'static str)>>,
    /// `Some` if names were lost, with the blobs that this left without one.
    nameless: Mutex<Option<Vec<Digest>>>,
    _lock: Lock,
}

/// A name as people see it: with everything under it, such as a tag's layers.
pub(crate) struct Root {
    pub(crate) entry: Arc<Entry>,
    pub(crate) total_size: u64,
    /// Those that it is whole for.
    pub(crate) platforms: BTreeSet<Platform>,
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

    /// It differs once any name has changed.
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Relaxed)
    }

    /// Never waits for the disk.
    pub(crate) fn usage(&self) -> Usage {
        if let Some(graph) = self.graph.try_lock() {
            self.gauges.note(&graph);
        }
        if let Some(partials) = self.partials.try_lock() {
            self.gauges.note_partials(partials.bytes());
        }
        let noted = self.gauges.read();
        Usage {
            bytes: noted.bytes + self.reservations.lock().taken + noted.partial_bytes,
            limit_bytes: self.limit,
            evictions: self.evictions.load(Ordering::Relaxed),
            damaged: self.damaged.load(Ordering::Relaxed),
            ..noted
        }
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
            .map(|entry| {
                let survey = Survey::of(&entry.name, &*graph);
                Root {
                    entry: Arc::clone(entry),
                    total_size: survey.total_size(),
                    platforms: survey.whole_platforms(),
                    complete: survey.is_complete(),
                    pinned: entry.is_covered_by_pin(),
                }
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

    /// What is and is not stored of `key`. It counts as no use.
    pub(crate) fn survey(&self, key: &Key) -> Survey {
        Survey::of(key, &*self.graph.lock())
    }

    /// Writes what is kept in memory between changes: the order of use, and offline misses.
    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        self.partials.lock().expire(&self.layout);
        self.edit().commit()?;
        self.save_misses()
    }

    /// The names that opening the store had to drop, each with what was wrong with its file. Tells them once.
    pub(crate) fn take_lost_at_start(&self) -> Vec<(Key, &'static str)> {
        std::mem::take(&mut self.lost_at_start.lock())
    }
}
