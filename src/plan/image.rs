//! Images as Talos and Kubernetes name them.

use crate::model::yaml::{Field, FieldError};
use crate::model::{ImageName, Installer, NameError, Repository, asset};

/// An image that a node pulls. It has a tag, a digest or both.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, derive_more::Deref, derive_more::Display)]
pub(super) struct Image(ImageName);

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
    /// The pause image.
    Sandbox,
}

/// A value, with the field and file that state it.
#[derive(Clone)]
pub(super) struct Stated<T> {
    pub(super) value: T,
    pub(super) place: String,
}

impl<T> Stated<T> {
    pub(super) fn at(field: &Field, value: T) -> Self {
        Self { value, place: field.place() }
    }
}

impl Component {
    pub(super) fn has_kubernetes_version(self) -> bool {
        !matches!(self, Self::Etcd | Self::CoreDns | Self::Flannel | Self::Sandbox)
    }
}

impl Image {
    pub(super) fn parse(given: &str) -> Result<Self, NameError> {
        let mut image = ImageName::parse(given)?;
        if image.is_bare() {
            image.tag = Some(ImageName::DEFAULT_TAG.to_owned());
        }
        Ok(Self(image))
    }

    /// A built installer is the factory's, under whatever host and project a node knows it.
    pub(super) fn at_the_factory(mut self) -> Self {
        if let Some(Installer::Built { name, schematic }) = self.installer() {
            self.0.repository = Repository { registry: None, name: format!("{name}/{schematic}").into() };
        }
        self
    }

    pub(super) fn read(field: &Field) -> Result<Option<Self>, FieldError> {
        // The parser's error would quote the value.
        let malformed = |_| field.error("expected an image such as ghcr.io/siderolabs/kubelet:v1.35.6");
        field.word()?.map(|given| Self::parse(given).map_err(malformed)).transpose()
    }

    pub(super) fn tagged(self, tag: String) -> Self {
        Self(ImageName { tag: Some(tag), digest: None, ..self.0 })
    }

    /// The same image of another release. A flavour such as the kubelet's `-slim` stays.
    pub(super) fn of_version(self, version: &str) -> Self {
        let own = self.version().unwrap_or_default();
        let tag = self.tag.as_deref().unwrap_or_default();
        let flavour = tag.trim_start_matches('v').strip_prefix(own.trim_start_matches('v')).unwrap_or_default();
        let tag = format!("{version}{flavour}");
        self.tagged(tag)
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
            "pause" => Component::Sandbox,
            _ => return None,
        })
    }

    pub(super) fn installer(&self) -> Option<Installer<'_>> {
        Installer::of(&self.repository.name)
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
