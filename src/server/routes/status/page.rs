//! The page at `/` and `/status`.

use std::sync::LazyLock;
use std::time::Duration;

use askama::Template;
use axum::response::Response;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use sha2::{Digest as _, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::name::Name;
use super::rows::{FailureRow, FillRow, ObjectRow, Rows, TransferRow, WaitingRow, percent};
use super::{Filter, Status, with_status};
use crate::admin::{Listed, Pin};
use crate::model::text;
use crate::report::units;
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};
use crate::server::ports::Port;
use crate::server::respond::set;
use crate::telemetry::TransferView;

const STYLE: &str = include_str!("templates/page.css");
const SCRIPT: &str = include_str!("templates/page.js");
/// Sent with a 200 when the page cannot be made in time, because harnesses take `/` as a sign of life.
const BUSY: &str = include_str!("templates/busy.html");

const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A client chooses the host, and every row repeats it.
const LONGEST_BASE: usize = 300;
const MOST_OBJECTS: usize = 100;
const MOST_ROWS: usize = 20;
const MOST_ALIKE: usize = 3;

static IN_FLIGHT: Semaphore = Semaphore::const_new(64);
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|source| STANDARD.encode(Sha256::digest(source)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    status: &'a Status,
    filter: &'a Filter,
    paused: bool,
    time: String,
    reasons: Rows<String>,
    fills: Rows<FillRow>,
    transfers: Rows<TransferRow<'a>>,
    recent: Rows<TransferRow<'a>>,
    waiting: Rows<WaitingRow>,
    failures: Rows<FailureRow<'a>>,
    base: &'a str,
    has_password: bool,
    missed: Rows<Name>,
    missed_without_name: Rows<String>,
    no_room: Rows<Name>,
    objects: Rows<ObjectRow>,
}

impl<'a> Page<'a> {
    fn new(status: &'a Status, filter: &'a Filter, base: &'a str, paused: bool, has_password: bool) -> Self {
        let roots = status.roots.iter().filter(|root| filter.matches_object(root, &status.extensions));
        // One client's many ranges of one object must not hide the other transfers.
        let mut recent: Vec<_> = status.recent.iter().enumerate().collect();
        let is_like = |a: &TransferView, b: &TransferView| a.client == b.client && a.path == b.path;
        recent.sort_by_cached_key(|(at, own)| {
            status.recent[..*at].iter().filter(|later| is_like(later, own)).count() >= MOST_ALIKE
        });
        Self {
            status,
            filter,
            paused,
            time: jiff::Timestamp::now().strftime("%H:%M:%S").to_string(),
            reasons: Rows::first(MOST_ROWS, &status.waiting_for, |reason| text::one_line(reason, 600)),
            fills: Rows::first(MOST_ROWS, &status.fills, FillRow::new),
            transfers: Rows::first(MOST_ROWS, &status.transfers, |transfer| TransferRow::new(transfer, &status.fills)),
            recent: Rows::first(MOST_ROWS, recent, |(_, transfer)| TransferRow::new(transfer, &[])),
            waiting: Rows::first(MOST_ROWS, WaitingRow::grouped(&status.waiting), |row| row),
            failures: Rows::first(MOST_ROWS, &status.failures, FailureRow::new),
            base,
            has_password,
            missed_without_name: Rows::first(MOST_ROWS, &status.missed_without_name, |what| text::one_line(what, 600)),
            missed: Rows::first(MOST_ROWS, status.missed.iter().rev(), Name::of_key),
            no_room: Rows::first(MOST_ROWS, &status.no_room_for_views, Name::of_key),
            objects: Rows::first(MOST_OBJECTS, roots, |root| {
                ObjectRow::new(&Listed::new(root, &status.extensions), base)
            }),
        }
    }

    /// The shares of the quota that are used and pinned.
    fn disk_shares(&self) -> (f64, f64) {
        let store = &self.status.store;
        (percent(store.bytes, store.limit_bytes), percent(store.pinned_bytes, store.limit_bytes))
    }

    fn shows_retired(&self) -> bool {
        self.objects.shown.iter().any(|object| object.pin == Some(Pin::Retired))
    }

    /// As one word of a shell command.
    fn data_dir(&self) -> String {
        format!("'{}'", self.status.data_dir.replace('\'', r"'\''"))
    }

    /// What is used, what is pinned, and the quota.
    fn disk_sizes(&self) -> (String, String, String) {
        let store = &self.status.store;
        [store.bytes, store.pinned_bytes, store.limit_bytes].map(units::size).into()
    }
}

/// A page that holds its permit until the socket has taken all of it.
struct Rendered {
    html: String,
    _permit: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Rendered {
    fn as_ref(&self) -> &[u8] {
        self.html.as_bytes()
    }
}

pub(in crate::server::routes) async fn get(request: RequestContext) -> Result<Response, HttpError> {
    if request.query("missed").is_some() {
        let store = std::sync::Arc::clone(request.cache().store());
        let misses = crate::cache::blocking(move || store.misses()).await?;
        let list = crate::memory::hold(misses.to_string().into_bytes()).map_err(crate::cache::CacheError::from)?;
        return Ok(response(StatusCode::OK, "text/plain; charset=utf-8", list));
    }
    // Without a usable host, the page gives paths.
    let base = content_url(&request).filter(|base| base.len() <= LONGEST_BASE).unwrap_or_default();
    let paused = request.query("paused").is_some();
    let has_password = request.server().secrets.passwords.is_some();
    let rendering = with_status(request.server(), Filter::of(&request), move |status, filter| {
        let permit = IN_FLIGHT.try_acquire().ok()?;
        let html = Page::new(&status, &filter, &base, paused, has_password).render().ok()?;
        Some(Bytes::from_owner(Rendered { html, _permit: permit }))
    });
    let html = tokio::time::timeout(LONGEST_WAIT, rendering).await.unwrap_or(Ok(None))?;

    Ok(html_response(html.unwrap_or(BUSY.into())))
}

#[derive(Template)]
#[template(path = "elsewhere.html")]
struct Elsewhere {
    port: u16,
    /// `None` if the request has no usable host.
    url: Option<String>,
}

/// For a browser that asks the main port, when the page is on `--ops-listen`.
pub(in crate::server::routes) fn point_to_operations_port(port: u16, headers: &http::HeaderMap) -> Response {
    let asked = headers.get(header::HOST).and_then(|host| http::uri::Authority::try_from(host.as_bytes()).ok());
    let url = asked.map(|asked| format!("http://{}:{port}/", asked.host()));
    html_response(Elsewhere { port, url }.render().unwrap_or_default().into())
}

fn html_response(html: Bytes) -> Response {
    let mut response = response(StatusCode::OK, "text/html; charset=utf-8", html);
    let headers = response.headers_mut();
    set(headers, header::CONTENT_SECURITY_POLICY, POLICY.clone());
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}

/// Where this client can fetch objects, which the operations port does not serve.
fn content_url(request: &RequestContext) -> Option<String> {
    let settings = &request.server().settings;
    if let Some(url) = settings.status_base_url.as_ref().or(settings.public_url.as_ref()) {
        return Some(url.clone());
    }
    let asked = request.base_url().ok()?;
    // A password must not be sent in the clear.
    let tls = settings.tls.as_ref().filter(|tls| settings.auth_file.is_some() && tls.listen.port() != 0);
    if let Some(tls) = tls.filter(|_| request.connection.port != Port::Tls) {
        return Some(format!("https://{}:{}", asked.parse::<http::Uri>().ok()?.host()?, tls.listen.port()));
    }
    if request.connection.port != Port::Operations {
        return Some(asked);
    }
    let main = settings.listen;
    let reached = request.connection.local?;
    if !main.ip().is_unspecified() && main.ip() != reached.ip().to_canonical() {
        return Some(format!("http://{main}"));
    }
    Some(format!("http://{}:{}", asked.parse::<http::Uri>().ok()?.host()?, main.port()))
}
