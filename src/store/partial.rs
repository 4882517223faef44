//! A download's file, which is filled by extents in any order and can outlive the process.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::extents::Extent;
use super::interrupted::PartialState;
use super::{Blob, Eviction, Sealed, Staged, Store, StoreError, layout, record, use_order};
use crate::model::{Digest, Key, to_usize};

/// A crash loses what has come since the state was last saved.
const SAVE_STEP: u64 = 4 << 20;
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// A save queues behind the download's own writes, so a very fast one takes longer steps after its first.
const FAST_SAVE_STEP: u64 = 12 << 20;
const FAST_WITHIN: Duration = Duration::from_millis(50);
const READ_STEP: u64 = 256 << 10;

pub(crate) struct Partial {
    store: Arc<Store>,
    id: Digest,
    blob: Arc<Blob>,
    /// Locked for as long as a write takes. `None` once it is sealed or discarded.
    file: Mutex<Option<OpenFile>>,
    /// Never locked across I/O.
    state: Mutex<PartialState>,
}

struct OpenFile {
    staged: Staged,
    unsaved: u64,
    saved_at: Instant,
}

/// A layer's partial is named by the layer's digest, so that it resumes from any repository.
fn id_of(key: &Key) -> Digest {
    key.digest().unwrap_or_else(|| Digest::of(key.to_string().as_bytes()))
}

impl Store {
    pub(crate) fn new_partial(self: &Arc<Self>, key: &Key, size: u64) -> Result<Arc<Partial>, StoreError> {
        let staged = self.stage(size, Eviction::Now)?.for_download_of(key);
        let id = self.partials.lock().open_new(id_of(key));
        Ok(Partial::new(self, id, staged, PartialState::default()))
    }

    /// Opens what an earlier download of `key` left. Its bytes are checked as they are read. `size` reads its note.
    pub(crate) fn resume_partial(
        self: &Arc<Self>,
        key: &Key,
        size: impl FnOnce(&str) -> Option<u64>,
    ) -> Option<Arc<Partial>> {
        let id = id_of(key);
        if !self.partials.lock().open_kept(id) {
            return None;
        }
        let resumed = self.reopen_partial(key, size);
        if resumed.is_none() {
            layout::remove_files(self.layout.partial(id));
            self.partials.lock().close(id);
        }
        resumed
    }

    fn reopen_partial(self: &Arc<Self>, key: &Key, size: impl FnOnce(&str) -> Option<u64>) -> Option<Arc<Partial>> {
        let id = id_of(key);
        let mut state = PartialState::load(&self.layout, id)?;
        let [data, _] = self.layout.partial(id);
        state.extents.forget_impossible(std::fs::metadata(&data).ok()?.len());
        let size = size(state.note.as_ref()?).unwrap_or(0);
        let staged = self.stage_again(data, size, state.extents.bytes()).ok()?.for_download_of(key);
        Some(Partial::new(self, id, staged, state))
    }
}

impl Partial {
    fn new(store: &Arc<Store>, id: Digest, staged: Staged, state: PartialState) -> Arc<Self> {
        let blob = Arc::clone(staged.blob());
        let file = Mutex::new(Some(OpenFile { staged, unsaved: 0, saved_at: Instant::now() }));
        Arc::new(Self { store: Arc::clone(store), id, blob, file, state: Mutex::new(state) })
    }

    pub(crate) fn blob(&self) -> &Arc<Blob> {
        &self.blob
    }

    pub(crate) fn note(&self) -> Option<String> {
        self.state.lock().note.clone()
    }

    /// Forgets the bytes from `offset` on, and describes those that are left and those to come with `note`.
    pub(crate) fn reset(&self, offset: u64, note: Option<String>) {
        let mut state = self.state.lock();
        state.extents.forget_from(offset);
        state.note = note;
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.state.lock().extents.bytes()
    }

    /// The first stretch at or after `offset` that is not written.
    pub(crate) fn gap(&self, offset: u64) -> Range<u64> {
        self.state.lock().extents.gap(offset)
    }

    /// Reads some of the bytes at `offset`. Fails if they were written with an `overlap` that differs from `before`.
    ///
    /// [`io::ErrorKind::InvalidData`] means that kept bytes were damaged. They are a gap from then on.
    pub(crate) fn read(&self, offset: u64, before: &[u8]) -> io::Result<Bytes> {
        let (start, extent) = self.state.lock().extents.at(offset).ok_or(io::ErrorKind::NotFound)?;
        if start == offset && extent.overlap.is_some_and(|crc| crc != crc32fast::hash(before)) {
            return Err(io::Error::other("a range does not continue the bytes before it"));
        }
        if extent.is_checked {
            return self.blob.read(offset, to_usize((extent.end - offset).min(READ_STEP)));
        }
        Ok(self.read_and_check(start, extent)?.slice(to_usize(offset - start)..))
    }

    fn read_and_check(&self, start: u64, extent: Extent) -> io::Result<Bytes> {
        let read = self.blob.read(start, to_usize(extent.end - start));
        let Some(bytes) = read.ok().filter(|bytes| extent.matches(bytes)) else {
            self.state.lock().extents.forget_unchecked(start..extent.end);
            return Err(io::Error::new(io::ErrorKind::InvalidData, "some kept bytes are damaged"));
        };
        self.state.lock().extents.mark_checked(start);
        Ok(bytes)
    }

    /// `bytes` lie wholly in a gap, or else wholly in what is written, and then nothing is done.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8], overlap: Option<&[u8]>) -> Result<(), StoreError> {
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(StoreError::Lost("closed"))?;
        // Readers take these bytes from the file next, so unchecked ones must not stand in for them.
        self.state.lock().extents.forget_unchecked(offset..offset + bytes.len() as u64);
        if self.state.lock().extents.at(offset).is_some() {
            return Ok(());
        }
        file.staged.write_at(offset, bytes)?;
        self.state.lock().extents.add(offset, bytes, overlap.map(crc32fast::hash));
        file.unsaved += bytes.len() as u64;
        if file.is_due_for_saving() {
            // A failure costs only what a crash would then lose.
            let _ = self.save(file);
        }
        Ok(())
    }

    /// Returns whether there was anything to keep.
    fn save(&self, file: &mut OpenFile) -> io::Result<bool> {
        file.unsaved = 0;
        file.saved_at = Instant::now();
        self.state.lock().used = use_order::next_stamp(record::now());
        let state = self.state.lock().clone();
        if state.note.is_none() || state.extents.bytes() == 0 {
            return Ok(false);
        }
        let layout = &self.store.layout;
        let [data, _] = layout.partial(self.id);
        let path = &mut file.staged.reservation.path;
        if *path != data {
            layout.create_directory(&layout.partials())?;
            std::fs::rename(&path, &data)?;
            *path = data;
        }
        state.save(layout, self.id)?;
        Ok(true)
    }

    /// Leaves the file for the next download, if that could go on from it. Returns whether it did.
    fn keep(&self) -> bool {
        let mut file = self.file.lock();
        let Some(open) = file.as_mut() else { return false };
        if !self.store.partials.lock().can_keep_another() || !self.save(open).unwrap_or(false) {
            return false;
        }
        // With no path, the reservation has nothing to delete.
        open.staged.reservation.path.clear();
        *file = None;
        true
    }

    fn close(&self) -> Option<Staged> {
        let staged = self.file.lock().take()?.staged;
        let [data, state] = self.store.layout.partial(self.id);
        if staged.reservation.path == data {
            layout::remove_files([state]);
        }
        Some(staged)
    }

    /// Deletes it. Its readers keep what they have open.
    pub(crate) fn discard(&self) {
        self.close();
    }

    /// The first `size` bytes are written, and have `digest`.
    pub(crate) fn seal(&self, size: u64, digest: Digest) -> Result<Sealed, StoreError> {
        let mut staged = self.close().ok_or(StoreError::Lost("closed"))?;
        staged.set_length(size)?;
        staged.seal(digest)
    }
}

impl OpenFile {
    fn is_due_for_saving(&self) -> bool {
        let is_first_save = self.unsaved == self.staged.written();
        let since = self.saved_at.elapsed();
        let step = if is_first_save || since >= FAST_WITHIN { SAVE_STEP } else { FAST_SAVE_STEP };
        self.unsaved >= step || since >= SAVE_INTERVAL
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.keep() {
            self.store.partials.lock().close_and_keep(self.id, self.state.get_mut());
        } else {
            self.discard();
            self.store.partials.lock().close(self.id);
        }
    }
}
