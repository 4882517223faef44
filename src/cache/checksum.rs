//! The sums behind `.sha256` and `.sha512`. Each takes one pass over the bytes, once, and is then stored.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;

use super::object::Content;
use super::{Cache, CacheError, Complete, Identity};
use crate::model::{Algorithm, Digest};
use crate::store::Entry;

const READ_STEP: usize = 512 << 10;

type Pass = Shared<BoxFuture<'static, Result<String, CacheError>>>;

#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<(Digest, &'static str), Pass>>);

impl Cache {
    /// In hex. The pass goes on if the caller leaves, so that its retry succeeds.
    pub(crate) async fn checksum(
        self: &Arc<Self>,
        object: &Complete,
        algorithm: Algorithm,
    ) -> Result<String, CacheError> {
        let label = match (object.identity, algorithm) {
            (Identity::Digest(digest), Algorithm::Sha256) => return Ok(digest.hex()),
            (Identity::Digest(_), Algorithm::Sha512) => "sha512",
            (Identity::DiskIn(_), Algorithm::Sha256) => "raw.sha256",
            (Identity::DiskIn(_), Algorithm::Sha512) => "raw.sha512",
        };
        let entry = Arc::clone(object.stored_entry()?);
        let pass = {
            let mut running = self.checksums.0.lock();
            let current = self.store.get(&entry.name).filter(|current| current.digest == entry.digest);
            if let Some(sum) = current.and_then(|current| current.sums.get(label).cloned()) {
                return Ok(sum);
            }
            let slot = running.entry((entry.digest, label));
            let start = || {
                let (cache, object) = (Arc::clone(self), object.clone());
                let pass = tokio::task::spawn_blocking(move || {
                    let sum = cache.compute(&object, &entry, algorithm, label);
                    cache.checksums.0.lock().remove(&(entry.digest, label));
                    sum
                });
                pass.map(|ended| ended.unwrap_or_else(|_| Err(CacheError::abandoned()))).boxed().shared()
            };
            slot.or_insert_with(start).clone()
        };
        pass.await
    }

    fn compute(
        &self,
        object: &Complete,
        entry: &Entry,
        algorithm: Algorithm,
        label: &str,
    ) -> Result<String, CacheError> {
        let sum = match algorithm {
            Algorithm::Sha256 => self.sum::<sha2::Sha256>(object, entry),
            Algorithm::Sha512 => self.sum::<sha2::Sha512>(object, entry),
        }?;
        let mut edit = self.store.edit();
        if edit.get(&entry.name).is_some_and(|current| current.digest == entry.digest) {
            edit.update(&entry.name, |record| drop(record.sums.insert(label.to_owned(), sum.clone())));
        }
        // On a full disk it is just computed again next time.
        let _ = edit.commit();
        Ok(sum)
    }

    fn sum<H: sha2::Digest>(&self, object: &Complete, entry: &Entry) -> Result<String, CacheError> {
        let mut hasher = H::new();
        match &object.content {
            Content::Memory(bytes) => hasher.update(bytes),
            // A sum of bytes that have rotted would vouch for them.
            Content::File(blob) => self.check_digest(entry, blob, |bytes| hasher.update(bytes))?,
            Content::Disk(view) => {
                let mut offset = 0;
                while offset < object.size && !self.decoder.is_stopped() {
                    let bytes = view.disk.zeros(offset).map_or_else(|| view.decode(offset, READ_STEP), Ok)?;
                    hasher.update(&bytes);
                    offset += bytes.len() as u64;
                }
                if offset < object.size {
                    return Err(CacheError::abandoned());
                }
            }
        }
        Ok(hex::encode(hasher.finalize()))
    }
}
