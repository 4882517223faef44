//! What the flags and files ask for, before talosctl and the factory have had their say.

use std::collections::{BTreeMap, BTreeSet};

use super::error::PlanError;
use super::image::{Component, Image};
use super::request::Request;
use super::schematic::Schematic;
use crate::model::Installer;

#[derive(Default)]
pub(super) struct Needs {
    pub(super) talos: Claims,
    pub(super) kubernetes: Claims,
    pub(super) builds: Vec<Build>,
    /// Installers that a schematic and a version do not describe.
    pub(super) other_installers: BTreeSet<Image>,
    /// Images of pods, containers and extensions.
    pub(super) workloads: BTreeSet<Image>,
    pub(super) machines: Vec<Machine>,
    /// Fields that may lead to images which cannot be known here.
    pub(super) gaps: BTreeSet<String>,
}

/// A schematic, with an installer if one is needed.
pub(super) struct Build {
    pub(super) schematic: Schematic,
    pub(super) installer: Option<String>,
}

/// A node's platform, with the place that states it.
pub(super) struct StatedPlatform {
    pub(super) platform: String,
    pub(super) place: String,
}

/// How one node departs from Talos's defaults.
#[derive(Default)]
pub(super) struct Machine {
    pub(super) is_worker: bool,
    pub(super) images: BTreeMap<Component, Image>,
    pub(super) disabled: BTreeSet<Component>,
    pub(super) platform: Option<StatedPlatform>,
}

/// Each version that was stated, and where first.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<String, String>);

impl Claims {
    pub(super) fn add(&mut self, version: Option<String>, place: &str) {
        if let Some(version) = version {
            self.0.entry(version).or_insert_with(|| place.to_owned());
        }
    }

    pub(super) fn agreed(&self, product: &'static str) -> Result<Option<String>, PlanError> {
        let mut claims = self.0.iter().map(|(version, place)| format!("{place} says {version}"));
        match (claims.next(), claims.next()) {
            (Some(first), Some(second)) => Err(PlanError::Contradiction { product, first, second }),
            _ => Ok(self.0.keys().next().cloned()),
        }
    }
}

impl Needs {
    pub(super) fn add_build(&mut self, schematic: Schematic, installer: Option<String>) {
        self.builds.push(Build { schematic, installer });
    }

    pub(super) fn add_installer(&mut self, image: Image, place: &str) {
        let version = image.version();
        let has_plain_version = version.is_some() && version == image.tag && image.digest.is_none();
        if image.installer().is_some() {
            self.talos.add(version, place);
        }
        if let Some(Installer::Built { name, schematic }) = image.installer() {
            self.add_build(Schematic::Id(schematic.to_owned()), has_plain_version.then(|| name.to_owned()));
            if has_plain_version {
                return;
            }
        }
        self.other_installers.insert(image);
    }

    pub(super) fn add_gap(&mut self, file: &str, field: &str, cause: &str) {
        if self.gaps.insert(field.to_owned()) {
            tracing::warn!("{file}: {field}: {cause}; add any images that it names to the site file yourself");
        }
    }

    /// Empty means all. A node that does not state its architecture could have any.
    pub(super) fn platforms(&self, request: &Request) -> Result<BTreeSet<String>, PlanError> {
        let given: BTreeSet<String> = request.platforms.iter().map(ToString::to_string).collect();
        let stated: Vec<_> = self.machines.iter().filter_map(|machine| machine.platform.as_ref()).collect();
        if given.is_empty() && stated.len() == self.machines.len() {
            return Ok(stated.iter().map(|stated| stated.platform.clone()).collect());
        }
        for StatedPlatform { platform, place } in stated {
            if !given.is_empty() && !given.iter().any(|given| given.starts_with(platform)) {
                return Err(PlanError::PlatformLeftOut { place: place.clone(), platform: platform.clone() });
            }
        }
        Ok(given)
    }

    /// The images that the files name, and each of `defaults` that some node has neither replaced nor disabled.
    pub(super) fn images(&self, defaults: Vec<Image>) -> BTreeSet<Image> {
        let is_used = |component| {
            // The control plane runs or deploys all but the kubelet, so a worker has no say in those.
            let mut deciding =
                self.machines.iter().filter(|machine| !machine.is_worker || component == Component::Kubelet).peekable();
            deciding.peek().is_none()
                || deciding
                    .any(|machine| !machine.disabled.contains(&component) && !machine.images.contains_key(&component))
        };
        let named = self.machines.iter().flat_map(|machine| {
            machine.images.iter().filter(|(component, _)| !machine.disabled.contains(component)).map(|(_, image)| image)
        });
        let defaults = defaults.into_iter().filter(|image| image.component().is_none_or(is_used));
        defaults.chain(named.chain(&self.workloads).cloned()).collect()
    }
}
