//! A download's file, which is filled by extents in any order and can outlive the process.
//!
//! `partial/ID.data` holds the bytes. `partial/ID.state` is a CRC-32 and JSON: the extents, and the download's own note.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::extents::Extents;
use super::{Blob, Eviction, Layout, Sealed, Staged, Store, StoreError, layout};
use crate::model::{Digest, Key, clamp};

/// A crash loses what has come since the state was last saved.
const SAVE_STEP: u64 = 4 << 20;
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// A save queues behind the download's own writes, so a very fast one takes longer steps after its first.
const FAST_STEP: (u64, Duration) = (12 << 20, Duration::from_millis(50));
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each costs two files and some memory, whatever its size.
const MOST_KEPT: usize = 4_096;
const READ_STEP: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Partials {
    /// The files that no download has open: their bytes, and when they were last saved.
    kept: HashMap<Digest, (u64, SystemTime)>,
    open: HashSet<Digest>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// Without one, the download could not go on from these bytes, and they are not kept.
    note: Option<String>,
    extents: Extents,
}

pub(crate) struct Partial {
    store: Arc<Store>,
    id: Digest,
    blob: Arc<Blob>,
    /// Locked for as long as a write takes. `None` once it is sealed or discarded.
    file: Mutex<Option<OpenFile>>,
    /// Never locked across I/O.
    state: Mutex<State>,
}

struct OpenFile {
    staged: Staged,
    unsaved: u64,
    saved_at: Instant,
}

impl Partials {
    /// Also deletes what is no use: a file without its state, or the other way round.
    pub(super) fn load(layout: &Layout) -> Self {
        let paths: Vec<_> =
            std::fs::read_dir(layout.partials()).into_iter().flatten().flatten().map(|file| file.path()).collect();
        let id = |path: &std::path::Path| Digest::from_hex(path.file_stem()?.to_str()?);
        let describe = |id| {
            let [data, state] = layout.partial(id);
            let saved_at =
                std::fs::metadata(data).and(std::fs::metadata(state)).and_then(|state| state.modified()).ok()?;
            Some((id, (State::load(layout, id)?.extents.bytes(), saved_at)))
        };
        let kept = paths.iter().filter_map(|path| id(path)).filter_map(describe).collect();
        let mut partials = Self { kept, open: HashSet::new() };
        layout::remove_files(paths.iter().filter(|path| id(path).is_none_or(|id| !partials.kept.contains_key(&id))));
        partials.expire(layout);
        partials
    }

    pub(super) fn bytes(&self) -> u64 {
        self.kept.values().map(|(bytes, _)| bytes).sum()
    }

    pub(super) fn expire(&mut self, layout: &Layout) {
        for (id, _) in self.kept.extract_if(|_, (_, saved_at)| saved_at.elapsed().is_ok_and(|age| age > LIFETIME)) {
            layout::remove_files(layout.partial(id));
        }
    }

    /// Deletes the oldest until `bytes` are free, and returns how many are.
    pub(super) fn evict(&mut self, layout: &Layout, bytes: u64) -> u64 {
        let mut freed = 0;
        while freed < bytes
            && let Some(oldest) = self.kept.iter().min_by_key(|(_, (_, saved_at))| saved_at).map(|(id, _)| *id)
        {
            freed += self.kept.remove(&oldest).map_or(0, |(bytes, _)| bytes);
            layout::remove_files(layout.partial(oldest));
        }
        freed
    }
}

impl State {
    fn load(layout: &Layout, id: Digest) -> Option<Self> {
        let text = std::fs::read_to_string(&layout.partial(id)[1]).ok()?;
        let (crc, json) = text.split_once(' ')?;
        serde_json::from_str(json).ok().filter(|_| u32::from_str_radix(crc, 16) == Ok(crc32fast::hash(json.as_bytes())))
    }
}

/// ext4 flushes a file that is renamed over another unless it already has its blocks, and the download would wait.
fn write_allocated(path: &std::path::Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes.len() as u64);
    file.write_all(bytes)
}

/// A layer's partial is named by the layer's digest, so that it resumes from any repository.
fn id_of(key: &Key) -> Digest {
    key.digest().unwrap_or_else(|| Digest::of(key.to_string().as_bytes()))
}

impl Store {
    pub(crate) fn new_partial(self: &Arc<Self>, key: &Key, size: u64) -> Result<Arc<Partial>, StoreError> {
        let (staged, mut partials, mut id) = (self.stage(size, Eviction::Now)?, self.partials.lock(), id_of(key));
        // Two downloads must never share a file.
        while partials.kept.contains_key(&id) || !partials.open.insert(id) {
            id = Digest::of(id.hex().as_bytes());
        }
        Ok(Partial::new(self, id, staged, State::default()))
    }

    /// Opens what an earlier download of `key` left, without the extents that are damaged. `size` reads its note.
    pub(crate) fn resume_partial(
        self: &Arc<Self>,
        key: &Key,
        size: impl FnOnce(&str) -> Option<u64>,
    ) -> Option<Arc<Partial>> {
        let id = id_of(key);
        {
            let mut partials = self.partials.lock();
            partials.kept.remove(&id)?;
            partials.open.insert(id);
        }
        let resume = || {
            let (mut state, [data, _]) = (State::load(&self.layout, id)?, self.layout.partial(id));
            state.extents.check(&Blob::new(std::fs::File::open(&data).ok()?));
            let staged = self.stage_again(data, size(state.note.as_ref()?).unwrap_or(0), state.extents.bytes()).ok()?;
            Some(Partial::new(self, id, staged, state))
        };
        resume().or_else(|| {
            layout::remove_files(self.layout.partial(id));
            self.partials.lock().open.remove(&id);
            None
        })
    }
}

impl Partial {
    fn new(store: &Arc<Store>, id: Digest, staged: Staged, state: State) -> Arc<Self> {
        let (store, blob) = (Arc::clone(store), Arc::clone(staged.blob()));
        let file = Mutex::new(Some(OpenFile { staged, unsaved: 0, saved_at: Instant::now() }));
        Arc::new(Self { store, id, blob, file, state: Mutex::new(state) })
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
    pub(crate) fn read(&self, offset: u64, before: &[u8]) -> io::Result<Bytes> {
        let (start, extent) = self.state.lock().extents.at(offset).ok_or(io::ErrorKind::NotFound)?;
        if start == offset && extent.overlap.is_some_and(|crc| crc != crc32fast::hash(before)) {
            return Err(io::Error::other("a range does not continue the bytes before it"));
        }
        self.blob.read(offset, clamp((extent.end - offset).min(READ_STEP)))
    }

    /// `bytes` lie wholly in a gap, or else wholly in what is written, and then nothing is done.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8], overlap: Option<&[u8]>) -> Result<(), StoreError> {
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(StoreError::Lost("closed"))?;
        if self.state.lock().extents.at(offset).is_none() {
            file.staged.write_at(offset, bytes)?;
            self.state.lock().extents.add(offset, bytes, overlap.map(crc32fast::hash));
            file.unsaved += bytes.len() as u64;
            let (is_first, since) = (file.unsaved == file.staged.written(), file.saved_at.elapsed());
            let step = if is_first || since >= FAST_STEP.1 { SAVE_STEP } else { FAST_STEP.0 };
            if file.unsaved >= step || since >= SAVE_INTERVAL {
                // A failure costs only what a crash would then lose.
                let _ = self.save(file);
            }
        }
        Ok(())
    }

    /// Nothing is synced, since the checksums show what a power cut has lost. Returns whether there was anything to keep.
    fn save(&self, file: &mut OpenFile) -> io::Result<bool> {
        (file.unsaved, file.saved_at) = (0, Instant::now());
        let (state, layout) = (self.state.lock().clone(), &self.store.layout);
        let ([data, state_path], path) = (layout.partial(self.id), &mut file.staged.reservation.path);
        if state.note.is_none() || state.extents.bytes() == 0 {
            return Ok(false);
        }
        if *path != data {
            layout.create_directory(&layout.partials())?;
            std::fs::rename(&path, &data)?;
            *path = data;
        }
        let (json, temporary) = (serde_json::to_string(&state)?, state_path.with_extension("new"));
        write_allocated(&temporary, format!("{:08x} {json}", crc32fast::hash(json.as_bytes())).as_bytes())
            .and_then(|()| layout.give_to_owner(&temporary, 0o666))
            .and_then(|()| std::fs::rename(&temporary, state_path))
            .inspect_err(|_| layout::remove_files([&temporary]))
            .map(|()| true)
    }

    fn close(&self) -> Option<Staged> {
        let staged = self.file.lock().take()?.staged;
        let [data, state] = self.store.layout.partial(self.id);
        layout::remove_files((staged.reservation.path == data).then_some(state));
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

/// Keeps the bytes for the next download, if it could go on from them.
impl Drop for Partial {
    fn drop(&mut self) {
        let (mut file, mut kept) = (self.file.lock(), None);
        if let Some(open) = file.as_mut()
            && self.store.partials.lock().kept.len() < MOST_KEPT
            && self.save(open).unwrap_or(false)
        {
            // With no path, the reservation has nothing to delete.
            open.staged.reservation.path.clear();
            (*file, kept) = (None, Some((self.id, (self.bytes(), SystemTime::now()))));
        }
        drop(file);
        self.close();
        let mut partials = self.store.partials.lock();
        partials.open.remove(&self.id);
        partials.kept.extend(kept);
    }
}
