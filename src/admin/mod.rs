//! The store commands. They run in the process that has the store open: a server if there is one, else their own.

pub(crate) mod control;
mod extensions;
mod import_export;
mod names;
mod prune;
mod selection;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use extensions::Extensions;
pub(crate) use names::Listed;
pub(crate) use selection::Selection;

use crate::bundle::{ImportOptions, Inventory};
use crate::cache::{Cache, Caller, Overrides, blocking};
use crate::command::{CommandError, Reporter};
use crate::fetch::{Retries, Throttle};
use crate::memory;
use crate::model::{Digest, Key, Platform, Reference, clamp};
use crate::seed::{SeedSpec, Seeder};
use crate::upstream::{self, Upstreams};

/// A store that has outgrown the memory limit must still be listed and pruned.
const MOST_NAMES_CHARGED: usize = 48_000;

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    List(Selection),
    ListMissed,
    Inventory,
    Pin(Selection),
    Unpin(Selection),
    Remove {
        selection: Selection,
        dry_run: bool,
    },
    /// Without lists, it removes what is retired.
    Prune {
        listed: Option<Vec<SeedSpec>>,
        dry_run: bool,
    },
    Verify {
        deep: bool,
    },
    Seed(Seed),
    /// Reads the file.
    Add {
        name: Reference,
        options: ImportOptions,
    },
    /// Reads the file. `advice` goes with a message about damage.
    Import {
        options: ImportOptions,
        advice: Option<String>,
    },
    /// Writes the file. An empty selection means the whole store.
    Export {
        selection: Selection,
        platforms: Vec<Platform>,
        known: BTreeSet<Digest>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Seed {
    pub(crate) specs: Vec<SeedSpec>,
    pub(crate) platforms: Vec<Platform>,
    /// From the lists. Any other setting for the same registry comes first.
    pub(crate) listed_registries: Vec<upstream::RegistrySpec>,
    pub(crate) dry_run: bool,
    /// What the command was given, which goes on top of a server's own settings.
    pub(crate) upstream: upstream::Settings,
    pub(crate) give_up_after: Option<Duration>,
    pub(crate) tag_ttl: Option<Duration>,
    pub(crate) fill_connections: Option<usize>,
    pub(crate) max_upstream_rate: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Output {
    Nothing,
    Listed(Vec<Listed>),
    Missed { names: Vec<Key>, nameless: Vec<String> },
    Inventory(Inventory),
    Exported { digest: Digest, size: u64 },
}

pub(crate) async fn execute(
    cache: Arc<Cache>,
    command: Command,
    file: Option<File>,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    cache.wait_for_adoption().await;
    // Any command may go through every name. An import pays for the names that it brings.
    let name_cost = match command {
        Command::Seed(_) | Command::Add { .. } => 0,
        Command::Export { .. } => 448,
        _ => 256,
    };
    let _lease = memory::take(clamp(cache.store.usage().objects).min(MOST_NAMES_CHARGED) * name_cost).await?;
    let file = || file.ok_or_else(|| CommandError::Refused("the command came without its file".to_owned()));
    match command {
        Command::List(selection) => {
            let chosen: Option<HashSet<Key>> =
                if selection.is_empty() { None } else { Some(selection.filter(&cache).await?.into_iter().collect()) };
            let (extensions, roots) = blocking(move || {
                let roots = cache.store.roots();
                (Extensions::default().renewed(&cache.store, &roots), roots)
            })
            .await?;
            let roots =
                roots.iter().filter(|root| chosen.as_ref().is_none_or(|chosen| chosen.contains(&root.entry.name)));
            Ok(Output::Listed(roots.map(|root| Listed::new(root, &extensions)).collect()))
        }
        Command::ListMissed => {
            Ok(Output::Missed { names: cache.store.missed(), nameless: cache.store.nameless_misses() })
        }
        Command::Inventory => {
            Ok(Output::Inventory(blocking(move || Inventory::take(&cache.verifier, &reporter)).await??))
        }
        Command::Pin(selection) => {
            let keys = sources(&cache, selection.require(&cache).await?);
            import_export::warn_of_missing_parts(&cache, &keys, &[], &reporter).await;
            blocking(move || names::set_pins(&cache, &keys, true, &reporter)).await?
        }
        Command::Unpin(selection) => {
            let keys = sources(&cache, selection.require(&cache).await?);
            blocking(move || names::set_pins(&cache, &keys, false, &reporter)).await?
        }
        Command::Remove { selection, dry_run } => {
            let keys = selection.require(&cache).await?;
            blocking(move || names::remove(&cache, &keys, dry_run, &reporter)).await?
        }
        Command::Prune { listed, dry_run } => prune::prune(cache, listed, dry_run, reporter).await,
        Command::Verify { deep } => blocking(move || names::verify(&cache, deep, &reporter)).await?,
        Command::Seed(seed) => run_seed(cache, seed, reporter).await,
        Command::Add { name, options } => {
            let name = cache.upstreams.settings().canonical_reference(name);
            import_export::add(cache, file()?, name, options, reporter).await
        }
        Command::Import { options, advice } => import_export::import(cache, file()?, options, advice, reporter).await,
        Command::Export { selection, platforms, known } => {
            let names = sources(&cache, selection.require(&cache).await?);
            import_export::export(cache, file()?, names, platforms, known, reporter).await
        }
    }
}

async fn run_seed(cache: Arc<Cache>, seed: Seed, reporter: Reporter) -> Result<Output, CommandError> {
    let (offline, own) = (seed.upstream.offline, cache.upstreams.settings());
    if own.offline && !offline && !seed.dry_run {
        reporter.warn("the server on this data directory is offline, so nothing can be fetched");
    }
    let mut overrides = Overrides {
        upstreams: None,
        retries: seed.give_up_after.map(Retries::For),
        tag_ttl: seed.tag_ttl,
        fill_connections: seed.fill_connections,
        throttle: seed.max_upstream_rate.map(|rate| Arc::new(Throttle::new(rate))),
    };
    let mut settings = own.overlaid(seed.upstream);
    settings.add_missing_registries(seed.listed_registries);
    if settings != *own {
        overrides.upstreams =
            Some(Arc::new(blocking(move || Upstreams::new(settings)).await?.map_err(CommandError::Refused)?));
    }
    let seeder = Seeder::new(cache, Caller::operator(overrides), reporter, seed.platforms);
    if seed.dry_run { seeder.dry_run(&seed.specs, offline).await } else { seeder.seed(&seed.specs).await }?;
    Ok(Output::Nothing)
}

fn sources(cache: &Cache, keys: Vec<Key>) -> Vec<Key> {
    keys.into_iter().map(|key| cache.source_of(key)).collect()
}

/// Fails naming those of `keys` that are not stored.
fn require_stored(cache: &Cache, keys: &[Key]) -> Result<(), CommandError> {
    let absent = keys.iter().filter(|key| cache.store.get(key).is_none());
    CommandError::unless_empty("not stored (`list` shows what is, and `seed` fetches more)", absent)
}
