//! A server that is full, short of memory, or waiting for its disk. `tests/real/load.sh` has the real memory limit.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use crate::support::content::{digest, kernel, starting_with};
use crate::support::{
    Answer, Gate, IMPATIENT, KERNEL, KIB, MIB, Server, Site, VANILLA, VANILLA_ID, eventually, numbered, side_by_side,
};

fn manifest(layers: usize, padding: usize) -> Vec<u8> {
    let layers: Vec<_> = (0..layers).map(|layer| json!({"digest": digest(layer.to_string()), "size": 1})).collect();
    json!({"schemaVersion": 2, "layers": layers, "annotations": {"a": "x".repeat(padding)}}).to_string().into_bytes()
}

#[test]
fn an_idle_connection_gives_way_and_a_download_does_not() {
    let (site, gate, body) = (Site::new(), Gate::new(), kernel(1));
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &gate));
    let cache = site.serve(&["--max-connections", "2"]);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    let mut idle = TcpStream::connect(cache.address).unwrap();
    idle.write_all(b"GET /healthz HTTP/1.1\r\nHost: cache\r\n\r\n").unwrap();
    idle.read_exact(&mut [0]).unwrap();
    let began = std::time::Instant::now();
    eventually("a new client to get in", || cache.get("/v2/").status == 200);
    idle.read_to_end(&mut Vec::new()).unwrap();
    assert!(began.elapsed().as_secs() < 25, "it was closed only by the 30 s limit on a request's head");
    gate.open();
    download.finish().assert_whole(&body);
}

#[test]
fn a_full_server_passes_both_probes_and_tells_others_why_not() {
    let (site, body) = (Site::new(), kernel(1));
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &Gate::new()));
    site.factory.offer(&numbered(1), &body);
    let cache = site.serve(&["--max-connections", "1", "--stall-timeout", "1h"]);
    cache.await_ready();
    let _download = crate::support::wait_for("the one connection", || {
        let mut download = cache.start(KERNEL);
        (download.headers().status == 200).then_some(download)
    });
    cache.get("/healthz").assert_status(200);
    cache.get("/readyz").assert_status(200);
    cache.get(&numbered(1)).assert_error(503, "--max-connections").header("Retry-After");
}

#[test]
fn a_document_that_cannot_fit_is_refused_with_the_limits_name() {
    let (path, body) = ("/v2/app/manifests/large", manifest(1, 4 * MIB - KIB));
    let site = Site::offering(path, &body);
    let cache = site.serve(&["--max-memory", "48MiB"]);
    assert_eq!(cache.metric("memory_limit_bytes", &[]), 48 * MIB);
    let refusal = cache.get(path);
    assert!(refusal.assert_status(503).text().contains("--max-memory"), "{refusal:?}");
    cache.stop();
    site.serve(&["--max-memory", "128MiB"]).get(path).assert_whole(body);
}

#[test]
fn many_chunked_posts_are_taken_at_once() {
    let site = Site::new();
    site.factory.accept_schematic(VANILLA);
    let cache = site.serve(&[]);
    let head = "POST /schematics HTTP/1.1\r\nHost: cache\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    let posts = [(); 40].map(|()| {
        let mut stream = TcpStream::connect(cache.address).unwrap();
        write!(stream, "{head}{:x}\r\n{VANILLA}\r\n", VANILLA.len()).unwrap();
        stream
    });
    // The last ends first, so none can be waiting for an earlier one.
    for mut stream in posts.into_iter().rev() {
        let mut answer = String::new();
        stream.write_all(b"0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
        assert!(answer.starts_with("HTTP/1.1 201") && answer.contains(VANILLA_ID), "{answer}");
    }
}

#[test]
fn a_manifest_may_list_4096_parts() {
    side_by_side([("at the limit", 4096), ("past it", 4097)], |layers| {
        let (path, body) = ("/v2/app/manifests/v1", manifest(layers, 0));
        let site = Site::offering(path, &body);
        let reply = site.serve(IMPATIENT).get(path);
        if layers == 4096 {
            reply.assert_whole(body);
        } else {
            assert!(reply.assert_status(502).text().contains("limit of 4096"), "{reply:?}");
            site.assert_holds_nothing();
        }
    });
}

#[test]
fn manifests_of_very_many_layers_are_served_but_cannot_fill_the_index() {
    let (site, body) = (Site::new(), manifest(4096, 0));
    site.factory.answer_everything(Answer::ok(&body));
    let cache = site.serve(&["--max-memory", "48MiB"]);
    for repository in 0..12 {
        cache.get(&format!("/v2/app{repository}/manifests/v1")).assert_whole(&body);
    }
    assert!((1..12).contains(&site.entries().len()));
    eventually("a warning", || cache.process.stderr().contains("--max-memory"));
}

/// Serves with an `fsync` that waits while the file `hang` exists.
fn serve_on_a_disk_that_can_hang(site: &Site) -> Server {
    let (library, hang) = (site.path("hang.so"), site.path("hang"));
    let wait = format!("(int fd) {{ while (!access(\"{hang}\", F_OK)) usleep(10000); return 0; }}\n");
    let source = site.write("hang.c", format!("#include <unistd.h>\nint fsync{wait}int fdatasync{wait}"));
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o", &library, &source]).status().unwrap().success());
    Server::start(site.program(&["serve"]).env("LD_PRELOAD", &library))
}

#[test]
#[cfg_attr(not(target_env = "gnu"), ignore = "a static binary ignores LD_PRELOAD")]
fn metrics_and_the_status_answer_while_the_disk_hangs() {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = serve_on_a_disk_that_can_hang(&site);
    cache.await_ready();
    site.warm(&cache, &numbered(1), &kernel(2));
    let hang = site.write("hang", "");
    let download = cache.start(KERNEL);
    eventually("the gauge to rise", || cache.metric("store_disk_stalled_seconds", &[]) > 0);
    assert!(cache.get("/status.json").json()["store"]["disk_stalled_seconds"].as_u64().unwrap() > 0);
    assert!(cache.get("/status").text().contains("The disk is not answering"));
    cache.get("/healthz").assert_status(200);
    fs::remove_file(hang).unwrap();
    download.finish().assert_whole(kernel(1));
    cache.await_metric("store_disk_stalled_seconds", &[], 0);
}

#[test]
fn a_fill_that_dies_early_evicts_nothing() {
    let site = Site::new();
    let cache = site.serve(&[IMPATIENT, &["--max-size", "5MiB"]].concat());
    let stored = [1, 2, 3, 4].map(numbered);
    for (seed, path) in (1..).zip(&stored) {
        site.warm(&cache, path, &kernel(seed));
    }
    site.factory.on(KERNEL, Answer::ok(starting_with(b"MZ", 9, 9 * MIB / 2)).cut_at(8 * KIB));
    assert!(!cache.get(KERNEL).succeeded());
    site.assert_stores(&stored.each_ref().map(String::as_str));
}
