//! The checks that a request must pass before its handler runs, as a layer for each route.

use axum::extract::{Request, State};
use http::{Method, StatusCode, header};

use super::error::HttpError;
use super::exchange::{Exchange, Logged};
use super::ports::Port;

/// Who may use a route, and how its requests are logged.
pub(super) struct Policy {
    /// The first that fails gives the answer.
    pub(super) guards: &'static [Guard],
    pub(super) logged: Logged,
}

#[derive(Clone, Copy)]
pub(super) enum Guard {
    /// Passes unless the connection is past the limits.
    Admitted,
    /// Passes if there is no `--auth-file`, or the request has a password from it.
    Password,
    GetOrHead,
    Post,
    /// Passes if the path is a well-formed name of an object.
    NamesObject,
    /// Passes on every port but `--ops-listen`.
    ContentPort,
    /// Passes on `--ops-listen`, or on every port if there is none.
    OperationsPort,
}

pub(super) async fn enforce(State(policy): State<&'static Policy>, request: Request) -> Result<Request, HttpError> {
    let exchange = Exchange::of(request.extensions())?;
    exchange.note_route(policy.logged);
    let checked = check(exchange, request.headers(), policy.guards);
    checked.await?;
    Ok(request)
}

pub(super) async fn check(exchange: &Exchange, headers: &http::HeaderMap, guards: &[Guard]) -> Result<(), HttpError> {
    let server = exchange.server();
    let method = &exchange.info.method;
    let is_on_operations_port = exchange.connection.port == Port::Operations;
    for guard in guards {
        match guard {
            Guard::Admitted => {
                if let Some(refusal) = exchange.connection.refusal {
                    return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, refusal.to_string())
                        .with_header(header::RETRY_AFTER, "1"));
                }
            }
            Guard::Password => {
                if let Some(passwords) = &server.secrets.passwords
                    && !Box::pin(passwords.verify(headers)).await
                {
                    let mut challenge =
                        HttpError::new(StatusCode::UNAUTHORIZED, "this cache needs a user name and password")
                            .with_header(header::WWW_AUTHENTICATE, "Basic realm=\"talos-image-cache\"");
                    challenge.is_wrong_password = headers.contains_key(header::AUTHORIZATION);
                    return Err(challenge);
                }
            }
            Guard::GetOrHead => {
                if method != Method::GET && method != Method::HEAD {
                    return Err(wrong_method("GET, HEAD"));
                }
            }
            Guard::Post => {
                if method != Method::POST {
                    return Err(wrong_method("POST"));
                }
            }
            Guard::NamesObject => {
                exchange.path.target()?;
            }
            Guard::ContentPort => {
                if is_on_operations_port {
                    let message = "this is the operations port; ask on the main one";
                    return Err(HttpError::new(StatusCode::NOT_FOUND, message));
                }
            }
            Guard::OperationsPort => {
                if !is_on_operations_port && server.settings.ops_listen.is_some() {
                    let message = "this is served on the operations port (--ops-listen)";
                    return Err(HttpError::new(StatusCode::NOT_FOUND, message));
                }
            }
        }
    }
    Ok(())
}

fn wrong_method(allowed: &'static str) -> HttpError {
    let message = format!("this route takes only {allowed}: nothing on the network can change what is stored");
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(header::ALLOW, allowed)
}
