//! Data directories and bundles that earlier releases wrote keep working, and newer ones are refused.

use std::fs;

use serde_json::Value;

use crate::support::content::{sha256, unzstd};
use crate::support::{DISK, GUEST_AGENT, KERNEL, SCHEMATIC, Site, numbered};

const DATA: &[u8] = include_bytes!("../../fixtures/format-1/data.tar");
const BUNDLE: &[u8] = include_bytes!("../../fixtures/format-1/bundle.tar");
/// Each line is the SHA-256, type and path of an answer that both of them give.
const ANSWERS: &str = include_str!("../../fixtures/format-1/answers.txt");

fn unpacked() -> Site {
    let site = Site::new();
    tar::Archive::new(DATA).unpack(&site.data).unwrap();
    site
}

fn assert_gives_every_answer(site: &Site) {
    let cache = site.serve(&["--offline", "--public-url", "http://cache.invalid"]);
    cache.await_ready();
    for line in ANSWERS.lines() {
        let path = line.rsplit(' ').next().unwrap();
        let reply = cache.get(path);
        assert_eq!(format!("{} {} {path}", sha256(&reply.assert_status(200).body), reply.header("Content-Type")), line);
    }
    assert_eq!(cache.post("/schematics", GUEST_AGENT).assert_status(201).json()["id"], SCHEMATIC);
    site.run(&["verify", "--deep"]).succeeds();
    assert_eq!(site.files("set-aside").len(), 0);
}

#[test]
fn a_data_directory_of_format_1_opens_whole() {
    let site = unpacked();
    assert_gives_every_answer(&site);
    assert_eq!((site.is_pinned(KERNEL), site.is_pinned(&numbered(1))), (true, false));
    assert!(!site.entries().contains_key(&numbered(2)), "its removal is in the journal");
    site.run(&["list", "--missed"]).succeeds().says(&numbered(3));
}

#[test]
fn a_view_from_the_first_release_is_derived_again_offline() {
    let site = unpacked();
    let old = site.path("data/blobs/sha256/60b234dfa20d8f3bb76d67e38e00609453ca78ea8f63b5766705ed7c2283cbf1");
    let disk = unzstd(&fs::read(&old).unwrap());
    let view = site.serve(&["--offline"]).get(&format!("/zstd{DISK}")).body;
    assert!(unzstd(&view) == disk);
    assert_eq!(view[12..][..512], disk[..512], "the first sector follows the headers, uncompressed");
    assert!(!fs::exists(old).unwrap());
}

#[test]
fn a_bundle_of_format_1_imports_whole() {
    let site = Site::new();
    site.program(&["import", "-"]).input(BUNDLE).run().succeeds();
    assert_gives_every_answer(&site);
    assert!(site.entries().values().all(|entry| entry["pinned"] == true));
}

#[test]
fn a_copy_of_a_data_directory_without_its_hard_links_opens_whole() {
    let (original, copy) = (unpacked(), Site::new());
    for file in original.files("") {
        copy.write(&format!("data/{}", file.strip_prefix(&original.data).unwrap().display()), fs::read(&file).unwrap());
    }
    assert_gives_every_answer(&copy);
    assert_eq!((copy.is_pinned(&numbered(1)), copy.findable()), (false, original.findable()));
}

#[test]
fn a_newer_data_directory_is_refused_untouched() {
    let site = unpacked();
    site.write("data/format", "2\n");
    site.write("data/staging/unknown", "the newer release's");
    let contents =
        || site.files("").into_iter().map(|file| (sha256(fs::read(&file).unwrap()), file)).collect::<Vec<_>>();
    let before = contents();
    for command in ["serve", "list", "verify"] {
        site.run(&[command]).fails(1).says("format").says(&site.data);
    }
    assert_eq!(contents(), before);
}

#[test]
fn a_newer_bundle_is_refused() {
    let mut archive = tar::Archive::new(BUNDLE);
    let index = archive.entries().unwrap().flatten().find(|entry| *entry.path_bytes() == *b"index.json").unwrap();
    let start = usize::try_from(index.raw_file_position()).unwrap();
    let index: Value = serde_json::from_reader(index).unwrap();
    let (key, _) = index["annotations"].as_object().unwrap().iter().find(|(_, value)| *value == "1").unwrap();
    let version = format!(r#""{key}":""#);
    let at = start + BUNDLE[start..].windows(version.len()).position(|window| window == version.as_bytes()).unwrap();
    let mut newer = BUNDLE.to_vec();
    newer[at + version.len()] = b'2';

    let site = Site::new();
    site.program(&["import", "-"]).input(&newer).run().fails(1).says("format");
    site.assert_holds_nothing();
}
