//! The quota: reserving room before it is written, and evicting the least recently used to find it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Edit, Entry, Store, StoreError, distinct_bytes};
use crate::model::{Key, Kind};

/// Bytes promised to staged files, and names that work in progress keeps from eviction.
#[derive(Default)]
pub(super) struct Reservations {
    pub(super) reserved: u64,
    held: HashMap<Key, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Now,
    /// For work that may yet be refused, and must then have changed nothing. [`Store::trim`] follows it.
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

    /// Nothing is evicted unless that makes enough room.
    pub(super) fn reserve(&self, needed: u64, eviction: Eviction) -> Result<(), StoreError> {
        let (volume, free) = self.layout.volume()?;
        // Some network file systems report no size at all.
        let short_of_disk = if volume == 0 { 0 } else { needed.saturating_sub(free) };
        let mut edit = self.edit();
        let reserved = self.reservations.lock().reserved;
        let over_quota = (edit.graph.bytes() + reserved).saturating_add(needed).saturating_sub(self.limit);
        let mut evicted = 0;
        if over_quota > 0 || short_of_disk > 0 {
            let kept = distinct_bytes(edit.graph.closure(&self.unevictable(&edit)));
            self.fits(needed, kept + reserved)?;
            let may_go = if eviction == Eviction::Now { edit.graph.bytes() - kept } else { 0 };
            if short_of_disk > may_go {
                return Err(StoreError::DiskFull { needed, free });
            }
            if eviction == Eviction::Now {
                evicted = self.evict(&mut edit, over_quota.max(short_of_disk));
            }
        }
        self.reservations.lock().reserved += needed;
        if evicted > 0 {
            edit.commit().inspect_err(|_| self.release(needed))?;
            self.evictions.fetch_add(evicted, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn release(&self, bytes: u64) {
        self.reservations.lock().reserved -= bytes;
    }

    /// Evicts down to the quota, as far as pins allow.
    pub(crate) fn trim(&self) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let over_quota = (edit.graph.bytes() + self.reservations.lock().reserved).saturating_sub(self.limit);
        if over_quota > 0 {
            let evicted = self.evict(&mut edit, over_quota);
            edit.commit()?;
            self.evictions.fetch_add(evicted, Ordering::Relaxed);
        }
        Ok(())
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
        let is_loose = |key: &Key| key.kind() == kind && !edit.graph.has_parent(key);
        let loose = edit.graph.entries().filter(|entry| !entry.pinned && is_loose(&entry.name));
        let mut loose: Vec<_> = loose.map(|entry| (entry.last_used(), entry.name.clone())).collect();
        let Some(excess) = loose.len().checked_sub(most).filter(|excess| *excess > 0) else { return Ok(()) };
        loose.sort_unstable();
        for (_, key) in &loose[..excess] {
            edit.remove(key);
        }
        edit.commit()?;
        self.evictions.fetch_add(excess as u64, Ordering::Relaxed);
        Ok(())
    }

    fn unevictable(&self, edit: &Edit<'_>) -> HashSet<Key> {
        let held: Vec<Key> = self.reservations.lock().held.keys().cloned().collect();
        edit.graph.pinned().cloned().chain(held).collect()
    }

    /// Removes whole images, never one's layer, until `bytes` are free. Returns how many it removed.
    fn evict(&self, edit: &mut Edit<'_>, bytes: u64) -> u64 {
        let unevictable = self.unevictable(edit);
        let graph = &edit.graph;
        let roots =
            graph.entries().filter(|entry| !graph.has_parent(&entry.name) && !unevictable.contains(&entry.name));
        let last_use = |key: &Key| graph.closure([key]).iter().map(|entry| entry.last_used()).max();
        let mut victims: Vec<_> = roots.map(|entry| (last_use(&entry.name), entry.name.clone())).collect();
        victims.sort_unstable();

        let goal = graph.bytes().saturating_sub(bytes);
        let mut evicted = 0;
        for (_, victim) in victims {
            if edit.graph.bytes() <= goal {
                break;
            }
            edit.remove_sparing(&victim, |key| unevictable.contains(key));
            evicted += 1;
        }
        evicted
    }
}
