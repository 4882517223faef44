//! Wiring: opening the store, running a server or one command on it, and shutting down.

mod access;
mod signals;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::admin::{self, Command, Output, control};
use crate::bundle::Trust;
use crate::cache::{Cache, on_own_thread, wait_for_own_threads};
use crate::command::{Event, Reporter};
use crate::config::{Core, Serve};
use crate::failure::Failure;
use crate::server::{DEFAULT_CONNECTIONS, Listeners, Secrets, Server, Workers};
use crate::store::{Layout, Store};
use crate::telemetry::{Sink, Telemetry};
use crate::upstream::Upstreams;
use crate::{maintenance, memory, seed, sys};
use access::{Access, Succession};
use signals::Signals;

/// Each thread has a stack and a share of the allocator, and sending files needs few.
const MOST_CORES: usize = 8;

/// Returns after a signal, once transfers have finished.
pub(crate) fn serve(settings: Serve, access_log: Sink) -> Result<(), Failure> {
    let Serve { core, server, log_format, scrub_interval, wait_for_lock, seeds, platforms, policy } = settings;
    // Whoever allows more connections than the default means them to fit.
    let assumed = memory::DEFAULT_LIMIT.saturating_mul(server.max_connections.div_ceil(DEFAULT_CONNECTIONS) as u64);
    let runtime = runtime(&core, assumed)?;
    let entered = runtime.enter();
    let upstreams = Upstreams::new(core.upstream).map_err(Failure::usage)?;
    let secrets = Secrets::load(&server).map_err(Failure::usage)?;
    Trust::check_keys(&core.cache.bundle_keys).map_err(Failure::usage)?;

    let layout = Layout::at(&core.data_dir)?;
    // A container's first process ignores a signal that it does not handle, so listen before any wait.
    let mut signals = Signals::listen().map_err(cannot_start)?;
    let succeed = async {
        let mut succession = Succession::new(&layout, wait_for_lock);
        let sole_server = succession.become_the_server().await?;
        let listeners = Listeners::bind(&server).map_err(Failure::failed)?;
        Ok::<_, Failure>((sole_server, listeners, succession.lock_the_store().await?))
    };
    let taken_over = runtime.block_on(async {
        tokio::select! {
            taken_over = succeed => Some(taken_over),
            _ = signals.next() => None,
        }
    });
    let Some((_sole_server, listeners, lock)) = taken_over.transpose()? else { return Ok(()) };
    let store = Store::open(&layout, lock, core.max_size)?;
    let telemetry = Telemetry::new(Some((log_format, access_log)));
    let cache = Cache::new(runtime.handle().clone(), core.cache, store, upstreams, telemetry);

    match control::bind(&layout) {
        Ok(listener) => drop(runtime.spawn(control::serve(listener, Arc::clone(&cache)))),
        Err(error) => {
            tracing::warn!("store commands will wait for this server to stop: cannot make its socket: {error}");
        }
    }
    maintenance::start(&cache, scrub_interval);
    let pending = seed::reconcile(&cache, seeds, platforms.into_iter().collect(), policy);
    tracing::info!("data directory {}, quota {}", core.data_dir.display(), bytesize::ByteSize(cache.store().limit()));
    let workers = Workers::start(cores()).map_err(cannot_start)?;
    let server =
        Server::start(server, secrets, listeners, workers, Arc::clone(&cache), pending).map_err(cannot_start)?;
    drop(entered);

    runtime.block_on(async {
        signals.next().await;
        tracing::info!("letting transfers finish");
        // A second signal means now.
        tokio::select! { () = server.drain() => {}, _ = signals.next() => {} }
        server.stop().await;
    });
    let _ = std::fs::remove_file(layout.socket());
    shut_down(&cache, runtime);
    Ok(())
}

/// Runs a store command through the directory's server, or here if there is none.
pub(crate) fn run(
    core: Core,
    command: Command,
    file: Option<File>,
    mut show: impl FnMut(Event),
) -> Result<Output, Failure> {
    let runtime = runtime(&core, u64::MAX)?;
    let upstreams = Upstreams::new(core.upstream).map_err(Failure::usage)?;
    let layout = Layout::at(&core.data_dir)?;
    let access = runtime.block_on(access::gain(&layout))?;
    // In the server's own container there is no other store to mistake for it.
    let is_own_container = matches!(&access, Access::Remote(server) if server.is_first_process());
    if command.changes_or_checks_the_store() && !is_own_container {
        tracing::info!("data directory {}", core.data_dir.display());
    }
    let lock = match access {
        Access::Remote(server) => return server.run(&command, file, show),
        Access::Direct(lock) => lock,
    };
    let store = Store::open(&layout, lock, core.max_size)?;
    let cache = Cache::new(runtime.handle().clone(), core.cache, store, upstreams, Telemetry::new(None));
    let is_seed = matches!(&command, Command::Seed(seed) if !seed.dry_run);
    let replicator = maintenance::Replicator::new(&cache).filter(|_| is_seed);

    let (reporter, mut events) = Reporter::new();
    let work = async {
        let adopting = Arc::clone(&cache);
        let _ = on_own_thread(move || maintenance::adopt_untracked(&adopting)).await;
        let outcome = admin::execute(Arc::clone(&cache), command, file, reporter.clone()).await;
        if let Some(mut replicator) = replicator
            && let Err(cause) = replicator.sync_all().await
        {
            reporter.warn(format_args!("cannot write to the shared store: {cause}"));
        }
        outcome.map_err(Failure::from)
    };
    // A seed stops in order, so that its fills note what they have.
    let interruption = async {
        match is_seed.then(Signals::listen) {
            Some(Ok(mut signals)) => signals.next().await,
            _ => std::future::pending().await,
        }
    };
    let show_events = async {
        while let Some(event) = events.recv().await {
            show(event);
        }
    };
    let mut interrupted = None;
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = work => outcome,
            signal = interruption => {
                interrupted = Some(signal);
                Err(Failure::failed("interrupted"))
            }
            () = show_events => Err(Failure::failed("the command was lost")),
        }
    });
    while let Ok(event) = events.try_recv() {
        show(event);
    }
    shut_down(&cache, runtime);
    if let Some(signal) = interrupted {
        sys::die_of(signal.as_raw_value());
    }
    outcome
}

fn shut_down(cache: &Cache, runtime: Runtime) {
    const PATIENCE: Duration = Duration::from_secs(1);
    maintenance::shut_down(cache);
    runtime.shutdown_timeout(PATIENCE);
    wait_for_own_threads(PATIENCE);
}

/// `assumed_memory` is the limit where nothing gives one.
fn runtime(core: &Core, assumed_memory: u64) -> Result<Runtime, Failure> {
    memory::set_limit(core.max_memory.or_else(memory::container_limit).unwrap_or(assumed_memory));
    sys::bound_allocator();
    sys::raise_descriptor_limit();
    // Each fill may need a thread to resolve a name or to commit.
    let blocking_threads = core.cache.max_fills.min(1 << 16) * 2 + 64;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores()).max_blocking_threads(blocking_threads).enable_all().build().map_err(cannot_start)
}

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::failed(format_args!("cannot start: {error}; check the limits on threads and open files"))
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CORES)
}
