//! `POST /schematics`: forwarded, and remembered by meaning so that it can be answered without upstream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::follower::FAILURE_PATIENCE;
use super::{Cache, CacheError, Caller, LARGEST_DOCUMENT, REFRESH_PATIENCE, blocking, describe};
use crate::model::{Digest, Key, Kind, schematic};
use crate::store::Entry;
use crate::telemetry::Outcome;
use crate::upstream::FetchError;

const PAUSE: Duration = Duration::from_secs(1);

/// The factory's answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) id: String,
    /// The canonical YAML. Older factories leave it out.
    #[serde(default)]
    schematic: String,
}

impl Cache {
    pub(crate) async fn post_schematic(
        self: &Arc<Self>,
        body: Bytes,
        caller: &Caller,
    ) -> Result<(Created, Outcome), CacheError> {
        let (meaning, known) = self.recognise_schematic(body.clone()).await?;
        self.check_posting(known.as_deref())?;
        let offline = self.upstreams_for(caller).is_offline();
        let patience = if known.is_some() { REFRESH_PATIENCE } else { FAILURE_PATIENCE };
        // Even a known one is forwarded: the factory builds only from schematics that it has itself.
        let failure = match self.forward(&body, caller, patience, known.is_none()).await {
            Ok(created) => return self.remember(created, body, meaning).await.map(|created| (created, Outcome::Miss)),
            Err(refusal @ CacheError::Refused { .. }) => return Err(refusal),
            Err(failure) => failure,
        };
        let Some(stored) = (match known {
            Some(entry) => self.open(entry).await?,
            None => None,
        }) else {
            return Err(failure);
        };
        let id = stored.stored_entry()?.name.last_segment().to_owned();
        let schematic = String::from_utf8_lossy(&stored.bytes().await?).into_owned();
        Ok((Created { id, schematic }, if offline { Outcome::Hit } else { Outcome::Stale }))
    }

    /// The meaning of `body`, and the stored schematic that has it.
    pub(crate) async fn recognise_schematic(
        self: &Arc<Self>,
        body: Bytes,
    ) -> Result<(Digest, Option<Arc<Entry>>), CacheError> {
        /// Parsing takes many times the body's size in memory.
        static PARSING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(1);

        let (cache, permit) = (Arc::clone(self), PARSING.acquire().await);
        blocking(move || {
            let _permit = permit;
            let meaning = schematic::fingerprint(&body).map_err(CacheError::MalformedSchematic)?;
            cache.add_missing_fingerprints();
            let alike = cache.store.entries(|entry| entry.fingerprints.contains(&meaning));
            Ok((
                meaning,
                alike.into_iter().max_by_key(|entry| (cache.allows_schematics_of(&entry.name), entry.stored_at())),
            ))
        })
        .await?
    }

    /// Records from the first release have none.
    fn add_missing_fingerprints(&self) {
        for entry in self.store.entries(|entry| entry.name.kind() == Kind::Schematic && entry.fingerprints.is_empty()) {
            let body =
                self.store.open_blob(&entry).ok().and_then(|blob| blob.read(0, super::object::clamp(entry.size)).ok());
            let fingerprint = body
                .filter(|body| Digest::of(body) == entry.digest)
                .and_then(|body| schematic::fingerprint(&body).ok());
            let mut edit = self.store.edit();
            edit.update(&entry.name, |record| record.fingerprints.extend(fingerprint));
            let _ = edit.commit();
        }
    }

    /// Refuses without asking upstream where the ID cannot be an allowed one.
    fn check_posting(&self, known: Option<&Entry>) -> Result<(), CacheError> {
        let allowed = &self.settings.allowed_schematics;
        let is_stored = |id: &String| Key::schematic(id).is_ok_and(|key| self.store.get(&key).is_some());
        let refused = match known {
            Some(entry) => !self.allows_schematics_of(&entry.name),
            None => !allowed.is_empty() && (self.upstreams.is_offline() || allowed.iter().all(is_stored)),
        };
        if refused { Err(CacheError::SchematicNotAllowed) } else { Ok(()) }
    }

    async fn forward(
        &self,
        body: &Bytes,
        caller: &Caller,
        patience: Duration,
        retry: bool,
    ) -> Result<Created, CacheError> {
        if caller.via.includes(self.id) {
            return Err(CacheError::Loop);
        }
        let (via, deadline) = (caller.via.header(self.id), Instant::now() + patience);
        let retry_until = Instant::now() + patience.min(self.settings.give_up_after);
        loop {
            let post = async {
                let answer = self.upstreams_for(caller).post_schematic(body, &via).await?;
                answer.collect(super::object::clamp(LARGEST_DOCUMENT)).await
            };
            let late = |_| CacheError::Unavailable(format!("no answer within {}s", patience.as_secs()));
            let unusable =
                || CacheError::BadUpstream("upstream's answer has no schematic ID; check --upstream".to_owned());
            return match tokio::time::timeout_at(deadline.into(), post).await.map_err(late)? {
                Ok(answer) => serde_json::from_slice(&answer).map_err(|_| unusable()),
                Err(FetchError::Transient { detail, retry_after, .. }) => {
                    let pause = retry_after.unwrap_or(PAUSE).max(PAUSE);
                    if retry && pause < retry_until.saturating_duration_since(Instant::now()) {
                        tokio::time::sleep(pause).await;
                        continue;
                    }
                    Err(CacheError::Unavailable(detail))
                }
                Err(FetchError::Refused { status, detail }) => Err(CacheError::Refused { status, detail }),
                Err(FetchError::Fatal(cause)) => Err(CacheError::BadUpstream(cause)),
                Err(FetchError::RangeRefused) => Err(unusable()),
                Err(FetchError::Loop) => Err(CacheError::Loop),
                Err(FetchError::Absent) => Err(CacheError::UnknownSchematic),
            };
        }
    }

    async fn remember(
        self: &Arc<Self>,
        mut created: Created,
        posted: Bytes,
        meaning: Digest,
    ) -> Result<Created, CacheError> {
        let key =
            Key::schematic(&created.id).map_err(|error| CacheError::BadUpstream(format!("upstream gave a {error}")))?;
        if !self.allows_schematics_of(&key) {
            return Err(CacheError::SchematicNotAllowed);
        }
        if created.schematic.is_empty() {
            created.schematic = String::from_utf8_lossy(&posted).into_owned();
        }
        let (cache, body) = (Arc::clone(self), created.schematic.clone());
        blocking(move || {
            if cache.store.get(&key).is_none()
                && let Ok(record) = describe(&key, body.as_bytes(), None)
                && let Err(error) = cache.store_document(record, body.as_bytes())
            {
                tracing::warn!("cannot store {key}: {error}");
            }
            let mut edit = cache.store.edit();
            edit.update(&key, |record| {
                // Clients can make up any number of spellings that the factory reads alike.
                if !record.fingerprints.contains(&meaning) && record.fingerprints.len() < 16 {
                    record.fingerprints.push(meaning);
                }
            });
            let _ = edit.commit();
        })
        .await?;
        Ok(created)
    }
}
