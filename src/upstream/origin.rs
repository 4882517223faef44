//! The servers that the operator named. Nothing else is ever dialled first.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::credentials::{Credentials, Login};
use super::docker_config::DockerConfig;
use super::login_file::LoginFile;
use crate::model::{BaseUrl, Key, RegistrySpec};

pub(crate) struct Origin {
    pub(super) base: String,
    /// `None` for a factory.
    pub(super) registry: Option<String>,
    /// What the base puts before each repository's name, such as a Harbor project and a slash.
    project: String,
    url: BaseUrl,
    auth_file: Option<Arc<LoginFile<Credentials>>>,
    docker: Option<Arc<LoginFile<DockerConfig>>>,
}

impl Origin {
    pub(super) fn factory(url: &BaseUrl, auth_file: Option<Arc<LoginFile<Credentials>>>) -> Self {
        Self { base: url.public(), registry: None, project: String::new(), url: url.clone(), auth_file, docker: None }
    }

    pub(super) fn registry(spec: &RegistrySpec, docker: Option<Arc<LoginFile<DockerConfig>>>) -> Self {
        let url = spec.url.clone();
        // As with containerd's `override_path`, a path that has `/v2` is the whole base.
        let project = format!("{}/", url.with_secrets().path().trim_end_matches('/'))
            .split_once("/v2/")
            .map(|(_, rest)| rest.to_owned());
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
