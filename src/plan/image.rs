//! Images as Talos and Kubernetes name them.

use std::fmt;

use crate::model::yaml::{Field, FieldError};
use crate::model::{Digest, FACTORY_HOST, Key, Repository, asset};

/// Checked, and so safe in YAML and in a shell's command.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Image {
    repository: Repository,
    pub(super) tag: Option<String>,
    pub(super) digest: Option<Digest>,
}

/// The images that Talos chooses unless a configuration does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Component {
    Kubelet,
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Etcd,
    CoreDns,
    Flannel,
}

impl Component {
    pub(super) fn has_kubernetes_version(self) -> bool {
        !matches!(self, Self::Etcd | Self::CoreDns | Self::Flannel)
    }
}

impl Image {
    /// Unlike in a REF, a name with no host is always Docker Hub's.
    pub(super) fn parse(given: &str) -> Option<Self> {
        let (rest, digest) = match given.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse().ok()?)),
            None => (given, None),
        };
        let (path, tag) = match rest.rsplit_once(':') {
            Some((path, tag)) if !tag.contains('/') => (path, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let has_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (host, name) = path.split_once('/').filter(has_host).unwrap_or(("docker.io", path));
        // Nodes often know the factory by a cache's or a mirror's name.
        let repository = match installer_of(name) {
            Some((installer, id)) => Repository::parse(None, &format!("{installer}/{id}")),
            None => Repository::parse(Some(host), name),
        };
        let repository =
            repository.ok().filter(|repository| tag.is_none_or(|tag| Key::tag(repository, tag).is_ok()))?;
        Some(Self { repository, tag: tag.map(str::to_owned), digest })
    }

    pub(super) fn read(field: &Field) -> Result<Option<Self>, FieldError> {
        let malformed = || field.error("expected an image such as ghcr.io/siderolabs/kubelet:v1.35.6");
        field.word()?.map(|given| Self::parse(given).ok_or_else(malformed)).transpose()
    }

    pub(super) fn tagged(self, tag: String) -> Self {
        Self { tag: Some(tag), digest: None, ..self }
    }

    fn last_name(&self) -> &str {
        self.repository.name.rsplit('/').next().unwrap_or_default()
    }

    /// What one of talosctl's defaults is for.
    pub(super) fn component(&self) -> Option<Component> {
        Some(match self.last_name() {
            "kubelet" => Component::Kubelet,
            "kube-apiserver" => Component::ApiServer,
            "kube-controller-manager" => Component::ControllerManager,
            "kube-scheduler" => Component::Scheduler,
            "kube-proxy" => Component::Proxy,
            "etcd" => Component::Etcd,
            "coredns" => Component::CoreDns,
            "flannel" | "install-cni" | "kube-network-policies" => Component::Flannel,
            _ => return None,
        })
    }

    /// The installer's name and the schematic's ID.
    pub(super) fn factory_installer(&self) -> Option<(&str, &str)> {
        installer_of(&self.repository.name)
    }

    /// Whether it is the factory's or Sidero's own, whose tags are versions of Talos.
    pub(super) fn is_official_installer(&self) -> bool {
        self.factory_installer().is_some() || self.repository.name.ends_with("siderolabs/installer")
    }

    /// The release in the tag, without a flavour such as the kubelet's `-slim`.
    pub(super) fn version(&self) -> Option<String> {
        let mut parts = self.tag.as_deref()?.split('-');
        let release = parts.next()?;
        let prerelease = parts.next().filter(|part| ["alpha.", "beta.", "rc."].iter().any(|is| part.starts_with(is)));
        let version = prerelease.map_or_else(|| release.to_owned(), |prerelease| format!("{release}-{prerelease}"));
        asset::version(&version).ok().map(Into::into)
    }

    /// The value of `--registry` that it needs. A mirror of a whole shared registry would take in private images too.
    pub(super) fn registry(&self) -> Option<String> {
        let host = self.repository.registry.as_deref()?;
        Some(match self.repository.name.split_once('/') {
            Some((owner, _)) if host != "registry.k8s.io" => format!("{host}/{owner}"),
            _ => host.to_owned(),
        })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.repository.registry.as_deref().unwrap_or(FACTORY_HOST), self.repository.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

fn installer_of(repository: &str) -> Option<(&str, &str)> {
    let mut segments = repository.rsplit('/');
    let (id, name) = (segments.next()?, segments.next()?);
    (asset::schematic_id(id).is_ok() && installer_name(name).is_ok()).then_some((name, id))
}

pub(crate) fn installer_name(given: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    if given.len() <= 100 && given.split('-').all(is_word) && given.split('-').any(|word| word == "installer") {
        Ok(given.to_owned())
    } else {
        Err("expected [PLATFORM-]installer[-secureboot], such as metal-installer")
    }
}
