//! PXE scripts, lists and keys: rewritten when served, refreshed when old.

use serde_json::json;

use crate::support::content::{LOGIN_PAGE, kernel};
use crate::support::{
    Answer, Gate, IMPATIENT, INSTALLER, Image, KERNEL, KIB, MIB, Origin, SCHEMATIC, Site, asset, eventually,
    pxe_script, side_by_side,
};

#[test]
fn a_pxe_script_points_at_the_host_each_client_asked_for() {
    let (site, pxe_host) = (Site::new(), Origin::new());
    let path = site.factory.offer_pxe(&pxe_host.url.replace("://", "://robot:upstream-secret@"));
    let cache = site.serve(&[]);
    let loose = format!("/pxe/{}/1.13.6/metal-x86_64", SCHEMATIC.to_uppercase());
    cache.get_with(&loose, &[("Host", "boot.invalid:8080")]).assert_whole(pxe_script("http://boot.invalid:8080"));
    cache.get(&path).assert_whole(pxe_script(&cache.url()));
    assert_eq!(cache.head(&path).header("Content-Length"), pxe_script(&cache.url()).len().to_string());
    assert!(!cache.get_with(&path, &[("Host", "a b; shell")]).text().contains("; shell/"));
    cache.get("/pxe/abc/v1.13.6/metal-amd64").assert_error(400, "schematic");
    assert_eq!(site.factory.seen().len(), 1);
    cache.stop();

    let cache = site.serve(&["--offline", "--public-url", "https://cache.invalid/talos/"]);
    cache.get(&path).assert_whole(pxe_script("https://cache.invalid/talos"));
    for file in site.files("") {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("-secret"), "{}", file.display());
    }
}

#[test]
fn a_secure_boot_script_has_one_url() {
    let (site, path) = (Site::new(), format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64-secureboot"));
    let uki = asset("metal-amd64-secureboot-uki.efi");
    let script = |base: &str| format!("#!ipxe\n\nimgfree\nkernel {base}{uki}\nboot\n");
    site.factory.offer(&path, script(&site.factory.url));
    site.factory.offer(&uki, kernel(1));
    site.run(&["seed", &path]).succeeds();
    let cache = site.serve(&["--offline"]);
    cache.get(&path).assert_whole(script(&cache.url()));
    cache.get(&uki).assert_whole(kernel(1));
}

#[test]
fn lists_keys_and_binaries_are_cached() {
    let (site, binary) = (Site::new(), "/talosctl/v1.13.6/talosctl-linux-amd64");
    let key = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n";
    site.factory.offer_lists();
    site.factory.on("/talosctl/v1.13.6", Answer::json(&json!([site.factory.at(binary)])));
    site.factory.offer(binary, kernel(1));
    site.factory.offer("/secureboot/signing-cert.pem", key);
    site.factory.offer("/oci/cosign/signing-key.pub", key);
    let cache = site.serve(&[]);
    for (prefix, outcome) in [("", "MISS"), ("/zstd", "HIT")] {
        let get = |path: &str| {
            let reply = cache.get(&format!("{prefix}{path}"));
            assert_eq!(reply.outcome(), outcome, "{path}");
            reply
        };
        assert_eq!(get("/versions").json(), json!(["v1.13.5", "v1.13.6", "v1.14.0-alpha.1"]));
        assert_eq!(get("/version/v1.13.6/extensions/official").json(), json!([{"name": "extensions"}]));
        assert_eq!(get("/version/v1.13.6/overlays/official").header("Content-Type"), "application/json");
        assert_eq!(get("/talosctl/v1.13.6").json(), json!([cache.url() + binary]));
        get(binary).assert_whole(kernel(1));
        get("/secureboot/signing-cert.pem").assert_whole(key);
        get("/oci/cosign/signing-key.pub").assert_whole(key);
    }
    let names = site.entries().into_keys().collect::<Vec<_>>();
    site.run(&["remove"].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>()).succeeds();
    site.assert_holds_nothing();
}

#[test]
fn offline_versions_are_those_stored_in_semver_order() {
    let site = Site::new();
    site.factory.offer_lists();
    site.factory.publish(INSTALLER, "v1.11.2", &Image::new(1));
    site.factory.publish(INSTALLER, "latest", &Image::new(1));
    let cache = site.serve(&[]);
    for version in ["v1.10.0", "v1.9.5", "v1.10.0-alpha.10", "v1.10.0-alpha.2"] {
        site.warm(&cache, &KERNEL.replace("v1.13.6", version), &kernel(1)[..KIB]);
    }
    Image::new(1).pull(&cache, INSTALLER, "v1.11.2");
    Image::new(1).pull(&cache, INSTALLER, "latest");
    cache.get("/versions").assert_status(200);
    cache.get("/version/v1.13.6/overlays/official").assert_status(200);
    cache.stop();
    let versions = json!(["v1.9.5", "v1.10.0-alpha.2", "v1.10.0-alpha.10", "v1.10.0", "v1.11.2"]);
    assert_eq!(site.serve(&["--offline"]).get("/versions").json(), versions);
}

#[test]
fn an_old_answer_is_refreshed_or_else_served_stale() {
    let (old, new) = (json!(["v1.13.5"]), json!(["v1.13.6"]));
    side_by_side(
        [
            ("503", Answer::status(503)),
            ("404", Answer::status(404)),
            ("401", Answer::status(401)),
            ("cut", Answer::json(&new).cut_at(3)),
            ("a login page", Answer::ok(LOGIN_PAGE).typed("text/html")),
            ("slow", Answer::json(&new).after(&Gate::new())),
        ],
        |trouble| {
            let site = Site::new();
            site.factory.on("/versions", Answer::json(&old));
            let cache = site.serve(&["--tag-ttl", "1ms", "--build-timeout", "3s"]);
            cache.get("/versions").assert_status(200);
            site.factory.on("/versions", trouble);
            eventually("a stale answer", || cache.get("/versions").assert_whole(old.to_string()).outcome() == "STALE");
            site.factory.on("/versions", Answer::json(&new));
            eventually("the new answer", || cache.get("/versions").json() == new);
        },
    );
}

#[test]
fn an_oversized_list_or_a_page_for_a_script_is_refused() {
    let (site, script) = (Site::new(), format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64"));
    site.factory.on("/versions", Answer::json(&json!(["v".repeat(4 * MIB)])).chunked());
    site.factory.offer(&script, LOGIN_PAGE);
    let cache = site.serve(IMPATIENT);
    cache.get("/versions").assert_error(502, "MiB");
    cache.get(&script).assert_error(502, "");
    site.assert_holds_nothing();
}

#[test]
fn a_kernel_that_a_script_names_is_an_asset_like_any_other() {
    let site = Site::new();
    let script = site.factory.offer_pxe(&site.factory.url);
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    cache.get(&script).assert_status(200);
    site.assert_stores(&[KERNEL, &script]);
    site.run(&["remove", KERNEL]).succeeds();
    site.assert_stores(&[&script]);
}

#[test]
fn the_broken_versions_are_a_list_of_their_own() {
    let site = Site::new();
    site.factory.route("/versions", |seen| {
        Answer::json(&json!([if seen.target.ends_with("?broken=true") { "v1.13.1" } else { "v1.13.6" }]))
    });
    for flags in [&[][..], &["--offline"]] {
        assert_eq!(site.serve(flags).get("/versions?x=1&broken=true").json(), json!(["v1.13.1"]));
    }
    assert_eq!(site.serve(&[]).get("/versions?broken=false").json(), json!(["v1.13.6"]));
}

#[test]
fn a_checksum_names_the_file_as_the_client_asks() {
    let site = Site::offering(KERNEL, kernel(1));
    let reply = site.serve(&[]).get(&format!("{KERNEL}.sha256?filename=vm%0Alinuz"));
    assert!(reply.text().ends_with("  vm_linuz\n"), "{reply:?}");
    assert_eq!(reply.header("Content-Disposition"), "attachment; filename=\"vm_linuz.sha256\"");
}

#[test]
fn every_answer_of_the_factorys_has_its_server_header_once_that_is_known() {
    let (site, cdn, edition) = (Site::new(), crate::support::Origin::new(), "Enterprise Image Factory v1.0.0");
    let (first, second) = (crate::support::numbered(1), crate::support::numbered(2));
    let kernel = crate::support::content::kernel(1);
    cdn.on("/object", Answer::ok(&kernel).header("Server", "cdn"));
    site.factory.on(&first, Answer::redirect(302, &cdn.at("/object")).header("Server", edition));
    site.factory.on("/versions", Answer::json(&serde_json::json!(["v1.13.6"])).header("Server", edition));
    let cache = site.serve(&[]);
    for path in [&first, &first, &second, "/versions"] {
        assert_eq!(cache.get(path).header("Server"), edition, "{path}");
    }
    assert!(cache.get("/v2/ghcr.io/a/b/manifests/c").headers.get("Server").is_none());
    cache.stop();
    assert_eq!(site.serve(&["--offline"]).get(&first).header("Server"), edition);
}
