//! `--pace-ranges`.

use std::time::{Duration, Instant};

use crate::support::content::{disk, disk_xz};
use crate::support::{DISK, KIB, Site, asset};

/// A paced range ends with 24 pauses of 4 ms.
const PAUSES: Duration = Duration::from_millis(96);

/// Reads ranges on new connections, as `qemu-img` does, and returns the time of the fastest after the first.
fn fastest_range(flags: &[&str]) -> Duration {
    let (site, raw, disk) = (Site::offering(DISK, disk_xz(1)), asset("openstack-amd64.raw"), disk(1));
    let cache = site.serve(flags);
    let mut open = Vec::new();
    let times = (0..8).map(|_| {
        let began = Instant::now();
        let mut download = cache.request("GET", &raw).header("Connection", "keep-alive").range(0..300 * KIB).start();
        download.read_up_to(300 * KIB).assert_part(&disk, 0..300 * KIB);
        open.push(download);
        began.elapsed()
    });
    times.collect::<Vec<_>>().into_iter().skip(1).min().unwrap()
}

#[test]
fn parallel_ranges_end_slowly_unless_pacing_is_off() {
    assert!(fastest_range(&[]) >= PAUSES);
    assert!(fastest_range(&["--pace-ranges=false"]) < PAUSES);
}
