//! Opening blobs, keeping the busy ones open, and dropping those found damaged.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;

use super::{Blob, Entry, Store, StoreError, layout};
use crate::model::survey::Content;
use crate::model::{Digest, Key, schematic};

/// Leaves nearly all descriptors to clients.
const MOST_KEPT_OPEN: usize = 128;
const KEPT_OPEN_FOR: Duration = Duration::from_secs(2);

impl Store {
    /// The blob of a busy entry, without touching the disk.
    pub(crate) fn reuse(entry: &Entry) -> Option<Arc<Blob>> {
        let blob = entry.open_blob.read().clone()?;
        blob.is_intact(entry.size).then_some(blob)
    }

    /// Opens an entry's blob, and keeps it open for [`Self::reuse`].
    pub(crate) fn open_to_serve(&self, entry: &Arc<Entry>) -> Result<Arc<Blob>, StoreError> {
        let blob = self.open_blob(entry)?;
        if entry.open_blob.write().replace(Arc::clone(&blob)).is_none() {
            let mut open = self.open_blobs.lock();
            open.push_back(Arc::downgrade(entry));
            if open.len() > MOST_KEPT_OPEN
                && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
            {
                oldest.open_blob.write().take();
            }
        }
        Ok(blob)
    }

    /// A blob that is missing or has the wrong length loses its names.
    pub(crate) fn open_blob(&self, entry: &Entry) -> Result<Arc<Blob>, StoreError> {
        let (file, fault) = match fs_err::File::open(self.layout.blob(entry.digest)) {
            Ok(file) if file.metadata()?.len() == entry.size => return Ok(Blob::new(file.into_file())),
            Ok(file) => (Some(file.into_file()), "of the wrong length"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, "missing"),
            Err(error) => return Err(error.into()),
        };
        for name in self.discard(entry.digest, file.as_ref()) {
            tracing::warn!("{name} is no longer stored: its file is {fault}");
        }
        Err(StoreError::Lost(fault))
    }

    /// Whether a blob's file is still there, at its length. It changes nothing.
    pub(crate) fn has_file(&self, content: Content) -> bool {
        std::fs::metadata(self.layout.blob(content.digest)).is_ok_and(|file| file.len() == content.size)
    }

    /// Reads a stored document, and counts as no use. `None` if it is lost or damaged.
    pub(crate) fn read_document(&self, entry: &Entry) -> Option<Bytes> {
        self.open_digest(entry.digest).ok()?.0.read_checked(entry.size, entry.digest)
    }

    /// The extensions of the schematic with this ID, if its body is stored. Blocks.
    pub(crate) fn extensions_of(&self, id: &str) -> Option<Vec<String>> {
        let entry = self.get(&Key::schematic(id).ok()?).filter(|entry| entry.size <= schematic::LARGEST_DESCRIBED)?;
        schematic::extensions(&self.read_document(&entry)?)
    }

    pub(crate) fn has_blob(&self, digest: Digest) -> bool {
        self.graph.lock().blob_size(digest).is_some()
    }

    /// Opens a stored blob by its digest, and returns its size too.
    pub(crate) fn open_digest(&self, digest: Digest) -> Result<(Arc<Blob>, u64), StoreError> {
        let size = self.graph.lock().blob_size(digest).ok_or(StoreError::Lost("missing"))?;
        Ok((Blob::new(fs_err::File::open(self.layout.blob(digest))?.into_file()), size))
    }

    pub(crate) fn close_idle_blobs(&self) {
        self.open_blobs.lock().retain(|entry| {
            let Some(entry) = entry.upgrade() else { return false };
            let busy = entry.idle_for() < KEPT_OPEN_FOR;
            if !busy {
                entry.open_blob.write().take();
            }
            busy
        });
    }

    /// Sets a damaged blob aside and drops every name for it, which it returns. `examined` is the file that was found
    /// damaged, or `None` if it was missing: a sound copy may have arrived since.
    pub(crate) fn discard(&self, digest: Digest, examined: Option<&File>) -> Vec<Key> {
        let mut edit = self.edit();
        let path = self.layout.blob(digest);
        if let Ok(current) = std::fs::metadata(&path)
            && !examined.and_then(|file| file.metadata().ok()).is_some_and(|file| layout::same_file(&file, &current))
        {
            return Vec::new();
        }
        let mut names: Vec<Key> =
            edit.graph.entries().filter(|entry| entry.digest == digest).map(|entry| entry.name.clone()).collect();
        if names.is_empty() {
            return names;
        }
        names.sort_unstable();
        for name in &names {
            edit.set(name, None);
        }
        if examined.is_some() {
            let _ = self.layout.set_aside(&path, &digest.hex());
        }
        if let Err(error) = edit.commit_regardless() {
            tracing::warn!("cannot record that {digest} is damaged: {error}");
        }
        self.damaged.fetch_add(1, Ordering::Relaxed);
        names
    }
}
