//! Taking up a broken transfer without ever joining two builds.

use std::fs;

use crate::support::content::{assert_same, flipped, kernel};
use crate::support::{Answer, Gate, IMPATIENT, KERNEL, KIB, MIB, Origin, Site, side_by_side};

const HALF: usize = MIB / 2;
const TAG: &str = r#""first""#;

#[test]
fn a_cdn_transfer_resumes_by_range_with_a_fresh_link() {
    let (site, cdn, body) = (Site::new(), Origin::new(), kernel(1));
    site.factory.offer_through(&cdn, KERNEL);
    cdn.script("/object", [Answer::cdn(&body, TAG).cut_at(HALF), Answer::status(403), Answer::cdn(&body, TAG)]);
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_whole(&body);

    let resumed = cdn.gets("/object").pop().unwrap();
    assert_eq!((&*resumed.target, resumed.header("If-Range")), ("/object?signature=link-secret-3", Some(TAG)));
    assert!((HALF / 2..=HALF).contains(&resumed.resumes_from().unwrap()), "{resumed:?}");
    cache.line(&["fill-finished"]);
    assert!(cache.metric("upstream_bytes_total", &[]) < MIB + HALF);
    cache.assert_keeps_quiet_about("link-secret");
}

#[test]
fn a_weak_validator_is_no_ground_for_a_range() {
    let site = Site::new();
    site.factory.script(KERNEL, [Answer::cdn(kernel(1), r#"W/"a""#).cut_at(HALF), Answer::cdn(kernel(1), r#"W/"a""#)]);
    site.serve(&[]).get(KERNEL).assert_whole(kernel(1));
    assert_eq!(site.factory.gets(KERNEL)[1].header("Range"), None);
}

#[test]
fn readers_are_cut_when_the_build_changes_and_the_new_one_is_stored() {
    let old = kernel(1);
    let direct = |new: Vec<u8>| (Answer::ok(&old), Answer::ok(&new), new);
    let validated = |tag| (Answer::cdn(&old, TAG), Answer::cdn(kernel(2), tag), kernel(2));
    side_by_side(
        [
            ("all bytes differ", direct(kernel(2))),
            ("the last byte kept differs", direct(flipped(&old, HALF - 1))),
            ("longer", direct([&old[..], b"more"].concat())),
            ("shorter", direct(old[..MIB - 1].to_vec())),
            ("shorter than what is kept", direct(old[..KIB].to_vec())),
            (
                "shorter, with no length",
                (Answer::ok(&old).chunked(), Answer::ok(&old[..KIB]).chunked(), old[..KIB].into()),
            ),
            ("another validator", validated(r#""second""#)),
            ("the validator is gone", (Answer::cdn(&old, TAG), Answer::ok(kernel(2)), kernel(2))),
            (
                "a 200 with the old validator",
                (Answer::cdn(&old, TAG), Answer::ok(kernel(2)).header("ETag", TAG), kernel(2)),
            ),
        ],
        |(first, second, new)| {
            let (site, gate) = (Site::new(), Gate::new());
            site.factory.script(KERNEL, [first.held_at(HALF, &gate).cut_at(HALF), second]);
            let cache = site.serve(&[]);
            let mut attached = cache.start(KERNEL);
            attached.receive(&old, HALF / 2);
            gate.open();

            let cut = attached.finish();
            cut.assert_failed();
            assert_same(&cut.body, &old[..cut.body.len()]);
            cache.line(&["fill-finished", "result=stored"]);
            assert_eq!(cache.get(KERNEL).assert_whole(&new).outcome(), "HIT");
            assert_eq!(site.files("blobs"), [site.blob(&new)]);
        },
    );
}

#[test]
fn a_resumed_answer_is_checked_and_not_trusted() {
    fn partial(bytes: &[u8], first: usize, last: usize, size: usize) -> Answer {
        let range = format!("bytes {first}-{last}/{size}");
        Answer::status(206).body(bytes).header("Content-Range", &range).header("ETag", TAG)
    }
    fn rest(bytes: &[u8], from: usize) -> Answer {
        partial(bytes, from, MIB - 1, MIB)
    }
    /// The same as the first build up to the break, so that comparing an overlap proves nothing.
    fn twin() -> Vec<u8> {
        [&kernel(2)[..KIB], &kernel(1)[KIB..HALF], &kernel(2)[HALF..]].concat()
    }
    type Lie = fn(usize) -> Answer;
    let lies: [(_, Lie); 10] = [
        ("another validator", |from| rest(&twin()[from..], from).header("ETag", r#""second""#)),
        ("another size", |from| partial(&[&twin()[from..], b"x"].concat(), from, MIB, MIB + 1)),
        ("starts at zero", |_| rest(&kernel(1), 0)),
        ("starts late", |from| rest(&kernel(1)[from + 1..], from + 1)),
        ("ends early", |from| partial(&kernel(1)[from..HALF + KIB], from, HALF + KIB - 1, MIB)),
        ("shorter than it says", |from| rest(&kernel(1)[from..MIB - 1], from).chunked()),
        ("longer than it says", |from| rest(&[&kernel(1)[from..], b"more"].concat(), from).chunked()),
        ("nonsense for a range", |from| rest(&twin()[from..], from).header("Content-Range", "bytes soon")),
        ("no range at all", |from| Answer::status(206).body(&twin()[from..]).header("ETag", TAG)),
        ("416", |_| Answer::status(416)),
    ];
    side_by_side(lies, |lie| {
        let (site, body, mut attempts) = (Site::new(), kernel(1), 0);
        let honest = Answer::cdn(&body, TAG);
        site.factory.route(KERNEL, move |request| {
            attempts += 1;
            match attempts {
                1 => honest.clone().cut_at(HALF),
                2 => lie(request.resumes_from().unwrap()),
                _ => honest.clone(),
            }
        });
        let cache = site.serve(&[]);
        cache.get(KERNEL).assert_whole_or_failed(&body);
        cache.await_whole(KERNEL, &body);
        assert_same(&fs::read(format!("{}{KERNEL}", site.data)).unwrap(), &body);
    });
}

#[test]
fn one_upstreams_validator_means_nothing_to_another() {
    let (site, second) = (Site::new(), Origin::new());
    site.factory.script(KERNEL, [Answer::cdn(kernel(1), TAG).cut_at(HALF), Answer::status(503)]);
    second.on(KERNEL, Answer::cdn(kernel(2), TAG));
    let cache = site.serve(&["--upstream", &site.factory.url, "--upstream", &second.url]);
    cache.get(KERNEL).assert_whole_or_failed(&kernel(2));
    cache.await_whole(KERNEL, &kernel(2));
}

#[test]
fn a_range_that_nobody_asked_for_is_not_the_object() {
    let site = Site::new();
    let range = format!("bytes 0-{}/{MIB}", HALF - 1);
    site.factory.on(KERNEL, Answer::status(206).body(&kernel(1)[..HALF]).header("Content-Range", &range));
    site.serve(IMPATIENT).get(KERNEL).assert_failed();
    site.assert_holds_nothing();
}

#[test]
fn an_upstream_that_never_repeats_itself_is_given_up_after_three_rebuilds() {
    let (site, mut builds) = (Site::new(), 0);
    site.factory.route(KERNEL, move |_| {
        builds += 1;
        Answer::ok(kernel(builds)).cut_at(HALF)
    });
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_failed();
    cache.line(&["fill-finished", "result=failed"]);
    assert!((3..=4).contains(&cache.metric("upstream_retries_total", &["reason=rebuilt"])));
    site.assert_holds_nothing();
}

#[test]
fn a_body_that_ends_by_closing_must_be_seen_twice() {
    let (site, body) = (Site::new(), kernel(1));
    site.factory.script(KERNEL, [Answer::ok(&body).until_close().cut_at(HALF), Answer::ok(&body).until_close()]);
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_whole_or_failed(&body);
    cache.await_whole(KERNEL, &body);
    assert!(site.factory.fetches(KERNEL) >= 3, "the whole body was read only once");
}
