//! The log, the report and the status say who was slow, who waits and what failed.

use serde_json::{Value, json};

use crate::support::content::{kernel, starting_with};
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, Program, Server, Site, eventually, numbered};

fn column(cache: &Server, query: &str, list: &str, field: &str) -> Value {
    let status = cache.get(&format!("/status.json?q={query}")).json();
    status[list].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn report(site: &Site, log: &str, flags: &[&str]) -> Value {
    let log = site.write("access.log", log);
    serde_json::from_slice(&Program::new(&[&["report", "--json", &log], flags].concat()).run().succeeds().stdout)
        .unwrap()
}

#[test]
fn bytes_that_a_client_left_in_the_socket_are_not_delivered() {
    let (site, body) = (Site::new(), starting_with(b"MZ", 1, 16 * MIB));
    site.seed(KERNEL, &body);
    let cache = site.serve(&[]);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    eventually("a full window", || column(&cache, "", "transfers", "client_limit") == json!(["reader"]));
    drop(download);
    let transfer = &report(&site, &cache.line(&["transfer-finished"]), &[])["transfers"][0];
    assert!(
        (KIB as u64..transfer["sent"].as_u64().unwrap()).contains(&transfer["delivered"].as_u64().unwrap()),
        "{transfer}"
    );
}

#[test]
fn a_head_that_missed_and_its_get_are_one_miss_of_upstreams() {
    let (site, start) = (Site::new(), "10.0.0.7");
    let log = format!(
        "08:00:20 {start} \"HEAD {KERNEL} HTTP/1.1\" 200 cache=MISS ttfb=20.000s id=1 upstream_wait=19.000s\n\
         08:00:21 {start} transfer-finished status=complete path={KERNEL} range=full requested=9 sent=9 duration=1.000s \
         cache=HIT upstream_wait=0.000s client_wait=1.000s id=2\n\
         08:00:22 {start} \"GET {KERNEL} HTTP/1.1\" 200 cache=HIT ttfb=0.000s id=3 upstream_wait=0.000s\n"
    );
    let pods = "\u{feff}NAMESPACE  NAME  READY  STATUS  RESTARTS  AGE  IP  NODE\r\nvms  importer-1  1/1  Running  2 (5m ago)  9m  10.0.0.7  a\r\n";
    let report = report(&site, &log, &["--names", &site.write("pods", pods)]);
    let (client, summary) = (&report["clients"][0], &report["summary"]);
    assert_eq!([&client["bottleneck"], &client["name"]], ["upstream", "vms/importer-1"]);
    assert_eq!(
        [&summary["cache"], &summary["samples"][0]["mean"], &summary["unfinished"]],
        [&json!({"MISS": 1}), &json!(21.0), &json!(1)]
    );
}

#[test]
fn the_status_lists_who_waits_and_what_failed() {
    let (site, sum) = (Site::new(), format!("{KERNEL}.sha256"));
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &Gate::new()));
    site.factory.on(&numbered(1), Answer::status(503));
    let cache = site.serve(&["--give-up-after", "1s"]);
    let _waiting = cache.start(&sum);
    eventually("the wait", || column(&cache, "", "waiting", "waiting_for") == json!(["download"]));
    assert_eq!(column(&cache, "", "waiting", "path"), json!([sum]));
    cache.get(&numbered(1)).assert_status(502);
    assert_eq!(column(&cache, "503", "failures", "path"), json!([numbered(1)]));
}

#[test]
fn the_filter_takes_a_version_whole_and_knows_pins() {
    let site = Site::new();
    site.seed(&numbered(1), &kernel(1));
    let cache = site.serve(&[]);
    site.warm(&cache, &numbered(10), &kernel(2));
    eventually("both", || column(&cache, "", "objects", "complete") == json!([true, true]));
    for query in ["v1.12.1", "pinned"] {
        assert_eq!(column(&cache, query, "objects", "name"), json!([numbered(1)]), "{query}");
    }
}
