//! What `client-config` prints. tests/real/client-config.sh gives it to the real clients.

use serde_json::{Value, json};

use crate::{Run, command, finish, run};

fn config(client: &str, url: &str, flags: &[&str]) -> Run {
    run(&[&["client-config", client, "--url", url], flags].concat())
}

fn documents(run: Run) -> Vec<Value> {
    run.exits(0).stdout.split("---\n").map(|document| serde_saphyr::from_str(document).unwrap()).collect()
}

fn mirror(name: &str, skip_fallback: bool) -> Value {
    json!({
        "apiVersion": "v1alpha1",
        "kind": "RegistryMirrorConfig",
        "name": name,
        "endpoints": [{"url": "http://cache.lan"}],
        "skipFallback": skip_fallback,
    })
}

#[test]
fn talos_gets_each_registry_once_and_a_fallback_only_beside_a_prefix() {
    let registries = ["ghcr.io/siderolabs", "Index.Docker.io/library", "docker.io=http://me:sesame@127.0.0.1:1"];
    let flags: Vec<_> = registries.into_iter().flat_map(|registry| ["--registry", registry]).collect();
    assert_eq!(
        documents(config("talos", "http://cache.lan", &flags).hides("sesame")),
        [
            mirror("factory.talos.dev", true),
            mirror("ghcr.io", false),
            mirror("docker.io", true),
            mirror("cache.lan", true)
        ]
    );
    assert_eq!(
        documents(config("talos", "http://cache.lan", &["--fallback"])),
        [mirror("factory.talos.dev", false), mirror("cache.lan", true)]
    );
}

#[test]
fn registries_come_from_the_variable_that_serve_reads() {
    let mut command = command(&["client-config", "talos", "--url", "http://cache.lan"]);
    let printed = documents(finish(command.env("TALOS_IMAGE_CACHE_REGISTRY", "ghcr.io, quay.io,"), b""));
    assert_eq!(printed[1..3], [mirror("ghcr.io", true), mirror("quay.io", true)]);
}

#[test]
fn older_talos_gets_the_map() {
    let mirrors = json!({"factory.talos.dev": {"endpoints": ["http://[::1]:8080"], "skipFallback": true}});
    let printed = documents(config("talos", "http://[::1]:8080", &["--legacy"]));
    assert_eq!(printed, [json!({"machine": {"registries": {"mirrors": mirrors}}})]);
}

#[test]
fn the_caches_own_name_gets_one_mirror_if_it_can_be_a_registrys() {
    for (url, flags, own) in [
        ("http://cache.lan:80/", &[][..], Some("cache.lan")),
        ("http://10.0.0.2:8080", &["--fallback"], Some("10.0.0.2:8080")),
        ("http://cache.lan", &["--registry=cache.lan"], Some("cache.lan")),
        ("https://cache.lan", &[], Some("cache.lan")),
        ("http://cache.lan/talos", &[], None),
        ("http://cache", &[], None),
    ] {
        let expected: Vec<_> = ["factory.talos.dev"].into_iter().chain(own).collect();
        let patch = documents(config("talos", url, flags));
        assert_eq!(patch.iter().map(|document| &document["name"]).collect::<Vec<_>>(), expected, "{url}");

        let legacy = documents(config("talos", url, &[flags, &["--legacy"]].concat()));
        let map = legacy[0]["machine"]["registries"]["mirrors"].as_object().unwrap();
        assert!(map.len() == expected.len() && expected.iter().all(|name| map.contains_key(*name)), "{url}");

        let hosts = config("containerd", url, flags).exits(0).stdout;
        let directories = hosts.lines().filter_map(|line| line.split_once("certs.d/")?.1.strip_suffix("/hosts.toml"));
        assert_eq!(directories.collect::<Vec<_>>(), expected, "{url}");
    }
}

#[test]
fn spellings_of_one_address_print_the_same() {
    let plain = config("cozystack", "http://cache.lan", &[]).exits(0).stdout;
    let routes = ["http://cache.lan/v2/", "http://cache.lan/zstd", "http://cache.lan/qcow2"];
    for url in [" HTTP://Cache.LAN:80/ ", "http://cache.lan//"].into_iter().chain(routes) {
        assert_eq!(config("cozystack", url, &[]).stdout, plain, "{url}");
    }
}

#[test]
fn cozystack_gets_a_mirror_for_an_installer_on_plain_http() {
    let cache = json!({"endpoints": ["http://cache.lan:8080"], "skipFallback": true});
    let talos = json!({
        "imageFactoryURL": "http://cache.lan:8080/zstd",
        "installerRepository": "cache.lan:8080/installer",
        "registryMirrors": {"factory.talos.dev": cache, "ghcr.io": cache, "cache.lan:8080": cache},
    });
    assert_eq!(
        documents(config("cozystack", "http://cache.lan:8080", &["--registry=ghcr.io"])),
        [json!({"talos": talos})]
    );
}

#[test]
fn an_address_that_no_image_reference_can_hold_keeps_the_factorys_name() {
    for url in ["http://talos-image-cache", "https://cache.lan/talos", "http://[::1]:8080", "http://zstd"] {
        let talos = &documents(config("cozystack", url, &[]))[0]["talos"];
        assert_eq!(talos["installerRepository"], "factory.talos.dev/installer");
        assert_eq!(talos["registryMirrors"], json!({"factory.talos.dev": {"endpoints": [url], "skipFallback": true}}));
    }
}

#[test]
fn containerd_has_the_cache_as_its_last_resort_unless_told_otherwise() {
    let hosts = config("containerd", "http://cache.lan", &["--registry", "localhost:5000"]).exits(0);
    let hosts = hosts.prints("\nserver = \"http://cache.lan\"\n").prints("certs.d/localhost:5000/hosts.toml\n");
    hosts.prints("[host.\"http://cache.lan\"]\n  capabilities = [\"pull\", \"resolve\"]\n");
    config("containerd", "http://cache.lan", &["--fallback"]).exits(0).hides("server");
}

#[test]
fn bad_input_is_wrong_usage_and_prints_no_settings() {
    for (url, flags, cause) in [
        ("cache.lan:8080", &[][..], "http://"),
        ("http://", &[], "not a URL"),
        ("http://me:sesame@cache.lan", &[], "credentials"),
        ("http://cache.lan/?token=sesame", &[], "query"),
        ("http://cache.lan/it's", &[], "characters"),
        ("http://0.0.0.0:8080", &[], "listen"),
        ("http://cache.lan", &["--registry", "https://me:sesame@ghcr.io"], "NAME[/PREFIX][=URL]"),
        ("http://cache.lan", &["--registry", "siderolabs/kubelet"], "host name"),
        ("http://cache.lan", &["--registry", "ghcr.io\nkind: Other"], "host name"),
        ("http://cache.lan", &["--policy"], "cozystack"),
        ("http://cache.lan", &["--inject"], "--inject is for"),
        ("http://cache.lan", &["--view", "zstd"], "--view is for"),
        ("http://cache.lan", &["--kubernetes", "1.36"], "--kubernetes is for"),
    ] {
        assert_eq!(config("talos", url, flags).exits(2).says(cause).hides("sesame").stdout, "");
    }
}

#[test]
fn the_view_chooses_the_prefix_in_every_form() {
    for form in [&[][..], &["--policy"], &["--inject"]] {
        let print = |view: &[&str]| config("cozystack", "http://cache.lan", &[form, view].concat()).exits(0);
        assert_eq!(print(&[]).prints("http://cache.lan/zstd").stdout, print(&["--view", "zstd"]).stdout);
        print(&["--view", "qcow2"]).prints("http://cache.lan/qcow2").hides("zstd");
    }
}

#[test]
fn the_injection_has_the_api_version_of_the_given_kubernetes() {
    for (flags, version) in [
        (&[][..], "v1"),
        (&["--kubernetes=1.34"], "v1beta1"),
        (&["--kubernetes= v1.35.6+k3s1"], "v1beta1"),
        (&["--kubernetes=v1.36.0-rc.1"], "v1"),
        (&["--kubernetes=1.100"], "v1"),
    ] {
        let printed = config("cozystack", "http://cache.lan", &[&["--inject"], flags].concat());
        assert_eq!(printed.stdout.contains("--feature-gates"), version == "v1beta1");
        let [binding, policy] = &documents(printed)[..] else { panic!("expected two documents") };
        assert_eq!([&binding["kind"], &policy["kind"]], ["MutatingAdmissionPolicyBinding", "MutatingAdmissionPolicy"]);
        assert_eq!(binding["spec"], json!({"policyName": policy["metadata"]["name"]}));
        for document in [binding, policy] {
            assert_eq!(document["apiVersion"], format!("admissionregistration.k8s.io/{version}"), "{flags:?}");
        }
    }
}

#[test]
fn the_injection_says_what_applying_it_does() {
    let printed = config("cozystack", "http://cache.lan", &["--inject"]).exits(0);
    printed.prints("REPLACES EXISTING WORKERS").prints("kubectl label namespace").prints("in place of --policy");
}

#[test]
fn an_injection_that_cannot_work_is_wrong_usage() {
    for (flags, cause) in [
        (&["--inject", "--policy"][..], "--policy"),
        (&["--kubernetes", "1.36"], "--inject"),
        (&["--inject", "--kubernetes", "1.33.9"], "1.34 or later"),
        (&["--inject", "--kubernetes", "1.4"], "1.34 or later"),
        (&["--inject", "--kubernetes", "latest"], "not a Kubernetes version"),
        (&["--inject", "--kubernetes", "36"], "not a Kubernetes version"),
        (&["--inject", "--kubernetes", ""], "not a Kubernetes version"),
        (&["--inject", "--registry", "ghcr.io'}"], "host name"),
        (&["--view", "raw"], "qcow2"),
    ] {
        assert_eq!(config("cozystack", "http://cache.lan", flags).exits(2).says(cause).stdout, "");
    }
}
