//! How one node departs from Talos's defaults.

use std::collections::{BTreeMap, BTreeSet};

use super::image::{Component, Image, Stated};

/// What a configuration leaves unsaid depends on whether more is still to be generated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Base {
    /// It is all that the node gets, so a component with no image has the one that is compiled into Talos.
    Whole,
    /// It patches what `talosctl gen config` will write, which names each image at the cluster's version.
    Generated,
    /// It could be meant either way.
    Either,
}

pub(super) struct Machine {
    pub(super) base: Base,
    pub(super) is_worker: bool,
    pub(super) installer: Option<Stated<Image>>,
    pub(super) images: BTreeMap<Component, Stated<Image>>,
    pub(super) disabled: BTreeSet<Component>,
    /// The registries that it has a mirror for. `*` is all.
    pub(super) mirrors: BTreeSet<String>,
    pub(super) platform: Option<Stated<String>>,
}

impl Machine {
    /// The control plane runs or deploys the rest, so a worker has no say in those.
    pub(super) fn decides(&self, component: Component) -> bool {
        !self.is_worker || matches!(component, Component::Kubelet | Component::Sandbox)
    }

    /// The images that it names for the components that it runs.
    pub(super) fn images_in_use(&self) -> impl Iterator<Item = (Component, &Stated<Image>)> {
        let all = self.images.iter().map(|(component, image)| (*component, image));
        all.filter(|(component, _)| self.decides(*component) && !self.disabled.contains(component))
    }
}
