//! A source that fails, hangs or refuses a range: who waits for it, and for how long.

use serde_json::json;

use crate::support::content::{digest, kernel, noise, starting_with};
use crate::support::{
    Answer, Download, Gate, IMPATIENT, INSTALLER, KERNEL, KIB, MIB, Origin, Registry, Site, eventually, numbered,
    side_by_side,
};

const TAG: &str = r#""first""#;
const MAX_FILLS: usize = 4;
/// No timeout frees a turn.
const FEW_TURNS: &[&str] = &["--max-fills", "4", "--stall-timeout", "1h"];
const QUICK_TO_STALL: &[&str] = &["--stall-timeout", "300ms", "--build-timeout", "1h"];

fn silence() -> Answer {
    Answer::status(503).after(&Gate::new())
}

fn stalling() -> Answer {
    Answer::cdn(noise(1, MIB), TAG).stalled_at(64 * KIB)
}

#[test]
fn a_registrys_trouble_holds_up_no_other_source() {
    let breaking = Answer::cdn(noise(1, MIB), TAG).cut_at(64 * KIB);
    // What is asked for, the first answer to each, and the later ones if the cache gets as far as a retry.
    let cases = [
        ("failing", ("blobs", Answer::status(503), Some(Answer::status(503)))),
        ("failing in mid-body", ("blobs", breaking, Some(Answer::status(503)))),
        ("silent", ("blobs", silence(), None)),
        ("silent about manifests", ("manifests", silence(), None)),
        ("stalled in mid-body", ("blobs", stalling(), None)),
    ];
    side_by_side(cases, |(route, first, later)| {
        let (site, troubled, healthy) = (Site::new(), Registry::new("troubled"), Registry::new("healthy"));
        let cache =
            site.serve(&[FEW_TURNS, &["--registry", &troubled.setting, "--registry", &healthy.setting]].concat());
        let start_stuck = |number: usize| {
            let (mut first, later) = (Some(first.clone()), later.clone().unwrap_or_else(silence));
            let rest = format!("{route}/{}", digest(number.to_string()));
            cache.start(&troubled.route(&rest, move |_| first.take().unwrap_or_else(|| later.clone())))
        };
        let _stuck: Vec<Download> = (0..MAX_FILLS).map(start_stuck).collect();
        let requests = if later.is_some() { 2 * MAX_FILLS } else { MAX_FILLS };
        eventually("the fills to be stuck", || troubled.origin.seen().len() >= requests);

        let (path, manifest) = healthy.offer_manifest("v1");
        cache.get_soon(&path).assert_whole(manifest);
        let layer = noise(2, 64 * KIB);
        cache.get_soon(&healthy.offer_layer(&layer)).assert_whole(&layer);
        site.factory.offer(KERNEL, kernel(1));
        cache.get_soon(KERNEL).assert_whole(kernel(1));
    });
}

#[test]
fn manifests_and_lists_do_not_wait_behind_their_registrys_layers() {
    let (site, registry) = (Site::new(), Registry::new("busy"));
    let cache = site.serve(&[FEW_TURNS, &["--registry", &registry.setting]].concat());
    let _layers: Vec<_> =
        (0..2 * MAX_FILLS).map(|number| cache.start(&registry.endless_layer(number, &stalling()))).collect();
    eventually("every turn to be taken", || registry.origin.seen().len() >= MAX_FILLS);

    let (path, manifest) = registry.offer_manifest("v1");
    cache.get_soon(&path).assert_whole(manifest);
    let tags = registry.on("tags/list", Answer::json(&json!({"name": "app", "tags": ["v1"]})));
    assert_eq!(cache.get_soon(&tags).assert_status(200).json()["tags"], json!(["v1"]));
}

#[test]
fn the_factorys_lists_do_not_wait_behind_its_files_and_layers() {
    let site = Site::new();
    site.factory.offer_lists();
    let cache = site.serve(FEW_TURNS);
    let layers = (0..MAX_FILLS).map(|number| format!("/v2/{INSTALLER}/blobs/{}", digest(number.to_string())));
    let start_stuck = |path: String| {
        site.factory.on(&path, Answer::ok(kernel(1)).stalled_at(64 * KIB));
        cache.start(&path)
    };
    let _stuck: Vec<_> = (0..MAX_FILLS).map(numbered).chain(layers).map(start_stuck).collect();
    eventually("every turn to be taken", || site.factory.seen().len() >= 2 * MAX_FILLS);
    assert_eq!(cache.get_soon("/versions").assert_status(200).json()[0], "v1.13.5");
}

#[test]
fn a_silent_registry_fails_while_a_build_is_still_waited_for() {
    side_by_side([("a layer", format!("blobs/{}", digest("any"))), ("a tag", "manifests/v1".to_owned())], |rest| {
        let (site, registry, build) = (Site::new(), Registry::new("silent"), Gate::new());
        site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&build));
        let cache = site.serve(&[QUICK_TO_STALL, IMPATIENT, &["--registry", &registry.setting]].concat());
        let download = cache.start(KERNEL);
        build.await_arrivals(1);

        let reply = cache.get_soon(&registry.on(&rest, silence()));
        assert!(reply.status >= 500 && !reply.text().contains("--build-timeout"), "{reply:?}");
        build.open();
        download.finish().assert_whole(kernel(1));
        assert_eq!(site.factory.fetches(KERNEL), 1);
    });
}

#[test]
fn silent_requests_for_a_layer_give_way_to_new_ones() {
    let (site, layer) = (Site::new(), noise(1, 64 * KIB));
    let path = format!("/v2/{INSTALLER}/blobs/{}", digest(&layer));
    // More than an attempt and the one beside it.
    site.factory.script(&path, [silence(), silence(), silence(), Answer::ok(&layer)]);
    site.serve(QUICK_TO_STALL).get_soon(&path).assert_whole(&layer);
}

#[test]
fn a_source_that_stalls_again_and_again_gives_way_to_the_next() {
    let body = starting_with(b"MZ", 1, 4 * MIB);
    let layer = format!("/v2/{INSTALLER}/blobs/{}", digest(&body));
    side_by_side([("a file", KERNEL), ("a layer", &layer)], |path| {
        let (site, first, whole) = (Site::new(), Origin::new(), Answer::cdn(&body, TAG));
        site.factory.on(path, whole.clone());
        // Each attempt gains bytes, and too many to count as slow. It would take 64 of them.
        first.route(path, move |request| whole.clone().stalled_at(request.resumes_from().unwrap_or(0) + 68 * KIB));
        let cache =
            site.serve(&[QUICK_TO_STALL, &["--upstream", &first.url, "--upstream", &site.factory.url]].concat());
        cache.get_soon(path).assert_whole(&body);
        assert!(first.fetches(path) <= 10, "it was asked {} times", first.fetches(path));
    });
}

/// Breaks off the first transfer, and answers every range with `status`.
fn refuse_ranges(site: &Site, body: &[u8], status: u16) {
    let whole = Answer::cdn(body, TAG);
    let mut first = Some(whole.clone().cut_at(MIB / 2));
    site.factory.route(KERNEL, move |request| match request.header("Range") {
        Some(_) => Answer::status(status),
        None => first.take().unwrap_or_else(|| whole.clone()),
    });
}

#[track_caller]
fn assert_one_range_between_plain_gets(site: &Site) {
    let ranged: Vec<_> = site.factory.gets(KERNEL).iter().map(|get| get.header("Range").is_some()).collect();
    assert_eq!(ranged, [false, true, false]);
}

const REFUSALS: [(&str, u16); 3] = [("400", 400), ("403", 403), ("501", 501)];

#[test]
fn a_refused_resume_is_followed_by_a_plain_get() {
    side_by_side(REFUSALS, |status| {
        let site = Site::new();
        refuse_ranges(&site, &kernel(1), status);
        site.serve(&[]).get_soon(KERNEL).assert_whole(kernel(1));
        assert_one_range_between_plain_gets(&site);
    });
}

#[test]
fn so_is_one_for_bytes_that_an_earlier_run_kept() {
    side_by_side(REFUSALS, |status| {
        let (site, body) = (Site::new(), kernel(1));
        let whole = Answer::cdn(&body, TAG);
        site.factory.on(KERNEL, whole.clone().stalled_at(MIB / 2));
        let earlier = site.serve(&[]);
        earlier.start(KERNEL).receive(&body, MIB / 2);
        earlier.stop();

        site.factory
            .route(KERNEL, move |request| request.header("Range").map_or(whole.clone(), |_| Answer::status(status)));
        site.serve(&[]).get_soon(KERNEL).assert_whole(&body);
        assert_eq!(site.factory.gets(KERNEL).iter().filter(|get| get.header("Range").is_some()).count(), 1);
    });
}
