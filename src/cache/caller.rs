//! Who is asking, and for how much.

use std::sync::Arc;
use std::time::Duration;

use crate::fetch::{Requester, Retries, Throttle, Via};
use crate::telemetry::{Client, RequestId};
use crate::upstream::Upstreams;

/// How long upstream may keep failing before a client with no byte yet is told.
pub(super) const FAILURE_PATIENCE: Duration = Duration::from_secs(15);
/// How long a client waits for a fresher answer than the stored one.
pub(super) const REFRESH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) requester: Requester,
    pub(crate) id: RequestId,
    pub(crate) via: Via,
    /// It says that it is a peer, which gains it nothing: its request is only not passed to other peers.
    pub(crate) is_peer: bool,
    pub(crate) overrides: Overrides,
}

/// What a command uses in place of the cache's own settings.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub(crate) upstreams: Option<Arc<Upstreams>>,
    pub(crate) retries: Option<Retries>,
    pub(crate) tag_ttl: Option<Duration>,
    pub(crate) fill_connections: Option<usize>,
    /// Applies on top of the cache's own.
    pub(crate) throttle: Option<Arc<Throttle>>,
}

impl Caller {
    pub(crate) fn client(client: Client, id: RequestId, via: Via) -> Self {
        Self { requester: Requester::Client(client), id, via, is_peer: false, overrides: Overrides::default() }
    }

    pub(crate) fn operator(overrides: Overrides) -> Self {
        Self { requester: Requester::Operator, id: RequestId::random(), via: Via::default(), is_peer: false, overrides }
    }

    pub(crate) fn with_retries(&self, retries: Retries) -> Self {
        Self { overrides: Overrides { retries: Some(retries), ..self.overrides.clone() }, ..self.clone() }
    }

    pub(crate) fn with_tag_ttl(&self, tag_ttl: Duration) -> Self {
        Self { overrides: Overrides { tag_ttl: Some(tag_ttl), ..self.overrides.clone() }, ..self.clone() }
    }

    pub(super) fn is_client(&self) -> bool {
        self.requester != Requester::Operator
    }
}

/// How far a fill must have come to be of use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Stream,
    Length,
    Stored,
}

impl Need {
    /// Whether bytes that are still arriving will do, given what is known of their `size`.
    pub(super) fn takes_stream(self, size: Option<u64>) -> bool {
        self == Self::Stream || (self == Self::Length && size.is_some())
    }
}
