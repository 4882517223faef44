//! The cache's address and the registries it stands in for, checked so that they print safely as YAML, TOML and CEL.

use std::fmt;

use url::{Host, Position, Url};

use crate::model::{FACTORY_HOST, NameError, RegistryError, RegistrySpec};

const REGISTRY_FORM: &str = "give NAME[/PREFIX][=URL], such as ghcr.io or ghcr.io/siderolabs";
const URL_FORM: &str = "give the cache's base address, such as http://cache.lan:8080";

#[derive(Debug, thiserror::Error)]
pub(super) enum MirrorError {
    #[error("--registry does not begin with a registry's host name ({0}); {REGISTRY_FORM}")]
    NoHost(NameError),
    #[error("--registry {0:?} is not a host name that clients take; {REGISTRY_FORM}")]
    OddHost(String),
    #[error("--registry: {0}")]
    Registry(RegistryError),
}

/// No message repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum CacheUrlError {
    #[error("--url does not begin with http:// or https://; {URL_FORM}")]
    Scheme,
    #[error("--url is not a URL ({0}); {URL_FORM}")]
    Syntax(#[from] url::ParseError),
    #[error(
        "--url holds credentials, which these settings would show to every tenant; \
         leave them out, and set them in the client's own registry authentication"
    )]
    Credentials,
    #[error("--url has a query or a fragment; {URL_FORM}")]
    Query,
    #[error("--url has characters that clients do not take in a host name or path; {URL_FORM}")]
    OddCharacters,
    #[error("--url is an address to listen on, which no client can dial; {URL_FORM}")]
    Unspecified,
}

pub(super) struct MirrorConfig {
    pub(super) url: CacheUrl,
    /// The factory first, then each registry once.
    pub(super) mirrors: Vec<Mirror>,
}

#[derive(Clone)]
pub(super) struct Mirror {
    pub(super) registry: String,
    /// Whether a node may go to the registry itself when the cache does not serve a pull.
    pub(super) fallback: bool,
}

impl MirrorConfig {
    pub(super) fn new(url: CacheUrl, registries: &[String], fallback: bool) -> Result<Self, MirrorError> {
        let mut mirrors = vec![Mirror { registry: FACTORY_HOST.to_owned(), fallback }];
        for setting in registries.iter().map(|setting| setting.trim()).filter(|setting| !setting.is_empty()) {
            let RegistrySpec { name: registry, prefix, .. } = match setting.parse() {
                Ok(spec) => spec,
                // It has its mirror already.
                Err(RegistryError::Factory) => continue,
                Err(RegistryError::Host(cause)) => return Err(MirrorError::NoHost(cause)),
                Err(other) => return Err(MirrorError::Registry(other)),
            };
            if !is_registry_name(&registry) {
                return Err(MirrorError::OddHost(registry));
            }
            // The cache refuses repositories outside a prefix, so nodes must be able to pull those directly.
            let fallback = fallback || !prefix.is_empty();
            match mirrors.iter_mut().find(|mirror| mirror.registry == registry) {
                Some(known) => known.fallback &= fallback,
                None => mirrors.push(Mirror { registry, fallback }),
            }
        }
        Ok(Self { url, mirrors })
    }

    /// The mirrors, and then one for images that are named after the cache itself, as many tools name the installer.
    /// Nodes dial a registry by HTTPS unless a mirror says otherwise.
    pub(super) fn with_own_name(&self) -> Vec<Mirror> {
        let is_new = |name: &&str| self.mirrors.iter().all(|mirror| mirror.registry != *name);
        let own_name = self.url.as_registry().filter(is_new);
        let own = own_name.map(|name| Mirror { registry: name.to_owned(), fallback: false });
        self.mirrors.iter().cloned().chain(own).collect()
    }
}

/// Whether an image reference that begins with `name` names a registry, rather than a user on Docker Hub.
fn is_registry_name(name: &str) -> bool {
    let (host, port) = name.split_once(':').map_or((name, None), |(host, port)| (host, Some(port)));
    let is_label = |label: &str| {
        label.starts_with(|first: char| first.is_ascii_alphanumeric())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    host.split('.').all(is_label) && port.map_or(host.contains('.') || host == "localhost", is_port)
}

/// The cache's base URL, with no trailing slash.
pub(super) struct CacheUrl {
    url: Url,
    base: String,
}

impl CacheUrl {
    pub(super) fn parse(text: &str) -> Result<Self, CacheUrlError> {
        let text = text.trim();
        if !["http://", "https://"].iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme)) {
            return Err(CacheUrlError::Scheme);
        }
        let url = Url::parse(text)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(CacheUrlError::Credentials);
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(CacheUrlError::Query);
        }
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/%".contains(&byte));
        if !url.domain().is_none_or(is_plain) || !is_plain(url.path()) {
            return Err(CacheUrlError::OddCharacters);
        }
        if url.port() == Some(0) || matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
            return Err(CacheUrlError::Unspecified);
        }
        // A trailing /v2, /zstd or /qcow2 is dropped, because each client's settings add the route that it needs.
        let base = url.as_str().trim_end_matches('/');
        let route =
            ["/v2", "/zstd", "/qcow2"].into_iter().find(|route| url.path().trim_end_matches('/').ends_with(route));
        let base = route.and_then(|route| base.strip_suffix(route)).unwrap_or(base).to_owned();
        Ok(Self { url, base })
    }

    /// The cache's name in an image reference. `None` if it has a path prefix or IPv6 address, as no reference can.
    pub(super) fn as_registry(&self) -> Option<&str> {
        let authority = &self.url[Position::BeforeHost..Position::AfterPort];
        let at_root = self.base == self.url[..Position::AfterPort];
        (at_root && !matches!(self.url.host(), Some(Host::Ipv6(_))) && is_registry_name(authority)).then_some(authority)
    }
}

impl fmt::Display for CacheUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)
    }
}
