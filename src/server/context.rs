//! One request, as guards and handlers see it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use http::StatusCode;
use http::header::{self, HeaderName};
use http::request::Parts;
use tracing::{Instrument, Span};

use super::Server;
use super::connection::{Connection, Port};
use super::error::HttpError;
use super::parsed_path::ParsedPath;
use crate::cache::{Cache, Caller};
use crate::fetch::Via;
use crate::model::{Key, Target};
use crate::telemetry::{Outcome, RequestId, RequestInfo};
use crate::upstream::{LOOP_HEADER, REGISTRY_HEADER};

/// Longer than any key.
const LONGEST_CACHED_PATH: usize = 1024;

/// How a handler in the `Router` takes its request.
pub(super) type Routed = axum::Extension<Arc<RequestContext>>;

pub(super) struct RequestContext {
    pub(super) connection: Arc<Connection>,
    pub(super) head: Parts,
    pub(super) path: Arc<ParsedPath>,
    pub(super) info: Arc<RequestInfo>,
    /// For the log, once there is an answer: its outcome, and its wait for upstream.
    pub(super) answered: OnceLock<(Option<Outcome>, Duration)>,
}

impl RequestContext {
    pub(super) fn new(connection: Arc<Connection>, head: Parts) -> Self {
        let (arrived, given) = (Instant::now(), head.uri.path());
        let upstream = connection.server.cache.upstreams.settings();
        let path = match (head.uri.query(), namespace(&head)) {
            (None, None) if given.len() <= LONGEST_CACHED_PATH => {
                connection.last_path.get(given, || ParsedPath::new(given, "", None, upstream))
            }
            (query, namespace) => ParsedPath::new(given, query.unwrap_or_default(), namespace.as_deref(), upstream),
        };
        let info = Arc::new(RequestInfo {
            client: connection.client.clone(),
            method: head.method.clone(),
            path: Arc::clone(&path.for_log),
            version: head.version,
            id: RequestId::random(),
            arrived,
        });
        Self { connection, head, path, info, answered: OnceLock::new() }
    }

    /// Makes a span that names this request in warnings. It has the level `ERROR` so that no `--log-level` drops it.
    pub(super) fn span(&self) -> Span {
        tracing::error_span!("request", path = %self.info.path, id = %self.info.id)
    }

    /// Boxes `work` and runs it in the request's span, so that a hit pays neither for its size nor for a span.
    pub(super) fn slow_path<F: Future>(&self, work: F) -> impl Future<Output = F::Output> {
        let waiting =
            self.path.label.map(|_| self.cache().telemetry.start_waiting(Arc::clone(&self.info), self.key().cloned()));
        let work = Box::pin(work.instrument(self.span()));
        work.map(|output| (output, waiting).0)
    }

    pub(super) fn key(&self) -> Option<&Key> {
        match &self.path.target {
            Ok(Target::Asset(asset)) => Some(&asset.key),
            Ok(Target::Object(key)) => Some(key),
            _ => None,
        }
    }

    pub(super) fn server(&self) -> &Arc<Server> {
        &self.connection.server
    }

    pub(super) fn cache(&self) -> &Arc<Cache> {
        &self.server().cache
    }

    pub(super) fn caller(&self) -> Caller {
        const VIA: HeaderName = HeaderName::from_static(LOOP_HEADER);
        let via = Via::parse(self.head.headers.get_all(VIA).into_iter().filter_map(|value| value.to_str().ok()));
        Caller::client(self.connection.client.clone(), self.info.id, via)
    }

    pub(super) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        query(&self.head, name)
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

fn query<'a>(head: &'a Parts, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
    pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
}

/// The registry that a request names outside its path.
fn namespace(head: &Parts) -> Option<Cow<'_, str>> {
    const REGISTRY: HeaderName = HeaderName::from_static(REGISTRY_HEADER);
    query(head, "ns").or_else(|| head.headers.get(REGISTRY)?.to_str().ok().map(Cow::from))
}
