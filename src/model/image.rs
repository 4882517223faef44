//! An image's name as container tools spell it.

use std::fmt;

use super::repository::{check_tag, is_host};
use super::{Digest, FACTORY_HOST, NameError, Repository};

/// `[HOST/]NAME[:TAG][@DIGEST]`. It is checked, and so is safe in YAML and in a shell's command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ImageName {
    pub(crate) repository: Repository,
    /// `None` if none was written.
    pub(crate) tag: Option<String>,
    pub(crate) digest: Option<Digest>,
}

impl ImageName {
    /// The tag that a name with neither a tag nor a digest stands for.
    pub(crate) const DEFAULT_TAG: &str = "latest";

    /// A name with no host is Docker Hub's.
    pub(crate) fn parse(given: &str) -> Result<Self, NameError> {
        match given.split_once('/') {
            Some((host, rest)) if is_host(host) => Self::in_registry(host, rest),
            _ => Self::in_registry("docker.io", given),
        }
    }

    /// `given` is `NAME[:TAG][@DIGEST]`.
    pub(super) fn in_registry(host: &str, given: &str) -> Result<Self, NameError> {
        let (tagged, digest) = split_off(given, '@');
        let (name, tag) = split_off(tagged, ':');
        // A schematic's ID may be written in either case.
        let name = if host.eq_ignore_ascii_case(FACTORY_HOST) { name.to_ascii_lowercase() } else { name.to_owned() };
        let repository = Repository::parse(Some(host), &name)?;
        let digest = digest.map(str::parse).transpose()?;
        if let Some(tag) = tag {
            check_tag(tag)?;
        }
        Ok(Self { repository, tag: tag.map(str::to_owned), digest })
    }

    /// Whether `given` names its registry, and does not leave it to be Docker Hub.
    pub(crate) fn has_host(given: &str) -> bool {
        given.split_once('/').is_some_and(|(first, _)| is_host(first))
    }

    /// The registry's name, as a node asks for it.
    pub(crate) fn host(&self) -> &str {
        self.repository.registry.as_deref().unwrap_or(FACTORY_HOST)
    }

    /// Whether it has neither a tag nor a digest.
    pub(crate) fn is_bare(&self) -> bool {
        self.tag.is_none() && self.digest.is_none()
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((start, rest)) => (start, Some(rest)),
        None => (text, None),
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host(), self.repository.name)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}
