//! A path: its plain spelling, and the object that it names.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::{Key, Kind, Name, NameError, Repository, asset, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Asset(AssetRequest),
    /// Anything else that can be stored.
    Object(Key),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AssetRequest {
    /// The file as the client named it, without a checksum's suffix.
    pub(crate) key: Key,
    /// The view that the path's prefix asks for, which applies only to a `.raw.xz`.
    pub(crate) prefix: Option<View>,
    pub(crate) checksum: Option<Algorithm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    Raw,
    Zstd,
    Qcow2,
}

impl View {
    /// The view that a path's first segment asks for. Every route is served under it too.
    pub(crate) fn of_prefix(segment: &str) -> Option<Self> {
        [Self::Zstd, Self::Qcow2].into_iter().find(|view| view.as_str() == segment)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Zstd => "zstd",
            Self::Qcow2 => "qcow2",
        }
    }
}

impl AssetRequest {
    /// The form in which a `.raw.xz` is asked for, if not as it is.
    pub(crate) fn prefixed_view(&self) -> Option<View> {
        self.prefix.filter(|_| self.key.is_disk())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Sha256,
    Sha512,
}

impl Target {
    /// `namespace` is the registry that the request names outside its path.
    pub(crate) fn parse(path: &str, namespace: Option<&str>) -> Result<Self, NameError> {
        let (prefix, segments) = split(path);
        let decoded: Vec<_> = segments.map(decode).collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        Self::of(key_of(&segments, namespace)?, prefix)
    }

    pub(crate) fn key(&self) -> &Key {
        match self {
            Self::Asset(request) => &request.key,
            Self::Object(key) => key,
        }
    }

    /// Applies the one query that makes a path name another object.
    pub(crate) fn with_query(self, query: &str) -> Self {
        let broken = query.split('&').find_map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            percent_decode_str(name).eq(*b"broken").then(|| percent_decode_str(value).eq(*b"true"))
        });
        match self {
            Self::Object(key) if key.kind() == Kind::Versions && broken == Some(true) => {
                Self::Object(Key::new(Name::BrokenVersions))
            }
            other => other,
        }
    }

    fn of(key: Key, prefix: Option<View>) -> Result<Self, NameError> {
        if key.kind() != Kind::Asset {
            return Ok(Self::Object(key));
        }
        let Some((summed, algorithm)) = checksum_of(&key) else {
            return Ok(Self::Asset(AssetRequest { key, prefix, checksum: None }));
        };
        // It would be stored under a name that asks for something else.
        if checksum_of(&summed).is_some() {
            return Err(NameError::Unknown(format!("{summed} is a checksum, and has none of its own")));
        }
        Ok(Self::Asset(AssetRequest { key: summed, prefix, checksum: Some(algorithm) }))
    }

    /// Whether the clients of `path` expect a registry's errors, even if it does not parse.
    pub(crate) fn is_registry_path(path: &str) -> bool {
        let mut decoded = segments(path).map(decode);
        decoded.find(|segment| View::of_prefix(segment).is_none()).is_some_and(|first| first == "v2")
    }
}

/// If `key` names a checksum, returns the asset that it is of.
fn checksum_of(key: &Key) -> Option<(Key, Algorithm)> {
    let suffixes = [(".sha256", Algorithm::Sha256), (".sha512", Algorithm::Sha512)];
    suffixes.into_iter().find_map(|(suffix, algorithm)| Some((key.with_suffix(suffix, "")?, algorithm)))
}

/// Returns `path` without a view's prefix, extra slashes or needless escapes.
pub(crate) fn plain_spelling(path: &str) -> String {
    let needs_no_escape = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let (_, segments) = split(path);
    let mut plain = String::with_capacity(path.len());
    for segment in segments {
        let decoded = decode(segment);
        plain.push('/');
        plain.push_str(if decoded.bytes().all(needs_no_escape) { &decoded } else { segment });
    }
    if plain.is_empty() {
        plain.push('/');
    }
    plain
}

/// Returns the view that a path's prefix asks for, and the segments after the prefix.
fn split(path: &str) -> (Option<View>, impl Iterator<Item = &str>) {
    let prefix = segments(path).next().and_then(|first| View::of_prefix(&decode(first)));
    (prefix, segments(path).skip(usize::from(prefix.is_some())))
}

/// They are not yet decoded, so that an encoded slash never separates.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

fn decode(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

pub(super) fn parse_key(path: &str) -> Result<Key, NameError> {
    key_of(&segments(path).collect::<Vec<_>>(), None)
}

fn key_of(segments: &[&str], namespace: Option<&str>) -> Result<Key, NameError> {
    let whole = || format!("/{}", segments.join("/"));
    match *segments {
        ["image", schematic, version, name] => Key::asset(schematic, version, name),
        ["image", ..] => Err(NameError::malformed("path", &whole(), "/image/SCHEMATIC/VERSION/ASSET")),
        ["pxe", schematic, version, name] => Key::pxe(schematic, version, name),
        ["pxe", ..] => Err(NameError::malformed("path", &whole(), "/pxe/SCHEMATIC/VERSION/PLATFORM-ARCH")),
        ["schematics", id] => Key::schematic(id),
        ["versions"] => Ok(Key::versions()),
        ["versions", "broken"] => Ok(Key::new(Name::BrokenVersions)),
        ["version", version, "extensions", "official"] => Key::catalog(version, "extensions"),
        ["version", version, "overlays", "official"] => Key::catalog(version, "overlays"),
        ["talosctl", version] => Ok(Key::new(Name::TalosctlList { version: asset::version(version)?.into() })),
        ["talosctl", version, file] => Ok(Key::new(Name::Talosctl {
            version: asset::version(version)?.into(),
            file: asset::file_name(file)?.into(),
        })),
        ["spdx", schematic, version, arch] => Key::report("spdx", Some(schematic), version, &[arch]),
        ["vex", version, "vex.json"] => Key::report("vex", None, version, &["vex.json"]),
        ["scans", schematic, version, arch, report] => Key::report("scans", Some(schematic), version, &[arch, report]),
        ["secureboot", "signing-cert.pem"] => Ok(Key::new(Name::SigningKey("/secureboot/signing-cert.pem"))),
        ["oci", "cosign", "signing-key.pub"] => Ok(Key::new(Name::SigningKey("/oci/cosign/signing-key.pub"))),
        ["v2", ref name @ .., route @ ("manifests" | "blobs" | "referrers" | "tags"), last]
            if route != "tags" || last == "list" =>
        {
            if name.iter().any(|segment| segment.contains('/')) {
                return Err(NameError::malformed("path", &whole(), "no encoded slash"));
            }
            // containerd sends both when its mirror's path names the registry.
            let namespace = namespace.filter(|namespace| name.len() < 2 || name[0] != *namespace);
            let repository = Repository::parse(namespace, &name.join("/"))?;
            match route {
                "manifests" if last.contains(':') => Ok(Key::manifest(&repository, last.parse()?)),
                "manifests" => Key::tag(&repository, last),
                "blobs" => Ok(Key::blob(&repository, last.parse()?)),
                "referrers" => Ok(Key::new(Name::Referrers(repository, last.parse()?))),
                _ => Ok(Key::new(Name::Tags(repository))),
            }
        }
        _ => Err(NameError::Unknown(format!(
            "{} is not a path of the factory; assets are at /image/SCHEMATIC/VERSION/ASSET",
            text::quoted(&whole())
        ))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key(path: &str) -> Option<Key> {
        Target::parse(path, None).ok().map(|target| target.key().clone())
    }

    #[test]
    fn the_plain_spelling_keeps_only_the_escapes_that_matter() {
        for (given, plain) in [
            ("", "/"),
            ("/zstd/", "/"),
            ("//%71cow2//%68ealthz/", "/healthz"),
            ("/zstd/zstd/v2", "/zstd/v2"),
            ("/v2%2Fa/%2568/a%3Fb", "/v2%2Fa/%2568/a%3Fb"),
        ] {
            assert_eq!(plain_spelling(given), plain);
        }
    }

    /// The journal holds names as text, so a key that reads back otherwise is lost at the next start.
    #[test]
    fn a_name_that_parsing_changes_still_reads_back() {
        let build = format!("/image/{}/v1.2.3", "a".repeat(64));
        for path in [
            format!("{build}/a-x86_64-x86_64-i386.iso"),
            format!("{build}/a-.sha256"),
            format!("{build}/{}-i386", "a".repeat(194)),
            format!("/talosctl/1.2.3-{}", "a".repeat(94)),
            format!("/v2/docker.io/{}/tags/list", "a".repeat(247)),
        ] {
            let parsed = key(&path).expect(&path);
            assert_eq!(parsed.to_string().parse().as_ref(), Ok(&parsed));
        }
        for path in [
            format!("{build}/a.sha512.sha256"),
            format!("{build}/{}-i386", "a".repeat(195)),
            format!("/v2/docker.io/{}/tags/list", "a".repeat(248)),
        ] {
            assert_eq!(key(&path), None);
        }
        let longest = key(&format!("{build}/{}.raw", "a".repeat(196))).expect("a name of 200 bytes");
        assert_eq!(longest.with_suffix(".raw", ".raw.xz"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn every_spelling_of_an_asset_is_one_key(
            schematic in "[0-9a-fA-F]{64}",
            (v, version) in ("v?", "[1-9]\\.[1-9][0-9]?\\.[0-9](-alpha\\.[1-9])?"),
            (arch, extension) in ("amd64|x86_64|i386", "(-secureboot)?(\\.iso|\\.raw\\.xz)?"),
            (prefix, slash) in ("(/zstd|/qcow2)?", "/{1,3}"),
        ) {
            let path = format!("{prefix}{slash}image/{schematic}{slash}{v}{version}/metal-{arch}{extension}");
            let canonical = format!("/image/{}/v{version}/metal-amd64{extension}", schematic.to_lowercase());
            prop_assert_eq!(key(&path).map(|key| key.to_string()), Some(canonical));
        }

        #[test]
        fn a_key_is_safe_as_a_path_and_reads_back(
            start in "/(image/a{64}/v1\\.2\\.3|pxe/b{64}/1\\.2\\.3|talosctl/v1\\.2\\.3|v2|v2/ghcr\\.io)",
            rest in "(/(\\.\\.|%2e%2e|%2f|%00|manifests|blobs|tags|list|sha256:c{64}|[a-c.:_-]{1,4}|\\PC{1,3})){1,4}",
        ) {
            if let Some(key) = key(&format!("{start}{rest}")) {
                prop_assert!(key.to_string().bytes().all(|b| b.is_ascii_graphic() && !b"%?#\\\"".contains(&b)));
                prop_assert!(key.to_string().split('/').skip(1).all(|segment| !matches!(segment, "" | "." | "..")));
                prop_assert_eq!(key.to_string().parse(), Ok(key));
            }
        }
    }
}
