//! Where misses are fetched from: factories, registries and the shared store. One attempt at a time; retries are
//! `fetch`'s business.

mod answer;
mod challenge;
mod client;
mod credentials;
mod docker_config;
mod error;
mod headers;
mod login_file;
mod origin;
pub(crate) mod probe;
mod reach;
mod receive_buffer;
mod request;
mod shared;
mod source;
pub(crate) mod tls;
mod token;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use answer::{Answer, Answered, AttemptError};
pub(crate) use error::SetupError;
pub(crate) use headers::{BUILD_HEADER, LONGEST_SERVER, LOOP_HEADER, REGISTRY_HEADER};
pub(crate) use receive_buffer::ReceiveBuffer;
pub(crate) use request::{Hop, Part, Request};
pub(crate) use shared::{SharedError, SharedName, SharedStore, SharedStoreUrl, SharedUrlError};
pub(crate) use source::Source;

use crate::model::{BaseUrl, FACTORY_HOST, Key, Reference, RegistrySpec, parse_reference};
use credentials::Credentials;
use docker_config::DockerConfig;
use login_file::LoginFile;
use origin::Origin;

/// Empty lists and `None` mean "not given".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UpstreamSettings {
    pub(crate) factories: Vec<BaseUrl>,
    /// The hosts that mean the factory in an image's name: those that were given, and each of `factories`.
    pub(crate) factory_names: Vec<String>,
    pub(crate) auth_file: Option<PathBuf>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) registries: Vec<RegistrySpec>,
    pub(crate) registry_auth_file: Option<PathBuf>,
    pub(crate) offline: bool,
    pub(crate) shared_store: Option<SharedStoreUrl>,
}

impl UpstreamSettings {
    /// Adds a list's registries, except where one is set already: its longer prefix must not lead past a mirror.
    pub(crate) fn add_missing_registries(&mut self, listed: Vec<RegistrySpec>) {
        for registry in listed {
            if !self.registries.iter().any(|set| set.includes(&registry)) {
                self.registries.push(registry);
            }
        }
    }

    /// A host that `--registry` names is that registry, whatever else it is.
    fn is_factory(&self, host: &str) -> bool {
        self.factory_names.iter().any(|own| own == host) && self.registries.iter().all(|spec| spec.name != host)
    }

    pub(crate) fn own_names(&self) -> Vec<String> {
        self.factory_names.iter().filter(|name| self.is_factory(name)).cloned().collect()
    }

    /// The name under which `key` is stored.
    pub(crate) fn canonical(&self, key: Key) -> Key {
        let registry = key.repository().and_then(|repository| repository.registry.as_deref());
        if registry.is_some_and(|name| self.is_factory(name)) {
            key.upstream_path().parse().unwrap_or(key)
        } else {
            key
        }
    }

    pub(crate) fn canonical_reference(&self, Reference { key, tag }: Reference) -> Reference {
        // Parsing it again under the factory's usual name also gives a version its `v`.
        let respell = |key: Key| {
            let canonical = self.canonical(key.clone());
            if canonical == key {
                return key;
            }
            match canonical.image_reference().map(|image| parse_reference(&image)) {
                Some(Ok(parsed)) => parsed.key,
                _ => canonical,
            }
        };
        Reference { key: respell(key), tag: tag.map(respell) }
    }

    /// These settings, with what a command gave on top.
    pub(crate) fn overlaid(&self, given: Self) -> Self {
        let other_factories = !given.factories.is_empty() && given.factories != self.factories;
        let kept_registries = self.registries.iter().filter(|registry| !given.registries.contains(registry)).cloned();
        Self {
            // Credentials belong to the upstream that they were given with.
            auth_file: given.auth_file.or_else(|| self.auth_file.clone().filter(|_| !other_factories)),
            factories: if other_factories { given.factories } else { self.factories.clone() },
            factory_names: self
                .factory_names
                .iter()
                .cloned()
                .chain(given.factory_names.into_iter().filter(|name| !self.factory_names.contains(name)))
                .collect(),
            ca_file: given.ca_file.or_else(|| self.ca_file.clone()),
            registries: given.registries.iter().cloned().chain(kept_registries).collect(),
            registry_auth_file: given.registry_auth_file.or_else(|| self.registry_auth_file.clone()),
            offline: self.offline || given.offline,
            shared_store: self.shared_store.clone(),
        }
    }
}

pub(crate) struct Upstreams {
    settings: UpstreamSettings,
    factories: Vec<Arc<Origin>>,
    registries: Vec<(RegistrySpec, Arc<Origin>)>,
    shared: Option<Arc<SharedStore>>,
    /// `None` when offline, so that nothing can dial by mistake.
    client: Option<Arc<client::Client>>,
}

impl Upstreams {
    /// Reads the files that `settings` name. Dials nothing.
    pub(crate) fn new(settings: UpstreamSettings) -> Result<Self, SetupError> {
        let mut given = load_logins(settings.auth_file.as_deref(), "auth file", Credentials::parse)?;
        let urls = match settings.factories.as_slice() {
            [] => vec![format!("https://{FACTORY_HOST}").parse()?],
            urls => urls.to_vec(),
        };
        // The file's credentials go to the first upstream only: a fallback is usually someone else's.
        let factories = urls.iter().map(|url| Arc::new(Origin::factory(url, given.take()))).collect();

        let docker = load_logins(settings.registry_auth_file.as_deref(), "registry auth file", DockerConfig::parse)?;
        let with_origin = |spec: &RegistrySpec| (spec.clone(), Arc::new(Origin::registry(spec, docker.clone())));
        let registries = settings.registries.iter().map(with_origin).collect();

        let ca_file = settings.ca_file.as_deref();
        let shared = match &settings.shared_store {
            Some(url) => Some(Arc::new(SharedStore::new(url, ca_file)?)),
            None => None,
        };
        let client =
            if settings.offline { None } else { Some(Arc::new(client::Client::new(&tls::client_config(ca_file)?)?)) };
        Ok(Self { settings, factories, registries, shared, client })
    }

    pub(crate) fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.client.is_none()
    }

    pub(crate) fn shared(&self) -> Option<&Arc<SharedStore>> {
        self.shared.as_ref()
    }

    /// Whether `key` is the factory's, or in a registry that is mirrored.
    pub(crate) fn covers(&self, key: &Key) -> bool {
        !key.kind().is_registry() || self.origins(key).next().is_some()
    }

    fn origins(&self, key: &Key) -> impl Iterator<Item = &Arc<Origin>> {
        let repository = key.repository().filter(|repository| repository.registry.is_some());
        let factories = if repository.is_none() { self.factories.as_slice() } else { &[] };
        // The longest prefix wins, and of equals the first.
        let covering =
            self.registries.iter().rev().filter(|(spec, _)| repository.as_ref().is_some_and(|r| spec.covers(r)));
        factories.iter().chain(covering.max_by_key(|(spec, _)| spec.prefix.len()).map(|(_, origin)| origin))
    }

    /// Where to ask for `key`, in order. The shared store has the one agreed build of what never changes, but only an
    /// old copy of the rest.
    pub(crate) fn sources(&self, key: &Key) -> Vec<Source> {
        let mut sources: Vec<Source> = self.origins(key).filter_map(|origin| self.source(origin)).collect();
        if let Some(shared) = self.shared.clone() {
            sources.insert(if key.kind().is_changeable() { sources.len() } else { 0 }, Source::Shared(shared));
        }
        sources
    }

    /// Where to post a schematic, in order.
    pub(crate) fn factories(&self) -> Vec<Source> {
        self.factories.iter().filter_map(|factory| self.source(factory)).collect()
    }

    fn source(&self, origin: &Arc<Origin>) -> Option<Source> {
        Some(Source::Origin(source::Server { origin: Arc::clone(origin), client: self.client.clone()?, alias: None }))
    }
}

fn load_logins<T: 'static, E: std::error::Error + Send + Sync + 'static>(
    path: Option<&Path>,
    what: &'static str,
    parse: fn(&[u8]) -> Result<T, E>,
) -> Result<Option<Arc<LoginFile<T>>>, SetupError> {
    let Some(path) = path else { return Ok(None) };
    Ok(Some(LoginFile::load(path, what, parse)?))
}
