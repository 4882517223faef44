//! Harbor, self-hosted and Enterprise factories, logins that rotate, and self-signed certificates.

use rcgen::{CertificateParams, DnType, date_time_ymd};
use serde_json::{Value, json};

use crate::support::content::{digest, kernel, sha256};
use crate::support::{
    Answer, Authority, GUEST_AGENT, IMPATIENT, INDEX_TYPE, INSTALLER, Image, KERNEL, KIB, Origin, SCHEMATIC, Server,
    Site, Tokens, VANILLA_ID, basic, eventually, side_by_side,
};

const KUBELET: &str = "siderolabs/kubelet";
const MIRRORED: &str = "registry.invalid/siderolabs/kubelet";

fn manifest(repository: &str, reference: &str) -> String {
    format!("/v2/{repository}/manifests/{reference}")
}

fn small_image(seed: u64) -> Image {
    Image::with_layers_of(seed, KIB)
}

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
fn an_expired_tag_is_fetched_only_if_a_head_does_not_confirm_it() {
    let (site, old, new, tag) = (Site::new(), small_image(1), small_image(2), manifest(KUBELET, "v1"));
    site.factory.publish(KUBELET, "v1", &old);
    let cache = site.serve(&["--tag-ttl", "1ms"]);
    eventually("three confirmations", || {
        cache.get(&tag).assert_whole(&old.index);
        site.factory.seen().iter().filter(|seen| seen.method == "HEAD").count() >= 3
    });
    assert_eq!(site.factory.fetches(&tag), 1);

    site.factory.publish(KUBELET, "v1", &new);
    eventually("the tag to move", || cache.get(&tag).body == new.index);
    assert_eq!(site.factory.fetches(&tag), 2);

    site.factory.on(&tag, Answer::ok(&old.index).typed(INDEX_TYPE));
    eventually("a tag with no stated digest to move", || cache.get(&tag).body == old.index);

    let moved = Answer::ok(&new.index).typed(INDEX_TYPE);
    site.factory.route(&tag, move |seen| if seen.method == "HEAD" { Answer::status(405) } else { moved.clone() });
    eventually("a tag to move where HEAD is refused", || cache.get(&tag).body == new.index);
}

#[test]
fn a_url_that_holds_v2_is_the_whole_base() {
    for (given, base) in [
        ("/v2/proxy", "/v2/proxy"),
        ("/v2/proxy/", "/v2/proxy"),
        ("/v2", "/v2"),
        ("/api/v2/proxy", "/api/v2/proxy"),
        ("/v2x", "/v2x/v2"),
    ] {
        let (site, harbor, image) = (Site::new(), Origin::new(), small_image(1));
        harbor.on(&format!("{base}/{KUBELET}/manifests/v1"), Answer::ok(&image.index).typed(INDEX_TYPE));
        let cache = site.serve(&["--registry", &format!("localhost={}", harbor.at(given))]);
        cache.get(&manifest(&format!("localhost/{KUBELET}"), "v1")).assert_whole(&image.index);
        cache.get(&manifest(KUBELET, "v1?ns=localhost")).assert_whole(&image.index);
        site.factory.assert_never_dialled();
    }
}

#[test]
fn a_self_hosted_factory_is_known_by_its_own_names() {
    let (site, image) = (Site::new(), small_image(1));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    let host = site.factory.address();
    site.run(&["seed", &format!("{host}/{INSTALLER}:1.13.6")]).succeeds();
    site.assert_stores(&[&manifest(INSTALLER, "v1.13.6")]);
    let cache = site.serve(&[]);
    cache.get(&manifest(INSTALLER, &format!("v1.13.6?ns={host}"))).assert_whole(&image.index);
    cache.stop();

    let cache = site.serve(&["--offline", "--factory-name", "a.invalid", "--factory-name", "Factory.invalid:8443"]);
    image.pull(&cache, &format!("a.invalid/{INSTALLER}"), "v1.13.6");
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=factory.invalid:8443")).assert_whole(&image.index);
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=other.invalid")).assert_oci_error(404);
    cache.stop();

    site.run(&["remove", &format!("a.invalid/{INSTALLER}:v1.13.6"), "--factory-name", "a.invalid"]).succeeds();
    site.assert_stores(&[]);
}

#[test]
fn a_factorys_own_name_is_no_way_past_the_schematic_guard() {
    let site = Site::new();
    let cache = site.serve(&["--factory-name", "a.invalid", "--allow-schematic", VANILLA_ID]);
    cache.get(&manifest(&format!("a.invalid/{INSTALLER}"), "v1.13.6")).assert_oci_error(403);
    cache.get(&manifest(INSTALLER, "v1.13.6?ns=a.invalid")).assert_oci_error(403);
    site.factory.assert_never_dialled();
}

#[test]
fn logins_are_read_as_docker_podman_and_kubernetes_write_them() {
    let (right, wrong) = (auth("robot:right-secret"), auth("robot:wrong-secret"));
    let spelt_out = json!({"username": "robot", "password": "right-secret", "email": "robot@example.invalid"});
    let cases = [
        ("docker login", json!({"auths": {"https://registry.invalid/v1/": right}, "HttpHeaders": {}})),
        ("beside Docker Desktop's", json!({"auths": {"a.invalid": {}, "registry.invalid": right}, "credsStore": "x"})),
        ("a Kubernetes secret", json!({"auths": {"registry.invalid": spelt_out}})),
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
fn every_certificate_of_joined_windows_files_is_trusted() {
    let (site, [other, own]) = (Site::new(), [(); 2].map(|()| Authority::new()));
    let factory = own.origin();
    factory.offer(KERNEL, kernel(1));
    let joined = site.write("roots.pem", format!("\u{feff}{}\u{feff}{}", other.root, own.root));
    site.run(&[&["seed", KERNEL, "--upstream", &factory.url, "--upstream-ca-file", &joined], IMPATIENT].concat())
        .succeeds();
}

#[test]
fn a_500_for_a_talosctl_suggests_checking_the_name() {
    let (site, path) = (Site::new(), "/talosctl/v1.13.6/talosctl-linux-amd46");
    site.factory.on(path, Answer::status(500));
    site.serve(IMPATIENT).get(path).assert_error(502, "check the name");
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

#[test]
fn a_self_signed_certificate_is_trusted_within_its_names_and_dates() {
    let certificate = |common: &str, alternatives: &[&str], (from, until)| {
        let mut fields =
            CertificateParams::new(alternatives.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        fields.distinguished_name.push(DnType::CommonName, common);
        (fields.not_before, fields.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        Authority::self_signed(fields)
    };
    let (here, now, wrong) = ("127.0.0.1", (2000, 2200), Some("names and dates"));
    let impostor = Authority { root: certificate(here, &[here], now).root, ..certificate(here, &[here], now) };
    let cases = [
        ("an alternative name", (certificate("a.invalid", &[here], now), None)),
        ("only a common name", (certificate(here, &[], now), None)),
        ("another common name", (certificate("a.invalid", &[], now), wrong)),
        ("another alternative name", (certificate(here, &["a.invalid"], now), wrong)),
        ("expired", (certificate(here, &[here], (2000, 2001)), wrong)),
        ("not valid yet", (certificate(here, &[here], (2199, 2200)), wrong)),
        ("another key", (impostor, Some("--upstream-ca-file"))),
    ];
    side_by_side(cases, |(authority, refusal)| {
        let (site, upstream) = (Site::new(), authority.origin());
        upstream.offer(KERNEL, kernel(1));
        let trusted = site.write("ca.pem", &authority.root);
        let cache = site.serve(&[IMPATIENT, &["--upstream", &upstream.url, "--upstream-ca-file", &trusted]].concat());
        let reply = cache.get(KERNEL);
        match refusal {
            Some(cause) => reply.assert_error(502, cause),
            None => reply.assert_whole(kernel(1)),
        };
        assert_eq!(upstream.seen().is_empty(), refusal.is_some());
    });
}

#[test]
fn a_seed_carries_attestations_and_sboms() {
    let (site, image) = (Site::new(), small_image(1));
    let attached = [(2, "att"), (3, "sbom")]
        .map(|(seed, ending)| (format!("{}.{ending}", image.digest.replace(':', "-")), small_image(seed)));
    site.factory.publish(INSTALLER, "v1.13.6", &image);
    for (tag, attachment) in &attached {
        site.factory.publish(INSTALLER, tag, attachment);
    }
    site.run(&["seed", &manifest(INSTALLER, "v1.13.6")]).succeeds();
    let cache = site.serve(&["--offline"]);
    for (tag, attachment) in &attached {
        attachment.pull(&cache, INSTALLER, tag);
    }
}

#[test]
fn a_blobs_digest_counts_and_its_content_encoding_does_not() {
    let site = Site::new();
    let cache = site.serve(IMPATIENT);
    let [right, wrong] = ["layer", "other"].map(|blob| format!("/v2/{KUBELET}/blobs/{}", digest(blob)));
    site.factory.answer_everything(Answer::ok("layer").header("Content-Encoding", "gzip"));
    assert_eq!(cache.get(&right).assert_whole("layer").headers.get("Content-Encoding"), None);
    cache.get(&wrong).assert_failed();
}

#[test]
fn a_registry_without_referrers_sends_clients_on_to_the_tag() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for status in [400, 404, 406] {
        site.factory.answer_everything(Answer::status(status));
        cache.get(&format!("/v2/{KUBELET}/referrers/{}", digest(status.to_string()))).assert_oci_error(404);
    }
}

#[test]
fn a_misspelt_name_does_not_look_like_an_outage() {
    let site = Site::new();
    site.factory.answer_everything(Answer::status(500));
    let cache = site.serve(IMPATIENT);
    for tag in ["stable", "v1.13", "v1.13.x"] {
        assert!(cache.get(&manifest(INSTALLER, tag)).assert_status(404).text().contains("version"));
    }
    site.factory.assert_never_dialled();
    cache.get(KERNEL).assert_error(502, "check the name");
}

#[test]
fn posting_a_schematic_ends_its_remembered_404s() {
    let site = Site::new();
    let cache = site.serve(&[]);
    cache.get(KERNEL).assert_status(404);
    site.factory.offer(KERNEL, kernel(1));
    site.factory.accept_schematic(GUEST_AGENT);
    cache.post("/schematics", GUEST_AGENT).assert_status(201);
    cache.get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn reports_are_cached_seeded_and_guarded() {
    let reports = [
        (format!("/spdx/{SCHEMATIC}/v1.13.6/amd64"), r#"{"spdxVersion": "SPDX-2.3"}"#),
        (format!("/scans/{SCHEMATIC}/v1.13.6/amd64/report.sarif"), r#"{"runs": []}"#),
        (format!("/scans/{SCHEMATIC}/v1.13.6/amd64/report.table"), "NAME  INSTALLED  VULNERABILITY\n"),
        ("/vex/v1.13.6/vex.json".to_owned(), r#"{"statements": []}"#),
    ];
    let site = Site::new();
    let cache = site.serve(&[]);
    for (path, body) in &reports {
        site.warm(&cache, path, body.as_bytes());
        site.run(&["seed", path]).succeeds();
        assert!(site.is_pinned(path));
        assert_eq!(site.factory.fetches(path), 1);
    }
    cache.stop();

    let cache = site.serve(&["--offline"]);
    for (path, body) in &reports {
        cache.get(path).assert_whole(body);
    }
    cache.stop();

    let cache = site.serve(&["--allow-schematic", VANILLA_ID]);
    for (path, _) in &reports {
        cache.get(path).assert_status(if path.contains(SCHEMATIC) { 403 } else { 200 });
    }
}

#[test]
fn versions_names_the_factorys_edition_also_offline_and_after_a_bundle() {
    let (site, edition) = (Site::new(), "Enterprise Image Factory v1.3.0");
    site.factory.on("/versions", Answer::json(&json!(["v1.13.6"])).header("Server", edition));
    for flags in [&[][..], &["--offline"]] {
        let cache = site.serve(flags);
        assert_eq!(cache.get("/versions").assert_status(200).header("Server"), edition);
        cache.stop();
    }
    let far = Site::new();
    far.program(&["import", "-"]).input(&crate::bundles::export(&site, &[])).run().succeeds();
    assert_eq!(far.serve(&["--offline"]).get("/versions").assert_status(200).header("Server"), edition);
}

#[test]
fn a_schematics_owner_is_not_compared() {
    let (site, owned) = (Site::new(), format!("owner: robot\n{GUEST_AGENT}"));
    let id = site.factory.accept_schematic(&owned);
    site.seed(&format!("/schematics/{id}"), owned.as_bytes());
    assert_eq!(site.serve(&["--offline"]).post("/schematics", GUEST_AGENT).assert_status(201).json()["id"], id);
}

#[test]
fn an_assets_signature_goes_when_the_asset_does() {
    let (site, signature) = (Site::new(), format!("{KERNEL}.sigstore.json"));
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, &kernel(1));
    site.warm(&cache, &signature, br#"{"build": 1}"#);
    site.run(&["remove", KERNEL]).succeeds();
    site.assert_stores(&[]);
    site.warm(&cache, KERNEL, &kernel(2));
    site.warm(&cache, &signature, br#"{"build": 2}"#);
}

#[test]
fn a_checksum_takes_the_chosen_file_name() {
    let site = Site::offering(KERNEL, kernel(1));
    let reply = site.serve(&[]).get(&format!("{KERNEL}.sha256?filename=x"));
    reply.assert_whole(format!("{}  x\n", sha256(kernel(1))));
    assert_eq!(reply.header("Content-Disposition"), r#"attachment; filename="x.sha256""#);
}

#[test]
fn a_proxy_is_told_what_may_change_and_what_chose_it() {
    let site = Site::new();
    site.factory.offer_lists();
    site.factory.publish(INSTALLER, "latest", &small_image(1));
    let (cache, tag) = (site.serve(&[]), manifest(INSTALLER, "latest"));
    let script = site.factory.offer_pxe(&site.factory.url);
    for (path, rule) in [("/versions", "no-cache"), (&tag, "no-cache"), (&script, "private, no-store")] {
        assert_eq!(cache.get(path).assert_status(200).header("Cache-Control"), rule, "{path}");
    }
    assert_eq!(cache.get(&tag).header("Vary"), "x-talos-image-cache-registry");
}
