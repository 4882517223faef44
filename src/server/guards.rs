//! The checks that a request must pass before its handler runs.

use http::{Method, StatusCode, header};

use super::connection::Port;
use super::context::RequestContext;
use super::error::HttpError;

#[derive(Clone, Copy)]
pub(super) enum Guard {
    /// Passes if there is no `--auth-file`, or the request has a password from it.
    Password,
    GetOrHead,
    Post,
    /// Passes on every port but `--ops-listen`.
    ContentPort,
    /// Passes on `--ops-listen`, or on every port if there is none.
    OperationsPort,
}

/// Runs `guards` in order, and returns the error of the first that fails.
pub(super) async fn check(request: &RequestContext, guards: &[Guard]) -> Result<(), HttpError> {
    let (server, method) = (request.server(), &request.head.method);
    let on_operations_port = request.connection.port == Port::Operations;
    for guard in guards {
        match guard {
            Guard::Password => {
                if let Some(passwords) = &server.secrets.passwords
                    && !Box::pin(passwords.verify(&request.head.headers)).await
                {
                    return Err(HttpError::new(StatusCode::UNAUTHORIZED, "this cache needs a user name and password")
                        .with_header(header::WWW_AUTHENTICATE, "Basic realm=\"talos-image-cache\""));
                }
            }
            Guard::GetOrHead if method != Method::GET && method != Method::HEAD => return wrong_method("GET, HEAD"),
            Guard::Post if method != Method::POST => return wrong_method("POST"),
            Guard::ContentPort if on_operations_port => {
                return Err(HttpError::new(StatusCode::NOT_FOUND, "this is the operations port; ask on the main one"));
            }
            Guard::OperationsPort if !on_operations_port && server.settings.ops_listen.is_some() => {
                let message = "this is served on the operations port (--ops-listen)";
                return Err(HttpError::new(StatusCode::NOT_FOUND, message));
            }
            Guard::GetOrHead | Guard::Post | Guard::ContentPort | Guard::OperationsPort => {}
        }
    }
    Ok(())
}

fn wrong_method(allowed: &'static str) -> Result<(), HttpError> {
    let message = format!("this route takes only {allowed}: nothing on the network can change what is stored");
    Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(header::ALLOW, allowed))
}
