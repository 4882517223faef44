//! Crashes, damage on disk, the directory's lock, and an orderly end.

use std::fs;
use std::time::Instant;

use crate::support::content::{disk_xz, kernel, large, starting_with};
use crate::support::{Answer, DISK, Gate, KERNEL, KIB, MIB, PATIENCE, Site, eventually, numbered};

#[test]
fn a_crash_mid_fill_leaves_nothing_half_stored() {
    let (site, body) = (Site::new(), disk_xz(1));
    site.factory.script(DISK, [Answer::ok(&body).stalled_at(200 * KIB), Answer::ok(disk_xz(2))]);
    let mut cache = site.serve(&[]);
    let mut download = cache.start(DISK);
    download.receive(&body, 100 * KIB);
    assert_eq!(site.findable(), [""; 0]);
    cache.process.kill();
    download.finish().assert_failed();
    site.assert_holds_nothing();
    site.serve(&[]).get(DISK).assert_whole(disk_xz(2));
}

#[test]
fn pins_and_removals_survive_a_crash_and_a_torn_journal() {
    let site = Site::new();
    let mut cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.warm(&cache, &numbered(2), &kernel(2));
    site.run(&["pin", KERNEL]).succeeds();
    site.run(&["remove", &numbered(2)]).succeeds();
    cache.process.kill();
    let journal = fs::read(site.path("data/names.log")).unwrap();
    site.write("data/names.log", [&journal[..], &journal[..20], &[0; 9]].concat());

    site.warm(&site.serve(&[]), &numbered(3), &kernel(3));
    site.assert_stores(&[KERNEL, &numbered(3)]);
    assert!(site.is_pinned(KERNEL));
    site.run(&["verify"]).succeeds();
}

#[test]
fn a_blob_that_went_missing_or_short_while_stopped_is_fetched_again() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, &numbered(1), &kernel(1));
    site.warm(&cache, &numbered(2), &kernel(2));
    cache.stop();
    site.shorten(&kernel(1));
    fs::remove_file(site.blob(&kernel(2))).unwrap();
    let cache = site.serve(&[]);
    cache.await_ready();
    cache.get(&numbered(1)).assert_whole(kernel(1));
    cache.get(&numbered(2)).assert_whole(kernel(2));
    site.run(&["verify"]).succeeds();
}

#[test]
fn a_blob_cut_short_under_a_reader_ends_the_response_and_not_the_server() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, large());
    let mut reader = cache.start(KERNEL);
    reader.receive(large(), KIB);
    site.shorten(large());
    reader.finish().assert_failed();
    cache.await_whole(KERNEL, large());
}

#[test]
fn the_scrub_finds_a_flipped_bit() {
    let site = Site::new();
    let cache = site.serve(&["--scrub-interval", "1s"]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.flip_a_bit_of(&kernel(1));
    cache.await_metric("damaged_total", &[], 1);
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_second_server_on_one_directory_is_refused_and_disturbs_nothing() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let cache = site.serve(&["--scrub-interval", "off"]);
    let mut download = cache.start(KERNEL);
    download.receive(&kernel(1), KIB);
    site.run(&["serve"]).fails(1).says(&site.data);
    gate.open();
    download.finish().assert_whole(kernel(1));
    site.assert_stores(&[KERNEL]);
}

#[test]
fn sigterm_lets_transfers_finish_and_waits_for_no_idle_connection() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).held_at(MIB / 2, &gate));
    let mut cache = site.serve(&[]);
    let (mut download, mut idle) = (cache.start(KERNEL), cache.start("/healthz"));
    download.receive(&kernel(1), KIB);
    idle.read_up_to(usize::MAX).assert_status(200);
    cache.process.terminate();
    eventually("the drain", || cache.get("/readyz").status == 503);
    cache.get("/healthz").assert_status(200);
    gate.open();
    download.finish().assert_whole(kernel(1));
    let finished = Instant::now();
    cache.process.wait().succeeds().says("transfer-finished status=complete");
    assert!(finished.elapsed().as_secs() < 20, "waited out the whole drain");
    site.assert_stores(&[KERNEL]);
}

#[test]
fn a_crash_at_any_moment_of_an_import_leaves_all_of_it_or_none() {
    let source = Site::new();
    let names: Vec<_> = (0..40).map(numbered).collect();
    for (seed, name) in (0..).zip(&names) {
        source.factory.offer(name, starting_with(b"MZ", seed, KIB));
    }
    source.run(&["seed", "-f", &source.write("list.txt", names.join("\n"))]).succeeds();
    let bundle = source.path("bundle.tar");
    source.run(&["export", "-o", &bundle]).succeeds();
    for (part, files) in [("staging", 1), ("staging", 30), ("blobs", 1), ("blobs", 20), ("blobs", 40), ("image", 1)] {
        let edge = Site::new();
        let mut import = edge.program(&["import", &bundle]).spawn();
        // The moments are too short for a poll that sleeps.
        let began = Instant::now();
        while edge.files(part).len() < files && !import.has_ended() {
            assert!(began.elapsed() < PATIENCE, "the import hangs");
        }
        import.kill();
        edge.serve(&["--offline"]).await_ready();
        let stored = edge.entries().len();
        assert!(stored == 0 || stored == names.len(), "{stored} stored after a kill at {files} files in {part}");
        assert_eq!(edge.files("image").len(), stored);
        edge.run(&["verify"]).succeeds();
    }
}
