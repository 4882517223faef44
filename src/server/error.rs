//! The one place where errors become statuses.

use axum::body::Body;
use axum::response::Response;
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};

use crate::cache::CacheError;
use crate::model::{NameError, text};

pub(super) struct Refusal {
    status: StatusCode,
    message: String,
    /// For a registry's client, where the status alone does not decide it.
    code: Option<&'static str>,
    header: Option<(HeaderName, HeaderValue)>,
}

/// The form of error that a route's clients expect.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Text,
    /// With the code that a 404 has on this route.
    Registry(&'static str),
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, header: None }
    }

    pub(super) fn with_header(self, name: HeaderName, value: &str) -> Self {
        Self { header: value.parse().ok().map(|value| (name, value)), ..self }
    }

    pub(super) fn wrong_method(allowed: &'static str) -> Self {
        let message = format!("this route takes only {allowed}: nothing on the network can change what is stored");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(header::ALLOW, allowed)
    }

    pub(super) fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "this cache needs a user name and password")
            .with_header(header::WWW_AUTHENTICATE, "Basic realm=\"talos-image-cache\"")
    }

    pub(super) fn into_response(self, dialect: Dialect) -> Response {
        let message = text::one_line(&self.message, 1000);
        let (content_type, body) = match dialect {
            Dialect::Text => ("text/plain; charset=utf-8", format!("{message}\n")),
            Dialect::Registry(not_found) => {
                let code = self.code.unwrap_or(match self.status.as_u16() {
                    400 => "NAME_INVALID",
                    401 => "UNAUTHORIZED",
                    402 | 403 => "DENIED",
                    404 => not_found,
                    405 | 412 => "UNSUPPORTED",
                    416 => "RANGE_INVALID",
                    _ => "UNAVAILABLE",
                });
                ("application/json", serde_json::json!({"errors": [{"code": code, "message": message}]}).to_string())
            }
        };
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = self.status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        response.headers_mut().extend(self.header);
        response
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        match error {
            NameError::Malformed(message) => Self::new(StatusCode::BAD_REQUEST, message),
            NameError::MalformedDigest(message) => {
                Self { code: Some("DIGEST_INVALID"), ..Self::new(StatusCode::BAD_REQUEST, message) }
            }
            NameError::Unknown(message) => Self::new(StatusCode::NOT_FOUND, message),
        }
    }
}

impl From<CacheError> for Refusal {
    fn from(error: CacheError) -> Self {
        let refusal = |status| Self::new(status, error.to_string());
        match error {
            CacheError::Refused { status, .. } => refusal(status),
            CacheError::Unavailable(_) => refusal(StatusCode::BAD_GATEWAY).with_header(header::RETRY_AFTER, "10"),
            CacheError::BadUpstream(_) | CacheError::TooLarge(_) | CacheError::Damaged(_) => {
                refusal(StatusCode::BAD_GATEWAY)
            }
            CacheError::Offline(_) | CacheError::UnknownSchematic => refusal(StatusCode::NOT_FOUND),
            CacheError::NotMirrored(_) => Self { code: Some("NAME_UNKNOWN"), ..refusal(StatusCode::NOT_FOUND) },
            CacheError::MalformedSchematic(_) => refusal(StatusCode::BAD_REQUEST),
            CacheError::SchematicNotAllowed => refusal(StatusCode::FORBIDDEN),
            CacheError::Loop => refusal(StatusCode::LOOP_DETECTED),
            CacheError::Busy(_) => refusal(StatusCode::SERVICE_UNAVAILABLE).with_header(header::RETRY_AFTER, "5"),
            CacheError::NoRoom(_) => refusal(StatusCode::INSUFFICIENT_STORAGE),
            CacheError::Unreadable(_) | CacheError::Internal(_) => refusal(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}
