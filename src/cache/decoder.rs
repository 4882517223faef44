//! The one decoder: a single disk is decoded at a time, which is what bounds the memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Cache, CacheError};
use crate::codec::{self, CodecError, Job};
use crate::store::Blob;

#[derive(Default)]
pub(super) struct Decoder {
    turn: Arc<Mutex<()>>,
    /// How many are waiting whom a person or a client is waiting for.
    urgent: AtomicUsize,
    stopped: AtomicBool,
}

struct Urgent<'a>(&'a AtomicUsize);

impl Drop for Urgent<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Decoder {
    fn urge(&self) -> Urgent<'_> {
        self.urgent.fetch_add(1, Ordering::Relaxed);
        Urgent(&self.urgent)
    }

    pub(super) async fn take_turn(&self) -> OwnedMutexGuard<()> {
        let _urgent = self.urge();
        Arc::clone(&self.turn).lock_owned().await
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }
}

impl Cache {
    /// Runs `work` with every core. The caller holds the turn.
    pub(super) fn with_job<T>(&self, work: impl FnOnce(&Job<'_>) -> T) -> T {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        work(&Job { max_disk_size: self.settings.max_disk_size, threads, cancelled: &|| self.decoder.is_stopped() })
    }

    /// Decodes all of a `.raw.xz`. Blocks.
    pub(crate) fn decode_fully(&self, blob: &Blob, size: u64) -> Result<(), CacheError> {
        let urgent = self.decoder.urge();
        let _turn = self.decoder.turn.blocking_lock();
        drop(urgent);
        Ok(self.with_job(|job| codec::verify(blob.file(), size, job))?)
    }

    /// The same on one thread, giving way with [`CodecError::Cancelled`] to anyone who needs the decoder.
    pub(super) fn decode_when_idle(&self, blob: &Blob, size: u64) -> Result<(), CodecError> {
        let _turn = self.decoder.turn.blocking_lock();
        let cancelled = || self.decoder.is_stopped() || self.decoder.urgent.load(Ordering::Relaxed) > 0;
        codec::verify(
            blob.file(),
            size,
            &Job { max_disk_size: self.settings.max_disk_size, threads: 1, cancelled: &cancelled },
        )
    }
}
