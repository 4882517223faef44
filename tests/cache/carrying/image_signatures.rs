//! `--verify-images` with keys. Keyless signatures need a root and a log, which `tests/real/signatures.sh` makes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::support::bundle::export;
use crate::support::content::digest;
use crate::support::mirror::small_image;
use crate::support::{Answer, INDEX_TYPE, INSTALLER, Image, Program, Site};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Clone, Copy, Debug)]
enum Form {
    SigTag,
    Referrer,
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn name(tag: &str) -> String {
    format!("factory.talos.dev/{INSTALLER}:{tag}")
}

fn rules(site: &Site, rules: &Value) -> String {
    site.write(
        "rules.yaml",
        json!({"apiVersion": "v1alpha1", "kind": "ImageVerificationConfig", "rules": rules}).to_string(),
    )
}

fn rules_for(site: &Site, key: &KeyPair) -> String {
    rules(site, &json!([{"image": "factory.talos.dev/*", "publicKey": {"certificate": key.public_key_pem()}}]))
}

fn offer_blob(site: &Site, body: &str, media_type: &str) -> Value {
    site.factory.offer(&format!("/v2/{INSTALLER}/blobs/{}", digest(body)), body);
    json!({"mediaType": media_type, "digest": digest(body), "size": body.len()})
}

fn offer_manifest(site: &Site, layer: &Value) -> String {
    let config = offer_blob(site, "{}", "application/vnd.oci.empty.v1+json");
    let body = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]}).to_string();
    site.factory.on(&format!("/v2/{INSTALLER}/manifests/{}", digest(&body)), Answer::ok(&body).typed(MANIFEST_TYPE));
    body
}

/// Publishes a signature at `image` that vouches for the digest `claimed`.
fn sign(site: &Site, form: Form, key: &KeyPair, image: &Image, claimed: &str) {
    let signature_of = |message: &str| STANDARD.encode(key.sign(message.as_bytes()).unwrap());
    match form {
        Form::SigTag => {
            let payload = json!({"critical": {"image": {"docker-manifest-digest": claimed}}}).to_string();
            let mut layer = offer_blob(site, &payload, "application/vnd.dev.cosign.simplesigning.v1+json");
            layer["annotations"] = json!({"dev.cosignproject.cosign/signature": signature_of(&payload)});
            let tag = format!("/v2/{INSTALLER}/manifests/{}.sig", image.digest.replace(':', "-"));
            site.factory.on(&tag, Answer::ok(offer_manifest(site, &layer)).typed(MANIFEST_TYPE));
        }
        Form::Referrer => {
            let statement = json!({
                "_type": "https://in-toto.io/Statement/v1",
                "subject": [{"digest": {"sha256": claimed.trim_start_matches("sha256:")}}],
                "predicateType": "https://sigstore.dev/cosign/sign/v1",
                "predicate": {},
            })
            .to_string();
            let signed = format!("DSSEv1 {} {STATEMENT_TYPE} {} {statement}", STATEMENT_TYPE.len(), statement.len());
            let bundle = json!({
                "mediaType": BUNDLE_TYPE,
                "verificationMaterial": {"publicKey": {"hint": "a"}},
                "dsseEnvelope": {
                    "payload": STANDARD.encode(&statement),
                    "payloadType": STATEMENT_TYPE,
                    "signatures": [{"sig": signature_of(&signed)}],
                },
            });
            let manifest = offer_manifest(site, &offer_blob(site, &bundle.to_string(), BUNDLE_TYPE));
            let listed = json!({
                "mediaType": MANIFEST_TYPE, "artifactType": BUNDLE_TYPE, "digest": digest(&manifest), "size": manifest.len(),
            });
            let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [listed]}).to_string();
            site.factory
                .on(&format!("/v2/{INSTALLER}/referrers/{}", image.digest), Answer::ok(index).typed(INDEX_TYPE));
        }
    }
}

fn pinned(site: &Site) -> Vec<String> {
    site.entries().into_iter().filter(|(_, entry)| entry["pinned"] == true).map(|(name, _)| name).collect()
}

#[test]
fn only_a_signature_of_that_digest_by_that_key_lets_an_image_be_pinned() {
    let key = new_key();
    for form in [Form::SigTag, Form::Referrer] {
        Site::with_and_without_a_server(|site| {
            let rules = rules_for(site, &key);
            let images = [1, 2, 3, 4].map(small_image);
            for (number, image) in images.iter().enumerate() {
                site.factory.publish(INSTALLER, &format!("v1.13.{number}"), image);
            }
            sign(site, form, &new_key(), &images[1], &images[1].digest);
            sign(site, form, &key, &images[2], &images[3].digest);
            sign(site, form, &key, &images[3], &images[3].digest);
            let seed = |tag| site.run(&["seed", &name(tag), "--verify-images", &rules]);
            for (tag, cause) in [("v1.13.0", "no signature"), ("v1.13.1", "another key"), ("v1.13.2", "another digest")]
            {
                seed(tag).fails(1).says(cause);
                assert_eq!(pinned(site), [""; 0], "{form:?}");
            }
            seed("v1.13.3").succeeds().says("verified");
            assert!(site.is_pinned(&format!("/v2/{INSTALLER}/manifests/v1.13.3")));
        });
    }
}

#[test]
fn a_delta_is_verified_from_itself_alone() {
    for form in [Form::SigTag, Form::Referrer] {
        let (site, key, image) = (Site::new(), new_key(), small_image(1));
        sign(&site, form, &key, &image, &image.digest);
        site.factory.publish(INSTALLER, "v1.13.5", &image);
        site.run(&["seed", &name("v1.13.5")]).succeeds();
        let base = site.write("base.tar", export(&site, &[]));
        site.factory.publish(INSTALLER, "v1.13.6", &image);
        site.run(&["seed", &name("v1.13.6")]).succeeds();
        let delta = site.write("delta.tar", export(&site, &["--since", &base]));
        let inspect = |key| Program::new(&["inspect", &delta, "--verify-images", &rules_for(&site, key)]).run();
        inspect(&key).succeeds().says("verified");
        inspect(&new_key()).fails(1).says("another key");
    }
}

#[test]
fn the_first_rule_that_matches_decides() {
    let site = Site::new();
    site.factory.publish(INSTALLER, "v1.13.6", &small_image(1));
    let seed = |list: Value| site.run(&["seed", &name("v1.13.6"), "--verify-images", &rules(&site, &list)]);
    let (deny, skip) = (json!({"image": "*", "deny": true}), json!({"image": "factory.talos.dev/*", "skip": true}));
    seed(json!([deny, skip])).fails(1).says("denied");
    assert_eq!(pinned(&site), [""; 0]);
    seed(json!([skip, deny])).succeeds().says("skipped");
    seed(json!([{"image": "ghcr.io/*", "deny": true}])).succeeds().says("no rule matches");
}

#[test]
fn a_bad_rule_or_root_is_named_before_anything_is_fetched() {
    let site = Site::new();
    let keyless = json!([{"image": "*", "keyless": {"issuer": "a", "subject": "b"}}]);
    for (list, cause) in [
        (json!([{"image": "*", "publickey": {}}]), "rules[0].publickey: there is no such key"),
        (json!([{"image": "*"}]), "exactly one of"),
        (json!([{"image": "*", "publicKey": {"certificate": "cosign.pub"}}]), "PEM public key"),
        (json!([{"image": "*", "keyless": {"issuer": "a", "subjectRegex": "("}}]), "not a regular expression"),
        (json!([]), "there is no rule"),
        (keyless.clone(), "--trusted-root"),
    ] {
        site.run(&["seed", &name("v1.13.6"), "--verify-images", &rules(&site, &list)]).fails(2).says(cause);
    }
    for root in [site.path("absent.json"), site.write("root.json", "{}")] {
        let flags = ["--verify-images", &rules(&site, &keyless), "--trusted-root", &root];
        site.program(&["seed", &name("v1.13.6")]).args(&flags).run().fails(2).says(&root);
    }
    site.factory.assert_never_dialled();
}

#[test]
fn a_rule_for_a_site_files_factory_name_holds_and_an_earlier_pin_is_told_of() {
    let site = Site::new();
    site.factory.publish(INSTALLER, "v1.13.6", &small_image(1));
    let rules =
        rules(&site, &json!([{"image": "own.invalid/*", "publicKey": {"certificate": new_key().public_key_pem()}}]));
    let list =
        site.write("site.yaml", format!("factory_name: [own.invalid]\nseed: ['own.invalid/{INSTALLER}:v1.13.6']"));
    let seed = || site.run(&["seed", "-f", &list, "--verify-images", &rules]);
    seed().fails(1).says("no signature");
    site.run(&["seed", "-f", &list]).succeeds();
    site.run(&["export", "-f", &list, "-o", &site.path("site.tar")]).succeeds();
    seed().fails(1).says("keeps the pin");
}
