//! HTTP: listeners, routes, and bodies that know what the socket took.

mod auth;
mod body;
mod decision;
mod error;
mod lanes;
mod listener;
mod memo;
mod pacing;
mod respond;
mod routes;
mod socket;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::cache::Cache;
use crate::seed::Outstanding;
pub(crate) use lanes::Lanes;
use listener::Port;

/// Kubernetes allows 30 s by default.
const LONGEST_DRAIN: Duration = Duration::from_secs(25);
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) ops_listen: Option<SocketAddr>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) auth_file: Option<PathBuf>,
    /// Without a final slash.
    pub(crate) public_url: Option<String>,
    pub(crate) max_connections: usize,
}

pub(crate) struct TlsSettings {
    pub(crate) listen: SocketAddr,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

/// The password file and the certificate, read before anything is started so that a mistake in them stops it.
pub(crate) struct Guards {
    passwords: Option<auth::Passwords>,
    tls: Option<tls::Identity>,
}

impl Guards {
    pub(crate) fn load(settings: &Settings) -> Result<Self, String> {
        Ok(Self {
            passwords: settings.auth_file.as_deref().map(auth::Passwords::load).transpose()?,
            tls: settings.tls.as_ref().map(|tls| tls::Identity::load(&tls.certificate, &tls.key)).transpose()?,
        })
    }
}

/// Bound, but not yet accepting.
pub(crate) struct Listeners(Vec<(Port, tokio::net::TcpListener)>);

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> Result<Self, String> {
        let tls = settings.tls.as_ref().map(|tls| tls.listen);
        let wanted = [(Port::Plain, Some(settings.listen)), (Port::Tls, tls), (Port::Operations, settings.ops_listen)];
        let bound = wanted.into_iter().filter_map(|(port, address)| Some(listener::bind(port, address?)));
        bound.collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) struct Server {
    settings: Settings,
    guards: Guards,
    cache: Arc<Cache>,
    seeds: Arc<Outstanding>,
    lanes: Lanes,
    connections: AtomicUsize,
    pacing: pacing::Pacing,
    board: routes::Board,
    /// Each open connection holds a receiver.
    draining: watch::Sender<bool>,
}

impl Server {
    pub(crate) fn start(
        mut settings: Settings,
        guards: Guards,
        listeners: Listeners,
        lanes: Lanes,
        cache: Arc<Cache>,
        seeds: Arc<Outstanding>,
    ) -> Arc<Self> {
        // With port 0, only the socket knows the address that the status page must give.
        let main = listeners.0.iter().find(|(port, _)| *port == Port::Plain);
        settings.listen = main.and_then(|(_, listener)| listener.local_addr().ok()).unwrap_or(settings.listen);
        let (connections, board, draining) = (AtomicUsize::new(0), routes::Board::default(), watch::Sender::new(false));
        let server = Arc::new(Self {
            lanes,
            pacing: pacing::Pacing::default(),
            settings,
            guards,
            cache,
            seeds,
            connections,
            board,
            draining,
        });
        for (port, listener) in listeners.0 {
            listener::announce(port, &listener);
            tokio::spawn(listener::accept(Arc::clone(&server), port, listener));
        }
        if server.guards.passwords.is_some() || server.guards.tls.is_some() {
            tokio::spawn(Arc::clone(&server).reload_guards());
        }
        server
    }

    /// Lets transfers finish. The ports stay open meanwhile, so that `/readyz` can say so.
    pub(crate) async fn drain(&self) {
        self.draining.send_replace(true);
        if tokio::time::timeout(LONGEST_DRAIN, self.draining.closed()).await.is_err() {
            let open = self.connections.load(Ordering::Relaxed);
            tracing::warn!("cutting {open} connections that did not finish in {}s", LONGEST_DRAIN.as_secs());
        }
    }

    /// Cuts what has not finished.
    pub(crate) async fn stop(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.lanes.stop()).await;
    }

    /// What keeps the server from being ready.
    fn obstacles(&self) -> Vec<String> {
        let mut obstacles = Vec::new();
        if *self.draining.borrow() {
            obstacles.push("draining".to_owned());
        }
        if !self.cache.has_adopted() {
            obstacles.push("adopting the files under image/".to_owned());
        }
        obstacles.extend(self.seeds.describe(self.cache.telemetry()));
        obstacles
    }

    async fn reload_guards(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let server = Arc::clone(&self);
            let _ = crate::cache::blocking(move || {
                server.guards.passwords.iter().for_each(auth::Passwords::reload);
                server.guards.tls.iter().for_each(tls::Identity::reload);
            })
            .await;
        }
    }
}
