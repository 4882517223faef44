//! Telling the files of Talos's users apart, so that one that is given to the wrong flag gets the right advice.

use super::yaml::Field;

const MACHINE_CONFIG_KEYS: [&str; 5] = ["version", "debug", "persist", "machine", "cluster"];
const CLUSTER_API_GROUPS: [&str; 4] = [
    "cluster.x-k8s.io",
    "controlplane.cluster.x-k8s.io",
    "bootstrap.cluster.x-k8s.io",
    "infrastructure.cluster.x-k8s.io",
];
const OMNI_TEMPLATE_KINDS: [&str; 4] = ["Cluster", "ControlPlane", "Workers", "Machine"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub(crate) enum FileKind {
    #[display("a talconfig.yaml")]
    Talconfig,
    /// Or a patch to one.
    #[display("a machine configuration")]
    MachineConfig,
    #[display("a schematic")]
    Schematic,
    #[display("a file of Kubernetes manifests")]
    Manifests,
    #[display("a kustomization.yaml")]
    Kustomization,
    #[display("a Cluster API file")]
    ClusterApi,
    #[display("an Omni file")]
    Omni,
    #[display("a resource as `talosctl get` prints it")]
    TalosResource,
}

impl FileKind {
    /// That of the first document that tells. Cluster API's objects often follow a namespace or a secret.
    pub(crate) fn of_file(documents: &[Field]) -> Option<Self> {
        let kinds: Vec<Self> = documents.iter().filter_map(Self::of).collect();
        if kinds.contains(&Self::ClusterApi) { Some(Self::ClusterApi) } else { kinds.first().copied() }
    }

    pub(crate) fn of(document: &Field) -> Option<Self> {
        if document.is_list() {
            let is_json_patch = document.children().iter().any(|item| item.has("op") && item.has("path"));
            return is_json_patch.then_some(Self::MachineConfig);
        }
        match document.text_at("kind") {
            Some(kind) => Some(Self::of_object(&kind, &document.text_at("apiVersion").unwrap_or_default())),
            None => Self::by_keys(document),
        }
    }

    fn of_object(kind: &str, api_version: &str) -> Self {
        match api_version {
            "v1alpha1" => Self::MachineConfig,
            "" if OMNI_TEMPLATE_KINDS.contains(&kind) => Self::Omni,
            "" if kind == "Kustomization" => Self::Kustomization,
            "" if kind.ends_with("Config") => Self::MachineConfig,
            _ if CLUSTER_API_GROUPS.contains(&api_version.split('/').next().unwrap_or_default()) => Self::ClusterApi,
            _ if api_version.starts_with("kustomize.config.k8s.io/") => Self::Kustomization,
            _ => Self::Manifests,
        }
    }

    fn by_keys(document: &Field) -> Option<Self> {
        let keys: Vec<String> = document.entries().ok()?.into_iter().map(|(key, _)| key).collect();
        let has_any = |wanted: &[&str]| keys.iter().any(|key| wanted.contains(&key.as_str()));
        // Helm's values often have a `cluster` too.
        let has_only_talos_keys = keys.iter().all(|key| MACHINE_CONFIG_KEYS.contains(&key.as_str()));
        if has_any(&["clusterName", "talosVersion", "nodes"]) {
            Some(Self::Talconfig)
        } else if has_any(&["machine"]) || (has_any(&["cluster"]) && has_only_talos_keys) {
            Some(Self::MachineConfig)
        } else if has_any(&["customization", "overlay"]) {
            Some(Self::Schematic)
        } else if document.text_at("metadata.type").is_some_and(|name| name.ends_with(".omni.sidero.dev")) {
            Some(Self::Omni)
        } else if document.has("metadata.type") && has_any(&["spec"]) {
            Some(Self::TalosResource)
        } else if document.at("resources").is_ok_and(|resources| resources.is_list()) {
            Some(Self::Kustomization)
        } else {
            None
        }
    }

    /// How to get a seed list from such a file.
    pub(crate) fn advice(self) -> String {
        const FROM_NODE: &str = "talosctl get machineconfig v1alpha1 -o jsonpath='{.spec}' | ";
        let (pipe, flag) = match self {
            Self::Talconfig => ("", "--talconfig FILE"),
            Self::MachineConfig => ("", "--machine-config FILE"),
            Self::Schematic => ("", "--schematic FILE"),
            Self::Manifests => ("", "--manifests FILE"),
            Self::Kustomization => ("kubectl kustomize DIRECTORY | ", "--manifests -"),
            Self::ClusterApi | Self::Omni | Self::TalosResource => (FROM_NODE, "--machine-config -"),
        };
        let command = format!("{pipe}talos-image-cache plan {flag} > site.yaml");
        match self {
            Self::ClusterApi | Self::Omni => format!(
                "give plan its versions and extensions with --talos, --kubernetes and --schematic, \
                 or the configuration of a running node: {command}"
            ),
            Self::TalosResource => format!("give the spec alone: {command}"),
            _ => format!("make a seed list from it with: {command}"),
        }
    }
}
