//! A thread for each core, each with its own runtime. A connection stays on one worker, so that its socket stays in
//! one core's caches and no thread has to wake another. Fills and maintenance run elsewhere, and never block a worker.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

/// For each worker. While the disk hangs, further reads queue.
const MOST_BLOCKING_THREADS: usize = 16;

pub(crate) struct Workers {
    /// Each connection holds a reference, so the reference count is the worker's load.
    handles: Vec<Arc<Handle>>,
    /// Each thread holds a receiver until its connections are gone.
    stopping: watch::Sender<bool>,
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let stopping = watch::Sender::new(false);
        let start = |_| {
            let runtime =
                Builder::new_current_thread().max_blocking_threads(MOST_BLOCKING_THREADS).enable_all().build()?;
            let (handle, mut stopping) = (Arc::new(runtime.handle().clone()), stopping.subscribe());
            std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
                let _ = runtime.block_on(stopping.changed());
                runtime.shutdown_background();
            })?;
            Ok(handle)
        };
        Ok(Self { handles: (0..count).map(start).collect::<io::Result<_>>()?, stopping })
    }

    /// Runs `connection` on the worker that has the fewest connections.
    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let Some(worker) = self.handles.iter().min_by_key(|worker| Arc::strong_count(worker)) else { return };
        let counted = Arc::clone(worker);
        worker.spawn(async move {
            connection.await;
            drop(counted);
        });
    }

    /// Cuts the connections that are left, which logs their transfers.
    pub(super) async fn stop(&self) {
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }
}
