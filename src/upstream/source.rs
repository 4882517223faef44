//! One place to ask for an object.

use std::sync::Arc;

use bytes::Bytes;

use super::client::Client;
use super::origin::Origin;
use super::peers::{Favour, Peers};
use super::{Answer, AttemptError, Request, SharedStore};
use crate::model::Key;

#[derive(Clone)]
pub(crate) enum Source {
    Origin(Server),
    Shared(Arc<SharedStore>),
    Peers(Arc<Peers>, Favour),
}

#[derive(Clone)]
pub(crate) struct Server {
    pub(super) origin: Arc<Origin>,
    /// The one that trusts its certificate.
    pub(super) client: Arc<Client>,
    /// What to ask it for, in place of the request's own key.
    pub(super) alias: Option<Key>,
}

impl Source {
    /// Stays the same across restarts, and holds no secret.
    pub(crate) fn id(&self) -> &str {
        match self {
            Self::Origin(server) => &server.origin.base,
            Self::Shared(_) => "shared store",
            Self::Peers(..) => "peers",
        }
    }

    pub(crate) fn is_upstream(&self) -> bool {
        matches!(self, Self::Origin(_))
    }

    pub(crate) fn is_peers(&self) -> bool {
        matches!(self, Self::Peers(..))
    }

    /// The registry that it would get `key` from, unless that is the factory.
    pub(crate) fn registry_behind<'a>(&'a self, key: &'a Key) -> Option<&'a str> {
        match self {
            Self::Origin(server) => server.origin.registry.as_deref(),
            Self::Shared(_) => None,
            Self::Peers(..) => key.repository()?.registry.as_deref(),
        }
    }

    /// The same source, which asks no peer to fetch anything.
    pub(crate) fn only_sharing(&self) -> Self {
        match self {
            Self::Peers(peers, _) => Self::Peers(Arc::clone(peers), Favour::Share),
            other => other.clone(),
        }
    }

    /// The same source, for a download of these bytes under another name.
    pub(crate) fn asked_for(self, key: &Key) -> Self {
        match self {
            Self::Origin(server) => Self::Origin(Server { alias: Some(key.clone()), ..server }),
            other @ (Self::Shared(_) | Self::Peers(..)) => other,
        }
    }

    /// Whether it surely does not have `key`. Only the shared store can say so cheaply.
    pub(crate) async fn lacks(&self, key: &Key) -> bool {
        match self {
            Self::Origin(_) | Self::Peers(..) => false,
            Self::Shared(shared) => !shared.has(key).await,
        }
    }

    pub(crate) async fn fetch(&self, request: &Request<'_>) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server { origin, client, alias }) => {
                client.get(origin, &Request { key: alias.as_ref().unwrap_or(request.key), ..*request }).await
            }
            Self::Shared(shared) => shared.fetch(request).await,
            Self::Peers(peers, favour) => Box::pin(peers.fetch(request, *favour)).await,
        }
    }

    pub(crate) async fn post_schematic(&self, body: &Bytes, via: &str) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server { origin, client, .. }) => client.post(origin, body, via).await,
            Self::Peers(peers, _) => Box::pin(peers.post_schematic(body, via)).await,
            Self::Shared(_) => Err(AttemptError::Absent),
        }
    }
}
