//! Which installers a site needs.

use std::collections::BTreeSet;

use super::image::{Image, Stated};
use super::needs::Needs;
use super::request::Request;
use super::schematic::Schematic;
use super::versions::Version;
use crate::model::{Installer, installer};

const DEFAULT: &str = "metal-installer";
const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];
/// From this minor version on, Sidero publishes installers only through the factory.
const FIRST_WITHOUT_STOCK_INSTALLER: u32 = 14;

/// Adds a build for each installer that the files name and the factory makes. Returns the others.
pub(super) fn add_named(needs: &mut Needs, talos: &Version) -> BTreeSet<Image> {
    let mut named: Vec<Stated<Image>> = needs.machines.iter().filter_map(|machine| machine.installer.clone()).collect();
    for Stated { value, place } in std::mem::take(&mut needs.untagged_installers) {
        named.push(Stated { value: value.tagged(talos.name.clone()), place });
    }
    let mut seen = BTreeSet::new();
    named.retain(|stated| seen.insert(stated.value.clone()));

    let mut others = BTreeSet::new();
    for Stated { value: written, place } in named {
        let image = follow_flag(written, &place, talos);
        let Some(Installer::Built { name, schematic }) = image.installer() else {
            others.insert(image);
            continue;
        };
        let is_plain = image.tag.as_deref() == Some(&*talos.name) && image.digest.is_none();
        needs.add_build(Schematic::Id(schematic.to_owned()), is_plain.then(|| name.to_owned()));
        let stored = image.clone().at_the_factory();
        if stored.repository.name == image.repository.name {
            needs.factory_names.extend(image.repository.registry.as_deref().map(str::to_owned));
        } else {
            tracing::warn!("{place} is below a mirror's project; the site serves it only as {stored}");
        }
        if !is_plain {
            others.insert(stored);
        }
    }
    others
}

fn follow_flag(image: Image, place: &str, talos: &Version) -> Image {
    let wanted = &talos.name;
    if image.installer().is_none() || !talos.overrides(&image) {
        if let Some(own) = image.version().filter(|own| own != wanted) {
            tracing::warn!("{place} is planned as it is, though its tag is {own} and Talos is {wanted}; check it");
        } else if talos.is_from_flag && image.version().is_none() {
            tracing::warn!("{place} is planned as it is, and does not show that it is Talos {wanted}; check it");
        }
        return image;
    }
    if image.installer() == Some(Installer::Stock) && talos.minor() >= Some(FIRST_WITHOUT_STOCK_INSTALLER) {
        tracing::warn!(
            "{place} is siderolabs/installer, which Talos {wanted} may not have; use the factory's installer"
        );
    }
    image.of_version(wanted)
}

/// Adds the schematics that flags give, or the one with no extensions if nothing else installs or boots a node.
pub(super) fn add_defaults(needs: &mut Needs, mut given: Vec<Schematic>, has_others: bool, request: &Request) {
    if needs.builds.is_empty() && given.is_empty() {
        if !has_others {
            if !needs.machines.is_empty() {
                tracing::warn!(
                    "no file names an installer, so one with no extensions is planned; --schematic chooses another"
                );
            }
            given.push(Schematic::vanilla());
        } else if request.names_files() {
            needs.add_build(Schematic::vanilla(), None);
        }
    }
    for schematic in given {
        needs.add_build(schematic.clone(), None);
        for name in default_names(request) {
            needs.add_build(schematic.clone(), Some(name));
        }
    }
}

/// A node is installed and upgraded by the installer of the platform that it booted as.
fn default_names(request: &Request) -> BTreeSet<String> {
    if !request.installers.is_empty() {
        return BTreeSet::new();
    }
    let names: BTreeSet<String> = request.boot_files().filter_map(|file| name_for(file)).collect();
    if names.is_empty() { [DEFAULT.to_owned()].into() } else { names }
}

/// `file` is `[cmdline-]PLATFORM-ARCH[-secureboot]…`. A kernel or an initramfs is the same on every platform.
fn name_for(file: &str) -> Option<String> {
    let (start, rest) = file.split_once(&format!("-{}", architecture_of(file)?))?;
    let platform = match start.trim_start_matches("cmdline-") {
        "kernel" | "initramfs" => return None,
        other if installer::is_name(other) => return None,
        // Older releases had a board's name here.
        other if other.starts_with("metal-") => "metal",
        other => other,
    };
    let suffix = if rest.starts_with("-secureboot") { "-secureboot" } else { "" };
    installer::parse_name(&format!("{platform}-installer{suffix}")).ok()
}

pub(super) fn architecture_of(file: &str) -> Option<&str> {
    file.split(['-', '.']).find(|word| ARCHITECTURES.contains(word))
}
