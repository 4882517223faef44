//! `export` and `import`.

use std::fs;

use serde_json::Value;
use tar::EntryType;

use crate::support::bundle::{blob_name, bundle_of, export, members, packed};
use crate::support::content::{assert_same, digest, disk_xz, flipped, kernel, large, rotten_xz, sha256};
use crate::support::{DISK, INSTALLER, Image, KERNEL, KIB, MIB, Site, eventually, numbered};

#[test]
fn the_same_content_gives_the_same_oci_layout() {
    let (disk, kernel) = (disk_xz(1), kernel(1));
    let bundle = bundle_of(&[(DISK, &disk), (KERNEL, &kernel)]);
    Site::with_and_without_a_server(|site| {
        site.seed(KERNEL, &kernel);
        site.seed(DISK, &disk);
        site.run(&["unpin", DISK]).succeeds();
        site.program(&["export", "-o", "out.tar"]).within(site.path("")).run().succeeds().says(&sha256(&bundle));
        assert_same(&fs::read(site.path("out.tar")).unwrap(), &bundle);
    });

    let members = members(&bundle);
    let member = |name: &str| &members.iter().find(|(found, _)| found == name).unwrap().1;
    let json = |name: &str| serde_json::from_slice::<Value>(member(name)).unwrap();
    assert_eq!(json("oci-layout")["imageLayoutVersion"], "1.0.0");
    let manifests = json("index.json")["manifests"].as_array().unwrap().clone();
    let layer_of =
        |manifest: &Value| json(&format!("blobs/{}", manifest["digest"].as_str().unwrap().replace(':', "/")));
    assert!(manifests.iter().any(|manifest| layer_of(manifest)["layers"][0]["digest"] == digest(&disk)));
    assert!(members.iter().all(|(name, bytes)| !name.starts_with("blobs/") || *name == blob_name(bytes)));
    assert!(bundle.len() < disk.len() + kernel.len() + 32 * KIB, "it holds a view");
}

#[test]
fn an_export_of_some_names_holds_only_what_they_need() {
    let (site, edge, image) = (Site::new(), Site::new(), Image::new(1));
    let tag = format!("/v2/{INSTALLER}/manifests/v1.13.6");
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.seed(KERNEL, &kernel(1));
    site.run(&["seed", &tag]).succeeds();
    edge.program(&["import", "-"]).input(&export(&site, &[&tag])).run().succeeds();
    edge.assert_stores(&[&tag]);
    assert!(edge.is_pinned(&tag));
    image.pull(&edge.serve(&["--offline"]), INSTALLER, "v1.13.6");
    site.run(&["export", "-o", &site.path("out.tar"), &numbered(1)]).fails(1).says(&numbered(1));
    assert!(!fs::exists(site.path("out.tar")).unwrap());
}

#[test]
fn a_damaged_blob_is_not_exported() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    site.flip_a_bit_of(&kernel(1));
    let earlier = site.write("out.tar", "an earlier bundle");
    site.run(&["export", "-o", &earlier]).fails(1);
    assert_eq!(fs::read(earlier).unwrap(), b"an earlier bundle");
}

#[test]
fn a_delta_imports_only_on_top_of_its_base() {
    let site = Site::new();
    site.seed(&numbered(1), &kernel(1));
    let base = site.write("base.tar", export(&site, &[]));
    site.seed(&numbered(2), &kernel(2));
    let delta = site.write("delta.tar", export(&site, &["--since", &base]));
    site.seed(&numbered(3), &kernel(3));
    let next = export(&site, &["--since", &delta]);
    assert!(next.len() < MIB + 32 * KIB, "a delta names the blobs that it leaves out too");

    Site::with_and_without_a_server(|edge| {
        edge.run(&["import", &delta]).fails(1).says(&numbered(1));
        edge.assert_holds_nothing();
        for bundle in [&base, &delta, &edge.write("next.tar", &next), &base] {
            edge.run(&["import", bundle]).succeeds();
        }
        edge.assert_stores(&[&numbered(1), &numbered(2), &numbered(3)]);
        edge.run(&["verify"]).succeeds();
    });
}

#[test]
fn a_bad_archive_changes_nothing() {
    let body = kernel(1);
    let good = bundle_of(&[(KERNEL, &body), (DISK, &disk_xz(1))]);
    let files = members(&good);
    let without = |name: &str| packed(&files.iter().filter(|(found, _)| found != name).cloned().collect(), None);
    let with_index = |index: &str| {
        let swap =
            |(name, bytes): (String, Vec<u8>)| (name.clone(), if name == "index.json" { index.into() } else { bytes });
        packed(&files.iter().cloned().map(swap).collect(), None)
    };
    let inside_the_kernel = good.windows(64).position(|window| window == &body[..64]).unwrap() + KIB;
    let archives = [
        Vec::new(),
        b"not a bundle".to_vec(),
        good[..inside_the_kernel].to_vec(),
        flipped(&good, inside_the_kernel),
        without("index.json"),
        without(&blob_name(&body)),
        with_index("{"),
        with_index(r#"{"schemaVersion": 2, "manifests": []}"#),
        packed(&vec![("notes.txt".to_owned(), b"foreign".to_vec())], None),
        packed(&files, Some(("../escaped", EntryType::Regular))),
        packed(&files, Some((&blob_name(b""), EntryType::Symlink))),
        packed(&files, Some((&blob_name(b""), EntryType::Link))),
    ];
    Site::with_and_without_a_server(|edge| {
        for archive in &archives {
            edge.program(&["import", "-"]).input(archive).run().fails(1);
            edge.assert_holds_nothing();
        }
        assert!(!fs::exists(edge.path("escaped")).unwrap());
        let file = edge.write("good.tar", &good);
        edge.run(&["import", &file, "--sha256", &sha256("other")]).fails(1).says(&sha256(&good));
        edge.assert_holds_nothing();
        edge.run(&["import", &file, "--sha256", &sha256(&good)]).succeeds();
    });
}

#[test]
fn a_bundle_repacked_in_another_order_still_imports() {
    let mut files = members(&bundle_of(&[(KERNEL, &kernel(1))]));
    files.reverse();
    let edge = Site::new();
    edge.program(&["import", "-"]).input(&packed(&files, None)).run().succeeds();
    edge.assert_stores(&[KERNEL]);
}

#[test]
fn an_xz_that_does_not_decode_is_not_imported() {
    // A server that may not decode so large a disk keeps it unchecked.
    let (site, edge) = (Site::new(), Site::new());
    let cache = site.serve(&["--max-disk-size", "1MiB"]);
    site.warm(&cache, DISK, &rotten_xz(1));
    edge.program(&["import", "-"]).input(&export(&site, &[])).run().fails(1).says(DISK);
    edge.assert_holds_nothing();
}

#[test]
fn other_bytes_for_a_stored_name_need_replace() {
    let bundle = bundle_of(&[(KERNEL, &kernel(2)), (&numbered(3), &kernel(3))]);
    Site::with_and_without_a_server(|edge| {
        edge.seed(KERNEL, &kernel(1));
        let file = edge.write("bundle.tar", &bundle);
        edge.run(&["import", &file]).fails(1).says(KERNEL).says("--replace");
        assert_eq!(edge.files("blobs"), [edge.blob(&kernel(1))]);
        edge.run(&["import", &file, "--replace"]).succeeds();
        assert_eq!(edge.entries()[KERNEL]["digest"], digest(kernel(2)));
    });
}

#[test]
fn a_bundle_that_cannot_fit_is_refused_whole() {
    let (edge, bundle) = (Site::new(), bundle_of(&[(&numbered(1), &kernel(1)), (&numbered(2), &kernel(2))]));
    edge.program(&["import", "-", "--max-size", "1536KiB"]).input(&bundle).run().fails(1).says("max-size");
    edge.assert_holds_nothing();
}

#[test]
fn an_import_that_is_killed_leaves_nothing() {
    let bundle = bundle_of(&[(KERNEL, large()), (&numbered(1), &kernel(1))]);
    Site::with_and_without_a_server(|edge| {
        let mut import = edge.program(&["import", "-"]).spawn();
        import.feed(&bundle[..bundle.len() - 64 * KIB]);
        eventually("the import to write", || edge.disk_use() > 16 * MIB);
        import.kill();
        edge.assert_holds_nothing();
    });
}

#[test]
fn exporting_an_image_that_was_pulled_only_in_part_says_so() {
    let (site, image, tag) = (Site::new(), Image::new(1), format!("/v2/{INSTALLER}/manifests/v1.13.6"));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    site.serve(&[]).get(&tag).assert_whole(&image.index);
    site.run(&["export", "-o", &site.path("out.tar")]).says(&tag).says("seed");
}

#[test]
fn a_damaged_base_takes_no_delta_and_is_repaired_by_importing_it_again() {
    let (site, edge) = (Site::new(), Site::new());
    site.seed(&numbered(1), &kernel(1));
    let base = site.write("base.tar", export(&site, &[]));
    site.seed(&numbered(2), &kernel(1));
    edge.run(&["import", &base]).succeeds();
    edge.shorten(&kernel(1));
    edge.program(&["import", "-"]).input(&export(&site, &["--since", &base])).run().fails(1);
    edge.run(&["import", &base]).succeeds();
    edge.flip_a_bit_of(&kernel(1));
    edge.run(&["import", &base]).succeeds();
    edge.run(&["verify"]).succeeds();
}
