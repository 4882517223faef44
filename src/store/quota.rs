//! The quota. Room is promised before a file is written, and taken as its bytes arrive, by evicting the least recently
//! used.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::reservations::{Eviction, Reservations};
use super::volume::Volume;
use super::{Edit, Entry, Store, StoreError};
use crate::model::{Key, Kind};

/// A download of unknown length evicts only until it has reached this part of the store.
const UNKNOWN_LENGTH_SHARE: u64 = 4;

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
        let volume = Volume::of(&self.layout)?;
        let graph = self.lock_graph();
        self.fits(needed, graph.pinned_bytes())?;
        let evictable = graph.bytes() - graph.pinned_bytes() + self.partials.lock().bytes();
        volume.check(needed, 0, evictable + self.reservations.lock().written)
    }

    /// Fails if `needed` bytes could not be promised at this moment.
    pub(crate) fn check_room_now(&self, needed: u64) -> Result<(), StoreError> {
        let graph = self.lock_graph();
        self.check_beside_promises(needed, graph.bytes(), graph.kept_bytes())
    }

    /// Whether `needed` more bytes could be written without evicting anything from the volume.
    pub(crate) fn has_free_space(&self, needed: u64) -> bool {
        let unwritten = self.reservations.lock().unwritten();
        Volume::of(&self.layout).is_ok_and(|volume| volume.shortfall(needed.saturating_add(unwritten)) == 0)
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
        self.check_beside_promises(needed, graph.bytes(), graph.kept_bytes())?;
        self.reservations.lock().promised += needed;
        Ok(())
    }

    /// Fails unless `needed` bytes and all that is promised fit the quota and the volume, once only `kept` of the
    /// `stored` bytes are left. The caller has locked the graph.
    fn check_beside_promises(&self, needed: u64, stored: u64, kept: u64) -> Result<(), StoreError> {
        let removable = stored - kept + self.partials.lock().bytes();
        // Read before the volume is, so that a write in between counts twice and never not at all.
        let running = *self.reservations.lock();
        self.fits(needed, kept + running.promised)?;
        Volume::of(&self.layout)?.check(needed, running.unwritten(), removable)
    }

    /// Fails if the download of `name`, whose length was not known, would have to evict in order to grow by `more` to
    /// `length`, and is already large. It may never fit, and would empty the store to find that out.
    ///
    /// The bound is on its length, so that asking again evicts no more. A seed holds its names, and has no bound, so
    /// it evicts only once it is whole.
    pub(super) fn check_growth(&self, name: &Key, length: u64, more: u64) -> Result<Eviction, StoreError> {
        let graph = self.lock_graph();
        if graph.is_held(name) {
            return Ok(Eviction::Deferred);
        }
        let stored = graph.bytes() + self.partials.lock().bytes();
        let running = *self.reservations.lock();
        let volume = Volume::of(&self.layout)?;
        let capacity = self.limit.min(volume.free.saturating_add(stored + running.written));
        let most = capacity / UNKNOWN_LENGTH_SHARE;
        if length <= most {
            return Ok(Eviction::Now);
        }
        let fits_quota = self.fits(more, stored + running.promised).is_ok();
        let fits_volume = volume.shortfall(more + running.unwritten()) == 0;
        if fits_quota && fits_volume { Ok(Eviction::Now) } else { Err(StoreError::Outgrown { most }) }
    }

    /// Frees `bytes` of what was promised, beside what others have taken and not yet written.
    pub(super) fn take(&self, bytes: u64, eviction: Eviction) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let Reservations { taken, written, .. } = *self.reservations.lock();
        let short_of_disk = Volume::of(&self.layout)?.shortfall(bytes + taken - written);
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
        let (derived, mut kept): (Vec<_>, Vec<_>) =
            graph.closure(current.iter().map(|entry| &entry.name)).into_iter().partition(gives_way);
        kept.extend(graph.entries().filter(|entry| graph.is_held(&entry.name) && !gives_way(entry)));
        match self.check_beside_promises(needed, graph.bytes(), distinct_bytes(kept)) {
            Ok(()) => {}
            Err(StoreError::OverQuota { .. } | StoreError::DiskFull { .. }) => return Ok(false),
            Err(error) => return Err(error),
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
