//! What is known of one request, from its arrival to its log line. It travels in the request's extensions.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::header::HeaderName;
use http::{Extensions, Request, StatusCode, Uri};
use tracing::{Instrument, Span};

use super::connection::Connection;
use super::error::HttpError;
use super::parsed_path::ParsedPath;
use super::state::Server;
use crate::cache::Cache;
use crate::model::{Key, Target};
use crate::telemetry::{Outcome, RequestId, RequestInfo};
use crate::upstream::REGISTRY_HEADER;

/// Longer than any key.
const LONGEST_CACHED_PATH: usize = 1024;

pub(super) struct Exchange {
    pub(super) connection: Arc<Connection>,
    pub(super) path: Arc<ParsedPath>,
    pub(super) info: Arc<RequestInfo>,
    /// Set by the route that takes the request.
    logged: OnceLock<Logged>,
    answer: OnceLock<Answer>,
}

/// Whether a route's requests are logged and counted, and under which `route` label.
#[derive(Clone, Copy)]
pub(super) enum Logged {
    Never,
    As(&'static str),
    /// By the kind of object that the path names.
    ByObject,
}

/// What the log says of an answer, besides its status.
#[derive(Clone, Copy, Default)]
pub(super) struct Answer {
    pub(super) outcome: Option<Outcome>,
    pub(super) upstream_wait: Duration,
}

impl Exchange {
    pub(super) fn begin<B>(connection: Arc<Connection>, request: &Request<B>) -> Arc<Self> {
        let arrived = Instant::now();
        let path = parse_path(&connection, request);
        let info = Arc::new(RequestInfo {
            client: connection.client.clone(),
            method: request.method().clone(),
            path: Arc::clone(&path.for_log),
            version: request.version(),
            id: RequestId::random(),
            arrived,
        });
        Arc::new(Self { connection, path, info, logged: OnceLock::new(), answer: OnceLock::new() })
    }

    /// Fails only for a request that has not come through `service`.
    pub(super) fn of(extensions: &Extensions) -> Result<&Arc<Self>, HttpError> {
        let lost = || HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "the request was lost; please report this");
        extensions.get().ok_or_else(lost)
    }

    pub(super) fn note_route(&self, logged: Logged) {
        let _ = self.logged.set(logged);
    }

    /// The `route` label in the metrics. `None` for a request that is neither logged nor counted.
    pub(super) fn label(&self) -> Option<&'static str> {
        match self.logged.get() {
            Some(Logged::Never) => None,
            Some(Logged::As(label)) => Some(label),
            Some(Logged::ByObject) | None => Some(self.path.label),
        }
    }

    /// Only the first call counts.
    pub(super) fn note_answer(&self, outcome: Option<Outcome>, upstream_wait: Duration) {
        let _ = self.answer.set(Answer { outcome, upstream_wait });
    }

    pub(super) fn answer(&self) -> Answer {
        self.answer.get().copied().unwrap_or_default()
    }

    /// Makes a span that names this request in warnings. It has the level `ERROR` so that no `--log-level` drops it.
    pub(super) fn span(&self) -> Span {
        tracing::error_span!("request", path = %self.info.path, id = %self.info.id)
    }

    /// Runs `work` in the request's span, and lists the request as waiting meanwhile. The work is boxed, so that a hit
    /// does not pay for its size.
    pub(super) fn slow_path<F: Future>(&self, work: F) -> impl Future<Output = F::Output> {
        let waiting = self.cache().telemetry().start_waiting(Arc::clone(&self.info), self.key().cloned());
        let work = Box::pin(work.instrument(self.span()));
        work.map(move |output| {
            drop(waiting);
            output
        })
    }

    pub(super) fn key(&self) -> Option<&Key> {
        self.path.target.as_ref().ok().map(Target::key)
    }

    pub(super) fn server(&self) -> &Arc<Server> {
        &self.connection.server
    }

    pub(super) fn cache(&self) -> &Arc<Cache> {
        &self.server().cache
    }
}

fn parse_path<B>(connection: &Connection, request: &Request<B>) -> Arc<ParsedPath> {
    let uri = request.uri();
    let namespace = namespace(request);
    let parse = || ParsedPath::new(uri, namespace.as_deref(), connection.server.cache.upstreams().settings());
    let depends_on_path_alone = uri.query().is_none() && namespace.is_none();
    if depends_on_path_alone && uri.path().len() <= LONGEST_CACHED_PATH {
        connection.last_path.get(uri.path(), parse)
    } else {
        parse()
    }
}

/// The registry that a request names outside its path.
fn namespace<B>(request: &Request<B>) -> Option<Cow<'_, str>> {
    const REGISTRY: HeaderName = HeaderName::from_static(REGISTRY_HEADER);
    query(request.uri(), "ns").or_else(|| request.headers().get(REGISTRY)?.to_str().ok().map(Cow::from))
}

/// The first value of `name` that is not empty.
pub(super) fn query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
}
