//! What a server does in the background: housekeeping, decoding new disks, and the scrub.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Cache, blocking};
use crate::codec::CodecError;
use crate::model::Digest;
use crate::sys;

/// At most this much of the order of use is forgotten in a crash.
const SECONDS_BETWEEN_FLUSHES: u32 = 10;
/// So that a server that is restarted more often than the interval still scrubs.
const FIRST_SCRUB: Duration = Duration::from_secs(600);
const SCRUB_BYTES_PER_SECOND: u64 = 16 << 20;

impl Cache {
    pub(crate) fn start_upkeep(self: &Arc<Self>, scrub_interval: Option<Duration>) {
        let cache = Arc::clone(self);
        tokio::task::spawn_blocking(move || {
            cache.adopt_strangers();
            if let Err(error) = cache.store.trim() {
                tracing::warn!("cannot evict down to the quota: {error}");
            }
        });
        tokio::spawn(Arc::clone(self).keep_house());
        tokio::spawn(Arc::clone(self).check_new_disks());
        if let Some(interval) = scrub_interval {
            tokio::spawn(Arc::clone(self).scrub(interval));
        }
        if self.upstreams.shared().is_some() {
            tokio::spawn(Arc::clone(self).keep_sharing());
        }
    }

    /// Ends the long work and saves what is only in memory. Blocks.
    pub(crate) fn shut_down(&self) {
        self.decoder.stop();
        if let Err(error) = self.store.flush() {
            tracing::warn!("cannot save the order of use: {error}");
        }
    }

    async fn keep_house(self: Arc<Self>) {
        for second in (0..SECONDS_BETWEEN_FLUSHES).rev().cycle() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.telemetry.tick();
            let cache = Arc::clone(&self);
            // A failure here loses nothing that was promised, and a full disk is reported where it matters.
            let _ = blocking(move || {
                cache.store.close_idle_blobs();
                cache.disks.close_unused();
                if second == 0 { cache.store.flush() } else { cache.store.save_missed() }
            })
            .await;
        }
    }

    async fn check_new_disks(self: Arc<Self>) {
        // Those beyond the limits, or unreadable: trying again would not help.
        let mut passed_over = HashSet::new();
        loop {
            self.to_check.notified().await;
            let unchecked = self.store.entries(|entry| entry.name.is_disk() && !entry.decoded);
            for entry in unchecked {
                if passed_over.contains(&entry.digest) {
                    continue;
                }
                let (cache, digest) = (Arc::clone(&self), entry.digest);
                match at_low_priority(move || cache.check_disk(&entry.name, digest)).await {
                    Some(Err(CodecError::Cancelled)) if !self.decoder.is_stopped() => self.to_check.notify_one(),
                    Some(Ok(())) => {}
                    _ => drop(passed_over.insert(digest)),
                }
            }
        }
    }

    fn check_disk(&self, key: &crate::model::Key, digest: Digest) -> Result<(), CodecError> {
        let Some(entry) = self.store.get(key).filter(|entry| entry.digest == digest && !entry.decoded) else {
            return Ok(());
        };
        let Ok(blob) = self.store.open_blob(&entry) else { return Ok(()) };
        match self.decode_when_idle(&blob, entry.size) {
            Err(CodecError::Damaged(cause)) => drop(self.set_aside(digest, &blob, &cause)),
            Err(error) => return Err(error),
            Ok(()) => {
                let mut edit = self.store.edit();
                edit.update(key, |record| record.decoded |= record.digest == digest);
                edit.commit().map_err(|error| CodecError::Write(std::io::Error::other(error)))?;
                self.to_share.notify_one();
            }
        }
        Ok(())
    }

    async fn scrub(self: Arc<Self>, interval: Duration) {
        tokio::time::sleep(interval.min(FIRST_SCRUB)).await;
        loop {
            let cache = Arc::clone(&self);
            at_low_priority(move || {
                let pace = |bytes: &[u8]| {
                    std::thread::sleep(Duration::from_micros(bytes.len() as u64 * 1_000_000 / SCRUB_BYTES_PER_SECOND));
                };
                for entry in cache.entries_by_blob().values().filter_map(|entries| entries.first()) {
                    // Damage is logged where it is set aside.
                    let _ = cache.verify(entry, false, pace);
                }
            })
            .await;
            tokio::time::sleep(interval).await;
        }
    }
}

/// On a thread of its own, since a lowered priority would stay with one from the pool.
async fn at_low_priority<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("upkeep".to_owned());
    thread
        .spawn(move || {
            sys::lower_thread_priority();
            let _ = sender.send(work());
        })
        .ok()?;
    result.await.ok()
}
