//! The store commands. They run in the process that has the store open: a server if there is one, else their own.

mod carry;
pub(crate) mod control;
mod names;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use names::Listed;

use crate::bundle::ImportOptions;
use crate::cache::{Cache, Caller, blocking};
use crate::events::Reporter;
use crate::model::{Digest, Key, Reference};
use crate::seed::{Seeder, Wish};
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
    pub(crate) wishes: Vec<Wish>,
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
) -> Result<Output, String> {
    cache.adoption().await;
    let file = || file.ok_or("the command came without its file");
    match command {
        Command::List => {
            off_thread(move || Ok(Output::Listed(cache.store().roots().iter().map(Listed::from).collect()))).await
        }
        Command::ListMissed => Ok(Output::Missed(cache.store().missed())),
        Command::Pin(keys) => names::pin(Arc::clone(&cache), sources(&cache, keys), reporter).await,
        Command::Unpin(keys) => {
            off_thread(move || names::set_pins(&cache, &sources(&cache, keys), false, &reporter)).await
        }
        Command::Remove(keys) => {
            off_thread(move || names::remove(&cache, &stored_names(&cache, keys), &reporter)).await
        }
        Command::Verify { deep } => off_thread(move || names::verify(&cache, deep, &reporter)).await,
        Command::Seed(seed) => run_seed(cache, seed, reporter).await,
        Command::Add { name, options } => carry::add(cache, file()?, name, options, reporter).await,
        Command::Import(options) => carry::import(cache, file()?, options, reporter).await,
        Command::Export { names, known } => {
            carry::export(Arc::clone(&cache), file()?, sources(&cache, names), known, reporter).await
        }
    }
}

async fn run_seed(cache: Arc<Cache>, seed: Seed, reporter: Reporter) -> Result<Output, String> {
    let offline = seed.upstream.offline;
    let own = cache.upstreams().settings();
    if own.offline && !offline && !seed.dry_run {
        reporter.warn("the server on this data directory is offline, so nothing can be fetched");
    }
    let settings = own.overlaid(seed.upstream);
    let upstreams =
        if settings == *own { None } else { Some(Arc::new(off_thread(move || Upstreams::new(settings)).await?)) };
    let seeder = Seeder::new(
        cache,
        Caller { give_up_after: seed.give_up_after, tag_ttl: seed.tag_ttl, ..Caller::command(upstreams) },
        reporter,
    );
    if seed.dry_run { seeder.dry_run(&seed.wishes, offline).await } else { seeder.seed(&seed.wishes).await }?;
    Ok(Output::Nothing)
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    blocking(work).await.map_err(|error| error.to_string())?
}

/// A plain disk that is not stored itself is a view, and stands for its source.
fn sources(cache: &Cache, references: Vec<Reference>) -> Vec<Key> {
    let source = |key: &Key| key.disk_source().filter(|_| cache.store().get(key).is_none());
    stored_names(cache, references).into_iter().map(|key| source(&key).unwrap_or(key)).collect()
}

/// `NAME:TAG@DIGEST` names the manifest, and also the tag if that has this digest.
fn stored_names(cache: &Cache, references: Vec<Reference>) -> Vec<Key> {
    let names = references.into_iter().flat_map(|Reference { key, tag }| {
        let tag = tag.filter(|tag| cache.store().get(tag).map(|entry| entry.digest) == key.digest());
        tag.into_iter().chain([key])
    });
    names.collect()
}

/// Fails naming those of `keys` that are not stored.
fn require_stored(cache: &Cache, keys: &[Key]) -> Result<(), String> {
    let absent: Vec<String> = keys.iter().filter(|key| cache.store().get(key).is_none()).map(Key::to_string).collect();
    if absent.is_empty() {
        return Ok(());
    }
    Err(format!("not stored (`list` shows what is, and `seed` fetches more):\n  {}", absent.join("\n  ")))
}
