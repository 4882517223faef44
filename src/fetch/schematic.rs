//! Posting a schematic, to learn its ID.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::retry::{Break, Retry};
use super::{FetchError, Policy, Retries};
use crate::model::{LARGEST_DOCUMENT, asset, to_usize};
use crate::telemetry::RetryReason;
use crate::upstream::{AttemptError, QUESTION_PATIENCE};

/// The factory's answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) id: String,
    /// The canonical YAML. Older factories leave it out.
    #[serde(default)]
    pub(crate) schematic: String,
}

/// Posts to the first of the policy's sources that answers, and gives the factories no longer than `patience`. The ID is checked.
pub(crate) async fn post_schematic(
    mut policy: Policy,
    body: &Bytes,
    patience: Duration,
) -> Result<Created, FetchError> {
    // Giving up before the deadline lets the error name its cause.
    policy.retries = policy.retries.min(Retries::For(patience.mul_f32(0.9)));
    // A factory that is silent must leave time for its fallback, and the peers have time of their own.
    let factories = policy.candidates.iter().filter(|candidate| candidate.source.is_upstream()).count();
    policy.build_timeout = patience / u32::try_from(factories).unwrap_or(u32::MAX).max(1);
    let in_all = if factories < policy.candidates.len() { patience + QUESTION_PATIENCE } else { patience };
    let Ok(answer) = tokio::time::timeout(in_all, post_with_retries(&policy, body)).await else {
        return Err(FetchError::Unavailable(format!("no answer within {}s", patience.as_secs())));
    };
    let no_id = || FetchError::Unusable("upstream's answer has no schematic ID; check --upstream".to_owned());
    let mut created: Created = serde_json::from_slice(&answer?).map_err(|_| no_id())?;
    created.id = asset::schematic_id(&created.id).map_err(|_| no_id())?.into_owned();
    Ok(created)
}

async fn post_with_retries(policy: &Policy, body: &Bytes) -> Result<Vec<u8>, FetchError> {
    let via = policy.via.header();
    let mut retry = Retry::new();
    loop {
        let source = retry.choose(policy)?.source;
        let post = async { source.post_schematic(body, &via).await?.collect(to_usize(LARGEST_DOCUMENT)).await };
        let silent = |_| AttemptError::transient(RetryReason::Timeout, "no answer to the schematic");
        let error = match tokio::time::timeout(policy.build_timeout, post).await.map_err(silent).flatten() {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        if let Some(pause) = retry.after(error, Break::default(), policy, &())? {
            tokio::time::sleep(pause).await;
            retry.end_pause(policy, &())?;
        }
    }
}
