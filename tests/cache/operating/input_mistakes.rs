//! Slips of the hand that must not pass in silence, and loose typing that must.

use std::fs;

use crate::support::content::{disk_xz, kernel};
use crate::support::{DISK, KERNEL, Site};

fn schematic() -> &'static str {
    KERNEL.split('/').nth(2).expect("a schematic ID")
}

#[test]
fn a_checksums_name_never_acts_on_its_asset() {
    let site = Site::new();
    let (sum, name) = (site.write("sum", "0123  kernel-amd64\n"), format!("{KERNEL}.sha256"));
    site.run(&["add", &sum, "--as", &name]).is_refused().says("computed");
    site.seed(KERNEL, &kernel(1));
    site.run(&["remove", &name]).is_refused().says("computed");
    site.assert_stores(&[KERNEL]);
}

#[test]
fn a_plain_disk_stands_for_its_source_and_cannot_be_hidden() {
    let site = Site::new();
    site.seed(DISK, &disk_xz(1));
    let raw = DISK.trim_end_matches(".xz");
    site.run(&["unpin", raw]).succeeds();
    assert!(!site.is_pinned(DISK));
    site.run(&["add", &site.write("other", kernel(1)), "--as", raw]).fails(1).says("view");
}

#[test]
fn a_delta_never_replaces_its_base_and_stdout_holds_only_the_bundle() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let bundle = site.path("site.tar");
    site.run(&["export", "-o", &bundle]).succeeds();
    site.run(&["export", "-o", &bundle, "--since", &bundle]).is_refused().says("base");
    let piped = site.run(&["export", "-o", "/dev/stdout"]);
    assert!(piped.succeeds().stdout == fs::read(bundle).expect("the bundle"));
}

#[test]
fn a_key_that_lost_its_indent_is_reported_with_its_line() {
    let site = Site::new();
    let list = format!(
        "seed:\n  - schematic: {}\n    versions: [v1.13.6]\n    pxe: [metal-amd64]\nassets: [x]\n",
        schematic()
    );
    site.run(&["seed", "--dry-run", "-f", &site.write("list", list)]).is_refused().says("assets").says("line 5");
    site.run(&["seed", "-f", &site.write("schematic", "customization: {}\n")]).is_refused().says("seed");
}

#[test]
fn loosely_typed_yaml_reads_like_clean_yaml() {
    let site = Site::new();
    let plan = |list: String| site.run(&["seed", "--dry-run", "-f", &site.write("list", list)]).succeeds().text();
    let id = schematic();
    let clean =
        plan(format!("seed:\n  - schematic: {id}\n    versions: [v1.13.6, v1.13.7]\n    assets: [kernel-amd64]\n"));
    assert_eq!(clean.lines().count(), 2);
    let entry =
        format!("\t- # none\n\t- schematic:\u{a0}{id}\n\t\tversions: 1.13.6, v1.13.7\n\t\tassets: kernel-amd64\n");
    assert_eq!(plan(format!("---\nseed:\n{entry}---\n")), clean);
    assert_eq!(plan(format!("offline: \"true\"\nseed:\n{entry}")), clean);
}

#[test]
fn an_empty_guard_is_not_an_open_one() {
    Site::new().run(&["seed", KERNEL, "--allow-schematic", ""]).is_refused().says("--allow-schematic");
}

#[test]
fn a_slip_in_a_list_never_prunes_in_silence() {
    let site = Site::new();
    let stored = ["v1.13.1", "v1.13.2"].map(|version| format!("/image/{}/{version}/kernel-amd64", schematic()));
    for name in &stored {
        site.seed(name, &kernel(1));
    }
    let entry = |rest: &str| format!("seed:\n- schematic: {}\n  assets: kernel-amd64\n  {rest}\n", schematic());
    let prune = |list: String, flags: &[&str]| site.run(&[&["prune", "-f", &site.write("list", list)], flags].concat());
    for keep in ["", "0", "two", "1.5"] {
        prune(entry(&format!("versions: v1.13\n  keep: {keep}")), &[]).is_refused().says("keep must be");
    }
    for separator in [" ", ","] {
        let urls = stored.each_ref().map(|name| format!("http://cache.lan{name}?filename=kernel"));
        prune(urls.join(separator), &[]).is_refused().says("line 1");
    }
    prune(entry("versions: v1.31"), &["--dry-run"]).succeeds().says("matches no stored release");
    prune(entry("versions: v1.13\n  keep: \"2\""), &[]).succeeds();
    site.assert_stores(&[&stored[0], &stored[1]]);
}

#[test]
fn a_list_is_refused_for_its_own_fault() {
    let site = Site::new();
    for (list, cause) in [
        (format!("offline: true\nmax_size: plenty\nseed: [{KERNEL}]\n"), "\"plenty\" is not a size"),
        ("offline: true\n".to_owned(), "no seeds"),
        (format!("seed: [{KERNEL}]\nseed: []\n"), "line 2: a key is given twice"),
        (format!("seed: [{KERNEL}]\n---\nseed: []\n"), "more than one YAML document"),
        (format!("seed: [{KERNEL}]\nplatform: *absent\n"), "line 2"),
    ] {
        site.run(&["seed", "--dry-run", "-f", &site.write("list", list)]).is_refused().says(cause);
    }
}

#[test]
fn a_list_may_close_its_bracket_at_the_margin_and_a_configuration_may_be_piped() {
    let site = Site::new();
    for list in [format!("seed: [\n{KERNEL},\n]\n"), format!("offline: true\nseed: [{KERNEL}]\n")] {
        site.program(&["seed", "--dry-run", "-f", "-"]).input(list.as_bytes()).run().succeeds().says(KERNEL);
    }
}

#[test]
fn an_endless_file_is_refused_at_its_limit() {
    let site = Site::new();
    for flag in ["--config", "--file", "--upstream-ca-file", "--upstream-auth-file"] {
        site.run(&["seed", KERNEL, flag, "/dev/zero"]).is_refused().says("larger than the limit");
    }
}
