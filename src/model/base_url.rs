//! The address of a factory, a registry or a cache.

use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_with::DeserializeFromStr;
use url::Url;

use super::text;

/// An HTTP or HTTPS URL that paths are appended to. It may hold credentials, which `Debug` leaves out.
#[derive(Clone, PartialEq, derive_more::Debug, DeserializeFromStr)]
#[debug("{}", self.public())]
pub(crate) struct BaseUrl(Url);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BaseUrlError {
    #[error("the URL has a control character or is not UTF-8; percent-encode its password")]
    Garbled,
    #[error("{} is not a base URL: expected http://HOST[/PREFIX] or https://HOST[/PREFIX]", text::quoted(after_login))]
    Malformed { after_login: String },
}

impl BaseUrl {
    /// Without credentials or a final slash.
    pub(crate) fn public(&self) -> String {
        format!("{}{}", self.0.origin().ascii_serialization(), self.0.path().trim_end_matches('/'))
    }

    /// `HOST[:PORT]`.
    pub(crate) fn host(&self) -> &str {
        &self.0[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// The whole URL, which must not be shown.
    pub(crate) fn with_secrets(&self) -> &Url {
        &self.0
    }
}

impl FromStr for BaseUrl {
    type Err = BaseUrlError;

    fn from_str(given: &str) -> Result<Self, BaseUrlError> {
        // The URL parser drops tabs and line ends, and U+FFFD stands for bytes that are already lost.
        if given.trim().contains(['\t', '\n', '\r', char::REPLACEMENT_CHARACTER]) {
            return Err(BaseUrlError::Garbled);
        }
        match Url::parse(given.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(Self(url)),
            _ => Err(BaseUrlError::Malformed { after_login: given.rsplit('@').next().unwrap_or_default().to_owned() }),
        }
    }
}

impl Serialize for BaseUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}
