//! Looking for damage at low priority: decoding each new disk once, and re-hashing the whole store now and then.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::cache::{Cache, Verifier};
use crate::codec::CodecError;
use crate::store::Entry;
use crate::sys;

/// So that a server that is restarted more often than the interval still scrubs.
const FIRST_SCRUB: Duration = Duration::from_secs(600);
const PAUSE_FOR_MEMORY: Duration = Duration::from_secs(30);
const SCRUB_BYTES_PER_SECOND: u64 = 16 << 20;

/// Also signals `news` for each disk that passes, since it may be shared from then on.
pub(super) async fn decode_new_disks(cache: Arc<Cache>) {
    let verifier = cache.verifier();
    // Those beyond the limits, or unreadable: trying again would not help.
    let mut skipped = HashSet::new();
    while !verifier.decoder.is_stopped() {
        let is_unchecked = |entry: &Entry| entry.name.is_disk() && !entry.decoded && !skipped.contains(&entry.digest);
        for entry in verifier.store.entries(is_unchecked) {
            let verifier = verifier.clone();
            let digest = entry.digest;
            match at_low_priority(move || decode(&verifier, &entry)).await {
                Some(Ok(()) | Err(CodecError::Damaged(_))) => cache.news().send_replace(()),
                Some(Err(CodecError::Cancelled)) => cache.new_disks().notify_one(),
                Some(Err(CodecError::Memory(_))) => {
                    tokio::time::sleep(PAUSE_FOR_MEMORY).await;
                    cache.new_disks().notify_one();
                }
                Some(Err(_)) | None => {
                    skipped.insert(digest);
                }
            }
        }
        cache.new_disks().notified().await;
    }
}

fn decode(verifier: &Verifier, entry: &Entry) -> Result<(), CodecError> {
    if verifier.store.get(&entry.name).is_none_or(|now| now.digest != entry.digest || now.decoded) {
        return Ok(());
    }
    let failed = |error| CodecError::Read(std::io::Error::other(error));
    let blob = verifier.store.open_blob(entry).map_err(failed)?;
    let verdict = verifier.decoder.verify_when_idle(&blob, entry.size);
    verifier.set_aside_if_damaged(entry, &blob, verdict)?;
    verifier.store.update(entry, |record| record.decoded = true).map_err(failed)
}

pub(super) async fn rehash_all(verifier: Verifier, interval: Duration) {
    tokio::time::sleep(interval.min(FIRST_SCRUB)).await;
    loop {
        let verifier = verifier.clone();
        at_low_priority(move || {
            let pace = |bytes: &[u8]| {
                std::thread::sleep(Duration::from_micros(bytes.len() as u64 * 1_000_000 / SCRUB_BYTES_PER_SECOND));
            };
            for entry in verifier.entries_by_blob().values().filter_map(|entries| entries.first()) {
                // Damage is logged where it is set aside.
                let _ = verifier.verify(entry, false, pace);
            }
        })
        .await;
        tokio::time::sleep(interval).await;
    }
}

/// Uses a thread of its own, since a lowered priority would stay with one from the pool.
async fn at_low_priority<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = oneshot::channel();
    let run = move || {
        sys::lower_thread_priority();
        let _ = sender.send(work());
    };
    std::thread::Builder::new().name("scrub".to_owned()).spawn(run).ok()?;
    result.await.ok()
}
