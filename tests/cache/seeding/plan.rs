//! `plan`, with a script in place of talosctl.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Answer, GUEST_AGENT, Program, SCHEMATIC, Site, VANILLA_ID};

const SECRET: &str = "hunter2";

/// Like a talosctl before 1.13, it has no `--k8s-version`; like one before 1.12, it lists an installer.
fn talosctl(version: &str) -> String {
    format!(
        r#"#!/bin/sh
case "$*" in
"version --client --short") printf 'Client:\nTalos {version}\n' ;;
"image default") printf '%s\n' ghcr.io/siderolabs/flannel:v0.27.4 registry.k8s.io/coredns/coredns:v1.13.2 \
    registry.k8s.io/etcd:v3.6.8 registry.k8s.io/kube-apiserver:v1.35.2 registry.k8s.io/kube-proxy:v1.35.2 \
    ghcr.io/siderolabs/kubelet:v1.35.2 ghcr.io/siderolabs/installer:{version} registry.k8s.io/pause:3.10 ;;
*) exit 1 ;;
esac
"#
    )
}

/// A shell writes the script: had this process opened it, another test's fork could leave it too busy to run.
fn site() -> Site {
    let site = Site::new();
    let (source, program) = (site.write("bin/source", talosctl("v1.12.6")), site.path("bin/talosctl"));
    let copy = std::process::Command::new("/bin/sh").args(["-c", r#"cat "$0" > "$1""#, &source, &program]).status();
    assert!(copy.unwrap().success());
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    site
}

fn plan(site: &Site, flags: &[&str]) -> Program {
    Program::new(&["plan", "--upstream", &site.factory.url])
        .args(flags)
        .env("PATH", &site.path("bin"))
        .within(site.path(""))
}

#[track_caller]
fn assert_names(plan: &str, present: &[&str], absent: &[&str]) {
    for words in present {
        assert!(plan.contains(words), "{words} is not in\n{plan}");
    }
    for words in absent.iter().chain(&[SECRET]) {
        assert!(!plan.contains(words), "{words} is in\n{plan}");
    }
}

fn control_plane() -> String {
    format!(
        "version: v1alpha1
machine:
  type: controlplane
  token: {SECRET}
  env: {{NOT_READ: '${{elsewhere}}'}}
  kubelet:
    image: ghcr.io/siderolabs/kubelet:v1.34.1-slim
  install:
    image: cache.lan:8080/nocloud-installer/{SCHEMATIC}:v1.12.6
  pods:
    - spec: {{containers: [{{image: nginx}}, {{image: local, imagePullPolicy: Never}}]}}
cluster:
  proxy: &off
    disabled: true
  coreDNS:
    <<: *off
  etcd: {{image: 'gcr.io/etcd-development/etcd:v3.5.0'}}
  network: {{cni: {{name: custom, urls: ['https://me:{SECRET}@example.invalid/cni.yaml']}}}}
  inlineManifests:
    - contents: |
        kind: Secret
        stringData: {{image: {SECRET}}}
        ---
        kind: DaemonSet
        spec: {{template: {{spec: {{initContainers: [{{image: 'quay.io/cilium/cilium:v1.18.0@sha256:{SCHEMATIC}'}}]}}}}}}
---
apiVersion: v1alpha1
kind: ContainerConfig
image: example.invalid/tool:1
"
    )
}

#[test]
fn flags_give_a_whole_site_file() {
    let site = site();
    let flags = ["--talos=1.12.6", "--kubernetes=1.34.1", "--asset=metal-amd64.iso,1e3", "--platform=linux/amd64"];
    let expected = format!(
        r#"registry: [ghcr.io/siderolabs, registry.k8s.io]
platform: [linux/amd64]
seed:
  - schematic: "{VANILLA_ID}"
    versions: [v1.12.6]
    installers: [metal-installer]
    assets: ["1e3", metal-amd64.iso]
  - ghcr.io/siderolabs/flannel:v0.27.4
  - ghcr.io/siderolabs/kubelet:v1.34.1
  - registry.k8s.io/coredns/coredns:v1.13.2
  - registry.k8s.io/etcd:v3.6.8
  - registry.k8s.io/kube-apiserver:v1.34.1
  - registry.k8s.io/kube-proxy:v1.34.1
  - registry.k8s.io/pause:3.10
"#
    );
    let line =
        format!("--kubernetes-version 1.34.1 --install-image factory.talos.dev/metal-installer/{VANILLA_ID}:v1.12.6");
    assert_names(&plan(&site, &flags).run().succeeds().text(), &[&expected, &line], &[]);
    plan(&site, &[]).run().succeeds().says("Talos v1.12.6").says("kubelet:v1.35.2");
    site.factory.assert_never_dialled();
}

#[test]
fn seed_takes_a_plan_as_a_list_and_as_a_configuration() {
    let site = site();
    let planned = plan(&site, &["--machine-config=-", "--pxe=metal-amd64"]).input(control_plane().as_bytes()).run();
    let file = site.write("site.yaml", &planned.succeeds().stdout);
    for flag in ["-f", "--config"] {
        let missing = site.run(&["seed", flag, &file, "--dry-run", "--offline"]);
        missing.fails(1).says("registry.k8s.io/pause").says("nocloud-installer").says("/pxe/");
    }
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
            "kube-apiserver:v1.34.1",
            "docker.io/library/nginx:latest",
            "cilium:v1.18.0@sha256:",
            "example.invalid/tool:1",
            "# Not included: any images in cluster.network.cni.urls",
        ],
        &["flannel", "kube-proxy", "coredns", "etcd:v3.6.8", "library/local", "cache.lan", VANILLA_ID],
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
fn a_schematic_file_becomes_its_id() {
    let site = site();
    site.factory.accept_schematic(GUEST_AGENT);
    site.write("s.yaml", format!("customization: {{extraKernelArgs: ['talos.config=http://a/{SECRET}?m=${{mac}}']}}"));
    assert_names(&plan(&site, &["--schematic=s.yaml"]).run().succeeds().text(), &[SCHEMATIC], &["s.yaml", VANILLA_ID]);
    plan(&site, &["--schematic=s.yaml", "--offline"]).run().fails(2).says("--offline");
    site.factory.on("/schematics", Answer::status(400).body(SECRET));
    assert_names(&plan(&site, &["--schematic=s.yaml"]).run().fails(1).stderr, &["s.yaml", "400"], &[]);
}

#[test]
fn only_a_talosctl_of_that_version_is_asked() {
    let site = site();
    plan(&site, &["--talos=v1.13.6"]).run().fails(2).says("v1.13.6").says("v1.12.6").says("--fetch-talosctl");
    plan(&site, &["--talos=v1.13.6"]).env("PATH", "/nowhere").run().fails(2).says("v1.13.6").says("--fetch-talosctl");
    plan(&site, &["--talosctl=bin/talosctl"]).env("PATH", "/nowhere").run().succeeds();
    plan(&site, &["--fetch-talosctl"]).run().fails(2).says("--talos");
    plan(&site, &["--talos=v1.13.6", "--fetch-talosctl", "--offline"]).run().fails(2).says("--offline");
    site.factory.assert_never_dialled();

    let temporary = site.path("tmp");
    fs::create_dir(&temporary).unwrap();
    let fetching = |version| plan(&site, &["--talos", version, "--fetch-talosctl"]).env("TMPDIR", &temporary).run();
    let script = Answer::ok(talosctl("v1.13.6"));
    for arch in ["amd64", "arm64"] {
        site.factory
            .script(&format!("/talosctl/v1.13.6/talosctl-linux-{arch}"), [script.clone().cut_at(20), script.clone()]);
        site.factory.on(&format!("/talosctl/v1.13.7/talosctl-linux-{arch}"), script.clone());
    }
    fetching("v1.13.6").succeeds().says("versions: [v1.13.6]");
    fetching("v1.13.7").fails(1).says("v1.13.6, not v1.13.7");
    fetching("v1.13.8").fails(1).says("cannot download");
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn bad_input_is_named_by_line_or_field_and_never_quoted() {
    let site = site();
    let config = control_plane();
    let nodes = |rest: &str| format!("talosVersion: v1.12.6\nnodes:\n  - {rest}\n");
    for (flag, text, words) in [
        ("--machine-config", config.replace("v1.12.6", "${TALOS}"), "machine.install.image: it holds an unexpanded"),
        ("--machine-config", config.replace("nginx", "'$IMAGE'"), "machine.pods[0].spec.containers[0].image"),
        ("--machine-config", config.replace("nginx", &format!("'me:{SECRET}@a.b/c'")), "expected an image"),
        ("--machine-config", config.replace("v1.34.1", "v1.33.0"), "machine.kubelet.image in input says v1.33.0"),
        ("--machine-config", format!("{config}token: *{SECRET}\n"), "line 30"),
        ("--machine-config", config.replace("  kubelet:", "  install: {}\n  kubelet:"), "machine.install: the key is"),
        (
            "--machine-config",
            "machine:\n  token: ENC[AES256_GCM,data:x]\nsops: {mac: x}\n".into(),
            "line 2: it is encrypted",
        ),
        ("--machine-config", "machine: {type: worker}\n".into(), "--talos"),
        ("--machine-config", nodes("{}"), "--talconfig"),
        ("--machine-config", "machine:\n\ttype: worker\n".into(), "line 2: it is indented with a tab"),
        ("--machine-config", String::new(), "not a machine configuration"),
        ("--talconfig", config.clone(), "--machine-config"),
        ("--talconfig", nodes("{}").replace("v1.12.6", "${talosVersion}"), "talosVersion: it holds an unexpanded"),
        ("--talconfig", nodes("{}").replace("v1.12.6", "v1.12"), "talosVersion: expected an exact"),
        ("--talconfig", nodes("schematic: {overlay: {name: $BOARD}}"), "nodes[0].schematic.overlay.name"),
        ("--talconfig", nodes("{hostname: ${name}}"), "line 3: it holds an unexpanded"),
        ("--schematic", config.split("---\napi").next().unwrap().into(), "a schematic has only"),
        ("--schematic", "overlay:\n  name: ${BOARD}\n".into(), "overlay.name"),
    ] {
        site.write("input", text);
        let refused = plan(&site, &[flag, "input", "--kubernetes=1.34.1"]).run();
        assert_names(&refused.fails(2).stderr, &[words], &[]);
        assert!(refused.stdout.is_empty());
    }
    for flag in ["--talos=v1.12", "--kubernetes=latest", "--installer=metal", "--asset=a\nb: c", "--schematic=abc"] {
        plan(&site, &[flag]).run().fails(2);
    }
    site.factory.assert_never_dialled();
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
fn a_deeply_nested_manifest_is_read() {
    let pod = "{containers: [{image: 'example.invalid/deep:1'}]}";
    let manifest = ["{properties: ".repeat(100), pod.to_owned(), "}".repeat(100)].concat();
    let config = format!("cluster:\n  inlineManifests:\n    - contents: |\n        {manifest}\n");
    let planned = plan(&site(), &["--talos=v1.12.6", "--machine-config=-"]).input(config.as_bytes()).run();
    assert_names(&planned.succeeds().text(), &["example.invalid/deep:1"], &["Not included"]);
}
