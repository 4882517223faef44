//! From a list of specs to pinned objects, each with all that it needs offline.

mod dry_run;
mod list_file;
mod parts;
mod progress;
mod pull;
mod reconcile;
mod resolve;
mod spec;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::stream::{self, StreamExt};

pub(crate) use list_file::{SeedList, parse_list};
pub(crate) use parts::survey;
pub(crate) use reconcile::{PendingSeeds, reconcile};
pub(crate) use resolve::{Newest, from_store};
pub(crate) use spec::{SeedEntry, SeedSpec, companions, one_or_many};

use crate::cache::{Cache, CacheError, Caller};
use crate::command::{CommandError, Reporter, refuse};
use crate::fetch::{FetchError, Retries};
use crate::model::manifest::Part;
use crate::model::{Key, Platform, Reference};
use crate::store::PinOwner;

const ITEMS_AT_ONCE: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Seeder {
    cache: Arc<Cache>,
    caller: Caller,
    reporter: Reporter,
    /// Empty is all.
    platforms: Vec<Platform>,
    owner: PinOwner,
    progress: progress::Progress,
}

impl Seeder {
    pub(crate) fn new(cache: Arc<Cache>, caller: Caller, reporter: Reporter, platforms: Vec<Platform>) -> Self {
        Self { cache, caller, reporter, platforms, owner: PinOwner::Operator, progress: progress::Progress::default() }
    }

    /// Goes on past a failure, and lists the failures at the end.
    pub(crate) async fn seed(&self, specs: &[SeedSpec]) -> Result<(), CommandError> {
        let mut failures = Vec::new();
        let work = async {
            let mut references = Vec::new();
            for spec in specs {
                match resolve::resolve(&self.cache, spec, &self.caller).await {
                    Ok(resolved) => references.extend(resolved),
                    Err(cause) => failures.push(format!("{spec}: {cause}")),
                }
            }
            failures.extend(settle_tags(&mut references));
            let seeding = stream::iter(references).map(|name| async move { (self.seed_one(&name).await, name) });
            let (mut seeding, mut seeded) = (seeding.buffer_unordered(ITEMS_AT_ONCE), Vec::new());
            while let Some((outcome, name)) = seeding.next().await {
                match outcome {
                    Ok(()) => seeded.push(name),
                    Err(cause @ CommandError::Cache(CacheError::Fetch(FetchError::Refused { .. }))) => {
                        failures.push(format!("{name}: {cause}; check each part of the name"));
                    }
                    Err(cause) => failures.push(format!("{name}: {cause}")),
                }
            }
            self.seed_companions(&seeded).await;
            self.warn_of_missing_views();
        };
        let show_progress = async {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                for event in self.progress.events(&self.cache) {
                    self.reporter.send(event);
                }
            }
        };
        tokio::select! {
            () = work => {}
            () = show_progress => {}
        }
        summary("could not be seeded", &failures)
    }

    /// What the store lacks of it. A tag that answers with another digest than the one asked for is lacking too.
    ///
    /// Without `--platform`, it needs them all, or with `as_brought` those that it was seeded or imported for.
    async fn missing(&self, Reference { key, tag }: &Reference, as_brought: bool) -> Vec<Part> {
        let store = &self.cache.store;
        let platforms = Some(&self.platforms[..]).filter(|given| !(given.is_empty() && as_brought));
        let mut missing =
            survey(store, key, platforms).await.map_or_else(|_| vec![key.clone().into()], |found| found.1);
        missing
            .extend(tag.clone().filter(|tag| store.get(tag).map(|entry| entry.digest) != key.digest()).map(Part::from));
        missing
    }

    async fn seed_one(&self, reference: &Reference) -> Result<(), CommandError> {
        let was_complete = self.missing(reference, false).await.is_empty();
        let digest = || self.cache.store.get(reference.root()).map(|entry| entry.digest);
        let before = digest();
        let size = ByteSize(self.pull_and_pin(reference, &self.caller).await?);
        let moved = before.zip(digest()).filter(|(from, to)| from != to);
        let verb = if was_complete && moved.is_none() { "present" } else { "seeded" };
        self.reporter.result(format_args!("{verb} {reference} ({size})"));
        moved.inspect(|(from, to)| self.reporter.moved(reference.root(), *from, *to));
        Ok(())
    }

    /// Schematics' bodies and versions' lists: tools ask for them, but no machine needs them to boot.
    async fn seed_companions(&self, seeded: &[Reference]) {
        let caller = &self.caller.with_retries(Retries::None);
        let seeded: BTreeSet<&Key> = seeded.iter().map(Reference::root).collect();
        let wanted: BTreeSet<Key> =
            seeded.iter().flat_map(|key| companions(key)).filter(|key| !seeded.contains(key)).collect();
        let attempts = stream::iter(wanted).for_each_concurrent(ITEMS_AT_ONCE, |key| async move {
            match tokio::time::timeout(Duration::from_secs(30), self.pull_and_pin(&key.clone().into(), caller)).await {
                Ok(Ok(_)) => {}
                Ok(Err(cause)) => self.reporter.warn(format_args!("going on without {key}: {cause}")),
                Err(_) => self.reporter.warn(format_args!("going on without {key}: no answer within 30s")),
            }
        });
        attempts.await;
    }
}

/// The names that `references` pin, with their companions.
pub(crate) fn pinned_names(references: &[Reference]) -> impl Iterator<Item = Key> {
    references.iter().flat_map(|reference| {
        companions(reference.root()).into_iter().chain([reference.root().clone(), reference.key.clone()])
    })
}

/// Drops repeats, and each bare tag that another entry gives a digest. Returns the tags that are given two digests.
fn settle_tags(references: &mut Vec<Reference>) -> Vec<String> {
    let mut digests = BTreeMap::<Key, BTreeSet<Key>>::new();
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
        Ok(())
    } else {
        refuse(format_args!("{} {what}:\n  {}", failures.len(), failures.join("\n  ")))
    }
}
