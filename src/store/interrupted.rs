//! The files of downloads that were interrupted, which the next download goes on from.
//!
//! `partial/ID.data` holds the bytes. `partial/ID.state` is a CRC-32 and JSON: the extents, and the download's own note.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::extents::Extents;
use super::{Layout, layout, use_order};
use crate::model::Digest;

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each costs two files and some memory, whatever its size.
const MOST_KEPT: usize = 4_096;

#[derive(Default)]
pub(super) struct Partials {
    /// The files that no download has open.
    kept: HashMap<Digest, Kept>,
    open: HashSet<Digest>,
}

struct Kept {
    bytes: u64,
    saved_at: SystemTime,
    used: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PartialState {
    /// Without one, the download could not go on from these bytes, and they are not kept.
    pub(super) note: Option<String>,
    pub(super) extents: Extents,
    /// A stamp of [`use_order`]. Earlier releases wrote none.
    #[serde(default)]
    pub(super) used: u64,
}

impl Partials {
    /// Also deletes what is no use: a file without its state, or the other way round.
    pub(super) fn load(layout: &Layout) -> Self {
        let mut partials = Self::default();
        let mut useless = Vec::new();
        for file in std::fs::read_dir(layout.partials()).into_iter().flatten().flatten() {
            let path = file.path();
            let id = path.file_stem().and_then(|stem| Digest::from_hex(stem.to_str()?));
            match id.and_then(|id| Some((id, Kept::load(layout, id)?))) {
                Some((id, kept)) => drop(partials.kept.insert(id, kept)),
                None => useless.push(path),
            }
        }
        layout::remove_files(useless);
        partials.expire(layout);
        partials
    }

    pub(super) fn bytes(&self) -> u64 {
        self.kept.values().map(|kept| kept.bytes).sum()
    }

    /// Returns an ID that no other file has: `wanted`, if it can.
    pub(super) fn open_new(&mut self, wanted: Digest) -> Digest {
        let mut id = wanted;
        while self.kept.contains_key(&id) || self.open.contains(&id) {
            id = Digest::of(id.hex().as_bytes());
        }
        self.open.insert(id);
        id
    }

    /// Returns whether there was such a file.
    pub(super) fn open_kept(&mut self, id: Digest) -> bool {
        let was_kept = self.kept.remove(&id).is_some();
        if was_kept {
            self.open.insert(id);
        }
        was_kept
    }

    pub(super) fn can_keep_another(&self) -> bool {
        self.kept.len() < MOST_KEPT
    }

    pub(super) fn close(&mut self, id: Digest) {
        self.open.remove(&id);
    }

    pub(super) fn close_and_keep(&mut self, id: Digest, state: &PartialState) {
        self.close(id);
        self.kept.insert(id, Kept::new(state, SystemTime::now()));
    }

    pub(super) fn expire(&mut self, layout: &Layout) {
        for (id, _) in self.kept.extract_if(|_, kept| kept.saved_at.elapsed().is_ok_and(|age| age > LIFETIME)) {
            layout::remove_files(layout.partial(id));
        }
    }

    /// Deletes the oldest until `bytes` are free, and returns how many are.
    pub(super) fn evict(&mut self, layout: &Layout, bytes: u64) -> u64 {
        let mut freed = 0;
        while freed < bytes
            && let Some(oldest) = self.kept.iter().min_by_key(|(_, kept)| (kept.used, kept.saved_at)).map(|(id, _)| *id)
        {
            freed += self.kept.remove(&oldest).map_or(0, |kept| kept.bytes);
            layout::remove_files(layout.partial(oldest));
        }
        freed
    }
}

impl Kept {
    fn new(state: &PartialState, saved_at: SystemTime) -> Self {
        Self { bytes: state.extents.bytes(), saved_at, used: state.used }
    }

    fn load(layout: &Layout, id: Digest) -> Option<Self> {
        let [data, state] = layout.partial(id);
        std::fs::metadata(data).ok()?;
        let saved_at = std::fs::metadata(state).ok()?.modified().ok()?;
        let state = PartialState::load(layout, id)?;
        use_order::continue_after(state.used);
        Some(Self::new(&state, saved_at))
    }
}

impl PartialState {
    pub(super) fn load(layout: &Layout, id: Digest) -> Option<Self> {
        let [_, path] = layout.partial(id);
        let text = std::fs::read_to_string(path).ok()?;
        let (crc, json) = text.split_once(' ')?;
        if u32::from_str_radix(crc, 16) != Ok(crc32fast::hash(json.as_bytes())) {
            return None;
        }
        serde_json::from_str(json).ok()
    }

    /// Nothing is synced, since the checksums show what a power cut has lost.
    pub(super) fn save(&self, layout: &Layout, id: Digest) -> io::Result<()> {
        let [_, path] = layout.partial(id);
        let temporary = path.with_extension("new");
        let json = serde_json::to_string(self)?;
        let text = format!("{:08x} {json}", crc32fast::hash(json.as_bytes()));
        write_allocated(&temporary, text.as_bytes())
            .and_then(|()| layout.give_to_owner(&temporary, 0o666))
            .and_then(|()| std::fs::rename(&temporary, path))
            .inspect_err(|_| layout::remove_files([&temporary]))
    }
}

/// ext4 flushes a file that is renamed over another unless it already has its blocks, and the download would wait.
fn write_allocated(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes.len() as u64);
    file.write_all(bytes)
}
