//! The one place where errors become statuses.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};

use crate::cache::CacheError;
use crate::fetch::FetchError;
use crate::model::{NameError, text};

#[derive(Clone)]
pub(super) struct HttpError {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// Upstream refused, is failing, or sent something damaged.
    pub(super) is_upstreams: bool,
    /// The client gave a password, so this 401 is more than a challenge.
    pub(super) is_wrong_password: bool,
    /// The OCI error code, where the status alone does not decide it.
    code: Option<&'static str>,
    header: Option<(HeaderName, HeaderValue)>,
}

/// The form of error that a route's clients expect.
#[derive(Clone, Copy)]
pub(super) enum ErrorFormat {
    Text,
    /// OCI JSON, with the error code that a 404 has on this route.
    Registry(&'static str),
}

impl HttpError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            is_upstreams: false,
            is_wrong_password: false,
            code: None,
            header: None,
        }
    }

    pub(super) fn with_header(self, name: HeaderName, value: &str) -> Self {
        Self { header: value.parse().ok().map(|value| (name, value)), ..self }
    }

    pub(super) fn render(self, format: ErrorFormat) -> Response {
        let message = text::one_line(&self.message, 1000);
        tracing::debug!("answered {}: {message}", self.status.as_u16());
        let (content_type, body) = match format {
            ErrorFormat::Text => ("text/plain; charset=utf-8", format!("{message}\n")),
            ErrorFormat::Registry(not_found) => {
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
        let mut response = response(self.status, content_type, body);
        response.headers_mut().extend(self.header);
        response
    }
}

/// Builds a response that is not an object of the cache.
pub(super) fn response(status: StatusCode, content_type: &'static str, body: impl Into<axum::body::Body>) -> Response {
    (status, [(header::CONTENT_TYPE, HeaderValue::from_static(content_type))], body.into()).into_response()
}

/// Carries the error out of the `Router` unrendered, since its format depends on the request's path.
impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<NameError> for HttpError {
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

impl From<CacheError> for HttpError {
    fn from(error: CacheError) -> Self {
        let is_upstreams = matches!(error, CacheError::Fetch(_) | CacheError::Damaged(_));
        let with_status = |status| Self { is_upstreams, ..Self::new(status, error.to_string()) };
        let retry_after = |status, seconds| with_status(status).with_header(header::RETRY_AFTER, seconds);
        match &error {
            CacheError::Fetch(cause) => match cause {
                FetchError::Refused { status, .. } => with_status(*status),
                FetchError::Unavailable(_) | FetchError::Rebuilt => retry_after(StatusCode::BAD_GATEWAY, "10"),
                FetchError::Unusable(_) | FetchError::ObjectTooLarge(_) | FetchError::DocumentTooLarge => {
                    with_status(StatusCode::BAD_GATEWAY)
                }
                FetchError::NoSource | FetchError::NoReferrersApi(_) => with_status(StatusCode::NOT_FOUND),
                FetchError::Loop => with_status(StatusCode::LOOP_DETECTED),
            },
            CacheError::Shortage(_) => retry_after(StatusCode::SERVICE_UNAVAILABLE, "5"),
            CacheError::TooLarge(_) | CacheError::Damaged(_) => with_status(StatusCode::BAD_GATEWAY),
            CacheError::Offline(_) | CacheError::UnknownSchematic => with_status(StatusCode::NOT_FOUND),
            CacheError::NotMirrored(_) => Self { code: Some("NAME_UNKNOWN"), ..with_status(StatusCode::NOT_FOUND) },
            CacheError::MalformedSchematic(_) => with_status(StatusCode::BAD_REQUEST),
            CacheError::SchematicNotAllowed => with_status(StatusCode::FORBIDDEN),
            CacheError::NoRoom(_) => with_status(StatusCode::INSUFFICIENT_STORAGE),
            _ => with_status(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}
