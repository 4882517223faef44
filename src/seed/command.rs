//! Seeding a list once: each of its names, and then what tools ask for beside them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::stream::{self, StreamExt};

use super::check::Judged;
use super::seeder::Seeder;
use super::source::SeedSource;
use super::spec::{SeedSpec, companions};
use crate::cache::{CacheError, blocking};
use crate::command::{CommandError, refuse};
use crate::fetch::{FetchError, Retries};
use crate::model::{Digest, Key, Reference};
use crate::store::Hold;

/// For each source.
const ITEMS_AT_ONCE: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const COMPANION_PATIENCE: Duration = Duration::from_secs(30);

impl Seeder {
    /// Goes on past a failure, and lists the failures at the end. `hold` keeps all that it has seeded.
    pub(crate) async fn seed(&self, specs: &[SeedSpec], hold: &Hold) -> Result<(), CommandError> {
        let show_progress = async {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                for event in self.progress.events(&self.cache) {
                    self.reporter.send(event);
                }
            }
        };
        let failures = tokio::select! {
            failures = self.seed_all(specs, hold) => failures,
            never = show_progress => never,
        };
        summary("could not be seeded", &failures)
    }

    /// So that neither the earlier names' fills nor a `prune` takes what a later name relies on.
    async fn hold_what_is_stored(&self, references: &[Reference]) -> Option<Hold> {
        let store = Arc::clone(self.cache.store());
        let names = references.iter().map(Reference::root).filter(|name| store.get(name).is_some());
        let names: Vec<Key> = names.cloned().collect();
        let hold_all = move || {
            let hold = store.hold();
            for name in &names {
                hold.add(name);
            }
            hold
        };
        blocking(hold_all).await.ok()
    }

    /// Returns a line for each failure.
    async fn seed_all(&self, specs: &[SeedSpec], hold: &Hold) -> Vec<String> {
        let mut failures = Vec::new();
        let mut references = Vec::new();
        for spec in specs {
            match self.resolve(spec).await {
                Ok(resolved) => references.extend(resolved),
                Err(cause) => failures.push(format!("{spec}: {cause}")),
            }
        }
        failures.extend(settle_digests(&mut references));
        let _stored = self.hold_what_is_stored(&references).await;
        self.progress.begin(&references);
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for reference in references {
            by_source.entry(SeedSource::of(&reference.key)).or_default().push(reference);
        }
        let seed = |name: Reference| async move { (self.seed_one(&name, hold).await, name) };
        let mut seeding = stream::SelectAll::new();
        for names in by_source.into_values() {
            seeding.push(stream::iter(names).map(seed).buffer_unordered(ITEMS_AT_ONCE));
        }
        let mut seeded = Vec::new();
        while let Some((outcome, name)) = seeding.next().await {
            match outcome {
                Ok(()) => seeded.push(name),
                Err(cause @ CommandError::Cache(CacheError::Fetch(FetchError::Refused { .. }))) => {
                    failures.push(format!("{name}: {cause}; check each part of the name"));
                }
                Err(cause) => failures.push(format!("{name}: {cause}")),
            }
        }
        self.seed_companions(&seeded, hold).await;
        self.warn_of_missing_views();
        failures
    }

    pub(super) async fn seed_one(&self, reference: &Reference, hold: &Hold) -> Result<(), CommandError> {
        let was_complete = self.lacks(reference, Judged::ForAll).await?.is_empty();
        let digest = || self.cache.store().get(reference.root()).map(|entry| entry.digest);
        let before = digest();
        let size = ByteSize(self.pull_and_pin(reference, &self.caller, hold).await?);
        let moved = before.zip(digest()).filter(|(from, to)| from != to);
        let verb = if was_complete && moved.is_none() { "present" } else { "seeded" };
        self.reporter.result(format_args!("{verb} {reference} ({size})"));
        if let Some((from, to)) = moved {
            self.reporter.moved(reference.root(), from, to);
        }
        Ok(())
    }

    /// Schematics' bodies and versions' lists: tools ask for them, but no machine needs them to boot.
    pub(super) async fn seed_companions(&self, seeded: &[Reference], hold: &Hold) {
        let caller = &self.caller.with_retries(Retries::None);
        let seeded: BTreeSet<&Key> = seeded.iter().map(Reference::root).collect();
        let wanted: BTreeSet<Key> =
            seeded.iter().flat_map(|key| companions(key)).filter(|key| !seeded.contains(key)).collect();
        let attempts = stream::iter(wanted).for_each_concurrent(ITEMS_AT_ONCE, |key| async move {
            match tokio::time::timeout(COMPANION_PATIENCE, self.pull_and_pin(&key.clone().into(), caller, hold)).await {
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

/// Drops repeats, and each bare name that another entry gives a digest. Returns the names that are given two digests.
fn settle_digests(references: &mut Vec<Reference>) -> Vec<String> {
    let mut digests = BTreeMap::<Key, BTreeSet<Digest>>::new();
    for reference in references.iter() {
        if let Some(digest) = reference.locked_digest() {
            digests.entry(reference.root().clone()).or_default().insert(digest);
        }
    }
    let mut seen = HashSet::new();
    references.retain(|reference| {
        let is_locked = reference.locked_digest().is_some();
        let wanted = digests.get(reference.root()).is_none_or(|given| given.len() == 1 && is_locked);
        wanted && seen.insert(reference.clone())
    });
    digests.retain(|_, given| given.len() > 1);
    digests.into_keys().map(|name| format!("{name}: it is given more than one digest; keep one")).collect()
}

pub(super) fn summary(what: &str, failures: &[String]) -> Result<(), CommandError> {
    if failures.is_empty() {
        Ok(())
    } else {
        refuse(format_args!("{} {what}:\n  {}", failures.len(), failures.join("\n  ")))
    }
}
