//! "No signature" is said only when it is true, or when a real one is stored in another place.

use serde_json::json;

use crate::support::content::digest;
use crate::support::{Answer, IMPATIENT, INDEX_TYPE, INSTALLER, Site, side_by_side};

const SIGNATURE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const SBOM: &str = "application/spdx+json";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Offers referrers of these types, and returns the path of their list.
fn offer_referrers(site: &Site, types: &[&str]) -> String {
    let offer = |kind: &&str| {
        let manifest = json!({"schemaVersion": 2, "artifactType": kind, "layers": []}).to_string();
        let path = format!("/v2/{INSTALLER}/manifests/{}", digest(&manifest));
        site.factory.on(&path, Answer::ok(&manifest).typed(MANIFEST_TYPE));
        json!({"mediaType": MANIFEST_TYPE, "artifactType": kind, "digest": digest(&manifest), "size": manifest.len()})
    };
    let index = json!({"schemaVersion": 2, "manifests": types.iter().map(offer).collect::<Vec<_>>()});
    let path = format!("/v2/{INSTALLER}/referrers/{}", digest("image"));
    site.factory.on(&path, Answer::ok(index.to_string()).typed(INDEX_TYPE));
    path
}

#[test]
fn in_an_outage_only_a_real_signature_turns_another_place_into_a_404() {
    let cases = [("empty", (&[][..], 502)), ("an SBOM", (&[SBOM], 502)), ("signed", (&[SBOM, SIGNATURE], 404))];
    side_by_side(cases, |(types, status)| {
        let site = Site::new();
        site.run(&["seed", &offer_referrers(&site, types)]).succeeds();
        site.factory.go_down();
        let tag = format!("/v2/{INSTALLER}/manifests/{}.sig", digest("image").replace(':', "-"));
        site.serve(IMPATIENT).get(&tag).assert_oci_error(status);
    });
}

#[test]
fn referrers_are_filtered_by_artifact_type() {
    let site = Site::new();
    let (path, cache) = (offer_referrers(&site, &[SBOM, SIGNATURE]), site.serve(&[]));
    let reply = cache.get(&format!("{path}?artifactType={}", SBOM.replace('+', "%2B")));
    assert_eq!(reply.header("OCI-Filters-Applied"), "artifactType");
    assert_eq!(reply.json()["manifests"], json!([cache.get(&path).json()["manifests"][0]]));
}
