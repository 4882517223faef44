//! A thread for each core, each with a runtime of its own. A connection stays on one, so that its socket stays warm in
//! one core's caches and no thread has to wake another. Fills and upkeep run elsewhere, and never hold a lane up.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

pub(crate) struct Lanes {
    /// Each connection holds a reference, which is how they are counted.
    handles: Vec<Arc<Handle>>,
    /// Each thread holds a receiver until its connections are gone.
    stopping: watch::Sender<bool>,
}

impl Lanes {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let stopping = watch::Sender::new(false);
        let start = |_| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, mut stopping) = (Arc::new(runtime.handle().clone()), stopping.subscribe());
            std::thread::Builder::new().name("lane".to_owned()).spawn(move || {
                let _ = runtime.block_on(stopping.changed());
                runtime.shutdown_background();
            })?;
            Ok(handle)
        };
        Ok(Self { handles: (0..count).map(start).collect::<io::Result<_>>()?, stopping })
    }

    /// Runs `connection` on the lane that has the fewest.
    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let Some(lane) = self.handles.iter().min_by_key(|lane| Arc::strong_count(lane)) else { return };
        let counted = Arc::clone(lane);
        lane.spawn(async move {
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
