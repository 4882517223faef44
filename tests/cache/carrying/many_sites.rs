//! Bundles for many sites: `inspect`, signatures, parts, inventories, partial imports and image archives.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::support::bundle::{blob_name, bundle_of, export, image_archive, members, packed, without_blobs};
use crate::support::content::{assert_same, digest, disk_xz, flipped, kernel, sha256};
use crate::support::{INSTALLER, Image, KERNEL, KIB, MIB, Program, Site, asset, numbered};

fn tag(version: &str) -> String {
    format!("/v2/{INSTALLER}/manifests/{version}")
}

fn seed_image(site: &Site, version: &str, image: &Image) {
    site.factory.publish(INSTALLER, version, image);
    site.run(&["seed", &tag(version)]).succeeds();
}

fn import(site: &Site, bundle: &[u8]) {
    site.program(&["import", "-"]).input(bundle).run().succeeds();
}

fn inventory(site: &Site) -> String {
    site.write("inventory.json", &site.run(&["list", "--inventory"]).succeeds().stdout)
}

fn p256() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

/// As Notepad and PowerShell's `>` save text.
fn from_windows(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}\r\n", text.replace("\r\n", "\n").replace('\n', "\r\n"));
    [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
}

/// A delta of two images that share a layer, and of two kernels. Its base has the first of each.
fn base_and_delta(site: &Site) -> (Vec<u8>, String) {
    seed_image(site, "v1.13.5", &Image::new(1));
    site.seed(&numbered(1), &kernel(1));
    let base = export(site, &[]);
    seed_image(site, "v1.13.6", &Image::new(2));
    site.seed(&numbered(2), &kernel(2));
    let delta = export(site, &["--since", &site.write("base.tar", &base)]);
    (base, site.write("delta.tar", delta))
}

#[test]
fn inspect_lists_a_delta_without_a_store_and_fails_on_damage() {
    let site = Site::new();
    let (_, delta) = base_and_delta(&site);
    let found = Program::new(&["inspect", &delta, "--json"]).run().json();
    let object = json!({"name": numbered(2), "digest": digest(kernel(2)), "size": MIB});
    let is_it = |listed: &Value| ["name", "digest", "size"].iter().all(|field| listed[field] == object[field]);
    assert!(found["objects"].as_array().unwrap().iter().any(is_it), "{found}");
    assert!(found["omitted"].as_array().unwrap().contains(&json!(digest(kernel(1)))));
    assert_eq!(found["signature_verified"], false);
    Program::new(&["inspect", &delta]).run().succeeds().says("a delta").says("no signature was checked");

    let bytes = fs::read(delta).unwrap();
    let mut files = members(&bytes);
    files.retain(|(name, _)| *name != blob_name(&kernel(2)));
    for (bad, cause) in [
        (flipped(&bytes, bytes.len() - 100 * KIB), "altered"),
        (bytes[..bytes.len() / 2].to_vec(), "truncated"),
        (packed(&files, None), "incomplete"),
    ] {
        assert!(Program::new(&["inspect", "-"]).input(&bad).run().fails(1).says(cause).stdout.is_empty());
    }
}

#[test]
fn a_signature_counts_in_every_form_and_by_any_of_the_keys() {
    let (site, bundle) = (Site::new(), bundle_of(&[(KERNEL, &kernel(1))]));
    let (signer, other) = (p256(), p256());
    let (file, der) = (site.write("site.tar", &bundle), signer.sign(&bundle).unwrap());
    let (key, other_key) = (site.write("key", signer.public_key_pem()), site.write("other", other.public_key_pem()));
    let text = STANDARD.encode(&der);
    let sigstore = format!("{:#}", json!({"messageSignature": {"signature": text}}));
    let forms = [der, json!({"base64Signature": text}).to_string().into(), text.clone().into()];
    for form in forms.into_iter().chain(from_windows(&text)).chain(from_windows(&sigstore)) {
        site.write("site.tar.sig", form);
        site.run(&["inspect", &file, "--bundle-key", &other_key, "--bundle-key", &key])
            .succeeds()
            .says("signature matches");
    }
    for both in from_windows(&(other.public_key_pem() + &signer.public_key_pem())) {
        site.run(&["import", &file, "--bundle-key", &site.write("both", both)]).succeeds();
    }
    site.assert_stores(&[KERNEL]);
}

#[test]
fn a_bad_signature_or_key_is_named_and_changes_nothing() {
    let (bundle, signer) = (bundle_of(&[(KERNEL, &kernel(1))]), p256());
    let (pem, good) = (signer.public_key_pem(), signer.sign(&bundle).unwrap());
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let cases = [
        (p256().public_key_pem(), good.clone(), "another key"),
        (pem.clone(), signer.sign(b"another bundle").unwrap(), "does not match"),
        (pem.clone(), Vec::new(), "cosign sign-blob"),
        (pem.clone(), good[..40].to_vec(), "not an ECDSA P-256 signature"),
        (pem.clone(), b"{}".to_vec(), "not an ECDSA P-256 signature"),
        (pem.clone(), bundle.clone(), "256 KiB"),
        (signer.serialize_pem(), good.clone(), "private key"),
        (p384.public_key_pem(), good.clone(), "another algorithm"),
        (pem[..60].to_owned(), good.clone(), "damaged"),
        (String::new(), good.clone(), "no public key"),
    ];
    Site::with_and_without_a_server(|edge| {
        let (file, key) = (edge.write("site.tar", &bundle), edge.write("key", &pem));
        edge.run(&["import", &file, "--bundle-key", &key]).fails(1).says("site.tar.sig").says("--signature");
        edge.program(&["import", "-", "--bundle-key", &key]).input(&bundle).run().fails(1).says("--signature");
        edge.run(&["import", &file, "--bundle-key", &edge.path("absent")]).fails(1).says("absent");
        for command in ["import", "inspect"] {
            edge.run(&[command, &file, "--signature", &edge.write("good", &good)]).is_refused().says("--bundle-key");
            for (key, signature, cause) in &cases {
                edge.write("site.tar.sig", signature);
                edge.run(&[command, &file, "--bundle-key", &edge.write("key", key)]).fails(1).says(cause);
            }
        }
        edge.assert_holds_nothing();
    });
}

#[test]
fn a_servers_key_holds_for_a_command_that_names_none() {
    let (edge, bundle, signer) = (Site::new(), bundle_of(&[(KERNEL, &kernel(1))]), p256());
    let _server = edge.serve(&["--offline", "--bundle-key", &edge.write("key", signer.public_key_pem())]);
    let file = edge.write("site.tar", &bundle);
    edge.run(&["import", &file]).fails(1).says("site.tar.sig");
    edge.program(&["import", "-"]).input(&bundle).run().fails(1).says("--signature");
    edge.write("site.tar.sig", signer.sign(b"another bundle").unwrap());
    edge.run(&["import", &file, "--partial"]).fails(1).says("does not match");
    edge.assert_holds_nothing();
    let signature = edge.write("site.tar.sig", signer.sign(&bundle).unwrap());
    edge.program(&["import", "-", "--signature", &signature]).input(&bundle).run().succeeds();
    edge.run(&["import", &file]).succeeds().says("present");
}

#[test]
fn parts_join_to_the_same_bytes_and_a_missing_or_swapped_one_is_named() {
    Site::with_and_without_a_server(|edge| {
        let site = Site::new();
        site.seed(KERNEL, &kernel(1));
        let part = |number: usize| site.path(&format!("site.tar.{number:03}"));
        for size in ["100KiB", "300KiB"] {
            site.run(&["export", "-o", &site.path("site.tar"), "--split", size]).succeeds();
        }
        assert!(!fs::exists(part(4)).unwrap(), "the earlier export's parts are left");
        let parts: Vec<_> = (0..4).map(|number| fs::read(part(number)).unwrap()).collect();
        assert_same(&parts.concat(), &export(&site, &[]));

        for (number, bytes) in parts.iter().enumerate() {
            fs::remove_file(part(number)).unwrap();
            edge.run(&["import", &part(0)]).fails(1).says(&part(number)).says("missing");
            fs::write(part(number), bytes).unwrap();
        }
        for (a, b) in [(0, 1), (1, 2), (2, 3)] {
            let put = |at, from: usize| fs::write(part(at), &parts[from]).unwrap();
            put(a, b);
            put(b, a);
            for command in ["import", "inspect"] {
                edge.run(&[command, &part(0)]).fails(1).says("swapped");
            }
            put(a, a);
            put(b, b);
        }
        edge.assert_holds_nothing();
        edge.run(&["import", &part(0), "--sha256", &sha256(parts.concat())]).succeeds();
        edge.run(&["inspect", &site.path("site.tar")]).succeeds();
        assert!(export(&site, &["--since", &part(0)]).len() < 32 * KIB);
        site.run(&["export", "-o", "-", "--split", "1MiB"]).fails(2);
        site.run(&["export", "-o", "out.tar", "--split", "0"]).fails(2);
    });
}

#[test]
fn an_inventory_brings_what_a_site_lacks_or_has_damaged() {
    let site = Site::new();
    (1..=3).for_each(|number| site.seed(&numbered(number), &kernel(number as u64)));
    let all = export(&site, &[]);
    Site::with_and_without_a_server(|edge| {
        import(edge, &all);
        edge.run(&["remove", &numbered(1)]).succeeds();
        edge.flip_a_bit_of(&kernel(2));
        let text = fs::read_to_string(inventory(edge)).unwrap();
        let connected = Site::new();
        import(&connected, &all);
        let delta = export(&connected, &["--since", &edge.path("inventory.json")]);
        assert_eq!(delta.len() / MIB, 2);
        for saved in from_windows(&text) {
            assert_same(&export(&connected, &["--since", &edge.write("windows.json", saved)]), &delta);
        }
        import(edge, &delta);
        edge.assert_stores(&[&numbered(1), &numbered(2), &numbered(3)]);
        edge.run(&["verify"]).succeeds();
    });
}

#[test]
fn a_bad_inventory_writes_no_bundle() {
    let site = Site::new();
    site.seed(KERNEL, &kernel(1));
    let good = fs::read(inventory(&site)).unwrap();
    for (bytes, next) in [
        (br#"{"talos_image_cache_inventory": 2, "blobs": {}}"#.to_vec(), "upgrade"),
        (good[..good.len() / 2].to_vec(), "list --inventory"),
        (site.run(&["list", "--json"]).stdout, "list --inventory"),
        (Vec::new(), "list --inventory"),
        (kernel(1), "list --inventory"),
    ] {
        site.run(&["export", "-o", &site.path("out.tar"), "--since", &site.write("bad", bytes)]).fails(1).says(next);
        assert!(!fs::exists(site.path("out.tar")).unwrap());
    }
}

#[test]
fn a_missing_base_names_images_and_partial_takes_the_rest() {
    let site = Site::new();
    let (base, delta) = base_and_delta(&site);
    Site::with_and_without_a_server(|edge| {
        let refusal = edge.run(&["import", &delta]);
        refusal.fails(1).says("--partial").says(&tag("v1.13.5")).says(&tag("v1.13.6")).says(&numbered(1));
        assert!(!refusal.stderr.contains("sha256:"), "{refusal}");
        edge.assert_holds_nothing();

        let outcome = edge.run(&["import", &delta, "--partial"]);
        assert!(
            outcome.succeeds().stderr.contains(&tag("v1.13.6")) && !outcome.stderr.contains("sha256:"),
            "{outcome}"
        );
        edge.assert_stores(&[&numbered(2)]);
        assert_eq!(edge.files("blobs"), [edge.blob(&kernel(2))]);

        import(edge, &base);
        edge.run(&["remove", &numbered(1)]).succeeds();
        edge.run(&["import", &delta, "--partial"]).succeeds().says(&format!("left out {}", numbered(1)));
        edge.assert_stores(&[&numbered(2), &tag("v1.13.5"), &tag("v1.13.6")]);
        assert!(edge.is_pinned(&tag("v1.13.6")));
    });
}

#[test]
fn a_dry_run_says_what_the_import_then_does() {
    let (site, old, new) = (Site::new(), Image::new(1), Image::new(2));
    seed_image(&site, "latest", &new);
    (1..=4).for_each(|number| site.seed(&numbered(number), &kernel(number as u64)));
    let bundle = site.write("site.tar", export(&site, &[]));
    Site::with_and_without_a_server(|edge| {
        seed_image(edge, "latest", &old);
        edge.seed(&numbered(1), &kernel(1));
        edge.seed(&numbered(2), &kernel(9));
        edge.seed(&numbered(4), &kernel(4));
        edge.flip_a_bit_of(&kernel(4));
        let (before, moved) = (edge.files("blobs"), format!("{} from {} to {}", tag("latest"), old.digest, new.digest));
        let outcome = edge.run(&["import", &bundle, "--dry-run"]);
        outcome.fails(1).says(&format!("would move {moved}")).says("given --replace");
        for (verb, number) in [("present", 1), ("would replace", 2), ("would add", 3), ("would add", 4)] {
            outcome.says(&format!("{verb} {}", numbered(number)));
        }
        assert_eq!(edge.files("blobs"), before);
        edge.await_empty_staging();

        let outcome = edge.run(&["import", &bundle, "--replace"]);
        outcome.succeeds().says(&format!("moved {moved}"));
        for (verb, number) in [("present", 1), ("replaced", 2), ("imported", 3), ("imported", 4)] {
            outcome.says(&format!("{verb} {}", numbered(number)));
        }
    });
}

#[test]
fn a_dry_run_names_what_is_lacking_and_an_image_that_would_gain_a_platform() {
    let (site, edge) = (Site::new(), Site::new());
    let (_, delta) = base_and_delta(&site);
    edge.run(&["import", &delta, "--dry-run"]).says(&format!("lacking {}", tag("v1.13.6"))).says("--partial");
    edge.assert_holds_nothing();
    import(&edge, &export(&site, &["--platform", "linux/amd64"]));
    let all = site.write("all.tar", export(&site, &[]));
    edge.run(&["import", &all, "--dry-run"]).succeeds().says(&format!("would add {}", tag("v1.13.6")));
}

#[test]
fn a_deltas_index_lists_only_what_it_carries() {
    let site = Site::new();
    base_and_delta(&site);
    seed_image(&site, "v1.13.7", &Image::with_layers_of(3, KIB));
    let files = members(&export(&site, &["--since", &site.path("base.tar")]));
    let index: Value = serde_json::from_slice(&files.iter().find(|(name, _)| name == "index.json").unwrap().1).unwrap();
    let name = |listed: &Value| listed["annotations"]["org.opencontainers.image.ref.name"].as_str().unwrap().to_owned();
    let names: Vec<_> = index["manifests"].as_array().unwrap().iter().map(name).collect();
    assert_eq!(names, [numbered(2)[1..].to_owned(), format!("factory.talos.dev/{INSTALLER}:v1.13.7")]);
}

#[test]
fn an_image_archive_is_added_and_a_foreign_one_gets_the_next_step() {
    const NAME: &str = "ghcr.io/acme/app:v2";
    let (edge, one, two) = (Site::new(), Image::new(1), Image::new(2));
    let files = image_archive(&[("v1", &one), ("v2", &two)]);
    let archive = edge.write("app.tar", packed(&files, None));
    for command in ["import", "inspect"] {
        edge.run(&[command, &archive]).fails(1).says("add FILE --as IMAGE");
    }
    edge.run(&["add", &archive, "--as", "ghcr.io/acme/app:v3"]).fails(1).says(&one.digest).says(&two.digest);
    let [_, _, shared_layer, _] = &two.parts["amd64"];
    let layer = blob_name(&two.blobs[shared_layer]);
    for (bad, next) in [
        (packed(&vec![("manifest.json".to_owned(), b"[]".to_vec())], None), "skopeo copy docker-archive"),
        (packed(&files.iter().filter(|(name, _)| *name != layer).cloned().collect(), None), "save the image again"),
        (
            packed(&vec![("manifest.json".to_owned(), b"[]".to_vec())], Some(("1/layer.tar", tar::EntryType::Symlink))),
            "--format oci-archive",
        ),
        (zstd::encode_all(&packed(&files, None)[..], 1).unwrap(), "decompress"),
    ] {
        edge.run(&["add", &edge.write("bad.tar", bad), "--as", NAME]).fails(1).says(next);
    }
    edge.assert_holds_nothing();
    edge.run(&["add", &archive, "--as", NAME]).succeeds().says(&two.digest);
    two.pull(&edge.serve(&["--offline"]), "ghcr.io/acme/app", "v2");
}

#[test]
fn text_from_an_archive_stays_text() {
    let (edge, title) = (Site::new(), "\u{1b}]0;title\u{7}");
    let entry = edge.write("entry.tar", packed(&vec![(title.to_owned(), Vec::new())], None));
    let names =
        edge.write("names.tar", packed(&image_archive(&[(title, &Image::new(1)), ("b", &Image::new(2))]), None));
    for args in [&["inspect", &entry][..], &["import", &entry], &["add", &names, "--as", "ghcr.io/acme/app:v1"]] {
        assert!(!edge.run(args).fails(1).says("title").stderr.contains(['\u{1b}', '\u{7}']));
    }
}

#[test]
fn a_server_does_not_start_with_a_key_that_it_cannot_use() {
    let site = Site::new();
    let key = site.write("cosign.key", p256().serialize_pem());
    site.run(&["serve", "--bundle-key", &key]).fails(2).says("it is a private key");
}

#[test]
fn partial_is_not_refused_for_a_thing_that_it_leaves_out() {
    let (site, edge) = (Site::new(), Site::new());
    let (_, delta) = base_and_delta(&site);
    edge.seed(&numbered(1), &kernel(9));
    edge.run(&["import", &delta, "--partial", "--dry-run", "--max-size", "1500KiB"]).fails(1).says("--max-size");
    edge.run(&["import", &delta, "--partial"]).succeeds();
    assert_eq!(edge.entries()[&numbered(1)]["digest"], digest(kernel(9)));
}

#[test]
fn a_scripts_kernel_that_gets_other_bytes_is_named() {
    let (site, edge) = (Site::new(), Site::new());
    let script = site.factory.offer_pxe(&site.factory.url);
    site.factory.offer(KERNEL, kernel(1));
    site.factory.offer(&asset("initramfs-amd64.xz"), disk_xz(1));
    site.run(&["seed", &script]).succeeds();
    edge.seed(KERNEL, &kernel(99));
    let bundle = edge.write("site.tar", export(&site, &[]));
    edge.run(&["import", &bundle, "--dry-run", "--replace"]).succeeds().says(&format!("would replace {KERNEL}"));
    edge.run(&["import", &bundle, "--replace"]).succeeds().says(&digest(kernel(99)));
}

#[test]
fn inspect_names_an_image_without_its_layers_and_a_blob_without_a_name() {
    let (site, image) = (Site::new(), Image::new(2));
    seed_image(&site, "v1.13.5", &Image::new(1));
    site.seed(KERNEL, &kernel(1));
    let inspect = |bundle: Vec<u8>| Program::new(&["inspect", "-", "--json"]).input(&bundle).run().json();
    let whole = inspect(export(&site, &[]));
    assert_eq!([&whole["incomplete"], &whole["unnamed"]], [&json!([]), &json!({})]);

    seed_image(&site, "v1.13.6", &image);
    let manifests: Vec<_> = image.manifests.values().map(Vec::as_slice).collect();
    let mut files = without_blobs(&export(&site, &[]), &manifests);
    files.push((blob_name(b"extra"), b"extra".to_vec()));
    let found = inspect(packed(&files, None));
    assert_eq!([&found["incomplete"], &found["unnamed"]], [&json!([tag(&image.digest)]), &json!({digest("extra"): 5})]);
}

#[test]
fn an_archive_of_one_platform_is_whole_and_one_of_none_is_refused() {
    const NAME: &str = "ghcr.io/acme/app:v1";
    let (edge, image) = (Site::new(), Image::new(1));
    let (mut files, mut manifests) = (image_archive(&[("v1", &image)]), image.manifests.values());
    let mut without_another = || {
        let lost = blob_name(manifests.next().unwrap());
        files.retain(|(name, _)| *name != lost);
        edge.run(&["add", &edge.write("app.tar", packed(&files, None)), "--as", NAME])
    };
    assert!(!without_another().succeeds().stderr.contains("lacks"));
    edge.run(&["seed", NAME, "--dry-run", "--offline"]).succeeds();
    without_another().fails(1).says("none of its platforms");
}

#[test]
fn a_key_whose_lines_were_joined_still_counts() {
    let (site, key) = (Site::new(), p256());
    site.seed(KERNEL, &kernel(1));
    let bundle = export(&site, &[]);
    site.write("site.tar.sig", key.sign(&bundle).unwrap());
    let joined = site.write("key.pub", key.public_key_pem().replace('\n', " "));
    site.run(&["inspect", &site.write("site.tar", bundle), "--bundle-key", &joined]).succeeds();
}
