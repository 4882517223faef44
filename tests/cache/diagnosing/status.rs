//! The status page and `/status.json`.

use crate::support::content::{digest, kernel};
use crate::support::{
    Answer, Gate, IMPATIENT, INSTALLER, Image, KERNEL, KIB, MIB, SCHEMATIC, Server, Site, basic, eventually, numbered,
    wait_for,
};

fn await_cause(cache: &Server, path: &str, words: &str) {
    let is_it =
        |failure: &serde_json::Value| failure["path"] == path && failure["cause"].as_str().unwrap().contains(words);
    eventually(words, || cache.status_of("failures").iter().any(is_it));
}

/// The `field` of each row of `list` that the filter keeps.
fn found(cache: &Server, query: &str, list: &str, field: &str) -> Vec<String> {
    let status = cache.get(&format!("/status.json?q={query}")).json();
    status[list].as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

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

#[test]
fn a_retired_pin_is_told_from_a_current_one() {
    let site = Site::new();
    (1..=2).for_each(|number| site.factory.offer(&numbered(number), kernel(1)));
    site.serve(&["--seed", &numbered(1), "--seed", &numbered(2)]).await_ready();
    let cache = site.serve(&["--seed", &numbered(2)]);
    eventually("the retired pin", || found(&cache, "retired", "objects", "name") == [numbered(1)]);
    assert_eq!(found(&cache, "pinned", "objects", "name"), [numbered(2)]);
}

#[test]
fn a_resumed_fill_counts_only_what_has_arrived_since() {
    let (site, gate) = (Site::new(), Gate::new());
    let body = crate::support::content::noise(1, 64 * MIB);
    site.factory.on(KERNEL, Answer::cdn(&body, "\"a\"").held_at(48 * MIB, &gate));
    let flags = ["--fill-connections", "1", "--drain-timeout", "1ms"];
    let cache = site.serve(&flags);
    cache.start(KERNEL).receive(&body, 40 * MIB);
    cache.stop();

    site.factory.on(KERNEL, Answer::cdn(&body, "\"a\"").after(&gate));
    let cache = site.serve(&flags);
    assert!(cache.get("/").text().contains("kept of unfinished downloads"));
    let _client = cache.start(KERNEL);
    let fill = wait_for("the kept bytes", || cache.status_of("fills").pop().filter(|fill| fill["kept"] != 0));
    assert_eq!(fill["arrived"], 0);
    let page = cache.get("/").text();
    assert!(page.contains("resuming") && !page.contains("B/s"), "{page}");
}

#[test]
fn every_failure_that_is_not_routine_leaves_its_latest_cause() {
    let (site, gate) = (Site::new(), Gate::new());
    let cut = Answer::ok(kernel(1)).cut_at(MIB / 2);
    site.factory.script(&numbered(1), [cut.clone(), Answer::status(404)]);
    site.factory.script(&numbered(2), [cut.clone(), Answer::ok(kernel(2))]);
    site.factory.on(&numbered(3), Answer::status(503));
    let cache = site.serve(IMPATIENT);
    for (number, cause) in [(1, "404"), (2, "cut")] {
        cache.get(&numbered(number)).assert_failed();
        await_cause(&cache, &numbered(number), cause);
    }
    cache.get(&numbered(3));
    await_cause(&cache, &numbered(3), "503");
    site.factory.on(&numbered(3), Answer::ok(kernel(1)).after(&gate));
    let impatient = cache.start(&numbered(3));
    gate.await_arrivals(1);
    drop(impatient);
    await_cause(&cache, &numbered(3), "the client left");

    cache.get("/favicon.ico").assert_status(404);
    (0..60).for_each(|number| drop(cache.get(&format!("/imag/{number}"))));
    let paths = found(&cache, "", "failures", "path");
    assert!(paths.contains(&"/imag/59".to_owned()) && paths.contains(&numbered(1)), "{paths:?}");
    assert!(!paths.contains(&"/favicon.ico".to_owned()));
}

#[test]
fn retries_of_a_download_too_large_to_store_leave_their_cause() {
    let site = Site::new();
    let whole = Answer::cdn(kernel(1), "\"a\"");
    site.factory.script(KERNEL, [whole.clone().cut_at(MIB / 2), whole]);
    let cache = site.serve(&["--max-size", "256KiB"]);
    assert_eq!(cache.get(KERNEL).assert_whole(kernel(1)).outcome(), "BYPASS");
    await_cause(&cache, KERNEL, "retried");
}

#[test]
fn the_missed_names_are_those_that_the_command_prints() {
    let site = Site::new();
    let seeds = format!("seed: [{{schematic: '{SCHEMATIC}', versions: [v1.14], assets: [metal-amd64.iso]}}]");
    let cache = site.serve(&["--offline", "--config", &site.write("site.yaml", seeds)]);
    eventually("the seed", || cache.get("/").text().contains("A seed for which nothing is stored"));
    assert!(!cache.get("/").text().contains("No name is missing"));
    cache.get(KERNEL).assert_status(404);
    assert_eq!(cache.get("/status?missed=1").text(), site.run(&["list", "--missed"]).text());
}

#[test]
fn a_locked_seed_that_is_stored_with_other_bytes_is_missed() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let locked = format!("{KERNEL}@{}", digest(kernel(2)));
    let cache = site.serve(&["--offline", "--seed", &locked]);
    eventually("the miss", || cache.get("/status?missed=1").text().contains(&locked));
}

#[test]
fn a_change_that_moves_no_total_is_shown_at_once() {
    let site = Site::new();
    site.seed(&numbered(1), &kernel(1));
    site.seed(&numbered(2), &kernel(1));
    let cache = site.serve(&[]);
    assert_eq!(found(&cache, "pinned", "objects", "name").len(), 2);
    site.run(&["unpin", &numbered(1)]).succeeds();
    assert_eq!(found(&cache, "pinned", "objects", "name"), [numbered(2)]);
}

#[test]
fn a_wrong_password_is_a_failure_and_a_challenge_is_not() {
    let site = Site::new();
    let cache = site.serve(&["--auth-file", &site.write("users", format!("me:{}", bcrypt::hash("right", 4).unwrap()))]);
    cache.get(&numbered(1)).assert_status(401);
    cache.get_with(&numbered(2), &[("Authorization", &basic("me:wrong"))]).assert_status(401);
    let status = cache.get_with("/status.json", &[("Authorization", &basic("me:right"))]).json();
    let paths: Vec<_> = status["failures"].as_array().unwrap().iter().map(|failure| &failure["path"]).collect();
    assert_eq!(paths, [&numbered(2)]);
}

#[test]
fn a_reference_or_a_digest_finds_all_that_belongs_to_it() {
    let (site, image) = (Site::new(), Image::new(1));
    let (beta, release) = (KERNEL.replace("v1.13.6", "v1.13.1-beta.0"), KERNEL.replace("v1.13.6", "v1.13.1"));
    site.seed(&beta, &kernel(1));
    site.seed(&release, &kernel(2));
    site.factory.publish("acme/app", "v1", &image);
    site.factory.publish(INSTALLER, "v1.13.6", &Image::only_for(2, "amd64", KIB));
    let cache = site.serve(&["--registry", &format!("ghcr.io={}", site.factory.url)]);
    let ([.., layer], tag) = (image.paths_for("acme/app", "amd64"), "/v2/acme/app/manifests/v1".to_owned());
    for path in [&tag].into_iter().chain(&image.paths_for("acme/app", "amd64")) {
        cache.get(&format!("{path}?ns=ghcr.io")).assert_status(200);
    }
    cache.get(&release).assert_status(200);
    cache.get("/v2/acme/app/manifests/v2?ns=ghcr.io").assert_status(404);

    eventually("the layer", || found(&cache, "ghcr.io/acme/app:v1", "recent", "path").contains(&layer));
    assert!(!found(&cache, "ghcr.io/acme/app:v1", "recent", "path").contains(&release));
    assert_eq!(found(&cache, "ghcr.io/acme/app:v2", "failures", "path"), ["/v2/acme/app/manifests/v2"]);
    for part in [&image.digest, &image.digest[7..19], &image.parts["amd64"][3]] {
        assert_eq!(found(&cache, part, "objects", "image"), ["ghcr.io/acme/app:v1"], "{part}");
    }
    eventually("the file", || found(&cache, &digest(kernel(2)), "recent", "path") == [release.clone()]);
    let image_id = format!("ghcr.io/acme/app@{}", image.digest);
    assert_eq!(found(&cache, &image_id, "objects", "image"), ["ghcr.io/acme/app:v1"]);
    cache.get("/v2/acme/app/manifests/v10?ns=ghcr.io").assert_status(404);
    assert_eq!(found(&cache, "app:v1", "failures", "path"), [""; 0]);
    assert_eq!(found(&cache, "v1.13.1", "objects", "name"), [release]);
    assert_eq!(found(&cache, "linux/amd64", "objects", "image"), ["ghcr.io/acme/app:v1"]);
}

#[test]
fn a_browser_on_the_main_port_is_pointed_to_the_operations_port() {
    let site = Site::new();
    let cache = site.serve(&["--ops-listen", "127.0.0.1:0"]);
    let page = cache.get_with("/", &[("Accept", "text/html")]).text().replace("&#x2f;", "/");
    assert!(page.contains(&cache.ops().url()), "{page}");
    assert_eq!(cache.get("/").assert_status(200).text(), "");
}
