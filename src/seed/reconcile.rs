//! The seeds of `serve --seed`: fetched in the background until they are present, and fetched again if they go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;

use super::{SeedSpec, Seeder};
use crate::cache::{Cache, Caller, Overrides};
use crate::command::{CommandError, Event, Reporter};
use crate::telemetry::Telemetry;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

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

    /// Returns whether the cause differs from the last one.
    fn note_failure(&self, number: usize, cause: &str) -> bool {
        let mut pending = self.0.lock();
        pending.get_mut(&number).is_none_or(|(_, last)| last.replace(cause.to_owned()).as_deref() != Some(cause))
    }
}

pub(crate) fn reconcile(cache: &Arc<Cache>, specs: Vec<SeedSpec>) -> Arc<PendingSeeds> {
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
    for (number, spec) in specs.into_iter().enumerate() {
        let seeder = Seeder::new(Arc::clone(cache), Caller::operator(Overrides::default()), reporter.clone());
        tokio::spawn(seeder.keep(number, spec, Arc::clone(&pending)));
    }
    pending
}

impl Seeder {
    async fn keep(self, number: usize, spec: SeedSpec, pending: Arc<PendingSeeds>) {
        self.cache.wait_for_adoption().await;
        // A restart is ready at once, whatever state upstream is in.
        if self.is_in_place(&spec).await {
            pending.0.lock().remove(&number);
        }
        loop {
            let mut pauses = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times().build();
            while let Err(cause) = self.seed_spec(&spec).await {
                if pending.note_failure(number, &cause.to_string()) {
                    tracing::warn!("cannot seed {spec} yet: {cause}");
                }
                // Offline it can only arrive by `import` or `add`, and looking costs nothing.
                let pause = pauses.next().filter(|_| !self.cache.upstreams.is_offline());
                tokio::time::sleep(pause.unwrap_or(Duration::from_secs(1))).await;
            }
            pending.0.lock().remove(&number);
            if pending.0.lock().is_empty() {
                self.warn_of_missing_views();
            }
            loop {
                tokio::time::sleep(RECHECK_INTERVAL).await;
                if !self.is_in_place(&spec).await {
                    break;
                }
            }
        }
    }

    async fn seed_spec(&self, spec: &SeedSpec) -> Result<(), CommandError> {
        let keys: BTreeSet<_> = self.resolve(spec).await?.into_iter().collect();
        let seeded = futures_util::future::join_all(keys.iter().map(|key| self.seed_one(key))).await;
        seeded.into_iter().collect::<Result<(), _>>()?;
        self.seed_companions(&keys.iter().map(|key| key.root().clone()).collect()).await;
        Ok(())
    }

    async fn is_in_place(&self, spec: &SeedSpec) -> bool {
        let Ok(Some(keys)) = self.recognise(spec).await else { return false };
        for key in &keys {
            let pinned = self.cache.store.get(key.root()).is_some_and(|entry| entry.pinned);
            if !pinned || self.cache.admit(&key.key, &self.caller).is_err() || !self.missing(key).await.is_empty() {
                return false;
            }
        }
        true
    }
}
