//! One cache of a schedule: its data directory, the server on it, and what must hold once all is quiet.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::Tally;
use super::sources::{MAX_FILLS, Sources};
use crate::support::{KERNEL, KIB, Running, Server, Site, eventually};

/// Unlike an asset, it has no link under `image/` from which adoption could bring it back.
const SIGNING_KEY: (&str, &str) = ("/oci/cosign/signing-key.pub", "-----BEGIN PUBLIC KEY-----");

pub(super) struct Node {
    pub(super) site: Site,
    quota: usize,
    flags: Vec<String>,
    server: RwLock<Server>,
    /// Held while a command runs, which opens the data directory itself if it finds no server.
    command_turn: Mutex<()>,
    idle_sockets: AtomicUsize,
}

impl Node {
    pub(super) fn start(sources: &Sources, quota: usize, more_flags: impl IntoIterator<Item = String>) -> Self {
        let site = Site::new();
        site.run(&["add", &site.write("pinned", &sources.pinned().builds[0]), "--as", KERNEL]).succeeds();
        site.run(&["add", &site.write("key", SIGNING_KEY.1), "--as", SIGNING_KEY.0]).succeeds();
        let mut flags = vec![
            format!("--max-size {quota} --max-fills {MAX_FILLS}"),
            "--stall-timeout 300ms --build-timeout 1s --give-up-after 1s".to_owned(),
            format!("--registry {} --registry {}", sources.troubled.setting, sources.healthy.setting),
            format!("--upstream {}", sources.factory.url),
        ];
        flags.extend(more_flags);
        let server = serve(&site, &flags);
        let idle_sockets = AtomicUsize::new(server.open_sockets());
        Self { site, quota, flags, server: RwLock::new(server), command_turn: Mutex::new(()), idle_sockets }
    }

    /// Waits out a restart, and holds off the next one. Keep it only to dial.
    pub(super) fn server(&self) -> RwLockReadGuard<'_, Server> {
        self.server.read()
    }

    /// Starts a command while the server is up. The server may be killed before `watch` returns.
    pub(super) fn with_command<T>(&self, args: &[&str], watch: impl FnOnce(Running) -> T) -> T {
        let server = self.server();
        let _turn = self.command_turn.lock();
        let command = self.site.program(args).args(&["--max-size", &self.quota.to_string()]).spawn();
        drop(server);
        watch(command)
    }

    /// Whether a fill has saved bytes, other than the few of a stuck layer.
    pub(super) fn has_kept_much(&self) -> bool {
        let data_size = |state: &std::path::PathBuf| fs::metadata(state.with_extension("data")).map(|data| data.len());
        self.site.kept("state").iter().flat_map(data_size).any(|size| size > 4 * KIB as u64)
    }

    /// `kill -9`, damage on disk, and a new server.
    pub(super) fn crash(&self, rng: &mut Rng, tally: &Tally) {
        // Held throughout, so that no client dials the dead server's port, which another process may take.
        let mut server = self.server.write();
        server.process.kill();
        let _no_command = self.command_turn.lock();
        if rng.bool() {
            self.site.damage_journal("names.log", rng);
        }
        tally.kills_with_kept_bytes.fetch_add(usize::from(self.has_kept_much()), SeqCst);
        self.site.damage_kept(rng);
        *server = serve(&self.site, &self.flags);
        self.idle_sockets.store(server.open_sockets(), SeqCst);
        tally.kills.fetch_add(1, SeqCst);
    }

    /// For when every object has been stored since its last failed fill, which has used up what that one kept.
    pub(super) fn assert_at_rest(&self) {
        self.assert_store_is_sound();
        let (site, cache) = (&self.site, self.server());
        eventually("partial/ to be empty", || site.files("partial").is_empty());
        assert_eq!(cache.metric("store_partial_bytes", &[]), 0);
        eventually("descriptors to be released", || {
            cache.open_sockets() <= self.idle_sockets.load(SeqCst) && !cache.holds_a_deleted_file()
        });
    }

    /// Waits for the fills to end first.
    pub(super) fn assert_store_is_sound(&self) {
        let (site, cache) = (&self.site, self.server());
        cache.await_metric("fills_in_flight", &[], 0);
        site.await_empty_staging();
        site.run(&["verify", "--deep"]).succeeds();

        let entries = site.entries();
        assert!(entries[KERNEL]["pinned"] == true && entries[SIGNING_KEY.0]["pinned"] == true);
        let digests: BTreeSet<_> = entries.values().map(|entry| entry["digest"].as_str().unwrap()).collect();
        assert_eq!(site.files("blobs").len(), digests.len());
        assert_eq!(site.files("image").len(), entries.keys().filter(|name| name.starts_with("/image/")).count());
        assert!(cache.metric("store_bytes", &[]) <= self.quota);
        assert_eq!(cache.metric("damaged_total", &[]), 0);
    }
}

fn serve(site: &Site, flags: &[String]) -> Server {
    site.serve(&flags.iter().flat_map(|words| words.split(' ')).collect::<Vec<_>>())
}
