//! Self-hosted and Enterprise factories: their names, errors, reports and signatures.

use serde_json::json;

use crate::support::content::{kernel, sha256};
use crate::support::mirror::{manifest, small_image};
use crate::support::{Answer, GUEST_AGENT, IMPATIENT, INSTALLER, KERNEL, SCHEMATIC, Site, VANILLA_ID};

#[test]
fn a_self_hosted_factory_is_known_by_its_own_names() {
    let (site, image) = (Site::new(), small_image(1));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    let host = site.factory.address();
    site.run(&["seed", &format!("{host}/{INSTALLER}:1.13.6")]).succeeds();
    site.assert_stores(&[&manifest(INSTALLER, "v1.13.6")]);
    let cache = site.serve(&[]);
    cache.get(&manifest(INSTALLER, &format!("v1.13.6?ns={host}"))).assert_whole(&image.index);
    cache.stop();

    let cache = site.serve(&["--offline", "--factory-name", "a.invalid", "--factory-name", "Factory.invalid:8443"]);
    image.pull(&cache, &format!("a.invalid/{INSTALLER}"), "v1.13.6");
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=factory.invalid:8443")).assert_whole(&image.index);
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=other.invalid")).assert_oci_error(404);
    cache.stop();

    site.run(&["remove", &format!("a.invalid/{INSTALLER}:v1.13.6"), "--factory-name", "a.invalid"]).succeeds();
    site.assert_stores(&[]);
}

#[test]
fn a_factorys_own_name_is_no_way_past_the_schematic_guard() {
    let site = Site::new();
    let cache = site.serve(&["--factory-name", "a.invalid", "--allow-schematic", VANILLA_ID]);
    cache.get(&manifest(&format!("a.invalid/{INSTALLER}"), "v1.13.6")).assert_oci_error(403);
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=a.invalid")).assert_oci_error(403);
    site.factory.assert_never_dialled();
}

#[test]
fn a_500_for_a_talosctl_suggests_checking_the_name() {
    let (site, path) = (Site::new(), "/talosctl/v1.13.6/talosctl-linux-amd46");
    site.factory.on(path, Answer::status(500));
    site.serve(IMPATIENT).get(path).assert_error(502, "check the name");
}

#[test]
fn a_misspelt_name_does_not_look_like_an_outage() {
    let site = Site::new();
    site.factory.answer_everything(Answer::status(500));
    let cache = site.serve(IMPATIENT);
    for tag in ["stable", "v1.13", "v1.13.x"] {
        assert!(cache.get(&manifest(INSTALLER, tag)).assert_status(404).text().contains("version"));
    }
    site.factory.assert_never_dialled();
    cache.get(KERNEL).assert_error(502, "check the name");
}

#[test]
fn posting_a_schematic_ends_its_remembered_404s() {
    let site = Site::new();
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_status(404);
    site.factory.offer(KERNEL, kernel(1));
    site.factory.accept_schematic(GUEST_AGENT);
    cache.post("/schematics", GUEST_AGENT).assert_status(201);
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn reports_are_cached_seeded_and_guarded() {
    let reports = [
        (format!("/spdx/{SCHEMATIC}/v1.13.6/amd64"), r#"{"spdxVersion": "SPDX-2.3"}"#),
        (format!("/scans/{SCHEMATIC}/v1.13.6/amd64/report.sarif"), r#"{"runs": []}"#),
        (format!("/scans/{SCHEMATIC}/v1.13.6/amd64/report.table"), "NAME  INSTALLED  VULNERABILITY\n"),
        ("/vex/v1.13.6/vex.json".to_owned(), r#"{"statements": []}"#),
    ];
    let site = Site::new();
    let cache = site.serve(&[]);
    for (path, body) in &reports {
        site.warm(&cache, path, body.as_bytes());
        site.run(&["seed", path]).succeeds();
        assert!(site.is_pinned(path));
        assert_eq!(site.factory.fetches(path), 1);
    }
    cache.stop();

    let cache = site.serve(&["--offline"]);
    for (path, body) in &reports {
        cache.get(path).assert_whole(body);
    }
    cache.stop();

    let cache = site.serve(&["--allow-schematic", VANILLA_ID]);
    for (path, _) in &reports {
        cache.get(path).assert_status(if path.contains(SCHEMATIC) { 403 } else { 200 });
    }
}

#[test]
fn versions_names_the_factorys_edition_also_offline_and_after_a_bundle() {
    let (site, edition) = (Site::new(), "Enterprise Image Factory v1.3.0");
    site.factory.on("/versions", Answer::json(&json!(["v1.13.6"])).header("Server", edition));
    for flags in [&[][..], &["--offline"]] {
        let cache = site.serve(flags);
        assert_eq!(cache.get("/versions").assert_status(200).header("Server"), edition);
        cache.stop();
    }
    let far = Site::new();
    far.program(&["import", "-"]).input(&crate::support::bundle::export(&site, &[])).run().succeeds();
    assert_eq!(far.serve(&["--offline"]).get("/versions").assert_status(200).header("Server"), edition);
}

#[test]
fn a_schematics_owner_is_not_compared() {
    let (site, owned) = (Site::new(), format!("owner: robot\n{GUEST_AGENT}"));
    let id = site.factory.accept_schematic(&owned);
    site.seed(&format!("/schematics/{id}"), owned.as_bytes());
    assert_eq!(site.serve(&["--offline"]).post("/schematics", GUEST_AGENT).assert_status(201).json()["id"], id);
}

#[test]
fn an_assets_signature_goes_when_the_asset_does() {
    let (site, signature) = (Site::new(), format!("{KERNEL}.sigstore.json"));
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.warm(&cache, &signature, br#"{"build": 1}"#);
    site.run(&["remove", KERNEL]).succeeds();
    site.assert_stores(&[]);
    site.warm(&cache, KERNEL, &kernel(2));
    site.warm(&cache, &signature, br#"{"build": 2}"#);
}

#[test]
fn a_checksum_takes_the_chosen_file_name() {
    let site = Site::offering(KERNEL, kernel(1));
    let reply = site.serve(&[]).get(&format!("{KERNEL}.sha256?filename=x"));
    reply.assert_whole(format!("{}  x\n", sha256(kernel(1))));
    assert_eq!(reply.header("Content-Disposition"), r#"attachment; filename="x.sha256""#);
}
