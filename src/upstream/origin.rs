//! The servers that the operator named. Nothing else is ever dialled first.

use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};
use serde_with::DeserializeFromStr;
use url::Url;

use super::credentials::{Credentials, Login};
use super::docker_config::DockerConfig;
use super::reloaded::Reloaded;
use crate::model::{FACTORY_HOST, Key, Repository, canonical_registry, text};

/// An HTTP or HTTPS URL that paths are appended to. It may hold credentials, which `Debug` leaves out.
#[derive(Clone, PartialEq, derive_more::Debug, DeserializeFromStr)]
#[debug("{}", self.public())]
pub(crate) struct BaseUrl(Url);

impl BaseUrl {
    /// Without credentials or a final slash.
    pub(crate) fn public(&self) -> String {
        format!("{}{}", self.0.origin().ascii_serialization(), self.0.path().trim_end_matches('/'))
    }

    /// `HOST[:PORT]`.
    pub(crate) fn host(&self) -> &str {
        &self.0[url::Position::BeforeHost..url::Position::AfterPort]
    }

    fn credentials(&self) -> Option<Credentials> {
        let decode = |part| percent_decode_str(part).collect::<Vec<u8>>();
        let given = !self.0.username().is_empty() || self.0.password().is_some();
        given.then(|| Credentials::basic(&decode(self.0.username()), &decode(self.0.password().unwrap_or_default())))
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        // The URL parser drops tabs and line ends, and U+FFFD stands for bytes that are already lost.
        if given.trim().contains(['\t', '\n', '\r', char::REPLACEMENT_CHARACTER]) {
            return Err("the URL has a control character or is not UTF-8; percent-encode its password".to_owned());
        }
        match Url::parse(given.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(Self(url)),
            _ => {
                let shown = text::quoted(given.rsplit('@').next().unwrap_or_default());
                Err(format!("{shown} is not a base URL: expected http://HOST[/PREFIX] or https://HOST[/PREFIX]"))
            }
        }
    }
}

impl Serialize for BaseUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

/// `NAME[/PREFIX][=URL]`.
#[derive(Clone, Debug, PartialEq, DeserializeFromStr)]
pub(crate) struct RegistrySpec {
    pub(super) name: String,
    pub(super) prefix: String,
    url: BaseUrl,
}

impl RegistrySpec {
    /// Whether this mirrors all that `other` would.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self.covers(&Repository { registry: Some(other.name.as_str().into()), name: other.prefix.as_str().into() })
    }

    pub(super) fn covers(&self, repository: &Repository) -> bool {
        let rest = repository.name.strip_prefix(&self.prefix);
        repository.registry.as_deref() == Some(&self.name)
            && rest.is_some_and(|rest| self.prefix.is_empty() || rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for RegistrySpec {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let (path, url) = given.trim().split_once('=').map_or((given.trim(), None), |(path, url)| (path, Some(url)));
        if path.contains("://") {
            let expected = "expected NAME[/PREFIX][=URL], such as ghcr.io";
            return Err(format!("a registry is named without a scheme: {expected}"));
        }
        let (name, prefix) = path.trim().split_once('/').unwrap_or((path.trim(), ""));
        let name = canonical_registry(name).map_err(|error| error.to_string())?;
        let prefix = prefix.trim_end_matches('/');
        if name == FACTORY_HOST {
            return Err(format!("{FACTORY_HOST} is always mirrored; give its address with --upstream"));
        }
        if !prefix.is_empty() {
            Repository::parse(Some(&name), prefix).map_err(|error| error.to_string())?;
        }
        let host = if name == "docker.io" { "registry-1.docker.io" } else { &name };
        let url = url.map_or_else(|| format!("https://{host}").parse(), str::parse)?;
        Ok(Self { name, prefix: prefix.to_owned(), url })
    }
}

impl Serialize for RegistrySpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}/{}={}", self.name, self.prefix, self.url.0))
    }
}

pub(crate) struct Origin {
    pub(super) base: String,
    /// `None` for a factory.
    pub(super) registry: Option<String>,
    /// What the base puts before each repository's name, such as a Harbor project and a slash.
    project: String,
    url: BaseUrl,
    auth_file: Option<Arc<Reloaded<Credentials>>>,
    docker: Option<Arc<Reloaded<DockerConfig>>>,
}

impl Origin {
    pub(super) fn factory(url: &BaseUrl, auth_file: Option<Arc<Reloaded<Credentials>>>) -> Self {
        Self { base: url.public(), registry: None, project: String::new(), url: url.clone(), auth_file, docker: None }
    }

    pub(super) fn registry(spec: &RegistrySpec, docker: Option<Arc<Reloaded<DockerConfig>>>) -> Self {
        let url = spec.url.clone();
        // As with containerd's `override_path`, a path that has `/v2` is the whole base.
        let project =
            format!("{}/", url.0.path().trim_end_matches('/')).split_once("/v2/").map(|(_, rest)| rest.to_owned());
        let base = url.public() + if project.is_some() { "" } else { "/v2" };
        Self {
            base,
            registry: Some(spec.name.clone()),
            project: project.unwrap_or_default(),
            url,
            auth_file: None,
            docker,
        }
    }

    /// What follows the base in the URL of `key`.
    pub(super) fn path_of(&self, key: &Key) -> String {
        let path = key.upstream_path();
        if self.registry.is_some() { path.replacen("/v2", "", 1) } else { path }
    }

    /// The origin's own name for a repository.
    pub(super) fn repository(&self, name: &str) -> String {
        format!("{}{name}", self.project)
    }

    /// A login for the address that is dialled comes before one for the registry that it stands in for.
    pub(super) fn login(&self, repository: &str) -> Login {
        let given =
            self.auth_file.as_ref().map(|file| Credentials::clone(&file.current())).or_else(|| self.url.credentials());
        let from_docker = || {
            let docker = self.docker.as_ref()?.current();
            let logins = [
                docker.login(self.url.host(), &self.repository(repository)),
                docker.login(self.registry.as_ref()?, repository),
            ];
            logins.into_iter().flatten().min_by_key(|login| !login.is_usable()).cloned()
        };
        given.map(Login::from).or_else(from_docker).unwrap_or_default()
    }
}
