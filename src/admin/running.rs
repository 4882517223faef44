//! A command while it runs.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::cache::{Cache, blocking, on_own_thread};
use crate::command::{CommandError, Reporter};
use crate::memory::Lease;
use crate::model::Key;
use crate::store::Hold;

/// Commands leave the rest of the pool to fills.
static POOL_THREADS: Semaphore = Semaphore::const_new(4);

pub(super) struct Running {
    pub(super) cache: Arc<Cache>,
    pub(super) reporter: Reporter,
    /// What the command has fetched or relies on, until it ends.
    pub(super) hold: Hold,
    pub(super) _lease: Lease,
}

impl Running {
    /// For work that waits only for the store.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        let running = Arc::clone(self);
        let permit = POOL_THREADS.acquire().await;
        blocking(move || {
            let _permit = permit;
            work(&running)
        })
        .await?
    }

    /// For work that may wait for long: for its input, its output, memory or the decoder. The command has a turn.
    pub(super) async fn on_own_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        let running = Arc::clone(self);
        on_own_thread(move || work(&running)).await?
    }

    /// Fails naming those of `keys` that are not stored.
    pub(super) fn require_stored(&self, keys: &[Key]) -> Result<(), CommandError> {
        let absent = keys.iter().filter(|key| self.cache.store().get(key).is_none());
        CommandError::unless_empty("not stored (`list` shows what is, and `seed` fetches more)", absent)
    }
}
