//! Caches that act as one with this one. Together they are one source, reached as a parent cache is.
//!
//! A miss asks all of them what they hold. If none holds the object, each cache works out the same one to fetch it, by
//! rendezvous hashing, which needs no leader and no shared state.

mod lookup;
mod members;
mod peer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

pub(crate) use lookup::{Holding, LOOKUP_PATH, Lookup};
use members::Members;
use peer::{Miss, Peer, Reply};
pub(crate) use peer::{PeerView, QUESTION_PATIENCE};

use super::credentials::Credentials;
use super::login_file::LoginFile;
use super::{Answer, AttemptError, Request};
use crate::model::{BaseUrl, Digest, Key};

/// The most that resolving and asking may add to a miss.
const LONGEST_SEARCH: Duration = Duration::from_millis(1_800);
/// After this many peers have failed over one object, the next failure has the cache fetch it itself.
const MOST_FAILED: usize = 2;

pub(crate) struct Peers(Vec<Arc<Members>>);

/// What peers are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Favour {
    /// Only what they have pinned. An earlier release cannot say, and is taken at its having it.
    Vouch,
    /// What they have, or are filling.
    Share,
    /// Else one of them fetches it.
    ShareOrFetch,
}

/// What a search has found so far.
#[derive(Default)]
struct Findings {
    filling: Vec<Arc<Peer>>,
    old_releases: Vec<Arc<Peer>>,
    /// Those that would fetch it. `None` is this cache.
    willing: Vec<(SocketAddr, Option<Arc<Peer>>)>,
}

impl Peers {
    pub(super) fn new(
        urls: &[BaseUrl],
        tls: &rustls::ClientConfig,
        login: Option<&Arc<LoginFile<Credentials>>>,
    ) -> Self {
        Self(urls.iter().map(|url| Members::new(url.clone(), tls.clone(), login.cloned())).collect())
    }

    /// As of the last miss. It resolves nothing.
    pub(crate) fn views(&self) -> Vec<PeerView> {
        self.0.iter().flat_map(|members| members.known()).map(|peer| peer.view()).collect()
    }

    pub(crate) async fn have_pinned(&self, key: &Key, via: &str) -> bool {
        let request = Request { key, part: None, page: None, via, headers_only: true };
        self.search(&request, Favour::Vouch, &[]).await.is_some()
    }

    pub(super) async fn fetch(&self, request: &Request<'_>, mut favour: Favour) -> Result<Answer, AttemptError> {
        let mut failed = Vec::new();
        while let Some((peer, holding)) = self.search(request, favour, &failed).await {
            match peer.fetch(request, holding).await {
                Ok(answer) => return Ok(answer),
                Err(_) if failed.len() == MOST_FAILED => break,
                // The next in rank takes its place, so that the others still fetch once.
                Err(Miss::Failed) => {}
                // Upstream would most likely tell another the same.
                Err(Miss::Refused) => favour = Favour::Share,
            }
            failed.push(peer.address);
        }
        // One that failed may have got through to upstream while the next was being waited for.
        if !failed.is_empty()
            && let Some((peer, Holding::Filling)) = self.search(request, Favour::Share, &[]).await
        {
            return peer.fetch(request, Holding::Filling).await.map_err(|_| AttemptError::Absent);
        }
        Err(AttemptError::Absent)
    }

    /// The answer of the first peer that knows this schematic.
    pub(super) async fn post_schematic(&self, body: &Bytes, via: &str) -> Result<Answer, AttemptError> {
        let peers = self.current().await;
        let mut answers: FuturesUnordered<_> = peers.iter().map(|peer| peer.post_schematic(body, via)).collect();
        while let Some(answer) = answers.next().await {
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(AttemptError::Absent)
    }

    /// Each peer's list of versions. An offline one makes its own, which no lookup shows.
    pub(crate) async fn lists_of_versions(&self, via: &str) -> Vec<Vec<u8>> {
        let peers = self.current().await;
        join_all(peers.iter().map(|peer| peer.list_of_versions(via))).await.into_iter().flatten().collect()
    }

    async fn current(&self) -> Vec<Arc<Peer>> {
        join_all(self.0.iter().map(Members::current)).await.concat()
    }

    /// Returns the peer to ask, and what it has. `None` means that this cache is to fetch it.
    async fn search(
        &self,
        request: &Request<'_>,
        favour: Favour,
        passed_over: &[SocketAddr],
    ) -> Option<(Arc<Peer>, Holding)> {
        let deadline = Instant::now() + LONGEST_SEARCH;
        let all = self.current().await.into_iter();
        let mut replies: FuturesUnordered<_> = all
            .filter(|peer| !passed_over.contains(&peer.address))
            .map(|peer| async move { (peer.look_up(request, deadline).await, peer) })
            .collect();
        let mut found = Findings::default();
        while let Some((reply, peer)) = replies.next().await {
            match reply {
                Some(Reply::OldRelease) => found.old_releases.push(peer),
                Some(Reply::Lookup(Lookup { is_pinned: false, .. })) if favour == Favour::Vouch => {}
                Some(Reply::Lookup(Lookup { is_you: true, .. })) => found.willing.push((peer.address, None)),
                Some(Reply::Lookup(Lookup { holding: Holding::Stored, .. })) => return Some((peer, Holding::Stored)),
                Some(Reply::Lookup(Lookup { holding: Holding::Filling, .. })) => found.filling.push(peer),
                Some(Reply::Lookup(Lookup { would_fetch: true, .. })) => found.willing.push((peer.address, Some(peer))),
                Some(Reply::Lookup(_)) | None => {}
            }
        }
        let key = request.key;
        if let Some(peer) = found.filling.into_iter().max_by_key(|peer| rank(key, peer.address)) {
            return Some((peer, Holding::Filling));
        }
        let ask_old = |peer: Arc<Peer>| async move { peer.answers_head(request, deadline).await.then_some(peer) };
        let mut heads: FuturesUnordered<_> = found.old_releases.into_iter().map(ask_old).collect();
        while let Some(holder) = heads.next().await {
            if let Some(holder) = holder {
                return Some((holder, Holding::Stored));
            }
        }
        match favour {
            Favour::Vouch | Favour::Share => None,
            Favour::ShareOrFetch => {
                let (_, fetcher) = found.willing.into_iter().max_by_key(|(address, _)| rank(key, *address))?;
                Some((fetcher?, Holding::Nothing))
            }
        }
    }
}

/// The address with the highest rank fetches. A layer ranks by its digest, so that all its names go to one peer.
fn rank(key: &Key, address: SocketAddr) -> Digest {
    let name = key.digest().map_or_else(|| key.to_string(), |digest| digest.to_string());
    Digest::of(format!("{address} {name}").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_spread_over_the_peers_and_stay_put_when_another_leaves() {
        let addresses: Vec<SocketAddr> = (1..=4).map(|host| ([10, 0, 0, host], 8080).into()).collect();
        let mut shares = [0; 4];
        for patch in 0..400 {
            let key: Key = format!("/talosctl/v1.13.{patch}/talosctl-linux-amd64").parse().expect("a name");
            let fetcher = |count: usize| (0..count).max_by_key(|at| rank(&key, addresses[*at])).expect("a peer");
            shares[fetcher(4)] += 1;
            assert!(fetcher(4) == 3 || fetcher(4) == fetcher(3));
        }
        assert!(shares.iter().all(|share| (70..130).contains(share)), "{shares:?}");
    }
}
