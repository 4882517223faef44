//! Why upstream did not give an object.

use bytesize::ByteSize;
use http::StatusCode;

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
    #[error("{0}; try again shortly")]
    Busy(String),
    #[error("it is larger than --max-object-size ({})", ByteSize(*.0))]
    ObjectTooLarge(u64),
    #[error("it is larger than the limit of 4 MiB for a manifest or list")]
    DocumentTooLarge,
}
