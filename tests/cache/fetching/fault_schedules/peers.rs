//! The same stormy factory and clients against three peers, which are killed, frozen and restarted.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::node::Node;
use super::sources::{LARGE, Sources};
use super::{CLIENTS, Clock, QUOTA, REQUESTS_EACH, Tally, clients, moments, named, run_in_lanes};
use crate::support::{KERNEL, Peers, eventually, knob};

const PEERS: usize = 3;
const BLOWS: usize = 3;
/// One schedule in this many has a large object.
const LARGE_EVERY: u64 = 8;

#[test]
#[expect(clippy::print_stdout, reason = "the result of a long run")]
fn no_schedule_of_faults_among_peers_gives_a_wrong_byte_or_hangs() {
    let (first, schedules) = (knob("FAULT_SEED", 0), knob("PEER_SCHEDULES", 4));
    let Tally { kills, freezes, peer_bytes, complete, failed, .. } = run_in_lanes(first, schedules, run_schedule);
    println!("{schedules} schedules of peers from {first}: {kills:?} kills, {freezes:?} freezes");
    println!("{complete:?} complete, {failed:?} visibly failed, and at least {peer_bytes:?} bytes came from peers");
    assert!(complete.into_inner() > failed.into_inner(), "too little got through to prove anything");
    assert!(peer_bytes.into_inner() > 0, "the caches did not use each other");
}

fn run_schedule(seed: u64, tally: &Tally) {
    let mut rng = Rng::with_seed(seed);
    let has_large = seed % LARGE_EVERY == 1;
    let sources = Sources::new(has_large, &mut rng, &mut Rng::with_seed(!seed));
    let quota = QUOTA + if has_large { LARGE } else { 0 };
    let peers = Peers::new(PEERS);
    let nodes: Vec<_> = (0..PEERS).map(|number| Node::start(&sources, quota, peers.flags(number))).collect();

    let clock = Clock::default();
    let blows = moments(BLOWS, &mut rng);
    thread::scope(|scope| {
        for mut rng in (0..CLIENTS).map(|_| rng.fork()) {
            let (nodes, objects, clock) = (&nodes, &sources.objects, &clock);
            let client = move || {
                for _ in 0..REQUESTS_EACH {
                    clients::visit(rng.choice(nodes).unwrap(), rng.choice(objects).unwrap(), &mut rng, tally);
                    clock.tick();
                }
            };
            named(seed).spawn_scoped(scope, client).unwrap();
        }
        clock.at_each(&blows, || strike(&nodes, &sources, &mut rng, tally));
    });

    sources.calm_down();
    for object in &sources.objects {
        for node in &nodes {
            let is_served = || clients::judge(&node.server().get(&object.path), object, 0);
            eventually("an answer once upstream is well", is_served);
        }
    }
    assert_eq!(sources.factory.fetches(KERNEL), 0);
    for node in &nodes {
        node.assert_store_is_sound();
        tally.peer_bytes.fetch_add(node.server().metric("peer_bytes_total", &[]), SeqCst);
    }
}

/// Kills and restarts a peer, or freezes it until a request to another has ended.
fn strike(nodes: &[Node], sources: &Sources, rng: &mut Rng, tally: &Tally) {
    let victim = rng.usize(..PEERS);
    if rng.bool() {
        return nodes[victim].crash(rng, tally);
    }
    nodes[victim].server().process.freeze();
    thread::sleep(Duration::from_millis(rng.u64(..300)));
    clients::visit(&nodes[(victim + 1) % PEERS], rng.choice(&sources.objects).unwrap(), rng, tally);
    nodes[victim].server().process.thaw();
    tally.freezes.fetch_add(1, SeqCst);
}
