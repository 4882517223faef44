//! Second attempts beside silent and slow ones, shared layers, the rate limit and the queues.

use std::time::{Duration, Instant};

use crate::support::content::{digest, kernel, noise};
use crate::support::{
    Answer, GUEST_AGENT, Gate, INDEX_TYPE, INSTALLER, Image, KERNEL, KIB, MIB, Origin, Site, eventually, numbered,
    side_by_side,
};

const QUICK: &[&str] = &["--stall-timeout", "300ms"];
const TAG: &str = r#""first""#;

/// At this rate a test's body would outlast its patience.
fn trickle(answer: Answer) -> Answer {
    answer.trickled(64, Duration::from_millis(50))
}

#[test]
fn a_silent_request_for_a_layer_is_overtaken() {
    side_by_side([("at the same source", false), ("at the fallback", true)], |has_fallback| {
        let (site, fallback, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
        let (path, layer) = image.layer(INSTALLER);
        site.factory.script(&path, [Answer::ok(layer).after(&gate), Answer::ok(layer)]);
        fallback.on(&path, Answer::ok(layer));
        let both = ["--upstream", &site.factory.url, "--upstream", &fallback.url];
        let cache = site.serve(&[QUICK, &both[..if has_fallback { 4 } else { 2 }]].concat());
        cache.get(&path).assert_whole(layer);
        assert_eq!(fallback.fetches(&path) > 0, has_fallback);
        gate.open();
    });
}

#[test]
fn a_build_is_not_silence() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&gate));
    let cache = site.serve(QUICK);
    let download = cache.start(KERNEL);
    gate.await_arrivals(1);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(site.factory.fetches(KERNEL), 1);
    gate.open();
    download.finish().assert_whole(kernel(1));
}

#[test]
fn a_trickle_is_overtaken() {
    side_by_side([("by a range", Answer::cdn(kernel(1), TAG)), ("by a reread", Answer::ok(kernel(1)))], |answer| {
        let site = Site::new();
        site.factory.script(KERNEL, [answer.clone().trickled(KIB, Duration::from_millis(100)), answer]);
        let cache = site.serve(QUICK);
        cache.get(KERNEL).assert_whole(kernel(1));
        cache.line(&["fill-finished", "result=stored", "beside="]);
    });
}

#[test]
fn another_build_that_overtakes_a_trickle_is_not_joined_to_it() {
    let (site, second) = (Site::new(), Origin::new());
    site.factory.on(KERNEL, trickle(Answer::cdn(kernel(1), TAG)));
    second.on(KERNEL, Answer::cdn(kernel(2), TAG));
    let cache = site.serve(&[QUICK, &["--upstream", &site.factory.url, "--upstream", &second.url]].concat());
    cache.get(KERNEL).assert_whole_or_failed(&kernel(2));
    cache.await_whole(KERNEL, &kernel(2));
}

#[test]
fn a_narrow_link_is_never_cut() {
    let (site, body) = (Site::new(), &kernel(1)[..32 * KIB]);
    site.factory.on(KERNEL, Answer::ok(body).at_rate(20 * KIB));
    let cache = site.serve(&["--stall-timeout", "500ms"]);
    cache.get(KERNEL).assert_whole(body);
    assert_eq!(cache.metric("upstream_retries_total", &[]), 0);
}

#[test]
fn a_seed_brings_its_own_upstream_to_a_fill_with_no_byte_yet() {
    let (site, own, gate) = (Site::new(), Origin::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&gate));
    own.offer(KERNEL, kernel(2));
    let cache = site.serve(&[]);
    let waiting = cache.start(KERNEL);
    gate.await_arrivals(1);
    site.run(&["seed", KERNEL, "--upstream", &own.url]).succeeds();
    waiting.finish().assert_whole(kernel(2));
    gate.open();
}

#[test]
fn a_refusal_from_a_seeds_own_upstream_fails_no_client() {
    let (site, own, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
    let path = format!("/v2/{INSTALLER}/manifests/{}", image.digest);
    site.factory.on(&path, Answer::ok(&image.index).typed(INDEX_TYPE).after(&gate));
    let cache = site.serve(&[]);
    let waiting = cache.start(&path);
    gate.await_arrivals(1);
    let reference = format!("factory.talos.dev/{INSTALLER}@{}", image.digest);
    let _seed = site.program(&["seed", &reference, "--upstream", &own.url]).spawn();
    eventually("the seed's upstream to be asked", || own.fetches(&path) > 0);
    // Nothing shows that the refusal has been read.
    std::thread::sleep(Duration::from_millis(300));
    gate.open();
    waiting.finish().assert_whole(&image.index);
}

#[test]
fn a_layer_that_two_repositories_name_crosses_once() {
    let (site, image, gate) = (Site::new(), Image::new(1), Gate::new());
    let (repositories, layer) = ([INSTALLER.to_owned(), format!("metal-{INSTALLER}")], noise(0, 256 * KIB));
    let paths = repositories.clone().map(|repository| format!("/v2/{repository}/blobs/{}", digest(&layer)));
    let cache = site.serve(&[]);
    for (repository, path) in repositories.iter().zip(&paths) {
        site.factory.publish(repository, "v1.13.6", &image);
        site.factory.on(path, Answer::ok(&layer).held_at(128 * KIB, &gate));
        for manifest in image.manifests.keys() {
            cache.get(&format!("/v2/{repository}/manifests/{manifest}")).assert_status(200);
        }
    }
    let downloads = paths.each_ref().map(|path| {
        let mut download = cache.start(path);
        download.receive(&layer, 64 * KIB);
        download
    });
    gate.open();
    for download in downloads {
        download.finish().assert_whole(&layer);
    }
    cache.get(&paths[1]).assert_whole(&layer);
    assert_eq!(paths.map(|path| site.factory.fetches(&path)), [1, 0]);
}

#[test]
fn the_rate_limit_covers_all_fills_and_is_not_slowness() {
    let (site, length) = (Site::new(), 16 * KIB);
    for patch in 0..2 {
        site.factory.on(&numbered(patch), Answer::cdn(&kernel(1)[..length], TAG).at_rate(200 * KIB));
    }
    let cache = site.serve(&["--max-upstream-rate", "16KiB", "--stall-timeout", "500ms"]);
    let began = Instant::now();
    for download in [0, 1].map(|patch| cache.start(&numbered(patch))) {
        download.finish().assert_whole(&kernel(1)[..length]);
    }
    // A busy machine can only make it longer.
    assert!(began.elapsed() > Duration::from_millis(1800), "{:?}", began.elapsed());
    assert_eq!([0, 1].map(|patch| site.factory.fetches(&numbered(patch))), [1, 1]);
}

#[test]
fn builds_hold_up_no_manifest_list_or_layer() {
    let (site, registry, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
    registry.publish("siderolabs/kubelet", "v1", &image);
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.factory.offer_lists();
    let cache = site.serve(&["--max-fills", "2", "--registry", &format!("ghcr.io={}", registry.url)]);
    let builds = [0, 1, 2].map(|patch| {
        site.factory.on(&numbered(patch), Answer::ok(kernel(1)).after(&gate));
        cache.start(&numbered(patch))
    });
    eventually("the builds to begin", || cache.metric("fills_in_flight", &[]) == 2);
    image.pull(&cache, "ghcr.io/siderolabs/kubelet", "v1");
    image.pull(&cache, INSTALLER, "v1.13.6");
    cache.get("/versions").assert_status(200);
    gate.open();
    for build in builds {
        assert_eq!(build.finish().assert_whole(kernel(1)).body.len(), MIB);
    }
}

#[test]
fn a_fallbacks_refusal_does_not_end_a_request_that_is_only_slow() {
    let (site, fallback, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
    let (path, layer) = image.layer(INSTALLER);
    site.factory.on(&path, Answer::ok(layer).after(&gate));
    let cache = site.serve(&[QUICK, &["--upstream", &site.factory.url, "--upstream", &fallback.url]].concat());
    let download = cache.start(&path);
    gate.await_arrivals(2);
    assert!(fallback.fetches(&path) > 0);
    gate.open();
    download.finish().assert_whole(layer);
}

#[test]
fn a_bad_registry_does_not_hold_a_layer_that_another_has() {
    side_by_side([("silent", true), ("trickling", false)], |is_silent| {
        let (site, good, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
        let (path, layer) = image.layer(INSTALLER);
        site.factory.on(&path, if is_silent { Answer::ok(layer).after(&gate) } else { trickle(Answer::ok(layer)) });
        good.publish("app", "v1", &image);
        let cache = site.serve(&[QUICK, &["--registry", &format!("ghcr.io={}", good.url)]].concat());
        for manifest in image.manifests.keys() {
            cache.get(&format!("/v2/ghcr.io/app/manifests/{manifest}")).assert_status(200);
        }
        let first = cache.start(&path);
        eventually("the fill", || site.factory.fetches(&path) > 0);
        cache.get(&image.layer("ghcr.io/app").0).assert_whole(layer);
        first.finish().assert_whole(layer);
        gate.open();
    });
}

#[test]
fn a_manifest_that_two_indexes_name_crosses_once() {
    let (site, image, repositories) =
        (Site::new(), Image::new(1), [INSTALLER.to_owned(), format!("metal-{INSTALLER}")]);
    let cache = site.serve(&[]);
    for repository in &repositories {
        site.factory.publish(repository, "v1.13.6", &image);
        image.pull(&cache, repository, "v1.13.6");
    }
    let asked: Vec<_> = site.factory.seen().into_iter().filter(|seen| seen.path().contains("metal-")).collect();
    assert_eq!(asked.len(), 1, "only the tag is needed: {asked:?}");
}

#[test]
fn installers_that_are_being_built_hold_up_no_other_nor_a_seeds_own_upstream() {
    let (site, own, image, gate) = (Site::new(), Origin::new(), Image::new(1), Gate::new());
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    own.offer(KERNEL, kernel(1));
    let cache = site.serve(&["--max-fills", "1"]);
    let _builds = [numbered(1), format!("/v2/{INSTALLER}/manifests/v1.13.7")].map(|path| {
        site.factory.on(&path, Answer::status(404).after(&gate));
        cache.start(&path)
    });
    gate.await_arrivals(2);
    image.pull(&cache, INSTALLER, "v1.13.6");
    site.run(&["seed", KERNEL, "--upstream", &own.url]).succeeds();
    assert_eq!(cache.metric("fills_in_flight", &[]), 2);
    gate.open();
}

#[test]
fn a_silent_factory_does_not_hide_the_fallback_from_a_posted_schematic() {
    let (site, fallback, gate) = (Site::new(), Origin::new(), Gate::new());
    site.factory.on("/schematics", Answer::status(503).after(&gate));
    let id = fallback.accept_schematic(GUEST_AGENT);
    let cache = site.serve(&["--upstream", &site.factory.url, "--upstream", &fallback.url]);
    assert_eq!(cache.post("/schematics", GUEST_AGENT).assert_status(201).json()["id"], id);
    gate.open();
}
