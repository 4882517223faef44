//! A change to the names, all or nothing.
//!
//! A blob is durable before the journal names it, and is deleted only after the journal has let go of it. So a crash
//! leaves at worst a blob without a name, which a marker tells the next start to sweep away.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::error::is_disk_full;
use super::graph::{Graph, addressed_digest};
use super::journal::Change;
use super::{Entry, PinOwner, Record, Sealed, Store, StoreError, layout};
use crate::model::{Digest, Key, Platforms, Survey};

/// Keeps other edits out until it is committed or dropped. Dropping it undoes it.
pub(crate) struct Edit<'a> {
    store: &'a Store,
    pub(super) graph: MutexGuard<'a, Graph>,
    /// What each touched name was at the start.
    earlier: HashMap<Key, Option<Arc<Entry>>>,
    blobs: Vec<Sealed>,
    /// The blobs that have a marker in `staging/`.
    markers: Vec<Digest>,
    skips_links: bool,
}

/// What becomes of an edit that the journal does not take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfUnrecorded {
    Undo,
    GoOn,
}

impl Store {
    pub(crate) fn edit(&self) -> Edit<'_> {
        Edit {
            store: self,
            graph: self.lock_graph(),
            earlier: HashMap::new(),
            blobs: Vec::new(),
            markers: Vec::new(),
            skips_links: false,
        }
    }
}

impl Edit<'_> {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.graph.get(key).cloned()
    }

    /// The size of a blob that some name already has.
    pub(crate) fn blob_size(&self, digest: Digest) -> Option<u64> {
        self.graph.blob_size(digest)
    }

    /// Judges `key` as this edit would leave it.
    pub(crate) fn survey(&self, key: &Key) -> Survey {
        Survey::of(key, &*self.graph)
    }

    /// Offers the bytes for the records of this edit. Those that none needs are dropped.
    pub(crate) fn supply(&mut self, blobs: impl IntoIterator<Item = Sealed>) {
        self.blobs.extend(blobs);
    }

    /// Sets a name, whose blob must be stored or supplied.
    pub(crate) fn put(&mut self, mut record: Record) {
        // A cycle would have no root to list, evict or remove it by.
        record.children.retain(|child| !self.graph.reaches(child, &record.name));
        self.graph.share_names(&mut record);
        let entry = Entry::new(record);
        if let Some(earlier) = self.graph.get(&entry.name).filter(|earlier| earlier.digest == entry.digest) {
            entry.inherit(earlier);
        }
        self.set(&entry.name, Some(Arc::clone(&entry)));
        // A child that is addressed by digest exists as soon as any name has that blob.
        let same_blob = self.graph.addressed_names(entry.digest).to_vec();
        for name in entry.children.iter().chain(&same_blob) {
            let Some(digest) = addressed_digest(name).filter(|_| self.graph.get(name).is_none()) else { continue };
            let Some(size) = self.graph.blob_size(digest) else { continue };
            let mut record = Record::new(name.clone(), digest, size);
            record.outline = self.graph.blob_outline(digest).cloned();
            self.set(name, Some(Entry::new(record)));
        }
    }

    /// Leaves `image/` alone, because the files being stored are there. [`Store::replace_untracked`] links them.
    pub(crate) fn skip_links(&mut self) {
        self.skips_links = true;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.earlier.is_empty()
    }

    /// Changes a stored record. Returns whether there is one.
    pub(crate) fn update(&mut self, key: &Key, change: impl FnOnce(&mut Record)) -> bool {
        let Some(earlier) = self.graph.get(key).map(|entry| entry.to_record()) else { return false };
        let mut record = earlier.clone();
        change(&mut record);
        if record != earlier {
            self.put(record);
        }
        true
    }

    /// Pins `key`, and notes that its image was brought for those of `platforms` that it has.
    pub(crate) fn pin(&mut self, key: &Key, survey: &Survey, platforms: &Platforms, owner: PinOwner) {
        if let Some(index) = survey.index() {
            let brought = survey.offered().iter().filter(|offered| platforms.includes(offered));
            self.update(index, |record| record.platforms.extend(brought.cloned()));
        }
        self.update(key, |record| record.set_pin(Some(owner)));
    }

    /// Takes back what this edit did to `key`, with the new names that only its new bytes listed.
    pub(crate) fn take_back(&mut self, key: &Key) {
        let Some(earlier) = self.earlier.get(key).cloned() else { return };
        let Some(unwanted) = self.graph.set(key, earlier) else { return };
        self.earlier.remove(key);
        for child in &unwanted.children {
            let is_new = matches!(self.earlier.get(child), Some(None));
            if is_new && !self.graph.has_parent(child) && !child.kind().is_linked() {
                self.remove(child);
            }
        }
    }

    /// Removes a name, and whatever under it is not pinned, held or needed by another.
    pub(super) fn remove(&mut self, key: &Key) {
        self.remove_sparing(key, |_| false);
    }

    pub(super) fn remove_sparing(&mut self, key: &Key, spared: impl Fn(&Key) -> bool) {
        let mut pending = vec![key.clone()];
        while let Some(key) = pending.pop() {
            let Some(removed) = self.set(&key, None) else { continue };
            let is_needed = |child| self.graph.has_parent(child) || self.graph.is_held(child) || spared(child);
            let orphans = removed.children.iter().filter(|child| !is_needed(child));
            pending.extend(orphans.filter(|child| self.graph.get(child).is_some_and(|entry| !entry.pinned)).cloned());
        }
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.graph.pinned_bytes()
    }

    pub(super) fn set(&mut self, key: &Key, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let earlier = self.graph.set(key, entry);
        self.earlier.entry(key.clone()).or_insert_with(|| earlier.clone());
        earlier
    }

    pub(crate) fn commit(self) -> Result<(), StoreError> {
        self.finish(IfUnrecorded::Undo)
    }

    /// For a change that must take effect even if the disk will not record it, such as dropping a damaged blob.
    pub(crate) fn commit_regardless(self) -> Result<(), StoreError> {
        self.finish(IfUnrecorded::GoOn)
    }

    fn finish(mut self, if_unrecorded: IfUnrecorded) -> Result<(), StoreError> {
        self.remove_orphaned_derivations();
        let store = self.store;
        let _timed = store.gauges.time_write();
        let mut journal = store.journal.lock();

        let released = self.earlier.values().flatten().map(|entry| entry.digest);
        for digest in released.filter(|digest| self.graph.blob_size(*digest).is_none()) {
            store.mark_pending(digest);
            self.markers.push(digest);
        }
        let mut placed = Vec::new();
        let mut recorded = self.place_blobs(&mut placed);
        let change = self.change();
        if recorded.is_ok() {
            for entry in self.replaced_assets() {
                store.unlink(entry);
            }
            recorded = journal.append(&change);
        }
        // On a full disk the only way to make room for the line is to delete first.
        if change.put.is_empty() && recorded.as_ref().is_err_and(is_disk_full) {
            let removal = Change { put: Vec::new(), remove: change.remove, used: change.used };
            self.publish();
            // If this fails too, the next start finds the blobs missing and drops their names.
            let _ = journal.append(&removal);
            return Ok(());
        }
        drop(change);
        if recorded.is_err() && if_unrecorded == IfUnrecorded::Undo {
            for entry in self.replaced_assets() {
                store.link(entry);
            }
            layout::remove_files(placed.into_iter().map(|digest| store.layout.blob(digest)));
            return Ok(recorded?);
        }

        self.publish();
        if journal.needs_rewrite(self.graph.entries().len() as u64)
            && let Err(error) = journal.rewrite(&store.layout, || self.graph.entries().map(|entry| entry.to_record()))
        {
            tracing::warn!("cannot rewrite names.log: {error}");
        }
        Ok(recorded?)
    }

    fn remove_orphaned_derivations(&mut self) {
        let former_children = self.earlier.values().flatten().flat_map(|entry| &entry.children);
        let views = former_children.chain(self.earlier.keys()).filter(|key| key.kind().is_derived());
        let orphans: Vec<Key> = views.filter(|view| !self.graph.has_parent(view)).cloned().collect();
        // A signature is of one build, so it goes with that build unless this edit brings its own.
        let replaced = self.replaced_assets().filter_map(|earlier| earlier.name.with_suffix("", ".sigstore.json"));
        let signatures: Vec<Key> =
            replaced.filter(|key| !self.earlier.contains_key(key) && self.graph.get(key).is_some()).collect();
        for key in orphans.into_iter().chain(signatures) {
            self.set(&key, None);
        }
    }

    fn change(&self) -> Change<&Record> {
        let mut change = Change { put: Vec::new(), remove: Vec::new(), used: Vec::new() };
        for (key, earlier) in &self.earlier {
            match self.graph.get(key) {
                Some(entry) => change.put.push(&entry.record),
                None if earlier.is_some() => change.remove.push(key.clone()),
                None => {}
            }
        }
        let used = std::mem::take(&mut *self.store.recently_used.lock());
        change.used =
            used.into_iter().filter_map(|key| self.graph.get(&key).map(|entry| (key, entry.take_use()))).collect();
        change
    }

    /// Moves the supplied blobs that are needed into place, and notes them in `placed`.
    fn place_blobs(&mut self, placed: &mut Vec<Digest>) -> io::Result<()> {
        let layout = &self.store.layout;
        for blob in &self.blobs {
            let path = layout.blob(blob.digest());
            let present = std::fs::metadata(&path).is_ok_and(|metadata| metadata.len() == blob.size());
            if !present && self.graph.blob_size(blob.digest()).is_some() {
                layout.create_directory(&layout.blobs())?;
                self.store.mark_pending(blob.digest());
                self.markers.push(blob.digest());
                fs_err::rename(blob.path(), path)?;
                placed.push(blob.digest());
            }
        }
        if placed.is_empty() { Ok(()) } else { layout::sync_directory(&layout.blobs()) }
    }

    /// Each asset whose bytes this edit changes, as it was and as it is.
    fn changed_assets(&self) -> impl Iterator<Item = (Option<&Arc<Entry>>, Option<&Arc<Entry>>)> {
        let assets = self.earlier.iter().filter(|(key, _)| key.kind().is_linked());
        let both = assets.map(|(key, earlier)| (earlier.as_ref(), self.graph.get(key)));
        both.filter(|(earlier, now)| earlier.map(|entry| entry.digest) != now.map(|entry| entry.digest))
    }

    fn replaced_assets(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.changed_assets().filter_map(|(earlier, _)| earlier)
    }

    fn publish(&mut self) {
        let store = self.store;
        store.revision.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if !self.skips_links {
            for entry in self.changed_assets().filter_map(|(_, now)| now) {
                store.link(entry);
            }
        }
        let mut released = HashSet::new();
        for (key, earlier) in self.earlier.drain() {
            match self.graph.get(&key) {
                Some(entry) => drop(store.index.insert(key, Arc::clone(entry))),
                None => drop(store.index.remove(&key)),
            }
            released.extend(earlier.map(|entry| entry.digest));
        }
        for digest in released.into_iter().filter(|digest| self.graph.blob_size(*digest).is_none()) {
            let _ = std::fs::remove_file(store.layout.blob(digest));
        }
        // Their bytes now count as stored, and must stop counting as reserved before anyone else looks.
        self.blobs.clear();
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        for (key, earlier) in self.earlier.drain() {
            self.graph.set(&key, earlier);
        }
        self.store.gauges.note(&self.graph);
        layout::remove_files(self.markers.iter().map(|digest| self.store.layout.marker(*digest)));
    }
}
