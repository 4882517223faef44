//! One place to ask for an object.

use std::sync::Arc;

use bytes::Bytes;

use super::client::Client;
use super::origin::Origin;
use super::{Answer, AttemptError, Link, SharedStore};
use crate::model::Key;

#[derive(Clone)]
pub(crate) enum Source {
    Origin(Server),
    Shared(Arc<SharedStore>),
}

#[derive(Clone)]
pub(crate) struct Server {
    pub(super) origin: Arc<Origin>,
    /// The one that trusts its certificate.
    pub(super) client: Arc<Client>,
    /// What to ask it for, in place of the request's own key.
    pub(super) alias: Option<Key>,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) key: &'a Key,
    pub(crate) part: Option<Part<'a>>,
    /// The query of a list's next page.
    pub(crate) page: Option<&'a str>,
    /// The value of [`super::LOOP_HEADER`].
    pub(crate) via: &'a str,
    pub(crate) headers_only: bool,
}

/// A range, to be sent if the object still has this validator.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) first: u64,
    /// `None` is the end.
    pub(crate) last: Option<u64>,
    pub(crate) validator: Option<&'a str>,
    pub(crate) link: Option<&'a Link>,
}

impl Source {
    /// Stays the same across restarts, and holds no secret.
    pub(crate) fn id(&self) -> &str {
        match self {
            Self::Origin(server) => &server.origin.base,
            Self::Shared(_) => "shared store",
        }
    }

    /// The same source, for a download of these bytes under another name.
    pub(crate) fn asked_for(self, key: &Key) -> Self {
        match self {
            Self::Origin(server) => Self::Origin(Server { alias: Some(key.clone()), ..server }),
            shared @ Self::Shared(_) => shared,
        }
    }

    pub(crate) async fn fetch(&self, request: &Request<'_>) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server { origin, client, alias }) => {
                client.get(origin, &Request { key: alias.as_ref().unwrap_or(request.key), ..*request }).await
            }
            Self::Shared(shared) => shared.fetch(request).await,
        }
    }

    pub(crate) async fn post_schematic(&self, body: &Bytes, via: &str) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server { origin, client, .. }) => client.post(origin, body, via).await,
            Self::Shared(_) => Err(AttemptError::Absent),
        }
    }
}
