//! The store commands. They run in the process that has the store open: a server if there is one, else their own.

pub(crate) mod control;
mod import_export;
mod names;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use names::Listed;

use crate::bundle::ImportOptions;
use crate::cache::{Cache, Caller, Overrides, blocking};
use crate::command::{CommandError, Reporter};
use crate::fetch::Retries;
use crate::model::{Digest, Key, Reference};
use crate::seed::{SeedSpec, Seeder};
use crate::upstream::{self, Upstreams};

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    List,
    ListMissed,
    Pin(Vec<Reference>),
    Unpin(Vec<Reference>),
    Remove(Vec<Reference>),
    Verify {
        deep: bool,
    },
    Seed(Seed),
    /// Reads the file.
    Add {
        name: Key,
        options: ImportOptions,
    },
    /// Reads the file.
    Import(ImportOptions),
    /// Writes the file. No names means the whole store.
    Export {
        names: Vec<Reference>,
        known: BTreeSet<Digest>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Seed {
    pub(crate) specs: Vec<SeedSpec>,
    pub(crate) dry_run: bool,
    /// What the command was given, which goes on top of a server's own settings.
    pub(crate) upstream: upstream::Settings,
    pub(crate) give_up_after: Option<Duration>,
    pub(crate) tag_ttl: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Output {
    Nothing,
    Listed(Vec<Listed>),
    Missed(Vec<Key>),
    Exported { digest: Digest, size: u64 },
}

pub(crate) async fn execute(
    cache: Arc<Cache>,
    command: Command,
    file: Option<File>,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    cache.wait_for_adoption().await;
    let file = || file.ok_or_else(|| CommandError::Refused("the command came without its file".to_owned()));
    match command {
        Command::List => {
            Ok(Output::Listed(blocking(move || cache.store.roots().iter().map(Listed::from).collect()).await?))
        }
        Command::ListMissed => Ok(Output::Missed(cache.store.missed())),
        Command::Pin(names) => {
            let keys = sources(&cache, names);
            import_export::warn_of_missing_parts(&cache, &keys, &reporter).await;
            blocking(move || names::set_pins(&cache, &keys, true, &reporter)).await?
        }
        Command::Unpin(names) => {
            blocking(move || names::set_pins(&cache, &sources(&cache, names), false, &reporter)).await?
        }
        Command::Remove(names) => {
            blocking(move || names::remove(&cache, &stored_names(&cache, names), &reporter)).await?
        }
        Command::Verify { deep } => blocking(move || names::verify(&cache, deep, &reporter)).await?,
        Command::Seed(seed) => run_seed(cache, seed, reporter).await,
        Command::Add { name, options } => import_export::add(cache, file()?, name, options, reporter).await,
        Command::Import(options) => import_export::import(cache, file()?, options, reporter).await,
        Command::Export { names, known } => {
            import_export::export(Arc::clone(&cache), file()?, sources(&cache, names), known, reporter).await
        }
    }
}

async fn run_seed(cache: Arc<Cache>, seed: Seed, reporter: Reporter) -> Result<Output, CommandError> {
    let (offline, own) = (seed.upstream.offline, cache.upstreams.settings());
    if own.offline && !offline && !seed.dry_run {
        reporter.warn("the server on this data directory is offline, so nothing can be fetched");
    }
    let mut overrides =
        Overrides { upstreams: None, retries: seed.give_up_after.map(Retries::For), tag_ttl: seed.tag_ttl };
    let settings = own.overlaid(seed.upstream);
    if settings != *own {
        overrides.upstreams =
            Some(Arc::new(blocking(move || Upstreams::new(settings)).await?.map_err(CommandError::Refused)?));
    }
    let seeder = Seeder::new(cache, Caller::operator(overrides), reporter);
    if seed.dry_run { seeder.dry_run(&seed.specs, offline).await } else { seeder.seed(&seed.specs).await }?;
    Ok(Output::Nothing)
}

/// A plain disk that is not stored itself is a view, and stands for its source.
fn sources(cache: &Cache, references: Vec<Reference>) -> Vec<Key> {
    let source = |key: &Key| key.disk_source().filter(|_| cache.store.get(key).is_none());
    stored_names(cache, references).into_iter().map(|key| source(&key).unwrap_or(key)).collect()
}

/// `NAME:TAG@DIGEST` names the manifest, and also the tag if that has this digest.
fn stored_names(cache: &Cache, references: Vec<Reference>) -> Vec<Key> {
    let names = references.into_iter().flat_map(|Reference { key, tag }| {
        let tag = tag.filter(|tag| cache.store.get(tag).map(|entry| entry.digest) == key.digest());
        tag.into_iter().chain([key])
    });
    names.collect()
}

/// Fails naming those of `keys` that are not stored.
fn require_stored(cache: &Cache, keys: &[Key]) -> Result<(), CommandError> {
    let absent = keys.iter().filter(|key| cache.store.get(key).is_none());
    CommandError::unless_empty("not stored (`list` shows what is, and `seed` fetches more)", absent)
}
