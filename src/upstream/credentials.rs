//! Secrets for upstreams. No error here quotes one.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;

/// All that is known about logging in to one origin.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Login {
    pub(super) credentials: Option<Credentials>,
    /// A bearer token for the registry itself.
    pub(super) registry_token: Option<Credentials>,
    /// An OAuth refresh token, which the token server takes in place of a password.
    pub(super) identity_token: Option<String>,
    /// The field of `config.json` that says that a helper has the login.
    pub(super) kept_in: Option<&'static str>,
}

impl Login {
    pub(super) fn is_usable(&self) -> bool {
        self.credentials.is_some() || self.registry_token.is_some() || self.identity_token.is_some()
    }
}

impl From<Credentials> for Login {
    fn from(credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..Self::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialsError {
    #[error("it has several lines; give one line of user:password or a token")]
    SeveralLines,
    #[error("it holds neither; give one line of user:password or a token")]
    Malformed,
}

/// The value of an `Authorization` header.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Credentials(String);

impl Credentials {
    pub(super) fn basic(user: &[u8], password: &[u8]) -> Self {
        Self(format!("Basic {}", STANDARD.encode([user, b":", password].concat())))
    }

    /// Takes `user:password`.
    pub(super) fn from_pair(pair: &[u8]) -> Option<Self> {
        pair.contains(&b':').then(|| Self(format!("Basic {}", STANDARD.encode(pair))))
    }

    pub(super) fn bearer(token: &str) -> Option<Self> {
        let usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        usable.then(|| Self(format!("Bearer {token}")))
    }

    /// Reads `user:password` or a bearer token.
    pub(super) fn parse(content: &[u8]) -> Result<Self, CredentialsError> {
        let mut lines = lines(content);
        let line = lines.next().unwrap_or_default().trim_ascii_start();
        if lines.next().is_some() {
            return Err(CredentialsError::SeveralLines);
        }
        // Spaces at the end belong to a password, but no token has any.
        let token = |token: &[u8]| Self::bearer(str::from_utf8(token.trim_ascii()).ok()?);
        let credentials = match line.strip_prefix(b"Bearer ") {
            Some(rest) => token(rest),
            None => Self::from_pair(line).or_else(|| token(line)),
        };
        credentials.ok_or(CredentialsError::Malformed)
    }

    pub(super) fn header(&self) -> HeaderValue {
        let mut value = HeaderValue::from_str(&self.0).unwrap_or(HeaderValue::from_static(""));
        value.set_sensitive(true);
        value
    }
}

/// Those that are not blank.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty())
}
