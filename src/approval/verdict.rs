//! What the rules say of an image, and why.

use sigstore_verify::crypto::Error as CryptoError;

use crate::model::{Digest, Key, text};

#[derive(Clone, Debug, derive_more::Display)]
pub(crate) enum Verdict {
    #[display("signed by {signer}")]
    Verified {
        signer: String,
    },
    #[display("skipped by the rule for {}", text::quoted(rule))]
    Skipped {
        rule: String,
    },
    /// Talos allows such an image.
    #[display("no rule matches it")]
    NoRule,
    Rejected(Rejection),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("denied by the rule for {}; take it off the list, or change the rules", text::quoted(rule))]
    Denied { rule: String },
    #[error("it has no signature; have it signed, or give it a rule with skip")]
    Unsigned,
    #[error("its signature fails: {0}; ask its publisher, or correct the rule")]
    Invalid(Flaw),
    #[error("cannot verify its signature: {0}")]
    Uncheckable(Obstacle),
}

/// Why a signature that was checked does not vouch for the image.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it was made with another key, or altered")]
    OtherKey,
    #[error("it is for another digest")]
    OtherDigest,
    #[error("it is by another identity, {}, of the issuer {}", text::quoted(subject), text::quoted(issuer))]
    OtherIdentity { subject: String, issuer: String },
    #[error("it was made with a key, and the rule is keyless")]
    NotKeyless,
    #[error("its transparency log entry is wrong ({0})")]
    LogEntry(String),
    #[error("its certificate is not good under --trusted-root ({0})")]
    Certificate(String),
    #[error("its timestamp is wrong ({0})")]
    Timestamp(String),
}

/// Why a signature could not be checked at all.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("{0} is not at hand, or is larger than 1 MiB; seed or export the image again")]
    Unavailable(Key),
    #[error("it is damaged or cut short ({0}); ask its publisher")]
    Malformed(String),
    #[error("it has a form that is not supported ({0}); check it with cosign, and give it a rule with skip")]
    Unsupported(String),
    #[error("it is keyless and carries no transparency log entry, so it cannot be checked offline; ask its publisher")]
    NoLogEntry,
}

impl Verdict {
    /// For a table and for JSON.
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Verified { .. } => "verified",
            Self::Skipped { .. } => "skipped",
            Self::NoRule => "no rule",
            Self::Rejected(Rejection::Denied { .. }) => "denied",
            Self::Rejected(Rejection::Unsigned) => "unsigned",
            Self::Rejected(Rejection::Invalid(_)) => "failed",
            Self::Rejected(Rejection::Uncheckable(_)) => "cannot verify",
        }
    }

    pub(crate) fn is_rejected(&self) -> bool {
        matches!(self, Self::Rejected(_))
    }
}

impl Rejection {
    #[expect(clippy::needless_pass_by_value, reason = "the form that `map_err` takes")]
    pub(super) fn malformed(cause: impl ToString) -> Self {
        Self::Uncheckable(Obstacle::Malformed(brief(&cause)))
    }

    #[expect(clippy::needless_pass_by_value, reason = "the form that `map_err` takes")]
    pub(super) fn unsupported(form: impl ToString) -> Self {
        Self::Uncheckable(Obstacle::Unsupported(brief(&form)))
    }

    pub(super) fn unless_for(image: Digest, claimed: &str) -> Result<(), Self> {
        if claimed == image.to_string() { Ok(()) } else { Err(Self::Invalid(Flaw::OtherDigest)) }
    }
}

/// A library's words can repeat whatever a registry sent.
fn brief(cause: &impl ToString) -> String {
    text::one_line(&cause.to_string(), 200)
}

impl From<CryptoError> for Rejection {
    fn from(error: CryptoError) -> Self {
        match error {
            CryptoError::SignatureInvalid { .. } => Self::Invalid(Flaw::OtherKey),
            other => Self::unsupported(other),
        }
    }
}

impl From<sigstore_verify::Error> for Rejection {
    fn from(error: sigstore_verify::Error) -> Self {
        use sigstore_verify::Error;
        match error {
            Error::SignatureInvalid { source, .. } | Error::Crypto(source) => source.into(),
            Error::ArtifactMismatch { .. } => Self::Invalid(Flaw::OtherDigest),
            Error::TransparencyLog(cause) => Self::Invalid(Flaw::LogEntry(brief(&cause))),
            Error::Certificate(cause) => Self::Invalid(Flaw::Certificate(brief(&cause))),
            Error::Timestamp(cause) => Self::Invalid(Flaw::Timestamp(brief(&cause))),
            Error::UnsupportedBundle(_) | Error::UnsupportedArtifact(_) => Self::unsupported(error),
            other => Self::malformed(other),
        }
    }
}
