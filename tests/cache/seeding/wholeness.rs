//! What a seed pins is whole, and a list says for which platforms.

use std::time::Duration;

use serde_json::json;

use crate::support::content::kernel;
use crate::support::mirror::{KUBELET, MIRRORED, manifest, small_image};
use crate::support::{Answer, Gate, INSTALLER, Image, KIB, Origin, SCHEMATIC, Site, numbered};

fn mirror_of(origin: &Origin) -> String {
    format!("registry.invalid={}", origin.url)
}

#[test]
fn one_platforms_pull_is_whole_for_that_platform() {
    let site = Site::new();
    let image = small_image(1);
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    let cache = site.serve(&[]);
    let tag = manifest(INSTALLER, "v1.13.6");
    let state = || ["platforms", "complete"].map(|field| site.entries()[&tag][field].clone());

    cache.get(&tag).assert_status(200);
    assert_eq!(state(), [json!([]), json!(false)]);
    for path in image.paths_for(INSTALLER, "amd64") {
        cache.get(&path).assert_status(200);
    }
    assert_eq!(state(), [json!(["linux/amd64"]), json!(true)]);
    let page = cache.get_with("/", &[("Accept", "text/html")]).text();
    assert!(page.contains("linux/amd64") && !page.contains("incomplete"), "{page}");
}

#[test]
fn an_image_of_another_architecture_is_not_seeded_for_the_platform() {
    let site = Site::new();
    site.factory.publish(KUBELET, "v1", &Image::only_for(1, "arm64", KIB));
    let tag = manifest(MIRRORED, "v1");
    let seed = |platform| site.run(&["seed", &tag, "--registry", &mirror_of(&site.factory), "--platform", platform]);
    seed("linux/amd64").fails(1).says("linux/arm64");
    assert!(!site.is_pinned(&tag));
    seed("linux/arm64").succeeds();
    assert_eq!(site.entries()[&tag]["platforms"], json!(["linux/arm64"]));
}

#[test]
fn a_prune_leaves_what_a_running_seed_has_fetched() {
    let site = Site::new();
    let image = small_image(1);
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    let gate = Gate::new();
    let (last_layer, bytes) = image.layer(INSTALLER);
    site.factory.on(&last_layer, Answer::ok(bytes).after(&gate));
    let cache = site.serve(&[]);
    site.seed(&numbered(1), &kernel(1));

    let tag = manifest(INSTALLER, "v1.13.6");
    let mut seed = site.program(&["seed", &tag]).spawn();
    gate.await_arrivals(1);
    site.run(&["prune", "-f", &site.write("list", numbered(1))]).succeeds();
    gate.open();
    seed.wait().succeeds();
    site.factory.go_down();
    image.pull(&cache, INSTALLER, "v1.13.6");
    assert!(site.is_pinned(&tag));
}

#[test]
fn a_seed_waits_for_a_slow_list_of_versions_and_names_an_old_one() {
    let site = Site::new();
    let list = format!("seed: [{{schematic: '{SCHEMATIC}', versions: [latest], assets: [kernel-amd64]}}]");
    let list = site.write("site.yaml", list);
    let seed = || site.run(&["seed", "-f", &list, "--tag-ttl", "0s", "--give-up-after", "500ms"]);
    for patch in [1, 2] {
        site.factory.offer(&numbered(patch), kernel(patch as u64));
    }
    site.factory.on("/versions", Answer::json(&json!(["v1.12.1"])));
    seed().succeeds();

    site.factory.on("/versions", Answer::status(503));
    seed().says("/versions").says("503");

    site.factory.on("/versions", Answer::json(&json!(["v1.12.1", "v1.12.2"])).delayed(Duration::from_millis(2500)));
    seed().succeeds();
    assert!(site.is_pinned(&numbered(2)));
}

#[test]
fn a_referrers_api_that_is_not_there_is_a_warning() {
    let elsewhere = Origin::new();
    elsewhere.go_down();
    for answer in [Answer::status(501), Answer::redirect(307, &elsewhere.at("/referrers"))] {
        let site = Site::new();
        let image = small_image(1);
        site.factory.publish(KUBELET, "v1", &image);
        site.factory.intercept(move |request| request.path().contains("/referrers/").then(|| answer.clone()));
        let seeded = site.run(&["seed", &manifest(MIRRORED, "v1"), "--registry", &mirror_of(&site.factory)]);
        seeded.succeeds().says("referrers");
        let signature = manifest(KUBELET, &format!("{}.sig", image.digest.replace(':', "-")));
        assert_eq!(site.factory.fetches(&signature), 1);
    }
}

#[test]
fn an_offline_miss_of_a_layer_is_remembered_as_its_image() {
    let site = Site::new();
    let image = small_image(1);
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    let tag = manifest(INSTALLER, "v1.13.6");
    let [platform, .., layer] = image.paths_for(INSTALLER, "amd64");
    let online = site.serve(&[]);
    for path in [&tag, &platform] {
        online.get(path).assert_status(200);
    }
    online.stop();

    let offline = site.serve(&["--offline"]);
    offline.get(&layer).assert_status(404);
    offline.stop();
    assert_eq!(site.run(&["list", "--missed"]).succeeds().text().trim(), tag);
    site.run(&["seed", &tag]).succeeds();
    assert_eq!(site.run(&["list", "--missed"]).succeeds().text(), "");
}

#[test]
fn the_pages_of_a_list_come_from_one_source() {
    let site = Site::new();
    let second = Origin::new();
    let path = format!("/v2/{INSTALLER}/tags/list");
    let page = |tags: &[&str]| Answer::json(&json!({"name": INSTALLER, "tags": tags}));
    let first_page = page(&["a"]).header("Link", &format!("<{path}?last=a>; rel=\"next\""));
    site.factory
        .route(&path, move |seen| if seen.target.contains('?') { Answer::status(503) } else { first_page.clone() });
    second.on(&path, page(&["x", "y"]));
    let cache = site.serve(&["--upstream", &site.factory.url, "--upstream", &second.url]);
    assert_eq!(cache.get(&path).json()["tags"], json!(["x", "y"]));
}

#[test]
fn a_check_of_nothing_is_a_mistake() {
    let site = Site::new();
    site.run(&["seed", "-f", &site.write("site.yaml", ""), "--dry-run", "--offline"]).fails(2);
}
