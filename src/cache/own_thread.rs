//! Threads for work that may wait for long: for the decoder, for memory or for a pipe.
//!
//! Such work must stay off the runtime's pool, since whoever it waits for may need a thread from that pool.

use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::oneshot;

use super::error::CacheError;

/// Each thread holds it for reading.
static RUNNING: RwLock<()> = RwLock::new(());

/// Runs `work` inside the current span, and to its end. The caller bounds how many run at once.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CacheError> {
    let span = tracing::Span::current();
    let (sender, result) = oneshot::channel();
    let run = move || {
        let _running = RUNNING.read();
        let _ = sender.send(span.in_scope(work));
    };
    if let Err(error) = std::thread::Builder::new().name("work".to_owned()).spawn(run) {
        tracing::warn!("cannot start a thread: {error}; check the limit on threads");
    }
    result.await.map_err(|_| CacheError::Abandoned)
}

/// At shutdown, gives the threads time to delete what they had staged.
pub(crate) fn wait_for_own_threads(patience: Duration) {
    drop(RUNNING.try_write_for(patience));
}
