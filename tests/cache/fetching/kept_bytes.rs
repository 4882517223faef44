//! What an unfinished fill leaves on disk, and how the next one goes on from it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use rustix::process::Resource;

use crate::support::content::{LOGIN_PAGE, digest, flipped, kernel, starting_with};
use crate::support::{
    Answer, Gate, IMPATIENT, INSTALLER, Image, KERNEL, KIB, MIB, Origin, Program, Server, Site, eventually, numbered,
    side_by_side,
};

const SIZE: usize = 6 * MIB;
/// Past the 4 MiB at which a fill is first saved.
const BREAK: usize = 5 * MIB;
/// A resumed answer repeats this much.
const OVERLAP: usize = 4 * KIB;
const TAG: &str = r#""first""#;

fn build(seed: u64) -> Vec<u8> {
    starting_with(b"MZ", seed, SIZE)
}

/// Has a fill give up at [`BREAK`], and leaves upstream well again.
fn give_up(site: &Site, cache: &Server, body: &[u8]) {
    site.factory.script(KERNEL, [Answer::cdn(body, TAG).cut_at(BREAK), Answer::status(503)]);
    cache.get(KERNEL).assert_failed();
    cache.line(&["fill-finished", "result=failed"]);
    cache.await_metric("store_partial_bytes", &[], BREAK);
    site.factory.on(KERNEL, Answer::cdn(body, TAG));
}

fn site_that_kept(body: &[u8]) -> Site {
    let site = Site::new();
    let cache = site.serve(IMPATIENT);
    give_up(&site, &cache, body);
    cache.stop();
    site
}

#[track_caller]
fn assert_finishes(site: &Site, cache: &Server, body: &[u8], least_kept: usize) {
    cache.await_whole(KERNEL, body);
    let (kept, fetched) = (cache.metric("fill_kept_bytes_total", &[]), cache.metric("upstream_bytes_total", &[]));
    assert!(kept >= least_kept, "{kept} bytes were kept");
    // An answer that starts at zero has no bound, and may run a read buffer into what was kept.
    assert!(least_kept == 0 || fetched < SIZE - kept + MIB, "{fetched} came beside {kept} kept");
    assert!(fs::read(site.blob(body)).unwrap() == body);
    assert!(site.files("partial").is_empty());
    cache.await_metric("store_bytes", &[], body.len());
}

#[test]
fn a_fill_goes_on_after_a_restart_or_a_kill() {
    side_by_side([("restart", false), ("kill", true)], |is_killed| {
        let (site, body) = (Site::new(), build(1));
        site.factory.script(KERNEL, [Answer::cdn(&body, TAG).stalled_at(BREAK), Answer::cdn(&body, TAG)]);
        let mut cache = site.serve(&["--fill-connections", "1"]);
        cache.start(KERNEL).receive(&body, BREAK);
        if is_killed {
            cache.process.kill();
        } else {
            cache.stop();
        }
        assert_finishes(&site, &site.serve(&[]), &body, if is_killed { 4 * MIB } else { BREAK });
        assert_eq!(site.factory.gets(KERNEL)[1].header("If-Range"), Some(TAG));
    });
}

#[test]
fn a_seed_goes_on_after_ctrl_c() {
    let (site, body) = (Site::new(), build(1));
    site.factory.script(KERNEL, [Answer::cdn(&body, TAG).stalled_at(BREAK), Answer::cdn(&body, TAG)]);
    let mut seed = site.program(&["seed", KERNEL, "--fill-connections", "1"]).spawn();
    eventually("the fill to be saved", || !site.kept("state").is_empty());
    seed.interrupt();
    seed.wait();
    site.run(&["seed", KERNEL]).succeeds();
    assert!(site.factory.gets(KERNEL)[1].resumes_from() >= Some(4 * MIB - OVERLAP));
    assert!(fs::read(site.blob(&body)).unwrap() == body && site.files("partial").is_empty());
}

#[test]
fn a_fill_goes_on_after_giving_up_and_says_what_it_kept() {
    let (site, body) = (Site::new(), build(1));
    let cache = site.serve(IMPATIENT);
    give_up(&site, &cache, &body);
    cache.get(KERNEL).assert_whole(&body);
    cache.line(&["fill-finished", "result=stored", &format!("kept={BREAK} refetched={OVERLAP}")]);
    assert_eq!(cache.metric("upstream_bytes_total", &[]), SIZE + OVERLAP);
}

#[test]
fn nothing_is_kept_from_a_source_that_cannot_resume() {
    let site = Site::new();
    site.factory.script(KERNEL, [Answer::ok(build(1)).cut_at(BREAK), Answer::status(503)]);
    let cache = site.serve(IMPATIENT);
    cache.get(KERNEL).assert_failed();
    cache.line(&["fill-finished", "result=failed"]);
    assert!(site.files("partial").is_empty());
}

#[test]
fn nothing_is_kept_of_a_layer_with_the_wrong_digest() {
    side_by_side([("with a length", false), ("chunked", true)], |is_chunked| {
        let (site, image) = (Site::new(), Image::new(1));
        let (path, layer) = image.layer(INSTALLER);
        let wrong = Answer::ok(flipped(layer, KIB));
        site.factory.on(&path, if is_chunked { wrong.chunked() } else { wrong });
        let cache = site.serve(IMPATIENT);
        cache.get(&path).assert_failed();
        cache.line(&["fill-finished", "result=failed"]);
        assert!(site.files("partial").is_empty());
    });
}

#[test]
fn damaged_kept_bytes_are_fetched_again() {
    fn flip(site: &Site, offset: usize) {
        let file = fs::File::options().write(true).open(&site.kept("data")[0]).unwrap();
        file.write_all_at(&[!build(1)[offset]], offset as u64).unwrap();
    }
    fn shorten(site: &Site, extension: &str, length: usize) {
        fs::File::options().write(true).open(&site.kept(extension)[0]).unwrap().set_len(length as u64).unwrap();
    }
    type Damage = fn(&Site);
    let cases: [(_, (Damage, _)); 7] = [
        ("the first byte", (|site| flip(site, 0), 3 * MIB)),
        ("a byte in the middle", (|site| flip(site, 5 * MIB / 2), 3 * MIB)),
        ("the last byte", (|site| flip(site, BREAK - 1), 3 * MIB)),
        ("cut short", (|site| shorten(site, "data", 3 * MIB), MIB)),
        ("no data", (|site| fs::remove_file(&site.kept("data")[0]).unwrap(), 0)),
        ("no state", (|site| fs::remove_file(&site.kept("state")[0]).unwrap(), 0)),
        ("a torn state", (|site| shorten(site, "state", 100), 0)),
    ];
    side_by_side(cases, |(damage, least_kept)| {
        let site = site_that_kept(&build(1));
        damage(&site);
        let cache = site.serve(&[]);
        cache.get(KERNEL).assert_whole(build(1));
        assert_finishes(&site, &cache, &build(1), least_kept);
    });
}

#[test]
fn kept_bytes_are_never_joined_to_another_build() {
    // The same around the break, so that the overlap proves nothing.
    let twin = [&build(2)[..MIB], &build(1)[MIB..BREAK], &build(2)[BREAK..]].concat();
    let second = Answer::cdn(&twin, r#""second""#);
    let cases =
        [("If-Range heeded", second.clone()), ("ignored", second.ignoring_if_range()), ("direct", Answer::ok(&twin))];
    side_by_side(cases, |answer| {
        let site = site_that_kept(&build(1));
        site.factory.on(KERNEL, answer);
        let cache = site.serve(&[]);
        cache.get(KERNEL).assert_whole(&twin);
        assert_finishes(&site, &cache, &twin, 0);
    });
}

#[test]
fn a_login_page_is_not_another_build_and_costs_no_kept_bytes() {
    let site = site_that_kept(&build(1));
    site.factory.on(KERNEL, Answer::ok(LOGIN_PAGE).typed("text/html"));
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_failed();
    cache.line(&["fill-finished", "result=failed"]);
    assert_eq!(cache.metric("store_partial_bytes", &[]), BREAK);
    cache.stop();
    site.factory.on(KERNEL, Answer::cdn(build(1), TAG));
    assert_finishes(&site, &site.serve(&[]), &build(1), BREAK);
}

#[test]
fn kept_bytes_count_in_the_quota_and_are_evicted_first() {
    let site = Site::new();
    let cache = site.serve(&[IMPATIENT, &["--max-size", "7500KiB"]].concat());
    site.warm(&cache, &numbered(0), &kernel(0));
    give_up(&site, &cache, &build(1));
    cache.await_metric("store_bytes", &[], MIB + BREAK);
    for patch in 1..3 {
        site.warm(&cache, &numbered(patch), &kernel(patch as u64));
    }
    site.assert_stores(&[&numbered(0), &numbered(1), &numbered(2)]);
    assert!(site.files("partial").is_empty());
    cache.await_metric("store_bytes", &[], 3 * MIB);
}

#[test]
fn kept_bytes_go_after_a_week() {
    let site = site_that_kept(&build(1));
    let state = fs::File::options().write(true).open(&site.kept("state")[0]).unwrap();
    state.set_modified(SystemTime::now() - Duration::from_secs(8 * 24 * 3600)).unwrap();
    assert_eq!(site.serve(&[]).metric("store_bytes", &[]), 0);
    assert!(site.files("partial").is_empty());
}

#[test]
fn a_resumed_fill_that_cannot_write_passes_the_whole_build_through() {
    let site = site_that_kept(&build(1));
    let cache = Server::start(Program::ignoring_sigxfsz(&site.complete(&["serve"])));
    cache.limit(Resource::Fsize, BREAK);
    cache.get(KERNEL).assert_whole(build(1));
    site.assert_holds_nothing();
}

#[test]
fn an_edge_resumes_from_a_parent_that_is_still_filling() {
    let (central, edge, body, gate) = (Site::new(), Site::new(), build(1), Gate::new());
    central.factory.on(KERNEL, Answer::ok(&body).held_at(BREAK, &gate));
    let parent = central.serve(&[]);
    let flags = ["--upstream", &parent.url(), "--fill-connections", "1"];
    let child = edge.serve(&flags);
    child.start(KERNEL).receive(&body, BREAK);
    child.stop();

    let child = edge.serve(&flags);
    let download = child.start(KERNEL);
    parent.line(&[KERNEL, "\" 206 "]);
    gate.open();
    download.finish().assert_whole(&body);
    assert_finishes(&edge, &child, &body, BREAK);
    assert_eq!(central.factory.fetches(KERNEL), 1);
}

#[test]
fn one_error_does_not_send_kept_bytes_to_a_fallback_that_cannot_use_them() {
    let (body, fallback) = (build(1), Origin::new());
    let site = site_that_kept(&body);
    site.factory.script(KERNEL, [Answer::status(503), Answer::cdn(&body, TAG)]);
    fallback.offer(KERNEL, &body);
    assert_finishes(&site, &site.serve(&["--upstream", &site.factory.url, "--upstream", &fallback.url]), &body, BREAK);
    fallback.assert_never_dialled();
}

#[test]
fn a_seed_brings_its_own_upstream_to_a_fill_that_has_only_kept_bytes() {
    let (body, own) = (build(1), Origin::new());
    let site = site_that_kept(&body);
    site.factory.go_down();
    own.offer(KERNEL, &body);
    let cache = site.serve(&[]);
    let _waiting = cache.start(KERNEL);
    cache.line(&["fill-retry"]);
    site.run(&["seed", KERNEL, "--upstream", &own.url]).succeeds();
    cache.get(KERNEL).assert_whole(&body);
}

#[test]
fn a_layer_goes_on_under_another_repositorys_name() {
    let (site, body) = (Site::new(), build(1));
    let [first, second] = ["a", "b"].map(|name| format!("/v2/{name}/blobs/{}", digest(&body)));
    site.factory.script(&first, [Answer::cdn(&body, TAG).cut_at(BREAK), Answer::status(503)]);
    site.factory.on(&second, Answer::cdn(&body, TAG));
    let cache = site.serve(IMPATIENT);
    cache.get(&first).assert_failed();
    cache.await_metric("store_partial_bytes", &[], BREAK);
    cache.get(&second).assert_whole(&body);
    assert_eq!(site.factory.gets(&second)[0].resumes_from(), Some(BREAK - OVERLAP));
}

#[test]
fn two_downloads_of_one_digest_do_not_share_a_file() {
    let (site, body, gate) = (Site::new(), build(1), Gate::new());
    let [first, second] = ["a", "b"].map(|name| format!("/v2/{name}/blobs/{}", digest(&body)));
    site.factory.on(&first, Answer::cdn(&body, TAG).held_at(BREAK, &gate));
    site.factory.on(&second, Answer::cdn(build(2), TAG).stalled_at(BREAK));
    let cache = site.serve(&["--fill-connections", "1"]);
    let (mut right, mut wrong) = (cache.start(&first), None);
    right.receive(&body, BREAK);
    wrong.insert(cache.start(&second)).receive(&build(2), BREAK);
    gate.open();
    right.finish().assert_whole(&body);
    assert!(fs::read(site.blob(&body)).unwrap() == body);
}
