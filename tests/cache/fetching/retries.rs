//! An upstream that fails, and other upstreams to fall back on.

use std::time::Duration;

use crate::support::content::{disk_xz, kernel};
use crate::support::lines::{count, field};
use crate::support::{
    Answer, ClosedPort, DISK, Gate, IMPATIENT, KERNEL, KIB, MIB, Origin, Site, numbered, side_by_side,
};

#[test]
fn a_broken_transfer_goes_unnoticed() {
    let body = kernel(1);
    let whole = || Answer::ok(&body);
    side_by_side(
        [
            ("cut", (whole().cut_at(MIB / 2), "network")),
            ("reset", (whole().reset_at(MIB / 2), "network")),
            ("cut before the body", (whole().cut_at(0), "network")),
            ("cut before the last byte", (whole().cut_at(MIB - 1), "network")),
            ("cut before the last chunk", (whole().chunked().cut_at(MIB), "network")),
            ("stall", (whole().stalled_at(MIB / 2), "stall")),
            ("stall before the body", (whole().stalled_at(0), "stall")),
            ("500", (Answer::status(500), "status")),
            ("503", (Answer::status(503), "status")),
            ("429", (Answer::status(429), "status")),
        ],
        |(broken, reason)| {
            let site = Site::new();
            site.factory.script(KERNEL, [broken, whole()]);
            let cache = site.serve(&["--stall-timeout", if reason == "stall" { "1s" } else { "1m" }]);
            cache.get(KERNEL).assert_whole(&body);
            assert_eq!(field(&cache.line(&["fill-retry"]), "reason"), reason);
            assert!(cache.metric("upstream_retries_total", &[&format!("reason={reason}")]) >= 1);
        },
    );
}

#[test]
fn a_reread_that_breaks_earlier_loses_nothing() {
    let (site, body) = (Site::new(), disk_xz(1));
    let whole = || Answer::ok(&body);
    site.factory.script(DISK, [whole().cut_at(200 * KIB), whole().cut_at(50 * KIB), whole()]);
    let cache = site.serve(&[]);
    cache.get(DISK).assert_whole(&body);
    let retries = cache.lines(2, &["fill-retry"]);
    let progress: Vec<_> = retries.iter().map(|line| (count(line, "offset"), count(line, "kept"))).collect();
    assert_eq!(progress, [(200 * KIB, 0); 2], "with no validator, all is read again");
    assert_eq!(cache.metric("upstream_refetched_bytes_total", &[]), 250 * KIB);
}

#[test]
fn retries_back_off_and_honour_retry_after() {
    let site = Site::new();
    let (down, busy) = (Answer::status(503), Answer::status(429).header("Retry-After", "2"));
    site.factory.script(&numbered(1), [down.clone(), down.clone(), down, Answer::ok(kernel(1))]);
    site.factory.script(&numbered(2), [busy, Answer::ok(kernel(1))]);
    let cache = site.serve(&[]);
    for download in [1, 2].map(|patch| cache.start(&numbered(patch))) {
        download.finish().assert_whole(kernel(1));
    }
    let waited = |patch| {
        let attempts = site.factory.gets(&numbered(patch));
        attempts.last().unwrap().at - attempts[0].at
    };
    // 250, 500 and 1,000 ms, of which jitter may take half.
    assert!(waited(1) >= Duration::from_millis(875), "{:?}", waited(1));
    assert!(waited(2) >= Duration::from_secs(2), "{:?}", waited(2));
}

#[test]
fn a_long_build_is_no_stall() {
    let (site, build) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&build));
    site.factory.on(&numbered(1), Answer::ok(kernel(1)).stalled_at(KIB));
    let cache = site.serve(&["--stall-timeout", "1s", "--give-up-after", "500ms"]);
    let waiting = cache.start(KERNEL);
    build.await_arrivals(1);
    // A fill that began later has run into both limits.
    cache.get(&numbered(1)).assert_failed();
    assert_eq!(site.factory.fetches(KERNEL), 1);
    build.open();
    waiting.finish().assert_whole(kernel(1));
}

#[test]
fn a_build_that_never_ends_is_asked_for_again() {
    let site = Site::new();
    site.factory.script(KERNEL, [Answer::ok(kernel(1)).after(&Gate::new()), Answer::ok(kernel(1))]);
    let cache = site.serve(&["--build-timeout", "1s"]);
    cache.get(KERNEL).assert_whole(kernel(1));
    cache.line(&["fill-retry", "reason=timeout"]);
}

#[test]
fn an_attempt_that_is_receiving_is_never_given_up() {
    let (site, body) = (Site::new(), kernel(1));
    // The reread gains no new byte for longer than the limit, and is still not cut.
    let slow = Answer::ok(&body).trickled(32 * KIB, Duration::from_millis(100));
    site.factory.script(KERNEL, [Answer::ok(&body).cut_at(MIB - KIB), slow]);
    site.serve(&["--give-up-after", "2s"]).get(KERNEL).assert_whole(&body);
    assert_eq!(site.factory.fetches(KERNEL), 2);
}

#[test]
fn each_gain_restarts_the_wait_before_giving_up() {
    let (site, body) = (Site::new(), kernel(1));
    let slow = Answer::cdn(&body, r#""a""#).trickled(20 * KIB, Duration::from_millis(100));
    let mut attempts: Vec<_> = (1..5).map(|n| slow.clone().cut_at(n * 200 * KIB)).collect();
    attempts.push(Answer::cdn(&body, r#""a""#));
    site.factory.script(KERNEL, attempts);
    site.serve(&["--give-up-after", "3s"]).get(KERNEL).assert_whole(&body);
}

#[test]
fn a_fill_that_gives_up_fails_every_kind_of_client_and_leaves_nothing() {
    let broken = Answer::ok(kernel(1)).cut_at(MIB / 2);
    side_by_side([("length", broken.clone()), ("chunked", broken.chunked())], |answer| {
        let site = Site::new();
        site.factory.on(KERNEL, answer);
        let cache = site.serve(IMPATIENT);
        let get = || cache.request("GET", KERNEL);
        let clients = [get(), get().http_1_0(), get().range(KIB..MIB), get().range(MIB - 1..MIB)];
        for download in clients.map(|request| request.start()) {
            download.finish().assert_failed();
        }
        cache.line(&["fill-finished", "result=failed"]);
        cache.await_metric("fills_in_flight", &[], 0);
        site.assert_holds_nothing();
        site.factory.offer(KERNEL, kernel(1));
        cache.await_whole(KERNEL, &kernel(1));
    });
}

#[test]
fn a_dead_upstream_is_a_502_that_says_why_and_when_to_return() {
    let (site, dead) = (Site::new(), ClosedPort::new());
    let cache = site.serve(&[IMPATIENT, &["--upstream", &dead.url]].concat());
    cache.get(KERNEL).assert_error(502, "refused").header("Retry-After").parse::<u32>().unwrap();
    cache.get("/readyz").assert_status(200);
}

#[test]
fn later_upstreams_are_tried_at_once_after_a_failure() {
    let (site, dead, busy, broken) = (Site::new(), ClosedPort::new(), Origin::new(), Origin::new());
    busy.answer_everything(Answer::status(429).header("Retry-After", "3600"));
    broken.go_down();
    site.factory.offer(&format!("/mirror/talos{KERNEL}"), kernel(1));
    let upstreams = [&dead.url, &busy.url, &broken.url, &site.factory.at("/mirror/talos/")];
    let cache = site.serve(&upstreams.map(|url| ["--upstream", url]).concat());
    cache.get(KERNEL).assert_whole(kernel(1));
    assert_eq!((busy.seen().len(), broken.seen().len()), (1, 1));
}

#[test]
fn a_later_upstream_is_not_asked_when_the_first_has_an_answer() {
    let (site, second) = (Site::offering(KERNEL, kernel(1)), Origin::new());
    second.answer_everything(Answer::ok(kernel(2)));
    let cache = site.serve(&["--upstream", &site.factory.url, "--upstream", &second.url]);
    cache.get(KERNEL).assert_whole(kernel(1));
    cache.get(&numbered(1)).assert_status(404);
    second.assert_never_dialled();
}

#[test]
fn a_later_upstream_finishes_what_the_first_keeps_breaking() {
    let (site, second) = (Site::new(), Origin::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).cut_at(MIB / 2));
    second.offer(KERNEL, kernel(1));
    site.serve(&["--upstream", &site.factory.url, "--upstream", &second.url]).get(KERNEL).assert_whole(kernel(1));
}
