//! The servers that the operator named. Nothing else is ever dialled first.

use std::sync::{Arc, PoisonError, RwLock};

use http::{HeaderMap, HeaderValue, header};
use percent_encoding::percent_decode_str;

use super::credentials::{Credentials, Login};
use super::docker_config::DockerConfig;
use super::headers::LONGEST_SERVER;
use super::login_file::LoginFile;
use crate::model::{BaseUrl, Key};

pub(crate) struct Origin {
    pub(super) base: String,
    /// `None` for a factory.
    pub(super) registry: Option<String>,
    /// What the base puts before each repository's name, such as a Harbor project and a slash.
    project: String,
    pub(super) is_peer: bool,
    url: BaseUrl,
    auth_file: Option<Arc<LoginFile<Credentials>>>,
    docker: Option<Arc<LoginFile<DockerConfig>>>,
    /// What it calls itself. Clients tell the factory's editions apart by that.
    server: RwLock<Option<HeaderValue>>,
}

impl Origin {
    pub(super) fn factory(url: &BaseUrl, auth_file: Option<Arc<LoginFile<Credentials>>>) -> Self {
        Self {
            base: url.public(),
            registry: None,
            project: String::new(),
            is_peer: false,
            url: url.clone(),
            auth_file,
            docker: None,
            server: RwLock::default(),
        }
    }

    pub(super) fn peer(url: &BaseUrl, auth_file: Option<Arc<LoginFile<Credentials>>>) -> Self {
        Self { is_peer: true, ..Self::factory(url, auth_file) }
    }

    pub(super) fn registry(
        name: &str,
        url: BaseUrl,
        auth_file: Option<Arc<LoginFile<Credentials>>>,
        docker: Option<Arc<LoginFile<DockerConfig>>>,
    ) -> Self {
        // As with containerd's `override_path`, a path that has `/v2` is the whole base.
        let project = format!("{}/", url.with_secrets().path().trim_end_matches('/'))
            .split_once("/v2/")
            .map(|(_, rest)| rest.to_owned());
        let base = url.public() + if project.is_some() { "" } else { "/v2" };
        Self {
            base,
            registry: Some(name.to_owned()),
            project: project.unwrap_or_default(),
            is_peer: false,
            url,
            auth_file,
            docker,
            server: RwLock::default(),
        }
    }

    /// `headers` are those of an answer of its own, not of a CDN that it redirected to.
    pub(super) fn note_server(&self, headers: &HeaderMap) {
        let Some(name) = headers.get(header::SERVER).filter(|name| name.len() <= LONGEST_SERVER) else { return };
        // The original would keep the whole of the connection's buffer alive.
        let copy = HeaderValue::from_bytes(name.as_bytes()).ok();
        *self.server.write().unwrap_or_else(PoisonError::into_inner) = copy;
    }

    pub(super) fn server(&self) -> Option<HeaderValue> {
        self.server.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// What follows the base in the URL of `key`.
    pub(super) fn path_of(&self, key: &Key) -> String {
        if self.is_peer {
            return key.to_string();
        }
        let path = key.upstream_path();
        if self.registry.is_some() { path.replacen("/v2", "", 1) } else { path }
    }

    /// The origin's own name for a repository.
    pub(super) fn repository(&self, name: &str) -> String {
        format!("{}{name}", self.project)
    }

    /// A login for the address that is dialled comes before one for the registry that it stands in for.
    pub(super) fn login(&self, repository: &str) -> Login {
        let given = match &self.auth_file {
            Some(file) => Some(Credentials::clone(&file.current())),
            None => credentials_in(&self.url),
        };
        match given {
            Some(credentials) => credentials.into(),
            None => self.docker_login(repository).unwrap_or_default(),
        }
    }

    fn docker_login(&self, repository: &str) -> Option<Login> {
        let docker = self.docker.as_ref()?.current();
        let for_address = docker.login(self.url.host(), &self.repository(repository));
        let for_registry = docker.login(self.registry.as_ref()?, repository);
        [for_address, for_registry].into_iter().flatten().min_by_key(|login| !login.is_usable()).cloned()
    }
}

fn credentials_in(url: &BaseUrl) -> Option<Credentials> {
    let url = url.with_secrets();
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let decode = |part| percent_decode_str(part).collect::<Vec<u8>>();
    Some(Credentials::basic(&decode(url.username()), &decode(url.password().unwrap_or_default())))
}
