//! Names of registries and their repositories.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{NameError, text};

/// The name that image references give the factory. It stands for `--upstream`, wherever that is.
pub(crate) const FACTORY_HOST: &str = "factory.talos.dev";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Repository {
    /// `None` is the factory.
    pub(crate) registry: Option<Arc<str>>,
    pub(crate) name: Arc<str>,
}

impl Repository {
    /// The registry is `namespace`, else a first segment of `path` that looks like a host, else the factory.
    pub(crate) fn parse(namespace: Option<&str>, path: &str) -> Result<Self, NameError> {
        let (registry, name) = match (namespace, path.split_once('/')) {
            (Some(namespace), _) => (Some(canonical_registry(namespace)?), path),
            (None, Some((first, rest))) if is_host(first) => (Some(canonical_registry(first)?), rest),
            (None, _) => (None, path),
        };
        let registry = registry.filter(|registry| registry != FACTORY_HOST);
        let official = registry.as_deref() == Some("docker.io") && !name.contains('/');
        let prefix = if official { "library/" } else { "" };
        if prefix.len() + name.len() > 255 || !name.split('/').all(is_component) {
            return Err(NameError::malformed("repository name", name, "lower-case words such as siderolabs/kubelet"));
        }
        // Its stored name would read as another registry's.
        if registry.is_none() && name.split('/').next().is_some_and(is_host) {
            return Err(NameError::Unknown(format!("the factory has no repository {}", text::quoted(name))));
        }
        Ok(Self { registry: registry.map(Arc::from), name: [prefix, name].concat().into() })
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.registry {
            Some(registry) => write!(f, "{registry}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A host as an image's name has it.
#[derive(serde_with::DeserializeFromStr)]
pub(crate) struct HostName(pub(crate) String);

impl FromStr for HostName {
    type Err = NameError;

    fn from_str(given: &str) -> Result<Self, NameError> {
        canonical_registry(given.trim()).map(Self)
    }
}

pub(super) fn is_host(segment: &str) -> bool {
    segment.contains(['.', ':']) || segment.eq_ignore_ascii_case("localhost")
}

/// Lower-cases a registry's name and gives Docker Hub's three names as one.
pub(crate) fn canonical_registry(given: &str) -> Result<String, NameError> {
    let well_formed = given.len() <= 255
        && given.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && given.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:[]".contains(&b));
    if !well_formed || !is_host(given) {
        let message =
            format!("{} is not a registry's name, which looks like ghcr.io or HOST:PORT", text::quoted(given));
        return Err(NameError::Unknown(message));
    }
    let name = given.to_ascii_lowercase();
    Ok(match name.as_str() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".to_owned(),
        _ => name,
    })
}

pub(super) fn is_component(component: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    component.starts_with(is_letter)
        && component.ends_with(is_letter)
        && component.split(is_letter).all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|b| b == b'-'))
}

pub(super) fn check_tag(tag: &str) -> Result<(), NameError> {
    let well_formed = tag.len() <= 128
        && tag.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && tag.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-' | b'_'));
    if well_formed { Ok(()) } else { Err(NameError::malformed("tag", tag, "letters, digits, dots and dashes")) }
}
