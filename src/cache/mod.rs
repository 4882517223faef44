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
mod fill_log;
mod flight;
mod followers;
mod formats;
mod growing;
pub(crate) mod ingest;
mod object;
mod own_thread;
mod peers;
mod schematics;
mod segment;
mod settings;
mod signatures;
mod too_large;
mod verify;
mod views;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

pub(crate) use caller::{Caller, Need, Overrides};
pub(crate) use complete::{Complete, Identity};
pub(crate) use error::{CacheError, blocking};
pub(crate) use formats::Format;
pub(crate) use object::{Object, Served};
pub(crate) use own_thread::{on_own_thread, wait_for_own_threads};
pub(crate) use segment::{Segment, Segments};
pub(crate) use settings::CacheSettings;
pub(crate) use verify::Verifier;

use crate::fetch::{Created, FetchError, MOST_WAITING, Retries, Scheduler, Throttle};
use crate::model::{Algorithm, AssetRequest, Digest, Key, Kind, Reference, View};
use crate::store::{Entry, Store};
use crate::telemetry::{Outcome, Telemetry};
use crate::upstream::Upstreams;
use checksum::Checksums;
use decoder::Decoder;
use fetcher::Fetcher;
use flight::Flights;
use formats::Formats;
use ingest::Ingester;
use schematics::Schematics;
use too_large::TooLarge;
use views::Views;

pub(crate) struct Cache {
    settings: CacheSettings,
    store: Arc<Store>,
    upstreams: Arc<Upstreams>,
    telemetry: Arc<Telemetry>,
    ingester: Arc<Ingester>,
    fetcher: Arc<Fetcher>,
    verifier: Verifier,
    views: Arc<Views>,
    checksums: Checksums,
    schematics: Schematics,
    /// The names that an offline cache serves because a peer has pinned them.
    vouched: parking_lot::Mutex<HashSet<Key>>,
    /// Also fires after each file that is adopted.
    adoption: watch::Sender<Adoption>,
}

/// The checking and storing of the untracked files under `image/`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Adoption {
    Running,
    Done,
}

impl Cache {
    pub(crate) fn new(
        runtime: Handle,
        settings: CacheSettings,
        store: Arc<Store>,
        upstreams: Upstreams,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        ingest::add_missing_outlines(&store);
        let upstreams = Arc::new(upstreams);
        let decoder = Arc::new(Decoder::new(settings.max_disk_size));
        let flights = Arc::new(Flights::new(runtime, settings.max_fills.saturating_add(2 * MOST_WAITING)));
        let verifier = Verifier { store: Arc::clone(&store), decoder: Arc::clone(&decoder) };
        let ingester = Arc::new(Ingester {
            store: Arc::clone(&store),
            decoder,
            max_object_size: settings.max_object_size,
            news: watch::Sender::default(),
            new_disks: Arc::default(),
        });
        let fetcher = Arc::new(Fetcher {
            settings: settings.clone(),
            upstreams: Arc::clone(&upstreams),
            telemetry: Arc::clone(&telemetry),
            ingester: Arc::clone(&ingester),
            flights: Arc::clone(&flights),
            scheduler: Scheduler::new(settings.max_fills),
            throttle: settings.max_upstream_rate.map(|rate| Arc::new(Throttle::new(rate))),
            too_large: TooLarge::default(),
            id: fastrand::u64(..),
        });
        Arc::new(Self {
            checksums: Checksums { verifier: verifier.clone(), flights: Arc::clone(&flights) },
            views: Arc::new(Views::new(Arc::clone(&ingester), verifier.clone(), flights)),
            schematics: Schematics(Arc::clone(&fetcher)),
            vouched: parking_lot::Mutex::default(),
            adoption: watch::Sender::new(Adoption::Running),
            settings,
            store,
            upstreams,
            telemetry,
            ingester,
            fetcher,
            verifier,
        })
    }

    pub(crate) fn settings(&self) -> &CacheSettings {
        &self.settings
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub(crate) fn telemetry(&self) -> &Arc<Telemetry> {
        &self.telemetry
    }

    pub(crate) fn upstreams(&self) -> &Upstreams {
        &self.upstreams
    }

    /// The same reference, to what is stored for it: a view's disk, and the factory under its usual name.
    pub(crate) fn stored_form(&self, reference: Reference) -> Reference {
        self.upstreams.settings().canonical_reference(Reference { key: self.source_of(reference.key), ..reference })
    }

    /// The factory's `Server` header: the latest that it sent, or else the one that is kept with its list of versions.
    pub(crate) fn factory_server(&self) -> Option<http::HeaderValue> {
        static VERSIONS: std::sync::LazyLock<Key> = std::sync::LazyLock::new(Key::versions);
        self.upstreams.factory_server().or_else(|| self.store().get(&VERSIONS)?.server.as_deref()?.parse().ok())
    }

    pub(crate) fn upstreams_for<'a>(&'a self, caller: &'a Caller) -> &'a Upstreams {
        self.fetcher.upstreams_for(caller)
    }

    pub(crate) fn retries_for(&self, caller: &Caller) -> Retries {
        self.fetcher.retries_for(caller)
    }

    pub(crate) fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    pub(crate) fn begin_ingest(&self, route: ingest::Route) -> ingest::Ingest {
        self.ingester.begin(route)
    }

    pub(crate) async fn post_schematic(&self, body: Bytes, caller: &Caller) -> Result<(Created, Outcome), CacheError> {
        self.schematics.post(body, caller).await
    }

    /// The stored schematic that was posted with this body, or with one that reads alike.
    pub(crate) async fn recognise_schematic(&self, body: Bytes) -> Result<Option<Arc<Entry>>, CacheError> {
        let (_, known) = self.schematics.recognise(body).await?;
        Ok(known)
    }

    /// In hex. The pass over the bytes goes on if the caller leaves, so that its retry succeeds.
    pub(crate) async fn checksum(&self, object: &Complete, algorithm: Algorithm) -> Result<String, CacheError> {
        self.checksums.of(object, algorithm).await
    }

    pub(crate) fn formats(&self) -> &Formats {
        &self.views.formats
    }

    /// Derives the one file that all of a stored disk's views come from, unless that is stored.
    pub(crate) async fn derive_views(&self, disk: &Arc<Entry>, caller: &Caller) -> Result<(), CacheError> {
        self.views.zstd(disk, caller).await.map(drop)
    }

    /// The disks that are known to lack their views for want of room.
    pub(crate) fn disks_without_views(&self) -> BTreeSet<Key> {
        self.views.without_room()
    }

    /// Checks a disk that has no views, and so has not been decoded for them.
    pub(crate) async fn verify_disk(&self, disk: Arc<Entry>) -> Result<(), CacheError> {
        self.verifier.verify_disk(disk).await
    }

    pub(crate) async fn wait_for_adoption(&self) {
        let _ = self.adoption.subscribe().wait_for(|adoption| *adoption == Adoption::Done).await;
    }

    pub(crate) fn adoption(&self) -> Adoption {
        *self.adoption.borrow()
    }

    /// Wakes the requests that wait for a file to be adopted.
    pub(crate) fn report_adoption(&self, adoption: Adoption) {
        self.adoption.send_replace(adoption);
    }

    /// Fires when there is something new that other replicas may have.
    pub(crate) fn news(&self) -> &watch::Sender<()> {
        &self.ingester.news
    }

    /// Fires when a disk is stored that has yet to be decoded.
    pub(crate) fn new_disks(&self) -> &Notify {
        &self.ingester.new_disks
    }

    /// Replaces the stored build `digest` of `key` with the shared store's. Readers of the old one finish it.
    pub(crate) async fn take_shared_build(&self, key: &Key, digest: Digest) -> Result<(), CacheError> {
        self.fetcher.take_shared_build(key, digest).await
    }

    /// Lets go of the files and tables that nobody has used lately.
    pub(crate) fn close_unused(&self) {
        self.store.close_idle_blobs();
        self.views.close_unused();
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
        if upstreams.serves_only_pins() {
            // Pinning an image is how an offline site's operator opens the cache to it.
            if stored.as_ref().is_some_and(|entry| entry.is_covered_by_pin() || !caller.is_client())
                || (upstreams.peers().is_some() && (!caller.is_client() || self.has_peers_word(key)))
            {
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
        if self.awaits_peers_word(key, caller) {
            return Ok(None);
        }
        self.admit(key, caller)?;
        let fresh = self.store.get(key).filter(|entry| !self.wants_refresh(entry, caller));
        Ok(fresh.and_then(|entry| {
            let blob = Store::reuse(&entry)?;
            self.store.touch(&entry);
            Some(Served::complete(Complete::stored(entry, blob), Outcome::Hit))
        }))
    }

    pub(crate) async fn get(&self, key: &Key, caller: &Caller, need: Need) -> Result<Served, CacheError> {
        if self.awaits_peers_word(key, caller) {
            self.get_peers_word(key).await;
        }
        self.admit(key, caller)?;
        let arrived = Instant::now();
        if key.kind().is_linked() && self.store.get(key).is_none() {
            // The file may be under `image/` already, waiting to be adopted.
            let is_settled = |adoption: &Adoption| *adoption == Adoption::Done || self.store.get(key).is_some();
            let _ = self.adoption.subscribe().wait_for(is_settled).await;
        }
        if caller.is_client() && !self.upstreams.is_offline() && signatures::is_stored_elsewhere(&self.store, key).await
        {
            // Verifiers move on to the next place only after a 404, so an outage must not hide the stored signature.
            let detail = "upstream has no signature here, or is failing; one is stored under another name".to_owned();
            let absent = FetchError::Refused { status: StatusCode::NOT_FOUND, detail };
            return Ok(self.fetcher.refresh(key, caller).await.map_err(|_| absent)?);
        }
        // A second round follows only a change under our feet: a lost blob, a commit by someone else, or a fill
        // that was just being given up.
        for _ in 0..4 {
            if let Some(served) = self.serve_stored(key, caller).await? {
                let upstream_wait = if served.outcome == Outcome::Hit { Duration::ZERO } else { arrived.elapsed() };
                return Ok(Served { upstream_wait, ..served });
            }
            if let Some(served) = self.fetcher.share_layer(key, caller, need).await {
                return Ok(Served { upstream_wait: arrived.elapsed(), ..served });
            }
            let served = self.fetcher.fill(key, caller, need).await;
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
        let mut refresh_failure = None;
        if self.wants_refresh(&entry, caller) {
            match self.fetcher.refresh(key, caller).await {
                Ok(fresh) => return Ok(Some(fresh)),
                Err(cause) => refresh_failure = Some(Box::new(cause)),
            }
        }
        let outcome = if refresh_failure.is_some() { Outcome::Stale } else { Outcome::Hit };
        let complete = Complete::open(&self.store, entry).await?;
        Ok(complete.map(|complete| Served { refresh_failure, ..Served::complete(complete, outcome) }))
    }

    /// A pinned tag stays where it is for clients, since its new image would not be complete. Only a seed moves it.
    fn wants_refresh(&self, entry: &Entry, caller: &Caller) -> bool {
        let frozen = entry.pinned && entry.name.kind() == Kind::Tag && caller.is_client();
        let upstreams = self.fetcher.upstreams_for(caller);
        let follows_peers = upstreams.peers().is_some() && entry.name.kind() == Kind::Tag && !entry.is_covered_by_pin();
        entry.name.kind().is_changeable()
            && !frozen
            && !caller.is_peer
            && (!upstreams.is_offline() || follows_peers)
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
