//! Finding room for a seed, and for its disks' views.

use std::collections::HashMap;
use std::sync::Arc;

use super::seeder::Seeder;
use crate::cache::{CacheError, blocking};
use crate::store::{Reclaimable, StoreError};

impl Seeder {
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
