//! A change to the names, all or nothing.
//!
//! A blob is durable before the journal names it, and is deleted only after the journal has let go of it. So a crash
//! leaves at worst a blob without a name, which a marker tells the next start to sweep away.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::error::is_disk_full;
use super::graph::{Graph, addressed_digest};
use super::journal::Change;
use super::{Entry, Record, Sealed, Store, StoreError, layout};
use crate::model::{Digest, Key, Platform};

/// Keeps other edits out until it is committed or dropped. Dropping it undoes it.
pub(crate) struct Edit<'a> {
    store: &'a Store,
    pub(super) graph: MutexGuard<'a, Graph>,
    /// What each touched name was at the start.
    earlier: HashMap<Key, Option<Arc<Entry>>>,
    blobs: Vec<Sealed>,
    markers: Vec<PathBuf>,
    skips_links: bool,
}

impl Store {
    pub(crate) fn edit(&self) -> Edit<'_> {
        Edit {
            store: self,
            graph: self.graph.lock(),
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

    /// Offers the bytes for a record of this edit. They are dropped if none needs them.
    pub(crate) fn supply(&mut self, blob: Sealed) {
        self.blobs.push(blob);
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
        for digest in entry.children.iter().filter_map(addressed_digest).chain([entry.digest]) {
            let Some(size) = self.graph.blob_size(digest) else { continue };
            for name in self.graph.addressed_names(digest).to_vec() {
                if self.graph.get(&name).is_none() {
                    self.set(&name, Some(Entry::new(Record::new(name.clone(), digest, size))));
                }
            }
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

    /// Notes that these platforms of an index have been brought too. None means all.
    pub(crate) fn add_platforms(&mut self, key: &Key, platforms: &BTreeSet<Platform>) {
        let has_all = platforms.is_empty()
            || (self.graph.get(key).is_some_and(|index| index.platforms.is_empty()) && self.graph.is_complete(key));
        self.update(key, |record| {
            if has_all {
                record.platforms.clear();
            } else {
                record.platforms.extend(platforms.iter().cloned());
            }
        });
    }

    /// Removes a name, and whatever under it is neither pinned nor needed by another.
    pub(super) fn remove(&mut self, key: &Key) {
        self.remove_sparing(key, |_| false);
    }

    pub(super) fn remove_sparing(&mut self, key: &Key, spared: impl Fn(&Key) -> bool) {
        let mut pending = vec![key.clone()];
        while let Some(key) = pending.pop() {
            let Some(removed) = self.set(&key, None) else { continue };
            let orphans = removed.children.iter().filter(|child| !self.graph.has_parent(child) && !spared(child));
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
        self.finish(false)
    }

    /// For names that must not be served again: they go even if the disk will not record it.
    pub(super) fn commit_regardless(self) -> Result<(), StoreError> {
        self.finish(true)
    }

    fn finish(mut self, regardless: bool) -> Result<(), StoreError> {
        self.remove_orphaned_derivations();
        let change = self.change();
        let store = self.store;
        let (_write, mut journal) = (store.gauges.time_write(), store.journal.lock());

        let released = self.earlier.values().flatten().map(|entry| entry.digest);
        for digest in released.filter(|digest| self.graph.blob_size(*digest).is_none()) {
            self.markers.push(store.mark_pending(digest));
        }
        let mut placed = Vec::new();
        let mut recorded = self.place_blobs(&mut placed);
        if recorded.is_ok() {
            self.changed_assets().filter_map(|(earlier, _)| earlier).for_each(|entry| store.unlink(entry));
            recorded = journal.append(&change);
        }
        // On a full disk the only way to make room for the line is to delete first.
        let delete_first = change.put.is_empty() && recorded.as_ref().is_err_and(is_disk_full);
        if recorded.is_err() && !regardless && !delete_first {
            self.changed_assets().filter_map(|(earlier, _)| earlier).for_each(|entry| store.link(entry));
            layout::remove_files(placed.into_iter().map(|digest| store.layout.blob(digest)));
            return Ok(recorded?);
        }

        self.publish();
        if delete_first {
            // If this fails too, the next start finds the blobs missing and drops their names.
            let _ = journal.append(&change);
            return Ok(());
        }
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
        let replaced = self.changed_assets().filter_map(|(earlier, _)| earlier?.name.with_suffix("", ".sigstore.json"));
        let signatures: Vec<Key> =
            replaced.filter(|key| !self.earlier.contains_key(key) && self.graph.get(key).is_some()).collect();
        for key in orphans.into_iter().chain(signatures) {
            self.set(&key, None);
        }
    }

    fn change(&self) -> Change {
        let mut change = Change::default();
        for (key, earlier) in &self.earlier {
            match self.graph.get(key) {
                Some(entry) => change.put.push(entry.to_record()),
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
                self.markers.push(self.store.mark_pending(blob.digest()));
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

    fn publish(&mut self) {
        let store = self.store;
        if !self.skips_links {
            self.changed_assets().filter_map(|(_, now)| now).for_each(|entry| store.link(entry));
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
        layout::remove_files(&self.markers);
    }
}
