//! The HTTP server. A request passes from `listener` through `service` to `routes`, which has the route table.
//! An object goes back through `respond`, `body` and `socket`.

mod admission;
mod auth;
mod body;
mod conditions;
mod connection;
mod context;
mod delivery;
mod error;
mod guards;
mod last_value;
mod listener;
mod metered;
mod pacing;
mod parsed_path;
mod respond;
mod routes;
mod service;
mod socket;
mod tls;
mod workers;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::cache::Cache;
use crate::seed::PendingSeeds;
use admission::Pool;
use connection::Port;
pub(crate) use workers::Workers;

pub(crate) const DEFAULT_CONNECTIONS: usize = 4096;
/// How long a connection must have been idle to give way to a new one.
const IDLE_GRACE: Duration = Duration::from_secs(2);
const OPERATIONS_CONNECTIONS: usize = 256;
const REFUSED_CONNECTIONS: usize = 128;
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) ops_listen: Option<SocketAddr>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) auth_file: Option<PathBuf>,
    /// Without a final slash.
    pub(crate) public_url: Option<String>,
    /// Without a final slash.
    pub(crate) status_base_url: Option<String>,
    pub(crate) drain_timeout: Duration,
    pub(crate) max_connections: usize,
    pub(crate) pace_ranges: bool,
}

#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub(crate) listen: SocketAddr,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("cannot listen on {address}: {source}; free the port, or give {flag} another address")]
    Bind { address: SocketAddr, flag: &'static str, source: std::io::Error },
    #[error(transparent)]
    Passwords(#[from] auth::PasswordFileError),
    #[error(transparent)]
    Certificate(#[from] tls::CertificateError),
}

/// The password file and the certificate. They are read first, so that a mistake in them stops the start.
pub(crate) struct Secrets {
    passwords: Option<auth::Passwords>,
    tls: Option<tls::Certificate>,
}

impl Secrets {
    pub(crate) fn load(settings: &Settings) -> Result<Self, StartError> {
        Ok(Self {
            passwords: settings.auth_file.as_deref().map(auth::Passwords::load).transpose()?,
            tls: settings.tls.clone().map(tls::Certificate::load).transpose()?,
        })
    }
}

/// Ports that are bound, but not yet accepting.
pub(crate) struct Listeners(Vec<(Port, tokio::net::TcpListener)>);

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> Result<Self, StartError> {
        let tls = settings.tls.as_ref().map(|tls| tls.listen);
        let wanted = [(Port::Plain, Some(settings.listen)), (Port::Tls, tls), (Port::Operations, settings.ops_listen)];
        let bound = wanted.into_iter().filter_map(|(port, address)| Some(listener::bind(port, address?)));
        bound.collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) struct Server {
    settings: Settings,
    secrets: Secrets,
    cache: Arc<Cache>,
    seeds: Arc<PendingSeeds>,
    workers: Workers,
    connections: Arc<Pool>,
    /// Apart, so that scrapes get through when the main ports are full.
    operations_connections: Arc<Pool>,
    /// Those past the limits, which get one short answer.
    refused_connections: Arc<Pool>,
    pacing: Option<pacing::Pacing>,
    /// Each open connection holds a receiver.
    draining: watch::Sender<bool>,
}

impl Server {
    pub(crate) fn start(
        mut settings: Settings,
        secrets: Secrets,
        listeners: Listeners,
        workers: Workers,
        cache: Arc<Cache>,
        seeds: Arc<PendingSeeds>,
    ) -> Arc<Self> {
        // With port 0, only the socket knows the address that the status page must give.
        let main = listeners.0.iter().find(|(port, _)| *port == Port::Plain);
        settings.listen = main.and_then(|(_, listener)| listener.local_addr().ok()).unwrap_or(settings.listen);

        let server = Arc::new(Self {
            connections: Pool::new(settings.max_connections, IDLE_GRACE),
            operations_connections: Pool::new(OPERATIONS_CONNECTIONS, IDLE_GRACE),
            refused_connections: Pool::new(REFUSED_CONNECTIONS, Duration::ZERO),
            pacing: settings.pace_ranges.then(pacing::Pacing::default),
            settings,
            secrets,
            cache,
            seeds,
            workers,
            draining: watch::Sender::new(false),
        });
        for (port, listener) in listeners.0 {
            listener::announce(port, &listener);
            tokio::spawn(listener::accept(Arc::clone(&server), port, listener));
        }
        if server.secrets.passwords.is_some() || server.secrets.tls.is_some() {
            tokio::spawn(Arc::clone(&server).reload_secrets());
        }
        server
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

    /// Cuts the connections that are still open.
    pub(crate) async fn stop(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.workers.stop()).await;
    }

    /// Returns why `/readyz` fails. The list is empty when the server is ready.
    fn not_ready_reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        if *self.draining.borrow() {
            reasons.push("draining".to_owned());
        }
        if !*self.cache.adopted.borrow() {
            reasons.push("adopting the files under image/".to_owned());
        }
        reasons.extend(self.seeds.describe(&self.cache.telemetry));
        reasons
    }

    async fn reload_secrets(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let server = Arc::clone(&self);
            let _ = crate::cache::blocking(move || {
                server.secrets.passwords.iter().for_each(auth::Passwords::reload);
                server.secrets.tls.iter().for_each(tls::Certificate::reload);
            })
            .await;
        }
    }
}
