//! The site file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::image::Image;
use crate::model::yaml::emit;
use crate::model::{FACTORY_HOST, text};

/// Everything is sorted, so that two plans differ only where the clusters do.
pub(crate) struct Site {
    pub(super) talos: String,
    pub(super) kubernetes: String,
    pub(super) platforms: BTreeSet<String>,
    /// By the schematic's ID.
    pub(super) builds: BTreeMap<String, SiteEntry>,
    pub(super) other_installers: BTreeSet<Image>,
    pub(super) images: BTreeSet<Image>,
    /// Paths on the factory.
    pub(super) files: BTreeSet<String>,
    /// Other hosts under which nodes know the factory.
    pub(super) factory_names: BTreeSet<String>,
    pub(super) gaps: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct SiteEntry {
    pub(super) installers: BTreeSet<String>,
    pub(super) assets: BTreeSet<String>,
    pub(super) pxe: BTreeSet<String>,
}

impl Site {
    fn registries(&self) -> BTreeSet<String> {
        let all: BTreeSet<String> = self.images.union(&self.other_installers).filter_map(Image::registry).collect();
        all.iter().filter(|name| name.split_once('/').is_none_or(|(host, _)| !all.contains(host))).cloned().collect()
    }

    fn comments(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { talos, kubernetes, .. } = self;
        writeln!(f, "# All that a cluster of Talos {talos} and Kubernetes {kubernetes} pulls.")?;
        writeln!(f, "# Its machine configurations must name the same versions and installer. With talosctl {talos}:")?;
        let host = self.factory_names.first().map_or(FACTORY_HOST, String::as_str);
        let built = self
            .builds
            .iter()
            .flat_map(|(id, build)| build.installers.iter().map(move |name| format!("{host}/{name}/{id}:{talos}")));
        for installer in built.chain(self.other_installers.iter().map(ToString::to_string)) {
            let version = kubernetes.trim_start_matches('v');
            let flags = format!("--kubernetes-version {version} --install-image {installer}");
            writeln!(f, "#   talosctl gen config CLUSTER https://ENDPOINT:6443 {flags}")?;
        }
        for field in &self.gaps {
            writeln!(f, "# Not included: any images in {}", text::one_line(field, 200))?;
        }
        Ok(())
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.comments(f)?;
        writeln!(f, "registry: {}", emit::list(&self.registries()))?;
        writeln!(
            f,
            "platform: {}{}",
            emit::list(&self.platforms),
            if self.platforms.is_empty() { "  # all" } else { "" }
        )?;
        if !self.factory_names.is_empty() {
            writeln!(f, "factory_name: {}", emit::list(&self.factory_names))?;
        }
        writeln!(f, "seed:")?;
        for (id, build) in &self.builds {
            writeln!(f, "  - schematic: {}", emit::string(id))?;
            let mut lists = vec![("installers", &build.installers), ("assets", &build.assets), ("pxe", &build.pxe)];
            lists.retain(|(_, names)| !names.is_empty());
            if !lists.is_empty() {
                writeln!(f, "    versions: {}", emit::list([&self.talos]))?;
            }
            for (key, names) in lists {
                writeln!(f, "    {key}: {}", emit::list(names))?;
            }
        }
        let images = self.images.union(&self.other_installers).map(ToString::to_string);
        for name in self.files.iter().cloned().chain(images) {
            writeln!(f, "  - {}", emit::string(&name))?;
        }
        Ok(())
    }
}
