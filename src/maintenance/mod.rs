//! What a server does in the background.

mod adopt;
mod replicate;
mod scrub;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use adopt::adopt_untracked;
pub(crate) use replicate::Replicator;

use crate::cache::{Cache, blocking, on_own_thread};

/// At most this much of the order of use is forgotten in a crash.
const SECONDS_BETWEEN_FLUSHES: u32 = 10;

pub(crate) fn start(cache: &Arc<Cache>, scrub_interval: Option<Duration>) {
    let adopting = Arc::clone(cache);
    tokio::spawn(on_own_thread(move || {
        adopt_untracked(&adopting);
        if let Err(error) = adopting.store().trim() {
            tracing::warn!("cannot evict down to the quota: {error}");
        }
    }));
    tokio::spawn(every_second(Arc::clone(cache)));
    tokio::spawn(scrub::decode_new_disks(Arc::clone(cache)));
    if let Some(interval) = scrub_interval {
        tokio::spawn(scrub::rehash_all(cache.verifier().clone(), interval));
    }
    if let Some(replicator) = Replicator::new(cache) {
        tokio::spawn(replicator.run(cache.news().subscribe()));
    }
}

/// Ends the long work and saves what is only in memory. Blocks.
pub(crate) fn shut_down(cache: &Cache) {
    cache.verifier().decoder.stop();
    if let Err(error) = cache.store().flush() {
        tracing::warn!("cannot save the order of use: {error}");
    }
}

async fn every_second(cache: Arc<Cache>) {
    for seconds_to_flush in (0..SECONDS_BETWEEN_FLUSHES).rev().cycle() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        cache.telemetry().tick();
        let cache = Arc::clone(&cache);
        // A failure here loses nothing that was promised, and a full disk is reported where it matters.
        let _ = blocking(move || {
            cache.close_unused();
            crate::codec::drop_idle_frames();
            crate::memory::tidy();
            if seconds_to_flush == 0 { cache.store().flush() } else { cache.store().save_misses() }
        })
        .await;
    }
}
