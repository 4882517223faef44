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

/// Counts a foreground job for as long as it waits.
struct Queued<'a>(&'a AtomicUsize);

impl<'a> Queued<'a> {
    fn join(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Decoder {
    pub(super) fn new(max_disk_size: u64) -> Self {
        Self { max_disk_size, ..Self::default() }
    }

    /// Waits for the decoder, ahead of background work.
    pub(super) async fn acquire(&self) -> OwnedMutexGuard<()> {
        let _queued = Queued::join(&self.queued);
        Arc::clone(&self.lock).lock_owned().await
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
        work(&self.job(&|| self.is_stopped()))
    }

    fn job<'a>(&self, cancelled: &'a (dyn Fn() -> bool + Sync)) -> Job<'a> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Job { max_disk_size: self.max_disk_size, threads, cancelled }
    }

    /// Decodes all of a `.raw.xz`, unless it comes to be `unwanted`. It waits for the decoder, so it needs a thread of
    /// its own.
    pub(super) fn verify(&self, blob: &Blob, size: u64, unwanted: impl Fn() -> bool + Sync) -> Result<(), CodecError> {
        let queued = Queued::join(&self.queued);
        let _guard = self.lock.blocking_lock();
        drop(queued);
        codec::verify(blob.file(), size, &self.job(&|| self.is_stopped() || unwanted()))
    }

    /// The same on one thread, giving way to any foreground job with [`CodecError::Cancelled`].
    pub(crate) fn verify_when_idle(&self, blob: &Blob, size: u64) -> Result<(), CodecError> {
        let _guard = self.lock.blocking_lock();
        let cancelled = || self.is_stopped() || self.queued.load(Ordering::Relaxed) > 0;
        codec::verify(blob.file(), size, &Job { max_disk_size: self.max_disk_size, threads: 1, cancelled: &cancelled })
    }
}
