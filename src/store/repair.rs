//! Replacing a damaged blob with a sound copy, so that its names and pins stay.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::{Blob, Entry, Store, layout};
use crate::model::{Digest, Hasher};

impl Store {
    /// Hashes the stored blob, and changes nothing.
    pub(crate) fn is_sound(&self, entry: &Entry) -> bool {
        let mut hasher = Hasher::default();
        let read =
            std::fs::File::open(self.layout.blob(entry.digest)).and_then(|mut file| io::copy(&mut file, &mut hasher));
        read.is_ok() && hasher.digest() == entry.digest
    }

    /// `sound` is the open file at `path`, whose `size` bytes are durable and have `digest`.
    pub(super) fn mend(&self, digest: Digest, sound: &Blob, path: &Path, size: u64) -> io::Result<()> {
        let target = self.layout.blob(digest);
        match std::fs::File::open(&target) {
            Ok(stored) if has_same_bytes(&stored, sound, size).unwrap_or(false) => return Ok(()),
            Err(_) if self.graph.lock().blob_size(digest).is_none() => return Ok(()),
            _ => {}
        }
        let replacement = self.layout.new_staging_path();
        if std::fs::hard_link(path, &replacement).is_err() {
            fs_err::copy(path, &replacement)?;
            fs_err::File::open(&replacement)?.sync_all()?;
            self.layout.give_to_owner(&replacement, 0o666)?;
        }
        let graph = self.graph.lock();
        if graph.blob_size(digest).is_none() && !target.exists() {
            return std::fs::remove_file(replacement);
        }
        let entries: Vec<_> = graph.entries().filter(|entry| entry.digest == digest).collect();
        let assets = || entries.iter().filter(|entry| entry.name.kind().is_linked());
        // Only links to the damaged file go. A separate copy is adoption's to judge.
        let linked: Vec<_> = assets().filter(|entry| self.is_linked(entry)).collect();
        for entry in &linked {
            self.unlink(entry);
        }
        fs_err::rename(replacement, target)?;
        for entry in &linked {
            self.link(entry);
        }
        for entry in &entries {
            entry.open_blob.write().take();
            entry.inode.store(0, Ordering::Relaxed);
        }
        self.damaged.fetch_add(1, Ordering::Relaxed);
        tracing::warn!("the stored blob {digest} was damaged, and a sound copy has replaced it");
        layout::sync_directory(&self.layout.blobs())
    }
}

fn has_same_bytes(stored: &std::fs::File, sound: &Blob, size: u64) -> io::Result<bool> {
    let metadata = stored.metadata()?;
    if layout::same_file(&metadata, &sound.file().metadata()?) {
        return Ok(true);
    }
    let mut same = metadata.len() == size;
    let mut offset = 0;
    let mut buffer = Vec::new();
    sound.scan(size, |bytes| {
        buffer.resize(bytes.len(), 0);
        stored.read_exact_at(&mut buffer, offset)?;
        same &= buffer == bytes;
        offset += bytes.len() as u64;
        io::Result::Ok(())
    })?;
    Ok(same)
}
