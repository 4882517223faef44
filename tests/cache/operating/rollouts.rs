//! What replacing a server needs of it: a drain, a reset for those it cuts, and a wait for the data directory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::content::{kernel, large};
use crate::support::{Answer, Gate, KERNEL, Server, Site, eventually, wait_for};

#[test]
fn a_download_that_outlasts_the_drain_is_reset() {
    let site = Site::new();
    site.seed(KERNEL, large());
    let mut cache = site.serve(&["--drain-timeout", "300ms"]);
    let mut client = TcpStream::connect(cache.address).unwrap();
    write!(client, "GET {KERNEL} HTTP/1.1\r\nHost: cache\r\n\r\n").unwrap();
    client.read_exact(&mut [0; 100]).unwrap();
    cache.process.terminate();
    cache.process.wait().succeeds().says("cutting 1 connections");
    // Nothing more is read, so a FIN would still be waiting behind the body.
    let error = wait_for("the reset", || client.take_error().unwrap());
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn the_drain_covers_a_wait_for_a_build_and_ends_with_it() {
    let (site, build) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&build));
    let mut cache = site.serve(&["--drain-timeout", "1h"]);
    let download = cache.start(KERNEL);
    build.await_arrivals(1);
    cache.process.terminate();
    eventually("the drain", || cache.get("/readyz").status == 503);
    build.open();
    download.finish().assert_whole(kernel(1));
    cache.process.wait().succeeds();
}

#[test]
fn a_successor_waits_for_the_data_directory_and_says_so() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let first = site.serve(&[]);
    site.run(&["serve", "--wait-for-lock", "200ms"]).fails(1).says("--wait-for-lock");

    let successor = site.program(&["serve", "--wait-for-lock", "1h"]).spawn();
    eventually("the wait", || successor.stderr().contains("waiting up to 1h for another server"));
    first.stop();
    Server::of(successor).get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_successor_that_is_still_waiting_stops_in_good_order() {
    let site = Site::new();
    let _first = site.serve(&[]);
    let mut successor = site.program(&["serve", "--wait-for-lock", "1h"]).spawn();
    eventually("the wait", || successor.stderr().contains("waiting"));
    successor.terminate();
    successor.wait().succeeds();
}

#[test]
fn a_seed_that_upstream_lacks_is_asked_for_ever_more_rarely() {
    let site = Site::new();
    let began = Instant::now();
    let _cache = site.serve(&["--seed", KERNEL]);
    // Pauses of 1, 2, 4 and 8 s lead to the fifth request, and one of 16 s follows.
    eventually("five requests", || site.factory.fetches(KERNEL) == 5);
    assert!(began.elapsed() >= Duration::from_secs(15));
    thread::sleep(Duration::from_secs(12));
    assert_eq!(site.factory.fetches(KERNEL), 5);
}

#[test]
fn a_seed_that_upstream_lacks_is_asked_for_once_in_each_tag_ttl() {
    let site = Site::new();
    let cache = site.serve(&["--seed", KERNEL, "--tag-ttl", "1s"]);
    eventually("requests that doubling pauses would take minutes for", || site.factory.fetches(KERNEL) >= 8);
    site.factory.offer(KERNEL, kernel(1));
    cache.await_ready();
}

#[test]
fn a_missing_seed_that_is_added_by_hand_makes_the_server_ready() {
    let site = Site::new();
    let cache = site.serve(&["--seed", KERNEL]);
    eventually("a refusal", || cache.get("/readyz").text().contains("404"));
    site.run(&["add", &site.write("kernel", kernel(1)), "--as", KERNEL]).succeeds();
    cache.await_ready();
}

#[test]
fn the_status_page_shows_urls_under_the_base_that_it_is_given() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let script = site.factory.offer_pxe("https://pxe.invalid");
    let cache = site.serve(&["--ops-listen", "127.0.0.1:0", "--status-base-url", "http://cache.tools.svc"]);
    assert!(cache.ops().get("/").text().contains(&format!("http://cache.tools.svc{KERNEL}")));
    assert!(cache.get(&script).text().contains(&cache.url()), "a script still follows the request's host");
}
