//! Peers under a crowd, in an outage of upstream, and when one of them dies, stalls or lies.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use crate::support::content::{digest, disk_xz, kernel};
use crate::support::mirror::small_image;
use crate::support::{
    Answer, DISK, Download, GUEST_AGENT, Gate, INSTALLER, KERNEL, KIB, MIB, Origin, Peers, SCHEMATIC, Server, Site,
    Trio, eventually, numbered, side_by_side, soon,
};

/// From now on, each request gets a new build.
fn rebuild_each_time(factory: &Origin, mut earlier: Vec<Answer>) {
    let mut build = 1;
    factory.route(KERNEL, move |_| {
        build += 1;
        earlier.pop().unwrap_or_else(|| Answer::ok(kernel(build)).delayed(Duration::from_secs(3)))
    });
}

fn builds_at(caches: &[Server]) -> BTreeSet<String> {
    caches.iter().map(|cache| digest(&cache.get(KERNEL).assert_status(200).body)).collect()
}

/// A peer that says that it has everything, and sends `answer` for it.
fn claiming(answer: Answer) -> Origin {
    let peer = Origin::new();
    let has_it = Answer::json(&json!({"is_you": false, "holding": "stored", "would_fetch": true}));
    peer.intercept(move |seen| {
        Some(if matches!(seen.path(), "/peers/lookup" | "/healthz") { has_it.clone() } else { answer.clone() })
    });
    peer
}

#[test]
fn peers_whose_turns_are_all_taken_do_not_wait_for_each_other() {
    let (factory, body) = (Origin::new(), kernel(1));
    factory.answer_everything(Answer::ok(&body[..64 * KIB]).delayed(Duration::from_millis(100)));
    let trio = Trio::behind(&factory, &["--max-fills", "2"]);
    let downloads: Vec<Download> = (0..36).map(|patch| trio.caches[patch % 3].start(&numbered(patch))).collect();
    for download in downloads {
        download.finish().assert_whole(&body[..64 * KIB]);
    }
}

#[test]
fn a_brief_failure_of_the_factory_still_gives_one_build() {
    let factory = Origin::new();
    rebuild_each_time(&factory, vec![Answer::status(503).delayed(Duration::from_millis(300))]);
    let trio = Trio::behind(&factory, &[]);
    let _first = trio.caches.iter().map(|cache| cache.start(KERNEL)).collect::<Vec<_>>();
    assert_eq!(builds_at(&trio.caches).len(), 1);
}

#[test]
fn after_an_outage_the_fetcher_follows_a_peer_that_got_through_first() {
    let (peers, sites, gate) = (Peers::new(2), [Site::new(), Site::new()], Gate::new());
    sites[0].factory.on(KERNEL, Answer::status(503));
    sites[1].factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let fetcher = peers.serve(0, &sites[0], &[]);
    let first = fetcher.start(KERNEL);
    eventually("the failure", || sites[0].factory.fetches(KERNEL) > 0);
    drop(first);
    // It joins for a peer, which keeps the fetcher from asking any peer to fetch.
    fetcher.get_with(KERNEL, &[("x-talos-image-cache-peer", "1")]).assert_status(502);
    let other = peers.serve(1, &sites[1], &[]);
    let download = other.start(KERNEL);
    eventually("the fetcher to follow", || fetcher.metric("peer_bytes_total", &[]) > 0);
    gate.open();
    download.finish().assert_whole(kernel(1));
    fetcher.await_whole(KERNEL, &kernel(1));
}

#[test]
fn losing_the_fetcher_in_mid_fill_joins_no_two_builds() {
    let cases = [
        ("killed, same build", (false, 1)),
        ("killed, new build", (false, 2)),
        ("frozen, same build", (true, 1)),
        ("frozen, new build", (true, 2)),
    ];
    side_by_side(cases, |(is_frozen, next_build)| {
        let (factory, first, next) = (Origin::new(), kernel(1), kernel(next_build));
        factory.script(KERNEL, [Answer::ok(&first).stalled_at(MIB / 2), Answer::ok(&next)]);
        let mut trio = Trio::behind(&factory, &[]);
        let mut downloads = trio.stream(&first);
        let fetcher = trio.caches.iter().position(|cache| cache.metric("peer_bytes_total", &[]) == 0).unwrap();
        let (mut lost, _its_client) = (trio.caches.remove(fetcher), downloads.remove(fetcher));
        if is_frozen {
            lost.process.freeze();
        } else {
            lost.process.kill();
        }
        for (cache, download) in trio.caches.iter().zip(downloads) {
            let reply = download.finish_soon();
            assert!(first.starts_with(&reply.body), "bytes of two builds: {reply:?}");
            assert_eq!(reply.complete, first == next, "{reply:?}");
            cache.await_whole(KERNEL, &next);
        }
    });
}

#[test]
fn the_survivors_of_a_fetcher_settle_on_one_build() {
    let factory = Origin::new();
    rebuild_each_time(&factory, vec![Answer::ok(kernel(1)).stalled_at(MIB / 2)]);
    let mut trio = Trio::behind(&factory, &[]);
    let downloads = trio.stream(&kernel(1));
    let fetcher = trio.caches.iter().position(|cache| cache.metric("peer_bytes_total", &[]) == 0).unwrap();
    trio.caches.remove(fetcher).process.kill();
    for download in downloads {
        download.finish().assert_failed();
    }
    assert_eq!(builds_at(&trio.caches).len(), 1);
}

#[test]
fn a_peer_that_stalls_on_what_it_has_gives_way() {
    let (site, peer) = (Site::offering(KERNEL, kernel(1)), claiming(Answer::ok(kernel(1)).stalled_at(64 * KIB)));
    site.serve(&["--peers", &peer.url, "--stall-timeout", "1h"]).get_soon(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_peers_truncated_disk_is_replaced_by_upstreams() {
    let disk = disk_xz(1);
    let (site, peer) = (Site::offering(DISK, &disk), claiming(Answer::ok(&disk[..disk.len() - 100])));
    let cache = site.serve(&["--peers", &peer.url]);
    cache.get(DISK).assert_whole_or_failed(&disk);
    cache.get_soon(DISK).assert_whole(&disk);
}

#[test]
fn a_new_cache_resolves_a_schematic_file_and_an_installer_at_its_predecessor() {
    let silence = Answer::status(503).after(&Gate::new());
    side_by_side([("failing", Answer::status(503)), ("silent", silence)], |outage| {
        let (old, new) = (Site::new(), Site::new());
        let id = old.factory.accept_schematic(GUEST_AGENT);
        old.factory.publish(&INSTALLER.replace(SCHEMATIC, &id), "v1.13.6", &small_image(1));
        for list in ["extensions", "overlays"] {
            old.factory.on(&format!("/version/v1.13.6/{list}/official"), Answer::json(&json!([])));
        }
        old.write("agent.yaml", GUEST_AGENT);
        let file = old.write("site.yaml", "seed: [{schematic: agent.yaml, versions: v1.13.6, installers: installer}]");
        let predecessor = old.serve(&["--config", &file]);
        predecessor.await_ready();
        new.factory.answer_everything(outage);
        new.serve(&["--config", &file, "--peers", &predecessor.url()]).await_ready();
    });
}

#[test]
fn a_new_offline_cache_finds_the_releases_of_a_range_at_its_predecessor() {
    let (old, new) = (Site::new(), Site::new());
    old.seed(KERNEL, &kernel(1));
    let predecessor = old.serve(&["--offline"]);
    let file =
        new.write("site.yaml", format!("seed: [{{schematic: {SCHEMATIC}, versions: v1.13, assets: kernel-amd64}}]"));
    let cache = new.serve(&["--offline", "--config", &file, "--peers", &predecessor.url()]);
    soon("the seed", || cache.get("/readyz").status == 200);
    assert!(new.is_pinned(KERNEL));
}

#[test]
fn a_fetcher_with_no_room_leaves_the_fetch_to_one_that_has() {
    let (factory, peers, sites) = (Origin::new(), Peers::new(3), [Site::new(), Site::new(), Site::new()]);
    let mut build = 0;
    factory.intercept(move |_| {
        build += 1;
        Some(Answer::ok(kernel(build)).delayed(Duration::from_millis(200)))
    });
    let quotas = ["100KiB", "1GiB", "1GiB"];
    let caches =
        [0, 1, 2].map(|own| peers.serve(own, &sites[own], &["--upstream", &factory.url, "--max-size", quotas[own]]));
    // The small one is first in rank for about a third of these.
    for path in (0..12).map(numbered) {
        let [one, other] = [1, 2].map(|own| caches[own].start(&path));
        one.finish().assert_whole(other.finish().body);
    }
}

#[test]
fn a_peer_that_fills_slowly_is_not_raced() {
    let (factory, other, site) = (Origin::new(), Site::new(), Site::new());
    let slow = &kernel(1)[..48 * KIB];
    factory.script(KERNEL, [Answer::ok(slow).at_rate(16 * KIB), Answer::ok(kernel(2))]);
    let peer = other.serve(&["--upstream", &factory.url]);
    let cache = site.serve(&["--upstream", &factory.url, "--peers", &peer.url(), "--stall-timeout", "1500ms"]);
    cache.get(KERNEL).assert_whole(slow);
    assert_eq!(factory.fetches(KERNEL), 1);
}

#[test]
fn an_offline_cache_goes_on_after_a_break_and_follows_a_peers_tag() {
    let (site, peer) = (Site::new(), Origin::new());
    peer.on("/peers/lookup", Answer::json(&json!({"is_you": false, "holding": "stored", "would_fetch": false})));
    peer.script(KERNEL, [Answer::ok(kernel(1)).cut_at(MIB / 2), Answer::ok(kernel(1))]);
    site.serve(&["--offline", "--peers", &peer.url]).get(KERNEL).assert_whole(kernel(1));

    let (other, site, tag) = (Site::new(), Site::new(), format!("/v2/{INSTALLER}/manifests/v1.13.6"));
    let holder = other.serve(&[]);
    let cache = site.serve(&["--offline", "--tag-ttl", "0s", "--peers", &holder.url()]);
    for image in [small_image(1), small_image(2)] {
        other.factory.publish(INSTALLER, "v1.13.6", &image);
        other.run(&["seed", &tag, "--tag-ttl", "0s"]).succeeds();
        cache.await_whole(&tag, image.index.as_ref());
    }
}

#[test]
fn a_peer_that_failed_and_has_since_got_through_is_followed() {
    let (site, peer) = (Site::offering(KERNEL, kernel(2)), Origin::new());
    let holding = |what: &str| Answer::json(&json!({"is_you": false, "holding": what, "would_fetch": true}));
    peer.script("/peers/lookup", [holding("nothing"), holding("filling")]);
    peer.script(KERNEL, [Answer::status(502), Answer::ok(kernel(1))]);
    site.serve(&["--peers", &peer.url]).get(KERNEL).assert_whole(kernel(1));
}
