//! `GET` and `HEAD /image/S/V/A`: names, headers, checksums and errors.

use std::fs;

use sha2::{Digest, Sha512};

use crate::support::content::{assert_same, disk_xz, etag, kernel, noise, repr_digest, sha256, starting_with};
use crate::support::{Answer, DISK, KERNEL, KIB, MIB, SCHEMATIC, Site, asset, eventually, numbered, side_by_side};

#[test]
fn a_stored_image_is_served_by_range_after_a_restart_with_upstream_gone() {
    let (site, body) = (Site::new(), disk_xz(1));
    let cache = site.serve(&[]);
    site.warm(&cache, DISK, &body);
    let modified = cache.head(DISK).header("Last-Modified").to_owned();
    cache.stop();
    site.factory.go_down();

    let cache = site.serve(&[]);
    assert_eq!(cache.get(DISK).assert_whole(&body).outcome(), "HIT");
    assert_eq!(cache.range(DISK, 70..9000).assert_part(&body, 70..9000).header("Last-Modified"), modified);
    assert_eq!(site.factory.seen().len(), 1);
}

#[test]
fn every_kind_of_asset_is_served_with_the_factorys_type() {
    let magic = |magic: &[u8]| starting_with(magic, 1, 40 * KIB);
    let marked = |offset: usize, mark: &[u8]| [&vec![0; offset][..], mark, &noise(2, 9 * KIB)].concat();
    let tarball = [b"disk.vmdk", &marked(248, b"ustar\x0000")[..]].concat();
    let (binary, zstd) = ("application/octet-stream", b"\x28\xb5\x2f\xfd");
    let site = Site::new();
    let cache = site.serve(&[]);
    for (name, body, content_type) in [
        ("kernel-arm64", magic(b"MZ"), binary),
        ("cmdline-metal-amd64", b"talos.platform=metal console=tty0".to_vec(), binary),
        ("initramfs-amd64.xz", magic(zstd), "application/x-xz"),
        ("initramfs-arm64.xz", magic(b"070701"), "application/x-xz"),
        ("metal-amd64.iso", marked(32_768, b"\x01CD001\x01"), "application/x-iso9660-image"),
        ("metal-amd64-secureboot-uki.efi", magic(b"MZ"), "application/efi"),
        ("metal-installer-amd64.tar", tarball.clone(), binary),
        ("vmware-amd64.ova", tarball, binary),
        ("metal-arm64.qcow2", magic(b"QFI\xfb\0\0\0\x03"), "application/x-qemu-disk"),
        ("metal-amd64.raw.zst", magic(zstd), binary),
        ("digital-ocean-amd64.raw.gz", magic(b"\x1f\x8b\x08"), "application/gzip"),
        ("gcp-amd64.raw.tar.gz", magic(b"\x1f\x8b\x08"), "application/gzip"),
        ("azure-amd64.vhd.xz", disk_xz(1), "application/x-xz"),
        ("not-yet-invented-riscv64-secureboot.raw.xz", disk_xz(2), "application/x-xz"),
    ] {
        let path = format!("/image/{SCHEMATIC}/v1.14.0-alpha.1/{name}");
        site.factory.offer(&path, &body);
        for outcome in ["MISS", "HIT"] {
            let reply = cache.get(&path);
            assert_eq!((reply.assert_whole(&body).header("Content-Type"), reply.outcome()), (content_type, outcome));
        }
    }
}

#[test]
fn spellings_of_one_asset_share_one_object() {
    let body = kernel(1);
    let site = Site::offering(KERNEL, &body);
    let cache = site.serve(&[]);
    for path in [
        format!("//image//{}/1.13.6/kernel-x86_64?filename=k&x=1", SCHEMATIC.to_uppercase()),
        KERNEL.to_owned(),
        asset("kernel-i386"),
        format!("/zstd{KERNEL}"),
    ] {
        cache.get(&path).assert_whole(&body);
    }
    assert_eq!(site.factory.seen().iter().map(|seen| &seen.target).collect::<Vec<_>>(), [KERNEL]);
    site.assert_stores(&[KERNEL]);
}

#[test]
fn a_malformed_path_is_named_and_never_sent_upstream() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for schematic in ["abc", &SCHEMATIC[1..], &format!("{SCHEMATIC}0"), &"g".repeat(64)] {
        cache.get(&KERNEL.replace(SCHEMATIC, schematic)).assert_error(400, "schematic");
    }
    for version in ["v1.x", "v1.13", "latest", "vv1.13.6", "v1.13.6%0a", "%2e%2e"] {
        cache.get(&KERNEL.replace("v1.13.6", version)).assert_error(400, "version");
    }
    for name in ["..", "..%2f..%2fformat", "a%00b.raw.xz", "a%20b.iso", "%ff%fe", "%", &"a".repeat(300)] {
        cache.get(&asset(name)).assert_error(400, "");
    }
    for path in ["/image", "/image/", &format!("/image/{SCHEMATIC}/../../format"), &asset("a/b"), "/blobs", "/lock"] {
        let reply = cache.get(path);
        assert!(matches!(reply.status, 400 | 404), "{reply:?}");
    }
    site.factory.assert_never_dialled();
}

#[test]
fn other_methods_are_refused_and_change_nothing() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert!(cache.request(method, KERNEL).body(b"x").send().assert_status(405).header("Allow").contains("GET"));
    }
    assert_eq!(cache.get(KERNEL).assert_whole(kernel(1)).outcome(), "HIT");
}

#[test]
fn a_hit_carries_its_validators_in_title_case() {
    let (site, body) = (Site::new(), disk_xz(1));
    let cache = site.serve(&[]);
    site.warm(&cache, DISK, &body);
    let (get, head) = (cache.get(DISK), cache.head(DISK));
    for reply in [&get, &head] {
        assert_eq!(reply.assert_status(200).header("Content-Length"), body.len().to_string());
        assert_eq!(reply.header("Accept-Ranges"), "bytes");
        assert_eq!(reply.header("ETag"), etag(&body));
        assert_eq!(reply.header("Repr-Digest"), repr_digest(&body));
        assert_eq!(reply.header("Content-Disposition"), r#"attachment; filename="openstack-amd64.raw.xz""#);
        httpdate::parse_http_date(reply.header("Last-Modified")).unwrap();
        for name in ["Content-Length", "Content-Type", "Accept-Ranges", "X-Cache", "X-Request-Id", "Last-Modified"] {
            assert!(reply.headers.names().any(|spelled| spelled == name), "{name} in {reply:?}");
        }
    }
    assert_ne!(get.header("X-Request-Id"), head.header("X-Request-Id"));
}

#[test]
fn a_requested_file_name_is_quoted_safely_and_not_remembered() {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&[]);
    let disposition = |query: &str| {
        let reply = cache.get(&format!("{KERNEL}{query}"));
        assert_eq!(reply.assert_status(200).headers.get("X-Injected"), None);
        reply.header("Content-Disposition").to_owned()
    };
    assert_eq!(disposition("?a=b&filename=vmlinuz"), r#"attachment; filename="vmlinuz""#);
    for name in ["a%22;b=%22c", "a%0d%0aX-Injected:%201", "a%5c", "%c3%a9t%c3%a9", "%ff%00"] {
        let value = disposition(&format!("?filename={name}"));
        assert_eq!(value.replace(r"\\", "").replace(r#"\""#, "").matches('"').count(), 2, "{value}");
        assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{value}");
    }
    assert_eq!(disposition(""), r#"attachment; filename="kernel-amd64""#);
}

#[test]
fn one_connection_carries_many_requests() {
    let body = kernel(1);
    let site = Site::offering(KERNEL, &body);
    let cache = site.serve(&[]);
    let mut connection = cache.request("HEAD", KERNEL).start();
    connection.headers().assert_status(200);
    for _ in 0..3 {
        connection = cache.request("GET", KERNEL).reusing(connection);
        connection.read_up_to(usize::MAX).assert_whole(&body);
        connection = cache.request("GET", &asset("..")).reusing(connection);
        connection.read_up_to(usize::MAX).assert_status(400);
        connection = cache.request("GET", KERNEL).range(7..MIB - 7).reusing(connection);
        connection.read_up_to(usize::MAX).assert_part(&body, 7..MIB - 7);
    }
}

#[test]
fn checksums_come_from_the_stored_bytes() {
    let body = kernel(1);
    let site = Site::offering(KERNEL, &body);
    let cache = site.serve(&[]);
    for (kind, sum) in [("sha512", hex::encode(Sha512::digest(&body))), ("sha256", sha256(&body))] {
        let line = format!("{sum}  kernel-amd64\n");
        cache.get(&format!("{KERNEL}.{kind}")).assert_whole(&line);
        assert_eq!(cache.head(&format!("{KERNEL}.{kind}")).header("Content-Length"), line.len().to_string());
    }
    assert_eq!(site.factory.seen().len(), 1);
    site.assert_stores(&[KERNEL]);
    cache.get(&format!("{}.sha256", numbered(1))).assert_status(404);
    cache.get(&format!("{KERNEL}.sigstore.json")).assert_status(402);
}

#[test]
fn a_checksum_follows_its_asset_to_a_new_build() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for body in [kernel(1), kernel(2)] {
        site.factory.offer(KERNEL, &body);
        let line = format!("{}  kernel-amd64\n", hex::encode(Sha512::digest(&body)));
        cache.get(&format!("{KERNEL}.sha512")).assert_whole(line);
        site.run(&["remove", KERNEL]).succeeds();
    }
}

#[test]
fn a_stored_asset_never_changes_or_expires() {
    let site = Site::new();
    let cache = site.serve(&["--tag-ttl", "1ms"]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.factory.offer(KERNEL, kernel(2));
    cache.get_with(KERNEL, &[("Cache-Control", "no-cache"), ("Pragma", "no-cache")]).assert_whole(kernel(1));
    assert_eq!(site.factory.seen().len(), 1);
}

#[test]
fn equal_bytes_are_stored_once_and_found_under_each_name() {
    let (site, body, other) = (Site::new(), disk_xz(1), asset("nocloud-amd64.raw.xz"));
    let cache = site.serve(&[]);
    site.warm(&cache, DISK, &body);
    site.warm(&cache, &other, &body);
    assert_eq!(site.findable(), [&other, DISK]);
    assert_same(&fs::read(site.blob(&body)).unwrap(), &body);
    assert_same(&fs::read(format!("{}{other}", site.data)).unwrap(), &body);
    eventually("one copy on disk", || site.disk_use() < body.len() * 3 / 2);
}

#[test]
fn upstreams_refusals_pass_through_and_are_soon_forgotten() {
    side_by_side([("400", 400), ("402", 402), ("404", 404)], |status| {
        let site = Site::new();
        site.factory.on(KERNEL, Answer::status(status).body("<html>\nno\n</html>\n").typed("text/html"));
        let cache = site.serve(&[]);
        cache.get(KERNEL).assert_error(status, "");
        assert_eq!(site.factory.fetches(KERNEL), 1, "a refusal is not retried");
        cache.head(KERNEL).assert_status(status);
        site.factory.offer(KERNEL, kernel(1));
        cache.await_whole(KERNEL, &kernel(1));
    });
}

#[test]
fn upstreams_demand_for_credentials_is_not_passed_to_the_client() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for status in [401, 403] {
        let path = numbered(status.into());
        site.factory.on(&path, Answer::status(status).header("WWW-Authenticate", r#"Basic realm="factory""#));
        assert_eq!(cache.get(&path).assert_error(502, &status.to_string()).headers.get("WWW-Authenticate"), None);
    }
}

#[test]
fn an_offline_miss_names_the_seed_command() {
    let site = Site::offering(DISK, disk_xz(1));
    let cache = site.serve(&["--offline"]);
    for path in [DISK, &format!("/zstd{DISK}"), &asset("openstack-amd64.raw"), &format!("{DISK}.sha256")] {
        cache.get(path).assert_error(404, "seed").assert_error(404, DISK);
    }
    cache.head(DISK).assert_status(404);
    site.factory.assert_never_dialled();
}
