//! Ranges of an object that is too large for the quota: what they cost upstream, and that they are right.

use std::ops::Range;

use crate::support::content::{digest, large, starting_with};
use crate::support::{Answer, INSTALLER, KERNEL, KIB, MIB, Server, Site, side_by_side};

const SMALL_QUOTA: &[&str] = &["--max-size", "1MiB"];
const TAG: &str = r#""first""#;
const FAR_RANGES: [Range<usize>; 3] = [20 * MIB..21 * MIB, 23 * MIB..24 * MIB, 12 * MIB + 1..13 * MIB];

fn large_layer() -> String {
    format!("/v2/{INSTALLER}/blobs/{}", digest(large()))
}

fn child_of(parent: &Server, site: &Site, flags: &[&str]) -> Server {
    site.serve(&[&["--upstream", &parent.url()], flags].concat())
}

#[track_caller]
fn assert_ranges_cost_their_length(asked: &Server, fetching: &Server, path: &str) {
    for span in FAR_RANGES {
        let before = fetching.metric("upstream_bytes_total", &[]);
        assert_eq!(asked.range(path, span.clone()).assert_part(large(), span.clone()).outcome(), "BYPASS");
        let cost = fetching.metric("upstream_bytes_total", &[]) - before;
        // Learning the size may take an answer from the start, which fills a few buffers before it is dropped.
        assert!(cost < span.len() + 5 * MIB, "{span:?} cost {cost} bytes");
    }
}

#[test]
fn a_range_costs_upstream_about_its_length() {
    side_by_side([("a file", KERNEL), ("a layer", &large_layer())], |path| {
        let site = Site::new();
        site.factory.on(path, Answer::cdn(large(), TAG));
        let cache = site.serve(SMALL_QUOTA);
        assert_ranges_cost_their_length(&cache, &cache, path);
    });
}

#[test]
fn so_does_one_through_a_child_that_cannot_store_it_either() {
    side_by_side([("a file", KERNEL), ("a layer", &large_layer())], |path| {
        let (hub, edge) = (Site::new(), Site::new());
        hub.factory.on(path, Answer::cdn(large(), TAG));
        let parent = hub.serve(SMALL_QUOTA);
        assert_ranges_cost_their_length(&child_of(&parent, &edge, SMALL_QUOTA), &parent, path);
    });
}

#[test]
fn a_childs_parallel_ranges_do_not_multiply_what_its_parent_fetches() {
    let (hub, edge, path) = (Site::new(), Site::new(), large_layer());
    hub.factory.on(&path, Answer::cdn(large(), TAG).at_rate(6 * MIB));
    let parent = hub.serve(SMALL_QUOTA);
    child_of(&parent, &edge, &[]).get(&path).assert_whole(large());
    let fetched = parent.metric("upstream_bytes_total", &[]);
    assert!(fetched < 2 * large().len(), "{fetched} bytes in {} requests", hub.factory.fetches(&path));
}

#[test]
fn a_range_is_right_from_a_source_that_sends_none() {
    let plain = Answer::ok(large());
    let boasting = plain.clone().header("ETag", TAG).header("Accept-Ranges", "bytes");
    let cases = [
        ("it offers none", (plain.clone(), plain)),
        ("it offers them and sends the whole", (boasting.clone(), boasting.clone())),
        ("it offers them and refuses", (boasting, Answer::status(501))),
    ];
    side_by_side(cases, |(to_plain_get, to_range)| {
        let site = Site::new();
        site.factory.route(KERNEL, move |request| request.header("Range").map_or(&to_plain_get, |_| &to_range).clone());
        let cache = site.serve(SMALL_QUOTA);
        for span in [9..KIB, 20 * MIB..21 * MIB] {
            cache.request("GET", KERNEL).range(span.clone()).start().finish_soon().assert_part(large(), span);
        }
    });
}

const IF_RANGE: [(&str, bool); 2] = [("If-Range heeded", true), ("If-Range ignored", false)];

fn rebuilt(body: &[u8], heeds_if_range: bool) -> Answer {
    let answer = Answer::cdn(body, r#""second""#);
    if heeds_if_range { answer } else { answer.ignoring_if_range() }
}

#[test]
fn a_range_after_a_rebuild_is_of_the_new_build() {
    let (old, new) = (starting_with(b"MZ", 1, 4 * MIB), starting_with(b"MZ", 2, 4 * MIB + KIB));
    side_by_side(IF_RANGE, |heeds_if_range| {
        let site = Site::new();
        site.factory.on(KERNEL, Answer::cdn(&old, TAG));
        let cache = site.serve(SMALL_QUOTA);
        let first = cache.range(KERNEL, MIB..2 * MIB);
        first.assert_part(&old, MIB..2 * MIB);

        site.factory.on(KERNEL, rebuilt(&new, heeds_if_range));
        cache.range(KERNEL, 2 * MIB..3 * MIB).assert_part(&new, 2 * MIB..3 * MIB);
        // A client that names the old build must get no part of the new one to join to it.
        let validator = first.headers.get("ETag").unwrap_or(TAG);
        cache.request("GET", KERNEL).range(2 * MIB..3 * MIB).header("If-Range", validator).send().assert_whole(&new);
    });
}

#[test]
fn a_rebuild_within_one_request_gives_a_range_of_one_build_or_a_failure() {
    let (old, new) = (starting_with(b"MZ", 1, 4 * MIB), starting_with(b"MZ", 2, 4 * MIB + KIB));
    side_by_side(IF_RANGE, |heeds_if_range| {
        let site = Site::new();
        site.factory.script(KERNEL, [Answer::cdn(&old, TAG), rebuilt(&new, heeds_if_range)]);
        let reply = site.serve(SMALL_QUOTA).range(KERNEL, 3 * MIB..4 * MIB);
        if reply.succeeded() {
            let is_old = reply.header("Content-Range").ends_with(&format!("/{}", old.len()));
            reply.assert_part(if is_old { &old } else { &new }, 3 * MIB..4 * MIB);
        } else {
            reply.assert_failed();
        }
    });
}

#[test]
fn a_child_never_joins_two_builds_that_its_parent_passed_through() {
    let old = starting_with(b"MZ", 1, 6 * MIB);
    // They differ in one byte of each 256 KiB, so that an overlap proves little.
    let mut new = old.clone();
    new.iter_mut().skip(100 * KIB).step_by(256 * KIB).for_each(|byte| *byte ^= 1);
    side_by_side(IF_RANGE, |heeds_if_range| {
        let (hub, edge) = (Site::new(), Site::new());
        let breaking = Answer::cdn(&old, TAG).at_rate(2 * MIB).cut_at(2 * MIB);
        hub.factory.script(KERNEL, [breaking, rebuilt(&new, heeds_if_range)]);
        let parent = hub.serve(SMALL_QUOTA);
        let child = child_of(&parent, &edge, &[]);
        let reply = child.get(KERNEL);
        assert!(old.starts_with(&reply.body) || new.starts_with(&reply.body), "bytes of no one build: {reply:?}");
        child.await_whole(KERNEL, &new);
    });
}
