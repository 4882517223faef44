//! Machine configurations, and patches to them.

use super::{assert_names, control_plane, plan, site};
use crate::support::{Outcome, SCHEMATIC, VANILLA_ID};

/// Plans from these files, in this order.
fn planned(files: &[&str], flags: &[&str]) -> Outcome {
    let site = site();
    let mut program = plan(&site, flags);
    for (number, text) in files.iter().enumerate() {
        program = program.args(&["--machine-config", &site.write(&format!("{number}.yaml"), text)]);
    }
    program.run()
}

fn node(role: &str, talos: &str, kubernetes: &str) -> String {
    format!(
        "version: v1alpha1
machine:
  type: {role}
  install: {{image: 'factory.talos.dev/metal-installer/{SCHEMATIC}:{talos}'}}
  kubelet: {{image: 'ghcr.io/siderolabs/kubelet:{kubernetes}-slim'}}
cluster:
  apiServer: {{image: 'registry.k8s.io/kube-apiserver:{kubernetes}'}}
  inlineManifests: [{{name: old, contents: '{{kind: Pod, spec: {{containers: [{{image: a.invalid/old:1}}]}}}}'}}]
"
    )
}

#[test]
fn a_machine_configuration_gives_versions_and_images_however_it_was_saved() {
    let site = site();
    site.write("worker.yaml", "machine: {type: worker}\ncluster: {}\n");
    let flags = ["--machine-config=-", "--machine-config=worker.yaml"];
    let of = |text: &str| plan(&site, &flags).input(text.as_bytes()).run();
    let clean = of(&control_plane());
    assert_names(
        &(clean.succeeds().text() + &clean.stderr),
        &[
            "registry: [docker.io/library, example.invalid, gcr.io/etcd-development, ghcr.io/siderolabs, quay.io/cilium,",
            &format!("\"{SCHEMATIC}\"\n    versions: [v1.12.6]\n    installers: [nocloud-installer]\n"),
            "kubelet:v1.34.1-slim\n",
            "kubelet:v1.34.1\n",
            "kube-apiserver:v1.35.2",
            "factory_name: [cache.lan:8080]",
            "docker.io/library/nginx:latest",
            "cilium:v1.18.0@sha256:",
            "example.invalid/tool:1",
            "# Not included: any images in cluster.network.cni.urls",
        ],
        &["flannel", "kube-proxy", "coredns", "etcd:v3.6.8", "library/local", VANILLA_ID],
    );
    let windows = format!("\u{feff}# site\n---\n{}---\n", control_plane()).replace('\n', "\r\n");
    assert_eq!(of(&windows).succeeds().text(), clean.text());
}

#[test]
fn the_documents_of_newer_talos_are_read() {
    let site = site();
    let documents = [
        "kind: KubeNetworkConfig",
        "kind: KubeAPIServerConfig\nimage: registry.k8s.io/kube-apiserver:v1.36.0",
        "kind: KubeProxyConfig\nenabled: false",
        "kind: UnattendedInstallConfig\ninstaller: {image: 'ghcr.io/siderolabs/installer:v1.12.6'}",
        "kind: ImageVerificationConfig\nrules: [{image: 'ghcr.io/*'}]",
    ];
    let text = documents.map(|document| format!("apiVersion: v1alpha1\n{document}\n")).join("---\n");
    let of = |text: &str| plan(&site, &["--machine-config=-"]).input(text.as_bytes()).run().succeeds().text();
    assert_names(
        &of(&text),
        &["kubelet:v1.36.0", "- ghcr.io/siderolabs/installer:v1.12.6"],
        &["flannel", "kube-proxy"],
    );
    assert_names(&of(&(text + "---\nkind: KubeFlannelCNIConfig\n")), &["flannel"], &[]);
}

#[test]
fn nodes_that_share_a_file_keep_their_own_images() {
    let worker = "machine:\n  type: worker\n  kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.34.1'}\n\
        cluster: {inlineManifests: [{contents: '{kind: Prometheus, spec: {image: prometheus}}'}]}\n";
    let site = site();
    site.write("both.yaml", format!("{}---\n{worker}", control_plane()));
    let printed = plan(&site, &["--machine-config", "both.yaml"]).run().succeeds().text();
    assert_names(
        &printed,
        &["kubelet:v1.34.1-slim\n", "kubelet:v1.34.1\n", "any images in cluster.inlineManifests[0]"],
        &[],
    );
}

#[test]
fn a_patch_changes_the_configurations_before_it() {
    let base = node("controlplane", "v1.12.6", "v1.34.1");
    let merge = "cluster: {network: {cni: {name: none}}, inlineManifests: [{name: old, $patch: delete}]}\n\
        machine: {kubelet: {image: 'a.invalid/kubelet:v1.34.1'}}\n";
    let json = r#"[{"op": "add", "path": "/cluster/network/cni", "value": {"name": "none"}},
        {"op": "remove", "path": "/cluster/inlineManifests/0"},
        {"op": "replace", "path": "/machine/kubelet/image", "value": "a.invalid/kubelet:v1.34.1"}]"#;
    for files in [[&base, merge], [&base, json], [merge, &base]] {
        let site = planned(&files, &[]).succeeds().text();
        assert_names(&site, &["a.invalid/kubelet:v1.34.1"], &["flannel", "old:1", "siderolabs/kubelet"]);
    }
    let later = node("worker", "v1.12.6", "v1.34.1");
    planned(&[&base, merge, &later], &[]).succeeds().says("kubelet:v1.34.1-slim");
    planned(&[&base, "[{op: move, from: /a, path: /b}]"], &[]).succeeds().says("Not included");
    planned(&[&base, "machine: {kubelet: {image: '${A}'}}"], &[]).fails(2).says("1.yaml: machine.kubelet.image");
}

#[test]
fn flags_plan_next_month_from_this_months_files() {
    let (control, worker) = (node("controlplane", "v1.11.2", "v1.33.0"), node("worker", "v1.10.1", "v1.32.0"));
    planned(&[&control, &worker], &[]).fails(2).says("0.yaml says v1.11.2").says("--talos");
    planned(&[&control, &worker], &["--talos=v1.12.6"]).fails(2).says("1.yaml says v1.32.0").says("--kubernetes");
    let next = planned(&[&control, &worker], &["--talos=v1.12.6", "--kubernetes=1.34.1"]);
    next.succeeds().says("has v1.11.2").says("has v1.33.0");
    assert_names(
        &next.text(),
        &["[v1.12.6]", "kubelet:v1.34.1-slim", "kube-apiserver:v1.34.1", "kube-proxy:v1.34.1", "kube-proxy:v1.35.2"],
        &["v1.11.2", "v1.10.1", "v1.33.0", "v1.32.0"],
    );
}

#[test]
fn a_component_with_no_image_gets_talos_own_and_a_disabled_one_counts_for_nothing() {
    let base = node("controlplane", "v1.12.6", "v1.34.1");
    assert_names(&planned(&[&base], &[]).succeeds().text(), &["kube-proxy:v1.35.2"], &["kube-proxy:v1.34.1"]);
    let stale = base + "  proxy: {disabled: true, image: 'registry.k8s.io/kube-proxy:v1.28.0'}\n";
    assert_names(&planned(&[&stale], &[]).succeeds().text(), &["Kubernetes v1.34.1"], &["kube-proxy"]);
}

#[test]
fn a_sandbox_image_in_a_cri_file_is_planned() {
    let base = node("controlplane", "v1.12.6", "v1.34.1");
    let file = |toml: &str| format!("machine:\n  files:\n    - {{path: /etc/cri/conf.d/20.part, content: {toml:?}}}\n");
    let pinned = "[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'a.invalid/pause:3.9' # ours\n";
    let document = format!("apiVersion: v1alpha1\nkind: CRICustomizationConfig\nname: a\ncontent: {pinned:?}\n");
    for patch in [file(pinned), document] {
        assert_names(&planned(&[&base, &patch], &[]).succeeds().text(), &["a.invalid/pause:3.9"], &["pause:3.10"]);
    }
    let older = file("[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'a.invalid/pause:3.8'\n");
    planned(&[&base, &older], &[]).succeeds().says("a.invalid/pause:3.8").says("pause:3.10");
    planned(&[&base, &file("[plugins")], &[]).succeeds().says("Not included: any images in machine.files[0].content");
}
