//! The route table, and the way that files leave.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::content::kernel;
use crate::support::{KERNEL, MIB, SCHEMATIC, Site};

#[test]
fn every_spelling_of_an_endpoint_reaches_it_and_its_method_guard() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    cache.await_ready();
    for name in ["", "healthz", "%68ealthz", "readyz", "metrics", "status", "status.json", "v2"] {
        for path in [format!("/{name}"), format!("//{name}/"), format!("/zstd/{name}")] {
            cache.get(&path).assert_status(200);
            cache.head(&path).assert_status(200);
            assert_eq!(cache.post(&path, "").assert_status(405).header("Allow"), "GET, HEAD");
        }
    }
    assert_eq!(cache.get("/zstd//schematics").assert_status(405).header("Allow"), "POST");
    cache.post("/zstd/v2/", "").assert_oci_error(405);
    cache.request("OPTIONS", "*").send().assert_status(405);
}

#[test]
fn misses_and_hits_go_through_sendfile() {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&[]);
    for _ in 0..2 {
        cache.get(KERNEL).assert_whole(kernel(1));
    }
    assert!(cache.get("/metrics").text().contains("talos_image_cache_sendfile_misses_total 0"));
}

#[test]
fn every_path_of_the_factory_has_a_route_in_every_spelling() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    for path in [
        KERNEL,
        &format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64"),
        &format!("/schematics/{SCHEMATIC}"),
        "/versions/broken",
        "/version/v1.13.6/extensions/official",
        "/version/v1.13.6/overlays/official",
        "/talosctl/v1.13.6",
        "/talosctl/v1.13.6/talosctl-linux-amd64",
        &format!("/spdx/{SCHEMATIC}/v1.13.6/amd64"),
        "/vex/v1.13.6/vex.json",
        &format!("/scans/{SCHEMATIC}/v1.13.6/amd64/report.json"),
        "/secureboot/signing-cert.pem",
        "/oci/cosign/signing-key.pub",
    ] {
        let escaped = format!("/%{:02x}{}", path.as_bytes()[1], &path[2..]);
        for spelling in [path.to_owned(), format!("/qcow2{}/", path.replace('/', "//")), escaped] {
            cache.get(&spelling).assert_error(404, "offline");
            assert_eq!(cache.post(&spelling, "").assert_status(405).header("Allow"), "GET, HEAD");
        }
    }
    cache.get("/image").assert_error(400, "/image/SCHEMATIC/VERSION/ASSET");
    cache.get("/pxe/too/short").assert_error(400, "/pxe/SCHEMATIC");
    cache.get("/versions%2Fbroken").assert_error(404, "not a path of the factory");
    cache.get("/zstd/zstd/healthz").assert_error(404, "not a path of the factory");
    cache.get("/v2/%ff").assert_oci_error(404);
}

#[test]
fn the_servers_own_answers_are_compressed_on_request_and_objects_never() {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&[]);
    let gzip = [("Accept-Encoding", "gzip")];
    for _ in ["a miss", "a hit"] {
        assert_eq!(cache.get_with(KERNEL, &gzip).assert_whole(kernel(1)).headers.get("Content-Encoding"), None);
    }
    let pages = [("/", "</html>"), ("/status", "</html>"), ("/status.json", "]}"), ("/metrics", "talos_image_cache_")];
    for (path, part) in pages {
        let packed = cache.get_with(path, &gzip);
        assert_eq!(packed.assert_status(200).header("Content-Encoding"), "gzip");
        let mut text = String::new();
        flate2::read::GzDecoder::new(&packed.body[..]).read_to_string(&mut text).unwrap();
        assert!(text.contains(part), "{text}");

        let plain = cache.get(path);
        assert!(plain.text().contains(part), "{plain:?}");
        assert_eq!(plain.header("Vary"), "accept-encoding");
        assert_eq!(plain.headers.get("Content-Length").is_some(), path != "/status.json");
        assert_eq!(plain.headers.get("Cache-Control"), (path != "/metrics").then_some("no-store"));
    }
}

#[test]
fn a_schematic_that_states_no_length_meets_the_same_limit() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    let head = "POST /schematics HTTP/1.1\r\nHost: cache\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    let mut stream = TcpStream::connect(cache.address).unwrap();
    write!(stream, "{head}{:x}\r\n{}\r\n0\r\n\r\n", MIB + 1, "#".repeat(MIB + 1)).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.ends_with("the limit of 1 MiB\n"), "{answer}");
    cache.await_metric("requests_total", &["route=schematic", "status=413"], 1);
}
