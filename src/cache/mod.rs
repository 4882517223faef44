//! A key in, a readable object out: from the store if it is there, else from the one fill that all its readers share.

mod adopt;
mod bypass;
mod checksum;
mod decoder;
mod document;
mod download;
mod error;
mod fill;
mod flight;
mod follower;
mod object;
mod queue;
mod schematics;
mod share;
mod upkeep;
mod verify;
mod via;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};

pub(crate) use document::describe;
pub(crate) use error::CacheError;
pub(crate) use object::{Complete, Identity, Object, Piece, Pieces, Served};
pub(crate) use via::Via;

use crate::model::manifest::Manifest;
use crate::model::{Key, Kind};
use crate::store::{Entry, Store, StoreError};
use crate::telemetry::{Client, Outcome, RequestId, Telemetry};
use crate::upstream::Upstreams;
use flight::Purpose;

/// How long a client waits for a fresher answer than the stored one.
const REFRESH_PATIENCE: Duration = Duration::from_secs(2);
/// The largest manifest or list.
pub(crate) const LARGEST_DOCUMENT: u64 = 4 << 20;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) stall_timeout: Duration,
    pub(crate) build_timeout: Duration,
    pub(crate) give_up_after: Duration,
    pub(crate) tag_ttl: Duration,
    pub(crate) max_object_size: u64,
    pub(crate) max_disk_size: u64,
    pub(crate) max_fills: usize,
    /// Empty allows all.
    pub(crate) allowed_schematics: BTreeSet<String>,
}

pub(crate) struct Cache {
    /// Where flights run, whichever thread starts them.
    runtime: Handle,
    settings: Settings,
    store: Arc<Store>,
    upstreams: Arc<Upstreams>,
    telemetry: Arc<Telemetry>,
    /// This process's name among the caches that a request passes.
    id: u64,
    flights: flight::Flights,
    queue: Arc<queue::Queue>,
    bypasses: Arc<Semaphore>,
    decoder: decoder::Decoder,
    disks: views::OpenDisks,
    checksums: checksum::Running,
    adopted: watch::Sender<bool>,
    to_check: Notify,
    to_share: Notify,
}

/// Who is asking.
#[derive(Clone)]
pub(crate) struct Caller {
    /// `None` for a seed or another command.
    pub(crate) client: Option<Client>,
    pub(crate) id: RequestId,
    pub(crate) via: Via,
    /// In place of the cache's own.
    pub(crate) upstreams: Option<Arc<Upstreams>>,
    /// In place of the setting, for a fill that this caller starts.
    pub(crate) give_up_after: Option<Duration>,
    /// In place of the setting.
    pub(crate) tag_ttl: Option<Duration>,
}

impl Caller {
    pub(crate) fn command(upstreams: Option<Arc<Upstreams>>) -> Self {
        Self {
            client: None,
            id: RequestId::random(),
            via: Via::default(),
            upstreams,
            give_up_after: None,
            tag_ttl: None,
        }
    }
}

/// How far a fill must have come to be of use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Stream,
    Length,
    Stored,
}

impl Cache {
    pub(crate) fn new(
        runtime: Handle,
        settings: Settings,
        store: Arc<Store>,
        upstreams: Upstreams,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            store,
            upstreams: Arc::new(upstreams),
            telemetry,
            id: fastrand::u64(..),
            flights: flight::Flights::default(),
            queue: queue::Queue::new(settings.max_fills),
            // Each holds an upstream connection and its buffer for as long as its client takes.
            bypasses: Arc::new(Semaphore::new(settings.max_fills.saturating_mul(2).clamp(16, 1 << 20))),
            decoder: decoder::Decoder::default(),
            disks: views::OpenDisks::default(),
            checksums: checksum::Running::default(),
            adopted: watch::Sender::new(false),
            to_check: Notify::new(),
            to_share: Notify::new(),
            settings,
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub(crate) fn telemetry(&self) -> &Arc<Telemetry> {
        &self.telemetry
    }

    pub(crate) fn upstreams(&self) -> &Arc<Upstreams> {
        &self.upstreams
    }

    pub(crate) fn upstreams_for<'a>(&'a self, caller: &'a Caller) -> &'a Arc<Upstreams> {
        caller.upstreams.as_ref().unwrap_or(&self.upstreams)
    }

    pub(crate) fn allows_schematics_of(&self, key: &Key) -> bool {
        let allowed = &self.settings.allowed_schematics;
        allowed.is_empty() || key.guarded_schematic_ids().all(|id| allowed.contains(id))
    }

    /// Refuses what the operator has not opened the cache to, stored or not.
    pub(crate) fn admit(&self, key: &Key, caller: &Caller) -> Result<(), CacheError> {
        if !self.allows_schematics_of(key) {
            return Err(CacheError::SchematicNotAllowed);
        }
        if !self.upstreams_for(caller).covers(key) {
            return Err(CacheError::NotMirrored(key.repository().map(|name| name.to_string()).unwrap_or_default()));
        }
        Ok(())
    }

    /// The answer if it can be had at once: stored, fresh and already open.
    pub(crate) fn hit(&self, key: &Key, caller: &Caller) -> Result<Option<Served>, CacheError> {
        self.admit(key, caller)?;
        let fresh = self.store.get(key).filter(|entry| !self.wants_refresh(entry, caller));
        Ok(fresh.and_then(|entry| {
            let blob = Store::reuse(&entry)?;
            self.store.touch(&entry);
            Some(Served::complete(Complete::stored(entry, blob), Outcome::Hit))
        }))
    }

    pub(crate) async fn get(self: &Arc<Self>, key: &Key, caller: &Caller, need: Need) -> Result<Served, CacheError> {
        self.admit(key, caller)?;
        let arrived = Instant::now();
        if key.kind() == Kind::Asset && self.store.get(key).is_none() {
            // The file may be there already, waiting for its turn.
            let _ = self.adopted.subscribe().wait_for(|done| *done || self.store.get(key).is_some()).await;
        }
        if caller.client.is_some() && !self.upstreams.is_offline() && self.has_signature_elsewhere(key).await {
            // Verifiers move on to the next place only after a 404, so an outage must not hide the stored signature.
            let detail = "upstream has no signature here, or is failing; one is stored under another name".to_owned();
            return self
                .refresh(key, caller)
                .await
                .ok_or(CacheError::Refused { status: StatusCode::NOT_FOUND, detail });
        }
        // A second round follows only a change under our feet: a lost blob, or a commit by someone else.
        for _ in 0..4 {
            if let Some(served) = self.serve_stored(key, caller).await? {
                return Ok(served);
            }
            let served = match self.board(key, caller, Purpose::Fill) {
                Ok(Some(boarding)) => self.follow(boarding, key, caller, need).await,
                other => other.map(|_| None),
            };
            match served {
                Ok(Some(served)) => return Ok(Served { upstream_wait: arrived.elapsed(), ..served }),
                Ok(None) => {}
                Err(error) => {
                    self.note_failure(&error, caller);
                    return Err(error);
                }
            }
        }
        Err(CacheError::Internal(format!("{key} keeps vanishing from the store; check the data directory's disk")))
    }

    /// Whether `key` is an empty place for a signature, and another place for the same manifest is not.
    async fn has_signature_elsewhere(&self, key: &Key) -> bool {
        let Some((repository, subject)) = key.repository().zip(key.signed_digest()) else { return false };
        let [referrers, fallback_tag, signature_tag] = Key::signatures(&repository, subject);
        if self.store.get(key).is_some() {
            return false;
        } else if self.store.get(&signature_tag).is_some() {
            return true;
        }
        // These two may list nothing, or only an SBOM.
        for entry in self.store.closure([&referrers, &fallback_tag]) {
            if entry.name.kind() == Kind::Manifest
                && let Ok(Some(manifest)) = self.open(entry).await
                && let Ok(bytes) = manifest.bytes().await
                && Manifest::parse(&bytes).is_ok_and(|manifest| manifest.is_signature())
            {
                return true;
            }
        }
        false
    }

    async fn serve_stored(self: &Arc<Self>, key: &Key, caller: &Caller) -> Result<Option<Served>, CacheError> {
        let Some(entry) = self.store.get(key) else { return Ok(None) };
        let mut outcome = Outcome::Hit;
        if self.wants_refresh(&entry, caller) {
            if let Some(fresh) = self.refresh(key, caller).await {
                return Ok(Some(fresh));
            }
            outcome = Outcome::Stale;
        }
        Ok(self.open(entry).await?.map(|complete| Served::complete(complete, outcome)))
    }

    /// A pinned tag stays where it is for clients, since its new image would not be complete. Only a seed moves it.
    fn wants_refresh(&self, entry: &Entry, caller: &Caller) -> bool {
        let frozen = entry.pinned && entry.name.kind() == Kind::Tag && caller.client.is_some();
        entry.name.kind().is_changeable()
            && !frozen
            && !self.upstreams_for(caller).is_offline()
            && self.is_past_ttl(entry, caller)
    }

    pub(crate) fn is_past_ttl(&self, entry: &Entry, caller: &Caller) -> bool {
        entry.unconfirmed_for() >= caller.tag_ttl.unwrap_or(self.settings.tag_ttl)
    }

    /// `None` if its blob turns out to be lost.
    pub(crate) async fn open(&self, entry: Arc<Entry>) -> Result<Option<Complete>, CacheError> {
        self.store.touch(&entry);
        if let Some(blob) = Store::reuse(&entry) {
            return Ok(Some(Complete::stored(entry, blob)));
        }
        let store = Arc::clone(&self.store);
        match blocking(move || store.open_to_serve(&entry).map(|blob| Complete::stored(entry, blob))).await? {
            Ok(complete) => Ok(Some(complete)),
            Err(StoreError::Lost(_)) => Ok(None),
            Err(error) => Err(CacheError::Unreadable(error.to_string())),
        }
    }

    fn note_failure(&self, error: &CacheError, caller: &Caller) {
        // Clients look for signatures in three places, of which at least two are always empty.
        if let CacheError::Offline(key) = error
            && caller.client.is_some()
            && !key.is_signature()
        {
            self.telemetry.count_offline_miss();
            self.store.note_miss(key);
        }
    }

    /// Tells the background work that the store has something new.
    pub(crate) fn announce(&self) {
        self.to_check.notify_one();
        self.to_share.notify_one();
    }
}

/// Runs disk or decoder work off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, CacheError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| CacheError::abandoned())
}
