//! Registries such as Harbor: tags that expire, base paths, referrers and cache headers.

use crate::support::content::digest;
use crate::support::mirror::{KUBELET, manifest, small_image};
use crate::support::{Answer, IMPATIENT, INDEX_TYPE, INSTALLER, Origin, Site, eventually};

#[test]
fn an_expired_tag_is_fetched_only_if_a_head_does_not_confirm_it() {
    let (site, old, new, tag) = (Site::new(), small_image(1), small_image(2), manifest(KUBELET, "v1"));
    site.factory.publish(KUBELET, "v1", &old);
    let cache = site.serve(&["--tag-ttl", "1ms"]);
    eventually("three confirmations", || {
        cache.get(&tag).assert_whole(&old.index);
        site.factory.seen().iter().filter(|seen| seen.method == "HEAD").count() >= 3
    });
    assert_eq!(site.factory.fetches(&tag), 1);

    site.factory.publish(KUBELET, "v1", &new);
    eventually("the tag to move", || cache.get(&tag).body == new.index);
    assert_eq!(site.factory.fetches(&tag), 2);

    site.factory.on(&tag, Answer::ok(&old.index).typed(INDEX_TYPE));
    eventually("a tag with no stated digest to move", || cache.get(&tag).body == old.index);

    let moved = Answer::ok(&new.index).typed(INDEX_TYPE);
    site.factory.route(&tag, move |seen| if seen.method == "HEAD" { Answer::status(405) } else { moved.clone() });
    eventually("a tag to move where HEAD is refused", || cache.get(&tag).body == new.index);
}

#[test]
fn a_url_that_holds_v2_is_the_whole_base() {
    for (given, base) in [
        ("/v2/proxy", "/v2/proxy"),
        ("/v2/proxy/", "/v2/proxy"),
        ("/v2", "/v2"),
        ("/api/v2/proxy", "/api/v2/proxy"),
        ("/v2x", "/v2x/v2"),
    ] {
        let (site, harbor, image) = (Site::new(), Origin::new(), small_image(1));
        harbor.on(&format!("{base}/{KUBELET}/manifests/v1"), Answer::ok(&image.index).typed(INDEX_TYPE));
        let cache = site.serve(&["--registry", &format!("localhost={}", harbor.at(given))]);
        cache.get(&manifest(&format!("localhost/{KUBELET}"), "v1")).assert_whole(&image.index);
        cache.get(&manifest(KUBELET, "v1?ns=localhost")).assert_whole(&image.index);
        site.factory.assert_never_dialled();
    }
}

#[test]
fn a_seed_carries_attestations_and_sboms() {
    let (site, image) = (Site::new(), small_image(1));
    let attached = [(2, "att"), (3, "sbom")]
        .map(|(seed, ending)| (format!("{}.{ending}", image.digest.replace(':', "-")), small_image(seed)));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    for (tag, attachment) in &attached {
        site.factory.publish(INSTALLER, tag, attachment);
    }
    site.run(&["seed", &manifest(INSTALLER, "v1.13.6")]).succeeds();
    let cache = site.serve(&["--offline"]);
    for (tag, attachment) in &attached {
        attachment.pull(&cache, INSTALLER, tag);
    }
}

#[test]
fn a_blobs_digest_counts_and_its_content_encoding_does_not() {
    let site = Site::new();
    let cache = site.serve(IMPATIENT);
    let [right, wrong] = ["layer", "other"].map(|blob| format!("/v2/{KUBELET}/blobs/{}", digest(blob)));
    site.factory.answer_everything(Answer::ok("layer").header("Content-Encoding", "gzip"));
    assert_eq!(cache.get(&right).assert_whole("layer").headers.get("Content-Encoding"), None);
    cache.get(&wrong).assert_failed();
}

#[test]
fn a_registry_without_referrers_sends_clients_on_to_the_tag() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for status in [400, 404, 406] {
        site.factory.answer_everything(Answer::status(status));
        cache.get(&format!("/v2/{KUBELET}/referrers/{}", digest(status.to_string()))).assert_oci_error(404);
    }
}

#[test]
fn a_proxy_is_told_what_may_change_and_what_chose_it() {
    let site = Site::new();
    site.factory.offer_lists();
    site.factory.publish(INSTALLER, "latest", &small_image(1));
    let (cache, tag) = (site.serve(&[]), manifest(INSTALLER, "latest"));
    let script = site.factory.offer_pxe(&site.factory.url);
    for (path, rule) in [("/versions", "no-cache"), (&tag, "no-cache"), (&script, "private, no-store")] {
        assert_eq!(cache.get(path).assert_status(200).header("Cache-Control"), rule, "{path}");
    }
    assert_eq!(cache.get(&tag).header("Vary"), "x-talos-image-cache-registry");
}
