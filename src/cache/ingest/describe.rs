//! Checking a document, and finding the names that go with it.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::cache::error::CacheError;
use crate::model::manifest::{self, Manifest};
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, Outline, links, schematic};
use crate::store::Record;

/// Checks that `body` is what `key` names, and returns its record.
pub(crate) fn describe(key: &Key, body: &[u8], stated_type: Option<&str>) -> Result<Record, CacheError> {
    let mut record = Record::new(key.clone(), Digest::of(body), body.len() as u64);
    let mut stated_type =
        stated_type.filter(|name| name.len() <= 255 && name.bytes().all(|b| b == b' ' || b.is_ascii_graphic()));
    let start = body.trim_ascii_start();
    if start.is_empty() || start.starts_with(b"<") {
        return Err(CacheError::damaged("it is empty, or a web page"));
    }
    let manifest;
    let own_type = match (key.kind(), key.repository()) {
        (kind @ (Kind::Tag | Kind::Manifest | Kind::Referrers), Some(repository)) => {
            stated_type = stated_type.filter(|name| name.starts_with("application/vnd."));
            let outline;
            (manifest, outline) = match Manifest::parse(body) {
                Ok(manifest) => {
                    let outline = manifest.outline();
                    (manifest, outline)
                }
                // A kind of manifest that we cannot read is still served, if its digest or its type vouches for it.
                Err(cause) if kind == Kind::Manifest || (stated_type.is_some() && is_json(body)) => {
                    (Manifest::default(), Outline::of_unreadable_manifest(&cause))
                }
                Err(cause) => return Err(CacheError::damaged(cause)),
            };
            record.children = manifest.parts(repository).into_iter().map(|(part, _)| part).collect();
            match kind {
                Kind::Tag => record.children = vec![Key::manifest(repository, record.digest)],
                Kind::Manifest => {
                    record.children.extend(Key::attachments(repository, record.digest));
                    record.outline = Some(Arc::new(outline));
                }
                _ => {}
            }
            if kind == Kind::Referrers { manifest::INDEX } else { manifest.media_type() }
        }
        (Kind::Pxe, _) if !start.starts_with(b"#!ipxe") || str::from_utf8(body).is_err() => {
            return Err(CacheError::damaged("it is not an iPXE script"));
        }
        (Kind::Pxe, _) => {
            record.children = links::linked(Kind::Pxe, body);
            "text/plain"
        }
        (Kind::Schematic, _) => {
            record.fingerprints.extend(schematic::fingerprint(body));
            "application/yaml"
        }
        (Kind::Report, _) if key.last_segment().ends_with(".table") => "text/plain; charset=utf-8",
        (Kind::SigningKey, _) => "application/x-pem-file",
        _ if is_json(body) => "application/json",
        _ => return Err(CacheError::damaged("it is not JSON, or it reports an error")),
    };
    let mut seen = HashSet::new();
    record.children.retain(|child| seen.insert(child.clone()));
    record.media_type = Some(stated_type.unwrap_or(own_type).into());
    Ok(record)
}

/// The record of a file. If it is an image's configuration, `content` tells its platform.
pub(crate) fn describe_file(key: &Key, digest: Digest, size: u64, content: impl Read) -> Record {
    let mut record = Record::new(key.clone(), digest, size);
    if key.kind() == Kind::Blob && size <= LARGEST_DOCUMENT {
        record.outline = Outline::of_configuration(content).map(Arc::new);
    }
    record
}

/// Whether it is whole JSON that does not report an error.
fn is_json(body: &[u8]) -> bool {
    match serde_json::from_slice::<HashMap<String, Option<IgnoredAny>>>(body) {
        Ok(fields) => !fields.contains_key("errors") && !fields.contains_key("error"),
        Err(_) => serde_json::from_slice::<IgnoredAny>(body).is_ok(),
    }
}
