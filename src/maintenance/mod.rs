//! What a server does in the background.

mod adopt;
mod replicate;
mod scrub;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use adopt::adopt_untracked;
pub(crate) use replicate::Replicator;

use crate::cache::{Cache, Views, blocking};
use crate::store::Store;
use crate::telemetry::Telemetry;

/// At most this much of the order of use is forgotten in a crash.
const SECONDS_BETWEEN_FLUSHES: u32 = 10;

pub(crate) fn start(cache: &Cache, scrub_interval: Option<Duration>) {
    let (ingester, adopted) = (Arc::clone(&cache.ingester), cache.adopted.clone());
    tokio::task::spawn_blocking(move || {
        adopt_untracked(&ingester, &adopted);
        if let Err(error) = ingester.store.trim() {
            tracing::warn!("cannot evict down to the quota: {error}");
        }
    });
    tokio::spawn(every_second(Arc::clone(&cache.store), Arc::clone(&cache.views), Arc::clone(&cache.telemetry)));
    tokio::spawn(scrub::decode_new_disks(cache.verifier.clone(), Arc::clone(&cache.ingester)));
    if let Some(interval) = scrub_interval {
        tokio::spawn(scrub::rehash_all(cache.verifier.clone(), interval));
    }
    if let Some(replicator) = Replicator::new(cache) {
        tokio::spawn(replicator.run(cache.ingester.news.subscribe()));
    }
}

/// Ends the long work and saves what is only in memory. Blocks.
pub(crate) fn shut_down(cache: &Cache) {
    cache.verifier.decoder.stop();
    if let Err(error) = cache.store.flush() {
        tracing::warn!("cannot save the order of use: {error}");
    }
}

async fn every_second(store: Arc<Store>, views: Arc<Views>, telemetry: Arc<Telemetry>) {
    for second in (0..SECONDS_BETWEEN_FLUSHES).rev().cycle() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        telemetry.tick();
        let (store, views) = (Arc::clone(&store), Arc::clone(&views));
        // A failure here loses nothing that was promised, and a full disk is reported where it matters.
        let _ = blocking(move || {
            store.close_idle_blobs();
            views.close_unused();
            crate::codec::drop_idle_frames();
            crate::memory::tidy();
            if second == 0 { store.flush() } else { store.save_missed() }
        })
        .await;
    }
}
