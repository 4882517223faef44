//! The quota. Room is promised before a file is written, and taken as its bytes arrive, by evicting the least recently
//! used.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::reservations::{Eviction, Reservations};
use super::{Edit, Entry, Store, StoreError};
use crate::model::{Key, Kind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reclaimable {
    Retired,
    RetiredAndDerived,
}

impl Store {
    pub(crate) fn evictions(&self) -> u64 {
        self.evictions.load(Ordering::Relaxed)
    }

    /// Fails if `needed` more bytes could not be stored even by evicting all that is not pinned.
    pub(crate) fn check_room(&self, needed: u64) -> Result<(), StoreError> {
        let free = self.free_on_volume()?;
        let graph = self.lock_graph();
        self.fits(needed, graph.pinned_bytes())?;
        let evictable = graph.bytes() - graph.pinned_bytes() + self.partials.lock().bytes();
        fits_volume(needed, free.saturating_add(self.reservations.lock().written), evictable)
    }

    /// Whether `needed` more bytes could be written without evicting anything from the volume.
    pub(crate) fn has_free_space(&self, needed: u64) -> bool {
        let Reservations { taken, written, .. } = *self.reservations.lock();
        self.free_on_volume().is_ok_and(|free| needed.saturating_add(taken - written) < free)
    }

    fn fits(&self, needed: u64, kept: u64) -> Result<(), StoreError> {
        if kept.saturating_add(needed) > self.limit {
            return Err(StoreError::OverQuota { needed, kept, limit: self.limit });
        }
        Ok(())
    }

    /// Promises `needed` bytes if evicting could make room for them and for all earlier promises. Evicts nothing yet.
    pub(super) fn promise(&self, needed: u64) -> Result<(), StoreError> {
        let graph = self.lock_graph();
        let evictable = graph.bytes() - graph.kept_bytes() + self.partials.lock().bytes();
        // Read before the volume is, so that a write in between counts twice and never not at all.
        let Reservations { promised, written, .. } = *self.reservations.lock();
        self.fits(needed, graph.kept_bytes() + promised)?;
        let unwritten = promised - written;
        let free = self.free_on_volume()?;
        fits_volume(needed, free.saturating_sub(unwritten), evictable.saturating_sub(unwritten.saturating_sub(free)))?;
        self.reservations.lock().promised += needed;
        Ok(())
    }

    /// Frees `bytes` of what was promised, beside what others have taken and not yet written.
    pub(super) fn take(&self, bytes: u64, eviction: Eviction) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let Reservations { taken, written, .. } = *self.reservations.lock();
        let short_of_disk = (bytes + taken - written).saturating_sub(self.free_on_volume()?);
        let excess = match eviction {
            Eviction::Now => short_of_disk.max(self.excess(&edit, bytes)),
            Eviction::Deferred => short_of_disk,
            Eviction::Never => 0,
        };
        let evicted = self.evict(&mut edit, excess);
        // Counted while the graph is locked, so that nobody else takes the same room.
        self.reservations.lock().taken += bytes;
        self.commit_evictions(edit, evicted).inspect_err(|_| self.reservations.lock().taken -= bytes)
    }

    pub(super) fn release(&self, own: Reservations) {
        let mut all = self.reservations.lock();
        all.promised -= own.promised;
        all.taken -= own.taken;
        all.written -= own.written;
    }

    /// Some network file systems report no size at all.
    fn free_on_volume(&self) -> std::io::Result<u64> {
        self.layout.volume().map(|(size, free)| if size == 0 { u64::MAX } else { free })
    }

    /// Evicts down to the quota, as far as pins allow.
    pub(crate) fn trim(&self) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let excess = self.excess(&edit, 0);
        let evicted = self.evict(&mut edit, excess);
        self.commit_evictions(edit, evicted)
    }

    /// Removes one pinned thing that gives way to a seed of `needed` bytes: a retired object, else a derived file.
    /// Returns `false` if there is none, or if the seed would not fit without all of them either.
    pub(crate) fn reclaim(&self, needed: u64, what: Reclaimable) -> Result<bool, StoreError> {
        let mut edit = self.edit();
        let graph = &edit.graph;
        let (retired, current): (Vec<_>, Vec<_>) = graph
            .entries()
            .filter(|entry| entry.pinned)
            .partition(|entry| entry.is_retired() && !graph.is_held(&entry.name));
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
            edit.remove(&victim.name);
            tracing::info!("removed the retired {} to make room for a seed", victim.name);
        }
        self.commit_evictions(edit, 1)?;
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
        self.commit_evictions(edit, loose.len() as u64)
    }

    /// By how much the store would be past its quota with `incoming` more bytes.
    fn excess(&self, edit: &Edit<'_>, incoming: u64) -> u64 {
        let used = edit.graph.bytes() + self.partials.lock().bytes() + self.reservations.lock().taken;
        (used + incoming).saturating_sub(self.limit)
    }

    /// Frees `excess` bytes, as far as pins and holds allow, and returns how many objects that took.
    ///
    /// Interrupted downloads go first. Then whole images go, never one's layer.
    fn evict(&self, edit: &mut Edit<'_>, excess: u64) -> u64 {
        let excess = excess.saturating_sub(self.partials.lock().evict(&self.layout, excess));
        let goal = edit.graph.bytes().saturating_sub(excess);
        let mut evicted = 0;
        while edit.graph.bytes() > goal
            && let Some(victim) = least_recently_used(edit)
        {
            edit.remove(&victim);
            evicted += 1;
        }
        evicted
    }

    fn commit_evictions(&self, edit: Edit<'_>, evicted: u64) -> Result<(), StoreError> {
        if evicted > 0 {
            edit.commit()?;
            self.evictions.fetch_add(evicted, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn fits_volume(needed: u64, free: u64, evictable: u64) -> Result<(), StoreError> {
    if needed.saturating_sub(free) > evictable {
        return Err(StoreError::DiskFull { needed, free });
    }
    Ok(())
}

fn distinct_bytes(entries: Vec<&Arc<Entry>>) -> u64 {
    let mut seen = HashSet::new();
    entries.into_iter().filter(|entry| seen.insert(entry.digest)).map(|entry| entry.size).sum()
}

/// Hits do not reorder the queue, so a name at its front that has been used since moves back first.
fn least_recently_used(edit: &mut Edit<'_>) -> Option<Key> {
    loop {
        let (queued_at, key) = edit.graph.evictable.iter().next()?.clone();
        let last_use = edit.graph.closure([&key]).iter().map(|entry| entry.last_used()).max()?;
        if last_use <= queued_at {
            return Some(key);
        }
        edit.graph.evictable.set(&key, Some(last_use));
    }
}
