//! Finding out whether stored bytes are still what they were. All that is not `async` blocks.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::decoder::Decoder;
use super::error::{CacheError, blocking};
use super::own_thread::on_own_thread;
use crate::codec::{self, CodecError};
use crate::model::{Digest, Hasher};
use crate::store::{Blob, Entry, Store, StoreError};

#[derive(Clone)]
pub(crate) struct Verifier {
    pub(crate) store: Arc<Store>,
    pub(crate) decoder: Arc<Decoder>,
}

impl Verifier {
    pub(crate) fn entries_by_blob(&self) -> BTreeMap<Digest, Vec<Arc<Entry>>> {
        let mut blobs = BTreeMap::<_, Vec<_>>::new();
        for entry in self.store.entries(|_| true) {
            blobs.entry(entry.digest).or_default().push(entry);
        }
        blobs
    }

    /// Checks an entry's blob, and with `deep` decodes it too. [`CacheError::Damaged`] means that it was set aside.
    ///
    /// With `deep` it waits for the decoder, so it needs a thread of its own.
    pub(crate) fn verify(&self, entry: &Entry, deep: bool, on_read: impl FnMut(&[u8])) -> Result<(), CacheError> {
        if self.store.get(&entry.name).is_none_or(|current| current.digest != entry.digest) {
            // Evicted or replaced since it was listed.
            return Ok(());
        }
        let blob = self.store.open_blob(entry).map_err(|error| match error {
            StoreError::Lost(_) => CacheError::damaged(error),
            _ => CacheError::Unreadable(Arc::new(error)),
        })?;
        self.check_digest(entry, &blob, on_read)?;
        if deep && entry.name.is_disk() {
            self.set_aside_if_damaged(entry, &blob, self.decoder.verify(&blob, entry.size, || false))?;
        }
        Ok(())
    }

    /// Checks a disk's blob, and decodes it unless that has been done. It holds no thread while it waits.
    pub(super) async fn verify_disk(&self, disk: Arc<Entry>) -> Result<(), CacheError> {
        let verifier = self.clone();
        let hashed = Arc::clone(&disk);
        blocking(move || verifier.verify(&hashed, false, |_| {})).await??;
        if disk.decoded {
            return Ok(());
        }
        let decoder = self.decoder.acquire().await;
        let verifier = self.clone();
        let decode = move || {
            let _decoder = decoder;
            let blob = verifier.store.open_blob(&disk)?;
            let verdict = verifier.decoder.run(|job| codec::verify(blob.file(), disk.size, job));
            Ok(verifier.set_aside_if_damaged(&disk, &blob, verdict)?)
        };
        on_own_thread(decode).await?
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
            if self.decoder.is_stopped() { Err(CacheError::Abandoned) } else { Ok(()) }
        })?;
        self.confirm_digest(entry.digest, blob, &hasher)
    }

    /// `hasher` has had all of the blob.
    pub(crate) fn confirm_digest(&self, digest: Digest, blob: &Blob, hasher: &Hasher) -> Result<(), CacheError> {
        const CAUSE: &str = "its bytes no longer match their digest";
        if hasher.digest() != digest {
            self.set_aside(digest, blob, CAUSE);
            return Err(CacheError::damaged(CAUSE));
        }
        Ok(())
    }

    /// Passes on the result of decoding `blob`.
    pub(crate) fn set_aside_if_damaged(
        &self,
        entry: &Entry,
        blob: &Blob,
        decoded: Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        if let Err(cause @ CodecError::Damaged(_)) = &decoded {
            self.set_aside(entry.digest, blob, cause);
        }
        decoded
    }

    fn set_aside(&self, digest: Digest, blob: &Blob, cause: impl Display) {
        for name in self.store.discard(digest, Some(blob.file())) {
            tracing::warn!("{name} is damaged, and was set aside: {cause}");
        }
    }
}
