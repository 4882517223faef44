//! Where misses are fetched from: factories, registries and the shared store. One attempt at a time; retries are
//! `fetch`'s business.

mod answer;
mod challenge;
mod client;
mod credentials;
mod docker_config;
mod origin;
pub(crate) mod probe;
mod reach;
mod reloaded;
mod shared;
mod source;
pub(crate) mod tls;
mod token;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use answer::{Answer, AttemptError};
pub(crate) use client::Hop as Link;
pub(crate) use origin::{BaseUrl, RegistrySpec};
pub(crate) use shared::{SharedError, SharedName, SharedStore, SharedStoreUrl};
pub(crate) use source::{Part, Request, Source};

use crate::model::{FACTORY_HOST, Key, Reference, parse_reference};
use credentials::Credentials;
use docker_config::DockerConfig;
use origin::Origin;
use reloaded::Reloaded;

/// Lists the caches that a request has passed through (RFC 8586).
pub(crate) const LOOP_HEADER: &str = "cdn-loop";
/// Names a build to a child cache. Unlike an `ETag`, it is known while the build is still arriving, and stays the same.
pub(crate) const BUILD_HEADER: &str = "x-talos-image-cache-build";
/// Tells a cache that stands in for a registry which one is meant. Real registries ignore it.
pub(crate) const REGISTRY_HEADER: &str = "x-talos-image-cache-registry";

/// A longer `Server` header is not kept.
pub(crate) const LONGEST_SERVER: usize = 255;

/// Empty lists and `None` mean "not given".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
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

impl Settings {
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
        registry.filter(|name| self.is_factory(name)).and_then(|_| key.upstream_path().parse().ok()).unwrap_or(key)
    }

    pub(crate) fn canonical_reference(&self, Reference { key, tag }: Reference) -> Reference {
        // Parsing it again under the factory's usual name also gives a version its `v`.
        let respell = |key: Key| {
            let canonical = self.canonical(key.clone());
            let image = canonical.image_reference().filter(|_| canonical != key);
            image.and_then(|image| parse_reference(&image).ok()).map_or(canonical, |parsed| parsed.key)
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
    settings: Settings,
    factories: Vec<Arc<Origin>>,
    registries: Vec<(RegistrySpec, Arc<Origin>)>,
    shared: Option<Arc<SharedStore>>,
    /// `None` when offline, so that nothing can dial by mistake.
    client: Option<Arc<client::Client>>,
}

impl Upstreams {
    /// Reads the files that `settings` name. Dials nothing.
    pub(crate) fn new(settings: Settings) -> Result<Self, String> {
        let mut given = settings
            .auth_file
            .as_deref()
            .map(|path| Reloaded::load(path, "auth file", Credentials::parse))
            .transpose()?;
        let urls = match settings.factories.as_slice() {
            [] => vec![format!("https://{FACTORY_HOST}").parse()?],
            urls => urls.to_vec(),
        };
        // The file's credentials go to the first upstream only: a fallback is usually someone else's.
        let factories = urls.iter().map(|url| Arc::new(Origin::factory(url, given.take()))).collect();

        let docker = settings
            .registry_auth_file
            .as_deref()
            .map(|path| Reloaded::load(path, "registry auth file", DockerConfig::parse))
            .transpose()?;
        let registries =
            settings.registries.iter().map(|spec| (spec.clone(), Arc::new(Origin::registry(spec, docker.clone()))));

        let tls = || tls::client_config(settings.ca_file.as_deref());
        let shared =
            settings.shared_store.as_ref().map(|url| SharedStore::new(url, settings.ca_file.as_deref()).map(Arc::new));
        Ok(Self {
            factories,
            registries: registries.collect(),
            shared: shared.transpose()?,
            client: (!settings.offline).then(|| client::Client::new(&tls()?).map(Arc::new)).transpose()?,
            settings,
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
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
