//! The one error of all the parsers of names.

use super::text;

/// What is wrong with a name that a client or a person gave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NameError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    MalformedDigest(String),
    /// Well formed, but nothing could ever be there.
    #[error("{0}")]
    Unknown(String),
}

impl NameError {
    pub(super) fn malformed(what: &str, given: &str, expected: &str) -> Self {
        Self::Malformed(format!("malformed {what} {}: expected {expected}", text::quoted(given)))
    }
}
