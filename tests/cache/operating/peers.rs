//! Caches that act as one, by `--peers`.

use std::time::Duration;

use serde_json::json;

use crate::support::content::{digest, flipped, kernel, noise, sha256};
use crate::support::lines::count;
use crate::support::mirror::{KUBELET, MIRRORED, manifest, small_image};
use crate::support::{
    Answer, Gate, IMPATIENT, INSTALLER, KERNEL, KIB, MIB, Origin, Peers, Registry, Server, Site, Trio, VANILLA_ID,
    basic, eventually, numbered,
};

const LOOKUP: &str = "/peers/lookup";
const CLAIM: (&str, &str) = ("x-talos-image-cache-peer", "1");

/// A cache that has fetched `kernel(1)` as [`KERNEL`].
fn holder(site: &Site, flags: &[&str]) -> Server {
    site.seed(KERNEL, &kernel(1));
    site.serve(flags)
}

fn mirror_of(registry: &Origin) -> String {
    format!("registry.invalid={}", registry.url)
}

fn password_file(site: &Site) -> String {
    site.write("htpasswd", format!("peer:{}\n", bcrypt::hash("peer-secret", 4).unwrap()))
}

#[test]
fn three_peers_asked_at_once_fetch_one_build() {
    let (factory, gate) = (Origin::new(), Gate::new());
    factory.script(KERNEL, [Answer::ok(kernel(1)).held_at(MIB / 2, &gate), Answer::ok(kernel(2))]);
    let trio = Trio::behind(&factory, &[]);
    let downloads = trio.stream(&kernel(1));
    gate.open();
    for download in downloads {
        download.finish().assert_whole(kernel(1));
    }
    assert_eq!(factory.fetches(KERNEL), 1);
}

#[test]
fn a_peer_that_has_it_comes_before_the_bucket_and_upstream() {
    let (other, site, bucket) = (Site::new(), Site::offering(KERNEL, kernel(2)), Origin::new());
    let stored =
        |answer: Answer| answer.header("ETag", r#""1""#).header("Last-Modified", "Fri, 25 Dec 2026 00:00:00 GMT");
    let blob = format!("/bucket/talos/blobs/sha256/{}", sha256(kernel(3)));
    let name = Answer::json(&json!({"digest": digest(kernel(3)), "size": MIB}));
    bucket.on(&format!("/bucket/talos/names{KERNEL}.json"), stored(name));
    bucket.on(&blob, stored(Answer::ok(kernel(3))));
    let peer = holder(&other, &[]);
    let serve = site.program(&["serve", "--peers", &peer.url(), "--shared-store", "s3://bucket/talos"]);
    let serve = serve.env("AWS_ENDPOINT_URL", &bucket.url).env("AWS_ALLOW_HTTP", "true");
    let cache = Server::start(serve.env("AWS_ACCESS_KEY_ID", "robot").env("AWS_SECRET_ACCESS_KEY", "secret"));
    cache.get(KERNEL).assert_whole(kernel(1));
    assert_eq!(site.factory.fetches(KERNEL), 0);
}

#[test]
fn a_new_cache_seeds_from_its_predecessor_while_upstream_is_down() {
    let (old, new, peers) = (Site::offering(KERNEL, kernel(1)), Site::new(), Peers::new(2));
    let (registry, image) = (Origin::new(), small_image(1));
    registry.publish(KUBELET, "v1", &image);
    let (mirror, seed) = (mirror_of(&registry), format!("{MIRRORED}:v1"));
    let flags = ["--upstream", &old.factory.url, "--registry", &mirror, "--seed", KERNEL, "--seed", &seed];
    let predecessor = peers.serve(0, &old, &flags);
    predecessor.await_ready();
    old.factory.go_down();
    registry.go_down();

    let cache = peers.serve(1, &new, &flags);
    cache.await_ready();
    drop(predecessor);
    cache.get(KERNEL).assert_whole(kernel(1));
    image.pull(&cache, MIRRORED, "v1");
    assert!(new.is_pinned(KERNEL));
}

#[test]
fn a_silent_peer_is_asked_once_and_never_for_a_hit() {
    let (site, silent) = (Site::new(), Origin::new());
    silent.answer_everything(Answer::status(200).after(&Gate::new()));
    let cache = holder(&site, &["--peers", &silent.url]);
    cache.get(KERNEL).assert_whole(kernel(1));
    silent.assert_never_dialled();
    for patch in 0..3 {
        site.factory.offer(&numbered(patch), kernel(2));
        cache.get_soon(&numbered(patch)).assert_whole(kernel(2));
    }
    assert_eq!(silent.seen().len(), 1, "{:?}", silent.seen());
    eventually("the warning", || cache.process.stderr().contains(&silent.address().to_string()));
}

#[test]
fn a_name_that_does_not_resolve_costs_a_warning() {
    // No DNS query can hold so long a label, so none is sent.
    let name = format!("{}.invalid", "a".repeat(70));
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&["--peers", &format!("http://{name}:8080")]);
    cache.get_soon(KERNEL).assert_whole(kernel(1));
    eventually("the warning", || cache.process.stderr().contains(&format!("cannot resolve the peers at {name}")));
}

#[test]
fn a_peer_without_lookups_gives_what_it_has_and_is_not_asked_to_fetch() {
    let (site, old_release) = (Site::offering(KERNEL, kernel(2)), Origin::new());
    old_release.offer(KERNEL, kernel(1));
    let cache = site.serve(&["--peers", &old_release.url]);
    cache.get(KERNEL).assert_whole(kernel(1));
    site.warm(&cache, &numbered(1), &kernel(3));
    assert_eq!((site.factory.fetches(KERNEL), old_release.fetches(&numbered(1))), (0, 0));
}

#[test]
fn what_a_peers_guards_refuse_comes_from_upstream() {
    let (other, site, registry) = (Site::new(), Site::offering(KERNEL, kernel(2)), Registry::new("mirrored"));
    let peer = holder(&other, &["--allow-schematic", VANILLA_ID]);
    let cache = site.serve(&["--peers", &peer.url(), "--registry", &registry.setting]);
    cache.get_soon(KERNEL).assert_whole(kernel(2));
    let layer = noise(1, KIB);
    cache.get_soon(&registry.offer_layer(&layer)).assert_whole(&layer);
}

#[test]
fn a_peer_does_not_open_what_this_caches_guards_refuse() {
    let (other, site, registry, layer) = (Site::new(), Site::new(), Registry::new("mirrored"), noise(1, KIB));
    let peer = holder(&other, &["--registry", &registry.setting]);
    let path = registry.offer_layer(&layer);
    peer.get(&path).assert_whole(&layer);
    let cache = site.serve(&["--peers", &peer.url(), "--allow-schematic", VANILLA_ID]);
    cache.get(KERNEL).assert_status(403);
    assert!(!cache.get(&path).succeeded());
    site.assert_holds_nothing();
}

#[test]
fn a_peer_with_a_password_is_used_only_with_peer_auth_file() {
    let other = Site::new();
    let peer = holder(&other, &["--auth-file", &password_file(&other)]);

    let site = Site::offering(KERNEL, kernel(2));
    let cache = site.serve(&["--peers", &peer.url()]);
    cache.get_soon(KERNEL).assert_whole(kernel(2));
    eventually("the warning", || cache.process.stderr().contains("--peer-auth-file"));

    let site = Site::new();
    let cache = site.serve(&["--peers", &peer.url(), "--peer-auth-file", &site.write("login", "peer:peer-secret\n")]);
    cache.get(KERNEL).assert_whole(kernel(1));
    site.warm(&cache, &numbered(1), &kernel(3));
    assert!(site.factory.seen().iter().all(|seen| seen.header("Authorization").is_none()));
    cache.assert_keeps_quiet_about("peer-secret");
}

#[test]
fn wrong_bytes_from_a_peer_are_replaced_by_upstreams() {
    let (site, liar, registry, layer) = (Site::new(), Origin::new(), Registry::new("mirrored"), noise(1, MIB));
    let (path, wrong) = (registry.offer_layer(&layer), Answer::ok(flipped(&layer, MIB / 2)));
    let has_it = Answer::json(&json!({"is_you": false, "holding": "stored", "would_fetch": true}));
    liar.intercept(move |seen| Some(if seen.path() == LOOKUP { has_it.clone() } else { wrong.clone() }));
    let cache = site.serve(&["--peers", &liar.url, "--registry", &registry.setting]);
    cache.get(&path).assert_whole_or_failed(&layer);
    cache.await_whole(&path, &layer);
    assert!(liar.seen().iter().any(|seen| seen.path().contains("/blobs/")));
    site.run(&["verify", "--deep"]).succeeds();
}

#[test]
fn peers_that_list_only_each_other_do_not_deadlock() {
    let (factory, peers, sites, body) = (Origin::new(), Peers::new(2), [Site::new(), Site::new()], kernel(1));
    let caches = [0, 1].map(|own| {
        sites[own].serve(&["--listen", &peers.address(own), "--peers", &peers.url(1 - own), "--upstream", &factory.url])
    });
    for path in (0..8).map(numbered) {
        factory.on(&path, Answer::ok(&body).delayed(Duration::from_millis(50)));
        for download in caches.each_ref().map(|cache| cache.start(&path)) {
            download.finish_soon().assert_whole(&body);
        }
        assert!(factory.fetches(&path) <= 2, "{:?}", factory.gets(&path));
    }
}

#[test]
fn claiming_to_be_a_peer_gains_nothing() {
    let (site, peers, registry, layer) = (Site::new(), Peers::new(1), Registry::new("mirrored"), noise(1, KIB));
    let unmirrored = registry.offer_layer(&layer);
    let earlier = holder(&site, &["--registry", &registry.setting]);
    earlier.get(&unmirrored).assert_whole(&layer);
    earlier.stop();
    let cache = peers.serve(0, &site, &["--auth-file", &password_file(&site), "--allow-schematic", VANILLA_ID]);
    let login = basic("peer:peer-secret");
    let login = ("Authorization", login.as_str());
    for path in [KERNEL, &unmirrored] {
        let lookup = format!("{LOOKUP}?name={path}");
        cache.get_with(path, &[CLAIM]).assert_status(401);
        cache.get_with(&lookup, &[CLAIM]).assert_status(401);
        let refusal = cache.get_with(path, &[login]).status;
        assert!(matches!(refusal, 403 | 404), "{refusal}");
        cache.get_with(path, &[login, CLAIM]).assert_status(refusal);
        let told = cache.get_with(&lookup, &[login, CLAIM]).json();
        assert_eq!(told, json!({"is_you": false, "holding": "nothing", "is_pinned": false, "would_fetch": false}));
    }
}

#[test]
fn an_offline_cache_takes_a_file_and_a_pinned_image_from_a_peer() {
    let (other, site, registry, image) = (Site::new(), Site::new(), Origin::new(), small_image(1));
    registry.publish(KUBELET, "v1", &image);
    other.run(&["seed", &format!("{MIRRORED}:v1"), "--registry", &mirror_of(&registry)]).succeeds();
    let peer = holder(&other, &["--offline"]);
    let cache = site.serve(&["--offline", "--peers", &peer.url()]);
    cache.get(KERNEL).assert_whole(kernel(1));
    image.pull(&cache, MIRRORED, "v1");
    cache.get_soon(&numbered(1)).assert_error(404, "offline");
    drop(peer);
    image.pull(&cache, MIRRORED, "v1");
    site.factory.assert_never_dialled();
}

#[test]
fn the_upstream_rate_does_not_cover_peers() {
    let (other, site) = (Site::new(), Site::new());
    let peer = holder(&other, &[]);
    let cache = site.serve(&["--peers", &peer.url(), "--max-upstream-rate", "4KiB"]);
    cache.get_soon(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_tag_comes_from_upstream_and_else_from_a_peer() {
    let (other, site, old, new) = (Site::new(), Site::new(), small_image(1), small_image(2));
    let peer = other.serve(&[]);
    for tag in ["v1.13.5", "v1.13.6"] {
        other.factory.publish(INSTALLER, tag, &old);
        old.pull(&peer, INSTALLER, tag);
        other.factory.publish(INSTALLER, tag, &new);
    }
    let cache = site.serve(&["--peers", &peer.url(), "--upstream", &other.factory.url]);
    cache.get(&manifest(INSTALLER, "v1.13.6")).assert_whole(&new.index);
    other.factory.go_down();
    cache.get_soon(&manifest(INSTALLER, "v1.13.5")).assert_whole(&old.index);
}

#[test]
fn the_log_metrics_and_status_tell_a_peers_bytes_from_upstreams() {
    let (other, site, peers) = (Site::new(), Site::new(), Peers::new(2));
    let peer = holder(&other, &["--listen", &peers.address(0)]);
    let cache = peers.serve(1, &site, IMPATIENT);
    cache.get(KERNEL).assert_whole(kernel(1));
    assert_eq!(count(&cache.line(&["fill-finished", "v1.13.6"]), "peer"), MIB);
    assert_eq!(["peer_bytes_total", "upstream_bytes_total"].map(|name| cache.metric(name, &[])), [MIB, 0]);

    drop(peer);
    site.warm(&cache, &numbered(1), &kernel(2));
    assert!(!cache.line(&["fill-finished", "v1.12.1"]).contains(" peer="));
    assert_eq!(["peer_bytes_total", "upstream_bytes_total"].map(|name| cache.metric(name, &[])), [MIB, MIB]);
    eventually("the status to show both peers", || {
        let listed = cache.status_of("peers");
        let shows = |number, state: &str| {
            listed.iter().any(|peer| peer["address"] == peers.address(number) && peer[state] == true)
        };
        shows(0, "failing") && shows(1, "is_self")
    });
}
