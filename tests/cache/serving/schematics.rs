//! `POST /schematics` and `GET /schematics/S`.

use serde_json::json;

use crate::support::{Answer, GUEST_AGENT, IMPATIENT, MIB, SCHEMATIC, Site, VANILLA, VANILLA_ID};

#[test]
fn a_known_schematic_is_answered_without_upstream_in_any_spelling() {
    let site = Site::new();
    let cache = site.serve(&[]);
    for canonical in [VANILLA, GUEST_AGENT] {
        let id = site.factory.accept_schematic(canonical);
        assert_eq!(cache.post("/schematics", canonical).assert_status(201).json()["id"], id);
        assert_eq!(site.factory.seen().iter().rfind(|seen| seen.method == "POST").unwrap().body, canonical.as_bytes());
    }
    cache.stop();

    site.factory.go_down();
    let extensions = json!({"officialExtensions": ["siderolabs/qemu-guest-agent"]});
    for flags in [&["--offline"][..], &[]] {
        let cache = site.serve(flags);
        for spelling in [
            format!("\u{feff}---\r\n# workers\r\n{}", GUEST_AGENT.replace("    ", "  ").replace('\n', "\r\n")),
            json!({"overlay": {}, "customization": {"extraKernelArgs": [], "systemExtensions": extensions}})
                .to_string(),
            "customization: {meta: ~, systemExtensions: {officialExtensions: ['siderolabs/qemu-guest-agent']}}".into(),
        ] {
            let reply = cache.post("/schematics", spelling);
            assert_eq!(reply.assert_status(201).json(), json!({"id": SCHEMATIC, "schematic": GUEST_AGENT}));
        }
        for spelling in ["{}", "customization:\n"] {
            assert_eq!(cache.post("/schematics", spelling).assert_status(201).json()["id"], VANILLA_ID);
        }
        cache.get(&format!("/schematics/{SCHEMATIC}")).assert_whole(GUEST_AGENT);
    }
}

#[test]
fn a_schematic_that_means_something_else_is_not_taken_for_a_known_one() {
    let site = Site::new();
    let known = "customization:\n    extraKernelArgs:\n        - a\n        - b\n";
    let id = site.factory.accept_schematic(known);
    site.serve(&[]).get(&format!("/schematics/{id}")).assert_whole(known);
    let cache = site.serve(&["--offline"]);
    let post = |arguments| cache.post("/schematics", format!("customization: {{extraKernelArgs: {arguments}}}"));
    post("[a, b]").assert_status(201);
    for arguments in ["[b, a]", "[a]", "[a, b, '']", "['a, b']"] {
        assert!(post(arguments).status >= 400, "{arguments}");
    }
}

#[test]
fn upstreams_verdict_passes_through_and_is_not_stored() {
    let site = Site::new();
    let cache = site.serve(IMPATIENT);
    site.factory.on("/schematics", Answer::status(400).body("field colour not found\n").typed("text/plain"));
    cache.post("/schematics", "colour: blue").assert_error(400, "colour");
    cache.get(&format!("/schematics/{SCHEMATIC}")).assert_error(404, "");
    site.assert_holds_nothing();
}

#[test]
fn an_oversized_or_expanding_schematic_is_refused() {
    let site = Site::new();
    let cache = site.serve(&[]);
    cache.post("/schematics", "#".repeat(MIB + 1)).assert_error(413, "MiB");
    let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
    let expanding: String = std::iter::once("l0: &l0 [x]\n".to_owned()).chain(levels).collect();
    for body in [expanding.into_bytes(), ["[".repeat(50_000), "]".repeat(50_000)].concat().into(), vec![0xff; 9]] {
        let reply = cache.post("/schematics", body);
        assert!(matches!(reply.status, 400 | 413), "{reply:?}");
    }
    site.factory.assert_never_dialled();
}

#[test]
fn the_factorys_refusal_passes_through_even_for_a_known_schematic() {
    let site = Site::new();
    site.factory.accept_schematic(VANILLA);
    let cache = site.serve(&[]);
    cache.post("/schematics", format!("---\n{VANILLA}---\n")).assert_status(201);
    for status in [400, 403, 422] {
        site.factory.on("/schematics", Answer::status(status).body("refused\n"));
        cache.post("/schematics", VANILLA).assert_error(status, "refused");
    }
    cache.stop();
    let cache = site.serve(&["--offline"]);
    for body in ["", "customization: {secureboot: {enrollKeys: off}}"] {
        cache.post("/schematics", body).assert_status(404);
    }
}

#[test]
fn a_schematic_at_the_limit_of_nesting_is_answered() {
    let site = Site::new();
    let cache = site.serve(&["--offline"]);
    let nested = |depth| ["{a: ".repeat(depth), "}".repeat(depth)].concat();
    cache.post("/schematics", nested(128)).assert_status(404);
    cache.post("/schematics", nested(129)).assert_error(400, "nested deeper");
}
