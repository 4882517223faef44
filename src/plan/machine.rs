//! Talos machine configurations, and patches to them.

use std::path::Path;

use super::error::FileError;
use super::image::{Component, Image};
use super::input;
use super::needs::{Machine, Needs};
use crate::model::yaml::{self, Field, FieldError};

/// Where the `v1alpha1` document describes a component, and the kind of document that does from Talos 1.14.
const COMPONENTS: [(Component, &str, Option<&str>); 7] = [
    (Component::Kubelet, "machine.kubelet", Some("KubeletConfig")),
    (Component::ApiServer, "cluster.apiServer", Some("KubeAPIServerConfig")),
    (Component::ControllerManager, "cluster.controllerManager", Some("KubeControllerManagerConfig")),
    (Component::Scheduler, "cluster.scheduler", Some("KubeSchedulerConfig")),
    (Component::Proxy, "cluster.proxy", Some("KubeProxyConfig")),
    (Component::CoreDns, "cluster.coreDNS", Some("KubeCoreDNSConfig")),
    (Component::Etcd, "cluster.etcd", None),
];
const REMOTE: &str = "a manifest at a URL is not read";

pub(super) fn read(path: &Path, needs: &mut Needs) -> Result<(), FileError> {
    let documents = input::documents(&input::read(path)?)?;
    let has = |key| documents.iter().any(|document| document.has(key));
    let is_talos = |document: &Field| document.says("apiVersion", "v1alpha1");
    if !has("machine") && !has("cluster") && !documents.iter().any(is_talos) {
        let advice = if has("nodes") {
            "give a talconfig.yaml with --talconfig"
        } else if has("customization") {
            "give a schematic with --schematic"
        } else if has("spec") {
            "of what `talosctl get machineconfig` prints, give the spec alone"
        } else {
            "give a file such as the controlplane.yaml that `talosctl gen config` writes"
        };
        return Err(FileError::NotAMachineConfig { advice });
    }
    for node in by_node(&documents) {
        let mut reader = Reader { file: input::name(path), needs, machine: Machine::default() };
        reader.configuration(node)?;
        reader.finish();
    }
    Ok(())
}

/// Several nodes' files may have been joined into one. Each `machine.type` after the first begins another node's.
fn by_node(documents: &[Field]) -> Vec<&[Field]> {
    let mut nodes = Vec::new();
    let mut start = 0;
    for next in (0..documents.len()).filter(|at| documents[*at].has("machine.type")).skip(1) {
        nodes.push(&documents[start..next]);
        start = next;
    }
    nodes.push(&documents[start..]);
    nodes
}

/// Collects what one node needs. A later document overrides an earlier one.
pub(super) struct Reader<'a> {
    pub(super) file: String,
    pub(super) needs: &'a mut Needs,
    pub(super) machine: Machine,
}

impl Reader<'_> {
    pub(super) fn finish(self) {
        self.needs.machines.push(self.machine);
    }

    pub(super) fn place(&self, field: &Field) -> String {
        format!("{} in {}", field.path(), self.file)
    }

    pub(super) fn gap(&mut self, field: &Field, cause: &str) {
        self.needs.add_gap(&self.file, field.path(), cause);
    }

    fn configuration(&mut self, documents: &[Field]) -> Result<(), FieldError> {
        // A configuration in the form of Talos 1.14 has Flannel only if a document asks for it.
        let has = |kind| documents.iter().any(|document| document.says("kind", kind));
        if has("KubeNetworkConfig") && has("KubeAPIServerConfig") {
            self.enable(Component::Flannel, Some(false));
        }
        documents.iter().try_for_each(|document| self.document(document, ""))
    }

    /// `within` is the field that holds the document as text, if any.
    pub(super) fn document(&mut self, document: &Field, within: &str) -> Result<(), FieldError> {
        let named = |name: &str| document.named(format!("{within} {name}").trim_start().to_owned());
        if document.is_list() {
            return named("").items()?.iter().try_for_each(|operation| self.json_patch(operation));
        }
        let kind = named("").at("kind")?;
        let Some(kind) = kind.word()? else { return self.v1alpha1(&named("")) };
        let document = named(kind);
        let is_deleted = document.at("$patch")?.exists();
        if let Some((component, ..)) = COMPONENTS.iter().find(|(.., its_kind)| *its_kind == Some(kind)) {
            self.enable(*component, document.at("enabled")?.switch()?);
            return self.component(*component, &document.at("image")?);
        }
        match kind {
            "KubeFlannelCNIConfig" => self.enable(Component::Flannel, Some(!is_deleted)),
            "UnattendedInstallConfig" => self.installer(&document.at("installer.image")?)?,
            "ContainerConfig" => self.workload(&document.at("image")?)?,
            "KubeStaticPodConfig" => self.pods(&document.at("pod")?)?,
            "KubeInlineManifestConfig" => self.inline_manifest(&document.at("manifest")?)?,
            "KubeExternalManifestConfig" if !is_deleted => self.gap(&document.at("url")?, REMOTE),
            _ => {}
        }
        Ok(())
    }

    fn json_patch(&mut self, operation: &Field) -> Result<(), FieldError> {
        match (operation.at("op")?.word()?, operation.at("path")?.scalar()) {
            (Some("add" | "replace"), Some(pointer)) => self.v1alpha1(&operation.at("value")?.placed_at(pointer)),
            _ => Ok(()),
        }
    }

    fn v1alpha1(&mut self, root: &Field) -> Result<(), FieldError> {
        self.machine.is_worker |= root.at("machine.type")?.word()? == Some("worker");
        self.installer(&root.at("machine.install.image")?)?;
        for (component, section, _) in COMPONENTS {
            let section = root.at(section)?;
            self.component(component, &section.at("image")?)?;
            self.enable(component, section.at("disabled")?.switch()?.map(|disabled| !disabled));
        }
        self.cni(&root.at("cluster.network.cni")?)?;
        for extension in root.at("machine.install.extensions")?.items()? {
            self.workload(&extension.at("image")?)?;
        }
        self.pods(&root.at("machine.pods")?)?;
        for manifest in root.at("cluster.inlineManifests")?.items()? {
            self.inline_manifest(&manifest.at("contents")?)?;
        }
        self.remote(&root.at("cluster.extraManifests")?)?;
        self.remote(&root.at("cluster.externalCloudProvider.manifests")?)
    }

    pub(super) fn cni(&mut self, cni: &Field) -> Result<(), FieldError> {
        let name = cni.at("name")?;
        let is_flannel = match name.word()? {
            None => None,
            Some("flannel") => Some(true),
            Some("custom" | "none") => Some(false),
            Some(_) => return Err(name.error("expected flannel, custom or none")),
        };
        self.enable(Component::Flannel, is_flannel);
        self.remote(&cni.at("urls")?)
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
        if let Some(image) = Image::read(field)? {
            if component.has_kubernetes_version() {
                self.needs.kubernetes.add(image.version(), &self.place(field));
            }
            self.machine.images.insert(component, image);
        }
        Ok(())
    }

    fn installer(&mut self, field: &Field) -> Result<(), FieldError> {
        if let Some(image) = Image::read(field)? {
            self.needs.add_installer(image, &self.place(field));
        }
        Ok(())
    }

    fn workload(&mut self, field: &Field) -> Result<(), FieldError> {
        self.needs.workloads.extend(Image::read(field)?);
        Ok(())
    }

    fn remote(&mut self, urls: &Field) -> Result<(), FieldError> {
        if !urls.items()?.is_empty() {
            self.gap(urls, REMOTE);
        }
        Ok(())
    }

    fn inline_manifest(&mut self, field: &Field) -> Result<(), FieldError> {
        self.manifest(field, field.scalar().unwrap_or_default())
    }

    pub(super) fn manifest(&mut self, field: &Field, text: &str) -> Result<(), FieldError> {
        for document in yaml::documents(text) {
            match document {
                Ok(object) if !object.children().is_empty() => {
                    if object.has("spec.image") {
                        self.gap(field, "a custom resource has a spec.image, which only its operator can interpret");
                    }
                    self.pods(&object.named(format!("{} ", field.path())))?;
                }
                Ok(scalar) if scalar.scalar().is_none() => {}
                Ok(scalar) if scalar.word().is_err() => return Err(field.error(Field::UNEXPANDED)),
                Ok(_) => self.gap(field, "it is not a Kubernetes manifest"),
                Err(error) => self.gap(field, &format!("a part cannot be read ({error})")),
            }
        }
        Ok(())
    }

    /// Finds pod specs at any depth, since each kind of workload keeps its own somewhere else. Any other `image` key
    /// could be anything, a Secret's data included.
    fn pods(&mut self, field: &Field) -> Result<(), FieldError> {
        for (key, list) in field.entries().unwrap_or_default() {
            let image = match key.as_str() {
                "containers" | "initContainers" | "ephemeralContainers" => "image",
                "volumes" => "image.reference",
                _ => continue,
            };
            for item in list.items().unwrap_or_default() {
                if item.says("imagePullPolicy", "Never") {
                    continue;
                }
                if let Ok(image) = item.at(image)
                    && image.scalar().is_some()
                {
                    self.workload(&image)?;
                }
            }
        }
        field.children().iter().try_for_each(|child| self.pods(child))
    }
}
