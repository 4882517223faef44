//! What an attempt brought, or why it did not and whether to try again.

use std::error::Error;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::StatusCode;
use http::header::{self, AsHeaderName};
use rustls::CertificateError;

use super::ReceiveBuffer;
use super::receive_buffer::Watch;
use crate::model::{Digest, Key, Kind, text};
use crate::telemetry::{ByteRange, RetryReason};

const CHECK_LOGIN: &str = "check --upstream-auth-file or --registry-auth-file";
const IN_HELPER: &str = "leaves the login to a helper, which is never run; put the login under \"auths\"";

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum AttemptError {
    /// Upstream's own 4xx.
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
    #[error("{detail}")]
    Transient { reason: RetryReason, detail: String, answered: Answered, retry_after: Option<Duration> },
    /// Another attempt would end the same way.
    #[error("{detail}")]
    Fatal { detail: String, answered: Answered },
    #[error("{0}")]
    NoReferrersApi(String),
    #[error("upstream did not send the range that was asked for")]
    RangeRefused,
    #[error("the caches form a loop")]
    Loop,
    #[error("this source does not have it, and the next may")]
    Absent,
}

/// What a source said in an attempt that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answered {
    /// No status is to blame.
    Nothing,
    Status(StatusCode),
    /// A signed link was refused, as it is once it has expired.
    ExpiredLink,
}

impl AttemptError {
    pub(crate) fn transient(reason: RetryReason, detail: impl Into<String>) -> Self {
        Self::Transient { reason, detail: detail.into(), answered: Answered::Nothing, retry_after: None }
    }

    pub(crate) fn fatal(detail: impl Into<String>) -> Self {
        Self::Fatal { detail: detail.into(), answered: Answered::Nothing }
    }

    pub(crate) fn answered(&self) -> Answered {
        match self {
            Self::Refused { status, .. } => Answered::Status(*status),
            Self::Transient { answered, .. } | Self::Fatal { answered, .. } => *answered,
            _ => Answered::Nothing,
        }
    }

    pub(crate) fn is_rate_limit(&self) -> bool {
        self.answered() == Answered::Status(StatusCode::TOO_MANY_REQUESTS)
    }

    /// Whether this answer to a request with `Range` may be about that header, and not about the object.
    pub(crate) fn may_refuse_ranges(&self) -> bool {
        let Answered::Status(status) = self.answered() else { return false };
        match status.as_u16() {
            401 | 402 | 404 | 408 | 429 => false,
            status => matches!(status, 400..=499 | 501),
        }
    }

    pub(super) fn from_network(host: &str, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        if let Some(private) = causes.clone().find_map(|cause| cause.downcast_ref::<super::reach::Private>()) {
            return Self::fatal(private.to_string());
        }
        let hint = causes.clone().find_map(certificate_error).map_or("", certificate_hint);
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Self::transient(RetryReason::Network, format!("{host}: {}{hint}", text::one_line(&cause, 200)))
    }

    /// Adds what is known of the request for `key`. `kept_in` names the field that leaves its login to a helper.
    pub(super) fn explained(mut self, key: &Key, is_factory: bool, kept_in: Option<&str>) -> Self {
        let status = match self.answered() {
            Answered::Status(status) => status.as_u16(),
            Answered::Nothing | Answered::ExpiredLink => return self,
        };
        let may_be_misspelt = is_factory && (key.is_built_on_request() || key.kind() == Kind::Talosctl);
        match (&mut self, kept_in) {
            // Clients fall back to a tag only after a 404.
            (Self::Refused { status, .. }, _) if key.kind() == Kind::Referrers => *status = StatusCode::NOT_FOUND,
            (Self::Transient { detail, .. }, _) if key.kind() == Kind::Referrers && status == 501 => {
                return Self::NoReferrersApi(format!("{detail}, so it has no referrers API"));
            }
            (Self::Fatal { detail, .. }, Some(field)) if matches!(status, 401 | 403) => {
                *detail = format!("{detail}: its {field} {IN_HELPER}");
            }
            // Some registries hide a private repository this way.
            (Self::Refused { detail, .. }, Some(field)) if key.kind() == Kind::Tag && !key.is_signature() => {
                *detail = format!("{detail}; if it is private, {field} {IN_HELPER}");
            }
            (Self::Transient { detail, .. }, _) if may_be_misspelt && status == 500 => {
                detail.push_str(", as the factory also does for a misspelt name; check the name");
            }
            _ => {}
        }
        self
    }

    pub(super) async fn refused(response: reqwest::Response, followed_link: bool) -> Self {
        let status = response.status();
        let said = format!("{} answered {status}", response.url().host_str().unwrap_or("upstream"));
        // A CDN's error may quote the signed link.
        let explanation = if followed_link { None } else { explanation(response).await };
        Self::Refused { status, detail: explanation.map_or(said.clone(), |why| format!("{said}: {why}")) }
    }

    /// `followed_link` says that the answer came from a link that upstream gave, which may have expired.
    pub(super) async fn from_status(response: reqwest::Response, followed_link: bool) -> Self {
        let status = response.status();
        let said = format!("{} answered {status}", response.url().host_str().unwrap_or("upstream"));
        let is_signed = followed_link && response.url().query().is_some();
        let answered = Answered::Status(status);
        let expired = || Self::Transient {
            reason: RetryReason::Status,
            detail: format!("{said} to a signed link"),
            answered: Answered::ExpiredLink,
            retry_after: None,
        };
        match status.as_u16() {
            // Some stores say it this way when a link has expired.
            400 | 410 if is_signed => expired(),
            400 | 402 | 404 => Self::refused(response, followed_link).await,
            401 | 403 if followed_link => expired(),
            401 | 403 => Self::Fatal { detail: format!("{said}; {CHECK_LOGIN}"), answered },
            416 => Self::RangeRefused,
            508 => Self::Loop,
            408 | 429 | 500..=599 => {
                let retry_after = header_of(&response, header::RETRY_AFTER).and_then(parse_retry_after);
                Self::Transient { reason: RetryReason::Status, detail: said, answered, retry_after }
            }
            _ => Self::Fatal { detail: format!("{said}, which is neither the file nor a refusal"), answered },
        }
    }
}

/// An I/O error does not give the error that it wraps as its source.
fn certificate_error<'a>(mut cause: &'a (dyn Error + 'static)) -> Option<&'a CertificateError> {
    while let Some(wrapped) = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        cause = wrapped;
    }
    match cause.downcast_ref()? {
        rustls::Error::InvalidCertificate(error) => Some(error),
        _ => None,
    }
}

fn certificate_hint(error: &CertificateError) -> &'static str {
    let detail = match error {
        CertificateError::Other(other) => other.0.downcast_ref::<webpki::Error>(),
        _ => None,
    };
    match (error, detail) {
        (CertificateError::UnknownIssuer | CertificateError::BadSignature, _)
        | (_, Some(webpki::Error::CaUsedAsEndEntity)) => "; --upstream-ca-file must hold that certificate or its CA",
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "; an X.509 v1 certificate works only by TLS 1.3, and if --upstream-ca-file holds it"
        }
        _ => "; check the certificate's names and dates",
    }
}

/// The first line of a plain-text or registry error.
async fn explanation(mut response: reqwest::Response) -> Option<String> {
    let body = tokio::time::timeout(Duration::from_millis(500), response.chunk()).await.ok()?.ok()??;
    let registry_error = serde_json::from_slice::<serde_json::Value>(&body).ok();
    let line = match &registry_error {
        Some(json) => json.pointer("/errors/0/message")?.as_str()?,
        None => str::from_utf8(&body).ok()?.trim().lines().next().filter(|line| !line.starts_with('<'))?,
    };
    Some(text::one_line(line, 400))
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    value.parse().ok().map(Duration::from_secs).or_else(|| httpdate::parse_http_date(value).ok().map(until))
}

pub(crate) struct Answer {
    /// The size of the whole object.
    pub(crate) size: Option<u64>,
    /// Set when the body is only this part of it.
    pub(crate) range: Option<ByteRange>,
    /// Where a redirect led, which further ranges can be asked of directly.
    pub(crate) link: Option<super::Hop>,
    /// How long the last server took to send its headers.
    pub(crate) latency: Duration,
    /// A strong `ETag`, or a parent cache's name for the build.
    pub(crate) validator: Option<String>,
    /// The digest that upstream states.
    pub(crate) digest: Option<Digest>,
    pub(crate) media_type: Option<String>,
    pub(crate) server: Option<String>,
    /// A parent cache gave an old answer, since its own upstream is failing or slow.
    pub(crate) is_stale: bool,
    /// Whether a cut body can be told from a whole one: not so when only the connection's end marks it.
    pub(crate) framed: bool,
    /// The query of a list's next page.
    pub(crate) next_page: Option<String>,
    pub(crate) receive_buffer: ReceiveBuffer,
    pub(crate) body: BoxStream<'static, Result<Bytes, AttemptError>>,
}

impl Answer {
    /// With `has_digest`, `Content-Encoding` is ignored: some stores label a gzip layer with it.
    pub(super) fn from_response(response: reqwest::Response, has_digest: bool) -> Result<Self, AttemptError> {
        let get = |name: &str| header_of(&response, name);
        if !has_digest {
            refuse_codings(&response, &header::CONTENT_ENCODING, "identity")?;
        }
        refuse_codings(&response, &header::TRANSFER_ENCODING, "chunked")?;
        let length = response.content_length();
        let range = (response.status() == StatusCode::PARTIAL_CONTENT)
            .then(|| get("content-range").and_then(parse_content_range).ok_or(AttemptError::RangeRefused))
            .transpose()?;
        let registry_digest = get("docker-content-digest").and_then(|digest| digest.parse().ok());
        let host = response.url().host_str().unwrap_or_default().to_owned();
        let watch = Watch::new(response.extensions(), length);
        Ok(Self {
            size: range.map(|range| range.size).or(length),
            range,
            link: None,
            latency: Duration::ZERO,
            validator: get(super::BUILD_HEADER).or(get("etag")).filter(|tag| tag.starts_with('"')).map(str::to_owned),
            digest: get("repr-digest").and_then(Digest::from_repr_digest).or(registry_digest),
            media_type: get("content-type").map(str::to_owned),
            server: get("server").filter(|server| server.len() <= super::LONGEST_SERVER).map(str::to_owned),
            is_stale: get("x-cache") == Some("STALE"),
            framed: length.is_some() || get("transfer-encoding").is_some_and(|how| how.eq_ignore_ascii_case("chunked")),
            next_page: get("link").and_then(next_page),
            receive_buffer: watch.handle(),
            body: watch.over(
                stream::try_unfold(response, |mut response| async move {
                    Ok(response.chunk().await?.map(|chunk| (chunk, response)))
                })
                .map(move |chunk| chunk.map_err(|error| AttemptError::from_network(&host, error))),
            ),
        })
    }

    /// The whole of a body that should be small.
    pub(crate) async fn collect(mut self, most: usize) -> Result<Vec<u8>, AttemptError> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.body.next().await.transpose()? {
            whole.extend_from_slice(&chunk);
            if whole.len() > most {
                return Err(AttemptError::fatal(format!("upstream's answer is over the limit of {most} bytes")));
            }
        }
        Ok(whole)
    }
}

/// The HTTP client would hand such a body over still encoded.
fn refuse_codings(response: &reqwest::Response, name: &header::HeaderName, allowed: &str) -> Result<(), AttemptError> {
    let values = response.headers().get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let codings = values.collect::<Vec<_>>().join(", ");
    let is_applied = |coding: &&str| !coding.is_empty() && !coding.eq_ignore_ascii_case("identity");
    let mut applied = codings.split(',').map(str::trim).filter(is_applied);
    if applied.next().is_none_or(|first| first.eq_ignore_ascii_case(allowed)) && applied.next().is_none() {
        return Ok(());
    }
    Err(AttemptError::fatal(format!("upstream encoded the file as {}, though asked not to", text::quoted(&codings))))
}

pub(super) fn header_of(response: &reqwest::Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse_content_range(value: &str) -> Option<ByteRange> {
    let (span, size) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    Some(ByteRange { first: first.parse().ok()?, last: last.parse().ok()?, size: size.parse().ok()? })
}

/// Only the query is taken, so that a link cannot lead anywhere else.
fn next_page(link: &str) -> Option<String> {
    let (target, _) = link.split('<').filter_map(|link| link.split_once('>')).find(|(_, rel)| rel.contains("next"))?;
    Some(target.split_once('?')?.1.to_owned())
}
