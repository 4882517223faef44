//! The status page and `/status.json`.

use crate::support::content::kernel;
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, Site, eventually, numbered};

#[test]
fn the_page_and_its_json_show_the_inventory_and_work_in_progress() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    site.factory.on(&numbered(7), Answer::ok(kernel(2)).held_at(MIB / 2, &Gate::new()));
    let cache = site.serve(&[]);
    let mut download = cache.request("GET", &numbered(7)).sent_from(9).start();
    download.receive(&kernel(2), KIB);
    for (path, content_type) in [("/", "text/html"), ("/status.json", "application/json")] {
        assert!(cache.get(path).assert_status(200).header("Content-Type").starts_with(content_type));
        eventually(path, || {
            let page = cache.get(path).text().replace("&#x2f;", "/");
            [KERNEL, "v1.12.7", "127.0.0.9"].iter().all(|shown| page.contains(shown))
        });
    }
    assert!(cache.get("/status.json").json().is_object());
    let page = cache.get("/").text();
    assert!(["src=\"http", "src=\"//", "@import", "rel=\"stylesheet\""].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn offline_misses_are_shown_and_counted() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    cache.get(&numbered(7)).assert_status(404);
    cache.await_metric("offline_misses_total", &[], 1);
    for path in ["/", "/status.json"] {
        eventually(path, || cache.get(path).text().contains("v1.12.7"));
    }
}

#[test]
fn text_from_clients_and_upstreams_stays_text() {
    let (site, markup) = (Site::new(), "\"><marquee>");
    site.seed(KERNEL, &kernel(1));
    site.factory.on(&numbered(1), Answer::status(503).body(markup).typed("text/plain"));
    let cache = site.serve(&["--seed", &numbered(1)]);
    cache.get_with(&format!("{KERNEL}?filename=%22%3E%3Cmarquee%3E"), &[("User-Agent", markup)]).assert_status(200);
    cache.line(&["fill-retry"]);
    let page = cache.get_with("/", &[("Host", markup)]);
    assert!(!page.text().contains("<marquee") && matches!(page.status, 200 | 400), "{}", page.text());
    assert!(cache.get("/%3Cmarquee%3E").header("Content-Type").starts_with("text/plain"));
}
