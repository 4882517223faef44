//! Logins as Docker, Podman and Kubernetes write them, and as they rotate.

use serde_json::{Value, json};

use crate::support::content::kernel;
use crate::support::mirror::{KUBELET, MIRRORED, manifest, small_image};
use crate::support::{Answer, IMPATIENT, KERNEL, Origin, Server, Site, Tokens, basic, eventually, side_by_side};

fn auth(pair: &str) -> Value {
    json!({"auth": basic(pair)[6..]})
}

fn demand_password(origin: &Origin, pair: &str) {
    let (login, demand) = (basic(pair), Answer::status(401).header("WWW-Authenticate", r#"Basic realm="private""#));
    origin.intercept(move |seen| (seen.header("Authorization") != Some(&login)).then(|| demand.clone()));
}

/// Mirrors `registry` as `registry.invalid`, with the logins in `config.json`.
fn serve_with_logins(site: &Site, registry: &Origin, logins: &Value) -> Server {
    let (spec, file) = (format!("registry.invalid={}", registry.url), site.write("config.json", logins.to_string()));
    site.serve(&[IMPATIENT, &["--registry", &spec, "--registry-auth-file", &file]].concat())
}

#[test]
fn logins_are_read_as_docker_podman_and_kubernetes_write_them() {
    let (right, wrong) = (auth("robot:right-secret"), auth("robot:wrong-secret"));
    let spelt_out = json!({"username": "robot", "password": "right-secret", "email": "robot@example.invalid"});
    let cases = [
        ("docker login", json!({"auths": {"https://registry.invalid/v1/": right}, "HttpHeaders": {}})),
        ("beside Docker Desktop's", json!({"auths": {"a.invalid": {}, "registry.invalid": right}, "credsStore": "x"})),
        ("a Kubernetes secret", json!({"auths": {"registry.invalid": spelt_out}})),
        ("a wildcard within a label", json!({"auths": {"reg*.invalid": right, "app*.invalid": wrong}})),
        ("a Kubernetes wildcard", json!({"auths": {"*.invalid": right, "*.registry.invalid": wrong}})),
        (".dockercfg", json!({"registry.invalid": right})),
        (
            "Docker's login by browser",
            json!({"auths": {"https://registry.invalid/v1/": right, "https://registry.invalid/v1/refresh-token": wrong}}),
        ),
        (
            "URLs of organisations",
            json!({"auths": {"https://registry.invalid/siderolabs": right, "https://registry.invalid/x": wrong}}),
        ),
        ("a URL whose path Docker ignores", json!({"auths": {"https://registry.invalid/artifactory/": right}})),
        ("echo | base64", json!({"auths": {"registry.invalid": auth("robot:right-secret\n")}})),
        (
            "podman login HOST/ORG",
            json!({"auths": {
                "registry.invalid": wrong,
                "registry.invalid/siderolabs": right,
                "registry.invalid/siderolabs/kube": wrong,
            }}),
        ),
    ];
    side_by_side(cases, |logins| {
        let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
        registry.publish(KUBELET, "v1", &image);
        demand_password(&registry, "robot:right-secret");
        serve_with_logins(&site, &registry, &logins).get(&manifest(MIRRORED, "v1")).assert_whole(&image.index);
    });
}

#[test]
fn a_login_goes_to_no_other_registry_or_organisation() {
    let (site, registry, login) = (Site::new(), Origin::new(), auth("robot:registry-secret"));
    demand_password(&registry, "robot:registry-secret");
    let others = ["", "other.invalid", "registry.invalid:444", "registry.invalid/sidero", "*", "*.registry.invalid"];
    let logins: serde_json::Map<_, _> = others.into_iter().map(|key| (key.to_owned(), login.clone())).collect();
    serve_with_logins(&site, &registry, &json!({"auths": logins})).get(&manifest(MIRRORED, "v1")).assert_oci_error(502);
    assert!(registry.seen().iter().all(|seen| seen.header("Authorization").is_none()));
}

#[test]
fn a_login_that_a_helper_keeps_is_named_as_the_cause() {
    let desktop = json!({"auths": {"registry.invalid": {}}, "credsStore": "desktop", "currentContext": "default"});
    let cloud = json!({"credHelpers": {"registry.invalid": "ecr-login"}});
    side_by_side([("desktop", (desktop, "credsStore")), ("cloud", (cloud, "credHelpers"))], |(logins, field)| {
        let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
        registry.publish(KUBELET, "public", &image);
        let cache = serve_with_logins(&site, &registry, &logins);
        cache.get(&manifest(MIRRORED, "public")).assert_whole(&image.index);
        assert!(cache.get(&manifest(MIRRORED, "hidden")).assert_status(404).text().contains(field));
        demand_password(&registry, "robot:registry-secret");
        let reply = cache.get(&manifest(MIRRORED, "private"));
        assert!(reply.assert_status(502).text().contains(field), "{reply:?}");
    });
}

#[test]
fn a_malformed_login_file_is_refused_by_field_without_its_secrets() {
    let site = Site::new();
    for (content, cause) in [
        (r#"{"auths": {"a.invalid": {"auth": "a-secret"#, "line 1"),
        (r#""a-secret""#, "not a JSON object"),
        (r#"{"auths": "a-secret"}"#, r#""auths" is not an object"#),
        (r#"{"auths": {"a.invalid": "a-secret"}}"#, "a.invalid"),
        (r#"{"auths": {"https://robot:a-secret@a.invalid": {"auth": "a-secret"}}}"#, r#""auth" is not user:password"#),
        (r#"{"auths": {"a.invalid": {"username": "a", "password": ["a-secret"]}}}"#, r#""password" is not a string"#),
        (r#"{"kind": "Secret", "data": {".dockerconfigjson": "a-secret"}}"#, r#"no "auths""#),
    ] {
        let outcome = site.run(&["seed", KERNEL, "--registry-auth-file", &site.write("config.json", content)]);
        assert!(!outcome.is_refused().says(cause).to_string().contains("-secret"), "{outcome}");
    }
}

#[test]
fn a_rotated_login_is_picked_up_and_a_broken_file_leaves_the_last() {
    let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
    let logins = |pair| json!({"auths": {"registry.invalid": auth(pair)}});
    let cache = serve_with_logins(&site, &registry, &logins("robot:old-secret"));
    // Nothing is remembered of a new repository: neither its tag, nor a refusal, nor the answer to its challenge.
    let mut pulls = 0;
    let mut can_pull = || {
        pulls += 1;
        registry.publish(&format!("image{pulls}"), "v1", &image);
        cache.get(&manifest(&format!("registry.invalid/image{pulls}"), "v1")).succeeded()
    };
    demand_password(&registry, "robot:old-secret");
    assert!(can_pull());
    demand_password(&registry, "robot:new-secret");
    assert!(!can_pull());
    site.write("config.json", logins("robot:new-secret").to_string());
    eventually("the new password", &mut can_pull);
    cache.get(&image.layer("registry.invalid/image1").0).assert_status(200);

    let file = site.write("config.json", r#"{"auths": {"registry.invalid": {"auth": "half-secret"#);
    let mut await_warnings = |count| {
        eventually("a warning", || {
            assert!(can_pull());
            cache.process.stderr().matches("keeping the last logins").count() >= count
        });
    };
    await_warnings(1);
    std::fs::remove_file(file).unwrap();
    await_warnings(2);
    cache.assert_keeps_quiet_about("-secret");
}

#[test]
fn a_new_password_is_sent_to_a_registry_that_answers_the_old_one_with_403() {
    let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
    let logins = |pair| json!({"auths": {"registry.invalid": auth(pair)}});
    registry.publish(KUBELET, "v1", &image);
    demand_password(&registry, "AWS:old-secret");
    let cache = serve_with_logins(&site, &registry, &logins("AWS:old-secret"));
    cache.get(&manifest(MIRRORED, "v1")).assert_status(200);
    registry.intercept(|seen| match seen.header("Authorization") {
        None => Some(Answer::status(401).header("WWW-Authenticate", r#"Basic realm="ecr""#)),
        Some(given) => (given != basic("AWS:new-secret")).then(|| Answer::status(403)),
    });
    site.write("config.json", logins("AWS:new-secret").to_string());
    eventually("the new password", || cache.get(&image.layer(MIRRORED).0).succeeded());
}

#[test]
fn a_key_file_as_password_and_a_registry_token_reach_the_registry() {
    let pair = "_json_key:{\n  \"type\": \"service_account\"\n}";
    for (login, header) in [(auth(pair), basic(pair)), (json!({"registrytoken": "t0ken"}), "Bearer t0ken".to_owned())] {
        let (site, registry, image) = (Site::new(), Origin::new(), small_image(1));
        registry.publish(KUBELET, "v1", &image);
        let scheme = if header.starts_with("Basic") {
            r#"Basic realm="a""#.to_owned()
        } else {
            format!(r#"Bearer realm="{}""#, registry.url)
        };
        registry.intercept(move |seen| {
            (seen.header("Authorization") != Some(&header) || seen.path() == "/")
                .then(|| Answer::status(401).header("WWW-Authenticate", &scheme))
        });
        let cache = serve_with_logins(&site, &registry, &json!({"auths": {"registry.invalid": login}}));
        cache.get(&manifest(MIRRORED, "v1")).assert_whole(&image.index);
    }
}

#[test]
fn a_rotated_factory_login_is_picked_up() {
    let site = Site::offering(KERNEL, kernel(1));
    demand_password(&site.factory, "robot:new-secret");
    let cache = site.serve(&["--upstream-auth-file", &site.write("login", "robot:old-secret")]);
    cache.get(KERNEL).assert_error(502, "--upstream-auth-file");
    site.write("login", "robot:new-secret");
    cache.await_whole(KERNEL, &kernel(1));
}

#[test]
fn an_identity_token_is_exchanged_at_its_own_realm_only() {
    let (site, registry, cdn, image) = (Site::new(), Origin::new(), Origin::new(), small_image(1));
    let (path, layer) = image.layer(KUBELET);
    registry.publish(KUBELET, "v1", &image);
    registry.offer_through(&cdn, &path);
    cdn.offer("/object", layer);
    let (tokens, cdn_tokens) = (Tokens::guarding(&registry), Tokens::guarding(&cdn));
    let mut login = auth("00000000-0000-0000-0000-000000000000:");
    login["identitytoken"] = json!("refresh-secret");
    let cache = serve_with_logins(&site, &registry, &json!({"auths": {"registry.invalid": login}}));
    image.pull(&cache, MIRRORED, "v1");

    let asked = tokens.realm.seen().remove(0);
    assert_eq!((&*asked.method, &*asked.target), ("POST", "/token"));
    let form = String::from_utf8(asked.body).unwrap();
    for field in ["grant_type=refresh_token", "refresh_token=refresh-secret", "service=stand-in", "scope=repository"] {
        assert!(form.contains(field), "{form}");
    }

    let elsewhere = Origin::new();
    tokens.realm.on("/token", Answer::redirect(307, &elsewhere.at("/token")));
    cache.get(&manifest("registry.invalid/other", "v1")).assert_oci_error(502);
    for seen in [cdn_tokens.realm.seen(), elsewhere.seen()] {
        assert!(!seen.is_empty());
        assert!(seen.iter().all(|seen| seen.body.is_empty() && seen.header("Authorization").is_none()), "{seen:?}");
    }
    assert!(!format!("{:?}", [registry.seen(), cdn.seen()]).contains("refresh-secret"));
    cache.assert_keeps_quiet_about("-secret");
}
