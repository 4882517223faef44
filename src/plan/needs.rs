//! What the flags and files ask for, before talosctl and the factory have had their say.

use std::collections::{BTreeMap, BTreeSet};

use super::error::PlanError;
use super::image::{Component, Image, Stated};
use super::machine::{Base, Machine};
use super::request::Request;
use super::schematic::Schematic;
use super::versions::{Claims, Version};
use crate::model::yaml::Field;

#[derive(Default)]
pub(super) struct Needs {
    pub(super) talos: Claims,
    pub(super) kubernetes: Claims,
    pub(super) builds: Vec<Build>,
    /// Installers that are named without a tag, which is to be the version of Talos.
    pub(super) untagged_installers: Vec<Stated<Image>>,
    /// The hosts, other than the public factory's, from which nodes pull a built installer.
    pub(super) factory_names: BTreeSet<String>,
    /// Images of pods, containers and extensions.
    pub(super) workloads: BTreeSet<Image>,
    pub(super) machines: Vec<Machine>,
    /// Where a node is told to check a keyless signature.
    pub(super) keyless_rule: Option<String>,
    /// Fields that may lead to images which cannot be known here.
    pub(super) gaps: BTreeSet<String>,
    /// The warning for each of those, by its file and field.
    pub(super) gap_causes: BTreeMap<String, String>,
}

/// A schematic, with an installer if one is needed.
pub(super) struct Build {
    pub(super) schematic: Schematic,
    pub(super) installer: Option<String>,
}

impl Needs {
    pub(super) fn add_build(&mut self, schematic: Schematic, installer: Option<String>) {
        self.builds.push(Build { schematic, installer });
    }

    pub(super) fn add_gap(&mut self, field: &Field, cause: &str) {
        self.gaps.insert(field.path().to_owned());
        self.gap_causes.entry(format!("{}: {}", field.file(), field.path())).or_insert_with(|| cause.to_owned());
    }

    /// Takes each tag in the machines so far for a statement of the cluster's versions.
    pub(super) fn claim_versions_of_images(&mut self) {
        for machine in &self.machines {
            if let Some(Stated { value: image, place }) = &machine.installer
                && image.installer().is_some()
            {
                self.talos.add(image.version(), place);
            }
            for (component, Stated { value: image, place }) in machine.images_in_use() {
                if component.has_kubernetes_version() {
                    self.kubernetes.add(image.version(), place);
                }
            }
        }
    }

    /// Empty means all. A node that does not state its architecture could have any.
    pub(super) fn platforms(&self, request: &Request) -> Result<BTreeSet<String>, PlanError> {
        let given: BTreeSet<String> = request.platforms.iter().map(ToString::to_string).collect();
        let stated: Vec<_> = self.machines.iter().filter_map(|machine| machine.platform.as_ref()).collect();
        if given.is_empty() && stated.len() == self.machines.len() {
            return Ok(stated.iter().map(|stated| stated.value.clone()).collect());
        }
        for Stated { value: platform, place } in stated {
            if !given.is_empty() && !given.iter().any(|given| given.starts_with(platform)) {
                return Err(PlanError::PlatformLeftOut { place: place.clone(), platform: platform.clone() });
            }
        }
        Ok(given)
    }

    /// The images that the files name, and each of Talos's `defaults` that some node has neither replaced nor disabled.
    pub(super) fn images(&self, defaults: &[Image], kubernetes: &Version) -> BTreeSet<Image> {
        let mut images: BTreeSet<Image> = self.workloads.iter().cloned().map(Image::at_the_factory).collect();
        for (component, named) in self.machines.iter().flat_map(Machine::images_in_use) {
            let follows_flag = component.has_kubernetes_version() && kubernetes.overrides(&named.value);
            let image = named.value.clone();
            images.insert(if follows_flag { image.of_version(&kubernetes.name) } else { image });
        }
        for default in defaults {
            let Some(component) = default.component() else {
                images.insert(default.clone());
                continue;
            };
            for base in self.bases_that_use_the_default(component) {
                if base != Base::Generated || !component.has_kubernetes_version() {
                    images.insert(default.clone());
                }
                // `talosctl upgrade-k8s` names an image for each component, whatever the configuration had.
                if component.has_kubernetes_version() && (base != Base::Whole || kubernetes.is_from_flag) {
                    images.insert(default.clone().tagged(kubernetes.name.clone()));
                }
            }
        }
        images
    }

    fn bases_that_use_the_default(&self, component: Component) -> Vec<Base> {
        let deciding: Vec<&Machine> = self.machines.iter().filter(|machine| machine.decides(component)).collect();
        if deciding.is_empty() {
            return vec![Base::Generated];
        }
        let uses_default =
            |machine: &&Machine| !machine.disabled.contains(&component) && !machine.images.contains_key(&component);
        deciding.into_iter().filter(uses_default).map(|machine| machine.base).collect()
    }
}
