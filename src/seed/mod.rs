//! From a list of specs to pinned objects, each with all that it needs offline.

mod list;
mod pull;
mod reconcile;
mod spec;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;

pub(crate) use list::parse_list;
pub(crate) use pull::missing_parts;
pub(crate) use reconcile::{PendingSeeds, reconcile};
pub(crate) use spec::{SeedEntry, SeedSpec, companions, one_or_many};

use crate::cache::{Cache, CacheError, Caller};
use crate::command::{CommandError, Context, Event, Fetch, Reporter, refuse};
use crate::fetch::{FetchError, Retries};
use crate::model::{Key, Reference};

const ITEMS_AT_ONCE: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Seeder {
    cache: Arc<Cache>,
    caller: Caller,
    reporter: Reporter,
    /// What it has asked the cache for, to tell its own fills from clients'.
    asked: Mutex<HashSet<Key>>,
}

impl Seeder {
    pub(crate) fn new(cache: Arc<Cache>, caller: Caller, reporter: Reporter) -> Self {
        Self { cache, caller, reporter, asked: Mutex::default() }
    }

    /// Goes on past a failure, and lists the failures at the end.
    pub(crate) async fn seed(&self, specs: &[SeedSpec]) -> Result<(), CommandError> {
        let mut failures = Vec::new();
        let work = async {
            let mut keys = Vec::new();
            for spec in specs {
                match self.resolve(spec).await {
                    Ok(resolved) => keys.extend(resolved),
                    Err(cause) => failures.push(format!("{spec}: {cause}")),
                }
            }
            failures.extend(deduplicate(&mut keys));
            let seeding = stream::iter(keys.clone()).map(|key| async move { (self.seed_one(&key).await, key) });
            let mut seeding = seeding.buffer_unordered(ITEMS_AT_ONCE);
            let mut seeded = BTreeSet::new();
            while let Some((outcome, key)) = seeding.next().await {
                match outcome {
                    Ok(()) => drop(seeded.insert(key.root().clone())),
                    Err(cause @ CommandError::Cache(CacheError::Fetch(FetchError::Refused { .. }))) => {
                        failures.push(format!("{key}: {cause}; check each part of the name"));
                    }
                    Err(cause) => failures.push(format!("{key}: {cause}")),
                }
            }
            self.seed_companions(&seeded).await;
            self.warn_of_missing_views();
        };
        tokio::select! {
            () = work => {}
            () = self.show_progress() => {}
        }
        summary("could not be seeded", &failures)
    }

    /// Fetches and changes nothing. With `must_be_complete`, anything missing is a failure.
    pub(crate) async fn dry_run(&self, specs: &[SeedSpec], must_be_complete: bool) -> Result<(), CommandError> {
        let mut failures = Vec::new();
        let mut absent_companions = BTreeSet::new();
        let lacks = if must_be_complete { "missing" } else { "would fetch" };
        for spec in specs {
            let Some(keys) = self.recognise(spec).await.context(spec)? else {
                self.reporter.result(format_args!("{lacks} all for the schematic in {spec}"));
                failures.extend(must_be_complete.then(|| spec.to_string()));
                continue;
            };
            for key in keys {
                let missing = self.missing(&key).await;
                if missing.is_empty() {
                    self.reporter.result(format_args!("present {key}"));
                    let is_absent = |other: &Key| self.cache.store.get(other).is_none();
                    absent_companions.extend(companions(key.root()).into_iter().filter(is_absent));
                    continue;
                }
                if !must_be_complete && let Err(cause) = self.cache.admit(&key.key, &self.caller) {
                    failures.push(format!("{key}: {cause}"));
                    continue;
                }
                for part in &missing {
                    let of = if *part == key.key { String::new() } else { format!(", part of {key}") };
                    self.reporter.result(format_args!("{lacks} {part}{of}"));
                }
                failures.extend(must_be_complete.then(|| key.to_string()));
            }
        }
        for key in absent_companions {
            self.reporter
                .warn(format_args!("{key} is not stored; tools may ask for it, but no machine needs it to boot"));
        }
        let incomplete = "missing or incomplete; seed them where there is a network";
        summary(if must_be_complete { incomplete } else { "cannot be seeded" }, &failures)
    }

    /// Posts a schematic file to learn its ID.
    async fn resolve(&self, spec: &SeedSpec) -> Result<Vec<Reference>, CommandError> {
        match spec {
            SeedSpec::Name(key) => Ok(vec![key.clone()]),
            SeedSpec::FromFile { schematic, matrix, .. } => {
                Ok(matrix.keys(&self.cache.schematics.post(schematic.clone().into(), &self.caller).await?.0.id)?)
            }
        }
    }

    /// The same from the store alone. `None` for a schematic that it does not know.
    async fn recognise(&self, spec: &SeedSpec) -> Result<Option<Vec<Reference>>, CommandError> {
        match spec {
            SeedSpec::Name(key) => Ok(Some(vec![key.clone()])),
            SeedSpec::FromFile { schematic, matrix, .. } => {
                let (_, known) = self.cache.schematics.recognise(schematic.clone().into()).await?;
                Ok(known.map(|entry| matrix.keys(&entry.name.last_segment())).transpose()?)
            }
        }
    }

    /// What the store lacks of it. A tag that answers with another digest than the one asked for is lacking too.
    async fn missing(&self, Reference { key, tag }: &Reference) -> Vec<Key> {
        let mut missing = missing_parts(&self.cache.store, key).await;
        missing.extend(tag.clone().filter(|tag| self.cache.store.get(tag).map(|entry| entry.digest) != key.digest()));
        missing
    }

    async fn seed_one(&self, key: &Reference) -> Result<(), CommandError> {
        let was_complete = self.missing(key).await.is_empty();
        let size = ByteSize(self.pull_and_pin(key, &self.caller).await?);
        self.reporter.result(format_args!("{} {key} ({size})", if was_complete { "present" } else { "seeded" }));
        Ok(())
    }

    /// Schematics' bodies and versions' lists: tools ask for them, but no machine needs them to boot.
    async fn seed_companions(&self, seeded: &BTreeSet<Key>) {
        let caller = &self.caller.with_retries(Retries::None);
        let wanted: BTreeSet<Key> = seeded.iter().flat_map(companions).filter(|key| !seeded.contains(key)).collect();
        let attempts = stream::iter(wanted).for_each_concurrent(ITEMS_AT_ONCE, |key| async move {
            match tokio::time::timeout(Duration::from_secs(30), self.pull_and_pin(&key.clone().into(), caller)).await {
                Ok(Ok(_)) => {}
                Ok(Err(cause)) => self.reporter.warn(format_args!("going on without {key}: {cause}")),
                Err(_) => self.reporter.warn(format_args!("going on without {key}: no answer within 30s")),
            }
        });
        attempts.await;
    }

    async fn show_progress(&self) {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let own = self.cache.telemetry.fills().into_iter().filter(|fill| self.asked.lock().contains(&fill.path));
            let fetches = own.map(|fill| Fetch {
                name: fill.path,
                received: fill.received,
                size: fill.size,
                last_failure: fill.last_failure,
            });
            self.reporter.send(Event::Fetching(fetches.collect()));
        }
    }
}

/// Drops repeats, and each bare tag that another entry gives a digest. Returns the tags that are given two digests.
fn deduplicate(references: &mut Vec<Reference>) -> Vec<String> {
    let mut digests = std::collections::BTreeMap::<Key, BTreeSet<Key>>::new();
    for Reference { key, tag } in references.iter() {
        if let Some(tag) = tag {
            digests.entry(tag.clone()).or_default().insert(key.clone());
        }
    }
    let mut seen = HashSet::new();
    references.retain(|reference| {
        let wanted = digests.get(reference.root()).is_none_or(|given| given.len() == 1 && reference.tag.is_some());
        wanted && seen.insert(reference.clone())
    });
    digests.retain(|_, given| given.len() > 1);
    digests.into_keys().map(|tag| format!("{tag}: it is given more than one digest; keep one")).collect()
}

fn summary(what: &str, failures: &[String]) -> Result<(), CommandError> {
    if failures.is_empty() {
        return Ok(());
    }
    refuse(format_args!("{} {what}:\n  {}", failures.len(), failures.join("\n  ")))
}
