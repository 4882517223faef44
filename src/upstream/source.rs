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

/// An origin, with the client that trusts its certificate.
#[derive(Clone)]
pub(crate) struct Server(pub(super) Arc<Origin>, pub(super) Arc<Client>);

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
            Self::Origin(Server(origin, _)) => &origin.base,
            Self::Shared(_) => "shared store",
        }
    }

    pub(crate) async fn fetch(&self, request: &Request<'_>) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server(origin, client)) => client.get(origin, request).await,
            Self::Shared(shared) => shared.fetch(request).await,
        }
    }

    pub(crate) async fn post_schematic(&self, body: &Bytes, via: &str) -> Result<Answer, AttemptError> {
        match self {
            Self::Origin(Server(factory, client)) => client.post(factory, body, via).await,
            Self::Shared(_) => Err(AttemptError::Absent),
        }
    }
}
