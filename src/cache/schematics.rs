//! `POST /schematics`: forwarded, and remembered by fingerprint so that it can be answered without upstream.

use std::sync::Arc;

use bytes::Bytes;

use super::caller::{Caller, FAILURE_PATIENCE, REFRESH_PATIENCE};
use super::complete::Complete;
use super::document;
use super::error::{CacheError, blocking};
use super::fetcher::{Fetcher, Purpose};
use crate::fetch::{self, Created, FetchError};
use crate::model::{Digest, Key, Kind, schematic, text, to_usize};
use crate::store::{Entry, Store};
use crate::telemetry::Outcome;

/// Clients can make up any number of spellings that the factory reads alike.
const MOST_FINGERPRINTS: usize = 16;

pub(super) struct Schematics(pub(super) Arc<Fetcher>);

impl Schematics {
    fn store(&self) -> &Arc<Store> {
        &self.0.ingester.store
    }

    pub(super) async fn post(&self, body: Bytes, caller: &Caller) -> Result<(Created, Outcome), CacheError> {
        let (fingerprint, known) = self.recognise(body.clone()).await?;
        if !self.could_be_allowed(known.as_deref()) {
            return Err(CacheError::SchematicNotAllowed);
        }
        // Even a known one is forwarded: the factory builds only from schematics that it has itself.
        let failure = match self.forward(&body, caller, known.is_some()).await {
            Ok(created) => return Ok((self.remember(created, &body, fingerprint).await?, Outcome::Miss)),
            Err(refusal @ FetchError::Refused { .. }) => return Err(refusal.into()),
            Err(FetchError::NoSource) => {
                if known.is_none() && !caller.is_peer {
                    self.note_offline_miss(fingerprint, &body, caller);
                }
                CacheError::UnknownSchematic
            }
            Err(failure) => failure.into(),
        };
        let entry = known.ok_or_else(|| failure.clone())?;
        let id = entry.name.last_segment().into_owned();
        let stored = Complete::open(self.store(), entry).await?.ok_or(failure)?;
        let schematic = String::from_utf8_lossy(&stored.bytes().await?).into_owned();
        let outcome = if self.0.upstreams_for(caller).is_offline() { Outcome::Hit } else { Outcome::Stale };
        Ok((Created { id, schematic }, outcome))
    }

    /// Returns the fingerprint of `body`, and the stored schematic that has it.
    pub(super) async fn recognise(&self, body: Bytes) -> Result<(Digest, Option<Arc<Entry>>), CacheError> {
        // The parser's own limits stop its tree from growing past the second figure.
        let cost = (body.len() * 64).min(12 << 20);
        let fetcher = Arc::clone(&self.0);
        let lease = crate::memory::take(cost).await?;
        blocking(move || {
            let _lease = lease;
            let store = &fetcher.ingester.store;
            let fingerprint =
                schematic::fingerprint(&body).map_err(|error| CacheError::MalformedSchematic(Arc::new(error)))?;
            add_missing_fingerprints(store);
            let alike = store.entries(|entry| entry.fingerprints.contains(&fingerprint));
            let best = alike.into_iter().max_by_key(|entry| (fetcher.settings.allows(&entry.name), entry.stored_at()));
            Ok((fingerprint, best))
        })
        .await?
    }

    fn note_offline_miss(&self, fingerprint: Digest, body: &[u8], caller: &Caller) {
        if caller.is_client() {
            self.0.telemetry.count_offline_miss();
        }
        let body = text::without_secrets(&String::from_utf8_lossy(body));
        let description = format!("An unknown schematic. Save it as a file, and name that in a seed entry:\n{body}");
        self.store().note_nameless_miss(fingerprint, Some(&description));
    }

    /// An unknown schematic cannot be an allowed one once all of those are stored, so upstream need not be asked.
    fn could_be_allowed(&self, known: Option<&Entry>) -> bool {
        let allowed = &self.0.settings.allowed_schematics;
        let is_stored = |id: &String| Key::schematic(id).is_ok_and(|key| self.store().get(&key).is_some());
        match known {
            Some(entry) => self.0.settings.allows(&entry.name),
            None => allowed.is_empty() || !(self.0.upstreams.is_offline() || allowed.iter().all(is_stored)),
        }
    }

    async fn forward(&self, body: &Bytes, caller: &Caller, is_known: bool) -> Result<Created, FetchError> {
        let (purpose, patience) =
            if is_known { (Purpose::Refresh, REFRESH_PATIENCE) } else { (Purpose::Fill, FAILURE_PATIENCE) };
        // A peer asks only what this cache knows, after its own upstream has failed.
        if caller.is_peer {
            return Err(FetchError::NoSource);
        }
        let policy = self.0.wish(self.0.upstreams_for(caller).schematic_sources(), caller, purpose)?;
        fetch::post_schematic(policy, body, patience).await
    }

    async fn remember(&self, mut created: Created, posted: &[u8], fingerprint: Digest) -> Result<Created, CacheError> {
        let key =
            Key::schematic(&created.id).map_err(|error| FetchError::Unusable(format!("upstream gave a {error}")))?;
        if !self.0.settings.allows(&key) {
            return Err(CacheError::SchematicNotAllowed);
        }
        self.0.flights.forget_refusals(&key.last_segment());
        if created.schematic.is_empty() {
            created.schematic = String::from_utf8_lossy(posted).into_owned();
        }
        let ingester = Arc::clone(&self.0.ingester);
        let body = created.schematic.clone().into_bytes();
        blocking(move || {
            let entry =
                ingester.store.get(&key).or_else(|| document::store(&ingester, &key, body, None).ok()?.entry)?;
            let is_new = !entry.fingerprints.contains(&fingerprint) && entry.fingerprints.len() < MOST_FINGERPRINTS;
            is_new.then(|| ingester.store.update(&entry, |record| record.fingerprints.push(fingerprint)))
        })
        .await?;
        Ok(created)
    }
}

/// Records from the first release have none.
fn add_missing_fingerprints(store: &Store) {
    for entry in store.entries(|entry| entry.name.kind() == Kind::Schematic && entry.fingerprints.is_empty()) {
        let body = store.open_blob(&entry).ok().and_then(|blob| blob.read(0, to_usize(entry.size)).ok());
        if let Some(Ok(fingerprint)) =
            body.filter(|body| Digest::of(body) == entry.digest).map(|body| schematic::fingerprint(&body))
        {
            let _ = store.update(&entry, |record| record.fingerprints.push(fingerprint));
        }
    }
}
