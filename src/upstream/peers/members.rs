//! The addresses that `--peers` stands for now.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::peer::Peer;
use crate::model::BaseUrl;
use crate::upstream::client::Client;
use crate::upstream::credentials::Credentials;
use crate::upstream::login_file::LoginFile;
use crate::upstream::origin::Origin;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// After this, a miss goes on with the addresses that were found before.
const RESOLVER_PATIENCE: Duration = Duration::from_millis(400);
/// Each is asked at every miss.
const MOST_ADDRESSES: usize = 64;

/// One `--peers` URL.
pub(super) struct Members {
    url: BaseUrl,
    tls: rustls::ClientConfig,
    login: Option<Arc<LoginFile<Credentials>>>,
    peers: Mutex<Vec<Arc<Peer>>>,
    resolution: watch::Sender<Resolution>,
    is_unresolvable: Mutex<bool>,
}

#[derive(Clone, Copy)]
enum Resolution {
    Never,
    Running { since: Instant },
    Done { at: Instant },
}

impl Members {
    pub(super) fn new(
        url: BaseUrl,
        tls: rustls::ClientConfig,
        login: Option<Arc<LoginFile<Credentials>>>,
    ) -> Arc<Self> {
        let resolution = watch::Sender::new(Resolution::Never);
        Arc::new(Self { url, tls, login, peers: Mutex::default(), resolution, is_unresolvable: Mutex::default() })
    }

    pub(super) fn known(&self) -> Vec<Arc<Peer>> {
        self.peers.lock().clone()
    }

    /// Resolves the name again if that is due. The resolver goes on even when it is no longer waited for.
    pub(super) async fn current(self: &Arc<Self>) -> Vec<Arc<Peer>> {
        let is_due = self.resolution.send_if_modified(|resolution| {
            let is_due = match *resolution {
                Resolution::Never => true,
                Resolution::Running { .. } => false,
                Resolution::Done { at } => at.elapsed() > FRESH_FOR,
            };
            if is_due {
                *resolution = Resolution::Running { since: Instant::now() };
            }
            is_due
        });
        if is_due {
            tokio::spawn(Arc::clone(self).resolve());
        }
        let mut resolution = self.resolution.subscribe();
        let now = *resolution.borrow();
        if let Resolution::Running { since } = now {
            let done = resolution.wait_for(|resolution| matches!(resolution, Resolution::Done { .. }));
            let _ = tokio::time::timeout_at((since + RESOLVER_PATIENCE).into(), done).await;
        }
        self.known()
    }

    async fn resolve(self: Arc<Self>) {
        let url = self.url.with_secrets().clone();
        let resolved = tokio::task::spawn_blocking(move || url.socket_addrs(|| None)).await;
        match resolved.map_err(std::io::Error::other).flatten() {
            Ok(addresses) => {
                *self.is_unresolvable.lock() = false;
                self.replace(addresses);
            }
            // The addresses from before are more use than none, and a peer that has gone soon shows it.
            Err(error) => {
                if !std::mem::replace(&mut *self.is_unresolvable.lock(), true) {
                    tracing::warn!("cannot resolve the peers at {}, and will keep trying: {error}", self.url.host());
                }
            }
        }
        self.resolution.send_replace(Resolution::Done { at: Instant::now() });
    }

    /// An address that stays keeps its connections and its health.
    fn replace(&self, mut addresses: Vec<SocketAddr>) {
        addresses.sort_unstable();
        addresses.dedup();
        addresses.truncate(MOST_ADDRESSES);
        let known = self.known();
        let peer_at = |address: SocketAddr| match known.iter().find(|peer| peer.address == address) {
            Some(peer) => Some(Arc::clone(peer)),
            None => self.new_peer(address),
        };
        *self.peers.lock() = addresses.into_iter().filter_map(peer_at).collect();
    }

    fn new_peer(&self, address: SocketAddr) -> Option<Arc<Peer>> {
        let name = self.url.with_secrets().host_str()?;
        let client = Client::only_for(&self.tls, name, address)
            .inspect_err(|error| tracing::warn!("cannot set up HTTP for the peer {address}: {error}"))
            .ok()?;
        Some(Arc::new(Peer::new(address, Origin::peer(&self.url, self.login.clone()), client)))
    }
}
