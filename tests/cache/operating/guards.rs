//! `--allow-schematic`, `--auth-file`, `--ops-listen` and TLS.

use std::fs;

use crate::support::content::{disk_xz, kernel};
use crate::support::{
    Authority, DISK, GUEST_AGENT, INSTALLER, Image, KERNEL, SCHEMATIC, Site, VANILLA, VANILLA_ID, asset, basic,
    eventually, pxe_script,
};

/// Every route that names [`SCHEMATIC`], in each of its spellings.
fn routes_of_the_schematic(image: &Image) -> Vec<String> {
    let routes = [
        DISK.to_owned(),
        format!("{DISK}.sha256"),
        asset("openstack-amd64.raw"),
        DISK.replace(SCHEMATIC, &SCHEMATIC.to_uppercase()),
        format!("/pxe/{SCHEMATIC}/v1.13.6/metal-amd64"),
        format!("/schematics/{SCHEMATIC}"),
        format!("/v2/{INSTALLER}/manifests/v1.13.6"),
        format!("/v2/{INSTALLER}/manifests/{}?ns=factory.talos.dev", image.digest),
        format!("/v2/factory.talos.dev/metal-installer-secureboot/{SCHEMATIC}/manifests/v1.13.6"),
        format!("/v2/{INSTALLER}/tags/list"),
        format!("/v2/{INSTALLER}/referrers/{}", image.digest),
        image.layer(INSTALLER).0,
    ];
    routes.iter().flat_map(|route| ["", "/zstd", "/qcow2", "/"].map(|prefix| format!("{prefix}{route}"))).collect()
}

fn htpasswd(site: &Site, users: &[(&str, &str)]) -> String {
    let line = |(user, password): &(&str, &str)| {
        format!(
            "{user}:{}\r\n",
            bcrypt::hash_with_result(password, 4).unwrap().format_for_version(bcrypt::Version::TwoY)
        )
    };
    site.write("htpasswd", users.iter().map(line).collect::<String>())
}

#[test]
fn another_schematic_is_refused_on_every_route_even_when_stored() {
    let (site, image) = (Site::new(), Image::new(1));
    site.seed(DISK, &disk_xz(1));
    let cache = site.serve(&["--allow-schematic", &VANILLA_ID.to_uppercase()]);
    let before = site.factory.seen().len();
    for route in routes_of_the_schematic(&image) {
        cache.get(&route).assert_status(403);
        cache.head(&route).assert_status(403);
    }
    cache.get(&image.layer(INSTALLER).0).assert_oci_error(403);
    assert_eq!(site.factory.seen().len(), before);

    for (schematic, status) in [(GUEST_AGENT, 403), (VANILLA, 201)] {
        site.factory.accept_schematic(schematic);
        cache.post("/schematics", schematic).assert_status(status);
    }
    site.warm(&cache, &KERNEL.replace(SCHEMATIC, VANILLA_ID), &kernel(1));
}

#[test]
fn a_password_is_asked_on_all_but_the_health_checks() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let cache = site.serve(&["--auth-file", &htpasswd(&site, &[("ann", "first-secret"), ("bob", "second-secret")])]);
    let before = site.factory.seen().len();
    let others = ["/v2/", "/versions", "/metrics", "/status", "/status.json", "/zstd/status.json", "//metrics"];
    for route in routes_of_the_schematic(&Image::new(1)).iter().map(String::as_str).chain(others) {
        assert!(cache.get(route).assert_status(401).header("WWW-Authenticate").starts_with("Basic "));
    }
    cache.post("/schematics", VANILLA).assert_status(401);
    cache.get("/v2/").assert_oci_error(401);
    cache.get("/healthz").assert_status(200);
    cache.await_ready();
    assert!(!cache.get("/").assert_status(200).text().contains("kernel"));
    assert_eq!(site.factory.seen().len(), before);

    let ann = basic("ann:first-secret");
    cache.get_with(KERNEL, &[("Authorization", &ann)]).assert_whole(kernel(1));
    assert!(cache.get_with("/", &[("Authorization", &ann)]).text().contains("kernel"));
    let wrong = ["ann:second-secret", "bob:first-secret", "eve:first-secret", "ann:", "ann", ":"].map(basic);
    for header in wrong.iter().map(String::as_str).chain(["Basic !!!", "Bearer first-secret", "Basic"]) {
        cache.get_with(KERNEL, &[("Authorization", header)]).assert_status(401);
    }
    cache.assert_keeps_quiet_about("-secret");
}

#[test]
fn a_password_file_that_is_not_bcrypt_is_refused() {
    let site = Site::new();
    let outcome = site.run(&["serve", "--auth-file", &site.write("htpasswd", "ann:plain-secret\n")]);
    assert!(!outcome.fails(2).says("bcrypt").stderr.contains("-secret"));
}

#[test]
fn a_pxe_script_carries_its_callers_credentials_and_no_others() {
    let site = Site::new();
    let script = site.factory.offer_pxe(&site.factory.url);
    let cache = site.serve(&["--auth-file", &htpasswd(&site, &[("ann", "p@ss /word"), ("bob", "plain")])]);
    for (login, in_url) in [("ann:p@ss /word", "ann:p%40ss%20%2Fword"), ("bob:plain", "bob:plain")] {
        let reply = cache.get_with(&script, &[("Authorization", &basic(login))]);
        reply.assert_whole(pxe_script(&format!("http://{in_url}@{}", cache.address)));
    }
}

#[test]
fn the_ops_port_takes_the_inventory_and_serves_no_image() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let cache = site.serve(&["--ops-listen", "127.0.0.1:0"]);
    cache.await_ready();
    for prefix in ["", "/zstd", "/"] {
        assert!(!cache.get(&format!("{prefix}/")).assert_status(200).text().contains("kernel"));
        for page in ["/metrics", "/status", "/status.json"] {
            cache.get(&format!("{prefix}{page}")).assert_status(404);
        }
    }
    let ops = cache.ops();
    for (page, holds) in [("/", "kernel"), ("/status.json", "kernel"), ("/metrics", "talos_"), ("/readyz", "")] {
        assert!(ops.get(page).assert_status(200).text().contains(holds), "{page}");
    }
    ops.get(KERNEL).assert_status(404);
    cache.stop();

    let cache = site.serve(&["--ops-listen", "127.0.0.1:0", "--auth-file", &htpasswd(&site, &[("ann", "x")])]);
    cache.ops().get("/metrics").assert_status(401);
    cache.ops().get("/healthz").assert_status(200);
    assert!(!cache.ops().get("/").text().contains("kernel"));
}

#[test]
fn https_serves_beside_http_and_picks_up_a_changed_certificate() {
    let (site, old, new) = (Site::offering(KERNEL, kernel(1)), Authority::new(), Authority::new());
    let script = site.factory.offer_pxe(&site.factory.url);
    let cache = site.serve_tls(&old, &[]);
    let (trusting_old, trusting_new) = (cache.https(&old), cache.https(&new));
    trusting_old.get(KERNEL).assert_whole(kernel(1));
    trusting_old.get(&script).assert_whole(pxe_script(&trusting_old.url()));
    cache.get(&script).assert_whole(pxe_script(&cache.url()));

    // Half a renewal: the certificate does not fit the key yet.
    fs::rename(site.write("next.pem", &new.cert), site.path("cert.pem")).unwrap();
    eventually("a warning", || {
        trusting_old.get("/healthz").assert_status(200);
        cache.process.stderr().contains(".pem")
    });
    site.write("key.pem", &new.key);
    eventually("the new certificate", || trusting_new.get("/healthz").status == 200);
    assert_eq!(trusting_old.get("/healthz").status, 0);
}

#[test]
fn another_schematic_is_refused_under_any_registry_name() {
    let site = Site::new();
    let mirror = format!("factory.corp.test={}", site.factory.url);
    let cache = site.serve(&["--allow-schematic", VANILLA_ID, "--registry", &mirror]);
    for repository in [INSTALLER.to_owned(), format!("project/metal-installer-secureboot/{SCHEMATIC}")] {
        cache.get(&format!("/v2/{repository}/manifests/v1.13.6?ns=factory.corp.test")).assert_oci_error(403);
    }
    site.factory.assert_never_dialled();
}
