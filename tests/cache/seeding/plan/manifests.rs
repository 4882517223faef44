//! Kubernetes manifests, given alone or within a configuration.

use super::{SECRET, assert_names, plan, site};

fn planned(manifests: &str) -> String {
    plan(&site(), &["--manifests=-"]).input(manifests.as_bytes()).run().succeeds().text()
}

#[test]
fn a_deeply_nested_manifest_is_read() {
    let pod = "{containers: [{image: 'example.invalid/deep:1'}]}";
    let manifest = ["{properties: ".repeat(100), pod.to_owned(), "}".repeat(100)].concat();
    let config = format!("cluster:\n  inlineManifests:\n    - contents: |\n        {manifest}\n");
    let planned = plan(&site(), &["--talos=v1.12.6", "--machine-config=-"]).input(config.as_bytes()).run();
    assert_names(&planned.succeeds().text(), &["example.invalid/deep:1"], &["Not included"]);
}

#[test]
fn rendered_manifests_give_their_images_and_artifacts() {
    let manifests = format!(
        "Pulled: ghcr.io/acme/charts/shop:1.0.0
Digest: sha256:0
---
# Source: shop/templates/empty.yaml
---
kind: List
items:
  - kind: CronJob
    metadata: {{labels: {{twice: a, twice: b}}}}
    spec: {{jobTemplate: {{spec: {{template: {{spec: {{containers: [{{image: 'postgres:18'}}]}}}}}}}}}}
  - {{kind: Secret, stringData: {{image: 'a.invalid/{SECRET}:1'}}}}
---
{{kind: OCIRepository, spec: {{url: 'oci://a.invalid/charts/tagged', ref: {{tag: 1.0.0+1}}}}}}
---
{{kind: OCIRepository, spec: {{url: 'oci://a.invalid/charts/bare'}}}}
---
{{kind: OCIRepository, metadata: {{name: ranged}}, spec: {{url: 'oci://a.invalid/ranged', ref: {{semver: 1.x, tag: '1'}}}}}}
---
{{kind: HelmRelease, metadata: {{name: shop}}}}
"
    );
    assert_names(
        &planned(&manifests),
        &[
            "docker.io/library/postgres:18",
            "a.invalid/charts/tagged:1.0.0_1",
            "a.invalid/charts/bare:latest",
            "any images in OCIRepository/ranged spec.ref.semver",
            "any images in HelmRelease/shop",
        ],
        &["a.invalid/ranged", "charts/shop"],
    );
}

#[test]
fn what_looks_like_an_image_is_planned_or_listed() {
    let pod = |container: &str| {
        planned(&format!("kind: Pod\nspec: {{containers: [{{image: a.invalid/op:1, {container}}}]}}"))
    };
    let config_map = |text: &str| planned(&format!("kind: ConfigMap\ndata: {{settings: {text:?}}}"));
    let custom = |spec: &str| planned(&format!("kind: App\napiVersion: a.invalid/v1\nspec: {{{spec}}}"));
    for site in [
        pod("args: ['--helper=a.invalid/found:v1']"),
        pod("command: [run, --image, 'a.invalid/found:v1']"),
        pod("env: [{name: RELATED, value: 'a.invalid/other:2,a.invalid/found:v1'}]"),
        config_map("{\"images\": {\"worker\": \"a.invalid/found:v1\"}}"),
        planned("kind: Cluster\napiVersion: postgresql.cnpg.io/v1\nspec: {imageName: 'a.invalid/found:v1'}"),
        custom("images: {worker: 'a.invalid/found:v1'}"),
        custom("source: {url: 'docker://a.invalid/found:v1'}"),
        custom("steps: [{image: 'a.invalid/op:1', args: ['--helper=a.invalid/found:v1']}]"),
    ] {
        assert_names(&site, &["- a.invalid/found:v1"], &["Not included"]);
    }
    for site in [
        pod("env: [{name: HELPER_IMAGE, value: busybox}]"),
        pod("args: [--image, 'a.invalid/found:$(TAG)']"),
        pod("args: ['--sidecar=grafana/grafana:12.1.0']"),
        config_map("containers:\n- image: busybox\n"),
        planned("kind: App\napiVersion: a.invalid/v1\nspec: {image: {repository: a.invalid/found, tag: v1}}"),
        pod("args: ['--helper-image=a.invalid/found:v1.2-$(ARCH)']"),
        pod("args: ['--helper-image=$(REGISTRY)/found']"),
        pod("args: ['--helper=acme/found:v1']"),
        pod("args: ['--sidecar=nginx:1.27.3-alpine']"),
        pod("args: ['--helper=10.0.0.5:5000/found:v1.2']"),
        pod("args: ['--helper=a.invalid/found:alpine']"),
        config_map("a: b\nimage:\n  repository: found\n"),
        config_map("images:\n- acme/found\nb: c\n"),
        config_map("a: b\nimage: '{{ .Hub }}/found'\n"),
        custom("image: {name: a.invalid/found, tag: v1}"),
        custom("pattern: {containers: [{image: '!*:latest'}]}"),
    ] {
        assert_names(&site, &["Not included"], &["- a.invalid/found"]);
    }
    for site in [
        pod("args: ['--taint=nvidia.com/gpu:NoSchedule', '--listen=0.0.0.0:8080', '--url=https://a.invalid/v1:2']"),
        pod("env: [{name: IMAGE_PULL_POLICY, value: Always}, {name: DB, value: 'db.default.svc/shop:5432'}]"),
        config_map("# image: a.invalid/old:1\nexpr: sum(up{image!=\"\"}) by (image)\n"),
        custom("image: {type: string, description: 'such as a.invalid/old:1'}"),
        planned("kind: ServiceExport\napiVersion: multicluster.x-k8s.io/v1alpha1"),
    ] {
        assert_names(&site, &[], &["Not included", "nvidia", "svc", "old:1"]);
    }
}
