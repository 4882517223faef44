//! Random schedules of upstream faults, rebuilds, departures, evictions, killed commands, `kill -9` and damage on disk,
//! against many clients.
//!
//! A seed fixes what each upstream route, client and command does in turn. How they interleave is up to the machine.

mod clients;
mod commands;
mod node;
mod peers;
mod sources;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;

use self::commands::Operator;
use self::node::Node;
use self::sources::{LARGE, Sources};
use crate::support::{KERNEL, KIB, eventually, knob};

/// One schedule in this many has a large object.
const LARGE_EVERY: u64 = 4;
/// One in this many has the troubled source as a second `--upstream`.
const FALLBACK_EVERY: u64 = 3;
const CLIENTS: usize = 6;
const REQUESTS_EACH: usize = 6;
const REQUESTS: usize = CLIENTS * REQUESTS_EACH;
const HEALTHY_PULLS: usize = 3;
const COMMANDS: usize = 4;
/// Schedules mostly wait out backoffs, so several run at once.
const LANES: u64 = 6;
/// It holds the pinned object and about half of the other small ones. A large one adds its size.
const QUOTA: usize = 480 * KIB;

#[derive(Default)]
struct Tally {
    kills: AtomicUsize,
    kills_with_kept_bytes: AtomicUsize,
    freezes: AtomicUsize,
    peer_bytes: AtomicUsize,
    bounded_ranges: AtomicUsize,
    complete: AtomicUsize,
    failed: AtomicUsize,
    healthy: AtomicUsize,
    killed_commands: AtomicUsize,
}

#[test]
#[expect(clippy::print_stdout, reason = "the result of a long run")]
fn no_schedule_of_faults_gives_a_wrong_byte_or_loses_a_pin() {
    let (first, schedules) = (knob("FAULT_SEED", 0), knob("FAULT_SCHEDULES", 12));
    let tally = run_in_lanes(first, schedules, run_schedule);
    let Tally { kills, kills_with_kept_bytes, bounded_ranges, complete, failed, healthy, killed_commands, .. } = tally;
    println!("{schedules} schedules from {first}: {kills:?} kills, {complete:?} complete, {failed:?} visibly failed");
    println!("{kills_with_kept_bytes:?} kills left kept bytes, and {bounded_ranges:?} bounded ranges were asked for");
    println!("{killed_commands:?} commands were killed, and {healthy:?} healthy requests ended in time");
    assert!(complete.into_inner() > failed.into_inner(), "too little got through to prove anything");
}

fn run_in_lanes(first: u64, schedules: u64, run: fn(u64, &Tally)) -> Tally {
    let (next, tally) = (AtomicU64::new(first), Tally::default());
    thread::scope(|scope| {
        for _ in 0..knob("FAULT_LANES", LANES) {
            scope.spawn(|| {
                while let Some(seed) = Some(next.fetch_add(1, SeqCst)).filter(|seed| *seed < first + schedules) {
                    thread::scope(|scope| drop(named(seed).spawn_scoped(scope, || run(seed, &tally))));
                }
            });
        }
    });
    tally
}

/// A panic's message then holds the seed.
fn named(seed: u64) -> thread::Builder {
    thread::Builder::new().name(format!("FAULT_SEED={seed}"))
}

fn run_schedule(seed: u64, tally: &Tally) {
    // Each family of faults has its own generator, so that adding one leaves what a seed means to the others.
    let mut rng = Rng::with_seed(seed);
    let mut neighbours = Rng::with_seed(!seed);
    let has_large = seed.is_multiple_of(LARGE_EVERY);
    let sources = Sources::new(has_large, &mut rng, &mut neighbours);
    let quota = QUOTA + if has_large { LARGE } else { 0 };
    let fallback = (seed % FALLBACK_EVERY == 1).then(|| format!("--upstream {}", sources.troubled.origin.url));
    let node = Node::start(&sources, quota, fallback);
    let mut operator = Operator::new(&node, &sources, neighbours.fork());

    let clock = Clock::default();
    let kills = moments(rng.usize(..3), &mut rng);
    let pulls = moments(HEALTHY_PULLS, &mut neighbours);
    let commands = moments(COMMANDS, &mut neighbours);
    thread::scope(|scope| {
        for mut rng in (0..CLIENTS).map(|_| rng.fork()) {
            let (node, objects, clock) = (&node, &sources.objects, &clock);
            let client = move || {
                for _ in 0..REQUESTS_EACH {
                    clients::visit(node, &objects[rng.usize(..objects.len())], &mut rng, tally);
                    clock.tick();
                }
            };
            named(seed).spawn_scoped(scope, client).unwrap();
        }
        let puller = || {
            clock.at_each(&pulls, || clients::pull_beside_stuck_layers(&node, &sources, &mut neighbours, tally));
        };
        named(seed).spawn_scoped(scope, puller).unwrap();
        named(seed).spawn_scoped(scope, || clock.at_each(&commands, || operator.run_a_command(tally))).unwrap();
        for (number, moment) in kills.into_iter().enumerate() {
            // The first kill beside a large object aims at a fill that has saved some bytes.
            let moment = if has_large && number == 0 { REQUESTS } else { moment };
            eventually("the moment to kill", || clock.has_reached(moment) || node.has_kept_much());
            node.crash(&mut rng, tally);
        }
    });

    sources.calm_down();
    for object in sources.stuck_layers.iter().chain(&sources.objects) {
        eventually("an answer once upstream is well", || clients::judge(&node.server().get(&object.path), object, 0));
    }
    assert_eq!(sources.factory.fetches(KERNEL), 0);
    operator.assert_additions_hold();
    node.assert_at_rest();
    tally.bounded_ranges.fetch_add(sources.factory.bounded_ranges(), SeqCst);
}

/// A schedule's time: how many of the clients' requests have ended.
#[derive(Default)]
struct Clock(AtomicUsize);

impl Clock {
    fn tick(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn has_reached(&self, moment: usize) -> bool {
        self.0.load(SeqCst) >= moment
    }

    fn at_each(&self, moments: &[usize], mut act: impl FnMut()) {
        for moment in moments {
            eventually("the clients to get on", || self.has_reached(*moment));
            act();
        }
    }
}

fn moments(count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut moments: Vec<_> = (0..count).map(|_| rng.usize(..REQUESTS)).collect();
    moments.sort_unstable();
    moments
}
