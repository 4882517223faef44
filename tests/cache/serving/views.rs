//! `.raw`, `/zstd` and `.raw.zst`, derived from a `.raw.xz`.

use liblzma::stream::Check;

use crate::support::content::{assert_same, disk, disk_xz, kernel, noise, rotten_xz, sha256, unzstd, xz};
use crate::support::{Answer, Authority, DISK, Gate, KERNEL, KIB, MIB, Site, asset, knob};

fn raw() -> String {
    asset("openstack-amd64.raw")
}

fn zstd() -> String {
    format!("/zstd{DISK}")
}

#[test]
fn many_clients_of_all_views_cause_one_fetch() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.on(DISK, Answer::ok(disk_xz(1)).held_at(KIB, &gate));
    let cache = site.serve(&[]);
    let clients = [(); 5].map(|()| (cache.start(&raw()), cache.start(&zstd())));
    gate.await_arrivals(1);
    gate.open();
    for (plain, packed) in clients {
        plain.finish().assert_whole(disk(1));
        let packed = packed.finish();
        assert_eq!(packed.assert_status(200).body[..4], *b"\x28\xb5\x2f\xfd", "importers need a real frame first");
        assert_same(&unzstd(&packed.body), &disk(1));
    }
    cache.get(DISK).assert_whole(disk_xz(1));
    assert_eq!(site.factory.seen().len(), 1);
    site.assert_stores(&[DISK]);
    assert_eq!(site.findable(), [DISK]);
    assert!(site.disk_use() < MIB);
}

#[test]
fn each_view_has_its_own_lasting_etag_and_checksum() {
    let site = Site::offering(DISK, disk_xz(1));
    let etags_of_one_run = |flags| {
        let cache = site.serve(flags);
        [raw(), zstd(), DISK.to_owned()].map(|path| {
            let line = cache.get(&format!("{path}.sha256")).text();
            let reply = cache.get(&path);
            assert_eq!(line, format!("{}  {}\n", sha256(&reply.body), path.rsplit('/').next().unwrap()));
            cache.get_with(&path, &[("If-None-Match", reply.header("ETag"))]).assert_status(304);
            reply.header("ETag").to_owned()
        })
    };
    let tags = etags_of_one_run(&[]);
    assert!(tags[0] != tags[1] && tags[1] != tags[2] && tags[0] != tags[2], "{tags:?}");
    assert_eq!(etags_of_one_run(&["--offline"]), tags);
    site.factory.answer_everything(Answer::ok("signature of other bytes"));
    let cache = site.serve(&[]);
    for view in [raw(), zstd()] {
        cache.get(&format!("{view}.sigstore.json")).assert_status(404);
    }
}

#[test]
fn any_range_of_raw_equals_the_source_however_it_was_packed() {
    let first = knob("VIEW_SEED", 0);
    let site = Site::new();
    let cache = site.serve(&[]);
    for seed in first..first + knob("VIEW_DISKS", 6) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut source, mut packed) = (Vec::new(), Vec::new());
        for _stream in 0..=seed % 3 {
            let text = b"compressible ".repeat(rng.usize(..20 * KIB));
            let part = [noise(seed, rng.usize(1..64 * KIB)), vec![0; rng.usize(..3 * MIB)], text].concat();
            let check = rng.choice([Check::None, Check::Crc32, Check::Crc64, Check::Sha256]).unwrap();
            packed.extend(xz(&part, rng.choice([70_001, MIB, usize::MAX]).unwrap(), check));
            packed.extend(vec![0; 4 * rng.usize(..3)]);
            source.extend(part);
        }
        let path = asset(&format!("seed{seed}-amd64.raw"));
        site.factory.offer(&format!("{path}.xz"), packed);
        cache.get(&path).assert_whole(&source);
        for _ in 0..30 {
            let near_a_frames_edge = (rng.usize(..=source.len() / MIB) * MIB).saturating_sub(rng.usize(1..3));
            let start = if rng.bool() { near_a_frames_edge } else { rng.usize(..source.len()) };
            let longest = 1 << rng.u8(..22);
            let end = start + rng.usize(1..=longest);
            cache.range(&path, start..end).assert_part(&source, start..end.min(source.len()));
        }
    }
}

#[test]
fn offsets_past_four_gib_are_right() {
    let (zeros, tail) = (xz(&vec![0; 4 * MIB], MIB, Check::Crc32), noise(1, KIB));
    let site = Site::offering(DISK, [zeros.repeat(1024), xz(&tail, MIB, Check::Crc32)].concat());
    let cache = site.serve(&[]);
    let (edge, total) = (1 << 32, (1 << 32) + KIB);
    let reply = cache.range(&raw(), edge - 2..total + 1);
    assert_eq!(reply.assert_status(206).header("Content-Range"), format!("bytes {}-{}/{total}", edge - 2, total - 1));
    assert_same(&reply.body, &[&[0, 0], &tail[..]].concat());
}

#[test]
fn zero_copy_and_buffered_paths_send_the_same_bytes() {
    let (site, authority, body, gate) = (Site::new(), Authority::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).held_at(MIB / 2, &gate));
    let cache = site.serve_tls(&authority, &[]);
    let tls = cache.https(&authority);
    let mut rng = fastrand::Rng::with_seed(knob("VIEW_SEED", 0));
    for available in [MIB / 2, MIB] {
        for _ in 0..25 {
            let (start, longest) = (rng.usize(..available), 1 << rng.u8(8..21));
            let span = start..available.min(start + rng.usize(1..=longest));
            for port in [&*cache, &tls] {
                port.range(KERNEL, span.clone()).assert_part(&body, span.clone());
            }
        }
        gate.open();
        tls.get(KERNEL).assert_whole(&body);
    }
}

#[test]
fn raw_zst_is_upstreams_own_unless_offline_and_absent() {
    let (site, path) = (Site::new(), asset("openstack-amd64.raw.zst"));
    site.seed(DISK, &disk_xz(1));
    assert_eq!(site.files("blobs").len(), 2, "seed derives ahead of time");
    assert_same(&unzstd(&site.serve(&["--offline"]).get(&path).assert_status(200).body), &disk(1));
    site.serve(&[]).get(&path).assert_status(404);
    let own = zstd::encode_all(&disk(2)[..], 1).unwrap();
    site.warm(&site.serve(&[]), &path, &own);
    site.serve(&["--offline"]).get(&path).assert_whole(&own);
}

#[test]
fn a_view_goes_with_its_source() {
    let site = Site::offering(DISK, disk_xz(1));
    let cache = site.serve(&[]);
    cache.get(&raw()).assert_whole(disk(1));
    site.run(&["add", &site.write("new", disk_xz(2)), "--as", DISK, "--replace"]).succeeds();
    cache.get(&raw()).assert_whole(disk(2));
    site.run(&["remove", DISK]).succeeds();
    site.assert_holds_nothing();
    cache.get(&raw()).assert_whole(disk(1));
}

#[test]
fn a_damaged_or_oversized_source_gives_a_clear_error() {
    let site = Site::offering(DISK, rotten_xz(1));
    let refusal = site.serve(&[]).get(&raw());
    assert!(refusal.status >= 500 && refusal.text().contains("xz"), "{refusal:?}");

    let site = Site::offering(DISK, disk_xz(1));
    let cache = site.serve(&["--max-disk-size", "2MiB"]);
    let refusal = cache.get(&zstd());
    assert!(refusal.status >= 400 && refusal.text().contains("max-disk-size"), "{refusal:?}");
    assert_eq!(cache.get(DISK).assert_whole(disk_xz(1)).outcome(), "HIT");
}

#[test]
fn damage_to_the_derived_file_never_reaches_a_raw_disk() {
    let site = Site::offering(DISK, disk_xz(1));
    let derived = site.serve(&[]).get(&zstd()).body;
    site.flip_a_bit_of(&derived);
    let cache = site.serve(&["--offline"]);
    cache.get(&raw()).assert_whole_or_failed(&disk(1));
    cache.await_whole(&raw(), &disk(1));
    site.assert_stores(&[DISK]);
}

#[test]
fn derived_bytes_count_against_the_quota_and_never_push_out_their_source() {
    let site = Site::offering(DISK, disk_xz(1));
    let cache = site.serve(&["--max-size", "400KiB"]);
    cache.get(&raw()).assert_error(507, "max-size");
    assert_eq!(cache.get(DISK).assert_whole(disk_xz(1)).outcome(), "HIT");
    site.await_empty_staging();
}

#[test]
fn an_evicted_disk_takes_its_view_along() {
    let site = Site::offering(DISK, disk_xz(1));
    let cache = site.serve(&["--max-size", "1100KiB"]);
    cache.get(&raw()).assert_whole(disk(1));
    site.warm(&cache, KERNEL, &kernel(1));
    assert_eq!(site.files("blobs"), [site.blob(&kernel(1))]);
}
