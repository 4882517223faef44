//! A fill that a `seed` shares with clients: the command's settings last as long as it does, and bind only itself.

use crate::support::content::{LOGIN_PAGE, kernel, starting_with};
use crate::support::{
    Answer, Gate, IMPATIENT, KERNEL, KIB, MIB, Origin, Running, Site, eventually, side_by_side, soon,
};

const TAG: &str = r#""first""#;
/// So that no timeout does what the command's going should.
const NEVER_STALLS: &[&str] = &["--stall-timeout", "1h"];

fn start_seed(site: &Site, flags: &[&str]) -> Running {
    site.program(&["seed", KERNEL]).args(flags).spawn()
}

fn start_seed_from(site: &Site, own: &Origin) -> Running {
    let seed = site.program(&["seed", KERNEL, "--upstream", &own.url]).spawn();
    eventually("the seed's upstream to be asked", || own.fetches(KERNEL) > 0);
    seed
}

fn interrupt(mut seed: Running) {
    seed.terminate();
    seed.wait();
}

fn troubles() -> [(&'static str, Answer); 2] {
    [("failing", Answer::status(503)), ("silent", Answer::ok(kernel(1)).after(&Gate::new()))]
}

#[test]
fn an_interrupted_seed_leaves_no_upstream_behind() {
    side_by_side(troubles(), |trouble| {
        let (site, own) = (Site::offering(KERNEL, kernel(1)), Origin::new());
        own.on(KERNEL, trouble);
        let cache = site.serve(NEVER_STALLS);
        interrupt(start_seed_from(&site, &own));
        cache.get_soon(KERNEL).assert_whole(kernel(1));
    });
}

#[test]
fn a_client_goes_on_from_the_servers_upstream_when_the_seed_goes() {
    let (site, own, body) = (Site::new(), Origin::without_keep_alive(), kernel(1));
    site.factory.on(KERNEL, Answer::cdn(&body, TAG));
    own.on(KERNEL, Answer::cdn(&body, TAG).stalled_at(MIB / 2));
    let cache = site.serve(NEVER_STALLS);
    let seed = start_seed_from(&site, &own);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    interrupt(seed);
    download.finish_soon().assert_whole(&body);
    soon("the seed's connection to close", || own.open_connections() == 0);
}

#[test]
fn a_running_seed_does_not_keep_a_client_from_the_servers_upstream() {
    side_by_side(troubles(), |trouble| {
        let (site, own) = (Site::offering(KERNEL, kernel(1)), Origin::new());
        own.on(KERNEL, trouble);
        let cache = site.serve(&["--stall-timeout", "1s"]);
        let _seed = start_seed_from(&site, &own);
        cache.get_soon(KERNEL).assert_whole(kernel(1));
    });
}

#[test]
fn the_servers_upstream_is_retried_while_a_seeds_is_silent() {
    let (site, own) = (Site::new(), Origin::new());
    site.factory.script(KERNEL, [Answer::status(503), Answer::ok(kernel(1))]);
    own.on(KERNEL, Answer::ok(kernel(2)).after(&Gate::new()));
    let cache = site.serve(NEVER_STALLS);
    let _seed = start_seed_from(&site, &own);
    cache.get_soon(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_login_page_from_the_seeds_upstream_is_not_the_clients_answer() {
    let (site, own, page, build) = (Site::new(), Origin::new(), Gate::new(), Gate::new());
    own.on(KERNEL, Answer::ok(LOGIN_PAGE).after(&page));
    site.factory.on(KERNEL, Answer::ok(kernel(1)).after(&build));
    let cache = site.serve(NEVER_STALLS);
    let _seed = start_seed_from(&site, &own);
    let download = cache.start(KERNEL);
    build.await_arrivals(1);
    page.open();
    soon("the factory to be asked again", || site.factory.fetches(KERNEL) == 2);
    build.open();
    download.finish_soon().assert_whole(kernel(1));
}

#[test]
fn a_refusal_by_the_seeds_upstream_is_not_the_clients_answer() {
    let (site, own, gate) = (Site::offering(KERNEL, kernel(1)), Origin::new(), Gate::new());
    own.on(KERNEL, Answer::status(404).after(&gate));
    let cache = site.serve(NEVER_STALLS);
    let _seed = start_seed_from(&site, &own);
    let download = cache.start(KERNEL);
    eventually("the client to join", || site.factory.fetches(KERNEL) > 0 || !cache.status_of("waiting").is_empty());
    gate.open();
    download.finish_soon().assert_whole(kernel(1));
}

#[test]
fn a_seeds_rate_does_not_bind_a_client() {
    side_by_side([("while it runs", false), ("once it has gone", true)], |is_interrupted| {
        let site = Site::new();
        site.factory.on(KERNEL, Answer::cdn(kernel(1), TAG));
        let cache = site.serve(&[]);
        // The kernel would take four minutes.
        let mut seed = start_seed(&site, &["--max-upstream-rate", "4KiB"]);
        eventually("the first bytes", || cache.metric("upstream_bytes_total", &[]) > 0);
        if is_interrupted {
            seed.terminate();
            seed.wait();
        }
        cache.get_soon(KERNEL).assert_whole(kernel(1));
        if !is_interrupted {
            seed.wait().succeeds();
        }
    });
}

#[test]
fn a_seeds_patience_goes_with_it() {
    let (site, gate, body) = (Site::new(), Gate::new(), kernel(1));
    let breaking = Answer::cdn(&body, TAG).held_at(MIB / 4, &gate).cut_at(MIB / 2);
    site.factory.script(KERNEL, [breaking, Answer::status(503)]);
    let cache = site.serve(IMPATIENT);
    let seed = start_seed(&site, &["--give-up-after", "1h"]);
    gate.await_arrivals(1);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    gate.open();
    cache.line(&["fill-retry"]);
    interrupt(seed);
    download.finish_soon().assert_failed();
    soon("the fill to end", || cache.metric("fills_in_flight", &[]) == 0);
}

#[test]
fn a_seeds_impatience_does_not_cut_a_client() {
    let (site, gate, body) = (Site::new(), Gate::new(), kernel(1));
    let whole = Answer::cdn(&body, TAG);
    let breaking = whole.clone().held_at(MIB / 4, &gate).cut_at(MIB / 2);
    site.factory.script(KERNEL, [breaking, Answer::status(503), Answer::status(503), whole]);
    let cache = site.serve(&[]);
    let _seed = start_seed(&site, &["--give-up-after", "10ms"]);
    gate.await_arrivals(1);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    gate.open();
    download.finish_soon().assert_whole(&body);
}

#[test]
fn a_seeds_extra_connections_go_with_it() {
    let (site, factory, body) = (Site::new(), Origin::without_keep_alive(), starting_with(b"MZ", 1, 8 * MIB));
    // Slow enough for ranges. They all start past the stall, so each stays open until the cache closes it.
    factory.on(KERNEL, Answer::cdn(&body, TAG).at_rate(512 * KIB).stalled_at(900 * KIB));
    let cache = site.serve(&[NEVER_STALLS, &["--upstream", &factory.url, "--fill-connections", "1"]].concat());
    let seed = site.program(&["seed", KERNEL, "--upstream", &factory.url, "--fill-connections", "4"]).spawn();
    eventually("extra connections", || factory.bounded_ranges() >= 2);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    interrupt(seed);
    soon("one connection to be left", || factory.open_connections() == 1);
    download.receive(&body, 800 * KIB);
}

#[test]
fn a_seeds_one_connection_does_not_bind_a_client_once_it_has_gone() {
    let (site, gate, body) = (Site::new(), Gate::new(), starting_with(b"MZ", 1, 8 * MIB));
    site.factory.on(KERNEL, Answer::cdn(&body, TAG).at_rate(2 * MIB).held_at(64 * KIB, &gate));
    let cache = site.serve(NEVER_STALLS);
    let seed = start_seed(&site, &["--fill-connections", "1"]);
    gate.await_arrivals(1);
    let mut download = cache.start(KERNEL);
    download.receive(&body, KIB);
    interrupt(seed);
    gate.open();
    download.finish().assert_whole(&body);
    assert!(site.factory.bounded_ranges() > 0, "the fill stayed on one connection");
}

#[test]
fn a_fill_that_only_a_seed_wanted_stops_with_it_and_keeps_its_bytes() {
    const STALL: usize = MIB / 2;
    side_by_side([("interrupted", false), ("killed", true)], |is_killed| {
        let (site, factory, body) = (Site::new(), Origin::without_keep_alive(), kernel(1));
        factory.script(KERNEL, [Answer::cdn(&body, TAG).stalled_at(STALL), Answer::cdn(&body, TAG)]);
        let cache = site.serve(&[NEVER_STALLS, &["--upstream", &factory.url]].concat());
        let mut seed = start_seed_from(&site, &factory);
        eventually("the stall", || cache.status_of("fills").iter().any(|fill| fill["received"] == STALL));
        if is_killed {
            seed.kill();
        } else {
            interrupt(seed);
        }
        soon("the fill to stop", || factory.open_connections() == 0 && cache.metric("fills_in_flight", &[]) == 0);
        soon("its bytes to be kept", || cache.metric("store_partial_bytes", &[]) > STALL / 2);
        assert_eq!(factory.fetches(KERNEL), 1);

        cache.get(KERNEL).assert_whole(&body);
        assert!(factory.gets(KERNEL)[1].resumes_from() > Some(STALL / 2), "{:?}", factory.seen());
    });
}
