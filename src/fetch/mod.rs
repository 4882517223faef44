//! Getting one object from upstream: sources, attempts and retries. It knows nothing of the store or the cache.

mod attempt;
mod body;
mod checkpoint;
mod context;
mod download;
mod race;
mod ranges;
mod retry;
mod throttle;
mod via;

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;

pub(crate) use checkpoint::{Build, Checkpoint};
pub(crate) use context::{FetchContext, Joined, Policy, Progress, Retries, RetryState};
pub(crate) use download::Download;
pub(crate) use ranges::Spool;
pub(crate) use throttle::Throttle;
pub(crate) use via::Via;

use crate::model::{LARGEST_DOCUMENT, clamp};
use crate::telemetry::RetryReason;
use crate::upstream::AttemptError;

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

/// Posts a schematic to the first factory that is up, and returns the answer's body.
pub(crate) async fn post_schematic(policy: &Policy, body: &Bytes, via: &str) -> Result<Vec<u8>, FetchError> {
    let mut retry = retry::Retry::new();
    loop {
        let source = policy.sources.get(retry.source()).ok_or(FetchError::NoSource)?;
        let post = async { source.post_schematic(body, via).await?.collect(clamp(LARGEST_DOCUMENT)).await };
        let silent = |_| AttemptError::transient(RetryReason::Timeout, "no answer to the schematic");
        match tokio::time::timeout(policy.header_timeout, post).await.map_err(silent).flatten() {
            Ok(answer) => return Ok(answer),
            Err(error) => retry.after(error, (0, 0), policy, &()).await?,
        }
    }
}
