//! The quota. Room is promised before a file is written, and taken as its bytes arrive, by evicting the least recently
//! used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Edit, Entry, Store, StoreError, distinct_bytes};
use crate::model::{Key, Kind};

/// The room of staged files, and the names that work in progress keeps from eviction.
#[derive(Default)]
pub(super) struct Reservations {
    pub(super) promised: u64,
    /// The part of it that has been made free.
    pub(super) taken: u64,
    held: HashMap<Key, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Now,
    /// For work that may yet be refused, and should then have changed nothing. It evicts only when the volume itself is
    /// full, and [`Store::trim`] follows it.
    Deferred,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reclaimable {
    Retired,
    RetiredAndDerived,
}

/// Keeps a name, and all under it, from eviction until it is dropped.
pub(crate) struct Hold {
    store: Arc<Store>,
    key: Key,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut reservations = self.store.reservations.lock();
        if let Some(holders) = reservations.held.remove(&self.key).filter(|holders| *holders > 1) {
            reservations.held.insert(self.key.clone(), holders - 1);
        }
    }
}

impl Store {
    pub(crate) fn hold(self: &Arc<Self>, key: &Key) -> Hold {
        *self.reservations.lock().held.entry(key.clone()).or_default() += 1;
        Hold { store: Arc::clone(self), key: key.clone() }
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.evictions.load(Ordering::Relaxed)
    }

    /// Fails if `needed` more bytes could not be stored even by evicting all that may go.
    pub(crate) fn check_room(&self, needed: u64) -> Result<(), StoreError> {
        let pinned = self.graph.lock().pinned_bytes();
        self.fits(needed, pinned)
    }

    fn fits(&self, needed: u64, kept: u64) -> Result<(), StoreError> {
        if kept.saturating_add(needed) > self.limit {
            return Err(StoreError::OverQuota { needed, kept, limit: self.limit });
        }
        Ok(())
    }

    /// Promises `needed` bytes if evicting could make room for them, and evicts nothing yet.
    pub(super) fn promise(&self, needed: u64) -> Result<(), StoreError> {
        let free = self.free_on_volume()?;
        let (graph, partial) = (self.graph.lock(), self.partials.lock().bytes());
        let mut reservations = self.reservations.lock();
        let held = graph.closure(reservations.held.keys()).into_iter().filter(|entry| !entry.is_covered_by_pin());
        let kept = graph.pinned_bytes() + distinct_bytes(held);
        self.fits(needed, kept + reservations.promised)?;
        if needed.saturating_sub(free) > graph.bytes().saturating_sub(kept) + partial {
            return Err(StoreError::DiskFull { needed, free });
        }
        reservations.promised += needed;
        Ok(())
    }

    /// Frees `bytes` of what was promised.
    pub(super) fn take(&self, bytes: u64, eviction: Eviction) -> Result<(), StoreError> {
        let short_of_disk = bytes.saturating_sub(self.free_on_volume()?);
        self.evict(short_of_disk, (eviction == Eviction::Now).then_some(bytes))?;
        self.reservations.lock().taken += bytes;
        Ok(())
    }

    pub(super) fn release(&self, promised: u64, taken: u64) {
        let mut reservations = self.reservations.lock();
        reservations.promised -= promised;
        reservations.taken -= taken;
    }

    /// Some network file systems report no size at all.
    fn free_on_volume(&self) -> std::io::Result<u64> {
        self.layout.volume().map(|(size, free)| if size == 0 { u64::MAX } else { free })
    }

    /// Evicts down to the quota, as far as pins allow.
    pub(crate) fn trim(&self) -> Result<(), StoreError> {
        self.evict(0, Some(0))
    }

    /// Removes one pinned thing that gives way to a seed of `needed` bytes: a retired object, else a derived file.
    /// Returns `false` if there is none, or if the seed would not fit without all of them either.
    pub(crate) fn reclaim(&self, needed: u64, what: Reclaimable) -> Result<bool, StoreError> {
        let mut edit = self.edit();
        let held: HashSet<Key> = self.reservations.lock().held.keys().cloned().collect();
        let graph = &edit.graph;
        let (retired, current): (Vec<_>, Vec<_>) = graph
            .entries()
            .filter(|entry| entry.pinned)
            .partition(|entry| entry.is_retired() && !held.contains(&entry.name));
        let gives_way = |entry: &&Arc<Entry>| what == Reclaimable::RetiredAndDerived && entry.name.kind().is_derived();
        let (derived, kept): (Vec<_>, Vec<_>) =
            graph.closure(current.iter().map(|entry| &entry.name)).into_iter().partition(gives_way);
        if self.fits(needed, distinct_bytes(kept)).is_err() {
            return Ok(false);
        }
        let oldest = |entries: Vec<&Arc<Entry>>| entries.into_iter().min_by_key(|entry| entry.last_used()).cloned();
        let Some(victim) = oldest(retired).or_else(|| oldest(derived)) else { return Ok(false) };
        if victim.name.kind().is_derived() {
            let sources: Vec<Key> = current
                .iter()
                .filter(|entry| entry.children.contains(&victim.name))
                .map(|entry| entry.name.clone())
                .collect();
            for source in &sources {
                edit.update(source, |record| record.derived_size = Some(victim.size));
            }
            edit.remove(&victim.name);
        } else if edit.graph.has_parent(&victim.name) {
            edit.update(&victim.name, |record| record.set_pin(None));
        } else {
            edit.remove_sparing(&victim.name, |key| held.contains(key));
            tracing::info!("removed the retired {} to make room for a seed", victim.name);
        }
        edit.commit()?;
        self.evictions.fetch_add(1, Ordering::Relaxed);
        Ok(true)
    }

    /// Keeps at most `most` evictable objects of one kind, and evicts the least recently used of the rest.
    pub(crate) fn trim_kind(&self, kind: Kind, most: usize) -> Result<(), StoreError> {
        let mut edit = self.edit();
        if edit.graph.evictable.count(kind) <= most {
            return Ok(());
        }
        let loose =
            edit.graph.evictable.iter().filter(|(_, key)| key.kind() == kind).filter_map(|(_, key)| edit.get(key));
        let mut loose: Vec<_> = loose.map(|entry| (entry.last_used(), entry.name.clone())).collect();
        loose.sort_unstable();
        // A little more than the excess goes, so that the next few fills need no scan.
        loose.truncate(loose.len() - most + most / 20);
        for (_, key) in &loose {
            edit.remove(key);
        }
        edit.commit()?;
        self.evictions.fetch_add(loose.len() as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Frees at least `least` bytes, and enough for `incoming` more to fit the quota, as far as pins allow.
    ///
    /// Interrupted downloads go first. Then whole images go, never one's layer.
    fn evict(&self, least: u64, incoming: Option<u64>) -> Result<(), StoreError> {
        let (mut edit, mut partials) = (self.edit(), self.partials.lock());
        let used = edit.graph.bytes() + partials.bytes() + self.reservations.lock().taken;
        let excess = least.max(incoming.map_or(0, |incoming| (used + incoming).saturating_sub(self.limit)));
        let excess = excess.saturating_sub(partials.evict(&self.layout, excess));
        drop(partials);
        if excess == 0 {
            return Ok(());
        }
        let held: HashSet<Key> = self.reservations.lock().held.keys().cloned().collect();
        let (goal, mut evicted) = (edit.graph.bytes().saturating_sub(excess), 0);
        while edit.graph.bytes() > goal
            && let Some(victim) = least_recently_used(&mut edit, &held)
        {
            edit.remove_sparing(&victim, |key| held.contains(key));
            evicted += 1;
        }
        edit.commit()?;
        self.evictions.fetch_add(evicted, Ordering::Relaxed);
        Ok(())
    }
}

/// Hits do not reorder the queue, so a name at its front that has been used since moves back first.
fn least_recently_used(edit: &mut Edit<'_>, held: &HashSet<Key>) -> Option<Key> {
    loop {
        let (queued_at, key) = edit.graph.evictable.iter().find(|(_, key)| !held.contains(key))?.clone();
        let last_use = edit.graph.closure([&key]).iter().map(|entry| entry.last_used()).max()?;
        if last_use <= queued_at {
            return Some(key);
        }
        edit.graph.evictable.set(&key, Some(last_use));
    }
}
