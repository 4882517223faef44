//! Ranges and conditions, by RFC 9110.

use crate::support::content::{etag, kernel};
use crate::support::{Answer, Gate, KERNEL, KIB, MIB, Server, Site};

const LONG_AGO: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const FIRST_TEN: (&str, &str) = ("Range", "bytes=0-9");

fn stored() -> (Server, Site, Vec<u8>) {
    let (site, body) = (Site::new(), kernel(1));
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &body);
    (cache, site, body)
}

#[test]
fn a_range_is_clamped_to_the_object() {
    let (cache, _site, body) = stored();
    for (asked, span) in [
        ("bytes=0-0", 0..1),
        ("bytes=0-", 0..MIB),
        ("bytes=512-1023", 512..1024),
        ("bytes=1048575-", MIB - 1..MIB),
        ("bytes=100-1048576", 100..MIB),
        ("bytes=5-18446744073709551615", 5..MIB),
        ("bytes=5-99999999999999999999999", 5..MIB),
        ("bytes=-1", MIB - 1..MIB),
        ("bytes=-9999999", 0..MIB),
        ("bytes=3-4, 10-20", 3..5),
        ("bytes=9999999-, 10-20", 10..21),
        ("Bytes=1-2", 1..3),
    ] {
        cache.get_with(KERNEL, &[("Range", asked)]).assert_part(&body, span);
    }
}

#[test]
fn a_range_outside_the_object_is_416() {
    let (cache, _site, _) = stored();
    for asked in ["bytes=1048576-", "bytes=1048576-1048577", "bytes=18446744073709551615-", "bytes=-0"] {
        let reply = cache.get_with(KERNEL, &[("Range", asked)]);
        assert_eq!(reply.assert_status(416).header("Content-Range"), "bytes */1048576");
    }
}

#[test]
fn an_unparseable_range_is_ignored() {
    let (cache, _site, body) = stored();
    for asked in ["bytes=abc", "bytes=", "bytes=-", "bytes=9-5", "bytes=+1-2", "bytes=1--2", "items=0-1", "0-1", "é"] {
        cache.get_with(KERNEL, &[("Range", asked)]).assert_whole(&body);
    }
}

#[test]
fn conditions_are_weighed_in_the_standards_order() {
    let (cache, _site, body) = stored();
    let (tag, modified) = (etag(&body), cache.head(KERNEL).header("Last-Modified").to_owned());
    let (weak, among, other) = (format!("W/{tag}"), format!(r#""a", {tag}"#), r#""other""#);
    let cases: &[(&[(&str, &str)], u16)] = &[
        (&[("If-None-Match", &tag)], 304),
        (&[("If-None-Match", &weak)], 304),
        (&[("If-None-Match", &among)], 304),
        (&[("If-None-Match", "*")], 304),
        (&[("If-None-Match", other)], 200),
        (&[("If-None-Match", &tag), FIRST_TEN], 304),
        (&[("If-None-Match", other), ("If-Modified-Since", &modified)], 200),
        (&[("If-Modified-Since", &modified)], 304),
        (&[("If-Modified-Since", LONG_AGO)], 200),
        (&[("If-Modified-Since", "yesterday")], 200),
        (&[("If-Match", &among)], 200),
        (&[("If-Match", "*")], 200),
        (&[("If-Match", &weak)], 412),
        (&[("If-Match", other), ("If-None-Match", &tag)], 412),
        (&[("If-Match", other), ("Range", "bytes=9999999-")], 412),
        (&[("If-Match", &tag), ("If-Unmodified-Since", LONG_AGO)], 200),
        (&[("If-Unmodified-Since", LONG_AGO)], 412),
        (&[("If-Unmodified-Since", &modified)], 200),
        (&[("If-Range", &tag), FIRST_TEN], 206),
        (&[("If-Range", &modified), FIRST_TEN], 206),
        (&[("If-Range", &weak), FIRST_TEN], 200),
        (&[("If-Range", LONG_AGO), FIRST_TEN], 200),
        (&[("If-Range", other), ("Range", "bytes=9999999-")], 200),
        (&[("If-Range", &tag)], 200),
    ];
    for (headers, status) in cases {
        let reply = cache.get_with(KERNEL, headers);
        assert_eq!(reply.status, *status, "{headers:?}");
        match status {
            200 => drop(reply.assert_whole(&body)),
            206 => drop(reply.assert_part(&body, 0..10)),
            304 => assert_eq!(reply.header("ETag"), tag),
            _ => assert!(reply.body.len() < KIB),
        }
    }
}

#[test]
fn an_object_still_filling_has_no_validator() {
    let (site, body, gate) = (Site::new(), kernel(1), Gate::new());
    site.factory.on(KERNEL, Answer::cdn(&body, r#""upstream""#).held_at(MIB / 2, &gate));
    let cache = site.serve(&[]);
    let head = cache.head(KERNEL);
    assert_eq!(["ETag", "Last-Modified", "Repr-Digest"].map(|name| head.headers.get(name)), [None; 3]);
    cache.get_with(KERNEL, &[("If-Match", &etag(&body))]).assert_status(412);
    cache.get_with(KERNEL, &[("Range", "bytes=1048576-")]).assert_status(416);

    let mut resumed = [etag(&body), r#""upstream""#.to_owned()]
        .map(|tag| cache.request("GET", KERNEL).range(5..10).header("If-Range", &tag).start());
    for download in &mut resumed {
        download.receive(&body, KIB);
    }
    gate.open();
    for download in resumed {
        download.finish().assert_whole(&body);
    }
}

#[test]
fn a_head_ignores_a_range() {
    let (cache, _site, _) = stored();
    let reply = cache.request("HEAD", KERNEL).range(0..10).send();
    assert_eq!(reply.assert_status(200).header("Content-Length"), MIB.to_string());
}

#[test]
fn pipelined_ranges_come_back_in_order() {
    let (cache, _site, body) = stored();
    let mut connection = cache.request("GET", KERNEL).range(1..MIB).start();
    connection = cache.request("GET", KERNEL).range(2..MIB).reusing(connection);
    connection.read_up_to(usize::MAX).assert_part(&body, 1..MIB);
    connection = cache.request("GET", KERNEL).range(3..4).reusing(connection);
    connection.read_up_to(usize::MAX).assert_part(&body, 2..MIB);
    for sent in [MIB - 1, MIB - 2, 1] {
        cache.line(&["status=complete", &format!("requested={sent} sent={sent} ")]);
    }
}
