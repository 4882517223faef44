//! A site's next month: platforms, seeds that follow releases, retired pins, `prune`, and what was missed.

use serde_json::json;

use crate::support::content::{kernel, starting_with};
use crate::support::{
    Answer, GUEST_AGENT, Gate, INSTALLER, Image, KERNEL, KIB, MIB, Origin, SCHEMATIC, Site, VANILLA_ID, eventually,
    numbered,
};

const APP: &str = "ghcr.io/acme/app:v1";
const APP_TAG: &str = "/v2/ghcr.io/acme/app/manifests/v1";

fn kernel_of(version: &str) -> String {
    format!("/image/{SCHEMATIC}/{version}/kernel-amd64")
}

fn offer(site: &Site, paths: &[&str]) {
    for (seed, path) in (0..).zip(paths) {
        site.factory.offer(path, kernel(seed + path.bytes().map(u64::from).sum::<u64>()));
    }
}

fn following(site: &Site, versions: &str) -> String {
    site.write("site.yaml", format!("seed:\n  - {{schematic: [{SCHEMATIC}], {versions}, assets: kernel-amd64}}\n"))
}

fn registry() -> (Origin, Image, String) {
    let (registry, image) = (Origin::new(), Image::with_layers_of(1, KIB));
    registry.publish("acme/app", "v1", &image);
    let mirror = format!("ghcr.io={}", registry.url);
    (registry, image, mirror)
}

fn carry(from: &Site, to: &Site, flags: &[&str]) -> String {
    let exported = from.run(&[&["export", "-o", "-"], flags].concat());
    let imported = to.program(&["import", "-"]).input(&exported.succeeds().stdout).run();
    exported.stderr.clone() + &imported.succeeds().stderr
}

#[test]
fn an_image_seeded_or_exported_for_one_platform_is_whole_for_it() {
    let (_registry, image, mirror) = registry();
    let (one, all) = (Site::new(), Site::new());
    // The flag's address comes before the list's longer prefix.
    let list = one.write("site.yaml", format!("registry: ghcr.io/acme\nplatform: [linux/amd64]\nseed: [{APP}]\n"));
    one.run(&["seed", "-f", &list, "--registry", &mirror]).succeeds();
    all.run(&["seed", APP, "--registry", &mirror]).succeeds();
    for (source, flags) in [(&one, &[][..]), (&all, &["--platform", "linux/x86_64"])] {
        let site = Site::new();
        assert!(!carry(source, &site, flags).contains("lacks"));
        assert_eq!(site.files("blobs").len(), one.files("blobs").len());
        site.run(&["seed", APP, "--dry-run", "--offline"]).succeeds();
        site.run(&["seed", APP, "--dry-run", "--offline", "--platform", "linux/arm64"]).fails(1).says("B)");
        site.serve(&["--offline"]).get(APP_TAG).assert_whole(&image.index);
    }
    assert!(one.files("blobs").len() < all.files("blobs").len());
    one.run(&["seed", APP, "--registry", &mirror, "--platform", "linux/s390x"]).fails(1).says("no linux/s390x");
    one.run(&["seed", APP, "--platform", "amd64"]).fails(2).says("linux/amd64");
}

#[test]
fn a_range_means_the_newest_releases_and_offline_the_newest_stored() {
    let site = Site::new();
    let versions = ["v1.13.2", "v1.13.10", "v1.13.9", "v1.13.11-rc.1", "v1.14.0", "v1.15.0-alpha.0"];
    let paths = versions.map(kernel_of);
    site.factory.on("/versions", Answer::json(&json!(versions)));
    offer(&site, &paths.each_ref().map(String::as_str));
    site.run(&["seed", "-f", &following(&site, "versions: [1.13], keep: 2")]).succeeds();
    site.assert_stores(&["/versions", &paths[1], &paths[2]]);
    let latest = following(&site, "versions: latest");
    site.run(&["seed", "-f", &latest, "--dry-run", "--offline"]).succeeds().says(&format!("present {}", paths[1]));
    site.run(&["seed", "-f", &latest, "--dry-run"]).succeeds().says(&format!("would fetch {}", paths[4]));
    site.run(&["seed", "-f", &following(&site, "versions: v1.16")]).fails(1).says("no release of v1.16");
}

#[test]
fn a_server_follows_a_release_and_retires_the_last_once_the_next_is_whole() {
    let (site, gate, [old, new]) = (Site::new(), Gate::new(), ["v1.13.5", "v1.13.6"].map(kernel_of));
    site.factory.on("/versions", Answer::json(&json!(["v1.13.5"])));
    offer(&site, &[&old]);
    site.factory.on(&new, Answer::ok(kernel(1)).held_at(KIB, &gate));
    let cache = site.serve(&["--config", &following(&site, "versions: v1.13"), "--tag-ttl", "1s"]);
    cache.await_ready();
    site.factory.on("/versions", Answer::json(&json!(["v1.13.5", "v1.13.6"])));
    gate.await_arrivals(1);
    cache.get("/readyz").assert_status(200);
    site.run(&["prune"]).succeeds().says("freed 0 B");
    gate.open();
    eventually("the retirement", || site.entries()[&old]["retired"] == true);
    site.run(&["prune"]).succeeds().says(&format!("removed {old} (1.0 MiB)"));
    site.assert_stores(&["/versions", &new]);
}

#[test]
fn a_retired_seed_gives_way_to_a_current_one_but_not_to_a_client_and_other_pins_stay() {
    let (site, paths) = (Site::new(), [1, 2, 3, 4].map(numbered));
    offer(&site, &paths.each_ref().map(String::as_str));
    site.run(&["seed", &paths[0]]).succeeds();
    let serve = |seeds: &[&str]| {
        let cache = site.serve(&["--max-size", "2500KiB", "--seed", &seeds.join(",")]);
        cache.await_ready();
        cache
    };
    serve(&[&paths[0], &paths[1]]).stop();
    let cache = serve(&[]);
    eventually("the retirement", || site.entries()[&paths[1]]["retired"] == true);
    assert_eq!(cache.get(&paths[3]).assert_status(200).outcome(), "BYPASS");
    cache.stop();
    serve(&[&paths[2]]).stop();
    site.assert_stores(&[&paths[0], &paths[2]]);
    assert!(site.entries().values().all(|entry| entry["retired"] == false && entry["used"].is_string()));
}

#[test]
fn commands_choose_by_version_schematic_or_list() {
    let site = Site::new();
    let other = format!("/image/c{}/v1.13.1/kernel-amd64", &VANILLA_ID[1..]);
    let [first, tenth, next] = ["v1.13.1", "v1.13.10", "v1.14.0"].map(kernel_of);
    offer(&site, &[&first, &tenth, &next, &other]);
    site.run(&["seed", &first, &tenth, &next, &other]).succeeds();
    let listed = |flags: &[&str]| site.run(&[&["list", "--json"], flags].concat()).json().as_array().unwrap().len();
    assert_eq!([listed(&["--talos", "1.13"]), listed(&["--talos", "v1.13.1", "--schematic", "CE4"])], [3, 1]);
    site.run(&["remove", "--schematic", "c"]).fails(2).says("ambiguous");
    site.run(&["remove", "--talos", "v1.2"]).fails(1).says("nothing stored matches");
    site.run(&["remove", "--talos", "v1.13", "--dry-run"]).succeeds().says(&format!("would remove {tenth}"));
    site.run(&["unpin", "-f", &site.write("list", &next)]).succeeds();
    site.run(&["remove", "--talos", "v1.13.1"]).succeeds();
    site.assert_stores(&[&tenth, &next]);
    assert_eq!((site.is_pinned(&tenth), site.is_pinned(&next)), (true, false));
}

#[test]
fn prune_keeps_what_the_lists_need_and_removes_nothing_on_a_doubt() {
    let (site, (_registry, image, mirror)) = (Site::new(), registry());
    site.seed(KERNEL, &kernel(1));
    site.run(&["seed", APP, "--registry", &mirror]).succeeds();
    let by_digest = site.write("good", format!("ghcr.io/acme/app@{}\n", image.digest));
    site.write("unknown.yaml", GUEST_AGENT);
    let unknown = "seed: [{schematic: unknown.yaml, versions: v1.13.6, assets: kernel-amd64}]";
    for (list, status) in [("", 2), ("# only a comment\n", 2), ("not a ref\n", 2), (unknown, 1)] {
        site.run(&["prune", "-f", &by_digest, "-f", &site.write("list", list)]).fails(status);
    }
    site.run(&["prune", "-f", &by_digest, "--dry-run"]).succeeds().says("would free 1.0 MiB");
    site.assert_stores(&[KERNEL, APP_TAG]);
    site.run(&["prune", "-f", &by_digest]).succeeds();
    site.assert_stores(&[&format!("/v2/ghcr.io/acme/app/manifests/{}", image.digest)]);
    image.pull(&site.serve(&["--offline"]), "ghcr.io/acme/app", &image.digest);
}

#[test]
fn offline_only_pinned_images_are_served_without_their_registry() {
    let (site, (_registry, image, mirror)) = (Site::new(), registry());
    site.run(&["seed", APP, "--registry", &mirror]).succeeds();
    let cache = site.serve(&["--offline"]);
    image.pull(&cache, "ghcr.io/acme/app", "v1");
    assert_eq!(cache.get("/v2/acme/app/tags/list?ns=ghcr.io").json()["tags"], json!(["v1"]));
    site.run(&["unpin", APP]).succeeds();
    cache.get(&image.layer("ghcr.io/acme/app").0).assert_oci_error(404);
}

#[test]
fn the_misses_include_every_registry_unknown_schematics_and_seeds() {
    let site = Site::new();
    let cache = site.serve(&["--offline", "--registry", "ghcr.io=http://127.0.0.1:1", "--seed", KERNEL]);
    cache.get("/v2/pause/manifests/3.10?ns=registry.k8s.io").assert_oci_error(404);
    cache.post("/schematics", format!("{GUEST_AGENT}# \r{}\n", "#")).assert_status(404);
    eventually("the seed's miss", || site.run(&["list", "--missed"]).text().contains(KERNEL));
    cache.stop();
    let missed = site.run(&["list", "--missed"]);
    missed.says("registry.k8s.io/pause").says("#             - siderolabs/qemu-guest-agent");
    let wanted = site.run(&["seed", "--dry-run", "--offline", "-f", &site.write("wanted", &missed.stdout)]);
    wanted.fails(1).says("2 missing");

    site.run(&["add", &site.write("schematic", GUEST_AGENT), "--as", &format!("/schematics/{SCHEMATIC}")]).succeeds();
    site.run(&["add", &site.write("kernel", starting_with(b"MZ", 1, KIB)), "--as", KERNEL]).succeeds();
    assert_eq!(site.run(&["list", "--missed"]).text(), "/v2/registry.k8s.io/pause/manifests/3.10\n");
}

#[test]
fn a_file_for_plan_is_not_taken_for_a_list() {
    let site = Site::new();
    for (content, flag) in [
        ("version: v1alpha1\nmachine:\n  token: a-secret\n---\nkind: HostnameConfig\n", "--machine-config"),
        ("clusterName: site\nnodes: []\n", "--talconfig"),
        ("x-auth: &auth\n  password: a-secret\nclusterName: site\n", "--talconfig"),
        ("%YAML 1.2\n---\nmachine:\n  token: a-secret\n", "--machine-config"),
        ("apiVersion: v1alpha1\nkind: RegistryAuthConfig\npassword: a-secret\n", "--machine-config"),
        (r#"{"customization": {"extraKernelArgs": ["a-secret"]}}"#, "--schematic"),
        (GUEST_AGENT, "--schematic"),
    ] {
        let refused = site.run(&["seed", "-f", &site.write("file.yaml", content)]);
        assert!(!refused.fails(2).says(&format!("plan {flag}")).stderr.contains("a-secret"));
    }
}

#[test]
fn a_release_that_cannot_fit_does_not_retire_the_last() {
    let (site, [old, new]) = (Site::new(), ["v1.13.5", "v1.13.6"].map(kernel_of));
    site.factory.on("/versions", Answer::json(&json!(["v1.13.5"])));
    offer(&site, &[&old]);
    site.factory.offer(&new, starting_with(b"MZ", 1, 3 * MIB));
    let cache =
        site.serve(&["--config", &following(&site, "versions: v1.13"), "--tag-ttl", "1s", "--max-size", "2MiB"]);
    cache.await_ready();
    site.factory.on("/versions", Answer::json(&json!(["v1.13.5", "v1.13.6"])));
    eventually("the failure", || cache.process.stderr().contains("cannot seed"));
    eventually("the old release to be current", || site.entries()[&old]["retired"] == false);
}

#[test]
fn prune_keeps_the_whole_release_beside_a_newer_one_that_lacks_its_layers() {
    let (site, tags) =
        (Site::new(), ["v1.13.6", "v1.13.7"].map(|version| format!("/v2/{INSTALLER}/manifests/{version}")));
    site.factory.publish(INSTALLER, "v1.13.6", &Image::with_layers_of(1, KIB));
    site.factory.publish(INSTALLER, "v1.13.7", &Image::with_layers_of(2, KIB));
    site.run(&["seed", &tags[0]]).succeeds();
    site.serve(&[]).get(&tags[1]).assert_status(200);
    site.run(&["pin", &tags[1]]).succeeds();
    // An empty document at the end is none.
    let list = format!("seed: [{{schematic: {SCHEMATIC}, versions: v1.13, installers: installer}}]\n---\n# more\n");
    site.run(&["prune", "-f", &site.write("site.yaml", list)]).succeeds();
    site.assert_stores(&[&tags[0], &tags[1]]);
}

#[test]
fn a_list_that_names_a_stored_plain_disk_means_that_file() {
    let (site, raw) = (Site::new(), format!("/image/{SCHEMATIC}/v1.13.6/metal-amd64.raw"));
    site.run(&["add", &site.write("disk", kernel(1)), "--as", &raw]).succeeds();
    let list = site.write("list", &raw);
    site.run(&["prune", "-f", &list]).succeeds();
    site.run(&["seed", "-f", &list, "--dry-run", "--offline"]).succeeds().says(&format!("present {raw}\n"));
}

#[test]
fn platforms_only_ever_widen() {
    let (site, (_registry, image, mirror)) = (Site::new(), registry());
    let seed = |flags: &[&str]| site.run(&[&["seed", "--registry", &mirror], flags].concat());
    let amd64 = site.write("amd64.yaml", format!("platform: [linux/amd64]\nseed: [{APP}]\n"));
    seed(&["-f", &amd64, "-f", &site.write("plain", APP)]).succeeds();
    seed(&[APP, "--dry-run"]).succeeds().says("would fetch");
    site.run(&["export", "-o", "-", "--platform", "linux/s390x"]).fails(1).says("no linux/s390x");
    seed(&["-f", &amd64, "-f", &site.write("all.yaml", format!("platform: []\nseed: [{APP}]\n"))])
        .succeeds()
        .says("seeded");
    seed(&["-f", &amd64]).succeeds();
    std::fs::remove_file(site.blob(image.layer("").1)).unwrap();
    seed(&[APP, "--dry-run", "--offline"]).fails(1);
}

#[test]
fn an_image_that_has_lost_its_one_platform_is_not_complete() {
    let (site, (_registry, image, mirror)) = (Site::new(), registry());
    site.run(&["seed", APP, "--registry", &mirror, "--platform", "linux/amd64"]).succeeds();
    assert_eq!(site.entries()[APP_TAG]["complete"], true);
    image.manifests.values().for_each(|manifest| drop(std::fs::remove_file(site.blob(manifest))));
    assert_eq!(site.entries()[APP_TAG]["complete"], false);
}
