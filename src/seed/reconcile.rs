//! A server's seeds: fetched in the background until they are present, fetched again if they go, and retired when the
//! list no longer names them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::check::Judged;
use super::command::pinned_names;
use super::resolve::{Newest, from_store};
use super::seeder::Seeder;
use super::spec::SeedSpec;
use crate::cache::{Cache, Caller, Overrides, blocking};
use crate::command::{CommandError, Event, Reporter};
use crate::model::{Digest, Platforms, Reference};
use crate::store::PinOwner;
use crate::telemetry::Telemetry;

/// Between tries while upstream is failing, so that a seed follows soon after it recovers.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
const SUPPLY_CHECK: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The seeds that have yet to be stored once, each with its last failure.
pub(crate) struct PendingSeeds(Mutex<BTreeMap<usize, (String, Option<String>)>>);

impl PendingSeeds {
    pub(crate) fn describe(&self, telemetry: &Telemetry) -> Vec<String> {
        // A fill retries for minutes before it reports a failure.
        let fills = telemetry.fills();
        let retrying = |spec: &str| fills.iter().find(|fill| fill.path.to_string() == spec)?.last_failure.as_ref();
        let describe = |(spec, failure): &(String, Option<String>)| match retrying(spec).or(failure.as_ref()) {
            Some(cause) => format!("missing {spec}: {cause}"),
            None => format!("missing {spec}"),
        };
        self.0.lock().values().map(describe).collect()
    }
}

struct Reconciler {
    seeder: Seeder,
    specs: Vec<SeedSpec>,
    pending: Arc<PendingSeeds>,
    /// What each spec names now. Its lock also keeps two retirements from crossing.
    wanted: tokio::sync::Mutex<Vec<Vec<Reference>>>,
}

pub(crate) fn reconcile(cache: &Arc<Cache>, specs: Vec<SeedSpec>, platforms: Platforms) -> Arc<PendingSeeds> {
    let described = specs.iter().map(|spec| (spec.to_string(), None)).enumerate();
    let pending = Arc::new(PendingSeeds(Mutex::new(described.collect())));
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
    let seeder = Seeder::new(Arc::clone(cache), Caller::operator(Overrides::default()), reporter, platforms);
    let seeder = Seeder { owner: PinOwner::SeedList, ..seeder };
    tokio::spawn(
        Arc::new(Reconciler { seeder, specs, pending: Arc::clone(&pending), wanted: tokio::sync::Mutex::default() })
            .start(),
    );
    pending
}

impl Reconciler {
    async fn start(self: Arc<Self>) {
        let cache = &self.seeder.cache;
        let mut wanted = Vec::new();
        cache.wait_for_adoption().await;
        for spec in &self.specs {
            wanted.push(from_store(cache, spec, Newest::WholeOrArriving).await.ok().flatten().unwrap_or_default());
        }
        self.want(|all| *all = wanted).await;
        for number in 0..self.specs.len() {
            tokio::spawn(Arc::clone(&self).keep(number));
        }
    }

    /// Changes what the specs name, and retires the list's other pins.
    async fn want(&self, change: impl FnOnce(&mut Vec<Vec<Reference>>)) {
        let mut wanted = self.wanted.lock().await;
        change(&mut wanted);
        let store = Arc::clone(self.seeder.cache.store());
        let names = wanted.iter().flat_map(|names| pinned_names(names)).collect();
        if let Ok(Err(error)) = blocking(move || store.retire_all_but(&names)).await {
            tracing::warn!("cannot record which seeds are retired: {error}");
        }
    }

    async fn keep(self: Arc<Self>, number: usize) {
        let cache = &self.seeder.cache;
        let spec = &self.specs[number];
        // A restart is ready at once, whatever state upstream is in.
        if self.is_stored_whole(spec).await {
            self.pending.0.lock().remove(&number);
        }
        let interval = if spec.follows_releases() {
            cache.settings().tag_ttl.clamp(SHORTEST_PAUSE, RECHECK_INTERVAL)
        } else {
            RECHECK_INTERVAL
        };
        loop {
            let names = self.seed_until_done(number).await;
            self.pending.0.lock().remove(&number);
            if self.pending.0.lock().is_empty() {
                self.seeder.warn_of_missing_views();
            }
            loop {
                tokio::time::sleep(interval).await;
                // The list of versions is asked for again only once it is past `--tag-ttl`.
                let has_moved =
                    spec.follows_releases() && self.seeder.resolve(spec).await.is_ok_and(|now| now != names);
                if has_moved || !self.is_in_place(&names).await {
                    break;
                }
            }
        }
    }

    async fn seed_until_done(&self, number: usize) -> Vec<Reference> {
        let cache = &self.seeder.cache;
        let spec = &self.specs[number];
        let mut pause = Duration::ZERO;
        let mut last_cause = None;
        loop {
            let error = match self.seed(number).await {
                Ok(names) => return names,
                Err(error) => error,
            };
            let cause = error.to_string();
            if last_cause.replace(cause.clone()).as_ref() != Some(&cause) {
                tracing::warn!("cannot seed {spec} yet: {cause}");
            }
            if let Some((_, failure)) = self.pending.0.lock().get_mut(&number) {
                *failure = Some(cause);
            }
            let longest = if cache.upstreams().is_offline() {
                // It can only arrive by `import` or `add`, and looking costs nothing.
                SHORTEST_PAUSE
            } else if error.is_passing() {
                LONGEST_PAUSE
            } else {
                cache.settings().tag_ttl
            };
            pause = (pause * 2).min(longest).max(SHORTEST_PAUSE);
            self.wait_unless_supplied(spec, pause).await;
        }
    }

    /// An operator may `add` or `import` what upstream lacks, and readiness should not then wait out a long pause.
    async fn wait_unless_supplied(&self, spec: &SeedSpec, pause: Duration) {
        let was_in_place = self.is_stored_whole(spec).await;
        let deadline = tokio::time::Instant::now() + pause;
        while tokio::time::timeout_at(deadline, tokio::time::sleep(SUPPLY_CHECK)).await.is_ok() {
            if !was_in_place && self.is_stored_whole(spec).await {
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
        let is_news = self.wanted.lock().await[number] != names;
        if is_news {
            self.want(|all| {
                all[number].retain(|earlier| !names.contains(earlier));
                all[number].extend_from_slice(&names);
            })
            .await;
        }
        let hold = seeder.cache.store().hold();
        let seed_all = || async {
            let outcomes = futures_util::future::join_all(names.iter().map(|name| seeder.seed_one(name, &hold))).await;
            outcomes.into_iter().collect::<Result<(), _>>()
        };
        let mut outcome = seed_all().await;
        // The release before stays current until the new one is whole, unless giving up its room lets the new one in.
        if is_news && outcome.as_ref().err().is_none_or(CommandError::is_lack_of_room) {
            let mut both = names.clone();
            self.want(|all| std::mem::swap(&mut all[number], &mut both)).await;
            if outcome.is_err() {
                outcome = seed_all().await;
            }
            if outcome.is_err() {
                self.want(|all| all[number] = both).await;
            }
        }
        outcome?;
        seeder.seed_companions(&names, &hold).await;
        Ok(names)
    }

    /// Adds what an offline server lacks of a seed to the list that its operator carries back.
    async fn note_misses(&self, spec: &SeedSpec, names: Option<&[Reference]>) {
        let store = self.seeder.cache.store();
        let description = format!("A seed for which nothing is stored: {spec}");
        store.note_nameless_miss(Digest::of(description.as_bytes()), names.is_none().then_some(&description));
        for name in names.unwrap_or_default() {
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
