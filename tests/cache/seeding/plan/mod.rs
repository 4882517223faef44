//! `plan`, with a script in place of talosctl.

mod machine_configs;
mod manifests;
mod talconfig;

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
        (
            "--machine-config",
            config.replace("v1.12.6", "{{ ENV.TALOS }}"),
            "machine.install.image: it is an unrendered",
        ),
        (
            "--machine-config",
            "machine:\n  install:\n    image: #@ data.values.installer\n".into(),
            "image: it is an unrendered",
        ),
        ("--machine-config", "machine:\n  kubelet: {{ .kubelet }}\n".into(), "machine.kubelet: it is an unrendered"),
        ("--machine-config", "machine:\n  {% if a %}\n  type: worker\n".into(), "line 2: it is an unrendered"),
        (
            "--machine-config",
            "cluster:\n  #% if a %#\n  proxy: {disabled: true}\n".into(),
            "line 2: it is an unrendered",
        ),
        (
            "--machine-config",
            "apiVersion: controlplane.cluster.x-k8s.io/v1alpha3\nkind: TalosControlPlane\n".into(),
            "Cluster API",
        ),
        (
            "--talconfig",
            "kind: Cluster\nname: lab\ntalos: {version: v1.12.6}\n".into(),
            "it is an Omni file; give plan",
        ),
        ("--machine-config", "apiVersion: apps/v1\nkind: Deployment\n".into(), "--manifests"),
        ("--manifests", "resources: [a.yaml]\n".into(), "kubectl kustomize"),
        ("--manifests", "cluster: {name: lab}\nimage: {repository: a}\n".into(), "helm template"),
        ("--manifests", "kind: Pod\nmetadata: {name: a}\nspec: {{ toYaml .Values.spec }}\n".into(), "unrendered"),
        ("--manifests", "# nothing\n".into(), "it is empty"),
        ("--talconfig", nodes("{}").replace("v1.12.6", "''"), "talosVersion: it is empty"),
        ("--schematic", "customization:\n  extraKernelArgs:\n    - a={{ ENV.A }}\n".into(), "unrendered"),
        ("--schematic", "customization:\n  extraKernelArgs:\n    - a=1 #{ more }#\n".into(), "unrendered"),
        ("--schematic", "customization:\n  bootloader: #@ data.values.loader\n".into(), "unrendered"),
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
        ("--talconfig", "clusterName:\u{a0}lab\ntalosVersion: ${v}\n".into(), "line 1: it has a non-breaking space"),
        ("--machine-config", String::new(), "it is empty"),
        ("--talconfig", config.clone(), "--machine-config"),
        ("--talconfig", nodes("{}").replace("v1.12.6", "${talosVersion}"), "talosVersion: it holds an unexpanded"),
        ("--talconfig", nodes("{}").replace("v1.12.6", "v1.12"), "talosVersion: expected an exact"),
        ("--talconfig", nodes("schematic: {overlay: {name: $BOARD}}"), "nodes[0].schematic.overlay.name"),
        ("--talconfig", nodes("{hostname: ${name}}"), "line 3: it holds an unexpanded"),
        ("--schematic", config.split("---\napi").next().unwrap().into(), "it is a machine configuration"),
        ("--schematic", "customization: {}\nextraKernelArgs: []\n".into(), "a schematic has only"),
        ("--schematic", "overlay:\n  name: ${BOARD}\n".into(), "overlay.name"),
    ] {
        site.write("input", text);
        let refused = plan(&site, &[flag, "input", "--kubernetes=1.34.1"]).run();
        assert_names(&refused.fails(2).stderr, &[words], &[]);
        assert!(refused.stdout.is_empty());
    }
    for flag in [
        "--talos=v1.12",
        "--kubernetes=latest",
        "--installer=metal",
        "--asset=a\nb: c",
        "--schematic=abc",
        "--with-talosctl=plan9-mips",
    ] {
        plan(&site, &[flag]).run().fails(2);
    }
    plan(&site, &["--machine-config=-", "--manifests=-"]).run().fails(2).says("only once");
    site.factory.assert_never_dialled();
}

#[test]
fn boot_files_choose_the_installer_of_their_platform() {
    let site = site();
    for (flags, installers) in [
        (&["--asset=metal-amd64-secureboot.iso"][..], "[metal-installer-secureboot]"),
        (&["--asset=digital-ocean-arm64.raw.gz", "--pxe=metal-amd64"], "[digital-ocean-installer, metal-installer]"),
        (&["--asset=kernel-amd64,cmdline-nocloud-amd64"], "[nocloud-installer]"),
        (&["--asset=initramfs-amd64.xz"], "[metal-installer]"),
        (&["--asset=aws-amd64.raw.xz", "--installer=metal-installer"], "[metal-installer]"),
    ] {
        plan(&site, flags).run().succeeds().says(&format!("installers: {installers}\n"));
    }
}

#[test]
fn what_would_fail_at_the_site_gets_a_warning() {
    let site = site();
    let warnings = |flags: &[&str]| plan(&site, flags).run().succeeds().stderr.clone();
    assert!(!warnings(&["--kubernetes=1.30.0", "--pxe=metal-arm64", "--platform=linux/arm64"]).contains("warning"));
    assert_names(&warnings(&["--kubernetes=1.29.9"]), &["only 1.30 to 1.35"], &[]);
    assert_names(&warnings(&["--kubernetes=1.36.0"]), &["only 1.30 to 1.35"], &[]);
    assert_names(&warnings(&["--pxe=metal-arm64", "--platform=linux/amd64"]), &["add --platform linux/arm64"], &[]);

    site.write("node.yaml", control_plane());
    site.write("site.yaml", &plan(&site, &["--machine-config=node.yaml"]).run().succeeds().stdout);
    assert_names(&warnings(&["--machine-config=node.yaml"]), &["no mirror for docker.io, example.invalid"], &[]);
    for form in [&[][..], &["--legacy"]] {
        let config = Program::new(&["client-config", "talos", "--url=http://c.lan", "-f", &site.path("site.yaml")]);
        site.write("mirrors.yaml", &config.args(form).run().succeeds().says("cache.lan:8080").stdout);
        assert_names(&warnings(&["--machine-config=node.yaml", "--machine-config=mirrors.yaml"]), &[], &["no mirror"]);
    }
    site.write(
        "rules.yaml",
        "apiVersion: v1alpha1\nkind: ImageVerificationConfig\nrules: [{image: '*', keyless: {issuer: a}}]\n",
    );
    assert_names(&warnings(&["--machine-config=node.yaml", "--machine-config=rules.yaml"]), &["is keyless"], &[]);
}

#[test]
fn talosctl_can_be_seeded_for_the_site() {
    let site = site();
    let planned = plan(&site, &["--with-talosctl=linux/arm64,windows-amd64"]).run();
    let file = site.write("site.yaml", &planned.succeeds().stdout);
    let missing = site.run(&["seed", "-f", &file, "--dry-run", "--offline"]);
    missing.fails(1).says("/talosctl/v1.12.6/talosctl-linux-arm64").says("talosctl-windows-amd64.exe");
}

#[test]
fn a_site_answers_for_the_host_of_a_self_hosted_factory() {
    let site = site();
    let installer = format!("metal-installer/{SCHEMATIC}");
    let node = format!("machine: {{type: worker, install: {{image: 'factory.corp.invalid/{installer}:v1.12.6'}}}}");
    let planned = plan(&site, &["--machine-config=-"]).input(node.as_bytes()).run();
    let file = site.write("site.yaml", &planned.succeeds().says("--upstream").stdout);
    let known =
        plan(&site, &["--machine-config=-", "--factory-name=factory.corp.invalid"]).input(node.as_bytes()).run();
    known.succeeds().says("no mirror for factory.corp.invalid");
    site.factory.publish(&installer, "v1.12.6", &crate::support::mirror::small_image(1));
    site.run(&["seed", &format!("factory.talos.dev/{installer}:v1.12.6")]).succeeds();
    let cache = site.serve(&["--offline", "--config", &file]);
    cache.get(&format!("/v2/{installer}/manifests/v1.12.6?ns=factory.corp.invalid")).assert_status(200);
}

#[test]
fn neither_plan_nor_seed_posts_a_schematic_that_is_a_template() {
    let site = site();
    let list = site.write("site.yaml", "seed: [{schematic: template.yaml}]");
    let argument = |text: &str| format!("customization:\n  extraKernelArgs:\n    - {text}\n");
    for template in [argument("a={{ b }}"), argument("a=(@= b @)"), format!("# {{{{ if .a }}}}\n{}", argument("a"))] {
        let file = site.write("template.yaml", template);
        plan(&site, &["--talos=v1.12.6", "--schematic", &file]).run().fails(2).says("unrendered");
        site.run(&["seed", "-f", &list]).fails(2).says("unrendered");
    }
    site.factory.assert_never_dialled();
}
