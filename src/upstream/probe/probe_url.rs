//! The URL to probe. Its password and query go to the server and nowhere else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{Request, Uri, header};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::model::text::without_secrets;

/// Characters of a server's text to quote: enough for the cache's longest error, which names a `seed` command.
const LONGEST_QUOTE: usize = 400;

/// A shorter value in a query, like the 1 of `v=1`, is no secret and occurs in any text.
const SHORTEST_TOKEN: usize = 4;

/// Why a URL cannot be probed. No message repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("it does not begin with http:// or https://")]
    Scheme,
    #[error("it has a tab or a line end; percent-encode it")]
    Whitespace,
    #[error("it is malformed (in a password, write / as %2F, ? as %3F and # as %23)")]
    Password,
    #[error(transparent)]
    Syntax(url::ParseError),
    #[error(transparent)]
    Request(#[from] http::Error),
}

#[derive(derive_more::Display)]
#[display("{}", origin_and_path(url))]
pub(crate) struct ProbeUrl {
    url: Url,
    pub(super) request: Request<Empty<Bytes>>,
    /// The password and query values, in each spelling that a server might echo.
    secrets: Vec<String>,
}

impl ProbeUrl {
    pub(crate) fn parse(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        if !["http://", "https://"].iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme)) {
            return Err(UrlError::Scheme);
        }
        // The URL parser would drop these from a password.
        if text.contains(['\t', '\n', '\r']) {
            return Err(UrlError::Whitespace);
        }
        let url = match Url::parse(text) {
            // A `/` or `#` in a password ends the host, and the rest of the password would be shown as the path.
            Ok(url) if !url.path().contains('@') && !url.fragment().is_some_and(|rest| rest.contains('@')) => url,
            Err(error) if !text.contains('@') => return Err(UrlError::Syntax(error)),
            _ => return Err(UrlError::Password),
        };
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::USER_AGENT, concat!("talos-image-cache/", env!("CARGO_PKG_VERSION"), " (probe)"))
            .header(header::RANGE, "bytes=0-0");

        let mut secrets: Vec<&str> = url.query().unwrap_or_default().split('&').map(value_of).collect();
        secrets.retain(|value| value.len() >= SHORTEST_TOKEN);
        let password = url.password().unwrap_or_default();
        let basic = STANDARD.encode(percent_decode_str(&format!("{}:{password}", url.username())).collect::<Vec<_>>());
        if !url.username().is_empty() || !password.is_empty() {
            request = request.header(header::AUTHORIZATION, format!("Basic {basic}"));
            // A user without a password is a token.
            secrets.extend([if password.is_empty() { url.username() } else { password }, &basic]);
        }
        let spellings = |secret: &str| [secret.to_owned(), percent_decode_str(secret).decode_utf8_lossy().into_owned()];
        let secrets = secrets.into_iter().flat_map(spellings).collect();
        Ok(Self { request: request.body(Empty::new())?, url, secrets })
    }

    pub(super) fn is_https(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub(super) fn host(&self) -> String {
        match self.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.url.host_str().unwrap_or_default().to_owned(),
        }
    }

    pub(super) fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }

    /// Whether other programs in this environment would reach the URL through a proxy.
    pub(super) fn has_proxy(&self) -> bool {
        self.to_string().parse::<Uri>().is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some())
    }

    /// Where a `Location` header points, without its credentials and query.
    pub(super) fn show_location(&self, location: &str) -> Option<String> {
        self.quotable(&origin_and_path(&self.url.join(location).ok().filter(Url::has_host)?))
    }

    /// Makes a server's text safe for a terminal. Returns `None` if the text is empty or echoes a secret.
    pub(super) fn quotable(&self, text: &str) -> Option<String> {
        let text = without_secrets(text).split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() || self.secrets.iter().any(|secret| text.contains(secret)) {
            return None;
        }
        Some(text.chars().take(LONGEST_QUOTE).map(|c| if c == ' ' || c.is_ascii_graphic() { c } else { '?' }).collect())
    }
}

fn value_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(_, value)| value)
}

fn origin_and_path(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}
