//! What is not the image never looks like it.

use std::time::Duration;

use crate::support::content::{LOGIN_PAGE, disk_xz, flipped, kernel, noise, repr_digest, rotten_xz};
use crate::support::{Answer, DISK, Gate, IMPATIENT, KERNEL, KIB, Site, asset, eventually, side_by_side};

#[test]
fn a_page_in_place_of_an_asset_is_refused_before_the_first_byte() {
    let page = || Answer::ok(LOGIN_PAGE.repeat(40));
    side_by_side(
        [
            ("typed as HTML", page().typed("text/html; charset=utf-8")),
            ("typed as binary", page()),
            ("in pieces", Answer::ok(LOGIN_PAGE).chunked().trickled(3, Duration::from_millis(1))),
            ("after a BOM and blank lines", Answer::ok("\u{feff}\r\n  <HTML><body>Blocked</body></HTML>")),
            ("a JSON error", Answer::ok(r#"{"error": "quota exceeded"}"#).typed("application/json")),
            ("empty", Answer::ok("")),
        ],
        |answer| {
            let site = Site::new();
            site.factory.answer_everything(answer);
            let cache = site.serve(IMPATIENT);
            let names = ["openstack-amd64.raw.xz", "kernel-amd64", "initramfs-amd64.xz", "metal-amd64.iso"];
            for probe in names.map(|name| cache.request("GET", &asset(name)).range(0..1).start()) {
                probe.finish().assert_error(502, "");
            }
            cache.head(DISK).assert_status(502);
            site.assert_holds_nothing();
        },
    );
}

#[test]
fn a_disk_images_first_bytes_must_fit_its_name() {
    let site = Site::new();
    site.factory.answer_everything(Answer::ok(noise(1, 64 * KIB)));
    let cache = site.serve(IMPATIENT);
    let endings = ["raw.xz", "vhd.xz", "raw.gz", "raw.tar.gz", "raw.zst", "qcow2"];
    for download in endings.map(|ending| cache.start(&asset(&format!("metal-amd64.{ending}")))) {
        download.finish().assert_error(502, "");
    }
    site.assert_holds_nothing();
}

#[test]
fn the_last_byte_is_held_back_from_a_download_that_fails_its_check() {
    let good = disk_xz(1);
    let end = good.len();
    side_by_side(
        [
            ("truncated", Answer::ok(&good[..end - 40 * KIB])),
            ("truncated, with no length", Answer::ok(&good[..end - 4]).chunked()),
            ("truncated, ending by close", Answer::ok(&good[..end - 4]).until_close()),
            ("a damaged footer", Answer::ok(flipped(&good, end - 10))),
            ("a damaged index", Answer::ok(flipped(&good, end - 20))),
            ("a piece missing", Answer::ok([&good[..64 * KIB], &good[68 * KIB..]].concat())),
            ("a piece twice", Answer::ok([&good[..68 * KIB], &good[64 * KIB..]].concat())),
            ("text after the end", Answer::ok([&good[..], b"oops"].concat())),
            ("another digest", Answer::ok(&good).header("Repr-Digest", &repr_digest("something else"))),
        ],
        |answer| {
            let (site, gate) = (Site::new(), Gate::new());
            site.factory.on(DISK, answer.held_at(32 * KIB, &gate));
            let cache = site.serve(IMPATIENT);
            let get = || cache.request("GET", DISK);
            let mut clients = [get(), get().http_1_0(), get().header("Range", "bytes=-1")].map(|one| one.start());
            clients[0].receive(&good, KIB);
            gate.open();
            for download in clients {
                download.finish().assert_failed();
            }
            cache.await_metric("fills_in_flight", &[], 0);
            site.assert_holds_nothing();
            site.factory.offer(DISK, &good);
            cache.await_whole(DISK, &good);
        },
    );
}

#[test]
fn damage_inside_a_new_xz_is_found_in_the_background() {
    let site = Site::new();
    site.factory.script(DISK, [Answer::ok(rotten_xz(1)), Answer::ok(disk_xz(1))]);
    let cache = site.serve(&[]);
    cache.head(DISK).assert_status(200);
    eventually("the damaged file to be set aside", || site.has_set_aside(&rotten_xz(1)));
    cache.await_metric("damaged_total", &[], 1);
    cache.get(DISK).assert_whole(disk_xz(1));
    assert_eq!(site.findable(), [DISK]);
}

#[test]
fn an_encoding_is_neither_asked_for_nor_stored_as_the_asset() {
    let site = Site::new();
    let packed = zstd::encode_all(&kernel(1)[..], 1).unwrap();
    site.factory.on(KERNEL, Answer::ok(packed).header("Content-Encoding", "zstd"));
    let cache = site.serve(IMPATIENT);
    cache.get_with(KERNEL, &[("Accept-Encoding", "gzip, zstd")]).assert_whole_or_failed(&kernel(1));
    assert!(matches!(site.factory.seen()[0].header("Accept-Encoding"), None | Some("identity")));
}
