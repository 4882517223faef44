//! The value of `--registry`.

use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_with::DeserializeFromStr;

use super::{BaseUrl, BaseUrlError, FACTORY_HOST, NameError, Repository, canonical_registry};

/// `NAME[/PREFIX][=URL]`.
#[derive(Clone, Debug, PartialEq, DeserializeFromStr)]
pub(crate) struct RegistrySpec {
    pub(crate) name: String,
    /// Empty if the whole registry is mirrored.
    pub(crate) prefix: String,
    /// Where it is mirrored from, if that was given.
    pub(crate) url: Option<BaseUrl>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RegistryError {
    /// The name is not repeated, since it may hold a password.
    #[error("a registry is named without a scheme or a login: expected NAME[/PREFIX][=URL], such as ghcr.io")]
    UrlAsName,
    #[error(transparent)]
    Host(NameError),
    #[error(transparent)]
    Prefix(NameError),
    #[error("{FACTORY_HOST} is always mirrored; give its address with --upstream")]
    Factory,
    #[error(transparent)]
    Url(#[from] BaseUrlError),
}

impl RegistrySpec {
    /// Whether this mirrors all that `other` would.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.covers(&Repository { registry: Some(other.name.as_str().into()), name: other.prefix.as_str().into() })
    }

    /// The address of the registry itself.
    pub(crate) fn own_url(&self) -> Result<BaseUrl, BaseUrlError> {
        let host = if self.name == "docker.io" { "registry-1.docker.io" } else { &self.name };
        format!("https://{host}").parse()
    }

    pub(crate) fn covers(&self, repository: &Repository) -> bool {
        let rest = repository.name.strip_prefix(&self.prefix);
        repository.registry.as_deref() == Some(&self.name)
            && rest.is_some_and(|rest| self.prefix.is_empty() || rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for RegistrySpec {
    type Err = RegistryError;

    fn from_str(given: &str) -> Result<Self, RegistryError> {
        let (path, url) = match given.split_once('=') {
            Some((path, url)) => (path.trim(), Some(url)),
            None => (given.trim(), None),
        };
        if path.contains("://") || path.contains(['@', '?']) {
            return Err(RegistryError::UrlAsName);
        }
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let name = canonical_registry(name).map_err(RegistryError::Host)?;
        if name == FACTORY_HOST {
            return Err(RegistryError::Factory);
        }
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() {
            Repository::parse(Some(&name), prefix).map_err(RegistryError::Prefix)?;
        }
        let spec = Self { name, prefix: prefix.to_owned(), url: url.map(str::parse).transpose()? };
        spec.own_url()?;
        Ok(spec)
    }
}

impl Serialize for RegistrySpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { name, prefix, url } = self;
        match url {
            Some(url) => serializer.collect_str(&format_args!("{name}/{prefix}={}", url.with_secrets())),
            None => serializer.collect_str(&format_args!("{name}/{prefix}")),
        }
    }
}
