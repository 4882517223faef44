//! Starting a server, and stopping it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;

use super::admission::Pool;
use super::listener;
use super::pacing::Pacing;
use super::ports::{Listeners, Port};
use super::secrets::Secrets;
use super::settings::ServerSettings;
use super::state::Server;
use super::workers::Workers;
use crate::cache::{Cache, blocking};
use crate::seed::PendingSeeds;

/// How long a connection must have been idle to give way to a new one.
const IDLE_GRACE: Duration = Duration::from_secs(2);
const OPERATIONS_CONNECTIONS: usize = 256;
const REFUSED_CONNECTIONS: usize = 128;
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

impl Server {
    pub(crate) fn start(
        mut settings: ServerSettings,
        secrets: Secrets,
        listeners: Listeners,
        workers: Workers,
        cache: Arc<Cache>,
        seeds: Arc<PendingSeeds>,
    ) -> io::Result<Arc<Self>> {
        // With port 0, only the socket knows the address that the status page must give.
        if let Some(address) = listeners.address_of(Port::Plain) {
            settings.listen = address;
        }
        settings.ops_listen = listeners.address_of(Port::Operations);
        let server = Arc::new(Self {
            connections: Pool::new(settings.max_connections, IDLE_GRACE),
            operations_connections: Pool::new(OPERATIONS_CONNECTIONS, IDLE_GRACE),
            refused_connections: Pool::new(REFUSED_CONNECTIONS, Duration::ZERO),
            pacing: settings.pace_ranges.then(Pacing::default),
            settings,
            secrets,
            cache,
            seeds,
            workers,
            draining: watch::Sender::new(false),
        });
        server.start_accepting(listeners)?;
        if server.secrets.has_files() {
            tokio::spawn(Arc::clone(&server).reload_secrets());
        }
        Ok(server)
    }

    /// Lets transfers finish. The ports stay open meanwhile, so that `/readyz` can say so.
    pub(crate) async fn drain(&self) {
        self.draining.send_replace(true);
        let patience = self.settings.drain_timeout;
        if tokio::time::timeout(patience, self.draining.closed()).await.is_err() {
            let open = self.connections.len();
            tracing::warn!("cutting {open} connections that did not finish in {}s", patience.as_secs_f64());
        }
    }

    /// Closes the ports, and cuts the connections that are still open.
    pub(crate) async fn stop(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.workers.stop()).await;
    }

    fn start_accepting(self: &Arc<Self>, listeners: Listeners) -> io::Result<()> {
        // A socket is polled by the runtime that is current when tokio is given it.
        let _on_acceptor = self.workers.acceptor().enter();
        for (port, socket) in listeners.bound {
            let socket = TcpListener::from_std(socket)?;
            port.announce(socket.local_addr()?);
            tokio::spawn(listener::accept(Arc::clone(self), port, socket));
        }
        Ok(())
    }

    async fn reload_secrets(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let server = Arc::clone(&self);
            let _ = blocking(move || server.secrets.reload()).await;
        }
    }
}
