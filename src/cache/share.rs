//! Keeping the shared store in step, in the background: the first build to be named there wins on every replica.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream;
use tokio::sync::watch;

use super::download::Course;
use super::fill::Existing;
use super::flight::{self, Phase, State};
use super::object::clamp;
use super::{Cache, Caller, blocking};
use crate::model::{Digest, Hasher, Key, Kind};
use crate::store::Entry;
use crate::upstream::{SharedName, SharedStore, Source};

const AFTER_FAILURE: Duration = Duration::from_secs(5);
const READ_STEP: u64 = 512 << 10;

/// The digest with which each name was last compared to the shared store.
type Settled = HashMap<Key, Digest>;

impl Cache {
    pub(super) async fn keep_sharing(self: Arc<Self>) {
        let (started, mut settled, mut failing) = (SystemTime::now(), Settled::new(), false);
        loop {
            match self.share_pending(&mut settled, started).await {
                Ok(()) => {
                    failing = false;
                    self.to_share.notified().await;
                }
                Err(cause) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot write to the shared store, and will keep trying: {cause}");
                    }
                    tokio::time::sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    /// One round, for a command that runs without a server.
    pub(crate) async fn share_once(self: &Arc<Self>, since: SystemTime) -> Result<(), String> {
        self.share_pending(&mut Settled::new(), since).await
    }

    async fn share_pending(self: &Arc<Self>, settled: &mut Settled, since: SystemTime) -> Result<(), String> {
        let Some(shared) = self.upstreams.shared() else { return Ok(()) };
        settled.retain(|key, digest| self.store.get(key).is_some_and(|entry| entry.digest == *digest));
        // A damaged disk must not become every replica's build, so it is decoded first.
        let ready = |entry: &Entry| entry.name.kind() != Kind::View && (entry.decoded || !entry.name.is_disk());
        let mut pending = self.store.entries(|entry| ready(entry) && !settled.contains_key(&entry.name));
        pending.sort_by_key(|entry| std::cmp::Reverse(entry.stored_at()));
        let mut failures = Vec::new();
        for entry in pending {
            match self.settle(shared, &entry, since).await {
                Ok(()) => drop(settled.insert(entry.name.clone(), entry.digest)),
                Err(cause) => failures.push(cause),
            }
            // One bad object must not block the rest, and an outage must not be met with every object in turn.
            if failures.len() == 3 {
                break;
            }
        }
        failures.pop().map_or(Ok(()), Err)
    }

    async fn settle(
        self: &Arc<Self>,
        shared: &Arc<SharedStore>,
        entry: &Arc<Entry>,
        since: SystemTime,
    ) -> Result<(), String> {
        let key = &entry.name;
        let media_type = entry.media_type.as_deref().map(str::to_owned);
        let ours = SharedName { digest: entry.digest, size: entry.size, media_type };
        let mut theirs = shared.name(key).await?;
        let newer = key.kind().is_changeable() && entry.stored_at() >= since;
        let overwrite = match &theirs {
            Some(theirs) => !shared.has_blob(theirs).await? || (newer && theirs.digest != ours.digest),
            None => false,
        };
        if theirs.is_none() || overwrite {
            if !shared.has_blob(&ours).await? && !self.upload(shared, entry, &ours).await? {
                return Ok(());
            }
            if shared.put_name(key, &ours, overwrite).await? {
                return Ok(());
            }
            theirs = shared.name(key).await?;
        }
        match theirs {
            Some(theirs) if theirs.digest != ours.digest && !key.kind().is_document() && !entry.provided => {
                self.take_shared_build(shared, entry).await
            }
            _ => Ok(()),
        }
    }

    /// Returns `false` if the blob is no longer here.
    async fn upload(
        self: &Arc<Self>,
        shared: &SharedStore,
        entry: &Arc<Entry>,
        name: &SharedName,
    ) -> Result<bool, String> {
        let (store, opened) = (Arc::clone(&self.store), Arc::clone(entry));
        let Ok(Ok(blob)) = blocking(move || store.open_blob(&opened)).await else { return Ok(false) };
        let (size, digest) = (entry.size, entry.digest);
        let chunks = stream::try_unfold((0, Hasher::default()), |(offset, mut hasher)| {
            let (cache, blob) = (Arc::clone(self), Arc::clone(&blob));
            let read = move || {
                if offset == size {
                    return cache.confirm_digest(digest, &blob, &hasher).map(|()| None);
                }
                let bytes = blob.read(offset, clamp(READ_STEP.min(size - offset)))?;
                hasher.update(&bytes);
                let next = offset + bytes.len() as u64;
                Ok(Some((bytes, (next, hasher))))
            };
            async move { blocking(read).await.flatten().map_err(|error| error.to_string()) }
        });
        shared.upload(name, chunks).await.map(|()| true)
    }

    /// Readers of the losing build finish it.
    async fn take_shared_build(self: &Arc<Self>, shared: &Arc<SharedStore>, loser: &Entry) -> Result<(), String> {
        let caller = Caller::command(None);
        let mut course = Course::new(self, &loser.name, &caller, Arc::default());
        (course.sources, course.give_up_after) = (vec![Source::Shared(Arc::clone(shared))], Duration::ZERO);
        let ended = self.fill(&course, &watch::Sender::new(State::default()), Existing::Replace(loser.digest)).await;
        flight::finish(&course, &ended);
        match ended {
            Ok(Phase::Done(_)) => tracing::info!("{} is now the build that another replica stored first", loser.name),
            Err(error @ (super::CacheError::Unavailable(_) | super::CacheError::Offline(_))) => {
                return Err(error.to_string());
            }
            _ => tracing::warn!(
                "keeping this replica's build of {}: the shared one is damaged or does not fit",
                loser.name
            ),
        }
        Ok(())
    }
}
