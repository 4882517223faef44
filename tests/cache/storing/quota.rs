//! Eviction, pins, and streaming through what cannot be stored.

use rustix::process::Resource;

use crate::support::content::{LOGIN_PAGE, disk_xz, kernel, large, repr_digest};
use crate::support::{
    Answer, DISK, Gate, IMPATIENT, INSTALLER, Image, KERNEL, KIB, MIB, Program, Server, Site, asset, eventually,
    numbered,
};

const ROOM_FOR_THREE: &[&str] = &["--max-size", "3500KiB"];

fn warm_numbered(site: &Site, cache: &Server, patches: std::ops::Range<usize>) {
    for patch in patches {
        site.warm(cache, &numbered(patch), &kernel(patch as u64));
    }
}

#[test]
fn the_least_recently_used_object_goes_first_even_across_a_restart() {
    for restart in [false, true] {
        let site = Site::new();
        let mut cache = site.serve(ROOM_FOR_THREE);
        warm_numbered(&site, &cache, 0..3);
        cache.range(&numbered(0), 0..1).assert_status(206);
        if restart {
            cache.stop();
            cache = site.serve(ROOM_FOR_THREE);
        }
        warm_numbered(&site, &cache, 3..4);
        site.assert_stores(&[&numbered(0), &numbered(2), &numbered(3)]);
        assert_eq!((site.files("blobs").len(), site.files("image").len()), (3, 3));
        cache.await_metric("evictions_total", &[], 1);
        cache.await_metric("store_bytes", &[], 3 * MIB);
    }
}

#[test]
fn a_pin_holds_until_it_is_lifted() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(9));
    let cache = site.serve(ROOM_FOR_THREE);
    warm_numbered(&site, &cache, 0..4);
    site.assert_stores(&[KERNEL, &numbered(2), &numbered(3)]);
    cache.await_metric("store_pinned_bytes", &[], MIB);
    site.run(&["unpin", KERNEL]).succeeds();
    warm_numbered(&site, &cache, 4..7);
    site.assert_stores(&[&numbered(4), &numbered(5), &numbered(6)]);
}

#[test]
fn a_smaller_quota_evicts_at_start_but_never_a_pin() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(9));
    warm_numbered(&site, &site.serve(&[]), 0..2);
    let cache = site.serve(&["--max-size", "500KiB"]);
    cache.await_metric("store_objects", &[], 1);
    assert_eq!(cache.get(KERNEL).assert_whole(kernel(9)).outcome(), "HIT");
}

#[test]
fn a_reader_finishes_what_was_evicted_under_it() {
    let site = Site::new();
    let cache = site.serve(&["--max-size", "25000KiB"]);
    site.warm(&cache, KERNEL, large());
    let mut slow = cache.start(KERNEL);
    slow.receive(large(), KIB);
    warm_numbered(&site, &cache, 0..1);
    slow.finish().assert_whole(large());
    warm_numbered(&site, &cache, 1..2);
    assert!(!site.entries().contains_key(KERNEL));
    eventually("its room to be given back", || !cache.holds_a_deleted_file());
}

#[test]
fn fills_in_progress_count_against_the_quota() {
    let (site, gate) = (Site::new(), Gate::new());
    let cache = site.serve(ROOM_FOR_THREE);
    let mut outcomes = Vec::new();
    let downloads = [0, 1, 2, 3, 4].map(|patch| {
        let body = kernel(patch as u64);
        site.factory.on(&numbered(patch), Answer::ok(&body).held_at(MIB - KIB, &gate));
        let mut download = cache.start(&numbered(patch));
        download.receive(&body, MIB - 64 * KIB);
        outcomes.push(download.headers().outcome().to_owned());
        (download, body)
    });
    assert_eq!(outcomes, ["MISS", "MISS", "MISS", "BYPASS", "BYPASS"]);
    assert!(site.disk_use() <= 3500 * KIB);
    gate.open();
    for (download, body) in downloads {
        download.finish().assert_whole(body);
    }
}

#[test]
fn what_cannot_fit_is_streamed_through_and_evicts_nothing() {
    let (site, body, small) = (Site::new(), kernel(1), asset("cmdline-metal-amd64"));
    let cache = site.serve(&["--max-size", "100KiB"]);
    site.warm(&cache, &small, b"console=tty0");
    site.factory.offer(KERNEL, &body);
    assert_eq!(cache.get(KERNEL).assert_whole(&body).outcome(), "BYPASS");
    let before = site.factory.fetches(KERNEL);
    assert_eq!(cache.range(KERNEL, 9..MIB / 2).assert_part(&body, 9..MIB / 2).outcome(), "BYPASS");
    assert_eq!(site.factory.fetches(KERNEL), before + 1);
    assert_eq!(cache.head(KERNEL).header("Content-Length"), MIB.to_string());
    site.factory.offer(DISK, disk_xz(1));
    cache.get(DISK).assert_whole(disk_xz(1));
    cache.get(&format!("/zstd{DISK}")).assert_whole(disk_xz(1));
    site.assert_stores(&[&small]);
}

#[test]
fn a_streamed_object_is_checked_and_never_spliced() {
    let site = Site::new();
    let cache = site.serve(&[IMPATIENT, &["--max-size", "100KiB"]].concat());
    site.factory.on(&numbered(0), Answer::ok(LOGIN_PAGE.repeat(4000)));
    site.factory.on(&numbered(1), Answer::ok(kernel(1)).header("Repr-Digest", &repr_digest("something else")));
    site.factory.on(&numbered(2), Answer::ok(kernel(1)).chunked().cut_at(MIB / 2));
    site.factory.offer(DISK, &disk_xz(1)[..200 * KIB]);
    for download in [&numbered(0), &numbered(1), &numbered(2), DISK].map(|path| cache.start(path)) {
        download.finish().assert_failed();
    }
    site.factory.script(KERNEL, [Answer::ok(kernel(1)).cut_at(MIB / 2), Answer::ok(kernel(2))]);
    cache.get(KERNEL).assert_whole_or_failed(&kernel(2));
}

#[test]
fn an_object_of_unknown_length_that_outgrows_the_quota_still_arrives() {
    let site = Site::new();
    site.factory.on(KERNEL, Answer::ok(kernel(1)).chunked());
    let cache = site.serve(&["--max-size", "500KiB"]);
    cache.get(KERNEL).assert_whole_or_failed(&kernel(1));
    cache.get(KERNEL).assert_whole(kernel(1));
    site.assert_holds_nothing();
}

#[test]
fn a_disk_that_fills_mid_transfer_goes_unnoticed() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 4, &gate));
    let cache = Server::start(Program::ignoring_sigxfsz(&site.complete(&["serve"])));
    let mut attached = cache.start(KERNEL);
    attached.receive(&body, KIB);
    cache.limit(Resource::Fsize, MIB / 2);
    gate.open();
    attached.finish().assert_whole(&body);
    cache.get(KERNEL).assert_whole(&body);
    site.assert_holds_nothing();
}

#[test]
fn each_client_of_what_cannot_be_stored_costs_one_request() {
    let (site, build) = (Site::new(), Gate::new());
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&build));
    let cache = site.serve(&["--max-size", "100KiB"]);
    let herd = [(); 12].map(|()| cache.start(KERNEL));
    build.await_arrivals(1);
    build.open();
    for download in herd {
        assert_eq!(download.finish().assert_whole(kernel(1)).outcome(), "BYPASS");
    }
    assert_eq!(site.factory.fetches(KERNEL), 12);
}

#[test]
fn an_object_of_unknown_length_evicts_for_a_quarter_of_the_quota_at_most_however_often_it_is_asked_for() {
    let site = Site::new();
    let cache = site.serve(&["--max-size", "8MiB"]);
    warm_numbered(&site, &cache, 0..8);
    site.factory.on(KERNEL, Answer::ok(large()).chunked());
    for _ in 0..3 {
        cache.get(KERNEL).assert_whole_or_failed(large());
    }
    assert_eq!(site.entries().into_keys().collect::<Vec<_>>(), (2..8).map(numbered).collect::<Vec<_>>());
}

#[test]
fn a_large_object_of_unknown_length_is_stored_if_room_is_free_or_it_is_seeded() {
    let site = Site::new();
    let cache = site.serve(ROOM_FOR_THREE);
    site.factory.on(KERNEL, Answer::ok(kernel(9)).chunked());
    cache.get(KERNEL).assert_whole(kernel(9));
    site.assert_stores(&[KERNEL]);

    warm_numbered(&site, &cache, 0..3);
    site.run(&["seed", KERNEL]).succeeds();
    site.assert_stores(&[KERNEL, &numbered(1), &numbered(2)]);
}

#[test]
fn a_seed_of_unknown_length_that_does_not_fit_evicts_nothing() {
    let site = Site::new();
    let cache = site.serve(&["--max-size", "8MiB"]);
    warm_numbered(&site, &cache, 0..7);
    site.factory.on(KERNEL, Answer::ok(large()).chunked());
    site.run(&["seed", KERNEL]).fails(1);
    assert_eq!(site.entries().len(), 7);
}

#[test]
fn of_two_images_that_do_not_fit_together_only_one_evicts() {
    let site = Site::new();
    let cache = site.serve(&["--max-size", "8MiB"]);
    warm_numbered(&site, &cache, 0..7);
    let names = [(1, 1_200), (2, 1_201)].map(|(patch, kibibytes)| {
        let tag = format!("v1.13.{patch}");
        let image = Image::index_of(patch, &["amd64", "arm64", "riscv64"], kibibytes * KIB);
        site.factory.publish(INSTALLER, &tag, &image);
        format!("factory.talos.dev/{INSTALLER}:{tag}")
    });
    site.run(&["seed", &names[0], &names[1]]).fails(1).says("quota");
    assert_eq!(site.entries().keys().filter(|name| name.starts_with("/image/")).count(), 3);
}

#[test]
fn images_that_share_their_layers_need_room_for_them_once() {
    let (site, image) = (Site::new(), Image::with_layers_of(1, MIB));
    let names = ["v1.13.1", "v1.13.2"].map(|tag| {
        site.factory.publish(INSTALLER, tag, &image);
        format!("factory.talos.dev/{INSTALLER}:{tag}")
    });
    site.run(&["seed", &names[0], &names[1], "--max-size", "5MiB"]).succeeds();
}

#[test]
fn a_seed_does_not_evict_a_later_name_of_its_own_list() {
    let site = Site::new();
    let cache = site.serve(&["--max-size", "6500KiB"]);
    warm_numbered(&site, &cache, 0..6);
    site.factory.on(&numbered(0), Answer::status(404));
    let mut names: Vec<String> = (10..15).map(numbered).collect();
    for (name, seed) in names.iter().zip(10..) {
        site.factory.offer(name, kernel(seed));
    }
    names.push(numbered(0));
    site.run(&["seed", "-f", &site.write("list", names.join("\n"))]).succeeds();
}
