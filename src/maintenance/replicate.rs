//! Keeping the shared store in step: the first build to be named there wins on every replica.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream;
use tokio::sync::watch;

use crate::cache::{Cache, CacheError, blocking};
use crate::fetch::FetchError;
use crate::model::{Digest, Hasher, Key, to_usize};
use crate::store::Entry;
use crate::upstream::{SharedError, SharedName, SharedStore};

const AFTER_FAILURE: Duration = Duration::from_secs(5);
const MOST_FAILURES: usize = 3;
const READ_STEP: u64 = 512 << 10;

pub(crate) struct Replicator {
    shared: Arc<SharedStore>,
    cache: Arc<Cache>,
    /// A changeable object that was stored after this is newer than the shared copy.
    started: SystemTime,
    /// The digest with which each name was last compared to the shared store.
    synced: HashMap<Key, Digest>,
}

impl Replicator {
    /// `None` without a shared store.
    pub(crate) fn new(cache: &Arc<Cache>) -> Option<Self> {
        let shared = Arc::clone(cache.upstreams().shared()?);
        Some(Self { shared, cache: Arc::clone(cache), started: SystemTime::now(), synced: HashMap::new() })
    }

    pub(super) async fn run(mut self, mut news: watch::Receiver<()>) {
        let mut was_failing = false;
        loop {
            match self.sync_all().await {
                Ok(()) => {
                    was_failing = false;
                    let _ = news.changed().await;
                }
                Err(cause) => {
                    if !was_failing {
                        tracing::warn!("cannot write to the shared store, and will keep trying: {cause}");
                    }
                    was_failing = true;
                    tokio::time::sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    pub(crate) async fn sync_all(&mut self) -> Result<(), SharedError> {
        let store = self.cache.store();
        self.synced.retain(|key, digest| store.get(key).is_some_and(|entry| entry.digest == *digest));
        // A damaged disk must not become every replica's build, so it is decoded first.
        let ready = |entry: &Entry| !entry.name.kind().is_derived() && (entry.decoded || !entry.name.is_disk());
        let mut pending = store.entries(|entry| ready(entry) && !self.synced.contains_key(&entry.name));
        pending.sort_by_key(|entry| std::cmp::Reverse(entry.stored_at()));
        let mut failures = Vec::new();
        for entry in pending {
            match self.sync(&entry).await {
                Ok(()) => drop(self.synced.insert(entry.name.clone(), entry.digest)),
                Err(cause) => failures.push(cause),
            }
            // One bad object must not block the rest, and an outage must not be met with every object in turn.
            if failures.len() == MOST_FAILURES {
                break;
            }
        }
        failures.pop().map_or(Ok(()), Err)
    }

    async fn sync(&self, entry: &Arc<Entry>) -> Result<(), SharedError> {
        let shared = &self.shared;
        let key = &entry.name;
        let media_type = entry.media_type.as_deref().map(str::to_owned);
        let ours = SharedName { digest: entry.digest, size: entry.size, media_type };
        let mut theirs = shared.name(key).await?;
        let newer = key.kind().is_changeable() && entry.stored_at() >= self.started;
        let overwrite = match &theirs {
            Some(theirs) => !shared.has_blob(theirs).await? || (newer && theirs.digest != ours.digest),
            None => false,
        };
        if theirs.is_none() || overwrite {
            let is_uploaded = shared.has_blob(&ours).await? || self.upload(entry, &ours).await?;
            if !is_uploaded || shared.put_name(key, &ours, overwrite).await? {
                return Ok(());
            }
            theirs = shared.name(key).await?;
        }
        if theirs.is_some_and(|theirs| theirs.digest != ours.digest) && !key.kind().is_document() && !entry.provided {
            match self.cache.take_shared_build(key, entry.digest).await {
                Ok(()) => tracing::info!("{key} is now the build that another replica stored first"),
                Err(error @ (CacheError::Fetch(FetchError::Unavailable(_)) | CacheError::Offline(_))) => {
                    return Err(SharedError::Local(error.into()));
                }
                Err(_) => {
                    tracing::warn!("keeping this replica's build of {key}: the shared one is damaged or does not fit");
                }
            }
        }
        Ok(())
    }

    /// Returns `false` if the blob is no longer here.
    async fn upload(&self, entry: &Arc<Entry>, name: &SharedName) -> Result<bool, SharedError> {
        let store = Arc::clone(self.cache.store());
        let opened = Arc::clone(entry);
        let Ok(Ok(blob)) = blocking(move || store.open_blob(&opened)).await else { return Ok(false) };
        let SharedName { size, digest, .. } = *name;
        let chunks = stream::try_unfold((0, Hasher::default()), |(offset, mut hasher)| {
            let verifier = self.cache.verifier().clone();
            let blob = Arc::clone(&blob);
            let read = move || {
                if offset == size {
                    return verifier.confirm_digest(digest, &blob, &hasher).map(|()| None);
                }
                let bytes = blob.read(offset, to_usize(READ_STEP.min(size - offset)))?;
                hasher.update(&bytes);
                let next = offset + bytes.len() as u64;
                Ok(Some((bytes, (next, hasher))))
            };
            async move { blocking(read).await.flatten().map_err(|error| SharedError::Local(error.into())) }
        });
        self.shared.upload(name, chunks).await.map(|()| true)
    }
}
