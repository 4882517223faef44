//! One fill for any number of clients, who read it as it grows.

use crate::support::content::{kernel, large};
use crate::support::{Answer, Download, Gate, KERNEL, KIB, MIB, Site, eventually, numbered};

#[test]
fn a_herd_streams_from_one_fill() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &gate));
    let cache = site.serve(&[]);
    let mut herd: Vec<Download> = (0..100).map(|_| cache.start(KERNEL)).collect();
    for download in &mut herd {
        download.receive(&body, MIB / 2);
    }
    gate.open();
    let outcomes: Vec<_> = herd.into_iter().map(|one| one.finish().assert_whole(&body).outcome().to_owned()).collect();
    let count = |outcome| outcomes.iter().filter(|got| *got == outcome).count();
    assert_eq!((count("MISS"), count("JOIN"), site.factory.seen().len()), (1, 99, 1));
}

#[test]
fn clients_arriving_around_the_commit_cause_no_second_fetch() {
    let (site, body) = (Site::new(), kernel(1)[..20 * KIB].to_vec());
    let cache = site.serve(&[]);
    for path in (0..10).map(numbered) {
        site.factory.offer(&path, &body);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| while cache.range(&path, 0..1).assert_part(&body, 0..1).outcome() != "HIT" {});
            }
        });
        assert_eq!(site.factory.fetches(&path), 1);
    }
}

#[test]
fn a_head_or_a_range_starts_a_whole_fill_that_outlives_it() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    let paths = [0, 1, 2].map(numbered);
    for path in &paths {
        site.factory.on(path, Answer::cdn(&body, r#""a""#).held_at(MIB / 2, &gate));
    }
    let cache = site.serve(&[]);
    assert_eq!(cache.head(&paths[0]).assert_status(200).header("Content-Length"), MIB.to_string());
    cache.range(&paths[1], 0..1).assert_part(&body, 0..1);
    cache.start(&paths[2]).receive(&body, KIB);
    cache.line(&["transfer-finished", "status=interrupted"]);
    gate.open();

    cache.await_metric("fills_total", &["result=stored"], 3);
    for path in &paths {
        assert_eq!(cache.get(path).assert_whole(&body).outcome(), "HIT");
    }
    assert_eq!(site.factory.seen().len(), 3);
}

#[test]
fn ranges_beyond_the_fill_point_wait_for_their_bytes() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &gate));
    let cache = site.serve(&[]);
    let spans = [KIB..MIB - KIB, MIB / 2..MIB / 2 + 1, MIB - 12..MIB];
    let mut waiting = spans.clone().map(|span| cache.request("GET", KERNEL).range(span).start());
    assert_eq!(waiting[0].read_up_to(KIB).body.len(), KIB);
    cache.range(KERNEL, 9..MIB / 2).assert_part(&body, 9..MIB / 2);
    gate.open();
    for (download, span) in waiting.into_iter().zip(spans) {
        download.finish().assert_part(&body, span);
    }
}

#[test]
fn a_build_goes_on_after_its_client_lost_patience() {
    let (site, body, build) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).after(&build));
    let cache = site.serve(&[]);
    let impatient = cache.start(KERNEL);
    build.await_arrivals(1);
    let sockets = cache.open_sockets();
    drop(impatient);
    eventually("the cache to notice", || cache.open_sockets() < sockets);
    build.open();
    cache.line(&["fill-finished", "result=stored"]);
    cache.get(KERNEL).assert_whole(&body);
    assert_eq!(site.factory.seen().len(), 1);
}

#[test]
fn a_client_that_reads_nothing_slows_nobody() {
    let site = Site::offering(KERNEL, large());
    let cache = site.serve(&[]);
    let mut unread = cache.start(KERNEL);
    unread.receive(large(), 512);
    let tail = large().len() - 512..large().len();
    cache.range(KERNEL, tail.clone()).assert_part(large(), tail);
    assert_eq!(cache.get(KERNEL).assert_whole(large()).outcome(), "HIT");
    unread.finish().assert_whole(large());
    assert_eq!(site.factory.seen().len(), 1);
}

#[test]
fn without_a_length_only_a_plain_get_streams() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).chunked().held_at(MIB / 2, &gate));
    let cache = site.serve(&[]);
    let head = cache.request("HEAD", KERNEL).start();
    let range = cache.request("GET", KERNEL).range(0..1).start();
    let old = cache.request("GET", KERNEL).http_1_0().start();
    let mut plain = cache.start(KERNEL);
    plain.receive(&body, MIB / 4);
    gate.open();

    plain.finish().assert_whole(&body);
    range.finish().assert_part(&body, 0..1);
    assert_eq!(head.finish().assert_status(200).header("Content-Length"), MIB.to_string());
    assert_eq!(old.finish().assert_whole(&body).header("Content-Length"), MIB.to_string());
    assert_eq!(site.factory.seen().len(), 1);
}

#[test]
fn whoever_has_the_last_byte_can_rely_on_the_commit() {
    let site = Site::new();
    for (patch, answer) in [Answer::ok(kernel(1)), Answer::ok(kernel(1)).chunked()].into_iter().enumerate() {
        site.factory.on(&numbered(patch), answer);
        let mut cache = site.serve(&[]);
        cache.get(&numbered(patch)).assert_whole(kernel(1));
        cache.process.kill();
        site.serve(&["--offline"]).get(&numbered(patch)).assert_whole(kernel(1));
    }
}
