//! From a request to its route. The guards and the log stand here, once, in front of all of them.

mod asset;
mod factory;
mod operations;
mod registry;
mod status;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

pub(super) use status::Board;

use super::Server;
use super::error::{Dialect, Refusal};
use super::listener::{Connection, Port};
use crate::cache::{Cache, Caller, Via};
use crate::model::{Endpoint, Kind, NameError, Target};
use crate::telemetry::{Outcome, RequestId, Visit, loggable_path};
use crate::upstream::{LOOP_HEADER, REGISTRY_HEADER};

/// Longer than any key.
const LONGEST_REMEMBERED_PATH: usize = 1024;
const X_CACHE: HeaderName = HeaderName::from_static("x-cache");
const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub(super) struct Exchange<'a> {
    pub(super) connection: &'a Connection,
    pub(super) head: &'a Parts,
    pub(super) visit: &'a Arc<Visit>,
}

pub(super) struct Reply {
    pub(super) response: Response,
    pub(super) outcome: Option<Outcome>,
}

impl Reply {
    fn new(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Self {
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { response, outcome: None }
    }

    fn text(status: StatusCode, body: impl Into<Body>) -> Self {
        Self::new(status, "text/plain; charset=utf-8", body)
    }
}

/// All that follows from a request's path.
pub(super) struct Parsed {
    target: Result<Target, NameError>,
    logged_path: Arc<str>,
    route: Option<&'static str>,
    dialect: Dialect,
}

impl Parsed {
    fn new(path: &str, query: &str, namespace: Option<&str>) -> Arc<Self> {
        let target = Target::parse(path, namespace).map(|target| target.with_query(query));
        let (route, dialect) = classify(&target, path);
        Arc::new(Self { target, logged_path: loggable_path(path).into(), route, dialect })
    }
}

pub(super) async fn answer(State(connection): State<Arc<Connection>>, request: Request) -> Response {
    let (arrived, (head, body)) = (Instant::now(), request.into_parts());
    let path = head.uri.path();
    let parsed = match (head.uri.query(), namespace(&head)) {
        (None, None) if path.len() <= LONGEST_REMEMBERED_PATH => {
            connection.last_path.get(path, || Parsed::new(path, "", None))
        }
        (query, namespace) => Parsed::new(path, query.unwrap_or_default(), namespace.as_deref()),
    };
    let Parsed { ref target, route, dialect, .. } = *parsed;
    let visit = Arc::new(Visit {
        client: connection.client.clone(),
        method: head.method.clone(),
        path: Arc::clone(&parsed.logged_path),
        version: head.version,
        id: RequestId::random(),
        arrived,
    });
    let exchange = Exchange { connection: &connection, head: &head, visit: &visit };

    let Reply { mut response, outcome } = match exchange.dispatch(target, body).await {
        Ok(reply) => reply,
        Err(refusal) => Reply { response: refusal.into_response(dialect), outcome: None },
    };
    let status = response.status().as_u16();
    let headers = response.headers_mut();
    if let Some(outcome) = outcome {
        headers.insert(X_CACHE, HeaderValue::from_static(outcome.as_str()));
    }
    if let Ok(id) = HeaderValue::from_bytes(&visit.id.digits()) {
        headers.insert(X_REQUEST_ID, id);
    }
    if matches!(dialect, Dialect::Registry(_)) {
        headers.insert(registry::API_VERSION, HeaderValue::from_static("registry/2.0"));
    }
    if let Some(route) = route {
        exchange.cache().telemetry().answered(&visit, route, status, outcome);
    }
    response
}

/// The route's label in the metrics, which is `None` for what is not logged, and the form of its errors.
fn classify(target: &Result<Target, NameError>, path: &str) -> (Option<&'static str>, Dialect) {
    let (route, not_found) = match target {
        Ok(Target::Asset(request)) => (asset::route(request), None),
        Ok(Target::Object(key)) => match key.kind() {
            Kind::Tag | Kind::Manifest => ("manifest", Some("MANIFEST_UNKNOWN")),
            Kind::Blob => ("blob", Some("BLOB_UNKNOWN")),
            Kind::Referrers => ("registry", Some("MANIFEST_UNKNOWN")),
            Kind::Tags => ("registry", Some("NAME_UNKNOWN")),
            Kind::Talosctl => ("asset", None),
            Kind::Pxe => ("pxe", None),
            Kind::Schematic => ("schematic", None),
            _ => ("list", None),
        },
        Ok(Target::Endpoint(Endpoint::RegistryPing)) => ("registry", Some("NAME_UNKNOWN")),
        Ok(Target::Endpoint(Endpoint::Schematics)) => ("schematic", None),
        Ok(Target::Endpoint(_)) => return (None, Dialect::Text),
        Err(_) if Target::is_registry_path(path) => ("registry", Some("NAME_UNKNOWN")),
        Err(_) => ("other", None),
    };
    (Some(route), not_found.map_or(Dialect::Text, Dialect::Registry))
}

impl Exchange<'_> {
    async fn dispatch(&self, target: &Result<Target, NameError>, body: Body) -> Result<Reply, Refusal> {
        let endpoint = if let Ok(Target::Endpoint(endpoint)) = target { Some(*endpoint) } else { None };
        let admitted = match &self.server().guards.passwords {
            Some(_) if matches!(endpoint, Some(Endpoint::Health | Endpoint::Ready)) => true,
            Some(passwords) => Box::pin(passwords.admit(&self.head.headers)).await,
            None => true,
        };
        if !admitted && endpoint != Some(Endpoint::Root) {
            return Err(Refusal::unauthorized());
        }
        match (endpoint == Some(Endpoint::Schematics), &self.head.method) {
            (true, &Method::POST) | (false, &Method::GET | &Method::HEAD) => {}
            (true, _) => return Err(Refusal::wrong_method("POST")),
            (false, _) => return Err(Refusal::wrong_method("GET, HEAD")),
        }

        // All but the assets are boxed, so that the commonest request does not carry the room for their futures.
        let serves_content = self.connection.port != Port::Operations;
        match target.as_ref().map_err(NameError::clone)? {
            Target::Asset(request) if serves_content => asset::get(self, request).await,
            Target::Object(key) if serves_content && key.kind().is_registry() => {
                Box::pin(registry::get(self, key)).await
            }
            Target::Object(key) if serves_content => Box::pin(factory::get(self, key)).await,
            Target::Endpoint(Endpoint::RegistryPing) if serves_content => {
                Ok(Reply::new(StatusCode::OK, "application/json", "{}"))
            }
            Target::Endpoint(Endpoint::Schematics) if serves_content => {
                Box::pin(factory::post_schematic(self, body)).await
            }
            _ => Box::pin(operations::get(self, endpoint, admitted)).await,
        }
    }

    fn server(&self) -> &Arc<Server> {
        &self.connection.server
    }

    pub(super) fn cache(&self) -> &Arc<Cache> {
        &self.server().cache
    }

    fn caller(&self) -> Caller {
        const VIA: HeaderName = HeaderName::from_static(LOOP_HEADER);
        let via = Via::parse(self.head.headers.get_all(VIA).into_iter().filter_map(|value| value.to_str().ok()));
        Caller {
            client: Some(self.connection.client.clone()),
            id: self.visit.id,
            via,
            upstreams: None,
            give_up_after: None,
            tag_ttl: None,
        }
    }

    fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        query(self.head, name)
    }

    /// Where this client reaches the cache, without a final slash.
    fn base_url(&self) -> Result<String, Refusal> {
        if let Some(url) = &self.server().settings.public_url {
            return Ok(url.clone());
        }
        let host = match self.head.headers.get(header::HOST).filter(|host| !host.is_empty()) {
            Some(host) => String::from_utf8_lossy(host.as_bytes()).into_owned(),
            None => self.connection.local.map(|address| address.to_string()).unwrap_or_default(),
        };
        // It goes into a script that a machine will run.
        if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte)) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "malformed Host header: expected HOST or HOST:PORT"));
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
