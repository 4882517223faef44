//! The one decoder: a single disk is decoded at a time, which is what bounds the memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::codec::{self, CodecError, Job};
use crate::store::Blob;

#[derive(Default)]
pub(crate) struct Decoder {
    max_disk_size: u64,
    lock: Arc<Mutex<()>>,
    /// Number of queued foreground jobs.
    queued: AtomicUsize,
    stopped: AtomicBool,
}

impl Decoder {
    pub(super) fn new(max_disk_size: u64) -> Self {
        Self { max_disk_size, ..Self::default() }
    }

    /// Waits for the decoder, ahead of background work. The future must be run to its end.
    pub(super) async fn acquire(&self) -> OwnedMutexGuard<()> {
        self.queued.fetch_add(1, Ordering::Relaxed);
        let guard = Arc::clone(&self.lock).lock_owned().await;
        self.queued.fetch_sub(1, Ordering::Relaxed);
        guard
    }

    /// Ends decoding and hashing, for shutdown.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Runs `work` with every core. The caller has acquired the decoder.
    pub(super) fn run<T>(&self, work: impl FnOnce(&Job<'_>) -> T) -> T {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        work(&Job { max_disk_size: self.max_disk_size, threads, cancelled: &|| self.is_stopped() })
    }

    /// Decodes all of a `.raw.xz`. Blocks.
    pub(super) fn verify(&self, blob: &Blob, size: u64) -> Result<(), CodecError> {
        let _guard = tokio::runtime::Handle::current().block_on(self.acquire());
        self.run(|job| codec::verify(blob.file(), size, job))
    }

    /// The same on one thread, giving way to any foreground job with [`CodecError::Cancelled`].
    pub(crate) fn verify_when_idle(&self, blob: &Blob, size: u64) -> Result<(), CodecError> {
        let _guard = self.lock.blocking_lock();
        let cancelled = || self.is_stopped() || self.queued.load(Ordering::Relaxed) > 0;
        codec::verify(blob.file(), size, &Job { max_disk_size: self.max_disk_size, threads: 1, cancelled: &cancelled })
    }
}
