//! One client's crowd of layers, beside other work that wants a turn or a share of the rate.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::content::{disk, disk_xz, kernel, noise, unzstd};
use crate::support::{Answer, DISK, Gate, KIB, MIB, Registry, Site, eventually, numbered, soon};

/// More than run and queue together.
const CROWD: usize = 1_100;

/// A shell's usual limit is 1,024.
fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[test]
fn one_clients_queue_of_layers_gets_nothing_else_refused() {
    allow_many_sockets();
    let (site, crowded, other, gate) = (Site::new(), Registry::new("crowded"), Registry::new("other"), Gate::new());
    let cache = site.serve(&["--registry", &crowded.setting, "--registry", &other.setting, "--stall-timeout", "1h"]);
    site.warm(&cache, DISK, &disk_xz(1));
    let held = Answer::status(404).after(&gate);
    let _crowd: Vec<_> = (0..CROWD).map(|number| cache.start(&crowded.endless_layer(number, &held))).collect();
    eventually("the queue to fill", || cache.status_of("waiting").len() > 1_024);

    assert!(unzstd(&cache.get_soon(&format!("/zstd{DISK}")).assert_status(200).body) == disk(1));
    cache.get_soon(&format!("{DISK}.sha512")).assert_status(200);
    for host in [1, 2] {
        let get = |path: &str| cache.request("GET", path).sent_from(host).start().finish_soon();
        let (path, file) = (numbered(host.into()), kernel(host.into()));
        site.factory.offer(&path, &file);
        get(&path).assert_whole(&file);
        let (path, manifest) = crowded.offer_manifest(&format!("v{host}"));
        get(&path).assert_whole(manifest);
        let layer = noise(host.into(), KIB);
        get(&other.offer_layer(&layer)).assert_whole(&layer);
    }

    let layer = noise(3, KIB);
    let queued = cache.request("GET", &crowded.offer_layer(&layer)).sent_from(3).start();
    soon("another client's layer to get a place", || {
        let is_waiting = cache.status_of("waiting").iter().any(|request| request["client"] == "127.0.0.3");
        is_waiting || site.blob(&layer).exists()
    });
    gate.open();
    queued.finish_soon().assert_whole(&layer);
}

#[test]
fn a_small_layer_gets_its_share_of_the_rate_at_once() {
    const RATE: usize = 2 * MIB;
    let (site, registry) = (Site::new(), Registry::new("busy"));
    let cache = site.serve(&["--registry", &registry.setting, "--max-upstream-rate", &RATE.to_string()]);
    let long = Answer::ok(noise(1, 3 * MIB));
    let _fills: Vec<_> = (0..30).map(|number| cache.start(&registry.endless_layer(number, &long))).collect();
    let moved = || cache.metric("upstream_bytes_total", &[]);
    // A connection's reads start small, and have grown by then.
    eventually("the fills to be under way", || registry.origin.seen().len() >= 30 && moved() > 5 * RATE);

    let small = noise(2, 1_000);
    let path = registry.offer_layer(&small);
    let before = moved();
    cache.get_soon(&path).assert_whole(&small);
    let meanwhile = moved() - before;
    assert!(meanwhile < RATE * 3 / 2, "the other fills moved {meanwhile} bytes meanwhile");
}
