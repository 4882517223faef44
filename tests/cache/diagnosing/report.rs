//! The log's waits are true, and `report` reads the culprit from them.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::content::{kernel, large};
use crate::support::lines::seconds;
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, Program, Site, side_by_side};

/// The slowness under test. It must outweigh the work of a transfer on a busy machine.
const DELAY: Duration = Duration::from_secs(3);

/// A download that upstream holds up, then a hit whose client pauses.
fn log_of_two_slow_transfers(format: &str) -> String {
    let (site, gate, stored) = (Site::new(), Gate::new(), crate::support::numbered(1));
    site.run(&["add", &site.write("kernel", large()), "--as", &stored]).succeeds();
    site.factory.on(KERNEL, Answer::ok(&kernel(1)[..32 * KIB]).held_at(16 * KIB, &gate));
    let cache = site.serve(&["--log-format", format]);
    let mut starved = cache.request("GET", KERNEL).sent_from(2).start();
    let mut dawdling = cache.request("GET", &stored).sent_from(3).start();
    starved.receive(&kernel(1), KIB);
    dawdling.receive(large(), KIB);
    thread::sleep(DELAY);
    gate.open();
    starved.finish().assert_status(200);
    dawdling.finish().assert_whole(large());
    cache.stop()
}

fn report(log: &str) -> Value {
    Program::new(&["report", "--json"]).input(log.as_bytes()).run().json()
}

fn of_client<'a>(list: &'a Value, client: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["client"] == client).unwrap()
}

#[test]
fn a_slow_upstream_and_a_slow_client_are_told_apart() {
    side_by_side(["text", "json", "legacy"].map(|format| (format, format)), |format| {
        let log = log_of_two_slow_transfers(format);
        let transfers = &report(&log)["transfers"];
        for (client, culprit, other) in [("127.0.0.2", "upstream", "client"), ("127.0.0.3", "client", "upstream")] {
            let named = if format == "legacy" { "unknown" } else { culprit };
            assert_eq!(of_client(transfers, client)["bottleneck"], named, "{log}");
            if format == "text" {
                let line = log.lines().find(|line| line.contains(&format!("{client} transfer-finished"))).unwrap();
                let [most, least] = [culprit, other].map(|side| seconds(line, &format!("{side}_wait")));
                assert!(most > 2.0 && least < 0.5 && most + least <= seconds(line, "duration") + 0.002, "{line}");
            }
        }
    });
}

#[test]
fn the_wait_for_a_build_is_upstreams() {
    let (site, build) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&kernel(1)[..KIB]).after(&build));
    let cache = site.serve(&[]);
    let download = cache.start(KERNEL);
    build.await_arrivals(1);
    thread::sleep(DELAY / 3);
    build.open();
    download.finish().assert_status(200);
    assert!(seconds(&cache.line(&["cache=MISS ttfb="]), "ttfb") >= 1.0);
    assert!(seconds(&cache.line(&["transfer-finished"]), "upstream_wait") >= 0.9);
}

#[test]
fn a_client_that_restarts_from_zero_is_told_from_one_that_resumes() {
    let site = Site::new();
    site.seed(KERNEL, large());
    let cache = site.serve(&[]);
    let get = |client| cache.request("GET", KERNEL).sent_from(client);
    for (ended, client) in [2, 2, 3].into_iter().enumerate() {
        get(client).start().receive(large(), MIB);
        cache.lines(ended + 1, &["status=interrupted"]);
    }
    get(2).send().assert_whole(large());
    get(3).range(MIB..large().len()).send().assert_status(206);
    let clients = &report(&cache.stop())["clients"];
    let habits = |client| json!([of_client(clients, client)["restarts"], of_client(clients, client)["resumes"]]);
    assert_eq!((habits("127.0.0.2"), habits("127.0.0.3")), (json!([2, 0]), json!([0, 1])));
}
