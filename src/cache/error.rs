//! Why an object cannot be had, and whose fault that is.

use std::error::Error;
use std::sync::Arc;

use crate::codec::CodecError;
use crate::fetch::{DownloadError, FetchError, Shortage};
use crate::model::Key;
use crate::store::StoreError;

/// Shared, because every follower of a flight gets the same error.
type Cause = Arc<dyn Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CacheError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("{0}; try again shortly")]
    Shortage(#[from] Shortage),
    #[error("nobody waits for it any more")]
    Unwanted,
    #[error("the cache is offline and does not have this; where there is a network, run: talos-image-cache seed {0}")]
    Offline(Key),
    #[error(
        "the cache is offline and does not know this schematic; where there is a network, name its file in a list for: talos-image-cache seed -f"
    )]
    UnknownSchematic,
    #[error("the schematic is malformed: {0}")]
    MalformedSchematic(#[source] Cause),
    #[error("this cache does not serve that schematic; its operator can add it with --allow-schematic")]
    SchematicNotAllowed,
    #[error("{0} is not mirrored here; name its registry with --registry")]
    NotMirrored(String),
    #[error("it cannot be stored: {0}")]
    NoRoom(#[source] Cause),
    #[error(transparent)]
    TooLarge(Cause),
    #[error("it is damaged: {0}")]
    Damaged(#[source] Cause),
    #[error("cannot read the store: {0}")]
    Unreadable(#[source] Cause),
    #[error("cannot read the file: {0}")]
    Input(#[source] Cause),
    #[error("give --replace to change the bytes that are stored as{}", crate::model::text::listed(.0))]
    Conflict(Vec<Key>),
    #[error(
        "it would replace what is whole here with what is not; seed again and export that, or give --partial to take all but{}",
        crate::model::text::listed(.0)
    )]
    WouldBreak(Vec<Key>),
    #[error("the command was interrupted")]
    Interrupted,
    #[error("{0} was removed from the store meanwhile; try again")]
    Vanished(Key),
    #[error("the work ended without a result; try again")]
    Abandoned,
}

impl CacheError {
    pub(crate) fn damaged(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Damaged(cause.into().into())
    }

    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Fetch(cause) => {
                matches!(cause, FetchError::Unavailable(_) | FetchError::Rebuilt)
            }
            other => matches!(other, Self::Shortage(_) | Self::Unwanted | Self::Vanished(_) | Self::Abandoned),
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Offline(_) | Self::Fetch(FetchError::Refused { .. } | FetchError::NoSource))
    }
}

impl From<StoreError> for CacheError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Lost(_) => Self::Unreadable(Arc::new(error)),
            _ => Self::NoRoom(Arc::new(error)),
        }
    }
}

impl From<crate::memory::Exhausted> for CacheError {
    fn from(error: crate::memory::Exhausted) -> Self {
        Self::Shortage(error.into())
    }
}

impl From<DownloadError> for CacheError {
    fn from(error: DownloadError) -> Self {
        match error {
            DownloadError::Upstream(cause) => Self::Fetch(cause),
            DownloadError::Shortage(cause) => Self::Shortage(cause),
            DownloadError::Unwanted => Self::Unwanted,
        }
    }
}

impl From<CodecError> for CacheError {
    fn from(error: CodecError) -> Self {
        match error {
            CodecError::Damaged(_) => Self::Damaged(Arc::new(error)),
            CodecError::TooLarge(_) => Self::TooLarge(Arc::new(error)),
            CodecError::Cancelled => Self::Abandoned,
            CodecError::Memory(cause) => cause.into(),
            CodecError::Read(cause) => Self::Unreadable(Arc::new(cause)),
            CodecError::Write(cause) => cause.downcast().unwrap_or_else(|cause| Self::NoRoom(Arc::new(cause))),
        }
    }
}

/// Only reads come this way: the store reports its writes as [`StoreError`].
impl From<std::io::Error> for CacheError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(Arc::new(error))
    }
}

/// Runs disk or decoder work off the runtime's threads, inside the current span.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, CacheError> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(|_| CacheError::Abandoned)
}
