//! talhelper's files.

use super::{SECRET, assert_names, plan, site};
use crate::support::{GUEST_AGENT, Program, SCHEMATIC, Site, VANILLA_ID};

const NODE: &str = "nodes: [{hostname: a, controlPlane: true}]\n";

fn plan_of(site: &Site, talconfig: &str) -> Program {
    site.write("talos/talconfig.yaml", talconfig);
    plan(site, &["--talconfig=talos/talconfig.yaml"])
}

#[test]
fn a_talconfig_gives_each_nodes_schematic() {
    let site = site();
    site.factory.accept_schematic(GUEST_AGENT);
    site.write("talos/proxy.yaml", "- {op: add, path: /cluster/proxy/disabled, value: true}\n");
    let talconfig = format!(
        "talosVersion: 1.12.6
kubernetesVersion: v1.34.1
endpoint: https://${{address}}:6443
cniConfig: {{name: none}}
patches: ['@./proxy.yaml', '@./absent.yaml']
controlPlane:
  machineSpec: {{mode: nocloud, arch: arm64, secureboot: true}}
  schematic:
    customization: {{extraKernelArgs: [1.10, 'key={SECRET}', 'mac=$${{mac}}'], meta: [{{key: 0xa, value: 'a: b'}}]}}
nodes:
  - &first {{hostname: a, controlPlane: true}}
  - {{<<: *first, hostname: b}}
  - {{hostname: c, machineSpec: {{arch: amd64}}}}
"
    );
    site.write("talos/talconfig.yaml", &talconfig);
    let planned = plan(&site, &["--talconfig=talos/talconfig.yaml"]).run();
    assert_names(
        &(planned.succeeds().text() + &planned.stderr),
        &[
            "platform: [linux/amd64, linux/arm64]",
            &format!("nocloud-installer-secureboot/{SCHEMATIC}:v1.12.6"),
            &format!("metal-installer/{VANILLA_ID}:v1.12.6"),
            "kubelet:v1.34.1",
            "any images in patches[1]",
        ],
        &["flannel", "kube-proxy"],
    );
    let [posted] = &site.factory.seen()[..] else { panic!("one schematic is posted once") };
    assert_eq!(
        String::from_utf8_lossy(&posted.body).split_whitespace().collect::<Vec<_>>().join(" "),
        format!(
            r#""customization": "extraKernelArgs": - 1.10 - "key={SECRET}" - "mac=${{mac}}" "meta": - "key": 0xa "value": "a: b""#
        )
    );

    plan(&site, &["--talconfig=talos/talconfig.yaml", "--platform=linux/amd64"])
        .run()
        .fails(2)
        .says("machineSpec.arch");
    site.write("talos/talconfig.yaml", talconfig + "  - hostname: of-any-architecture\n");
    plan(&site, &["--talconfig=talos/talconfig.yaml"]).run().succeeds().says("platform: []");
}

#[test]
fn variables_come_from_talenv_and_the_environment() {
    let site = site();
    let talconfig = format!("talosVersion: ${{talos}}\nkubernetesVersion: \"$K8S\"\nendpoint: ${{unused}}\n{NODE}");
    let run = || plan_of(&site, &talconfig).env("K8S", "v1.33.0").run();
    run().fails(2).says("talosVersion: it holds an unexpanded ${talos}").says("talenv.yaml");
    site.write("talos/talenv.yaml", "talos: v1.12.6\n");
    run().succeeds().says("kubelet:v1.33.0");
    for talenv in
        ["---\n# ours\ntalos: v1.12.6 # new\nK8S: '1.34.1'\n", "\u{feff}export talos=v1.12.6\r\nK8S=\"v1.34.1\"\r\n"]
    {
        site.write("talos/talenv.yaml", talenv);
        run().succeeds().says("kubelet:v1.34.1");
    }
    site.write("talos/talenv.yaml", "talos: v1.12.6\nK8S:\n");
    run().fails(2).says("${K8S}, which is empty");
    plan_of(&site, &talconfig).args(&["--kubernetes=1.34.1"]).run().succeeds();
    plan_of(&site, &talconfig.replace("$K8S", "${K8S:-v1.32.0}")).run().succeeds().says("kubelet:v1.32.0");

    site.write("talos/talenv.sops.yaml", "K8S: ENC[AES256_GCM,data:x,type:str]\nsops:\n    version: 3.9.0\n");
    plan_of(&site, &talconfig).run().fails(2).says("sops exec-env");
    run().succeeds().says("kubelet:v1.33.0");
}

#[test]
fn a_patch_replaces_what_it_sets() {
    let site = site();
    site.write("talos/talenv.yaml", "KUBELET: a.invalid/kubelet:v1.33.0\n");
    site.write("talos/cni.yaml", "apiVersion: v1alpha1\nkind: KubeFlannelCNIConfig\n$$patch: delete\n");
    let talconfig = format!(
        "talosVersion: v1.12.6
kubernetesVersion: v1.34.1
{NODE}controlPlane:
  schematic: {{customization: {{extraKernelArgs: [replaced]}}}}
  patches: ['machine: {{kubelet: {{image: a.invalid/replaced:1}}}}', without-an-at.yaml]
  inlinePatch: {{cluster: {{proxy: {{disabled: true}}}}}}
patches:
  - '@cni.yaml'
  - |
    machine:
      kubelet:
        image: ${{KUBELET}}
      install: {{image: 'factory.talos.dev/installer/{SCHEMATIC}:v1.12.6'}}
"
    );
    assert_names(
        &plan_of(&site, &talconfig).run().succeeds().text(),
        &["a.invalid/kubelet:v1.33.0", "kube-apiserver:v1.34.1", SCHEMATIC, "images in controlPlane.patches[1]"],
        &["flannel", "kube-proxy", "replaced", "siderolabs/kubelet", "metal-installer"],
    );
    site.factory.assert_never_dialled();
}

#[test]
fn a_machine_spec_of_only_defaults_is_absent_and_the_factorys_host_is_kept() {
    let talconfig = "talosVersion: v1.12.6
imageFactory: {registryURL: factory.corp.invalid}
worker: {machineSpec: {mode: nocloud, secureboot: true}}
nodes: [{hostname: a, machineSpec: {secureboot: false, mode: ''}}]
";
    let planned = plan_of(&site(), talconfig).run();
    planned.succeeds().says("[nocloud-installer-secureboot]").says("factory_name: [factory.corp.invalid]");
    planned.says("no file gives Kubernetes's version");
}
