//! For random images, platforms and missing parts, a store, its bundle and an import of that agree on what is whole.
//!
//! `WHOLENESS_ROUNDS` widens it, and `WHOLENESS_SEED` is the first round's seed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::bundle::export;
use crate::support::mirror::manifest;
use crate::support::{Image, KIB, Program, Server, Site, knob};

const IMAGES_IN_A_ROUND: u64 = 8;

/// The platforms that each tag is whole for.
type Wholeness = BTreeMap<String, BTreeSet<String>>;

/// An image of which a client has pulled some parts.
struct Pulled {
    image: Image,
    repository: String,
    whole_for: BTreeSet<String>,
}

fn random_image(seed: u64, rng: &mut fastrand::Rng) -> Image {
    let mut architectures = ["amd64", "arm64", "riscv64", "s390x"];
    rng.shuffle(&mut architectures);
    // The size sets the first layer apart from that of every other image.
    let size = KIB + usize::try_from(seed).unwrap();
    match rng.usize(..=architectures.len()) {
        0 => Image::only_for(seed, architectures[0], size),
        count => Image::index_of(seed, &architectures[..count], size),
    }
}

fn pull_some_parts(site: &Site, cache: &Server, seed: u64, rng: &mut fastrand::Rng) -> Pulled {
    let image = random_image(seed, rng);
    let repository = format!("acme/app{seed}");
    site.factory.publish(&repository, "v1", &image);
    let repository = format!("registry.invalid/{repository}");
    cache.get(&manifest(&repository, "v1")).assert_status(200);

    let mut stored = BTreeSet::from([manifest(&repository, &image.digest)]);
    for arch in image.parts.keys() {
        for path in image.paths_for(&repository, arch).into_iter().filter(|_| rng.u8(..6) > 0) {
            cache.get(&path).assert_status(200);
            stored.insert(path);
        }
    }
    let is_whole = |arch: &&String| image.paths_for(&repository, arch).iter().all(|path| stored.contains(path));
    let whole_for = image.parts.keys().filter(is_whole).cloned().collect();
    Pulled { image, repository, whole_for }
}

fn tags_in(things: impl IntoIterator<Item = Value>) -> Wholeness {
    let tags = things.into_iter().filter(|thing| thing["name"].as_str().unwrap().ends_with("/manifests/v1"));
    tags.map(|thing| {
        let platforms: BTreeSet<String> = serde_json::from_value(thing["platforms"].clone()).unwrap();
        assert_eq!(thing["complete"], !platforms.is_empty(), "{thing}");
        let architectures = platforms.iter().map(|platform| platform.strip_prefix("linux/").unwrap().to_owned());
        (thing["name"].as_str().unwrap().to_owned(), architectures.collect())
    })
    .collect()
}

fn play(round: u64) {
    let mut rng = fastrand::Rng::with_seed(round);
    let source = Site::new();
    let cache = source.serve(&["--registry", &format!("registry.invalid={}", source.factory.url)]);
    let pulls: Vec<Pulled> = (1..=IMAGES_IN_A_ROUND).map(|n| pull_some_parts(&source, &cache, n, &mut rng)).collect();
    let mut expected: Wholeness =
        pulls.iter().map(|pulled| (manifest(&pulled.repository, "v1"), pulled.whole_for.clone())).collect();
    assert_eq!(tags_in(source.entries().into_values()), expected, "round {round}: the store");

    for Pulled { image, repository, whole_for } in &pulls {
        let arch = rng.choice(image.parts.keys()).unwrap();
        let platform = format!("linux/{arch}");
        let exported = source.run(&["export", "-o", "-", &manifest(repository, "v1"), "--platform", &platform]);
        if whole_for.contains(arch) {
            exported.succeeds();
        } else {
            assert!(exported.fails(1).stdout.is_empty(), "round {round}: {repository} was written for {arch}");
        }
    }

    expected.retain(|_, platforms| !platforms.is_empty());
    if expected.is_empty() {
        return;
    }
    let bundle = source.write("site.tar", export(&source, &[]));
    let summary = Program::new(&["inspect", &bundle, "--json"]).run().json()["summary"].take();
    assert_eq!(tags_in(summary.as_array().unwrap().clone()), expected, "round {round}: the bundle");

    let site = Site::new();
    site.run(&["import", &bundle]).succeeds();
    assert_eq!(tags_in(site.entries().into_values()), expected, "round {round}: the import");
    let offline = site.serve(&["--offline"]);
    for Pulled { image, repository, whole_for } in &pulls {
        for path in whole_for.iter().flat_map(|arch| image.paths_for(repository, arch)) {
            offline.get(&path).assert_status(200);
        }
    }
}

#[test]
fn a_store_its_bundle_and_an_import_agree_on_what_is_whole() {
    let first = knob("WHOLENESS_SEED", 0);
    (first..first + knob("WHOLENESS_ROUNDS", 12)).for_each(play);
}
