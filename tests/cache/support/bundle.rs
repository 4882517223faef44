//! Bundles: making them, and taking them apart.

use std::io::Read;

use serde_json::{Value, json};
use tar::{Archive, Builder, EntryType, Header};

use super::content::{digest, sha256};
use super::{INDEX_TYPE, Image, Site};

pub(crate) type Members = Vec<(String, Vec<u8>)>;

pub(crate) fn members(bundle: &[u8]) -> Members {
    let mut archive = Archive::new(bundle);
    let files = archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    files
        .map(|mut entry| {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            (entry.path().unwrap().to_str().unwrap().to_owned(), bytes)
        })
        .collect()
}

/// `odd` is one more entry, whose name goes in unchecked.
pub(crate) fn packed(members: &Members, odd: Option<(&str, EntryType)>) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = Header::new_ustar();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    if let Some((name, kind)) = odd {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name("../../oci-layout").unwrap();
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, &[][..]).unwrap();
    }
    builder.into_inner().unwrap()
}

pub(crate) fn blob_name(body: &[u8]) -> String {
    format!("blobs/sha256/{}", sha256(body))
}

pub(crate) fn export(site: &Site, flags: &[&str]) -> Vec<u8> {
    site.run(&[&["export", "-o", "-"], flags].concat()).succeeds().stdout.clone()
}

pub(crate) fn bundle_of(assets: &[(&str, &[u8])]) -> Vec<u8> {
    let site = Site::new();
    for (path, body) in assets {
        site.seed(path, body);
    }
    export(&site, &[])
}

/// An OCI layout of these images, each under its name.
pub(crate) fn image_archive(images: &[(&str, &Image)]) -> Members {
    let describe = |(name, image): &(&str, &Image)| {
        let annotations = json!({"org.opencontainers.image.ref.name": name});
        json!({"mediaType": INDEX_TYPE, "digest": image.digest, "size": image.index.len(), "annotations": annotations})
    };
    let index = json!({"schemaVersion": 2, "manifests": images.iter().map(describe).collect::<Vec<_>>()});
    let blobs =
        images.iter().flat_map(|(_, image)| image.blobs.values().chain(image.manifests.values()).chain([&image.index]));
    let tables = [("index.json", index.to_string()), ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#.to_owned())];
    let tables = tables.map(|(name, text)| (name.to_owned(), text.into_bytes()));
    blobs.map(|bytes| (blob_name(bytes), bytes.clone())).chain(tables).collect()
}

/// Takes blobs and their names out of a bundle, which is how release `e68a2ff` exported an image that lacked them.
pub(crate) fn without_blobs(bundle: &[u8], lost: &[&[u8]]) -> Members {
    let mut members = members(bundle);
    members.retain(|(name, _)| lost.iter().all(|blob| *name != blob_name(blob)));

    let (name, bytes) = members.iter_mut().find(|(_, bytes)| bytes.starts_with(br#"{"manifests_digest":"#)).unwrap();
    let mut catalog: Value = serde_json::from_slice(bytes).unwrap();
    let is_kept = |object: &Value| lost.iter().all(|blob| object["digest"] != digest(blob));
    catalog["objects"].as_array_mut().unwrap().retain(is_kept);
    let old_digest = digest(&bytes);
    *bytes = catalog.to_string().into_bytes();
    *name = blob_name(bytes);
    let new_digest = digest(bytes);

    let (_, index) = members.iter_mut().find(|(name, _)| name == "index.json").unwrap();
    *index = String::from_utf8_lossy(index).replace(&old_digest, &new_digest).into_bytes();
    members
}
