//! The log, the report and the status say who was slow, who waits and what failed.

use serde_json::{Value, json};

use crate::support::content::{kernel, starting_with};
use crate::support::lines::seconds;
use crate::support::{
    Answer, Gate, KERNEL, KIB, MIB, Program, SCHEMATIC, Server, Site, eventually, numbered, pxe_script,
};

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

#[test]
fn a_client_that_leaves_a_written_body_unread_has_interrupted_it() {
    for (format, status) in [("text", "status=interrupted"), ("legacy", "status=complete")] {
        let site = Site::new();
        site.seed(KERNEL, &kernel(1));
        let cache = site.serve(&["--log-format", format]);
        let mut download = cache.start(KERNEL);
        download.receive(&kernel(1), KIB);
        cache.await_metric("sent_bytes_total", &[], MIB);
        drop(download);
        assert!(cache.line(&["transfer-finished"]).contains(status));
    }
}

#[test]
fn a_client_that_leaves_before_its_headers_is_logged_and_shown() {
    let (site, gate, path) = (Site::new(), Gate::new(), "/v2/acme/app/manifests/v1");
    site.factory.on(path, Answer::status(404).after(&gate));
    let cache = site.serve(&["--registry", &format!("ghcr.io={}", site.factory.url)]);
    let waiting = cache.start(&format!("{path}?ns=ghcr.io"));
    eventually("the wait", || column(&cache, "ghcr.io/acme/app:v1", "waiting", "duration")[0].as_f64() > Some(0.1));
    drop(waiting);
    let line = cache.line(&[path, " 499 "]);
    assert_eq!(report(&site, &line, &[])["clients"][0]["bottleneck"], "upstream");
    eventually("the failure", || column(&cache, "left", "failures", "path") == json!([path]));
    gate.open();
}

#[test]
fn an_answer_that_is_made_from_another_has_its_wait() {
    let site = Site::new();
    let (script, tags) = (format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64"), "/v2/app/tags/list");
    let cache = site.serve(&[]);
    for (source, answer, path) in [
        (KERNEL, Answer::ok(kernel(1)), format!("{KERNEL}.sha256")),
        (&script, Answer::ok(pxe_script(&site.factory.url)), script.clone()),
        (tags, Answer::json(&json!({"tags": ["a", "b"]})), format!("{tags}?n=1")),
    ] {
        let gate = Gate::new();
        site.factory.on(source, answer.after(&gate));
        let download = cache.start(&path);
        eventually("a long wait", || column(&cache, "", "fills", "duration")[0].as_f64() > Some(0.1));
        gate.open();
        download.finish().assert_status(200);
        assert!(seconds(&cache.line(&[source, "HTTP/1.1"]), "upstream_wait") >= 0.1, "{path}");
    }
}

#[test]
fn json_has_the_delivery_of_every_transfer_and_the_wait_of_every_request() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let cache = site.serve(&["--log-format", "json"]);
    cache.get(KERNEL).assert_whole(kernel(1));
    let [request, transfer] =
        ["\"request\"", "transfer-finished"].map(|event| serde_json::from_str::<Value>(&cache.line(&[event])).unwrap());
    assert_eq!([&request["upstream_wait"], &transfer["delivered"]], [&json!(0.0), &json!(MIB)]);
    assert!(transfer["rtt"].is_number() && transfer["retransmits"].is_number(), "{transfer}");
}

#[test]
fn the_download_after_an_importers_false_start_has_the_heads_wait() {
    let transfer = |second, status, range, sent| {
        format!(
            "08:00:{second} 10.0.0.7 transfer-finished status={status} path={KERNEL} range={range} requested=9 sent={sent} \
             duration=1.000s cache=HIT upstream_wait=0.000s client_wait=1.000s id={second}\n"
        )
    };
    let log = [
        format!(
            "08:00:20 10.0.0.7 \"HEAD {KERNEL} HTTP/1.1\" 200 cache=MISS ttfb=20.000s id=1 upstream_wait=19.000s\n"
        ),
        transfer(21, "interrupted", "full", 2),
        transfer(22, "complete", "2-3/9", 2),
        transfer(23, "complete", "full", 9),
    ];
    let summary = &report(&Site::new(), &log.concat(), &[])["summary"];
    assert_eq!(summary["cache"], json!({"HIT": 2, "MISS": 1}));
    assert_eq!([&summary["samples"][0]["cache"], &summary["samples"][0]["mean"]], [&json!("MISS"), &json!(21.0)]);
}

#[test]
fn clients_are_named_from_files_as_people_keep_them() {
    let (site, log) =
        (Site::new(), format!("08:00:20 10.0.0.7 \"HEAD {KERNEL} HTTP/1.1\" 200 cache=HIT ttfb=0.000s id=1\n"));
    for (file, name) in [
        ("old 0/1 Completed 10.0.0.7\nnew 1/1 Running 10.0.0.7\nnew 1/1 Running 10.0.0.7\n", "new"),
        ("a 1/1 Running 10.0.0.7\nb 1/1 Running 10.0.0.7\n", "a or others"),
        ("\x1b[1mNAMESPACE NAME\x1b[0m\n\x1b[37mshop\x1b[0m \x1b[36mweb\x1b[0m \x1b[36m10.0.0.7\x1b[0m\n", "shop/web"),
        ("address,name\n10.0.0.7,\"Worker 1\"\n", "Worker 1"),
        ("| IP | Name |\n|---|---|\n| 10.0.0.7 | edge |\n", "edge"),
    ] {
        assert_eq!(report(&site, &log, &["--names", &site.write("names", file)])["clients"][0]["name"], name);
    }
}
