//! The names as a graph, and the bytes that they add up to. No I/O.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::lru::Lru;
use super::{Entry, Record, distinct_bytes};
use crate::model::{Digest, Key, Storage};

/// Resident bytes for each, measured on stores of 50,000.
const ASSET_MEMORY: usize = 720;
const PART_MEMORY: usize = 460;
pub(crate) const LISTED_NAME_MEMORY: usize = 250;

#[derive(Default)]
pub(super) struct Graph {
    entries: HashMap<Key, Arc<Entry>>,
    /// How many entries list each name as a child, whether or not it is stored.
    parents: HashMap<Key, u32>,
    /// How many of those entries a pin covers.
    covered_parents: HashMap<Key, u32>,
    /// The listed children that are addressed by each digest.
    addressed_names: HashMap<Digest, Vec<Key>>,
    blobs: HashMap<Digest, BlobUse>,
    bytes: u64,
    derived: u64,
    pinned_bytes: u64,
    /// The stored names that have no pin and no parent.
    pub(super) evictable: Lru,
}

struct BlobUse {
    size: u64,
    names: u32,
    covered_names: u32,
}

impl Graph {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    pub(super) fn has_parent(&self, key: &Key) -> bool {
        self.parents.contains_key(key)
    }

    pub(super) fn addressed_names(&self, digest: Digest) -> &[Key] {
        self.addressed_names.get(&digest).map_or(&[], Vec::as_slice)
    }

    pub(super) fn blob_size(&self, digest: Digest) -> Option<u64> {
        self.blobs.get(&digest).map(|blob| blob.size)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how much memory the store's tables take. An asset's name is larger than that of an image's part.
    pub(super) fn memory(&self) -> usize {
        let (stored, listed) = (self.entries.len(), self.parents.len());
        (stored * ASSET_MEMORY).max(stored * PART_MEMORY + listed * LISTED_NAME_MEMORY)
    }

    /// Has `record` use the copies of its names that the graph already holds.
    pub(super) fn share_names(&self, record: &mut Record) {
        record.children.shrink_to_fit();
        for name in record.children.iter_mut().chain([&mut record.name]) {
            let listed = || self.parents.get_key_value(name).map(|(known, _)| known);
            if let Some(known) = self.entries.get(name).map(|entry| &entry.name).or_else(listed) {
                *name = known.clone();
            }
        }
    }

    pub(super) fn object_count(&self) -> u64 {
        self.entries.len() as u64 - self.derived
    }

    pub(super) fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes
    }

    /// The stored entries among `keys` and under them, each once.
    pub(super) fn closure<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Vec<&Arc<Entry>> {
        let mut pending: Vec<&Arc<Entry>> = keys.into_iter().filter_map(|key| self.get(key)).collect();
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        while let Some(entry) = pending.pop() {
            if seen.insert(&entry.name) {
                pending.extend(entry.children.iter().filter_map(|child| self.get(child)));
                found.push(entry);
            }
        }
        found
    }

    /// The size of a name and all under it, without derived files.
    pub(super) fn total_size(&self, key: &Key) -> u64 {
        distinct_bytes(self.closure([key]).into_iter().filter(|part| !part.name.kind().is_derived()))
    }

    /// Whether all that is listed under `key` is stored, but for signatures, views and platforms that were left out.
    pub(super) fn is_complete(&self, key: &Key) -> bool {
        self.closure([key]).iter().all(|entry| {
            let needed = || entry.children.iter().filter(|child| !child.is_signature() && !child.kind().is_derived());
            let is_stored = |child| self.get(child).is_some();
            // The graph does not know which of an index's manifests are for the platforms that it was brought for.
            needed().all(is_stored) || (!entry.platforms.is_empty() && needed().any(is_stored))
        })
    }

    /// Whether `target` is `from`, or is listed anywhere under it.
    pub(super) fn reaches(&self, from: &Key, target: &Key) -> bool {
        from == target || self.closure([from]).iter().any(|entry| entry.children.contains(target))
    }

    /// Sets or clears one name and nothing else. Returns what it was.
    pub(super) fn set(&mut self, key: &Key, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let inherits_cover = self.covered_parents.contains_key(key);
        let earlier = match entry {
            Some(entry) => {
                self.count_in(&entry);
                let is_covered = entry.pinned || inherits_cover;
                entry.covered.store(is_covered, Ordering::Relaxed);
                if is_covered {
                    self.spread_cover(&entry, true);
                }
                self.entries.insert(entry.name.clone(), entry)
            }
            None => self.entries.remove(key),
        };
        if let Some(earlier) = &earlier {
            if earlier.pinned || inherits_cover {
                self.spread_cover(earlier, false);
            }
            self.count_out(earlier);
        }
        let now = self.entries.get(key).cloned();
        for name in earlier.iter().chain(&now).flat_map(|entry| &entry.children).chain([key]) {
            let entry = self.entries.get(name).filter(|entry| !entry.pinned && !self.parents.contains_key(name));
            self.evictable.set(name, entry.map(|entry| entry.last_used()));
        }
        earlier
    }

    /// Counts `entry` in or out of what pins cover, and with it each name below that has no other cover.
    fn spread_cover(&mut self, entry: &Arc<Entry>, covered: bool) {
        // Returns whether the count has left zero, or reached it.
        let step = |count: &mut u32| {
            *count = if covered { *count + 1 } else { count.saturating_sub(1) };
            *count == u32::from(covered)
        };
        let mut pending = vec![Arc::clone(entry)];
        while let Some(entry) = pending.pop() {
            if let Some(blob) = self.blobs.get_mut(&entry.digest)
                && step(&mut blob.covered_names)
            {
                self.pinned_bytes =
                    if covered { self.pinned_bytes + blob.size } else { self.pinned_bytes.saturating_sub(blob.size) };
            }
            for child in &entry.children {
                if !step(self.covered_parents.entry(child.clone()).or_default()) {
                    continue;
                }
                if !covered {
                    self.covered_parents.remove(child);
                }
                if let Some(child) = self.entries.get(child).filter(|child| !child.pinned) {
                    child.covered.store(covered, Ordering::Relaxed);
                    pending.push(Arc::clone(child));
                }
            }
        }
    }

    fn count_in(&mut self, entry: &Entry) {
        self.derived += u64::from(entry.name.kind().is_derived());
        let blob = self.blobs.entry(entry.digest).or_insert(BlobUse { size: entry.size, names: 0, covered_names: 0 });
        blob.names += 1;
        if blob.names == 1 {
            self.bytes += blob.size;
        }
        for child in &entry.children {
            let parents = self.parents.entry(child.clone()).or_default();
            *parents += 1;
            if let Some(digest) = addressed_digest(child).filter(|_| *parents == 1) {
                self.addressed_names.entry(digest).or_insert_with(|| Vec::with_capacity(1)).push(child.clone());
            }
        }
    }

    fn count_out(&mut self, entry: &Entry) {
        self.derived -= u64::from(entry.name.kind().is_derived());
        if let Slot::Occupied(mut blob) = self.blobs.entry(entry.digest) {
            blob.get_mut().names -= 1;
            if blob.get().names == 0 {
                self.bytes -= blob.remove().size;
            }
        }
        for child in &entry.children {
            let Slot::Occupied(mut parents) = self.parents.entry(child.clone()) else { continue };
            *parents.get_mut() -= 1;
            if *parents.get() > 0 {
                continue;
            }
            parents.remove();
            if let Some(Slot::Occupied(mut names)) =
                addressed_digest(child).map(|digest| self.addressed_names.entry(digest))
            {
                names.get_mut().retain(|name| name != child);
                if names.get().is_empty() {
                    names.remove();
                }
            }
        }
    }
}

pub(super) fn addressed_digest(key: &Key) -> Option<Digest> {
    key.digest().filter(|_| key.kind().policy().storage == Storage::Addressed)
}
