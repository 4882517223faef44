//! One request, as its handler sees it.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use http::header::{self, HeaderMap, HeaderName};
use http::{Method, StatusCode, Uri, Version};

use super::error::HttpError;
use super::exchange::{self, Exchange};
use super::header_maps;
use super::ports::Port;
use crate::cache::Caller;
use crate::fetch::Via;
use crate::model::{AssetRequest, Key, Target};
use crate::upstream::{LOOP_HEADER, PEER_HEADER};

#[derive(derive_more::Deref)]
pub(super) struct RequestContext {
    #[deref(forward)]
    exchange: Arc<Exchange>,
    pub(super) head: Head,
}

pub(super) struct Head {
    pub(super) method: Method,
    pub(super) version: Version,
    pub(super) headers: HeaderMap,
    /// In its plain spelling.
    uri: Uri,
}

impl Drop for Head {
    fn drop(&mut self) {
        header_maps::recycle(std::mem::take(&mut self.headers));
    }
}

impl<S: Sync> FromRequest<S> for RequestContext {
    type Rejection = HttpError;

    fn from_request(request: Request, _: &S) -> impl Future<Output = Result<Self, HttpError>> {
        std::future::ready(Self::with_body(request).map(|(context, _)| context))
    }
}

impl RequestContext {
    pub(super) fn with_body(request: Request) -> Result<(Self, Body), HttpError> {
        let exchange = Arc::clone(Exchange::of(request.extensions())?);
        let (parts, body) = request.into_parts();
        let head = Head { method: parts.method, version: parts.version, headers: parts.headers, uri: parts.uri };
        Ok((Self { exchange, head }, body))
    }

    /// The object that the path names.
    pub(super) fn object(&self) -> Result<&Key, HttpError> {
        Ok(self.path.target()?.key())
    }

    pub(super) fn asset(&self) -> Result<&AssetRequest, HttpError> {
        match self.path.target()? {
            Target::Asset(asset) => Ok(asset),
            Target::Object(key) => Err(HttpError::new(StatusCode::NOT_FOUND, format!("{key} is not an asset"))),
        }
    }

    pub(super) fn caller(&self) -> Caller {
        const VIA: HeaderName = HeaderName::from_static(LOOP_HEADER);
        const PEER: HeaderName = HeaderName::from_static(PEER_HEADER);
        let via = Via::parse(self.head.headers.get_all(VIA).into_iter().filter_map(|value| value.to_str().ok()));
        let is_peer = self.head.headers.contains_key(PEER);
        Caller { is_peer, ..Caller::client(self.connection.client.clone(), self.info.id, via) }
    }

    pub(super) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        exchange::query(&self.head.uri, name)
    }

    /// Returns the URL at which this client reaches the cache, without a final slash.
    pub(super) fn base_url(&self) -> Result<String, HttpError> {
        if let Some(url) = &self.server().settings.public_url {
            return Ok(url.clone());
        }
        let host = match self.head.headers.get(header::HOST).filter(|host| !host.is_empty()) {
            Some(host) => String::from_utf8_lossy(host.as_bytes()).into_owned(),
            None => self.connection.local.map(|address| address.to_string()).unwrap_or_default(),
        };
        // The host goes into a script that a machine will run.
        if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte)) {
            return Err(HttpError::new(StatusCode::BAD_REQUEST, "malformed Host header: expected HOST or HOST:PORT"));
        }
        Ok(format!("{}://{host}", if self.connection.port == Port::Tls { "https" } else { "http" }))
    }
}
