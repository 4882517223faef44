//! The read-only OCI mirror.

use std::time::Instant;

use serde_json::json;

use crate::support::content::{digest, flipped, noise};
use crate::support::{
    Answer, Gate, IMPATIENT, INDEX_TYPE, INSTALLER, Image, KIB, MIB, Origin, Site, Tokens, basic, eventually,
};

const KUBELET: &str = "siderolabs/kubelet";

fn manifest(repository: &str, reference: &str) -> String {
    format!("/v2/{repository}/manifests/{reference}")
}

#[test]
fn an_installer_is_pulled_through_redirects_and_tokens_then_without_upstream() {
    let (site, backing, image) = (Site::new(), Origin::new(), Image::new(1));
    backing.publish("built", "v1.13.6", &image);
    let (tokens, elsewhere) = (Tokens::guarding(&backing), backing.url.clone());
    site.factory.intercept(move |seen| {
        Some(Answer::redirect(307, &format!("{elsewhere}{}", seen.path().replace(INSTALLER, "built"))))
    });
    let cache = site.serve(&[]);
    let head = cache.head(&manifest(INSTALLER, "v1.13.6?ns=factory.talos.dev"));
    assert_eq!(head.assert_status(200).header("Content-Length"), image.index.len().to_string());
    tokens.revoke();
    image.pull(&cache, INSTALLER, &image.digest);
    assert_eq!(tokens.realm.fetches("/token"), 2, "a token is used until it is refused");
    assert_eq!(backing.fetches(&manifest("built", &image.digest)), 0);
    cache.assert_keeps_quiet_about("bearer-secret");
    cache.stop();

    let cache = site.serve(&["--offline"]);
    cache.get("/v2/").assert_status(200);
    image.pull(&cache, &format!("factory.talos.dev/{INSTALLER}"), "v1.13.6");
    cache.get(&manifest(INSTALLER, "v9.9.9")).assert_oci_error(404);
}

#[test]
fn a_layer_streams_from_one_fill_that_resumes() {
    let (site, image, gate) = (Site::new(), Image::new(1), Gate::new());
    let (path, layer) = image.layer(INSTALLER);
    let whole = Answer::cdn(layer, r#""a""#);
    site.factory.script(&path, [whole.clone().held_at(100 * KIB, &gate).cut_at(200 * KIB), whole]);
    let cache = site.serve(&[]);
    let mut herd = [(); 16].map(|()| cache.start(&path));
    for download in &mut herd {
        download.receive(layer, 64 * KIB);
    }
    let restarted = cache.request("GET", &path).header("Range", "bytes=65536-").start();
    gate.open();
    for download in herd {
        assert_eq!(download.finish().assert_whole(layer).header("Docker-Content-Digest"), digest(layer));
    }
    restarted.finish().assert_part(layer, 64 * KIB..layer.len());
    assert_eq!(
        site.factory.gets(&path).iter().map(|seen| seen.resumes_from().is_some()).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn everything_is_checked_against_its_digest() {
    let (site, image, other) = (Site::new(), Image::new(1), Image::new(2));
    let (path, layer) = image.layer(INSTALLER);
    site.factory.on(&path, Answer::ok(flipped(layer, layer.len() - 1)));
    let wrong = Answer::ok(&other.index).typed(INDEX_TYPE).header("Docker-Content-Digest", &image.digest);
    site.factory.on(&manifest(INSTALLER, &image.digest), wrong.clone());
    site.factory.on(&manifest(INSTALLER, "v1.13.6"), wrong);
    site.factory.on(
        &manifest(INSTALLER, "latest"),
        Answer::ok([&image.index[..], &vec![b' '; 4 * MIB]].concat()).typed(INDEX_TYPE),
    );
    let cache = site.serve(IMPATIENT);
    cache.get(&path).assert_failed();
    for reference in [&image.digest, "v1.13.6", "latest"] {
        cache.get(&manifest(INSTALLER, reference)).assert_oci_error(502);
    }
    site.assert_holds_nothing();
}

#[test]
fn a_blob_may_be_empty_or_look_like_a_page() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for blob in ["", "<html></html>", r#"{"error": "none"}"#] {
        let path = format!("/v2/{INSTALLER}/blobs/{}", digest(blob));
        site.warm(&cache, &path, blob.as_bytes());
        assert_eq!(cache.get(&path).assert_whole(blob).outcome(), "HIT");
    }
}

#[test]
fn only_named_registries_and_prefixes_are_dialled() {
    let (site, named, stranger, image) = (Site::new(), Origin::new(), Origin::new(), Image::new(1));
    named.publish(KUBELET, "v1", &image);
    let cache = site.serve(&["--registry", &format!("registry.invalid/siderolabs={}", named.url)]);
    let host = stranger.address();
    for path in [
        manifest(KUBELET, &format!("v1?ns={host}")),
        manifest(&format!("{host}/{KUBELET}"), "v1"),
        manifest("registry.invalid/siderolabs-fork/kubelet", "v1"),
        manifest("other/kubelet", "v1?ns=registry.invalid"),
    ] {
        cache.get(&path).assert_oci_error(404);
    }
    for (repository, reference) in
        [("siderolabs/../other", "v1"), ("siderolabs/A", "v1"), (KUBELET, "sha256:abc"), (KUBELET, ".x")]
    {
        let reply = cache.get(&manifest(&format!("registry.invalid/{repository}"), reference));
        reply.assert_oci_error(if reply.status == 404 { 404 } else { 400 });
    }
    for method in ["PUT", "POST", "PATCH", "DELETE"] {
        cache.request(method, &manifest(INSTALLER, "v1.13.6")).body(b"{}").send().assert_oci_error(405);
    }
    named.assert_never_dialled();

    cache
        .get_with(&manifest(KUBELET, "v1?ns=registry.invalid"), &[("Host", &host.to_string())])
        .assert_whole(&image.index);
    image.pull(&cache, &format!("registry.invalid/{KUBELET}"), "v1");
    assert_eq!(named.gets(&manifest(KUBELET, "v1")).len(), 1);
    stranger.assert_never_dialled();
    site.factory.assert_never_dialled();
}

#[test]
fn docker_hubs_short_names_live_under_library() {
    let (site, hub, image) = (Site::new(), Origin::new(), Image::new(1));
    hub.publish("library/busybox", "v1", &image);
    let cache = site.serve(&["--registry", &format!("docker.io={}", hub.url)]);
    for path in [manifest("docker.io/busybox", "v1"), manifest("library/busybox", "v1?ns=docker.io")] {
        cache.get(&path).assert_whole(&image.index);
    }
    assert_eq!(hub.seen().len(), 1);
}

#[test]
fn registry_credentials_reach_the_registry_and_its_realm_only() {
    let (site, registry, cdn, image) = (Site::new(), Origin::new(), Origin::new(), Image::new(1));
    let (path, layer) = image.layer(KUBELET);
    registry.publish(KUBELET, "v1", &image);
    registry.offer_through(&cdn, &path);
    cdn.offer("/object", layer);
    let tokens = Tokens::guarding(&registry);
    let login = basic("robot:registry-secret");
    let file = site.write("config.json", json!({"auths": {"registry.invalid": {"auth": login[6..]}}}).to_string());
    let cache =
        site.serve(&["--registry", &format!("registry.invalid={}", registry.url), "--registry-auth-file", &file]);
    image.pull(&cache, &format!("registry.invalid/{KUBELET}"), "v1");
    assert_eq!(tokens.realm.seen()[0].header("Authorization"), Some(&*login));
    assert_eq!(cdn.seen()[0].header("Authorization"), None);

    registry.publish("basic", "v1", &image);
    let demand = Answer::status(401).header("WWW-Authenticate", r#"Basic realm="private""#);
    registry.intercept(move |seen| (seen.header("Authorization") != Some(&login)).then(|| demand.clone()));
    cache.get(&manifest("registry.invalid/basic", "v1")).assert_whole(&image.index);
    cache.assert_keeps_quiet_about("-secret");
}

#[test]
fn a_repository_serves_only_its_own_blobs_which_are_stored_once() {
    let (site, first, second) = (Site::new(), Image::new(1), Image::new(2));
    site.factory.publish("first", "v1", &first);
    site.factory.publish("second", "v1", &second);
    let cache = site.serve(&[]);
    first.pull(&cache, "first", "v1");
    cache.get(&first.layer("second").0).assert_oci_error(404);
    cache.get(&manifest("second", &first.digest)).assert_oci_error(404);
    second.pull(&cache, "second", "v1");
    assert_eq!(site.factory.fetches(&format!("/v2/second/blobs/{}", digest(noise(0, 256 * KIB)))), 0);

    site.factory.go_down();
    site.run(&["remove", &manifest("first", "v1")]).succeeds();
    second.pull(&cache, "second", "v1");
    assert!(!site.blob(first.layer("first").1).exists());
    site.assert_stores(&[&manifest("second", "v1")]);
}

#[test]
fn evicting_images_never_breaks_a_pinned_one_that_shares_their_layer() {
    let (site, pinned) = (Site::new(), Image::new(9));
    site.factory.publish(INSTALLER, "v1.13.6", &pinned);
    site.run(&["seed", &manifest(INSTALLER, "v1.13.6")]).succeeds();
    let cache = site.serve(&["--max-size", "1500KiB", "--tag-ttl", "1ms"]);
    for seed in 1..4 {
        site.factory.publish(INSTALLER, "latest", &Image::new(seed));
        eventually("the tag to move", || cache.get(&manifest(INSTALLER, "latest")).body == Image::new(seed).index);
        Image::new(seed).pull(&cache, INSTALLER, "latest");
    }
    assert!(cache.metric("store_bytes", &[]) <= 1500 * KIB);
    site.factory.publish(INSTALLER, "v1.13.6", &Image::new(5));
    cache.get(&manifest(INSTALLER, "v1.13.6")).assert_whole(&pinned.index);
    site.factory.answer_everything(Answer::status(404));
    pinned.pull(&cache, INSTALLER, "v1.13.6");
}

#[test]
fn referrers_and_paged_tag_lists_are_mirrored() {
    let (site, image, signature) = (Site::new(), Image::new(1), Image::new(2));
    let (referrers, tags) =
        (format!("/v2/{INSTALLER}/referrers/{}", image.digest), format!("/v2/{INSTALLER}/tags/list"));
    site.factory.on(&referrers, Answer::ok(signature.as_referrer()).typed(INDEX_TYPE));
    let next = format!(r#"<{tags}?last=b&n=2>; rel="next""#);
    site.factory.route(&tags, move |seen| {
        let page = |tags: &[&str]| Answer::json(&json!({"name": INSTALLER, "tags": tags}));
        if seen.target.contains("last=b") { page(&["c"]) } else { page(&["a", "b"]).header("Link", &next) }
    });
    let cache = site.serve(&[]);
    for _with_and_without_upstream in 0..2 {
        assert_eq!(cache.get(&referrers).assert_whole(signature.as_referrer()).header("Content-Type"), INDEX_TYPE);
        let first = cache.get(&format!("{tags}?n=2"));
        assert_eq!(first.json()["tags"], json!(["a", "b"]));
        let second = cache.get(first.header("Link").split(['<', '>']).nth(1).unwrap());
        assert_eq!((&second.json()["tags"], second.headers.get("Link")), (&json!(["c"]), None));
        site.factory.go_down();
    }
}

#[test]
fn a_manifests_type_does_not_depend_on_who_asked_first() {
    let (site, docker) = (Site::new(), "application/vnd.docker.distribution.manifest.list.v2+json");
    let list = json!({"schemaVersion": 2, "mediaType": docker, "manifests": []}).to_string();
    site.factory.on(&manifest(INSTALLER, "v1.13.6"), Answer::ok(&list).typed(docker));
    let reply = site.serve(&[]).get_with(&manifest(INSTALLER, "v1.13.6"), &[("Accept", "text/plain")]);
    assert_eq!(reply.assert_whole(&list).header("Content-Type"), docker);
    let asked = site.factory.seen().remove(0);
    assert!([docker, INDEX_TYPE].iter().all(|wanted| asked.header("Accept").unwrap().contains(wanted)), "{asked:?}");
}

#[test]
fn a_pull_by_digest_outlives_the_move_of_its_tag() {
    let (site, old, new) = (Site::new(), Image::new(1), Image::new(2));
    site.factory.publish(INSTALLER, "latest", &old);
    let cache = site.serve(&["--tag-ttl", "1ms"]);
    old.pull(&cache, INSTALLER, "latest");
    site.factory.publish(INSTALLER, "latest", &new);
    eventually("the tag to move", || cache.get(&manifest(INSTALLER, "latest")).body == new.index);
    site.factory.answer_everything(Answer::status(404));
    old.pull(&cache, INSTALLER, &old.digest);
    assert_eq!(cache.get(&manifest(INSTALLER, "latest")).assert_whole(&new.index).outcome(), "STALE");
}

#[test]
fn an_image_larger_than_the_quota_can_still_be_pulled() {
    let (site, image) = (Site::new(), Image::new(1));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    for quota in ["300KiB", "100B"] {
        image.pull(&site.serve(&["--max-size", quota]), INSTALLER, "v1.13.6");
    }
}

#[test]
fn in_an_outage_the_search_for_a_signature_reaches_the_one_that_is_stored() {
    let (site, image, signature) = (Site::new(), Image::with_layers_of(1, KIB), Image::with_layers_of(2, KIB));
    let tag = image.digest.replace(':', "-");
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.factory.publish(INSTALLER, &format!("{tag}.sig"), &signature);
    site.run(&["seed", &manifest(INSTALLER, "v1.13.6")]).succeeds();
    site.factory.go_down();
    let cache = site.serve(&[]);
    let began = Instant::now();
    // Talos goes on to the next place only after a 404.
    cache.get(&format!("/v2/{INSTALLER}/referrers/{}", image.digest)).assert_oci_error(404);
    cache.get(&manifest(INSTALLER, &tag)).assert_oci_error(404);
    assert!(began.elapsed().as_secs() < 14, "waited out upstream's failures");
    signature.pull(&cache, INSTALLER, &format!("{tag}.sig"));
    cache.stop();

    // With no signature stored, a 404 would claim that the image has none.
    let unknown = format!("/v2/{INSTALLER}/referrers/{}", Image::with_layers_of(3, KIB).digest);
    site.serve(IMPATIENT).get(&unknown).assert_oci_error(502);
}
