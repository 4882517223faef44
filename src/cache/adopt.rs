//! Taking in files that did not come from upstream, such as those the previous server left under `image/`.

use std::path::Path;

use super::{Cache, CacheError};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Hasher, Key};
use crate::store::{Blob, Record};

const SNIFFED: u64 = 4096;

impl Cache {
    /// Checks an asset's or a binary's bytes as strictly as they can be checked. Blocks.
    pub(crate) fn check_provided(&self, key: &Key, blob: &Blob, size: u64) -> Result<(), CacheError> {
        if size > self.settings.max_object_size {
            return Err(CacheError::over_object_limit(self.settings.max_object_size));
        }
        let head = blob.read(0, super::object::clamp(size.min(SNIFFED)))?;
        if let Verdict::Unfit(cause) = sniff(key, &head, size <= SNIFFED, None) {
            return Err(CacheError::Damaged(cause));
        }
        if key.is_disk() { self.decode_fully(blob, size) } else { Ok(()) }
    }

    /// Blocks. Misses of assets wait until it is done.
    pub(crate) fn adopt_strangers(&self) {
        for (path, key) in self.store.find_strangers() {
            let shown = path.display();
            let outcome = match &key {
                Some(key) => self.adopt(&path, key),
                // A harness would find it, and ask for a URL that cannot work.
                None if path.to_string_lossy().ends_with(".raw.xz") => {
                    Err(CacheError::Damaged("its path is not image/SCHEMATIC/VERSION/ASSET".to_owned()))
                }
                None => continue,
            };
            match outcome {
                Ok(()) => tracing::info!("adopted {shown}"),
                Err(CacheError::Damaged(cause)) => match self.store.set_aside_stranger(&path) {
                    Ok(place) => tracing::warn!("moved {shown} to {}: {cause}", place.display()),
                    Err(error) => tracing::warn!("cannot set {shown} aside ({cause}): {error}"),
                },
                // The fault may not be the file's, so it stays for the next start.
                Err(error) => tracing::warn!("cannot adopt {shown}: {error}"),
            }
            if let Some(entry) = key.and_then(|key| self.store.get(&key)).filter(|_| !path.exists()) {
                self.store.link(&entry);
            }
            self.adopted.send_replace(false);
        }
        self.adopted.send_replace(true);
        self.announce();
    }

    pub(crate) fn has_adopted(&self) -> bool {
        *self.adopted.borrow()
    }

    pub(crate) async fn adoption(&self) {
        let _ = self.adopted.subscribe().wait_for(|done| *done).await;
    }

    fn adopt(&self, path: &Path, key: &Key) -> Result<(), CacheError> {
        let staged = self.store.stage_existing(path)?;
        let (size, mut hasher) = (staged.written(), Hasher::default());
        staged.blob().scan(size, |bytes| std::io::Write::write_all(&mut hasher, bytes))?;
        let digest = hasher.digest();
        // Copying a data directory turns its hard links into such files, with bytes that are already stored.
        if self.store.get(key).is_none() {
            self.check_provided(key, staged.blob(), size)?;
            let mut record = Record::provided(key.clone(), digest, size);
            record.pinned = true;
            let sealed = staged.seal(digest)?;
            let mut edit = self.store.edit();
            if edit.get(key).is_none() {
                edit.adopt(record, sealed);
            }
            edit.commit()?;
        } else {
            // This mends the stored blob if it is the copy that has rotted.
            staged.seal(digest)?;
        }
        let stored = self.store.get(key).filter(|entry| entry.digest == digest);
        let stored = stored.ok_or_else(|| CacheError::Damaged("other bytes are stored under its name".to_owned()))?;
        self.store.replace_stranger(path, &stored);
        Ok(())
    }
}
