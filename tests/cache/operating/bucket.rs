//! The shared store's client: its options, and a bucket that misbehaves.

use std::time::Duration;

use serde_json::json;

use crate::support::content::{digest, kernel, sha256};
use crate::support::{
    Answer, Authority, Gate, KERNEL, MIB, Origin, Program, Server, Site, Tunnel, eventually, numbered,
};

fn replica(site: &Site, bucket: &Origin) -> Program {
    let serve = site.program(&["serve", "--shared-store", "s3://bucket/talos"]).env("AWS_ENDPOINT_URL", &bucket.url);
    serve.env("AWS_ACCESS_KEY_ID", "robot").env("AWS_SECRET_ACCESS_KEY", "bucket-secret").env("AWS_ALLOW_HTTP", "true")
}

/// Has `bucket` hold `body` as [`KERNEL`], and send it as `answer`.
fn hold(bucket: &Origin, body: &[u8], answer: Answer) {
    let stored =
        |answer: Answer| answer.header("ETag", r#""1""#).header("Last-Modified", "Fri, 25 Dec 2026 00:00:00 GMT");
    let name = Answer::json(&json!({"digest": digest(body), "size": body.len()}));
    bucket.on(&format!("/bucket/talos/names{KERNEL}.json"), stored(name));
    bucket.on(&format!("/bucket/talos/blobs/sha256/{}", sha256(body)), stored(answer));
}

#[test]
fn a_conflict_is_retried() {
    let (site, bucket, mut conflicts) = (Site::offering(KERNEL, kernel(1)), Origin::new(), 0..1);
    bucket.intercept(move |seen| {
        Some(match &*seen.method {
            "PUT" if seen.path().contains("/names/") && conflicts.next().is_some() => Answer::status(409),
            "PUT" => Answer::status(200).header("ETag", r#""stored""#),
            _ => Answer::status(404),
        })
    });
    let cache = Server::start(replica(&site, &bucket).env("AWS_USER_AGENT", "replica"));
    cache.get(KERNEL).assert_whole(kernel(1));
    eventually("the name to be put again", || {
        bucket.seen().iter().filter(|seen| seen.method == "PUT" && seen.path().contains("/names/")).count() == 2
    });
    assert!(bucket.seen().iter().all(|seen| seen.header("User-Agent") == Some("replica")));
}

#[test]
fn a_private_certificate_is_taken_only_as_the_variables_say() {
    let authority = Authority::new();
    let bucket = authority.origin();
    hold(&bucket, &kernel(2), Answer::ok(kernel(2)));
    let roots = Site::new();
    let roots = roots.write("roots.pem", &authority.root);
    for (variable, value, is_trusted) in [
        ("AWS_ALLOW_INVALID_CERTIFICATES", "false", false),
        ("AWS_ALLOW_INVALID_CERTIFICATES", "True", true),
        ("AWS_CA_BUNDLE", &roots, true),
    ] {
        let site = Site::offering(KERNEL, kernel(1));
        let cache = Server::start(replica(&site, &bucket).env(variable, value));
        cache.get(KERNEL).assert_whole(kernel(if is_trusted { 2 } else { 1 }));
    }
}

#[test]
fn the_bucket_can_have_a_proxy_of_its_own() {
    let (site, authority) = (Site::new(), Authority::new());
    let (bucket, roots) = (authority.origin(), site.write("roots.pem", &authority.root));
    let proxy = Tunnel::proxy_to(bucket.address());
    hold(&bucket, &kernel(1), Answer::ok(kernel(1)));
    let cache = Server::start(replica(&site, &bucket).env("AWS_CA_BUNDLE", &roots).env("AWS_PROXY_URL", &proxy.url));
    cache.get(KERNEL).assert_whole(kernel(1));
    assert!(proxy.connections() > 0);
}

#[test]
fn a_bucket_that_trickles_is_overtaken_by_upstream() {
    let (site, bucket) = (Site::offering(KERNEL, kernel(1)), Origin::new());
    hold(&bucket, &kernel(1), Answer::ok(kernel(1)).trickled(MIB / 4096, Duration::from_millis(100)));
    let cache = Server::start(replica(&site, &bucket).args(&["--stall-timeout", "1s"]));
    cache.await_whole(KERNEL, &kernel(1));
    assert!(bucket.seen().iter().any(|seen| seen.path().contains("/blobs/")));
    assert!(site.factory.fetches(KERNEL) > 0);
}

#[test]
fn a_build_does_not_hold_up_what_the_bucket_has() {
    let (site, bucket, gate) = (Site::new(), Origin::new(), Gate::new());
    hold(&bucket, &kernel(1), Answer::ok(kernel(1)));
    site.factory.on(&numbered(1), Answer::status(404).after(&gate));
    let cache = Server::start(replica(&site, &bucket).args(&["--max-fills", "1"]));
    let _build = cache.start(&numbered(1));
    gate.await_arrivals(1);
    cache.get(KERNEL).assert_whole(kernel(1));
    eventually("only the build to be left", || cache.metric("fills_in_flight", &[]) == 1);
    gate.open();
}

#[test]
fn a_bucket_that_refuses_the_login_shows_in_the_metrics_and_the_status_until_it_answers() {
    let (site, bucket) = (Site::offering(KERNEL, kernel(1)), Origin::new());
    bucket.answer_everything(Answer::status(403).body("<Error><Code>SignatureDoesNotMatch</Code></Error>"));
    let cache = Server::start(replica(&site, &bucket));
    assert_eq!(cache.metric("shared_store_errors_total", &[]), 0);
    cache.get(KERNEL).assert_whole(kernel(1));
    assert!(cache.metric("shared_store_errors_total", &[]) > 0);
    let health = || cache.get("/status.json").json()["shared_store"].clone();
    assert!(health()["last_error"].as_str().unwrap().contains("SignatureDoesNotMatch"), "{}", health());
    assert!(cache.get("/").text().contains("The shared store is failing"));

    bucket.intercept(|seen| (seen.method == "PUT").then(|| Answer::status(200).header("ETag", r#""stored""#)));
    eventually("the bucket to count as working", || health()["failing"] == false);
    assert!(health()["last_error"].is_string());
}
