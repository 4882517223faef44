//! What happens around every route: the path is respelled before it, and after it an error is rendered, the common
//! headers are added and the request is logged.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;

use axum::BoxError;
use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CACHE_CONTROL, HeaderName, HeaderValue, VARY, X_CONTENT_TYPE_OPTIONS};
use http::{Request, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use tower::{Service, ServiceBuilder};
use tower_http::body::UnsyncBoxBody;
use tower_http::catch_panic::CatchPanicLayer;

use super::connection::Connection;
use super::error::{ErrorFormat, HttpError};
use super::exchange::Exchange;
use super::parsed_path::ParsedPath;
use super::routes::ROUTER;
use crate::model::Target;
use crate::upstream::REGISTRY_HEADER;

const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const REGISTRY_API_VERSION: HeaderName = HeaderName::from_static("docker-distribution-api-version");

type RouteBody = UnsyncBoxBody<Bytes, BoxError>;
/// Its body is a route's own, or an error's.
type Response = http::Response<Either<RouteBody, Body>>;

pub(super) fn handle(
    connection: Arc<Connection>,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> {
    let busy = connection.activity.busy();
    connection.follower.follow(None);
    let exchange = Exchange::begin(connection, &request);
    request.extensions_mut().insert(Arc::clone(&exchange));

    let mut stack = ServiceBuilder::new()
        .layer(CatchPanicLayer::custom(answer_panic))
        .map_request(|request| respell(request, &exchange.path))
        .service(ROUTER.clone());
    // A `Router` is always ready.
    let mut routed = stack.call(request);
    // A hit is answered here. Its request is then gone before hyper reads on, so hyper can reuse its buffer.
    if let Some(Ok(response)) = (&mut routed).now_or_never() {
        return std::future::ready(Ok(finish(&exchange, response))).left_future();
    }

    let unanswered = Unanswered(Some(Arc::clone(&exchange)));
    let waiting = async move {
        let Ok(response) = routed.await;
        unanswered.dismiss();
        drop(busy);
        Ok(finish(&exchange, response))
    };
    waiting.right_future()
}

fn finish(exchange: &Exchange, response: http::Response<RouteBody>) -> Response {
    let mut response = response.map(Either::Left);
    if let Some(error) = response.extensions_mut().remove::<HttpError>() {
        note_failure(exchange, &error);
        response = render(exchange, error);
    }
    add_common_headers(exchange, &mut response);
    log(exchange, response.status());
    response
}

/// Routes know one spelling of a path: no view's prefix, no extra slashes and no needless escapes.
fn respell(mut request: Request<Incoming>, path: &ParsedPath) -> Request<Incoming> {
    if let Some(plain) = &path.respelled {
        *request.uri_mut() = plain.clone();
    }
    request
}

/// The panic's own message has gone to stderr.
fn answer_panic(_: Box<dyn Any + Send>) -> axum::response::Response {
    let message = "the cache failed on this request; please report this, with the cache's log";
    HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, message).into_response()
}

fn render(exchange: &Exchange, error: HttpError) -> Response {
    let response = exchange.span().in_scope(|| error.render(exchange.path.error_format));
    response.map(Either::Right)
}

fn add_common_headers(exchange: &Exchange, response: &mut Response) {
    let is_success = response.status().is_success();
    let headers = response.headers_mut();
    if let Ok(id) = HeaderValue::from_bytes(&exchange.info.id.digits()) {
        headers.insert(X_REQUEST_ID, id);
    }
    if matches!(exchange.path.error_format, ErrorFormat::Registry(_)) {
        headers.insert(REGISTRY_API_VERSION, HeaderValue::from_static("registry/2.0"));
        headers.insert(VARY, HeaderValue::from_static(REGISTRY_HEADER));
    }
    if matches!(&exchange.path.target, Ok(Target::Object(key)) if key.kind().is_changeable()) {
        // A proxy may keep it, but must ask again each time.
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    }
    if is_the_factorys(exchange)
        && let Some(server) = exchange.cache().factory_server()
    {
        headers.insert(http::header::SERVER, server);
    }
    if !is_success {
        // An error may quote a client's text, which no browser must take for a page.
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
}

fn is_the_factorys(exchange: &Exchange) -> bool {
    match exchange.key() {
        Some(key) => key.repository().is_none_or(|repository| repository.registry.is_none()),
        None => exchange.label() == Some("schematic"),
    }
}

fn log(exchange: &Exchange, status: StatusCode) {
    let Some(label) = exchange.label() else { return };
    let answer = exchange.answer();
    let outcome = answer.outcome.filter(|_| status.as_u16() < 400);
    exchange.cache().telemetry().log_request(&exchange.info, label, status.as_u16(), outcome, answer.upstream_wait);
}

/// Logs a client that leaves before its headers, as containerd does after 30 s of a build.
struct Unanswered(Option<Arc<Exchange>>);

impl Unanswered {
    fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let Some(exchange) = &self.0 else { return };
        if let Some(key) = exchange.key() {
            let cache = exchange.cache();
            let awaited = Some(cache.source_of(key.clone())).filter(|source| cache.store().get(source).is_none());
            cache.telemetry().log_unanswered(&exchange.info, awaited.as_ref());
        }
    }
}

/// What browsers and crawlers ask for unbidden.
const ASKED_OF_ANY_SITE: [&str; 4] = ["/favicon.", "/apple-touch-icon", "/robots.txt", "/.well-known/"];

fn note_failure(exchange: &Exchange, error: &HttpError) {
    if error.is_upstreams {
        exchange.note_answer(None, exchange.info.arrived.elapsed());
    }
    let path = &exchange.info.path;
    // Clients expect these: a challenge, a failed condition, and the places where no signature or icon is.
    let is_routine = match (&exchange.path.target, error.status.as_u16()) {
        (Ok(Target::Object(key)), 404) => key.is_signature(),
        (Err(_), 404) => ASKED_OF_ANY_SITE.iter().any(|start| path.starts_with(start)),
        (_, status) => [401, 412, 416].contains(&status),
    };
    let telemetry = exchange.cache().telemetry();
    match exchange.label() {
        None => {}
        // As a stray request, so that guessing pushes no other failure out.
        Some(_) if error.is_wrong_password => telemetry.note_stray_request(path, "the user name or password is wrong"),
        Some(_) if is_routine => {}
        Some("other") => telemetry.note_stray_request(path, &error.message),
        Some(_) => telemetry.note_failure(path, &error.message),
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_that_does_not_quote_it() {
        let broken = || async { panic!("a secret") as () };
        let routes = Router::new().route("/", get(broken)).layer(CatchPanicLayer::custom(answer_panic));
        let Ok(response) = routes.oneshot(Request::new(Body::empty())).await;
        let error = response.extensions().get::<HttpError>().expect("an error to render");
        assert_eq!(error.status, StatusCode::INTERNAL_SERVER_ERROR);
        assert!(!error.message.contains("secret"));
    }
}
