//! Taking over the directory of the previous server.

use crate::support::content::{disk_xz, rotten_xz};
use crate::support::{DISK, KIB, Site, asset};

#[test]
fn plain_files_are_checked_adopted_and_pinned() {
    let (site, body, twin) = (Site::new(), disk_xz(1), asset("nocloud-amd64.raw.xz"));
    let damaged = [(asset("aws-amd64.raw.xz"), rotten_xz(2)), (asset("gcp-amd64.raw.xz"), body[..9 * KIB].to_vec())];
    for (path, bytes) in damaged.iter().cloned().chain([(DISK.to_owned(), body.clone()), (twin.clone(), body.clone())])
    {
        site.write(&format!("data{path}"), bytes);
    }
    for _start in 0..2 {
        let cache = site.serve(&["--offline"]);
        cache.await_ready();
        assert_eq!(cache.get(DISK).assert_whole(&body).outcome(), "HIT");
        site.assert_stores(&[DISK, &twin]);
        assert!(site.is_pinned(DISK));
        assert_eq!(site.findable(), [&twin, DISK]);
        for (path, bytes) in &damaged {
            cache.get(path).assert_status(404);
            assert!(site.has_set_aside(bytes), "{path} is gone");
        }
        cache.stop();
    }
}

#[test]
fn a_file_that_names_no_asset_is_not_lost() {
    let site = Site::new();
    let strays = [site.write("data/image/notes.txt", "mine"), site.write("data/lost+found/1234", "the volume's")];
    site.serve(&["--offline"]).await_ready();
    assert!(std::fs::exists(&strays[0]).unwrap() || site.has_set_aside(b"mine"));
    assert!(std::fs::exists(&strays[1]).unwrap());
    site.assert_stores(&[]);
}

#[test]
fn a_store_command_before_the_first_start_loses_nothing() {
    let site = Site::new();
    site.write(&format!("data{DISK}"), disk_xz(1));
    site.run(&["list"]).succeeds();
    site.run(&["verify"]).succeeds();
    let cache = site.serve(&["--offline"]);
    cache.await_ready();
    cache.get(DISK).assert_whole(disk_xz(1));
}

#[test]
fn a_file_larger_than_the_quota_is_not_lost() {
    let site = Site::new();
    let file = site.write(&format!("data{DISK}"), disk_xz(1));
    site.serve(&["--offline", "--max-size", "100KiB"]).await_ready();
    assert!(std::fs::read(file).is_ok_and(|kept| kept == disk_xz(1)) || site.has_set_aside(&disk_xz(1)));
}
