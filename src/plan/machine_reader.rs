//! What one node pulls, by its machine configuration with every patch applied.

use std::collections::{BTreeMap, BTreeSet};

use super::image::{Component, Image, Stated};
use super::machine::{Base, Machine};
use super::manifests;
use super::needs::Needs;
use super::patch::NodeConfig;
use crate::model::canonical_registry;
use crate::model::yaml::{Field, FieldError};

/// Where the main document describes a component, and the kind of document that does from Talos 1.14.
const COMPONENTS: [(Component, &str, Option<&str>); 7] = [
    (Component::Kubelet, "machine.kubelet", Some("KubeletConfig")),
    (Component::ApiServer, "cluster.apiServer", Some("KubeAPIServerConfig")),
    (Component::ControllerManager, "cluster.controllerManager", Some("KubeControllerManagerConfig")),
    (Component::Scheduler, "cluster.scheduler", Some("KubeSchedulerConfig")),
    (Component::Proxy, "cluster.proxy", Some("KubeProxyConfig")),
    (Component::CoreDns, "cluster.coreDNS", Some("KubeCoreDNSConfig")),
    (Component::Etcd, "cluster.etcd", None),
];
const FLANNEL_KIND: &str = "KubeFlannelCNIConfig";
const REMOTE: &str = "a manifest at a URL is not read";

/// Adds the node to `needs`, and returns it for the caller to add what it knows besides.
pub(super) fn read<'a>(config: &NodeConfig, base: Base, needs: &'a mut Needs) -> Result<&'a mut Machine, FieldError> {
    let machine = Machine {
        base,
        is_worker: false,
        installer: None,
        images: BTreeMap::new(),
        disabled: BTreeSet::new(),
        mirrors: BTreeSet::new(),
        platform: None,
    };
    let mut reader = Reader { needs, machine };
    reader.configuration(config)?;
    let Reader { needs, machine } = reader;
    let position = needs.machines.len();
    needs.machines.push(machine);
    Ok(&mut needs.machines[position])
}

/// Whether containerd reads the file at this path on a node.
pub(super) fn is_cri_file(file: &Field) -> bool {
    file.text_at("path").is_some_and(|path| path.contains("/cri/conf.d/"))
}

struct Reader<'a> {
    needs: &'a mut Needs,
    machine: Machine,
}

impl Reader<'_> {
    fn configuration(&mut self, config: &NodeConfig) -> Result<(), FieldError> {
        // A configuration in the form of Talos 1.14 has Flannel only if a document asks for it.
        let has = |kind| config.of_kind(kind).next().is_some();
        if (has("KubeNetworkConfig") && has("KubeAPIServerConfig")) || config.deleted_kinds.contains(FLANNEL_KIND) {
            self.enable(Component::Flannel, Some(false));
        }
        if let Some(main) = &config.main {
            self.main_document(main)?;
        }
        for operation in &config.skipped {
            self.needs.add_gap(operation, "only a patch's add, replace and remove are followed");
        }
        config.others.iter().try_for_each(|document| self.other_document(document))
    }

    fn main_document(&mut self, root: &Field) -> Result<(), FieldError> {
        self.machine.is_worker = root.at("machine.type")?.word()? == Some("worker");
        self.installer(&root.at("machine.install.image")?)?;
        for (component, section, _) in COMPONENTS {
            let section = root.at(section)?;
            self.enable(component, section.at("disabled")?.switch()?.map(|disabled| !disabled));
            self.component(component, &section.at("image")?)?;
        }
        self.cni(&root.at("cluster.network.cni")?)?;
        for extension in root.at("machine.install.extensions")?.items()? {
            self.needs.workloads.extend(Image::read(&extension.at("image")?)?);
        }
        for file in root.at("machine.files")?.items()?.into_iter().filter(is_cri_file) {
            self.cri_file(&file.at("content")?)?;
        }
        for (registry, _) in root.at("machine.registries.mirrors").and_then(|all| all.entries()).unwrap_or_default() {
            self.mirror(&registry);
        }
        for pod in root.at("machine.pods")?.items()? {
            manifests::scan(&pod, self.needs)?;
        }
        for manifest in root.at("cluster.inlineManifests")?.items()? {
            manifests::scan_text(&manifest.at("contents")?, self.needs)?;
        }
        self.remote(&root.at("cluster.extraManifests")?)?;
        self.remote(&root.at("cluster.externalCloudProvider.manifests")?)
    }

    fn other_document(&mut self, document: &Field) -> Result<(), FieldError> {
        let kind = document.text_at("kind").unwrap_or_default();
        if let Some((component, ..)) = COMPONENTS.iter().find(|(.., its_kind)| *its_kind == Some(&*kind)) {
            self.enable(*component, document.at("enabled")?.switch()?);
            return self.component(*component, &document.at("image")?);
        }
        match kind.as_str() {
            FLANNEL_KIND => self.enable(Component::Flannel, Some(true)),
            "UnattendedInstallConfig" => self.installer(&document.at("installer.image")?)?,
            "ContainerConfig" => self.needs.workloads.extend(Image::read(&document.at("image")?)?),
            "CRICustomizationConfig" => self.cri_file(&document.at("content")?)?,
            "RegistryMirrorConfig" => self.mirror(&document.text_at("name").unwrap_or_default()),
            "ImageVerificationConfig" => self.verification_rules(&document.at("rules")?),
            "KubeStaticPodConfig" => manifests::scan(&document.at("pod")?, self.needs)?,
            "KubeInlineManifestConfig" => manifests::scan_text(&document.at("manifest")?, self.needs)?,
            "KubeExternalManifestConfig" => self.needs.add_gap(&document.at("url")?, REMOTE),
            _ => {}
        }
        Ok(())
    }

    fn cni(&mut self, cni: &Field) -> Result<(), FieldError> {
        let name = cni.at("name")?;
        match name.word()? {
            Some(own @ ("flannel" | "none")) => self.enable(Component::Flannel, Some(own == "flannel")),
            Some("custom") => {
                self.enable(Component::Flannel, Some(false));
                self.remote(&cni.at("urls")?)?;
            }
            Some(_) => return Err(name.error("expected flannel, custom or none")),
            None => self.remote(&cni.at("urls")?)?,
        }
        Ok(())
    }

    fn enable(&mut self, component: Component, enabled: Option<bool>) {
        let Some(enabled) = enabled else { return };
        if enabled {
            self.machine.disabled.remove(&component);
        } else {
            self.machine.disabled.insert(component);
        }
    }

    fn component(&mut self, component: Component, field: &Field) -> Result<(), FieldError> {
        if self.machine.disabled.contains(&component) {
            return Ok(());
        }
        if let Some(image) = Image::read(field)? {
            self.machine.images.insert(component, Stated::at(field, image));
        }
        Ok(())
    }

    fn installer(&mut self, field: &Field) -> Result<(), FieldError> {
        if let Some(image) = Image::read(field)? {
            self.machine.installer = Some(Stated::at(field, image));
        }
        Ok(())
    }

    /// containerd 2 has `pinned_images.sandbox`. containerd 1 has `sandbox_image`, which a newer one may pass over.
    fn cri_file(&mut self, content: &Field) -> Result<(), FieldError> {
        let text = content.scalar().unwrap_or_default();
        let Ok(settings) = text.parse::<toml::Table>() else {
            content.check_filled()?;
            self.needs.add_gap(content, "it is not valid TOML");
            return Ok(());
        };
        let plugins = settings.get("plugins").and_then(toml::Value::as_table);
        for plugin in plugins.into_iter().flat_map(toml::Table::values) {
            let image = |value: &toml::Value| Some(content.with_text(value.as_str()?));
            if let Some(sandbox) = plugin.get("pinned_images").and_then(|pinned| image(pinned.get("sandbox")?)) {
                self.component(Component::Sandbox, &sandbox)?;
            }
            if let Some(sandbox) = plugin.get("sandbox_image").and_then(image) {
                self.needs.workloads.extend(Image::read(&sandbox)?);
            }
        }
        Ok(())
    }

    fn mirror(&mut self, registry: &str) {
        self.machine.mirrors.insert(canonical_registry(registry).unwrap_or_else(|_| registry.to_owned()));
    }

    fn verification_rules(&mut self, rules: &Field) {
        if let Some(rule) = rules.children().iter().find(|rule| rule.has("keyless")) {
            self.needs.keyless_rule.get_or_insert_with(|| rule.place());
        }
    }

    fn remote(&mut self, urls: &Field) -> Result<(), FieldError> {
        if !urls.items()?.is_empty() {
            self.needs.add_gap(urls, REMOTE);
        }
        Ok(())
    }
}
