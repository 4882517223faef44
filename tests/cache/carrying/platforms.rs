//! Bundles whose platforms are not the site's, and what a dry run or an export says of what will not work.

use crate::support::bundle::export;
use crate::support::content::kernel;
use crate::support::mirror::{manifest, small_image};
use crate::support::{Answer, INSTALLER, Image, KERNEL, KIB, SCHEMATIC, Site, numbered};

fn tag() -> String {
    manifest(INSTALLER, "v1.13.6")
}

fn seeded(image: &Image, platforms: &str) -> Site {
    let site = Site::new();
    site.factory.publish(INSTALLER, "v1.13.6", image);
    site.run(&["seed", &tag(), "--platform", platforms]).succeeds();
    site
}

#[test]
fn an_import_keeps_a_tag_that_would_lose_all_its_platforms_and_warns_of_losing_some() {
    let bundle = export(&seeded(&small_image(2), "linux/arm64"), &[]);
    let import = |site: &Site| site.program(&["import", "-"]).input(&bundle).run();
    let site = seeded(&small_image(1), "linux/amd64");
    import(&site).fails(1);
    assert_eq!(site.entries()[&tag()]["digest"], small_image(1).digest);
    import(&seeded(&small_image(1), "linux/amd64,linux/arm64"))
        .succeeds()
        .says("no longer has the layers of linux/amd64");
}

#[test]
fn a_flags_platform_must_be_there_and_a_site_files_need_not() {
    let site = seeded(&Image::index_of(1, &["amd64"], KIB), "linux/amd64");
    let output = site.path("site.tar");
    site.run(&["export", &tag(), "-o", &output, "--platform", "linux/amd64,linux/arm64"]).fails(1).says("linux/arm64");
    let list = site.write("site.yaml", format!("platform: [linux/amd64, linux/arm64]\nseed: ['{}']", tag()));
    site.run(&["export", "-f", &list, "-o", &output]).succeeds().says("has no linux/arm64");
}

#[test]
fn an_export_says_when_a_range_means_an_older_release() {
    let site = seeded(&small_image(1), "linux/amd64");
    site.seed(KERNEL, &kernel(1));
    site.seed(&KERNEL.replace("v1.13.6", "v1.13.7"), &kernel(2));
    let entry =
        format!("seed: [{{schematic: {SCHEMATIC}, versions: latest, assets: kernel-amd64, installers: installer}}]");
    site.run(&["export", "-f", &site.write("site.yaml", entry), "-o", &site.path("site.tar")])
        .succeeds()
        .says("older release");
}

#[test]
fn a_dry_run_of_a_part_of_a_bundle_fails_for_room_as_the_import_does() {
    let (source, site) = (Site::new(), Site::new());
    source.factory.on(&numbered(1), Answer::ok(crate::support::content::large()));
    source.run(&["seed", &numbered(1)]).succeeds();
    let bundle = source.write("site.tar", export(&source, &[]));
    for more in [&["--dry-run"][..], &[]] {
        site.program(&["import", &bundle, "--talos", "v1.12.1", "--max-size", "2MiB"])
            .args(more)
            .run()
            .fails(1)
            .says("quota");
    }
}

#[test]
fn an_export_removes_earlier_parts_past_a_gap() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    site.run(&["export", "-o", &site.path("site.tar"), "--split", "300KiB"]).succeeds();
    std::fs::remove_file(site.path("site.tar.001")).unwrap();
    site.run(&["export", "-o", &site.path("site.tar")]).succeeds();
    assert!(!std::fs::exists(site.path("site.tar.002")).unwrap());
}
