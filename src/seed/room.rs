//! Finding room for a seed, and for its disks' views.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::seeder::Seeder;
use crate::cache::{CacheError, blocking};
use crate::model::Digest;
use crate::store::{Reclaimable, StoreError};

/// Room for the layers of an image that is on its way in. Dropping it lets those that wait for room look again.
pub(super) struct Claim<'a> {
    all: &'a watch::Sender<u64>,
    bytes: u64,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.all.send_modify(|all| *all -= self.bytes);
    }
}

impl Seeder {
    /// Images that fit only one at a time take turns. Together they would evict for layers of which some then fail.
    pub(super) async fn claim_room(&self, layers: HashMap<Digest, u64>) -> Result<Claim<'_>, CacheError> {
        let layers = Arc::new(layers);
        let mut claimed = self.claimed.subscribe();
        loop {
            let only_claimant = self.claiming.lock().await;
            let others = *claimed.borrow_and_update();
            let needed = self.size_of_absent(Arc::clone(&layers)).await?;
            if needed == 0 {
                return Ok(Claim { all: &self.claimed, bytes: 0 });
            }
            let all = needed.saturating_add(others);
            match self.making_room(Reclaimable::RetiredAndDerived, || self.check_room(all)).await {
                Err(CacheError::NoRoom(_)) if others > 0 => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    self.claimed.send_modify(|all| *all += needed);
                    return Ok(Claim { all: &self.claimed, bytes: needed });
                }
            }
            drop(only_claimant);
            let _ = claimed.wait_for(|now| *now != others).await;
        }
    }

    /// Another image may have brought some of the same layers.
    async fn size_of_absent(&self, layers: Arc<HashMap<Digest, u64>>) -> Result<u64, CacheError> {
        let store = Arc::clone(self.cache.store());
        blocking(move || {
            let absent = layers.iter().filter(|(digest, _)| !store.has_blob(**digest));
            absent.map(|(_, size)| *size).fold(0, u64::saturating_add)
        })
        .await
    }

    pub(super) async fn check_room(&self, needed: u64) -> Result<(), CacheError> {
        let store = Arc::clone(self.cache.store());
        Ok(blocking(move || store.check_room(needed)).await??)
    }

    /// Repeats `work` while it lacks room that the store can reclaim for a seed.
    pub(super) async fn making_room<T, F: Future<Output = Result<T, CacheError>>>(
        &self,
        what: Reclaimable,
        work: impl Fn() -> F,
    ) -> Result<T, CacheError> {
        loop {
            let evictions = self.cache.store().evictions();
            let result = work().await;
            let Err(CacheError::NoRoom(cause)) = &result else { return result };
            let Some(&(StoreError::OverQuota { needed, .. } | StoreError::DiskFull { needed, .. })) =
                cause.downcast_ref()
            else {
                return result;
            };
            let store = Arc::clone(self.cache.store());
            // Another seed may have just reclaimed enough for both.
            if !blocking(move || store.reclaim(needed, what)).await?? && self.cache.store().evictions() == evictions {
                return result;
            }
        }
    }

    /// Says which pinned disks have no views, and what quota would hold them.
    pub(super) fn warn_of_missing_views(&self) {
        let store = self.cache.store();
        let without_room = self.cache.disks_without_views();
        let disks: Vec<_> = without_room.iter().filter_map(|key| store.get(key)).filter(|disk| disk.pinned).collect();
        let sizes: HashMap<_, _> =
            disks.iter().map(|disk| (disk.digest, disk.derived_size.unwrap_or(disk.size))).collect();
        if let Some(first) = disks.first() {
            // One more MiB covers the lists and schematics that come along.
            let quota = (store.usage().pinned_bytes + sizes.values().sum::<u64>()).div_ceil(1 << 20) + 1;
            self.reporter.warn(format_args!(
                "there is no room for the views of {} disks, such as {}, so importers get the much slower xz; \
                 they fit with --max-size {quota}MiB on a volume of that size",
                disks.len(),
                first.name
            ));
        }
    }
}
