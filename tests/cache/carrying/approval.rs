//! Locks, importing a part of a bundle, the parts' checksums, and what an approver is shown.

use std::fs;

use crate::seeding::terminal::terminal;
use crate::support::bundle::export;
use crate::support::content::{digest, flipped, kernel, sha256};
use crate::support::{INSTALLER, Image, KERNEL, KIB, Program, Site, eventually, numbered};

fn installer(version: &str) -> String {
    format!("factory.talos.dev/{INSTALLER}:{version}")
}

fn seed_installer(site: &Site, version: &str, image: &Image) {
    site.factory.publish(INSTALLER, version, image);
    site.run(&["seed", &installer(version)]).succeeds();
}

#[test]
fn a_lock_passes_only_on_the_very_bytes_that_it_names() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    seed_installer(&site, "v1.13.6", &Image::new(1));
    let lock = site.run(&["list", "--lock"]).succeeds().text();
    assert!(lock.contains(&format!("{KERNEL}@{}\n", digest(kernel(1)))), "{lock}");
    assert!(lock.contains(&format!(":v1.13.6@{}\n", Image::new(1).digest)), "{lock}");

    Site::with_and_without_a_server(|edge| {
        let check = || edge.run(&["seed", "-f", &edge.write("site.lock", &lock), "--dry-run", "--offline"]);
        check().fails(1);
        edge.seed(KERNEL, &kernel(1));
        seed_installer(edge, "v1.13.6", &Image::new(2));
        check().fails(1).says("v1.13.6");
        edge.program(&["import", "-"]).input(&export(&site, &[])).run().succeeds();
        check().succeeds();
        edge.run(&["remove", KERNEL]).succeeds();
        edge.seed(KERNEL, &kernel(2));
        check().fails(1).says(&digest(kernel(2)));
    });
}

#[test]
fn a_locked_seed_takes_no_other_bytes_and_a_bad_line_fetches_nothing() {
    let site = Site::offering(KERNEL, kernel(2));
    let bad = site.write("bad.lock", format!("{KERNEL}@{}\n{KERNEL}@sha256:abc\n", digest(kernel(2))));
    site.run(&["seed", "-f", &bad]).fails(2).says("line 2");
    site.factory.assert_never_dialled();
    site.run(&["seed", &format!("{KERNEL}@{}", digest(kernel(1)))]).fails(1).says(&digest(kernel(1)));
    assert!(!site.entries().get(KERNEL).is_some_and(|entry| entry["pinned"] == true));
    site.run(&["seed", &format!("{KERNEL}@{}", digest(kernel(2)))]).succeeds();
    assert!(site.is_pinned(KERNEL));
}

#[test]
fn an_import_changes_only_what_it_chooses() {
    let site = Site::new();
    site.seed(&numbered(1), &kernel(1));
    site.seed(&numbered(2), &kernel(2));
    seed_installer(&site, "v1.13.6", &Image::new(1));
    let bundle = site.write("last.tar", export(&site, &[]));
    Site::with_and_without_a_server(|edge| {
        let tag = format!("/v2/{INSTALLER}/manifests/v1.13.6");
        seed_installer(edge, "v1.13.6", &Image::new(2));
        edge.run(&["import", &bundle, "--talos", "v1.12.1"]).succeeds();
        edge.assert_stores(&[&numbered(1), &tag]);
        edge.run(&["import", &bundle, "-f", &edge.write("list", numbered(2))]).succeeds();
        edge.assert_stores(&[&numbered(1), &numbered(2), &tag]);
        edge.run(&["import", &bundle, "--schematic", "abcdef"]).is_refused();
        edge.run(&["import", &bundle, "-f", &edge.write("list", numbered(3))]).fails(1).says("nothing in it matches");
        assert_eq!(edge.entries()[&tag]["digest"], Image::new(2).digest);
    });
}

#[test]
fn the_part_that_is_damaged_or_cut_short_is_named() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    site.run(&["export", "-o", &site.path("site.tar"), "--split", "300KiB"]).succeeds();
    let (first, second) = (site.path("site.tar.000"), site.path("site.tar.001"));
    let good = fs::read(&second).unwrap();
    let sums = fs::read_to_string(site.path("site.tar-parts.sha256")).unwrap();
    assert!(sums.contains(&format!("{}  site.tar.001\n", sha256(&good))), "{sums}");
    for (bad, cause) in [(flipped(&good, 9 * KIB), "damaged"), (good[..9 * KIB].to_vec(), "cut short")] {
        fs::write(&second, bad).unwrap();
        for command in ["import", "inspect"] {
            let refused = Site::new().run(&[command, &first]);
            assert!(!refused.fails(1).says("site.tar.001").says(cause).to_string().contains(".004"), "{refused}");
        }
    }
    fs::remove_file(first).unwrap();
    site.run(&["import", &site.path("site.tar")]).fails(1).says("site.tar.000 is missing");
}

#[test]
fn a_locked_list_that_upstream_has_changed_is_not_left_in_the_store() {
    let (site, list) = (Site::new(), "/version/v1.13.6/extensions/official");
    site.seed(list, b"[1]");
    site.factory.offer(list, "[3]");
    site.run(&["seed", &format!("{list}@{}", digest("[2]")), "--tag-ttl", "0s"]).fails(1);
    assert!(site.entries().get(list).is_none_or(|entry| entry["digest"] != digest("[3]")));
}

#[test]
fn a_lock_whose_tag_has_moved_is_not_exported_without_the_tag() {
    let site = Site::new();
    seed_installer(&site, "v1.13.6", &Image::new(1));
    let lock = site.write("site.lock", site.run(&["list", "--lock"]).text());
    site.run(&["pin", &format!("factory.talos.dev/{INSTALLER}@{}", Image::new(1).digest)]).succeeds();
    site.factory.publish(INSTALLER, "v1.13.6", &Image::new(2));
    site.run(&["seed", &installer("v1.13.6"), "--tag-ttl", "0s"]).succeeds();
    site.run(&["export", "-f", &lock, "-o", &site.path("site.tar")]).fails(1).says("have moved");
}

#[test]
fn inspect_shows_a_row_for_each_thing_and_what_is_new() {
    let (site, (screen, lines)) = (Site::new(), terminal());
    site.seed(KERNEL, &kernel(1));
    let base = site.write("base.tar", export(&site, &[]));
    seed_installer(&site, "v1.13.6", &Image::new(1));
    let delta = site.write("delta.tar", export(&site, &["--since", &base]));
    Program::new(&["inspect", &delta]).stdout_to(screen).run().succeeds();
    let shows = |parts: &[&str]| lines().iter().any(|line| parts.iter().all(|part| line.contains(part)));
    eventually("the total", || shows(&["total of 2", "brings 1"]));
    assert!(shows(&["1.0 MiB", "site", "kernel-amd64 v1.13.6"]), "{:#?}", lines());
    assert!(shows(&["770.", "bundle", "installer/ce4c980550dd:v1.13.6"]), "{:#?}", lines());
    assert!(lines().iter().all(|line| line.chars().count() <= 100), "{:#?}", lines());

    let summary = Program::new(&["inspect", &delta, "--json"]).run().json()["summary"].clone();
    let listed = site.run(&["list", "--json"]).json();
    assert_eq!(summary.as_array().unwrap().len(), 2);
    for field in ["name", "image", "total_size", "platforms"] {
        assert_eq!([&summary[0][field], &summary[1][field]], [&listed[0][field], &listed[1][field]]);
    }
}

#[test]
fn a_command_names_the_store_that_it_changes() {
    let site = Site::offering(KERNEL, kernel(1));
    assert!(site.run(&["seed", KERNEL]).succeeds().stderr.contains(&site.data));
}
