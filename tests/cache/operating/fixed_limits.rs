//! The table of limits, and descriptors.

use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::content::kernel;
use crate::support::{Answer, Gate, IMPATIENT, KERNEL, KIB, MIB, Seen, Site, eventually, numbered};

#[test]
fn a_request_head_is_limited_to_32_kib() {
    let site = Site::new();
    let cache = site.serve(&[]);
    cache.get_with("/healthz", &[("X-Padding", &"a".repeat(30 * KIB))]).assert_status(200);
    cache.get_with(KERNEL, &[("X-Padding", &"a".repeat(33 * KIB))]).assert_status(431);
    assert!(matches!(cache.get(&format!("{KERNEL}?{}", "a".repeat(33 * KIB))).status, 414 | 431));
    site.factory.assert_never_dialled();
}

#[test]
fn an_oversized_object_is_refused_with_or_without_a_length() {
    let site = Site::offering(KERNEL, kernel(1));
    site.factory.on(&numbered(1), Answer::ok(kernel(1)).chunked());
    let cache = site.serve(&[IMPATIENT, &["--max-object-size", "512KiB"]].concat());
    let refusal = cache.get(KERNEL);
    assert!(refusal.status >= 400 && refusal.text().contains("max-object-size"), "{refusal:?}");
    assert!(!cache.get(&numbered(1)).succeeded());
    site.assert_holds_nothing();
    site.warm(&cache, &numbered(2), &kernel(1)[..MIB / 2]);
}

#[test]
fn fills_queue_and_one_client_cannot_starve_another() {
    let (site, gate, body) = (Site::new(), Gate::new(), &kernel(1)[..KIB]);
    // Nothing shows that a request is queued, so the fills are slow enough for the last one to join the line.
    site.factory.answer_everything(Answer::ok(body).after(&gate).trickled(KIB / 2, Duration::from_millis(80)));
    let cache = site.serve(&["--max-fills", "1"]);
    let start = |patch, client| cache.request("GET", &numbered(patch)).sent_from(client).start();
    let mut downloads: Vec<_> = (0..20).map(|patch| start(patch, 2)).collect();
    gate.await_arrivals(1);
    downloads.push(start(20, 3));
    cache.get("/healthz").assert_status(200);
    assert_eq!(site.factory.seen().len(), 1);
    gate.open();
    for download in downloads {
        download.finish().assert_whole(body);
    }
    let turn = site.factory.seen().iter().map(Seen::path).position(|path| path == numbered(20)).unwrap();
    assert!(turn < 15, "the second client's turn was {turn}");
}

#[test]
fn a_full_queue_refuses_misses_and_still_serves_hits() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let site = Site::new();
    let cache = site.serve(&["--max-fills", "1"]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.factory.answer_everything(Answer::status(404).after(&Gate::new()));
    let _waiting: Vec<_> = (0..1030).map(|patch| cache.start(&numbered(patch))).collect();
    cache.lines(5, &["\" 503 "]);
    cache.get(&numbered(2000)).assert_error(503, "fills").header("Retry-After");
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_connection_past_the_limit_is_refused_at_once() {
    let site = Site::new();
    let cache = site.serve(&["--max-connections", "3"]);
    let mut held = [(); 3].map(|()| cache.start("/healthz"));
    for connection in &mut held {
        connection.read_up_to(usize::MAX).assert_status(200);
    }
    cache.get(KERNEL).assert_error(503, "connections");
    drop(held);
    eventually("room for a connection", || cache.get("/healthz").status == 200);
}

#[test]
fn clients_that_leave_a_held_fill_release_their_sockets_at_once() {
    let (site, body) = (Site::new(), kernel(1));
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &Gate::new()));
    let cache = site.serve(&["--stall-timeout", "1h"]);
    let mut stays = cache.start(KERNEL);
    stays.receive(&body, KIB);
    let before = cache.open_sockets();
    for _ in 0..20 {
        cache.start(KERNEL).receive(&body, MIB / 2);
        drop(cache.request("GET", KERNEL).range(MIB - 1..MIB).start());
    }
    eventually("their sockets to close", || cache.open_sockets() <= before);
}

#[test]
fn running_out_of_descriptors_ends_nothing_and_loses_nothing() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let cache = site.serve(&[]);
    cache.await_ready();
    let mut early = cache.start("/healthz");
    early.read_up_to(usize::MAX).assert_status(200);
    cache.limit(Resource::Nofile, 40);
    let crowd: Vec<_> = (0..60).map(|_| TcpStream::connect(cache.address).unwrap()).collect();
    eventually("the descriptors to run out", || cache.descriptors().len() >= 39);
    cache.request("GET", KERNEL).reusing(early).finish().assert_whole_or_failed(&kernel(1));
    drop(crowd);
    cache.await_whole(KERNEL, &kernel(1));
    assert!(site.is_pinned(KERNEL));
    assert_eq!(site.factory.fetches(KERNEL), 1);
}

#[test]
fn a_client_that_sends_all_of_a_refused_body_before_it_reads_gets_the_refusal() {
    use std::io::{Read, Write};

    let site = Site::new();
    let cache = site.serve(&[]);
    let mut stream = std::net::TcpStream::connect(cache.url().trim_start_matches("http://")).unwrap();
    let head = format!("POST /schematics HTTP/1.1\r\nHost: cache\r\nContent-Length: {}\r\n\r\n", 16 << 20);
    stream.write_all(&[head.as_bytes(), &vec![b'#'; 16 << 20]].concat()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
}
