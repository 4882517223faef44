//! `seed`, `serve --seed`, and the list of offline misses.

use serde_json::json;

use crate::support::content::{disk, disk_xz, kernel, rotten_xz, starting_with};
use crate::support::{
    Answer, DISK, GUEST_AGENT, Gate, INDEX_TYPE, INSTALLER, Image, KERNEL, KIB, MIB, Origin, SCHEMATIC, Site, asset,
    eventually, numbered, pxe_script,
};

#[test]
fn the_matrix_brings_everything_that_its_items_need_offline() {
    Site::with_and_without_a_server(|site| {
        let (registry, pxe_host) = (Origin::new(), Origin::new());
        let [installer, referrer, bundled, signed, kubelet] =
            [1, 2, 3, 4, 5].map(|seed| Image::with_layers_of(seed, KIB));
        let (initramfs, tag) = (starting_with(b"070701", 1, KIB), installer.digest.replace(':', "-"));
        let referrers = format!("/v2/{INSTALLER}/referrers/{}", installer.digest);
        let factory = &site.factory;
        factory.accept_schematic(GUEST_AGENT);
        factory.offer_lists();
        factory.offer(DISK, disk_xz(1));
        factory.offer(KERNEL, kernel(1));
        factory.offer(&asset("initramfs-amd64.xz"), &initramfs);
        let script = factory.offer_pxe(&pxe_host.url);
        factory.publish(INSTALLER, "v1.13.6", &installer);
        factory.on(&referrers, Answer::ok(referrer.as_referrer()).typed(INDEX_TYPE));
        factory.publish(INSTALLER, &referrer.digest, &referrer);
        factory.publish(INSTALLER, &tag, &bundled);
        factory.publish(INSTALLER, &format!("{tag}.sig"), &signed);
        registry.publish("siderolabs/kubelet", "v1.35.6", &kubelet);

        site.write("lists/workers.yaml", GUEST_AGENT);
        let matrix = "seed:\n  - schematic: workers.yaml\n    versions: [1.13.6]\n    assets: [openstack-amd64.raw.xz]\n    \
                      installers: [installer]\n    pxe: [metal-amd64]\n  - registry.invalid/siderolabs/kubelet:v1.35.6\n";
        let list = site.write("lists/seed.yaml", matrix.replace('\n', "\r\n"));
        let mirrored = format!("registry.invalid={}", registry.url);
        site.run(&["seed", "-f", &list, "--registry", &mirrored]).succeeds();
        pxe_host.assert_never_dialled();

        let (edge, bundle) = (Site::new(), site.run(&["export", "-o", "-"]));
        edge.program(&["import", "-"]).input(&bundle.succeeds().stdout).run().succeeds();
        assert_eq!(edge.entries().into_keys().collect::<Vec<_>>(), site.entries().into_keys().collect::<Vec<_>>());
        edge.run(&["seed", "-f", &list, "--registry", &mirrored, "--offline", "--dry-run"]).succeeds();
        let cache = edge.serve(&["--offline", "--registry", &mirrored]);
        cache.get(&asset("openstack-amd64.raw")).assert_whole(disk(1));
        cache.get(&script).assert_whole(pxe_script(&cache.url()));
        cache.get(KERNEL).assert_whole(kernel(1));
        cache.get(&asset("initramfs-amd64.xz")).assert_whole(&initramfs);
        installer.pull(&cache, INSTALLER, "v1.13.6");
        cache.get(&referrers).assert_whole(referrer.as_referrer());
        referrer.pull(&cache, INSTALLER, &referrer.digest);
        bundled.pull(&cache, INSTALLER, &tag);
        signed.pull(&cache, INSTALLER, &format!("{tag}.sig"));
        kubelet.pull(&cache, "registry.invalid/siderolabs/kubelet", "v1.35.6");
        assert_eq!(cache.post("/schematics", GUEST_AGENT).assert_status(201).json()["id"], SCHEMATIC);
        assert_eq!(cache.get("/version/v1.13.6/overlays/official").json(), json!([{"name": "overlays"}]));
        edge.factory.assert_never_dialled();
    });
}

#[test]
fn a_list_is_read_as_people_save_it_and_its_hosts_choose_nothing() {
    let stranger = Origin::new();
    let loose = format!("{}/1.12.1/kernel-x86_64", SCHEMATIC.to_uppercase());
    let text = format!("# workers\r\n\r\n  {}\t# pasted\r\n{loose}\r\n{KERNEL}", stranger.at(KERNEL));
    let utf16 =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    for saved in
        [text.clone().into(), format!("\u{feff}{text}").into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        let site = Site::offering(KERNEL, &kernel(1)[..KIB]);
        site.factory.offer(&numbered(1), &kernel(2)[..KIB]);
        site.run(&["seed", "-f", &site.write("list.txt", saved)]).succeeds();
        site.assert_stores(&[KERNEL, &numbered(1)]);
        assert_eq!(site.factory.fetches(KERNEL), 1);
    }
    stranger.assert_never_dialled();
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    let site = Site::new();
    let list = site.write("list.txt", "# workers\n\n/image/abc/v1/x\n");
    site.run(&["seed", "-f", &list]).is_refused().says("line 3");
    let matrix = site.write("seed.yaml", format!("seed:\n  - schematic: {SCHEMATIC}\n    verions: [v1.13.6]\n"));
    site.run(&["seed", "-f", &matrix]).is_refused().says("line 3").says("verions");
    site.factory.assert_never_dialled();
}

#[test]
fn seeding_goes_on_past_failures_and_skips_what_it_has() {
    Site::with_and_without_a_server(|site| {
        site.factory.offer(KERNEL, kernel(1));
        site.factory.offer(DISK, rotten_xz(1));
        let outcome = site.run(&["seed", &numbered(9), DISK, KERNEL]);
        assert!(!outcome.fails(1).says(&numbered(9)).says(DISK).stderr.contains('\u{1b}'), "bars off a terminal");
        site.assert_stores(&[KERNEL]);
        site.run(&["unpin", KERNEL]).succeeds();
        site.run(&["seed", KERNEL]).succeeds();
        assert_eq!((site.factory.fetches(KERNEL), site.is_pinned(KERNEL)), (1, true));
    });
}

#[test]
fn seeds_are_fetched_in_parallel() {
    let (site, gate) = (Site::new(), Gate::new());
    for patch in [1, 2] {
        site.factory.on(&numbered(patch), Answer::ok(kernel(1)).after(&gate));
    }
    let mut seeding = site.program(&["seed", &numbered(1), &numbered(2)]).spawn();
    gate.await_arrivals(2);
    gate.open();
    seeding.wait().succeeds();
}

#[test]
fn a_dry_run_fetches_nothing_and_offline_names_what_is_missing() {
    let (site, image, tag) =
        (Site::offering(KERNEL, kernel(1)), Image::new(1), format!("factory.talos.dev/{INSTALLER}:v1.13.6"));
    site.run(&["seed", "--dry-run", KERNEL]).succeeds().says(KERNEL);
    site.run(&["seed", "--dry-run", "--offline", KERNEL]).fails(1).says(KERNEL);
    site.assert_holds_nothing();
    assert_eq!(site.factory.fetches(KERNEL), 0);

    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.serve(&[]).get(&format!("/v2/{INSTALLER}/manifests/v1.13.6")).assert_whole(&image.index);
    site.run(&["seed", "--dry-run", "--offline", &tag]).fails(1).says("installer");
    site.run(&["seed", &tag]).succeeds();
    site.run(&["seed", "--dry-run", "--offline", &tag]).succeeds();
}

#[test]
fn an_image_with_a_layer_missing_upstream_is_not_seeded() {
    let (site, image) = (Site::new(), Image::new(1));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.factory.on(&image.layer(INSTALLER).0, Answer::status(404));
    site.run(&["seed", &format!("factory.talos.dev/{INSTALLER}@{}", image.digest)]).fails(1).says(&image.digest);
}

#[test]
fn a_pin_that_cannot_fit_fails_before_the_download() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    site.factory.on(&numbered(2), Answer::ok(kernel(2)).held_at(KIB, &Gate::new()));
    site.run(&["seed", &numbered(2), "--max-size", "1536KiB"]).fails(1).says("1.5 MiB").says("max-size");
    site.assert_stores(&[KERNEL]);
}

#[test]
fn an_offline_server_fetches_no_seed() {
    let site = Site::offering(KERNEL, kernel(1));
    let _cache = site.serve(&["--offline"]);
    site.run(&["seed", KERNEL]).fails(1).says("offline");
    site.factory.assert_never_dialled();
}

#[test]
fn ready_means_that_every_seed_is_stored() {
    let (site, gate) = (Site::new(), Gate::new());
    site.factory.script(KERNEL, [Answer::status(404), Answer::ok(kernel(1)).held_at(MIB / 2, &gate)]);
    let config = site.write("config.yaml", format!("seed:\n  - {KERNEL}\n"));
    let cache = site.serve(&["--config", &config]);
    gate.await_arrivals(1);
    cache.get("/healthz").assert_status(200);
    assert!(cache.get("/readyz").assert_status(503).text().contains(KERNEL));
    assert_eq!(cache.metric("ready", &[]), 0);
    gate.open();
    cache.await_ready();
    assert!(site.is_pinned(KERNEL));
    assert_eq!(cache.metric("ready", &[]), 1);
    cache.stop();

    site.factory.go_down();
    site.serve(&["--seed", KERNEL]).await_ready();
}

#[test]
fn an_offline_server_becomes_ready_when_its_seed_is_added() {
    let site = Site::new();
    let cache = site.serve(&["--offline", "--seed", KERNEL]);
    cache.get("/readyz").assert_status(503);
    site.run(&["add", &site.write("kernel", kernel(1)), "--as", KERNEL]).succeeds();
    cache.await_ready();
}

#[test]
fn offline_misses_become_the_next_seed_list() {
    let (edge, connected, image) = (Site::new(), Site::offering(DISK, disk_xz(1)), Image::new(1));
    let tag = format!("/v2/{INSTALLER}/manifests/v1.13.6");
    connected.factory.publish(INSTALLER, "v1.13.6", &image);
    let cache = edge.serve(&["--offline"]);
    for path in [DISK, &format!("/zstd{DISK}"), &tag, KERNEL] {
        cache.get(path).assert_status(404);
    }
    cache.get("/favicon.ico").assert_status(404);
    edge.run(&["add", &edge.write("kernel", kernel(1)), "--as", KERNEL]).succeeds();
    let missed = || edge.run(&["list", "--missed"]).succeeds().text();
    eventually("the misses", || missed().lines().filter(|line| !line.starts_with('#')).count() == 2);
    cache.stop();

    connected.run(&["seed", "-f", &connected.write("missed.txt", missed())]).succeeds();
    connected.assert_stores(&[DISK, &tag]);
}

#[test]
fn a_pasted_view_seeds_its_source() {
    for view in [asset("openstack-amd64.raw"), format!("/zstd{DISK}"), format!("{DISK}.sha256")] {
        let site = Site::offering(DISK, disk_xz(1));
        site.run(&["seed", &view]).succeeds();
        site.assert_stores(&[DISK]);
    }
}

#[test]
fn a_disk_is_decoded_even_when_its_view_cannot_fit() {
    let site = Site::offering(DISK, rotten_xz(1));
    site.run(&["seed", DISK, "--max-size", "400KiB"]).fails(1).says(DISK);
    site.assert_stores(&[]);
}

#[test]
fn a_server_whose_seed_lost_a_layer_fetches_it_before_it_is_ready() {
    let (site, image, tag) = (Site::new(), Image::new(1), format!("/v2/{INSTALLER}/manifests/v1.13.6"));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.run(&["seed", &tag]).succeeds();
    let ((path, layer), gate) = (image.layer(INSTALLER), Gate::new());
    site.shorten(layer);
    site.factory.on(&path, Answer::ok(layer).after(&gate));
    let cache = site.serve(&["--seed", &tag]);
    gate.await_arrivals(1);
    cache.get("/readyz").assert_status(503);
    gate.open();
    cache.await_ready();
    site.factory.go_down();
    image.pull(&cache, INSTALLER, "v1.13.6");
}

#[test]
fn a_ref_with_tag_and_digest_is_served_by_its_tag_at_the_site() {
    let (source, site) = (Site::new(), Site::new());
    let (wanted, newer) = (Image::with_layers_of(1, KIB), Image::with_layers_of(2, KIB));
    source.factory.publish(INSTALLER, "v1.13.6", &wanted);
    source.factory.publish(INSTALLER, "v1.13.6", &newer);
    let tagged = format!("factory.talos.dev/{INSTALLER}:v1.13.6");
    let [reference, other] = [&wanted, &newer].map(|image| format!("{tagged}@{}", image.digest));

    source.run(&["seed", &reference.replace(":v1.13.6", "")]).succeeds();
    source.run(&["seed", "--dry-run", "--offline", &reference]).fails(1).says("manifests/v1.13.6");
    source.run(&["seed", &reference, &other]).fails(1).says("more than one digest");
    source.run(&["seed", &tagged, &reference]).succeeds();

    site.program(&["import", "-"]).input(&source.run(&["export", "-o", "-", &reference]).stdout).run().succeeds();
    wanted.pull(&site.serve(&["--offline"]), INSTALLER, "v1.13.6");
    site.run(&["remove", &reference]).succeeds();
    site.assert_holds_nothing();
}
