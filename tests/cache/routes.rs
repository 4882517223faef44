//! The route table, and the way that files leave.

use crate::support::content::kernel;
use crate::support::{KERNEL, Site};

#[test]
fn every_spelling_of_an_endpoint_reaches_it_and_its_method_guard() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    cache.await_ready();
    for name in ["", "healthz", "%68ealthz", "readyz", "metrics", "status", "status.json", "v2"] {
        for path in [format!("/{name}"), format!("//{name}/"), format!("/zstd/{name}")] {
            cache.get(&path).assert_status(200);
            cache.head(&path).assert_status(200);
            assert_eq!(cache.post(&path, "").assert_status(405).header("Allow"), "GET, HEAD");
        }
    }
    assert_eq!(cache.get("/zstd//schematics").assert_status(405).header("Allow"), "POST");
    cache.post("/zstd/v2/", "").assert_oci_error(405);
    cache.request("OPTIONS", "*").send().assert_status(405);
}

#[test]
fn misses_and_hits_go_through_sendfile() {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&[]);
    for _ in 0..2 {
        cache.get(KERNEL).assert_whole(kernel(1));
    }
    assert!(cache.get("/metrics").text().contains("talos_image_cache_sendfile_misses_total 0"));
}
