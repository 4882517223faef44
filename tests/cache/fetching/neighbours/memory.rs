//! Fills under a small `--max-memory`: what yields, what is drawn, and who is blamed for a shortage.

use serde_json::{Value, json};

use crate::support::content::{kernel, starting_with};
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, Registry, Server, Site, eventually, numbered};

#[test]
fn parallel_ranges_give_their_memory_to_new_clients() {
    let (site, body) = (Site::new(), starting_with(b"MZ", 1, 8 * MIB));
    // Slow enough for ranges. They all start past the stall, so none ends by itself.
    site.factory.answer_everything(Answer::cdn(&body, r#""first""#).at_rate(512 * KIB).stalled_at(900 * KIB));
    let cache = site.serve(&["--max-memory", "64MiB", "--stall-timeout", "1h"]);
    let mut fills: Vec<_> = (0..14).map(|patch| cache.start(&numbered(patch))).collect();
    for fill in &mut fills {
        fill.receive(&body, 800 * KIB);
    }
    assert!(site.factory.bounded_ranges() > 0, "no range was asked for");

    let mut staying = Vec::new();
    while staying.len() < 300 {
        let mut download = cache.start(&numbered(0));
        let reply = download.headers();
        assert_eq!(reply.status, 200, "after {} clients: {reply:?}", staying.len());
        staying.push(download);
    }
}

/// About 78 KB.
fn long_tag_list() -> Value {
    let tags: Vec<_> = (0..6_500).map(|number| format!("v{number:08}")).collect();
    json!({"name": "app", "tags": tags})
}

#[test]
fn a_chunked_tag_list_is_served_in_little_memory() {
    let (site, list) = (Site::new(), long_tag_list());
    site.factory.on("/v2/app/tags/list", Answer::json(&list).chunked());
    let reply = site.serve(&["--max-memory", "64MiB"]).get_soon("/v2/app/tags/list");
    assert!(reply.assert_status(200).json()["tags"] == list["tags"]);
}

#[test]
fn two_slow_tag_lists_leave_room_for_each_other_and_for_a_miss() {
    let (site, list, gate) = (Site::offering(KERNEL, kernel(1)), long_tag_list(), Gate::new());
    let cache = site.serve(&["--max-memory", "64MiB"]);
    let downloads = ["/v2/one/tags/list", "/v2/two/tags/list"].map(|path| {
        site.factory.on(path, Answer::json(&list).chunked().held_at(70 * KIB, &gate));
        cache.start(path)
    });
    eventually("both to be read up to the gate", || cache.metric("upstream_bytes_total", &[]) > 2 * 64 * KIB);
    cache.get_soon(KERNEL).assert_whole(kernel(1));
    gate.open();
    for download in downloads {
        assert!(download.finish_soon().assert_status(200).json()["tags"] == list["tags"]);
    }
}

#[track_caller]
fn assert_blames_no_upstream(cache: Server) {
    for failure in cache.status_of("failures") {
        let cause = failure["cause"].as_str().unwrap();
        assert!(cause.contains("--max-memory") && !cause.to_lowercase().contains("upstream"), "{cause}");
    }
    assert_eq!(cache.metric("upstream_retries_total", &[]), 0);
    let log = cache.stop();
    assert_eq!(log.lines().find(|line| line.contains("fill-retry")), None);
}

#[test]
fn a_document_that_finds_no_memory_is_not_upstreams_failure() {
    let (site, registry) = (Site::new(), Registry::new("healthy"));
    let manifest = json!({"schemaVersion": 2, "layers": [], "annotations": {"a": "x".repeat(4 * MIB - KIB)}});
    let cache = site.serve(&["--max-memory", "48MiB", "--registry", &registry.setting]);
    let refusal = cache.get(&registry.on("manifests/large", Answer::json(&manifest)));
    assert!(refusal.assert_status(503).text().contains("--max-memory"), "{refusal:?}");
    assert_blames_no_upstream(cache);
}

/// It takes the 10 s that work waits for memory.
#[test]
fn nor_is_a_fill_that_finds_none() {
    const FILLS: usize = 300;
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.answer_everything(Answer::ok(&kernel(1)[..MIB / 2]).held_at(8 * KIB, &gate));
    let cache = site.serve(&["--max-memory", "48MiB", "--max-fills", &FILLS.to_string(), "--stall-timeout", "1h"]);
    let mut downloads: Vec<_> = (0..FILLS).map(|patch| cache.start(&numbered(patch))).collect();
    let mut refused = 0;
    for download in &mut downloads {
        if download.headers().status != 200 {
            download.read_up_to(usize::MAX).assert_error(503, "--max-memory");
            refused += 1;
        }
    }
    assert!((1..FILLS).contains(&refused), "{refused} were refused");
    drop(downloads);
    gate.open();
    eventually("room for the status", || cache.get("/status.json").status == 200);
    assert_blames_no_upstream(cache);
}
