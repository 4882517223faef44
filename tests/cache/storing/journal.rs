//! Damage to `names.log` and its copy.

use std::fs;

use fastrand::Rng;

use crate::support::content::kernel;
use crate::support::{INSTALLER, Image, KERNEL, KIB, Site, numbered};

/// An installer, an asset that is no longer pinned, and one that was removed. Also returns a bundle of the installer.
fn stocked(image: &Image) -> (Site, String) {
    let (site, tag) = (Site::new(), format!("/v2/{INSTALLER}/manifests/v1.13.6"));
    site.factory.publish(INSTALLER, "v1.13.6", image);
    site.run(&["seed", &tag]).succeeds();
    site.seed(KERNEL, &kernel(1));
    site.seed(&numbered(2), &kernel(2));
    site.run(&["unpin", KERNEL]).succeeds();
    site.run(&["remove", &numbered(2)]).succeeds();
    let bundle = site.path("bundle.tar");
    site.run(&["export", "-o", &bundle, &tag]).succeeds();
    (site, bundle)
}

#[test]
fn damage_to_either_journal_loses_no_name_pin_or_blob() {
    let image = Image::with_layers_of(1, KIB);
    let (site, _) = stocked(&image);
    let (entries, blobs) = (site.entries(), site.files("blobs"));
    for seed in 0..60 {
        let name = if seed % 4 == 0 { "names.copy" } else { "names.log" };
        site.damage_journal(name, &mut Rng::with_seed(seed));
        let verified = site.run(&["verify"]);
        assert!(name == "names.copy" || verified.succeeds().stderr.contains(name), "seed {seed}: {verified}");
        assert_eq!((&site.entries(), &site.files("blobs")), (&entries, &blobs), "seed {seed}");
    }
    image.pull(&site.serve(&["--offline"]), INSTALLER, "v1.13.6");
}

#[test]
fn journals_deleted_under_a_running_server_are_written_again() {
    let (site, _) = stocked(&Image::with_layers_of(1, KIB));
    let (entries, cache) = (site.entries(), site.serve(&["--offline"]));
    for name in ["data/names.log", "data/names.copy"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    cache.stop();
    assert_eq!(site.entries(), entries);
}

#[test]
fn when_both_journals_are_cut_no_blob_is_deleted_and_the_loss_is_told_until_it_is_mended() {
    let image = Image::with_layers_of(1, KIB);
    let (site, bundle) = stocked(&image);
    let blobs = site.files("blobs");
    for name in ["data/names.log", "data/names.copy"] {
        let journal = fs::read_to_string(site.path(name)).unwrap();
        site.write(name, journal.split_inclusive('\n').next().unwrap());
    }
    let cache = site.serve(&["--offline"]);
    assert!(cache.metric("damaged_total", &[]) > 0);
    assert!(cache.process.stderr().contains("Import or seed again"));
    cache.stop();
    for _ in 0..2 {
        site.run(&["verify"]).fails(1).says("import or seed again").says("nameless");
    }
    assert_eq!(site.files("blobs"), blobs);

    site.run(&["import", &bundle]).succeeds();
    site.run(&["verify"]).succeeds();
    image.pull(&site.serve(&["--offline"]), INSTALLER, "v1.13.6");
}
