//! `/metrics`.

use crate::support::content::kernel;
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, SCHEMATIC, Site, numbered};

#[test]
fn metrics_count_what_happened() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::ok(&body).held_at(KIB, &gate));
    let cache = site.serve(&[]);
    let downloads = [(); 2].map(|()| {
        let mut download = cache.start(KERNEL);
        download.headers();
        download
    });
    cache.await_metric("fills_in_flight", &[], 1);
    gate.open();
    for download in downloads {
        download.finish().assert_whole(&body);
    }
    cache.range(KERNEL, 0..10).assert_status(206);
    cache.head(&numbered(1)).assert_status(404);

    let expected: &[(&str, &[&str], usize)] = &[
        ("requests_total", &[], 4),
        ("requests_total", &["route=asset", "method=GET", "status=206", "cache=HIT"], 1),
        ("requests_total", &["method=HEAD", "status=404"], 1),
        ("transfers_total", &["status=complete"], 3),
        ("sent_bytes_total", &["cache=MISS"], MIB),
        ("sent_bytes_total", &["cache=JOIN"], MIB),
        ("sent_bytes_total", &["cache=HIT"], 10),
        ("first_byte_seconds_count", &[], 4),
        ("transfer_duration_seconds_count", &[], 3),
        ("fills_total", &["result=stored"], 1),
        ("fills_total", &["result=refused"], 1),
        ("fills_in_flight", &[], 0),
        ("upstream_bytes_total", &[], MIB),
        ("store_bytes", &[], MIB),
        ("store_objects", &[], 1),
        ("build_info", &[], 1),
    ];
    for (name, labels, value) in expected {
        cache.await_metric(name, labels, *value);
    }
}

#[test]
fn no_label_holds_what_a_client_chose() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    cache.request("BREW", KERNEL).send().assert_status(405);
    cache.get("/teapot").assert_status(404);
    cache.await_metric("requests_total", &[], 3);
    let text = cache.get("/metrics").text();
    for chosen in ["BREW", "teapot", &SCHEMATIC[..8], "kernel", "127.0.0.1"] {
        assert!(!text.contains(chosen), "{chosen} in {text}");
    }
}
