//! Why an object cannot be had, and whose fault that is.

use bytesize::ByteSize;
use http::StatusCode;

use crate::codec::CodecError;
use crate::model::Key;
use crate::store::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CacheError {
    /// Upstream's own 400, 402 or 404.
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
    /// Upstream may recover.
    #[error("upstream is failing ({0}); try again later")]
    Unavailable(String),
    /// Upstream answered, but not with something that can be served.
    #[error("{0}")]
    BadUpstream(String),
    #[error("the cache is offline and does not have this; where there is a network, run: talos-image-cache seed {0}")]
    Offline(Key),
    #[error(
        "the cache is offline and does not know this schematic; where there is a network, name its file in a list for: talos-image-cache seed -f"
    )]
    UnknownSchematic,
    #[error("the schematic is malformed: {0}")]
    MalformedSchematic(String),
    #[error("this cache does not serve that schematic; its operator can add it with --allow-schematic")]
    SchematicNotAllowed,
    #[error("{0} is not mirrored here; name its registry with --registry")]
    NotMirrored(String),
    #[error("the request has come back to a cache that it passed before; correct the loop in --upstream")]
    Loop,
    #[error("{0}; try again shortly")]
    Busy(String),
    #[error("it cannot be stored: {0}")]
    NoRoom(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("cannot read the store: {0}")]
    Unreadable(String),
    #[error("{0}")]
    Internal(String),
}

impl CacheError {
    pub(super) fn abandoned() -> Self {
        Self::Internal("the work ended without a result; try again".to_owned())
    }

    pub(crate) fn over_object_limit(limit: u64) -> Self {
        Self::TooLarge(format!("it is larger than --max-object-size ({})", ByteSize(limit)))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Offline(_) | Self::Refused { .. })
    }
}

impl From<StoreError> for CacheError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Lost(_) => Self::Unreadable(error.to_string()),
            _ => Self::NoRoom(error.to_string()),
        }
    }
}

impl From<CodecError> for CacheError {
    fn from(error: CodecError) -> Self {
        match error {
            CodecError::Damaged(cause) => Self::Damaged(cause),
            CodecError::TooLarge(cause) => Self::TooLarge(cause),
            CodecError::Cancelled => Self::abandoned(),
            CodecError::Read(cause) => Self::Unreadable(cause.to_string()),
            CodecError::Write(cause) => Self::NoRoom(cause.to_string()),
        }
    }
}

/// Only reads come this way: the store reports its writes as [`StoreError`].
impl From<std::io::Error> for CacheError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}
