//! Reading blobs, keeping the busy ones open, and dropping those found damaged.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Entry, Store, StoreError, layout};
use crate::model::{Digest, Key, clamp};

/// Leaves nearly all descriptors to clients.
const MOST_KEPT_OPEN: usize = 128;
const KEPT_OPEN_FOR: Duration = Duration::from_secs(2);
/// In a burst of hits, one look at the file's length serves for many. A read past a cut still fails.
const RECHECK_MICROS: u64 = 250;
const SCAN_STEP: usize = 256 << 10;

/// An open file that any number of readers share, by position.
pub(crate) struct Blob {
    file: Arc<File>,
    opened: Instant,
    /// When its length was last confirmed, in microseconds since then.
    checked: AtomicU64,
}

impl Blob {
    pub(super) fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file: Arc::new(file), opened: Instant::now(), checked: 0.into() })
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub(crate) fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; length];
        self.file.read_exact_at(&mut buffer, offset)?;
        Ok(buffer.into())
    }

    /// Hands over the first `size` bytes, in order.
    pub(crate) fn scan<E: From<io::Error>>(
        &self,
        size: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = vec![0; clamp(size).min(SCAN_STEP)];
        for offset in (0..size).step_by(SCAN_STEP) {
            let part = &mut buffer[..clamp(size - offset).min(SCAN_STEP)];
            self.file.read_exact_at(part, offset)?;
            visit(part)?;
        }
        Ok(())
    }
}

impl Store {
    /// The blob of a busy entry, without touching the disk.
    pub(crate) fn reuse(entry: &Entry) -> Option<Arc<Blob>> {
        let blob = entry.open_blob.read().clone()?;
        let now = u64::try_from(blob.opened.elapsed().as_micros()).ok()?;
        if now.saturating_sub(blob.checked.load(Ordering::Relaxed)) > RECHECK_MICROS {
            blob.file.metadata().ok().filter(|metadata| metadata.len() == entry.size && metadata.nlink() > 0)?;
            blob.checked.store(now, Ordering::Relaxed);
        }
        Some(blob)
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
