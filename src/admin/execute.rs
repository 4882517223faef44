//! Running a command on an open store.

use std::fs::File;
use std::sync::Arc;

use super::export::{Wanted, export};
use super::request::{Command, Output, Seed};
use super::running::Running;
use super::turns::wait_for_turn;
use super::{import, listed, lock, names, prune};
use crate::bundle::Inventory;
use crate::cache::{Cache, Caller, Overrides};
use crate::command::{CommandError, Reporter, refuse};
use crate::fetch::{Retries, Throttle};
use crate::memory;
use crate::model::{Key, to_usize};
use crate::seed::Seeder;
use crate::upstream::Upstreams;

/// A store that has outgrown the memory limit must still be listed and pruned.
const MOST_NAMES_CHARGED: usize = 48_000;
/// The stack and buffers of a command that has a thread of its own.
const THREAD_COST: usize = 512 << 10;

pub(crate) async fn execute(
    cache: Arc<Cache>,
    command: Command,
    file: Option<File>,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    cache.wait_for_adoption().await;
    let turn = wait_for_turn(&command, file.as_ref()).await;
    // Any command may go through every name. An import pays for the names that it brings.
    let name_cost = match command {
        Command::Seed(_) | Command::Add { .. } => 0,
        Command::Export { .. } => 448,
        _ => 256,
    };
    let listing_cost = to_usize(cache.store().usage().objects).min(MOST_NAMES_CHARGED) * name_cost;
    let thread_cost = if turn.is_some() { THREAD_COST } else { 0 };
    let lease = memory::take(listing_cost + thread_cost).await?;
    let running = Arc::new(Running { hold: cache.store().hold(), cache, reporter, _lease: lease });
    // Boxed, so that a command is small while it waits.
    Box::pin(run(&running, command, file)).await
}

async fn run(running: &Arc<Running>, command: Command, file: Option<File>) -> Result<Output, CommandError> {
    let cache = &running.cache;
    let file = || file.ok_or_else(|| CommandError::Refused("the command came without its file".to_owned()));
    let sources = |keys: Vec<Key>| keys.into_iter().map(|key| cache.source_of(key)).collect::<Vec<_>>();
    match command {
        Command::List(selection) => return listed::list(running, &selection).await.map(Output::Listed),
        Command::Lock(selection) => return lock::lock(running, &selection).await.map(Output::Lock),
        Command::ListMissed => {
            return running.blocking(|running| Ok(Output::Missed(running.cache.store().misses()))).await;
        }
        Command::Inventory => {
            let inventory =
                running.on_own_thread(|running| Inventory::take(running.cache.verifier(), &running.reporter));
            return inventory.await.map(Output::Inventory);
        }
        Command::Export { selection, platforms, requires_platforms, known } => {
            let (named, others) = selection.named_and_others(cache).await?;
            selection.warn_of_unfinished_releases(cache, &running.reporter).await?;
            let wanted = Wanted { named: sources(named), others, platforms, requires_platforms };
            let file = file()?;
            let (digest, size) = running.on_own_thread(move |running| export(running, file, &wanted, &known)).await?;
            return Ok(Output::Exported { digest, size });
        }
        Command::Pin(selection) => {
            let keys = sources(selection.require(cache).await?);
            running.blocking(move |running| names::pin(running, &keys)).await?;
        }
        Command::Unpin(selection) => {
            let keys = sources(selection.require(cache).await?);
            running.blocking(move |running| names::unpin(running, &keys)).await?;
        }
        Command::Remove { selection, dry_run } => {
            let keys = selection.require(cache).await?;
            running.blocking(move |running| names::remove(running, &keys, dry_run)).await?;
        }
        Command::Prune { listed, dry_run } => prune::prune(running, listed, dry_run).await?,
        Command::Verify { deep } => running.on_own_thread(move |running| names::verify(running, deep)).await?,
        Command::Seed(seed) => run_seed(running, *seed).await?,
        Command::Add { name, options } => {
            let name = cache.upstreams().settings().canonical_reference(name);
            import::add(running, file()?, name, options).await?;
        }
        Command::Import { options, selection, advice } => {
            import::import(running, file()?, options, selection, advice).await?;
        }
    }
    Ok(Output::Nothing)
}

async fn run_seed(running: &Arc<Running>, seed: Seed) -> Result<(), CommandError> {
    let Running { cache, reporter, hold, .. } = &**running;
    let own = cache.upstreams().settings();
    let offline = seed.upstream.offline;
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
    let policy = seed.policy.map(|files| files.parse(settings.factory_names.clone())).transpose();
    let policy = policy.map_err(|cause| CommandError::Usage(cause.to_string()))?;
    if settings != *own {
        let upstreams = running.blocking(|_| Upstreams::new(settings).or_else(refuse)).await?;
        overrides.upstreams = Some(Arc::new(upstreams));
    }
    let caller = Caller::operator(overrides);
    let seeder = Seeder::new(Arc::clone(cache), caller, reporter.clone(), &seed.specs, seed.platforms, policy);
    if seed.dry_run { seeder.dry_run(&seed.specs, offline).await } else { seeder.seed(&seed.specs, hold).await }
}
