//! Opening a data directory, whatever state the last process left it in. Nothing is hashed.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::error::is_disk_full;
use super::journal::Journal;
use super::ledger::Ledger;
use super::missed::Missed;
use super::{Entry, Layout, Lock, Store, StoreError};
use crate::model::Digest;

const LARGEST_DEFAULT_LIMIT: u64 = 50 << 30;

impl Store {
    /// `limit` defaults to half the volume.
    pub(crate) fn open(layout: &Layout, lock: Lock, limit: Option<u64>) -> Result<Arc<Self>, StoreError> {
        Self::recover(layout.clone(), lock, limit).map(Arc::new).map_err(|cause| layout.unusable(cause))
    }

    fn recover(layout: Layout, lock: Lock, limit: Option<u64>) -> io::Result<Self> {
        for leftover in std::fs::read_dir(layout.staging()).into_iter().flatten().flatten() {
            let _ = std::fs::remove_file(leftover.path());
        }
        layout.prepare()?;
        check_writable(&layout)?;

        let mut ledger = Ledger::default();
        let (journal, damaged_lines) = Journal::replay(&layout, |change| {
            for key in change.remove {
                ledger.set(&key, None);
            }
            for entry in change.put.into_iter().map(Entry::new) {
                ledger.set(&entry.name.clone(), Some(entry));
            }
            for (key, used) in change.used {
                ledger.get(&key).inspect(|entry| entry.restore_use(used));
            }
        })?;
        let default_limit = match layout.volume()?.0 {
            0 => LARGEST_DEFAULT_LIMIT,
            volume => LARGEST_DEFAULT_LIMIT.min(volume / 2),
        };
        let store = Self {
            limit: limit.unwrap_or(default_limit),
            index: ledger.entries().map(|entry| (entry.name.clone(), Arc::clone(entry))).collect(),
            ledger: Mutex::new(ledger),
            journal: Mutex::new(journal),
            claims: Mutex::default(),
            recently_used: Mutex::default(),
            open_blobs: super::blob::OpenBlobs::default(),
            missed: Missed::load(&layout),
            evictions: AtomicU64::new(0),
            damaged: AtomicU64::new(0),
            lost_at_start: Mutex::default(),
            layout,
            _lock: lock,
        };
        let names_may_be_lost = damaged_lines > 0 || store.journal.lock().is_empty();
        store.match_blobs_to_names(names_may_be_lost)?;
        if damaged_lines > 0 {
            tracing::warn!("names.log had {damaged_lines} damaged lines; blobs left without a name are in set-aside/");
            let ledger = store.ledger.lock();
            let _ = store.journal.lock().rewrite(&store.layout, ledger.entries().map(|entry| entry.to_record()));
        }
        Ok(store)
    }

    /// Sweeps blobs that have no name, and drops names that have no whole blob.
    fn match_blobs_to_names(&self, names_may_be_lost: bool) -> io::Result<()> {
        let mut edit = self.edit();
        let mut files = HashMap::with_capacity(edit.ledger.entries().len());
        for file in fs_err::read_dir(self.layout.blobs())? {
            let file = file?;
            let Some(digest) = file.file_name().to_str().and_then(Digest::from_hex) else { continue };
            match edit.blob_size(digest) {
                Some(_) => {
                    let metadata = file.metadata()?;
                    files.insert(digest, (metadata.len(), metadata.ino()));
                }
                None if names_may_be_lost => drop(self.layout.set_aside(&file.path(), &digest.hex())),
                None => drop(std::fs::remove_file(file.path())),
            }
        }
        let mut broken = Vec::new();
        for entry in edit.ledger.entries() {
            match files.get(&entry.digest) {
                Some((size, inode)) if *size == entry.size => entry.inode.store(*inode, Ordering::Relaxed),
                _ => broken.push(Arc::clone(entry)),
            }
        }
        for entry in &broken {
            let fault = if files.contains_key(&entry.digest) { "of the wrong length" } else { "missing" };
            tracing::warn!("{} is no longer stored: its file is {fault}", entry.name);
            let _ = self.layout.set_aside(&self.layout.blob(entry.digest), &entry.digest.hex());
            self.damaged.fetch_add(1, Ordering::Relaxed);
            self.lost_at_start.lock().push((entry.name.clone(), fault));
            edit.set(&entry.name, None);
        }
        if let Err(error) = edit.commit_regardless() {
            tracing::warn!("cannot record the loss: {error}");
        }
        Ok(())
    }
}

/// A full disk passes: what is stored can still be served, and eviction can make room.
fn check_writable(layout: &Layout) -> io::Result<()> {
    let path = layout.new_staging_path();
    match layout.open_or_create(&path) {
        Ok(_) => fs_err::remove_file(path),
        Err(error) if is_disk_full(&error) => Ok(()),
        Err(error) => Err(error),
    }
}
