//! Finding out whether stored bytes are still what they were. All of it blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cache, CacheError};
use crate::model::{Digest, Hasher};
use crate::store::{Blob, Entry, StoreError};

impl Cache {
    /// The entries of each blob.
    pub(crate) fn entries_by_blob(&self) -> BTreeMap<Digest, Vec<Arc<Entry>>> {
        let mut blobs = BTreeMap::<_, Vec<_>>::new();
        for entry in self.store.entries(|_| true) {
            blobs.entry(entry.digest).or_default().push(entry);
        }
        blobs
    }

    /// Checks an entry's blob, and with `deep` decodes it too. [`CacheError::Damaged`] means that it was set aside.
    pub(crate) fn verify(&self, entry: &Entry, deep: bool, on_read: impl FnMut(&[u8])) -> Result<(), CacheError> {
        if self.store.get(&entry.name).is_none_or(|current| current.digest != entry.digest) {
            // Evicted or replaced since it was listed.
            return Ok(());
        }
        let blob = self.store.open_blob(entry).map_err(|error| match error {
            StoreError::Lost(_) => CacheError::Damaged(error.to_string()),
            _ => CacheError::Unreadable(error.to_string()),
        })?;
        self.check_digest(entry, &blob, on_read)?;
        if deep && entry.name.is_disk() {
            let decoded = self.decode_fully(&blob, entry.size);
            if let Err(CacheError::Damaged(cause)) = &decoded {
                self.set_aside(entry.digest, &blob, cause);
            }
            decoded?;
        }
        Ok(())
    }

    /// Reads all of a blob through `on_read`, and sets it aside if it does not match its digest.
    pub(crate) fn check_digest(
        &self,
        entry: &Entry,
        blob: &Blob,
        mut on_read: impl FnMut(&[u8]),
    ) -> Result<(), CacheError> {
        let mut hasher = Hasher::default();
        blob.scan(entry.size, |bytes| {
            hasher.update(bytes);
            on_read(bytes);
            if self.decoder.is_stopped() { Err(CacheError::abandoned()) } else { Ok(()) }
        })?;
        self.confirm_digest(entry.digest, blob, &hasher)
    }

    /// `hasher` has had all of the blob.
    pub(super) fn confirm_digest(&self, digest: Digest, blob: &Blob, hasher: &Hasher) -> Result<(), CacheError> {
        if hasher.digest() != digest {
            return Err(self.set_aside(digest, blob, "its bytes no longer match their digest"));
        }
        Ok(())
    }

    pub(crate) fn set_aside(&self, digest: Digest, blob: &Blob, cause: &str) -> CacheError {
        for name in self.store.discard(digest, Some(blob.file())) {
            tracing::warn!("{name} is damaged, and was set aside: {cause}");
        }
        CacheError::Damaged(cause.to_owned())
    }
}
