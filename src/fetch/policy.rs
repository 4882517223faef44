//! The rules of a download. Each of its followers has its own, and the download goes by all of them joined.

use std::sync::Arc;
use std::time::Duration;

use super::scheduler::Requester;
use super::{Throttle, Via};
use crate::upstream::Source;

/// A download waits in the lines of this many of its followers, so that one with a long line holds up no other.
const MOST_REQUESTERS: usize = 4;

#[derive(Clone)]
pub(crate) struct Policy {
    /// In the order to ask them.
    pub(crate) candidates: Vec<Candidate>,
    /// Whose turns it uses. Empty once nobody wants it.
    pub(crate) requesters: Vec<Requester>,
    pub(crate) via: Via,
    pub(crate) retries: Retries,
    /// How long the factory may take over the headers of what it builds. Nothing else gets longer.
    pub(crate) build_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) max_object_size: u64,
    /// The most connections for one download.
    pub(crate) connections: usize,
    pub(crate) server_throttle: Option<Arc<Throttle>>,
    /// Applies on top of the server's.
    pub(crate) command_throttle: Option<Arc<Throttle>>,
    /// A peer is waiting for it, so it must not ask a peer to fetch it: the two could wait for each other.
    pub(crate) serves_peer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retries {
    /// Each source gets one attempt.
    None,
    /// Until attempts have failed for this long with no new byte.
    For(Duration),
}

/// A source, and on whose behalf it is asked.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) source: Source,
    pub(crate) sponsor: Sponsor,
}

/// A source's refusal speaks for its sponsor's other sources, and for no others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sponsor {
    Server,
    /// A command with upstreams of its own. The number tells it from other commands.
    Command(usize),
    /// A follower that wants the same layer under another name. Its sources are asked once the others are slow or failing.
    Alias,
}

impl Retries {
    pub(crate) fn limit(self) -> Duration {
        match self {
            Self::None => Duration::ZERO,
            Self::For(limit) => limit,
        }
    }
}

impl Candidate {
    pub(crate) fn all(sources: Vec<Source>, sponsor: Sponsor) -> Vec<Self> {
        sources.into_iter().map(|source| Self { source, sponsor }).collect()
    }

    pub(crate) fn id(&self) -> &str {
        self.source.id()
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.sponsor == other.sponsor && self.id() == other.id()
    }
}

impl Policy {
    /// Widens it to serve `other`'s follower too: nobody gets fewer sources, less patience or a lower rate than alone.
    pub(crate) fn join(&mut self, other: &Self) {
        for candidate in &other.candidates {
            let is_known = self.candidates.contains(candidate);
            let is_needless = candidate.sponsor == Sponsor::Alias && self.has_source(&candidate.source);
            if !is_known && !is_needless {
                self.candidates.push(candidate.clone());
            }
        }
        self.candidates.sort_by_key(|candidate| candidate.sponsor);
        for requester in &other.requesters {
            if self.requesters.len() < MOST_REQUESTERS && !self.requesters.contains(requester) {
                self.requesters.push(requester.clone());
            }
        }
        self.via.merge(&other.via);
        self.serves_peer |= other.serves_peer;
        self.retries = self.retries.max(other.retries);
        self.build_timeout = self.build_timeout.max(other.build_timeout);
        self.connections = self.connections.max(other.connections);
        self.command_throttle = match (self.command_throttle.take(), &other.command_throttle) {
            (Some(own), Some(other)) => Some(std::cmp::max_by_key(own, Arc::clone(other), |throttle| throttle.rate())),
            _ => None,
        };
    }

    pub(crate) fn asks_servers_sources(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.sponsor == Sponsor::Server)
    }

    pub(super) fn has_source(&self, source: &Source) -> bool {
        self.candidates.iter().any(|candidate| candidate.id() == source.id())
    }

    pub(super) fn position(&self, candidate: &Candidate) -> Option<usize> {
        self.candidates.iter().position(|listed| listed == candidate)
    }

    /// How long anything that is not being built may take over its headers: time for a second attempt to fail too.
    pub(crate) fn header_timeout(&self) -> Duration {
        self.stall_timeout.saturating_mul(3).min(self.build_timeout)
    }

    pub(super) fn throttles(&self) -> impl Iterator<Item = &Arc<Throttle>> {
        self.server_throttle.iter().chain(&self.command_throttle)
    }
}
