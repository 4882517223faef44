//! One address among the peers, and whether it is answering.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream;
use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{timeout, timeout_at};

use super::lookup::{Holding, LOOKUP_PATH, Lookup};
use crate::model::{LARGEST_DOCUMENT, to_usize};
use crate::telemetry::{Health, HealthView, RetryReason};
use crate::upstream::client::Client;
use crate::upstream::origin::Origin;
use crate::upstream::{Answer, Answered, AttemptError, Request};

/// How long a peer that was silent is passed over.
const COOLDOWN: Duration = Duration::from_secs(10);
/// A peer that sends nothing for this long is asked whether it is alive, and has the rest of 2 s to say so.
const QUIET: Duration = Duration::from_millis(400);
const PING_TIMEOUT: Duration = Duration::from_millis(1_500);
/// A release that has no lookups starts a fill at a `HEAD`, so it is not waited for as long.
const OLD_RELEASE_PATIENCE: Duration = Duration::from_secs(1);
/// A release that has no peers first gives its own upstream 2 s.
pub(crate) const QUESTION_PATIENCE: Duration = Duration::from_secs(3);
/// A peer that has the whole object has nothing to wait for.
const LONGEST_STALL_OF_A_HOLDER: Duration = Duration::from_secs(2);
const LARGEST_LOOKUP: usize = 4 << 10;

pub(super) struct Peer {
    pub(super) address: SocketAddr,
    origin: Origin,
    /// It dials only `address`, whatever else the URL's name stands for.
    client: Client,
    health: Health,
    state: Mutex<State>,
    /// When it last answered a ping. Locked during one, so that all who wait share it.
    last_ping: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct State {
    skipped_until: Option<Instant>,
    is_self: bool,
}

#[derive(Serialize)]
pub(crate) struct PeerView {
    pub(crate) address: SocketAddr,
    pub(crate) is_self: bool,
    #[serde(flatten)]
    pub(crate) health: HealthView,
}

pub(super) enum Reply {
    Lookup(Lookup),
    /// It is of a release that has no lookups.
    OldRelease,
}

/// Why a peer did not send an object. Neither is final: a refusal may come from the peer's own settings.
pub(super) enum Miss {
    /// It has died, its upstream is failing, or it has no room.
    Failed,
    Refused,
}

impl Miss {
    fn of(error: &AttemptError) -> Self {
        match error {
            AttemptError::Transient { .. } => Self::Failed,
            _ => Self::Refused,
        }
    }
}

impl Peer {
    pub(super) fn new(address: SocketAddr, origin: Origin, client: Client) -> Self {
        let last_ping = tokio::sync::Mutex::default();
        Self { address, origin, client, health: Health::default(), state: Mutex::default(), last_ping }
    }

    pub(super) fn view(&self) -> PeerView {
        PeerView { address: self.address, is_self: self.state.lock().is_self, health: self.health.view() }
    }

    fn is_skipped(&self) -> bool {
        self.state.lock().skipped_until.is_some_and(|until| Instant::now() < until)
    }

    /// A failure that comes at once, as from a pod that is still starting, costs nothing and earns no cooldown.
    fn note_failure(&self, cause: &str) {
        if !self.health.view().failing {
            tracing::warn!("going on without the peer {}: {cause}", self.address);
        }
        self.health.note_failure(cause);
    }

    fn note_silence(&self) {
        self.state.lock().skipped_until = Some(Instant::now() + COOLDOWN);
        self.note_failure("it does not answer");
    }

    /// `None` if it gives no usable answer by `deadline`.
    pub(super) async fn look_up(&self, request: &Request<'_>, deadline: Instant) -> Option<Reply> {
        if self.is_skipped() {
            return None;
        }
        let name = request.key.to_string();
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("name", &name).finish();
        let ask = async {
            let answer = self.client.get_path(&self.origin, LOOKUP_PATH, Some(&query), request.via).await?;
            answer.collect(LARGEST_LOOKUP).await
        };
        let Ok(answered) = timeout_at(deadline.into(), ask).await else {
            self.note_silence();
            return None;
        };
        let reply = match answered {
            Ok(body) => serde_json::from_slice(&body).map_or(Reply::OldRelease, Reply::Lookup),
            Err(AttemptError::Refused { status: StatusCode::NOT_FOUND, .. }) => Reply::OldRelease,
            Err(error) => {
                self.note_refusal(&error);
                return None;
            }
        };
        self.health.note_success();
        self.state.lock().is_self = matches!(reply, Reply::Lookup(Lookup { is_you: true, .. }));
        Some(reply)
    }

    fn note_refusal(&self, error: &AttemptError) {
        if error.answered() == Answered::Status(StatusCode::UNAUTHORIZED) {
            self.note_failure("it wants a password; check --peer-auth-file");
        } else {
            self.note_failure(&error.to_string());
        }
    }

    /// Asks a peer that has no lookups, in the only way that it knows.
    pub(super) async fn answers_head(&self, request: &Request<'_>, deadline: Instant) -> bool {
        let head = Request { part: None, headers_only: true, ..*request };
        let deadline = deadline.min(Instant::now() + OLD_RELEASE_PATIENCE);
        matches!(timeout_at(deadline.into(), self.client.get(&self.origin, &head)).await, Ok(Ok(_)))
    }

    pub(super) async fn post_schematic(&self, body: &Bytes, via: &str) -> Option<Answer> {
        self.ask(self.client.post(&self.origin, body, via)).await
    }

    pub(super) async fn list_of_versions(&self, via: &str) -> Option<Vec<u8>> {
        let list = async {
            let answer = self.client.get_path(&self.origin, "/versions", None, via).await?;
            answer.collect(to_usize(LARGEST_DOCUMENT)).await
        };
        self.ask(list).await
    }

    async fn ask<T>(&self, question: impl Future<Output = Result<T, AttemptError>>) -> Option<T> {
        if self.is_skipped() {
            return None;
        }
        tokio::select! {
            answer = timeout(QUESTION_PATIENCE, question) => answer.ok()?.ok(),
            () = self.until_silent() => None,
        }
    }

    /// Waits for as long as the peer is alive, since it may itself be waiting for a build.
    pub(super) async fn fetch(self: &Arc<Self>, request: &Request<'_>, holding: Holding) -> Result<Answer, Miss> {
        let mut answer = tokio::select! {
            answer = self.client.get(&self.origin, request) => answer.map_err(|error| Miss::of(&error))?,
            () = self.until_silent() => return Err(Miss::Failed),
        };
        let body = std::mem::replace(&mut answer.body, stream::empty().boxed());
        let watched = stream::unfold((Arc::clone(self), body), move |(peer, mut body)| async move {
            let stalled = || {
                Err(AttemptError::transient(RetryReason::Stall, format!("the peer {} has gone silent", peer.address)))
            };
            let next = tokio::select! {
                biased;
                next = body.next() => next?,
                () = peer.until_silent() => stalled(),
                () = tokio::time::sleep(LONGEST_STALL_OF_A_HOLDER), if holding == Holding::Stored => stalled(),
            };
            Some((next, (peer, body)))
        });
        Ok(Answer { body: watched.boxed(), ..answer })
    }

    async fn until_silent(&self) {
        loop {
            tokio::time::sleep(QUIET).await;
            let mut last_ping = self.last_ping.lock().await;
            if self.is_skipped() {
                return;
            }
            if last_ping.is_some_and(|answered| answered.elapsed() < QUIET) {
                continue;
            }
            // Even a refused connection shows that its machine is there, and so will end our own.
            let ping = self.client.get_path(&self.origin, "/healthz", None, "");
            if timeout(PING_TIMEOUT, ping).await.is_err() {
                self.note_silence();
                return;
            }
            *last_ping = Some(Instant::now());
        }
    }
}
