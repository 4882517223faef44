//! `list`, `pin`, `unpin`, `remove`, `verify` and `add`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;

use crate::support::content::{LOGIN_PAGE, digest, disk_xz, flipped, kernel, large, rotten_xz, sha256};
use crate::support::{Answer, DISK, Gate, KERNEL, KIB, MIB, Site, eventually, numbered};

#[test]
fn list_pin_and_unpin_take_any_spelling() {
    Site::with_and_without_a_server(|site| {
        site.assert_stores(&[]);
        site.seed(KERNEL, &kernel(1));
        let entry = &site.entries()[KERNEL];
        assert_eq!(json!([entry["digest"], entry["size"], entry["pinned"]]), json!([digest(kernel(1)), MIB, true]));
        assert!(site.run(&["list"]).succeeds().text().contains(KERNEL));
        let loose = KERNEL["/image/".len()..].replace("/v1", "/1").replace("amd64", "x86_64");
        site.run(&["unpin", &loose]).succeeds();
        assert!(!site.is_pinned(KERNEL));
        site.run(&["pin", &site.factory.at(&format!("{KERNEL}?filename=k"))]).succeeds();
        assert!(site.is_pinned(KERNEL));
        for command in ["pin", "unpin", "remove"] {
            site.run(&[command, &numbered(7)]).fails(1).says(&numbered(7));
            site.run(&[command, "/image/nonsense"]).is_refused().says("nonsense");
        }
    });
}

#[test]
fn remove_takes_pinned_things_and_keeps_blobs_that_another_name_needs() {
    Site::with_and_without_a_server(|site| {
        site.seed(KERNEL, &kernel(1));
        site.seed(&numbered(1), &kernel(1));
        site.run(&["remove", KERNEL]).succeeds();
        site.assert_stores(&[&numbered(1)]);
        assert_eq!(site.files("blobs"), [site.blob(&kernel(1))]);
        site.run(&["remove", &numbered(1)]).succeeds();
        site.assert_holds_nothing();
    });
}

#[test]
fn a_reader_finishes_what_was_replaced_under_it() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, large());
    let mut reader = cache.start(KERNEL);
    reader.receive(large(), KIB);
    site.run(&["add", &site.write("new", kernel(2)), "--as", KERNEL, "--replace"]).succeeds();
    cache.get(KERNEL).assert_whole(kernel(2));
    reader.finish().assert_whole(large());
}

#[test]
fn verify_names_and_sets_aside_the_damaged() {
    Site::with_and_without_a_server(|site| {
        site.seed(KERNEL, &kernel(1));
        site.seed(&numbered(1), &kernel(1));
        site.seed(DISK, &disk_xz(1));
        site.run(&["verify", "--deep"]).succeeds();
        site.flip_a_bit_of(&kernel(1));
        site.run(&["verify"]).fails(1).says(KERNEL).says(&numbered(1));
        assert!(site.has_set_aside(&flipped(&kernel(1), MIB / 2)));
        site.assert_stores(&[DISK]);
        site.run(&["verify"]).succeeds();
    });
}

#[test]
fn add_checks_stores_and_pins() {
    Site::with_and_without_a_server(|site| {
        let good = disk_xz(1);
        for bad in [rotten_xz(1), good[..9 * KIB].to_vec(), LOGIN_PAGE.into(), Vec::new()] {
            site.run(&["add", &site.write("download", bad), "--as", DISK]).fails(1);
        }
        site.run(&["add", &site.path("absent"), "--as", DISK]).is_refused().says("absent");
        let file = site.write("download", &good);
        site.run(&["add", &file, "--as", DISK, "--sha256", &sha256("other")]).fails(1).says(&sha256(&good));
        site.assert_holds_nothing();

        let add = ["add", "download", "--as", DISK, "--sha256", &sha256(&good).to_uppercase()];
        for _again in 0..2 {
            site.program(&add).within(site.path("")).run().succeeds();
        }
        assert!(site.is_pinned(DISK));
        site.write("download", disk_xz(2));
        site.run(&["verify"]).succeeds();
        site.run(&["add", &file, "--as", DISK]).fails(1).says("--replace");
        assert_eq!(site.entries()[DISK]["digest"], digest(&good));
        site.run(&["add", &file, "--as", DISK, "--replace"]).succeeds();
        assert_eq!(sha256(fs::read(format!("{}{DISK}", site.data)).unwrap()), sha256(disk_xz(2)));
        assert!(!site.blob(&good).exists());
    });
}

#[test]
fn the_control_socket_is_private_and_works_below_a_long_path() {
    let mut site = Site::new();
    site.data = site.path(&"deep/".repeat(40));
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.assert_stores(&[KERNEL]);
    assert_eq!(fs::metadata(format!("{}control.sock", site.data)).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn commands_at_the_same_time_wait_for_each_other() {
    let site = Site::new();
    let names = [0, 1, 2, 3].map(numbered);
    let file = site.write("kernel", kernel(1));
    for mut running in names.each_ref().map(|name| site.program(&["add", &file, "--as", name]).spawn()) {
        running.wait().succeeds();
    }
    site.assert_stores(&names.each_ref().map(String::as_str));
}

/// Only root can give a directory away; for anyone else this checks their own.
#[test]
fn new_files_belong_to_the_directorys_owner() {
    let site = Site::new();
    fs::create_dir(&site.data).unwrap();
    if rustix::process::geteuid().is_root() {
        chown(&site.data, Some(1000), Some(1000)).unwrap();
    }
    let owner = fs::metadata(&site.data).unwrap().uid();
    site.seed(DISK, &disk_xz(1));
    for file in site.files("") {
        for path in file.ancestors().take_while(|path| path.starts_with(&site.data)) {
            assert_eq!(fs::metadata(path).unwrap().uid(), owner, "{}", path.display());
        }
    }
}

#[test]
fn a_fill_that_ends_after_an_add_replaces_nothing() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let cache = site.serve(&[]);
    let mut attached = cache.start(KERNEL);
    attached.receive(&kernel(1), KIB);
    site.run(&["add", &site.write("kernel", kernel(2)), "--as", KERNEL]).succeeds();
    gate.open();
    attached.finish().assert_whole_or_failed(&kernel(1));
    cache.get(KERNEL).assert_whole(kernel(2));
    assert_eq!((site.is_pinned(KERNEL), site.files("blobs")), (true, vec![site.blob(&kernel(2))]));
}

#[test]
fn a_running_server_stops_serving_what_verify_set_aside() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    cache.get(KERNEL).assert_whole(kernel(1));
    site.flip_a_bit_of(&kernel(1));
    site.run(&["verify"]).fails(1);
    assert_eq!(cache.get(KERNEL).assert_whole(kernel(1)).outcome(), "MISS");
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn adding_good_bytes_again_repairs_a_damaged_blob() {
    Site::with_and_without_a_server(|site| {
        let add = ["add", &site.write("kernel", kernel(1)), "--as", KERNEL];
        site.run(&add).succeeds();
        site.flip_a_bit_of(&kernel(1));
        site.run(&add).succeeds();
        site.run(&["verify"]).succeeds();
        assert_eq!(sha256(fs::read(format!("{}{KERNEL}", site.data)).unwrap()), sha256(kernel(1)));
    });
}

#[test]
fn a_server_that_starts_during_a_command_waits_for_it() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let mut seeding = site.program(&["seed", KERNEL]).spawn();
    gate.await_arrivals(1);
    let server = site.program(&["serve", "--offline"]).spawn();
    eventually("the server to say that it waits", || !server.stderr().is_empty());
    gate.open();
    seeding.wait().succeeds();
    eventually("the server to listen", || server.stderr().contains("listening on"));
    site.assert_stores(&[KERNEL]);
}

#[test]
fn a_killed_add_or_import_stores_nothing() {
    let source = Site::new();
    source.seed(KERNEL, &kernel(1));
    let bundle = source.run(&["export", "-o", "-"]).stdout;
    for (command, input) in [(&["add", "-", "--as", KERNEL][..], kernel(1)), (&["import", "-"], bundle)] {
        let site = Site::new();
        let _cache = site.serve(&["--offline"]);
        let mut running = site.program(command).spawn();
        running.feed(&input);
        eventually("the server to read", || !site.files("staging").is_empty());
        // Stopped first, so that the server sees the pipe close while the command's socket is still open.
        rustix::process::kill_process(running.pid(), rustix::process::Signal::STOP).unwrap();
        running.close_input();
        site.assert_stores(&[]);
        running.kill();
        site.await_empty_staging();
        site.assert_holds_nothing();
    }
}
