//! The qcow2 view, and what importers get when there is no room for a view.

use fastrand::Rng;
use liblzma::stream::Check;

use crate::support::content::{assert_same, disk_xz, kernel, noise, rotten_xz, sha256, unzstd, xz};
use crate::support::{DISK, KERNEL, KIB, MIB, Site, asset, eventually};

/// Reads the disk out of a qcow2 file, by the specification. `tests/real/qcow2.sh` has qemu-img do the same.
fn unpack(qcow2: &[u8]) -> Vec<u8> {
    let number =
        |at: usize| usize::try_from(u64::from_be_bytes(qcow2[at..at + 8].try_into().unwrap()) << 8 >> 8).unwrap();
    let mut disk = vec![0; number(24)];
    for (index, cluster) in disk.chunks_mut(64 * KIB).enumerate() {
        let table = number(number(40) + index / 8192 * 8);
        if table != 0 && number(table + index % 8192 * 8) != 0 {
            cluster.copy_from_slice(&qcow2[number(table + index % 8192 * 8)..][..cluster.len()]);
        }
    }
    disk
}

#[test]
fn the_qcow2_of_any_disk_holds_that_disk_and_any_range_is_part_of_the_whole() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut disk = vec![0; rng.usize(1..24 * MIB)];
        for _ in 0..rng.usize(..4) {
            let start = rng.usize(..disk.len());
            let length = rng.usize(..100 * KIB).min(disk.len() - start);
            disk[start..][..length].copy_from_slice(&noise(seed, length));
        }
        let path = asset(&format!("disk{seed}-amd64.raw.xz"));
        site.factory.offer(&path, xz(&disk, [MIB, 300 * KIB + 1, 3 * MIB][rng.usize(..3)], Check::Crc32));
        let path = format!("/qcow2{path}");
        let whole = cache.get(&path);
        assert_eq!(whole.assert_status(200).header("Content-Type"), "application/x-qemu-disk");
        disk.resize(disk.len().next_multiple_of(512), 0);
        assert_same(&unpack(&whole.body), &disk);
        assert!(whole.body.len() < 8 * MIB, "seed {seed}: zeros are allocated");
        assert!(cache.get(&format!("{path}.sha256")).text().starts_with(&sha256(&whole.body)));
        for _ in 0..20 {
            let start = rng.usize(..whole.body.len());
            let span = start..whole.body.len().min(start + 1 + (rng.usize(..2 * MIB) >> rng.u8(..20)));
            cache.range(&path, span.clone()).assert_part(&whole.body, span);
        }
    }
}

#[test]
fn a_qcow2_by_name_is_upstreams_own_and_offline_the_view() {
    let (site, named) = (Site::new(), asset("openstack-amd64.qcow2"));
    site.seed(DISK, &disk_xz(1));
    site.serve(&[]).get(&named).assert_status(404);
    let cache = site.serve(&["--offline"]);
    let view = cache.get(&format!("/qcow2{DISK}"));
    assert_eq!(view.header("Content-Disposition"), "attachment; filename=\"openstack-amd64.qcow2\"");
    assert_ne!(view.header("ETag"), cache.head(&format!("/zstd{DISK}")).header("ETag"));
    cache.get(&named).assert_whole(&view.body);
}

#[test]
fn a_damaged_or_oversized_disk_has_no_qcow2() {
    let site = Site::offering(DISK, rotten_xz(1));
    site.serve(&[]).get(&format!("/qcow2{DISK}")).assert_error(502, "damaged");
    site.factory.offer(DISK, disk_xz(1));
    site.serve(&["--max-disk-size", "100KiB"]).get(&format!("/qcow2{DISK}")).assert_error(502, "--max-disk-size");
}

#[test]
fn without_room_importers_get_the_xz_and_a_range_reader_keeps_getting_it() {
    let (site, body) = (Site::new(), xz(&kernel(2), MIB, Check::Crc32));
    site.seed(KERNEL, &kernel(1));
    site.factory.offer(DISK, &body);
    let cache = site.serve(&["--max-size", "2560KiB"]);
    assert_eq!(cache.head(&format!("/zstd{DISK}")).outcome(), "MISS");
    for prefix in ["/qcow2", "/zstd"] {
        assert_eq!(
            cache.get(&format!("{prefix}{DISK}")).assert_whole(&body).header("Content-Type"),
            "application/x-xz"
        );
        cache.get(&format!("{prefix}{DISK}.sha256")).assert_error(507, "");
    }
    assert_eq!(cache.get("/status.json").json()["no_room_for_views"], serde_json::json!([DISK]));
    assert!(cache.get("/").text().contains("No room for views"));
    eventually("the warning", || cache.process.stderr().contains(&format!("no room for the views of {DISK}")));

    site.run(&["remove", KERNEL]).succeeds();
    cache.range(&format!("/zstd{DISK}"), 9..99).assert_part(&body, 9..99);
    let zstd = cache.get(&format!("/zstd{DISK}")).body;
    assert_same(&unzstd(&zstd), &kernel(2));
    cache.range(&format!("/zstd{DISK}"), 9..99).assert_part(&zstd, 9..99);

    // The seed takes the view's room.
    site.run(&["pin", DISK]).succeeds();
    site.seed(KERNEL, &kernel(1));
    cache.range(&format!("/zstd{DISK}"), 9..99).assert_status(507);
    cache.get(&format!("/zstd{DISK}")).assert_whole(&body);
}

#[test]
fn views_give_way_to_seeds_and_the_warning_names_a_quota_that_holds_them() {
    let site = Site::new();
    let disks: Vec<String> = (0..4).map(|seed| asset(&format!("disk{seed}-amd64.raw.xz"))).collect();
    let mut said = String::new();
    for (seed, disk) in (0..).zip(&disks) {
        site.factory.offer(disk, xz(&kernel(seed), MIB, Check::Crc32));
        said.clone_from(&site.run(&["seed", disk, "--max-size", "4400KiB"]).succeeds().stderr);
    }
    let quota = said.split("--max-size ").nth(1).unwrap().split(' ').next().unwrap();
    let again = site.run(&["seed", "-f", &site.write("list", disks.join("\n")), "--max-size", quota]);
    assert!(!again.succeeds().stderr.contains("no room"), "{again}");
    assert_eq!(site.files("blobs").len(), 8);
}
