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
mod peers;
pub(crate) mod probe;
mod proxy;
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
pub(crate) use headers::{BUILD_HEADER, LONGEST_SERVER, LOOP_HEADER, PEER_HEADER, REGISTRY_HEADER};
pub(crate) use peers::{Favour, Holding, LOOKUP_PATH, Lookup, PeerView, Peers, QUESTION_PATIENCE};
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
    /// Comes before `factories`, and stands in for each registry that has no URL.
    #[serde(default)]
    pub(crate) parent: Option<BaseUrl>,
    #[serde(default)]
    pub(crate) peers: Vec<BaseUrl>,
    #[serde(default)]
    pub(crate) peer_auth_file: Option<PathBuf>,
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

    pub(crate) fn canonical_reference(&self, Reference { key, tag, lock }: Reference) -> Reference {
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
        Reference { key: respell(key), tag: tag.map(respell), lock }
    }

    /// These settings, with what a command gave on top.
    pub(crate) fn overlaid(&self, given: Self) -> Self {
        let other_parent = given.parent.is_some() && given.parent != self.parent;
        let other_factories = other_parent || (!given.factories.is_empty() && given.factories != self.factories);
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
            parent: if other_factories { given.parent } else { self.parent.clone() },
            peers: if given.peers.is_empty() { self.peers.clone() } else { given.peers },
            peer_auth_file: given.peer_auth_file.or_else(|| self.peer_auth_file.clone()),
        }
    }
}

pub(crate) struct Upstreams {
    settings: UpstreamSettings,
    factories: Vec<Arc<Origin>>,
    registries: Vec<(RegistrySpec, Arc<Origin>)>,
    shared: Option<Arc<SharedStore>>,
    peers: Option<Arc<Peers>>,
    /// `None` when offline, so that nothing can dial by mistake.
    client: Option<Arc<client::Client>>,
}

impl Upstreams {
    /// Reads the files that `settings` name. Dials nothing.
    pub(crate) fn new(settings: UpstreamSettings) -> Result<Self, SetupError> {
        let mut given = load_logins(settings.auth_file.as_deref(), "auth file", Credentials::parse)?;
        let docker = load_logins(settings.registry_auth_file.as_deref(), "registry auth file", DockerConfig::parse)?;
        let mut registries = Vec::new();
        for spec in &settings.registries {
            let origin = match (&spec.url, &settings.parent) {
                (Some(url), _) => Origin::registry(&spec.name, url.clone(), None, docker.clone()),
                (None, Some(parent)) => Origin::registry(&spec.name, parent.clone(), given.clone(), docker.clone()),
                (None, None) => Origin::registry(&spec.name, spec.own_url()?, None, docker.clone()),
            };
            registries.push((spec.clone(), Arc::new(origin)));
        }

        let mut urls: Vec<BaseUrl> = settings.parent.iter().chain(&settings.factories).cloned().collect();
        if urls.is_empty() {
            urls.push(format!("https://{FACTORY_HOST}").parse()?);
        }
        // The file's credentials go to the first upstream only: a fallback is usually someone else's.
        let factories = urls.iter().map(|url| Arc::new(Origin::factory(url, given.take()))).collect();

        let ca_file = settings.ca_file.as_deref();
        let shared = match &settings.shared_store {
            Some(url) => Some(Arc::new(SharedStore::new(url, ca_file)?)),
            None => None,
        };
        let client = if settings.offline {
            None
        } else {
            proxy::check_environment()?;
            Some(Arc::new(client::Client::new(&tls::client_config(ca_file)?)?))
        };
        let peer_login = load_logins(settings.peer_auth_file.as_deref(), "peer auth file", Credentials::parse)?;
        let peers = match settings.peers.as_slice() {
            [] => None,
            urls => Some(Arc::new(Peers::new(urls, &tls::client_config(ca_file)?, peer_login.as_ref()))),
        };
        Ok(Self { settings, factories, registries, shared, peers, client })
    }

    pub(crate) fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    /// The `Server` header of the first factory that has sent one.
    pub(crate) fn factory_server(&self) -> Option<http::HeaderValue> {
        self.factories.iter().find_map(|factory| factory.server())
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.client.is_none()
    }

    pub(crate) fn shared(&self) -> Option<&Arc<SharedStore>> {
        self.shared.as_ref()
    }

    pub(crate) fn peers(&self) -> Option<&Arc<Peers>> {
        self.peers.as_ref()
    }

    /// Whether it mirrors no registry by name, so that an image of one is served only if it is pinned.
    pub(crate) fn serves_only_pins(&self) -> bool {
        self.is_offline() && self.settings.registries.is_empty()
    }

    /// Whether there is anywhere to ask for a miss.
    pub(crate) fn has_sources(&self) -> bool {
        !self.is_offline() || self.shared.is_some() || self.peers.is_some()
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

    /// Where to ask for `key`, in order. Peers and the shared store have the one agreed build of what never changes, but
    /// only an old copy of the rest.
    pub(crate) fn sources(&self, key: &Key, favour: Favour) -> Vec<Source> {
        let is_changeable = key.kind().is_changeable();
        let favour = if is_changeable || self.is_offline() { Favour::Share } else { favour };
        let peers = self.peers.clone().map(|peers| Source::Peers(peers, favour));
        let copies = peers.into_iter().chain(self.shared.clone().map(Source::Shared));
        let origins = self.origins(key).filter_map(|origin| self.source(origin));
        if is_changeable { origins.chain(copies).collect() } else { copies.chain(origins).collect() }
    }

    /// Where to post a schematic, in order.
    pub(crate) fn schematic_sources(&self) -> Vec<Source> {
        let peers = self.peers.clone().map(|peers| Source::Peers(peers, Favour::Share));
        self.factories.iter().filter_map(|factory| self.source(factory)).chain(peers).collect()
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
