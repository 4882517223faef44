//! One fill on several connections, against sources that are bad at ranges.

use std::fs;
use std::time::Duration;

use crate::support::content::{digest, flipped, starting_with};
use crate::support::{Answer, INSTALLER, KERNEL, KIB, MIB, Server, Site, side_by_side};

const SIZE: usize = 6 * MIB;
/// Slow enough that more connections are worth opening.
const RATE: usize = 2 * MIB;
const TAG: &str = r#""first""#;

fn build(seed: u64) -> Vec<u8> {
    starting_with(b"MZ", seed, SIZE)
}

fn paced(body: &[u8], tag: &str) -> Answer {
    Answer::cdn(body, tag).at_rate(RATE)
}

#[track_caller]
fn assert_stored(site: &Site, cache: &Server, body: &[u8]) {
    cache.line(&["fill-finished", "result=stored"]);
    assert!(site.factory.bounded_ranges() > 0, "no range was asked for");
    assert!(fs::read(site.blob(body)).unwrap() == body);
    assert_eq!((site.files("blobs").len(), site.files("partial").len()), (1, 0));
}

#[test]
fn a_slow_source_is_read_as_ranges_unless_one_connection_is_asked_for() {
    side_by_side([("four", "4"), ("one", "1")], |connections| {
        let (site, body) = (Site::new(), build(1));
        site.factory.on(KERNEL, paced(&body, TAG));
        let cache = site.serve(&["--fill-connections", connections]);
        cache.get(KERNEL).assert_whole(&body);
        if connections == "1" {
            return assert_eq!(site.factory.fetches(KERNEL), 1);
        }
        assert_stored(&site, &cache, &body);
        assert!(site.factory.gets(KERNEL)[1..].iter().all(|range| range.header("If-Range") == Some(TAG)));
        assert!(cache.metric("upstream_beside_bytes_total", &[]) >= MIB);
        assert!(cache.metric("upstream_bytes_total", &[]) < SIZE + MIB);
    });
}

#[test]
fn a_bad_range_costs_the_client_nothing() {
    fn part(bytes: &[u8], first: usize, last: usize) -> Answer {
        let range = format!("bytes {first}-{last}/{SIZE}");
        Answer::status(206).body(bytes).header("Content-Range", &range).header("ETag", TAG)
    }
    type Lie = fn(&[u8], usize, usize) -> Answer;
    let lies: [(_, Lie); 7] = [
        ("the whole", |body, _, _| Answer::ok(body).header("ETag", TAG)),
        ("another range", |body, first, last| part(&body[first - KIB..=last], first - KIB, last)),
        ("other bytes than it says", |body, first, last| part(&body[first - 1..last], first, last)),
        ("shorter than it says", |body, first, last| part(&body[first..last - KIB], first, last).chunked()),
        ("longer than it says", |body, first, last| part(&[&body[first..=last], b"x"].concat(), first, last).chunked()),
        ("403", |_, _, _| Answer::status(403)),
        ("429", |_, _, _| Answer::status(429)),
    ];
    side_by_side(lies, |lie| {
        let (site, body, mut lies_left) = (Site::new(), build(1), 3);
        let honest = paced(&body, TAG);
        site.factory.route(KERNEL, move |request| match request.resumes_from().zip(request.last_wanted()) {
            Some((first, last)) if lies_left > 0 => {
                lies_left -= 1;
                lie(&body, first, last)
            }
            _ => honest.clone(),
        });
        let cache = site.serve(&[]);
        cache.get(KERNEL).assert_whole(build(1));
        assert_stored(&site, &cache, &build(1));
    });
}

#[test]
fn a_429_returns_the_fill_to_one_connection() {
    let site = Site::new();
    site.factory.script(KERNEL, [paced(&build(1), TAG), Answer::status(429)]);
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_whole(build(1));
    assert!((1..=3).contains(&site.factory.bounded_ranges()), "{:?}", site.factory.seen());
}

#[test]
fn so_does_a_429_to_its_first_request() {
    let site = Site::new();
    site.factory.script(KERNEL, [Answer::status(429), paced(&build(1), TAG)]);
    site.serve(&[]).get(KERNEL).assert_whole(build(1));
    assert_eq!(site.factory.fetches(KERNEL), 2);
}

#[test]
fn a_source_that_is_slow_to_answer_is_still_read_as_ranges() {
    let (site, body) = (Site::new(), starting_with(b"MZ", 1, 8 * SIZE));
    site.factory.on(KERNEL, Answer::cdn(&body, TAG).at_rate(8 * MIB).delayed(Duration::from_secs(1)));
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_whole(&body);
    assert!(cache.metric("upstream_beside_bytes_total", &[]) >= SIZE);
}

#[test]
fn a_rebuild_between_ranges_gives_one_build_or_a_cut() {
    let old = build(1);
    // It differs in one byte of each 256 KiB, so that an overlap proves little.
    let mut new = old.clone();
    new.iter_mut().skip(100 * KIB).step_by(256 * KIB).for_each(|byte| *byte ^= 1);
    let cases = [
        ("at the first range", (1, true)),
        ("at the third", (3, true)),
        ("at the first, If-Range ignored", (1, false)),
        ("at the third, If-Range ignored", (3, false)),
    ];
    side_by_side(cases, |(old_answers, heeds_if_range)| {
        let (site, rebuilt) = (Site::new(), paced(&new, r#""second""#));
        let mut answers = vec![paced(&old, TAG); old_answers];
        answers.push(if heeds_if_range { rebuilt } else { rebuilt.ignoring_if_range() });
        site.factory.script(KERNEL, answers);
        let cache = site.serve(&[]);
        let reply = cache.get(KERNEL);
        assert!(old.starts_with(&reply.body) && reply.complete == (reply.body.len() == SIZE));
        assert_stored(&site, &cache, if reply.complete { &old } else { &new });
    });
}

#[test]
fn a_layer_that_a_range_spoilt_is_fetched_again_on_one_connection() {
    side_by_side([("at once", false), ("after starting over", true)], |mut starts_badly| {
        let (site, layer) = (Site::new(), build(1));
        let path = format!("/v2/{INSTALLER}/blobs/{}", digest(&layer));
        let (whole, ranged) = (paced(&layer, TAG), paced(&flipped(&layer, SIZE - 1), TAG));
        site.factory.route(&path, move |request| {
            if std::mem::take(&mut starts_badly) {
                return Answer::ok(&build(2)[..MIB]).cut_at(KIB);
            }
            request.resumes_from().map_or(&whole, |_| &ranged).clone()
        });
        let cache = site.serve(&[]);
        let reply = cache.get(&path);
        assert!(!reply.complete || reply.body == layer);
        assert!(cache.line(&["fill-finished"]).contains("result=stored"));
        assert_stored(&site, &cache, &layer);
    });
}
