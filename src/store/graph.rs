//! The names as a graph, and the bytes that they add up to. No I/O.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::cover::{Cover, Keeper, Shift};
use super::lru::Lru;
use super::{Entry, Record};
use crate::model::survey::{Lookup, Node};
use crate::model::{Digest, Key, Kind, Outline, Storage};

/// Resident bytes for each, measured on stores of 50,000.
const ASSET_MEMORY: usize = 720;
const PART_MEMORY: usize = 460;
pub(crate) const LISTED_NAME_MEMORY: usize = 250;

#[derive(Default)]
pub(super) struct Graph {
    entries: HashMap<Key, Arc<Entry>>,
    /// How many entries list each name as a child, whether or not it is stored.
    parents: HashMap<Key, u32>,
    pins: Cover,
    holds: Cover,
    /// The listed children that are addressed by each digest.
    addressed_names: HashMap<Digest, Vec<Key>>,
    blobs: HashMap<Digest, BlobUse>,
    bytes: u64,
    derived: u64,
    pinned_bytes: u64,
    /// What a pin or a hold covers.
    kept_bytes: u64,
    /// The stored names that have no pin, no hold and no parent.
    pub(super) evictable: Lru,
}

#[derive(Default)]
struct BlobUse {
    size: u64,
    names: u32,
    pinned_names: u32,
    /// Counts a name twice if both a pin and a hold cover it.
    kept_names: u32,
    /// For an image's configuration. Every repository that lists the blob shares it.
    outline: Option<Arc<Outline>>,
}

impl Lookup for Graph {
    fn find(&self, name: &Key) -> Option<Node<'_>> {
        self.get(name).map(|entry| entry.as_node())
    }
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

    pub(super) fn blob_outline(&self, digest: Digest) -> Option<&Arc<Outline>> {
        self.blobs.get(&digest)?.outline.as_ref()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how much memory the store's tables take. An asset's name is larger than that of an image's part.
    pub(super) fn memory(&self) -> usize {
        let stored = self.entries.len();
        let listed = self.parents.len();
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

    pub(super) fn kept_bytes(&self) -> u64 {
        self.kept_bytes
    }

    /// Whether a running command relies on `key`, or on a name above it.
    pub(super) fn is_held(&self, key: &Key) -> bool {
        self.holds.has(key)
    }

    pub(super) fn shift_hold(&mut self, key: &Key, shift: Shift) {
        self.shift_cover(Keeper::Hold, vec![key.clone()], shift);
        self.requeue(key);
    }

    /// The stored entries among `keys` and under them, each once.
    pub(super) fn closure<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Vec<&Arc<Entry>> {
        let mut pending: Vec<&Arc<Entry>> = keys.into_iter().filter_map(|key| self.get(key)).collect();
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        while let Some(entry) = pending.pop() {
            if seen.insert(&entry.name) {
                pending.extend(entry.children.iter().filter_map(|child| self.get(child)));
                found.push(entry);
            }
        }
        found
    }

    /// Whether `target` is `from`, or is listed anywhere under it.
    pub(super) fn reaches(&self, from: &Key, target: &Key) -> bool {
        from == target || self.closure([from]).iter().any(|entry| entry.children.contains(target))
    }

    /// Sets or clears one name and nothing else. Returns what it was.
    pub(super) fn set(&mut self, key: &Key, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let earlier = match &entry {
            Some(entry) => {
                self.count_in(entry);
                entry.covered.store(self.pins.has(key), Ordering::Relaxed);
                self.entries.insert(entry.name.clone(), Arc::clone(entry))
            }
            None => self.entries.remove(key),
        };
        // Gains come before losses, so that what stays covered is not walked.
        for keeper in [Keeper::Pin, Keeper::Hold] {
            if self.cover(keeper).has(key) {
                for (entry, shift) in [(&entry, Shift::Gain), (&earlier, Shift::Loss)] {
                    let Some(entry) = entry else { continue };
                    self.count_kept(keeper, entry, shift);
                    self.shift_cover(keeper, entry.children.clone(), shift);
                }
            }
        }
        let was_pinned = earlier.as_ref().is_some_and(|earlier| earlier.pinned);
        let is_pinned = entry.as_ref().is_some_and(|entry| entry.pinned);
        match (was_pinned, is_pinned) {
            (false, true) => self.shift_cover(Keeper::Pin, vec![key.clone()], Shift::Gain),
            (true, false) => self.shift_cover(Keeper::Pin, vec![key.clone()], Shift::Loss),
            _ => {}
        }
        if let Some(earlier) = &earlier {
            self.count_out(earlier);
        }
        for changed in [earlier.clone(), entry].into_iter().flatten() {
            for child in &changed.children {
                self.requeue(child);
            }
        }
        self.requeue(key);
        earlier
    }

    fn requeue(&mut self, name: &Key) {
        let is_loose = !self.has_parent(name) && !self.is_held(name);
        let evictable = self.entries.get(name).filter(|entry| is_loose && !entry.pinned);
        self.evictable.set(name, evictable.map(|entry| entry.last_used()));
    }

    fn cover(&mut self, keeper: Keeper) -> &mut Cover {
        match keeper {
            Keeper::Pin => &mut self.pins,
            Keeper::Hold => &mut self.holds,
        }
    }

    /// Gives each of `pending` one reason more or less to be kept, and passes on any change to the names below it.
    fn shift_cover(&mut self, keeper: Keeper, mut pending: Vec<Key>, shift: Shift) {
        while let Some(name) = pending.pop() {
            let entry = self.entries.get(&name).cloned();
            if self.cover(keeper).shift(name, shift)
                && let Some(entry) = entry
            {
                if keeper == Keeper::Pin {
                    entry.covered.store(shift == Shift::Gain, Ordering::Relaxed);
                }
                self.count_kept(keeper, &entry, shift);
                pending.extend(entry.children.iter().cloned());
            }
        }
    }

    fn count_kept(&mut self, keeper: Keeper, entry: &Entry, shift: Shift) {
        let Some(blob) = self.blobs.get_mut(&entry.digest) else { return };
        let size = blob.size;
        let shifted = |total: u64| if shift == Shift::Gain { total + size } else { total.saturating_sub(size) };
        if shift.apply(&mut blob.kept_names) {
            self.kept_bytes = shifted(self.kept_bytes);
        }
        if keeper == Keeper::Pin && shift.apply(&mut blob.pinned_names) {
            self.pinned_bytes = shifted(self.pinned_bytes);
        }
    }

    fn count_in(&mut self, entry: &Entry) {
        self.derived += u64::from(entry.name.kind().is_derived());
        let blob = self.blobs.entry(entry.digest).or_insert_with(|| BlobUse { size: entry.size, ..BlobUse::default() });
        if entry.name.kind() == Kind::Blob && entry.outline.is_some() {
            blob.outline.clone_from(&entry.outline);
        }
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
