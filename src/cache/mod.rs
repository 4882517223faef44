//! A key in, a readable object out: from the store if it is there, else from the one fill that all its readers share.

mod bypass;
mod caller;
mod checksum;
mod complete;
mod decoder;
mod disk;
mod document;
mod error;
mod fetcher;
mod fill;
mod flight;
mod formats;
mod growing;
pub(crate) mod ingest;
mod object;
mod queue;
mod schematics;
mod segment;
mod signatures;
mod verify;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

pub(crate) use caller::{Caller, Need, Overrides};
pub(crate) use complete::{Complete, Identity};
pub(crate) use error::{CacheError, blocking};
pub(crate) use fetcher::Fetcher;
pub(crate) use formats::Format;
pub(crate) use object::{Object, Served};
pub(crate) use segment::{Segment, Segments};
pub(crate) use verify::Verifier;
pub(crate) use views::Views;

use crate::fetch::FetchError;
use crate::model::{AssetRequest, Key, Kind, View};
use crate::store::{Entry, Store};
use crate::telemetry::{Outcome, Telemetry};
use crate::upstream::Upstreams;
use fetcher::Purpose;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) bundle_keys: Vec<std::path::PathBuf>,
    pub(crate) stall_timeout: Duration,
    pub(crate) build_timeout: Duration,
    pub(crate) give_up_after: Duration,
    pub(crate) tag_ttl: Duration,
    pub(crate) max_object_size: u64,
    pub(crate) max_disk_size: u64,
    pub(crate) max_fills: usize,
    pub(crate) fill_connections: usize,
    pub(crate) max_upstream_rate: Option<u64>,
    /// Empty allows all.
    pub(crate) allowed_schematics: BTreeSet<String>,
}

impl Settings {
    /// Whether `--allow-schematic` admits `key`.
    pub(crate) fn allows(&self, key: &Key) -> bool {
        self.allowed_schematics.is_empty() || key.guarded_schematic_ids().all(|id| self.allowed_schematics.contains(id))
    }
}

pub(crate) struct Cache {
    pub(crate) settings: Settings,
    pub(crate) store: Arc<Store>,
    pub(crate) upstreams: Arc<Upstreams>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) ingester: Arc<ingest::Ingester>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) verifier: Verifier,
    pub(crate) views: Arc<Views>,
    pub(crate) checksums: checksum::Checksums,
    pub(crate) schematics: schematics::Schematics,
    /// True once the untracked files under `image/` have been checked and stored. It also fires after each of them.
    pub(crate) adopted: watch::Sender<bool>,
}

impl Cache {
    pub(crate) fn new(
        runtime: Handle,
        settings: Settings,
        store: Arc<Store>,
        upstreams: Upstreams,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        let (upstreams, decoder) = (Arc::new(upstreams), Arc::new(decoder::Decoder::new(settings.max_disk_size)));
        // Flights that pause between attempts are in no queue, so they get a share of their own.
        let flights =
            Arc::new(flight::Flights::new(runtime, settings.max_fills.saturating_add(2 * queue::MOST_WAITING)));
        let verifier = Verifier { store: Arc::clone(&store), decoder: Arc::clone(&decoder) };
        let (max_object_size, news) = (settings.max_object_size, watch::Sender::default());
        let ingester = Arc::new(ingest::Ingester {
            store: Arc::clone(&store),
            decoder,
            max_object_size,
            news,
            new_disks: Arc::default(),
        });
        let fetcher = Arc::new(Fetcher {
            settings: settings.clone(),
            upstreams: Arc::clone(&upstreams),
            telemetry: Arc::clone(&telemetry),
            ingester: Arc::clone(&ingester),
            flights: Arc::clone(&flights),
            queues: queue::Queues::new(settings.max_fills),
            throttle: settings.max_upstream_rate.map(|rate| Arc::new(crate::fetch::Throttle::new(rate))),
            // Each holds an upstream connection and its buffer for as long as its client takes.
            bypasses: Arc::new(Semaphore::new(settings.max_fills.saturating_mul(2).clamp(16, 1 << 20))),
            id: fastrand::u64(..),
        });
        let checksums = checksum::Checksums { verifier: verifier.clone(), flights: Arc::clone(&flights) };
        let views = Arc::new(Views::new(Arc::clone(&ingester), verifier.clone(), flights));
        let (schematics, adopted) = (schematics::Schematics(Arc::clone(&fetcher)), watch::Sender::new(false));
        Arc::new(Self {
            settings,
            store,
            upstreams,
            telemetry,
            ingester,
            fetcher,
            verifier,
            views,
            checksums,
            schematics,
            adopted,
        })
    }

    pub(crate) async fn wait_for_adoption(&self) {
        let _ = self.adopted.subscribe().wait_for(|done| *done).await;
    }

    /// Refuses what the operator has not opened the cache to, stored or not. Offline, that counts as a miss.
    pub(crate) fn admit(&self, key: &Key, caller: &Caller) -> Result<(), CacheError> {
        if !self.settings.allows(key) {
            return Err(CacheError::SchematicNotAllowed);
        }
        let upstreams = self.fetcher.upstreams_for(caller);
        if upstreams.covers(key) {
            return Ok(());
        }
        let stored = self.store.get(key);
        if upstreams.is_offline() && upstreams.settings().registries.is_empty() {
            // Pinning an image is how an offline site's operator opens the cache to it.
            if stored.as_ref().is_some_and(|entry| entry.is_covered_by_pin() || !caller.is_client()) {
                return Ok(());
            }
        }
        if upstreams.is_offline() && stored.is_none() {
            let miss = CacheError::Offline(key.clone());
            self.note_offline_miss(&miss, caller);
            if upstreams.settings().registries.is_empty() {
                return Err(miss);
            }
        }
        Err(CacheError::NotMirrored(key.repository().map(ToString::to_string).unwrap_or_default()))
    }

    /// Returns the answer if it can be had at once: stored, fresh and already open.
    pub(crate) fn hit(&self, key: &Key, caller: &Caller) -> Result<Option<Served>, CacheError> {
        self.admit(key, caller)?;
        let fresh = self.store.get(key).filter(|entry| !self.wants_refresh(entry, caller));
        Ok(fresh.and_then(|entry| {
            let blob = Store::reuse(&entry)?;
            self.store.touch(&entry);
            Some(Served::complete(Complete::stored(entry, blob), Outcome::Hit))
        }))
    }

    pub(crate) async fn get(&self, key: &Key, caller: &Caller, need: Need) -> Result<Served, CacheError> {
        self.admit(key, caller)?;
        let arrived = Instant::now();
        if key.kind().is_linked() && self.store.get(key).is_none() {
            // The file may be under `image/` already, waiting to be adopted.
            let _ = self.adopted.subscribe().wait_for(|done| *done || self.store.get(key).is_some()).await;
        }
        if caller.is_client() && !self.upstreams.is_offline() && signatures::is_stored_elsewhere(&self.store, key).await
        {
            // Verifiers move on to the next place only after a 404, so an outage must not hide the stored signature.
            let detail = "upstream has no signature here, or is failing; one is stored under another name".to_owned();
            let absent = FetchError::Refused { status: StatusCode::NOT_FOUND, detail };
            return Ok(self.fetcher.refresh(key, caller).await.ok_or(absent)?);
        }
        // A second round follows only a change under our feet: a lost blob, or a commit by someone else.
        for _ in 0..4 {
            if let Some(served) = self.serve_stored(key, caller).await? {
                let upstream_wait = if served.outcome == Outcome::Hit { Duration::ZERO } else { arrived.elapsed() };
                return Ok(Served { upstream_wait, ..served });
            }
            if let Some(served) = self.fetcher.share_layer(key, caller, need).await {
                return Ok(Served { upstream_wait: arrived.elapsed(), ..served });
            }
            let served = match self.fetcher.join(key, caller, Purpose::Fill) {
                Ok(Some(flight)) => self.fetcher.follow(flight, key, caller, need).await,
                other => other.map(|_| None),
            };
            if let Some(served) = served.inspect_err(|error| self.note_offline_miss(error, caller))? {
                return Ok(Served { upstream_wait: arrived.elapsed(), ..served });
            }
        }
        Err(CacheError::Vanished(key.clone()))
    }

    /// Returns the source and the kind of view, if a view is what `request` asks for.
    pub(crate) fn view_for(&self, request: &AssetRequest) -> Option<(Key, View)> {
        let key = &request.key;
        if key.is_disk() {
            return request.prefix.map(|view| (key.clone(), view));
        }
        let raw = key.disk_source().map(|source| (source, View::Raw));
        let stand_in = |suffix, view| {
            let source = key.with_suffix(suffix, ".raw.xz")?;
            (self.upstreams.is_offline() && self.store.get(&source).is_some()).then_some((source, view))
        };
        let view = raw.or_else(|| stand_in(".raw.zst", View::Zstd)).or_else(|| stand_in(".qcow2", View::Qcow2));
        // A file that someone stored under the view's own name comes first.
        view.filter(|_| self.store.get(key).is_none())
    }

    /// A plain disk that is not stored itself is a view, and stands for its source.
    pub(crate) fn source_of(&self, key: Key) -> Key {
        key.disk_source().filter(|_| self.store.get(&key).is_none()).unwrap_or(key)
    }

    /// Opens a view of a stored disk, deriving it if need be.
    pub(crate) async fn view(
        &self,
        disk: &Complete,
        view: View,
        caller: &Caller,
    ) -> Result<(Complete, Outcome), CacheError> {
        let entry = disk.stored_entry()?;
        let (zstd, outcome) = self.views.zstd(entry, caller).await?;
        Ok((self.views.open(zstd, entry.digest, view).await?, outcome))
    }

    async fn serve_stored(&self, key: &Key, caller: &Caller) -> Result<Option<Served>, CacheError> {
        let Some(entry) = self.store.get(key) else { return Ok(None) };
        let mut outcome = Outcome::Hit;
        if self.wants_refresh(&entry, caller) {
            if let Some(fresh) = self.fetcher.refresh(key, caller).await {
                return Ok(Some(fresh));
            }
            outcome = Outcome::Stale;
        }
        Ok(Complete::open(&self.store, entry).await?.map(|complete| Served::complete(complete, outcome)))
    }

    /// A pinned tag stays where it is for clients, since its new image would not be complete. Only a seed moves it.
    fn wants_refresh(&self, entry: &Entry, caller: &Caller) -> bool {
        let frozen = entry.pinned && entry.name.kind() == Kind::Tag && caller.is_client();
        entry.name.kind().is_changeable()
            && !frozen
            && !self.fetcher.upstreams_for(caller).is_offline()
            && self.is_past_ttl(entry, caller)
    }

    pub(crate) fn is_past_ttl(&self, entry: &Entry, caller: &Caller) -> bool {
        entry.unconfirmed_for() >= caller.overrides.tag_ttl.unwrap_or(self.settings.tag_ttl)
    }

    fn note_offline_miss(&self, error: &CacheError, caller: &Caller) {
        // Clients look for signatures in three places, of which at least two are always empty.
        if let CacheError::Offline(key) = error
            && caller.is_client()
            && !key.is_signature()
        {
            self.telemetry.count_offline_miss();
            self.store.note_miss(key);
        }
    }
}
