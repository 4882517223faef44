//! The sums behind `.sha256` and `.sha512`. Each takes one pass over the bytes, once, and is then stored.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::complete::{Complete, Content, Identity};
use super::error::CacheError;
use super::flight::{Flights, Job, Phase};
use super::own_thread::on_own_thread;
use super::verify::Verifier;
use crate::model::Algorithm;
use crate::store::Entry;

const READ_STEP: usize = 512 << 10;
/// Each pass has a thread and a buffer. A decoded disk takes far longer than a file, so the two wait apart.
static FILE_PASSES: Semaphore = Semaphore::const_new(4);
static DISK_PASSES: Semaphore = Semaphore::const_new(2);

pub(super) struct Checksums {
    pub(super) verifier: Verifier,
    pub(super) flights: Arc<Flights>,
}

impl Checksums {
    pub(super) async fn of(&self, object: &Complete, algorithm: Algorithm) -> Result<String, CacheError> {
        let label = match (object.identity, algorithm) {
            (Identity::Digest(digest), Algorithm::Sha256) => return Ok(digest.hex()),
            (Identity::Digest(_), Algorithm::Sha512) => "sha512",
            (Identity::DiskIn(_), Algorithm::Sha256) => "raw.sha256",
            (Identity::DiskIn(_), Algorithm::Sha512) => "raw.sha512",
            (Identity::Qcow2Of(_), Algorithm::Sha256) => "qcow2.sha256",
            (Identity::Qcow2Of(_), Algorithm::Sha512) => "qcow2.sha512",
        };
        let entry = object.stored_entry()?;
        let stored =
            || self.verifier.store.get(&entry.name).filter(|now| now.digest == entry.digest)?.sums.get(label).cloned();
        let flight = self.flights.join(
            Job::Checksum(entry.digest, label),
            || stored().is_some(),
            || {
                let verifier = self.verifier.clone();
                let object = object.clone();
                let entry = Arc::clone(entry);
                let passes = if matches!(object.content, Content::Disk(_)) { &DISK_PASSES } else { &FILE_PASSES };
                let compute = move || {
                    let sum = match algorithm {
                        Algorithm::Sha256 => sum::<sha2::Sha256>(&verifier, &object, &entry),
                        Algorithm::Sha512 => sum::<sha2::Sha512>(&verifier, &object, &entry),
                    }?;
                    // On a full disk it is just computed again next time.
                    let _ =
                        verifier.store.update(&entry, |record| drop(record.sums.insert(label.to_owned(), sum.clone())));
                    Ok(Phase::Done(Complete::in_memory(sum, None)?))
                };
                async move {
                    let _turn = passes.acquire().await;
                    on_own_thread(compute).await?
                }
            },
        );
        match flight {
            Some(flight) => Ok(String::from_utf8_lossy(&flight.result().await?.bytes().await?).into_owned()),
            None => stored().ok_or_else(|| CacheError::Vanished(entry.name.clone())),
        }
    }
}

fn sum<H: sha2::Digest>(verifier: &Verifier, object: &Complete, entry: &Entry) -> Result<String, CacheError> {
    let mut hasher = H::new();
    match &object.content {
        Content::Memory(bytes) => hasher.update(bytes),
        // A sum of bytes that have rotted would vouch for them.
        Content::File(blob) => verifier.check_digest(entry, blob, |bytes| hasher.update(bytes))?,
        Content::Disk(view) => {
            let mut offset = 0;
            while offset < object.size {
                if verifier.decoder.is_stopped() {
                    return Err(CacheError::Abandoned);
                }
                let bytes = view.decode(offset, READ_STEP)?;
                hasher.update(&bytes);
                offset += bytes.len() as u64;
            }
        }
    }
    Ok(hex::encode(hasher.finalize()))
}
