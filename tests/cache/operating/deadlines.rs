//! The fixed waits of 15 to 30 s. They run side by side, so that the suite sits through them once.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::content::{kernel, large};
use crate::support::lines::{count, fits, seconds};
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, PATIENCE, Site, side_by_side};

#[test]
fn fixed_deadlines_hold() {
    let cases: [(_, fn()); 5] = [
        ("a reader that takes over 30 s", a_transfer_is_followed_past_the_wait_for_the_next_head),
        ("502 after 15 s", a_client_is_told_after_15_s_of_failures_while_the_fill_goes_on),
        ("progress after 15 s", long_transfers_log_their_progress),
        ("drain for 25 s", the_drain_ends_after_25_s),
        ("head within 30 s", a_request_head_must_come_within_30_s),
    ];
    side_by_side(cases, |case| case());
}

fn a_client_is_told_after_15_s_of_failures_while_the_fill_goes_on() {
    let site = Site::offering(KERNEL, kernel(1));
    site.factory.go_down();
    let cache = site.serve(&[]);
    let began = Instant::now();
    cache.get(KERNEL).assert_error(502, "503").header("Retry-After");
    assert!(began.elapsed().as_secs() >= 14);
    site.factory.come_back();
    cache.line(&["fill-finished", "result=stored"]);
}

fn long_transfers_log_their_progress() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let cache = site.serve(&["--stall-timeout", "5m"]);
    let mut download = cache.start(KERNEL);
    download.receive(&kernel(1), MIB / 2);
    let first = cache.line(&["transfer-progress"]);
    assert!(count(&first, "sent") == MIB / 2 && seconds(&first, "duration") < 15.0, "{first}");
    let line = cache.line(&["fill-progress"]);
    let pattern = format!("* 127.0.0.1 fill-progress path={KERNEL} received=524288 size={MIB} duration=##.###s id=*");
    assert!(fits(&line, &pattern), "{line}");
    gate.open();
    download.finish().assert_whole(kernel(1));
}

fn the_drain_ends_after_25_s() {
    let site = Site::offering(KERNEL, large());
    let mut cache = site.serve(&[]);
    let mut unread = cache.start(KERNEL);
    unread.receive(large(), KIB);
    let began = Instant::now();
    cache.process.terminate();
    cache.process.wait().succeeds().says("status=interrupted");
    assert!(began.elapsed().as_secs() >= 24);
    unread.finish().assert_failed();
}

fn a_request_head_must_come_within_30_s() {
    let site = Site::new();
    let cache = site.serve(&[]);
    let began = Instant::now();
    let [silent, mut dawdling] = [(); 2].map(|()| TcpStream::connect(cache.address).unwrap());
    dawdling.write_all(b"GET /healthz HTTP/1.1\r\nHost: ").unwrap();
    for mut socket in [silent, dawdling] {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
        assert!(began.elapsed().as_secs() >= 29);
    }
}

fn a_transfer_is_followed_past_the_wait_for_the_next_head() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let cache = site.serve(&[]);
    let mut download = cache.start(KERNEL);
    download.receive(&kernel(1), KIB);
    std::thread::sleep(Duration::from_secs(32));
    download.finish().assert_whole(kernel(1));
    assert_eq!(count(&cache.line(&["transfer-finished", "status=complete"]), "delivered"), MIB);
}
