//! Opening a data directory, whatever state the last process left it in. Nothing is hashed.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::error::is_disk_full;
use super::gauges::Gauges;
use super::graph::Graph;
use super::interrupted::Partials;
use super::journal::Journal;
use super::missed::Missed;
use super::{Entry, Layout, Lock, Record, Store, StoreError, layout, use_order};
use crate::model::{Digest, Outline, Repository};

const LARGEST_DEFAULT_LIMIT: u64 = 50 << 30;

pub(crate) const HOW_TO_RECOVER: &str = "no blob was deleted. Import or seed again what is missing, or restore \
    names.log from a backup. `verify` lists the blobs that still have no name; delete those that you do not need";

/// One copy of each text that the journal repeats.
#[derive(Default)]
struct Texts {
    repositories: HashSet<Repository>,
    media_types: HashSet<Arc<str>>,
    /// Most manifests have this one.
    empty_outline: Arc<Outline>,
}

impl Texts {
    fn share(&mut self, record: &mut Record) {
        fn first<T: Clone + Eq + std::hash::Hash>(seen: &mut HashSet<T>, value: &T) -> T {
            seen.get(value).cloned().unwrap_or_else(|| {
                seen.insert(value.clone());
                value.clone()
            })
        }
        record.media_type = record.media_type.as_ref().map(|text| first(&mut self.media_types, text));
        if record.outline.as_ref() == Some(&self.empty_outline) {
            record.outline = Some(Arc::clone(&self.empty_outline));
        }
        for name in record.children.iter_mut().chain([&mut record.name]) {
            if let Some(repository) = name.repository() {
                *name = name.sharing(&first(&mut self.repositories, repository));
            }
        }
    }
}

impl Store {
    /// `limit` defaults to half the volume.
    pub(crate) fn open(layout: &Layout, lock: Lock, limit: Option<u64>) -> Result<Arc<Self>, StoreError> {
        Self::recover(layout.clone(), lock, limit).map(Arc::new).map_err(|cause| layout.unusable(cause))
    }

    fn recover(layout: Layout, lock: Lock, limit: Option<u64>) -> io::Result<Self> {
        let leftovers: Vec<PathBuf> =
            std::fs::read_dir(layout.staging()).into_iter().flatten().flatten().map(|file| file.path()).collect();
        let (markers, partial): (Vec<_>, Vec<_>) =
            leftovers.iter().partition(|path| path.extension().is_some_and(|end| end == "pending"));
        layout::remove_files(partial);
        layout.prepare()?;
        check_writable(&layout)?;

        let mut graph = Graph::default();
        let mut texts = Texts::default();
        let (journal, has_gap) = Journal::replay(&layout, |change| {
            for key in change.remove {
                graph.set(&key, None);
            }
            for mut record in change.put {
                texts.share(&mut record);
                graph.share_names(&mut record);
                graph.set(&record.name.clone(), Some(Entry::new(record)));
            }
            for (key, used) in change.used {
                if let Some(entry) = graph.get(&key) {
                    entry.restore_use(used);
                }
            }
        })?;
        drop(texts);
        use_order::continue_after(graph.entries().map(|entry| entry.last_used()).max().unwrap_or(0));
        let default_limit = match layout.volume()?.0 {
            0 => LARGEST_DEFAULT_LIMIT,
            volume => LARGEST_DEFAULT_LIMIT.min(volume / 2),
        };
        let store = Self {
            limit: limit.unwrap_or(default_limit),
            index: graph.entries().map(|entry| (entry.name.clone(), Arc::clone(entry))).collect(),
            graph: Mutex::new(graph),
            journal: Mutex::new(journal),
            reservations: Mutex::default(),
            released: Mutex::default(),
            recently_used: Mutex::default(),
            open_blobs: Mutex::default(),
            missed: Mutex::new(Missed::load(&layout)),
            partials: Mutex::new(Partials::load(&layout)),
            gauges: Gauges::default(),
            revision: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            damaged: AtomicU64::new(0),
            lost_at_start: Mutex::default(),
            nameless: Mutex::default(),
            layout,
            _lock: lock,
        };
        let pending = markers.iter().filter_map(|path| Digest::from_hex(path.file_stem()?.to_str()?)).collect();
        let nameless = store.match_blobs_to_names(&pending)?;
        layout::remove_files(markers);
        if has_gap || !nameless.is_empty() {
            let log = store.layout.root().join("names.log").display().to_string();
            let count = nameless.len();
            tracing::warn!("{log} has lost names or pins, and {count} blobs have no name; {HOW_TO_RECOVER}");
            store.damaged.fetch_add(count.max(1) as u64, Ordering::Relaxed);
            *store.nameless.lock() = Some(nameless);
        }
        crate::sys::release_free_memory();
        Ok(store)
    }

    /// `Some` if names were lost, with the blobs that still have none. A loss that left no such blob is told once.
    pub(crate) fn lost_names(&self) -> Option<Vec<PathBuf>> {
        let mut lost = self.nameless.lock();
        if lost.as_ref()?.is_empty() {
            *lost = None;
            return Some(Vec::new());
        }
        let graph = self.graph.lock();
        let nameless = lost.iter().flatten().filter(|digest| graph.blob_size(**digest).is_none());
        let paths: Vec<PathBuf> =
            nameless.map(|digest| self.layout.blob(*digest)).filter(|path| path.exists()).collect();
        (!paths.is_empty()).then_some(paths)
    }

    /// Only a marked blob may be left without a name by a crash. A missing marker causes a false alarm at worst.
    pub(super) fn mark_pending(&self, digest: Digest) {
        let _ = std::fs::File::create(self.layout.marker(digest));
    }

    /// Drops names that have no whole blob, and sweeps what a crash left. Returns the other blobs that have no name.
    fn match_blobs_to_names(&self, pending: &HashSet<Digest>) -> io::Result<Vec<Digest>> {
        let mut edit = self.edit();
        let mut nameless = Vec::new();
        let mut files = HashMap::with_capacity(edit.graph.entries().len());
        for file in fs_err::read_dir(self.layout.blobs())? {
            let file = file?;
            let Some(digest) = file.file_name().to_str().and_then(Digest::from_hex) else { continue };
            match edit.blob_size(digest) {
                Some(_) => {
                    let metadata = file.metadata()?;
                    files.insert(digest, (metadata.len(), metadata.ino()));
                }
                None if pending.contains(&digest) => drop(std::fs::remove_file(file.path())),
                None => nameless.push(digest),
            }
        }
        let mut broken = Vec::new();
        for entry in edit.graph.entries() {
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
        Ok(nameless)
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
