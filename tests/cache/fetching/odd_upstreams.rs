//! Upstreams that answer 200 with the wrong thing, fail for ever, or hang.

use serde_json::json;

use crate::support::content::{digest, kernel};
use crate::support::{Answer, Gate, KERNEL, MIB, Origin, Site, asset, eventually, numbered};

const KEY: &str = "/oci/cosign/signing-key.pub";
const PEM: &str = "-----BEGIN PUBLIC KEY-----\nMFkw\n-----END PUBLIC KEY-----\n";

#[test]
fn a_message_is_not_an_asset_whatever_it_says() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for (name, body, media_type) in [
        ("metal-amd64.iso", "Slow down", "text/plain"),
        ("initramfs-amd64.xz", "Welcome to the guest network", "text/html"),
        ("cmdline-metal-amd64", "502 Bad Gateway", "text/plain"),
        ("kernel-amd64.sigstore.json", r#"{"error": "x"}"#, "application/json"),
    ] {
        site.factory.on(&asset(name), Answer::ok(body).typed(media_type));
        cache.get(&asset(name)).assert_error(502, "error page");
    }
    site.assert_stores(&[]);
}

#[test]
fn a_range_without_the_validator_that_was_asked_for_is_not_joined() {
    let site = Site::new();
    // The builds agree around the cut, so only the validator tells them apart.
    let build = |seed| [&kernel(seed)[..], &vec![0; MIB], &kernel(seed)].concat();
    let (mut asked, new) = (0, build(2));
    site.factory.route(KERNEL, move |request| {
        asked += 1;
        match request.resumes_from() {
            _ if asked == 1 => Answer::ok(build(1)).header("ETag", "\"a\"").cut_at(MIB + MIB / 2),
            Some(from) => Answer::status(206)
                .header("ETag", "W/\"b\"")
                .header("Content-Range", &format!("bytes {from}-{}/{}", new.len() - 1, new.len()))
                .body(&new[from..]),
            None => Answer::ok(&new),
        }
    });
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_whole_or_failed(&build(2));
    cache.await_whole(KERNEL, &build(2));
}

#[test]
fn a_link_that_expires_with_400_is_fetched_anew() {
    let (site, cdn) = (Site::new(), Origin::new());
    site.factory.offer_through(&cdn, KERNEL);
    cdn.script("/object", [Answer::status(400), Answer::ok(kernel(1))]);
    site.serve(&[]).get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_key_that_ends_with_its_connection_is_read_twice() {
    let site = Site::new();
    site.factory.script(KEY, [Answer::ok(&PEM[..30]).until_close(), Answer::ok(PEM).until_close()]);
    site.serve(&[]).get(KEY).assert_whole(PEM);
}

#[test]
fn an_error_sent_with_200_does_not_replace_a_good_answer() {
    let site = Site::new();
    site.factory.script(KEY, [Answer::ok(PEM), Answer::ok("Service Unavailable")]);
    site.factory.script("/versions", [json!(["v1.13.6"]), json!({"message": "later"})].map(|list| Answer::json(&list)));
    let cache = site.serve(&["--tag-ttl", "0s"]);
    for path in [KEY, "/versions"] {
        let good = cache.get(path).assert_status(200).text();
        assert_eq!(cache.get(path).assert_whole(good).outcome(), "STALE");
    }
}

#[test]
fn a_refresh_that_hangs_is_given_up() {
    let (site, never) = (Site::new(), Gate::new());
    let list = |version| Answer::json(&json!([version]));
    site.factory.script("/versions", [list("v1.0.0"), list("v1.0.0").after(&never), list("v2.0.0")]);
    let cache = site.serve(&["--tag-ttl", "0s"]);
    eventually("the new list", || cache.get("/versions").text().contains("v2.0.0"));
}

#[test]
fn a_url_that_always_fails_does_not_keep_the_only_turn() {
    let site = Site::offering(KERNEL, kernel(1));
    site.factory.on(&numbered(1), Answer::status(500));
    let cache = site.serve(&["--max-fills", "1"]);
    let _doomed = cache.request("GET", &numbered(1)).start();
    cache.line(&["fill-retry"]);
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_fill_replaces_a_rotted_blob_of_the_same_digest() {
    let site = Site::offering(&numbered(1), kernel(1));
    site.seed(KERNEL, &kernel(1));
    site.flip_a_bit_of(&kernel(1));
    let cache = site.serve(&[]);
    cache.get(&numbered(1)).assert_whole(kernel(1));
    assert_eq!(cache.get(&numbered(1)).assert_whole(kernel(1)).outcome(), "HIT");
}

#[test]
fn a_registry_named_in_both_path_and_query_is_named_once() {
    let (site, registry) = (Site::new(), Origin::new());
    let blob = format!("a/b/blobs/{}", digest(kernel(1)));
    registry.on(&format!("/v2/{blob}"), Answer::ok(kernel(1)));
    let cache = site.serve(&["--registry", &format!("ghcr.io={}", registry.at(""))]);
    cache.get(&format!("/v2/ghcr.io/{blob}?ns=ghcr.io")).assert_whole(kernel(1));
}

#[test]
fn a_body_in_a_coding_that_was_not_asked_for_is_refused() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for (number, answer) in [
        Answer::ok(kernel(1)).header("Transfer-Encoding", "gzip, chunked").chunked(),
        Answer::ok(kernel(1)).header("Transfer-Encoding", "gzip").until_close(),
        Answer::ok(kernel(1)).header("Content-Encoding", "identity, gzip"),
    ]
    .into_iter()
    .enumerate()
    {
        site.factory.on(&numbered(number), answer);
        cache.get(&numbered(number)).assert_error(502, "gzip");
    }
    site.assert_holds_nothing();
}
