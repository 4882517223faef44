//! A server's seeds: fetched in the background until they are present, fetched again if they go, and retired when the
//! list no longer names them.
//!
//! Each seed has a small task that mostly waits. Its large futures exist only while it has a turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::{Mutex, Notify, Semaphore};

use super::check::Judged;
use super::pending::PendingSeeds;
use super::resolve::{Newest, from_store};
use super::seeder::Seeder;
use super::source::SeedSource;
use super::spec::SeedSpec;
use super::wanted::Wanted;
use crate::approval::Policy;
use crate::cache::{Cache, Caller, Identity, Need, Overrides};
use crate::command::{CommandError, Event, Reporter};
use crate::model::{Digest, Kind, Platforms, Reference};
use crate::store::{Hold, PinOwner};

/// Between tries while upstream is failing, so that a seed follows soon after it recovers.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
const SUPPLY_CHECK: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A long list pauses for longer, so that no more than this many of its seeds are tried again each second.
const RETRIES_PER_SECOND: u64 = 200;
/// For each source.
const SEEDS_AT_ONCE: usize = 16;
/// For each seed that names several things.
const NAMES_AT_ONCE: usize = 8;
const CHECKS_AT_ONCE: usize = 2;

struct Reconciler {
    seeder: Seeder,
    specs: Vec<SeedSpec>,
    pending: Arc<PendingSeeds>,
    /// Its lock also keeps two retirements from crossing.
    wanted: Mutex<Wanted>,
    /// Turns at looking through the store, which never wait for a source.
    checks: Semaphore,
    /// Fires when a seed ends and none is pending.
    settled: Notify,
}

pub(crate) fn reconcile(
    cache: &Arc<Cache>,
    specs: Vec<SeedSpec>,
    platforms: Platforms,
    policy: Option<Policy>,
) -> Arc<PendingSeeds> {
    let pending = Arc::new(PendingSeeds::new(&specs));
    let (reporter, mut events) = Reporter::new();
    tokio::spawn(async move {
        let mut warned = BTreeSet::new();
        while let Some(event) = events.recv().await {
            match event {
                Event::Result(line) => tracing::info!("{line}"),
                // Many seeds share one version's lists.
                Event::Warning(line) if warned.len() < 1_000 && warned.insert(line.clone()) => tracing::warn!("{line}"),
                _ => {}
            }
        }
    });
    let caller = Caller::operator(Overrides::default());
    let seeder = Seeder::new(Arc::clone(cache), caller, reporter, &specs, platforms, policy);
    let seeder = Seeder { owner: PinOwner::SeedList, ..seeder };
    let reconciler = Reconciler {
        seeder,
        specs,
        pending: Arc::clone(&pending),
        wanted: Mutex::default(),
        checks: Semaphore::new(CHECKS_AT_ONCE),
        settled: Notify::new(),
    };
    tokio::spawn(Arc::new(reconciler).run());
    pending
}

impl Reconciler {
    async fn run(self: Arc<Self>) {
        let cache = &self.seeder.cache;
        let mut wanted = Vec::new();
        cache.wait_for_adoption().await;
        for spec in &self.specs {
            wanted.push(from_store(cache, spec, Newest::WholeOrArriving).await.ok().flatten().unwrap_or_default());
        }
        self.wanted.lock().await.start(cache.store(), wanted).await;

        let mut turns_by_source = BTreeMap::new();
        for (number, spec) in self.specs.iter().enumerate() {
            let turns = turns_by_source.entry(SeedSource::of_spec(spec));
            let turns = turns.or_insert_with(|| Arc::new(Semaphore::new(SEEDS_AT_ONCE)));
            tokio::spawn(Arc::clone(&self).keep(number, Arc::clone(turns)));
        }
        // This goes through the whole store, so one look serves all the seeds that have ended since the last.
        loop {
            self.settled.notified().await;
            self.seeder.warn_of_missing_views();
            tokio::time::sleep(self.shortest_pause()).await;
        }
    }

    fn shortest_pause(&self) -> Duration {
        SHORTEST_PAUSE.max(Duration::from_secs(self.specs.len() as u64 / RETRIES_PER_SECOND))
    }

    async fn want(&self, number: usize, names: Vec<Reference>) {
        self.wanted.lock().await.set(self.seeder.cache.store(), number, names).await;
    }

    /// `turns` are those of the seed's source.
    async fn keep(self: Arc<Self>, number: usize, turns: Arc<Semaphore>) {
        let spec = &self.specs[number];
        // A restart is ready at once, whatever state upstream is in.
        if in_turn(&self.checks, || self.is_stored_whole(spec)).await {
            self.pending.note_stored(number);
        }
        loop {
            let names = self.seed_until_done(number, &turns).await;
            self.pending.note_stored(number);
            if self.pending.is_empty() {
                self.settled.notify_one();
            }
            self.wait_for_change(spec, &names, &turns).await;
        }
    }

    /// Returns once `spec` means other names or a tag has moved, or something of it has gone from the store.
    async fn wait_for_change(&self, spec: &SeedSpec, names: &[Reference], turns: &Semaphore) {
        let cache = &self.seeder.cache;
        let can_move = spec.follows_releases() || names.iter().any(|name| name.key.kind() == Kind::Tag);
        let interval = if can_move {
            cache.settings().tag_ttl.min(RECHECK_INTERVAL).max(self.shortest_pause())
        } else {
            RECHECK_INTERVAL
        };
        loop {
            tokio::time::sleep(interval).await;
            if can_move && in_turn(turns, || self.has_moved(spec, names)).await {
                return;
            }
            if !in_turn(&self.checks, || self.is_in_place(names)).await {
                return;
            }
        }
    }

    /// Upstream is asked for a tag or the list of versions only once that is past `--tag-ttl`.
    async fn has_moved(&self, spec: &SeedSpec, names: &[Reference]) -> bool {
        let Seeder { cache, caller, .. } = &self.seeder;
        if spec.follows_releases() && self.seeder.resolve(spec).await.is_ok_and(|now| now != names) {
            return true;
        }
        for tag in names.iter().map(|name| &name.key).filter(|key| key.kind() == Kind::Tag) {
            let Some(pinned) = cache.store().get(tag).filter(|entry| cache.is_past_ttl(entry, caller)) else {
                continue;
            };
            let Ok(served) = cache.get(tag, caller, Need::Stored).await else { continue };
            if served.as_complete().is_ok_and(|now| now.identity != Identity::Digest(pinned.digest)) {
                return true;
            }
        }
        false
    }

    async fn seed_until_done(&self, number: usize, turns: &Semaphore) -> Vec<Reference> {
        let cache = &self.seeder.cache;
        let spec = &self.specs[number];
        let mut pause = Duration::ZERO;
        let mut last_cause = None;
        loop {
            let error = match in_turn(turns, || self.seed(number)).await {
                Ok(names) => return names,
                Err(error) => error,
            };
            let cause = error.to_string();
            if last_cause.replace(cause.clone()).as_ref() != Some(&cause) {
                tracing::warn!("cannot seed {spec} yet: {cause}");
            }
            self.pending.note_failure(number, cause);
            let longest = if cache.upstreams().is_offline() {
                // It can only arrive by `import` or `add`, and looking costs nothing.
                SHORTEST_PAUSE
            } else if error.is_passing() {
                LONGEST_PAUSE
            } else {
                cache.settings().tag_ttl
            };
            pause = (pause * 2).min(longest).max(self.shortest_pause());
            self.wait_unless_supplied(spec, pause).await;
        }
    }

    /// An operator may `add` or `import` what upstream lacks, and readiness should not then wait out a long pause.
    async fn wait_unless_supplied(&self, spec: &SeedSpec, pause: Duration) {
        let is_in_place = || in_turn(&self.checks, || self.is_stored_whole(spec));
        let was_in_place = is_in_place().await;
        let deadline = tokio::time::Instant::now() + pause;
        while tokio::time::timeout_at(deadline, tokio::time::sleep(SUPPLY_CHECK)).await.is_ok() {
            if !was_in_place && is_in_place().await {
                return;
            }
        }
    }

    async fn is_stored_whole(&self, spec: &SeedSpec) -> bool {
        match from_store(&self.seeder.cache, spec, Newest::Whole).await {
            Ok(Some(names)) => self.is_in_place(&names).await,
            _ => false,
        }
    }

    async fn seed(&self, number: usize) -> Result<Vec<Reference>, CommandError> {
        let seeder = &self.seeder;
        let spec = &self.specs[number];
        let resolved = seeder.resolve(spec).await;
        if seeder.cache.upstreams().is_offline() {
            self.note_misses(spec, resolved.as_deref().ok()).await;
        }
        let names = resolved?;
        let mut old_and_new = self.wanted.lock().await.by(number).to_vec();
        let is_news = old_and_new != names;
        if is_news {
            old_and_new.retain(|earlier| !names.contains(earlier));
            old_and_new.extend_from_slice(&names);
            self.want(number, old_and_new.clone()).await;
        }
        let hold = seeder.cache.store().hold();
        let mut outcome = self.seed_all(&names, &hold).await;
        // The release before stays current until the new one is whole, unless giving up its room lets the new one in.
        if is_news && outcome.as_ref().err().is_none_or(CommandError::is_lack_of_room) {
            self.want(number, names.clone()).await;
            if outcome.is_err() {
                outcome = self.seed_all(&names, &hold).await;
            }
            if outcome.is_err() {
                self.want(number, old_and_new).await;
            }
        }
        outcome?;
        seeder.seed_companions(&names, &hold).await;
        Ok(names)
    }

    /// Tries all of `names`, and returns the failure of the first that fails.
    async fn seed_all(&self, names: &[Reference], hold: &Hold) -> Result<(), CommandError> {
        let seed = |place: usize| async move { (place, self.seeder.seed_one(&names[place], hold).await) };
        let outcomes: BTreeMap<_, _> =
            stream::iter(0..names.len()).map(seed).buffer_unordered(NAMES_AT_ONCE).collect().await;
        outcomes.into_values().collect()
    }

    /// Adds what an offline server lacks of a seed to the list that its operator carries back.
    async fn note_misses(&self, spec: &SeedSpec, names: Option<&[Reference]>) {
        let store = self.seeder.cache.store();
        let description = format!("A seed for which nothing is stored: {spec}");
        store.note_nameless_miss(Digest::of(description.as_bytes()), names.is_none().then_some(&description));
        for name in names.unwrap_or_default() {
            // A stored name cannot be a miss, and a tag's would not say which digest is wanted.
            if let Some(locked) = name.locked_digest() {
                let description =
                    format!("A seed that is stored with other bytes: {}", Reference::spell_locked(name.root(), locked));
                let differs = store.get(name.root()).is_some_and(|entry| entry.digest != locked);
                store.note_nameless_miss(Digest::of(description.as_bytes()), differs.then_some(&description));
            }
            for lack in self.seeder.lacks(name, Judged::AsBrought).await.unwrap_or_default() {
                store.note_miss(&lack.name);
            }
        }
    }

    async fn is_in_place(&self, names: &[Reference]) -> bool {
        let Seeder { cache, caller, .. } = &self.seeder;
        for name in names {
            let pinned = cache.store().get(name.root()).is_some_and(|entry| entry.pinned);
            if !pinned || cache.admit(&name.key, caller).is_err() {
                return false;
            }
            let lacks = self.seeder.lacks(name, Judged::AsBrought).await;
            if !lacks.is_ok_and(|lacks| lacks.iter().all(|lack| !lack.is_needed)) {
                return false;
            }
        }
        true
    }
}

/// Makes the future of `work` only once it has a turn, and on the heap, so that the task that waits stays small.
async fn in_turn<F: Future>(turns: &Semaphore, work: impl FnOnce() -> F) -> F::Output {
    let _turn = turns.acquire().await;
    let work = Box::pin(work());
    work.await
}
