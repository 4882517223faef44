//! A REF: whatever a person would paste to name something.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::repository::is_host;
use super::{Digest, FACTORY_HOST, ImageName, Installer, Key, Kind, NameError, Target, asset, text};

/// First segments of the factory's paths.
const ROUTES: [&str; 14] = [
    "image",
    "pxe",
    "schematics",
    "versions",
    "version",
    "talosctl",
    "secureboot",
    "oci",
    "v2",
    "zstd",
    "qcow2",
    "spdx",
    "vex",
    "scans",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) key: Key,
    /// The tag of `NAME:TAG@DIGEST`, which must answer with the manifest that `key` names.
    pub(crate) tag: Option<Key>,
    /// The digest of `FILE@DIGEST`, which the file must have.
    pub(crate) lock: Option<Digest>,
}

impl Reference {
    /// The name that holds the pin.
    pub(crate) fn root(&self) -> &Key {
        self.tag.as_ref().unwrap_or(&self.key)
    }

    /// The digest that [`Self::root`] must have, where its name does not say so itself.
    pub(crate) fn locked_digest(&self) -> Option<Digest> {
        if self.tag.is_some() { self.key.digest() } else { self.lock }
    }

    /// The REF that names just these bytes under `name`.
    pub(crate) fn spell_locked(name: &Key, digest: Digest) -> String {
        let spelled = name.image_reference().unwrap_or_else(|| name.to_string());
        if name.digest().is_some() { spelled } else { format!("{spelled}@{digest}") }
    }
}

impl From<Key> for Reference {
    fn from(key: Key) -> Self {
        Self { key, tag: None, lock: None }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}

pub(crate) fn parse_reference(given: &str) -> Result<Reference, NameError> {
    let given = given.trim().trim_matches(['"', '\'']);
    // An `@` may also end a password, or lie in a query.
    let is_digest = |(name, end): &(&str, &str)| {
        !end.contains('/') && (end.to_ascii_lowercase().starts_with("sha256:") || !name.contains(['?', '#']))
    };
    let Some((name, digest)) = given.rsplit_once('@').filter(is_digest) else { return parse_name(given) };
    match parse_name(name) {
        Ok(Reference { key, .. }) if !matches!(key.kind(), Kind::Tag | Kind::Manifest | Kind::Blob) => {
            Ok(Reference { lock: Some(digest.to_ascii_lowercase().parse()?), ..key.into() })
        }
        _ => parse_name(given),
    }
}

/// Takes an image with its digest too.
fn parse_name(given: &str) -> Result<Reference, NameError> {
    let bare = ["docker://", "oci://"].iter().find_map(|scheme| given.strip_prefix(scheme)).unwrap_or(given);
    let without_fragment = bare.split('#').next().unwrap_or(bare);
    let (location, query) = without_fragment.split_once('?').unwrap_or((without_fragment, ""));
    // Most of a query is ignored, and a second REF would be lost with it.
    if query.trim_end().contains(char::is_whitespace) || query.contains(",http") {
        let given = text::quoted(location);
        return Err(NameError::Malformed(format!("more follows the query of {given}: give each REF by itself")));
    }

    if let Some((scheme, rest)) = location.split_once("://") {
        if !["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()) {
            return Err(not_a_reference(given));
        }
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let host = authority.rsplit('@').next().unwrap_or(authority);
        return match under_any_prefix(path, query) {
            Some(parsed) => parsed,
            None if path.contains(':') => image(host, path),
            None => Err(not_a_reference(given)),
        };
    }

    let (first, rest) = location.split_once('/').unwrap_or((location, ""));
    let tagged = location.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if first.is_empty() || first == "v2" || (ROUTES.contains(&first) && !tagged) {
        factory_path(location, query)
    } else if first.len() > 32 && first.bytes().all(|b| b.is_ascii_alphanumeric()) && !tagged {
        factory_path(&format!("image/{location}"), "")
    } else if is_host(first) && !rest.is_empty() {
        // A URL without its scheme, unless a registry happens to have a repository with a route's name.
        match factory_path(rest, query) {
            Ok(key) => Ok(key),
            Err(error) if !tagged && (rest.starts_with("image/") || rest.starts_with("pxe/")) => Err(error),
            Err(_) => image(first, rest),
        }
    } else if tagged {
        image(if is_factory_installer(location) { FACTORY_HOST } else { "docker.io" }, location)
    } else {
        Err(not_a_reference(given))
    }
}

/// A factory may sit under a path prefix, so its route may start at any segment.
fn under_any_prefix(path: &str, query: &str) -> Option<Result<Reference, NameError>> {
    let segments: Vec<&str> = path.split('/').collect();
    let starts = (0..segments.len()).filter(|&start| ROUTES.contains(&segments[start]));
    let attempts: Vec<_> = starts.take(8).map(|start| factory_path(&segments[start..].join("/"), query)).collect();
    attempts.iter().find(|attempt| attempt.is_ok()).or(attempts.first()).cloned()
}

fn factory_path(path: &str, query: &str) -> Result<Reference, NameError> {
    let namespace = query.split('&').find_map(|pair| pair.strip_prefix("ns="));
    match Target::parse(path, namespace)?.with_query(query) {
        Target::Asset(request) => Ok(request.key.into()),
        Target::Object(key) => Ok(key.into()),
    }
}

/// Whether a name with no host is `INSTALLER/SCHEMATIC`, as it is in the factory's own paths.
fn is_factory_installer(location: &str) -> bool {
    let name = location.split([':', '@']).next().unwrap_or(location);
    name.split('/').count() == 2 && Installer::of(name).and_then(Installer::schematic).is_some()
}

fn image(host: &str, name: &str) -> Result<Reference, NameError> {
    let ImageName { repository, tag, digest } = ImageName::in_registry(host, name)?;
    let tagged = |tag| match asset::version(tag) {
        Ok(version) if repository.registry.is_none() => Key::tag(&repository, &version),
        _ => Key::tag(&repository, tag),
    };
    let tag = tag.as_deref();
    match digest {
        Some(digest) => {
            Ok(Reference { tag: tag.map(tagged).transpose()?, ..Key::manifest(&repository, digest).into() })
        }
        None => tagged(tag.unwrap_or(ImageName::DEFAULT_TAG)).map(Reference::from),
    }
}

fn not_a_reference(given: &str) -> NameError {
    NameError::Malformed(format!(
        "{} is not a REF: expected a factory URL, /image/SCHEMATIC/VERSION/ASSET or an image such as \
         ghcr.io/siderolabs/kubelet:v1.35.6",
        text::quoted(given)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_paste_is_understood() {
        let s = "ab".repeat(32);
        let asset = format!("/image/{s}/v1.13.6/metal-amd64.raw.xz");
        let installer = format!("/v2/installer/{s}/manifests/v1.13.6");
        for (given, name) in [
            (format!("https://me:pw@example.test/mirror/zstd{asset}?filename=x#top"), asset.clone()),
            (format!("factory.talos.dev{asset}"), asset.clone()),
            (format!(" {}/1.13.6/metal-x86_64.raw.xz ", s.to_uppercase()), asset),
            (format!("factory.talos.dev/installer/{}:1.13.6", s.to_uppercase()), installer.clone()),
            (format!("installer/{s}:v1.13.6"), installer.clone()),
            (installer.clone(), installer),
            ("docker://busybox:1".into(), "/v2/docker.io/library/busybox/manifests/1".into()),
            ("localhost:5000/a/b".into(), "/v2/localhost:5000/a/b/manifests/latest".into()),
            (format!("ghcr.io/a:v1@sha256:{s}"), format!("/v2/ghcr.io/a/manifests/sha256:{s}")),
            ("https://example.test/versions?broken=true".into(), "/versions/broken".into()),
            ("talosctl/1.13.6".into(), "/talosctl/v1.13.6".into()),
        ] {
            assert_eq!(parse_reference(&given).map(|key| key.to_string()), Ok(name), "{given}");
        }
    }

    #[test]
    fn a_locked_name_reads_back_with_its_digest() {
        let digest = Digest::of(b"approved");
        let asset = format!("/image/{}/v1.13.6/kernel-amd64", "ab".repeat(32));
        for name in [&asset, "/versions", "/talosctl/v1.13.6", "/v2/ghcr.io/a/tags/list", "/v2/ghcr.io/a/manifests/v1"]
        {
            let key: Key = name.parse().expect("a name");
            let read = parse_reference(&Reference::spell_locked(&key, digest)).expect("a REF");
            assert_eq!((read.root(), read.locked_digest()), (&key, Some(digest)));
        }
        for end in ["@", "@sha256:", "@sha256:abc", "@md5:00"] {
            assert!(parse_reference(&format!("{asset}{end}")).is_err(), "{end}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for given in ["", "/", "hello", "two words", "metal-amd64.iso", "ftp://host/versions", "/image/x/v1.0.0/a"] {
            assert!(parse_reference(given).is_err(), "{given}");
        }
        for given in ["/v2/", "/schematics", "/zstd/healthz", "http://host/status"] {
            assert!(parse_reference(given).is_err(), "{given} names no object");
        }
    }
}
