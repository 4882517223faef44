//! What is exported, imported or added is whole, and is what was asked for.

use std::path::Path;

use serde_json::json;

use crate::support::bundle::{bundle_of, export, image_archive, packed, without_blobs};
use crate::support::content::{digest, kernel};
use crate::support::mirror::{manifest, small_image};
use crate::support::{Answer, INSTALLER, Image, KIB, MIB, Site, eventually, numbered};

const APP: &str = "ghcr.io/acme/app:v1";

fn tag() -> String {
    manifest(INSTALLER, "v1.13.6")
}

fn seeded_with(image: &Image) -> Site {
    let site = Site::new();
    site.factory.publish(INSTALLER, "v1.13.6", image);
    site.run(&["seed", &tag()]).succeeds();
    site
}

/// A site whose seed of the image got its manifests and no layer.
fn after_a_failed_seed(image: &Image) -> Site {
    let site = Site::new();
    site.factory.publish(INSTALLER, "v1.13.6", image);
    for digest in image.blobs.keys() {
        site.factory.on(&format!("/v2/{INSTALLER}/blobs/{digest}"), Answer::status(404));
    }
    site.run(&["seed", &tag()]).fails(1);
    site
}

#[test]
fn a_named_image_that_lacks_its_layers_is_not_exported() {
    let site = after_a_failed_seed(&small_image(1));
    let file = site.path("site.tar");
    site.run(&["export", "-o", &file, &tag()]).fails(1).says(&tag());
    assert!(!Path::new(&file).exists());
}

#[test]
fn an_export_of_everything_leaves_a_broken_image_out_and_names_it() {
    let site = after_a_failed_seed(&small_image(1));
    site.seed(&numbered(1), &kernel(1));
    let file = site.path("site.tar");
    site.run(&["export", "-o", &file]).succeeds().says(&tag());
    let far = Site::new();
    far.run(&["import", &file]).succeeds();
    far.assert_stores(&[&numbered(1)]);
}

#[test]
fn an_import_never_moves_a_tag_from_a_whole_image_to_a_broken_one() {
    let good = small_image(1);
    let broken = small_image(2);
    let source = seeded_with(&broken);
    source.seed(&numbered(1), &kernel(1));
    let own_layers = broken.parts.values().map(|[.., own]| &broken.blobs[own][..]).collect::<Vec<_>>();
    let bundle = source.write("broken.tar", packed(&without_blobs(&export(&source, &[]), &own_layers), None));

    let site = seeded_with(&good);
    site.run(&["import", &bundle, "--dry-run"]).fails(1).says("--partial");
    site.run(&["import", &bundle]).fails(1).says(&tag());
    site.assert_stores(&[&tag()]);
    site.run(&["import", &bundle, "--partial"]).says(&tag());
    assert!(site.is_pinned(&tag()) && site.is_pinned(&numbered(1)));
    good.pull(&site.serve(&["--offline"]), INSTALLER, "v1.13.6");
}

#[test]
fn an_import_keeps_what_it_also_carries_from_eviction() {
    let bundle = bundle_of(&[(&numbered(1), &kernel(1)), (&numbered(2), &kernel(2))]);
    let start = &kernel(1)[..64];
    let first = if bundle.windows(64).position(|at| at == start) < Some(MIB) { 1 } else { 2 };
    let site = Site::new();
    let cache = site.serve(&["--max-size", "4352KiB"]);
    for n in [first, 3, 4] {
        site.warm(&cache, &numbered(n), &kernel(n as u64));
    }
    let mut import = site.program(&["import", "-"]).spawn();
    import.feed(&bundle[..3 * MIB / 2]);
    eventually("the second blob to be staged", || !site.files("staging").is_empty());
    for n in [5, 6] {
        site.warm(&cache, &numbered(n), &kernel(n as u64));
    }
    import.feed(&bundle[3 * MIB / 2..]);
    import.close_input();
    import.wait().succeeds();
    assert!(site.is_pinned(&numbered(1)) && site.is_pinned(&numbered(2)));
}

#[test]
fn a_dry_run_fails_for_lack_of_room_and_changes_nothing() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, &numbered(1), &kernel(1));
    cache.stop();
    let before = site.entries();
    let bundle = site.write("site.tar", bundle_of(&[(&numbered(1), &kernel(1)), (&numbered(2), &kernel(2))]));
    site.run(&["import", &bundle, "--dry-run", "--max-size", "1536KiB"]).fails(1).says("--max-size");
    site.run(&["import", &bundle, "--dry-run"]).succeeds();
    site.run(&["seed", &numbered(1), "--dry-run", "--offline"]).says(&numbered(1));
    assert_eq!(site.entries(), before);
}

#[test]
fn a_split_delta_does_not_overwrite_its_base() {
    let site = Site::new();
    site.seed(&numbered(1), &kernel(1));
    let file = site.path("site.tar");
    site.run(&["export", "-o", &file, "--split", "512KiB"]).succeeds();
    for since in [file.clone(), format!("{file}.000")] {
        site.run(&["export", "-o", &file, "--since", &since, "--split", "512KiB"]).is_refused().says("--since");
        site.run(&["export", "-o", &file, "--since", &since]).is_refused().says("--since");
    }
    Site::new().run(&["import", &file]).succeeds();
}

#[test]
fn one_name_is_one_bundle_whether_it_is_split_or_not() {
    let site = Site::new();
    let file = site.path("site.tar");
    let months: [&[&str]; 3] = [&[], &["--split", "512KiB"], &[]];
    for (month, flags) in months.into_iter().enumerate() {
        site.seed(&numbered(month), &kernel(month as u64));
        site.run(&[&["export", "-o", &file, &numbered(month)], flags].concat()).succeeds();
        assert_ne!(Path::new(&file).exists(), Path::new(&format!("{file}.000")).exists());
        let far = Site::new();
        far.run(&["import", &file]).succeeds();
        far.assert_stores(&[&numbered(month)]);
    }
}

#[test]
fn add_does_not_take_another_repositorys_image_for_its_tag() {
    let database = small_image(1);
    let app = small_image(2);
    let site = Site::new();
    let archive = image_archive(&[("ghcr.io/acme/database:v1", &database), ("ghcr.io/acme/app:v2", &app)]);
    let file = site.write("images.tar", packed(&archive, None));
    site.run(&["add", &file, "--as", APP]).fails(1).says("ghcr.io/acme/database:v1");
    site.assert_stores(&[]);

    let file = site.write("tags.tar", packed(&image_archive(&[("v2", &database), ("v1", &app)]), None));
    site.run(&["add", &file, "--as", APP]).succeeds();
    app.pull(&site.serve(&["--offline"]), "ghcr.io/acme/app", "v1");
}

#[test]
fn a_platform_whose_blobs_an_archive_lacks_is_a_platform_that_it_lacks() {
    let image = Image::with_layers_of(1, KIB);
    let [_, configuration, _, layer] = &image.parts["arm64"];
    let mut archive = image_archive(&[(APP, &image)]);
    archive.retain(|(_, bytes)| ![configuration, layer].contains(&&digest(bytes)));
    let site = Site::new();
    site.run(&["add", &site.write("app.tar", packed(&archive, None)), "--as", APP]).succeeds();
    let entry = &site.entries()[&manifest("ghcr.io/acme/app", "v1")];
    assert_eq!([&entry["platforms"], &entry["complete"]], [&json!(["linux/amd64"]), &json!(true)]);
}
