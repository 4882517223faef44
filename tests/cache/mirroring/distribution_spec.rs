//! What the OCI distribution specification requires of pulls and of content discovery.

use serde_json::json;

use crate::support::content::digest;
use crate::support::{Answer, INDEX_TYPE, Image, KIB, Site};

#[test]
fn get_and_head_state_the_digest_and_size_whether_stored_or_not() {
    let (image, longest_tag) = (Image::with_layers_of(1, KIB), "_Ab.-".repeat(25) + "abc");
    let (layer_path, layer) = image.layer("c__d/e--f");
    let by = |reference: &str| (format!("/v2/c__d/e--f/manifests/{reference}"), &image.index[..]);
    for methods in [["HEAD", "GET"], ["GET", "HEAD"]] {
        let site = Site::new();
        site.factory.publish("c__d/e--f", &longest_tag, &image);
        let cache = site.serve(&[]);
        for (path, body) in [by(&image.digest), by(&longest_tag), (layer_path.clone(), layer)] {
            for method in methods {
                let reply = cache.request(method, &path).send();
                assert_eq!(reply.assert_status(200).header("Docker-Content-Digest"), digest(body), "{method} {path}");
                assert_eq!(reply.header("Content-Length"), body.len().to_string(), "{method} {path}");
                assert_eq!(reply.body, if method == "GET" { body } else { &[] });
            }
        }
    }
}

#[test]
fn what_is_missing_is_404_and_what_is_malformed_is_400() {
    let (site, unknown) = (Site::new(), digest("unknown"));
    let cache = site.serve(&[]);
    for path in ["referrers/sha256:abc", "referrers/v1", "blobs/v1", &format!("manifests/{}", "a".repeat(129))] {
        cache.get(&format!("/v2/image/{path}")).assert_oci_error(400);
    }
    site.factory.assert_never_dialled();
    for (path, code) in [
        ("manifests/v1", "MANIFEST_UNKNOWN"),
        (&format!("manifests/{unknown}"), "MANIFEST_UNKNOWN"),
        (&format!("blobs/{unknown}"), "BLOB_UNKNOWN"),
    ] {
        let path = format!("/v2/image/{path}");
        cache.head(&path).assert_status(404);
        assert_eq!(cache.get(&path).assert_status(404).json()["errors"][0]["code"], code);
    }
}

#[test]
fn tags_are_listed_in_order_from_last_and_up_to_n() {
    let site = Site::new();
    site.factory.on("/v2/image/tags/list", Answer::json(&json!({"name": "image", "tags": ["b", "10", "c", "2"]})));
    let cache = site.serve(&[]);
    for (query, tags, next) in [
        ("", json!(["10", "2", "b", "c"]), None),
        ("?n=0", json!([]), None),
        ("?n=4", json!(["10", "2", "b", "c"]), None),
        ("?last=2", json!(["b", "c"]), None),
        ("?last=c", json!([]), None),
        ("?n=1&last=10", json!(["2"]), Some(r#"</v2/image/tags/list?last=2&n=1>; rel="next""#)),
    ] {
        let reply = cache.get(&format!("/v2/image/tags/list{query}"));
        assert_eq!(reply.assert_status(200).json(), json!({"name": "image", "tags": tags}), "{query}");
        assert_eq!(reply.headers.get("Link"), next, "{query}");
    }
}

#[test]
fn referrers_keep_their_descriptors_across_pages_and_may_be_none() {
    let (site, path) = (Site::new(), format!("/v2/image/referrers/{}", digest("image")));
    let referrers = ["a", "b"].map(|name| {
        let (kind, notes) = (format!("example/{name}"), json!({"name": name}));
        json!({"mediaType": INDEX_TYPE, "digest": digest(name), "size": 1, "artifactType": kind, "annotations": notes})
    });
    let [first, second] = referrers
        .clone()
        .map(|one| Answer::json(&json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [one]})));
    site.factory.script(&path, [first.header("Link", &format!(r#"<{path}?page=2>; rel="next""#)), second]);
    let cache = site.serve(&[]);
    for (query, manifests) in [("", json!(referrers)), ("?artifactType=example/c", json!([]))] {
        let reply = cache.get(&format!("{path}{query}"));
        assert_eq!(reply.assert_status(200).header("Content-Type"), INDEX_TYPE);
        assert_eq!(reply.json(), json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests}));
    }
}
