//! What release `e68a2ff` added to format 1: kept bytes, retired pins, chosen platforms, and split, signed deltas.

use std::path::Path;

use crate::support::content::{digest, sha256};
use crate::support::{Answer, KERNEL, Site, numbered};

/// How much of [`kept_layer`] the data directory has.
const KEPT: usize = 8_000;

fn fixture(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/e68a2ff").join(name).display().to_string()
}

fn kept_layer() -> Vec<u8> {
    (0..=250).cycle().take(20_000).collect()
}

fn unpacked() -> Site {
    let site = Site::new();
    let mut archive = tar::Archive::new(std::fs::File::open(fixture("data.tar")).unwrap());
    // Kept bytes expire a week after their file's time.
    archive.set_preserve_mtime(false);
    archive.unpack(&site.data).unwrap();
    site
}

/// Each line of `answers.txt` is the SHA-256, type and path of an answer.
fn assert_gives_every_answer(site: &Site) {
    let cache = site.serve(&["--offline"]);
    for line in std::fs::read_to_string(fixture("answers.txt")).unwrap().lines() {
        let path = line.rsplit(' ').next().unwrap();
        let reply = cache.get(path);
        assert_eq!(format!("{} {} {path}", sha256(&reply.assert_status(200).body), reply.header("Content-Type")), line);
    }
    assert!(site.entries().values().all(|entry| entry["complete"] == true && entry["pinned"] == true));
    assert_eq!(site.entries()["/v2/ghcr.io/acme/app/manifests/v1"]["platforms"], serde_json::json!(["linux/amd64"]));
    site.run(&["verify"]).succeeds();
}

#[test]
fn its_data_directory_opens_whole_with_the_retired_pin() {
    let site = unpacked();
    let entries = site.entries();
    assert_eq!([&entries[&numbered(1)]["retired"], &entries[KERNEL]["retired"]], [true, false]);
    assert_gives_every_answer(&site);
}

#[test]
fn its_kept_bytes_are_resumed() {
    let (site, layer) = (unpacked(), kept_layer());
    site.factory.on(&format!("/v2/acme/big/blobs/{}", digest(&layer)), Answer::cdn(&layer, r#""a""#));
    let cache = site.serve(&["--registry", &format!("ghcr.io={}", site.factory.url)]);
    cache.get(&format!("/v2/ghcr.io/acme/big/blobs/{}", digest(&layer))).assert_whole(&layer);
    assert_eq!(cache.metric("fill_kept_bytes_total", &[]), KEPT);
}

#[test]
fn its_split_and_signed_delta_imports_whole() {
    let site = Site::new();
    site.run(&["import", &fixture("base.tar")]).succeeds();
    site.run(&["import", &fixture("delta.tar.000"), "--bundle-key", &fixture("signer.pub")]).succeeds();
    assert_gives_every_answer(&site);
}
