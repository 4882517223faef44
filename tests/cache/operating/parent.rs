//! An edge that takes everything from `--parent`, and follows it.

use serde_json::json;

use crate::support::content::kernel;
use crate::support::mirror::{KUBELET, MIRRORED, manifest, small_image};
use crate::support::{
    Answer, ClosedPort, Gate, INSTALLER, KERNEL, KIB, Origin, Peers, Registry, Site, eventually, numbered, side_by_side,
};

#[test]
fn a_parent_covers_the_factory_and_registries_without_a_url() {
    side_by_side([("by a flag", false), ("by a site file", true)], |has_site_file| {
        let (hub, site) = (Site::offering(KERNEL, kernel(1)), Site::offering(KERNEL, kernel(2)));
        let (registry, image) = (Origin::new(), small_image(1));
        registry.publish(KUBELET, "v1", &image);
        // An edge that went to the registry by its name would be refused.
        let closed = ClosedPort::new();
        let name = closed.url.strip_prefix("http://").unwrap();
        let parent = hub.serve(&["--registry", &format!("{name}={}", registry.url)]);
        let file = site.write("site.yaml", format!("registry: ['{name}']\nseed: ['{name}/{KUBELET}:v1']\n"));
        let [flag, value] = if has_site_file { ["--config", &file] } else { ["--registry", name] };
        let edge = site.serve(&["--parent", &parent.url(), flag, value]);
        edge.await_ready();
        edge.get(KERNEL).assert_whole(kernel(1));
        image.pull(&edge, &format!("{name}/{KUBELET}"), "v1");
        site.factory.assert_never_dialled();
    });
}

#[test]
fn a_registry_with_a_url_is_not_taken_from_the_parent() {
    let (site, parent, registry, image) = (Site::new(), Origin::new(), Origin::new(), small_image(1));
    registry.publish(KUBELET, "v1", &image);
    let edge = site.serve(&["--parent", &parent.url, "--registry", &format!("registry.invalid={}", registry.url)]);
    image.pull(&edge, MIRRORED, "v1");
    parent.assert_never_dialled();
}

#[test]
fn upstream_is_the_fallback_for_a_parent() {
    let (hub, site) = (Site::offering(KERNEL, kernel(1)), Site::offering(KERNEL, kernel(2)));
    let parent = hub.serve(&["--listen", &Peers::new(1).address(0)]);
    let edge = site.serve(&["--parent", &parent.url()]);
    edge.get(KERNEL).assert_whole(kernel(1));
    drop(parent);
    site.warm(&edge, &numbered(1), &kernel(3));
}

#[test]
fn a_seed_follows_a_moved_tag_once_the_new_image_is_whole() {
    let (site, registry, gate, old, new) = (Site::new(), Origin::new(), Gate::new(), small_image(1), small_image(2));
    registry.publish(KUBELET, "v1", &old);
    let (mirror, seed) = (format!("registry.invalid={}", registry.url), format!("{MIRRORED}:v1"));
    let edge = site.serve(&["--registry", &mirror, "--seed", &seed, "--tag-ttl", "1s"]);
    edge.await_ready();

    let (path, layer) = new.layer(KUBELET);
    let held = Answer::ok(layer).after(&gate);
    registry.intercept(move |seen| (seen.path() == path).then(|| held.clone()));
    // Under another tag first, so that every part is there when `v1` moves.
    registry.publish(KUBELET, "next", &new);
    registry.publish(KUBELET, "v1", &new);
    gate.await_arrivals(1);
    let tag = manifest(MIRRORED, "v1");
    let stored_digest = || site.entries()[&tag]["digest"].clone();
    assert_eq!(stored_digest(), old.digest);
    edge.get("/readyz").assert_status(200);

    gate.open();
    eventually("the tag to move", || stored_digest() == new.digest);
    registry.go_down();
    new.pull(&edge, MIRRORED, "v1");
    assert!(site.is_pinned(&tag));
}

#[test]
fn a_tag_list_that_was_never_fetched_is_the_stored_tags_while_upstream_fails() {
    let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
    let edge = site.serve(&["--registry", &format!("registry.invalid={}", registry.url)]);
    for tag in ["1.18.2", "1.18.1"] {
        registry.publish(KUBELET, tag, &image);
        image.pull(&edge, MIRRORED, tag);
    }
    let tags = || edge.get_soon(&format!("/v2/{MIRRORED}/tags/list")).assert_status(200).json()["tags"].clone();
    registry.go_down();
    assert_eq!(tags(), json!(["1.18.1", "1.18.2"]));

    let all = json!(["1.18.1", "1.18.2", "1.18.3"]);
    registry.on(&format!("/v2/{KUBELET}/tags/list"), Answer::json(&json!({"name": KUBELET, "tags": all})));
    registry.come_back();
    eventually("upstream's list", || tags() == all);
}

#[test]
fn one_registrys_trouble_behind_a_parent_holds_up_no_other() {
    let (hub, site, troubled, healthy) =
        (Site::new(), Site::new(), Registry::new("troubled"), Registry::new("healthy"));
    let parent = hub.serve(&["--registry", &troubled.setting, "--registry", &healthy.setting]);
    let registries = "troubled.invalid,healthy.invalid";
    let edge = site.serve(&["--parent", &parent.url(), "--registry", registries, "--max-fills", "2"]);
    let stalling = Answer::ok(kernel(1)).stalled_at(64 * KIB);
    let _stuck = [0, 1].map(|number| edge.start(&troubled.endless_layer(number, &stalling)));
    eventually("the fills to be stuck", || troubled.origin.seen().len() == 2);
    edge.get_soon(&healthy.offer_layer(&kernel(2))).assert_whole(kernel(2));
}

#[test]
fn a_seed_says_when_the_parents_answer_is_old() {
    let (hub, site, tag) = (Site::new(), Site::new(), manifest(INSTALLER, "v1.13.6"));
    hub.factory.publish(INSTALLER, "v1.13.6", &small_image(1));
    let parent = hub.serve(&["--tag-ttl", "0s"]);
    let seed = || site.run(&["seed", &tag, "--upstream", &parent.url(), "--tag-ttl", "0s"]);
    assert!(!seed().succeeds().stderr.contains("old answer"));
    hub.factory.answer_everything(Answer::status(503));
    seed().succeeds().says("another cache's old answer");
}
