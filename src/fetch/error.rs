//! Why a download did not bring its object: upstream's doing, or our own.

use bytesize::ByteSize;
use http::StatusCode;

use crate::memory::Exhausted;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum FetchError {
    /// Upstream's own 4xx.
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
    /// Upstream may recover.
    #[error("upstream is failing ({0}); try again later")]
    Unavailable(String),
    /// The bytes handed out so far are void.
    #[error("upstream is failing (it changed to another build in mid-transfer); try again later")]
    Rebuilt,
    /// Upstream answered, but not with something that can be served.
    #[error("{0}")]
    Unusable(String),
    #[error("{0}")]
    NoReferrersApi(String),
    #[error("there is no upstream to ask")]
    NoSource,
    #[error("the request has come back to a cache that it passed before; correct the loop in --upstream")]
    Loop,
    #[error("it is larger than --max-object-size ({})", ByteSize(*.0))]
    ObjectTooLarge(u64),
    #[error("it is larger than the limit of 4 MiB for a manifest or list")]
    DocumentTooLarge,
}

/// What this cache itself lacks. It is never upstream's failure.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Shortage {
    #[error(transparent)]
    Memory(#[from] Exhausted),
    #[error("{running} fills are running (--max-fills) and {queued} are queued")]
    Queue { running: usize, queued: usize },
    #[error("{0} fills are running or queued (--max-fills)")]
    Flights(usize),
    #[error("twice --max-fills objects are being passed through unstored")]
    Unstored,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DownloadError {
    #[error(transparent)]
    Upstream(#[from] FetchError),
    #[error(transparent)]
    Shortage(#[from] Shortage),
    #[error("nobody waits for it any more")]
    Unwanted,
}
