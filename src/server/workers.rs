//! The server's threads, each with its own runtime: one that accepts, and a worker for each core.
//!
//! A connection stays on one worker, so that its socket stays in one core's caches and no thread has to wake another.
//! Fills, commands and maintenance run elsewhere, and never block any of these threads.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

/// For each worker. While the disk hangs, further reads queue.
const MOST_BLOCKING_THREADS: usize = 16;

pub(crate) struct Workers {
    acceptor: Handle,
    /// Each connection holds a reference, so the reference count is the worker's load.
    handles: Vec<Arc<Handle>>,
    /// Each thread holds a receiver until its connections are gone.
    stopping: watch::Sender<bool>,
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let stopping = watch::Sender::new(false);
        let acceptor = start_thread("accept", stopping.subscribe())?;
        let mut handles = Vec::new();
        for _ in 0..count {
            handles.push(Arc::new(start_thread("worker", stopping.subscribe())?));
        }
        Ok(Self { acceptor, handles, stopping })
    }

    /// The runtime for the accept loops. Nothing that touches the store may run on it, or a disk that hangs would
    /// keep even `/healthz` from being answered.
    pub(super) fn acceptor(&self) -> &Handle {
        &self.acceptor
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

fn start_thread(name: &str, mut stopping: watch::Receiver<bool>) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().max_blocking_threads(MOST_BLOCKING_THREADS).enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        let _ = runtime.block_on(stopping.changed());
        runtime.shutdown_background();
    })?;
    Ok(handle)
}
