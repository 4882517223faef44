//! Random schedules of upstream faults, rebuilds, departures, evictions, `kill -9` and journal damage, against many clients.
//!
//! A seed fixes what each upstream route and each client does in turn. How they interleave is up to the machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;
use liblzma::stream::Check;
use parking_lot::RwLock;

use crate::support::content::{etag, noise, starting_with, xz};
use crate::support::{Answer, DISK, KERNEL, KIB, Reply, Server, Site, eventually, knob, numbered};

const SIZE: usize = 128 * KIB;
const BUILDS: usize = 3;
const CLIENTS: usize = 6;
const REQUESTS_EACH: usize = 6;
/// Schedules mostly wait out backoffs, so several run at once.
const LANES: u64 = 6;
/// The quota holds the pinned object and about half of the others.
const FLAGS: &[&str] = &["--max-size", "480KiB", "--stall-timeout", "300ms", "--give-up-after", "1s"];

const SIGNING_KEY: (&str, &str) = ("/oci/cosign/signing-key.pub", "-----BEGIN PUBLIC KEY-----");

#[derive(Clone, Copy)]
enum Delivery {
    Direct,
    Chunked,
    Cdn,
}

struct Object {
    path: String,
    builds: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Tally {
    kills: AtomicUsize,
    complete: AtomicUsize,
    failed: AtomicUsize,
}

#[test]
#[expect(clippy::print_stdout, reason = "the result of a long run")]
fn no_schedule_of_faults_gives_a_wrong_byte_or_loses_a_pin() {
    let (first, schedules) = (knob("FAULT_SEED", 0), knob("FAULT_SCHEDULES", 12));
    let (next, tally) = (AtomicU64::new(first), Tally::default());
    thread::scope(|scope| {
        for _ in 0..LANES {
            scope.spawn(|| {
                while let Some(seed) = Some(next.fetch_add(1, SeqCst)).filter(|seed| *seed < first + schedules) {
                    thread::scope(|scope| drop(named(seed).spawn_scoped(scope, || run_schedule(seed, &tally))));
                }
            });
        }
    });
    let Tally { kills, complete, failed } = tally;
    println!("{schedules} schedules from {first}: {kills:?} kills, {complete:?} complete, {failed:?} visibly failed");
    assert!(complete.into_inner() > failed.into_inner(), "too little got through to prove anything");
}

/// A panic's message then holds the seed.
fn named(seed: u64) -> thread::Builder {
    thread::Builder::new().name(format!("FAULT_SEED={seed}"))
}

fn run_schedule(seed: u64, tally: &Tally) {
    let (site, mut rng, stormy) = (Site::new(), Rng::with_seed(seed), Arc::new(AtomicBool::new(true)));
    let pinned = Object { path: KERNEL.to_owned(), builds: vec![starting_with(b"MZ", rng.u64(..), SIZE)] };
    site.run(&["add", &site.write("pinned", &pinned.builds[0]), "--as", KERNEL]).succeeds();
    // Unlike an asset, it has no link under `image/` from which adoption could bring it back.
    site.run(&["add", &site.write("key", SIGNING_KEY.1), "--as", SIGNING_KEY.0]).succeeds();
    let mut objects = vec![pinned];
    for path in (0..4).map(numbered).chain([DISK.to_owned()]) {
        let object = Object { builds: builds(&mut rng, path == DISK), path };
        script(&site, &object, rng.fork(), stormy.clone());
        objects.push(object);
    }

    let (server, done) = (RwLock::new(site.serve(FLAGS)), AtomicUsize::new(0));
    let mut idle_sockets = server.read().open_sockets();
    let mut kill_points: Vec<_> = (0..rng.usize(..3)).map(|_| rng.usize(..CLIENTS * REQUESTS_EACH)).collect();
    kill_points.sort_unstable();
    thread::scope(|scope| {
        for mut rng in (0..CLIENTS).map(|_| rng.fork()) {
            let (server, objects, done) = (&server, &objects, &done);
            let client = move || {
                for _ in 0..REQUESTS_EACH {
                    visit(server, &objects[rng.usize(..objects.len())], &mut rng, tally);
                    done.fetch_add(1, SeqCst);
                }
            };
            named(seed).spawn_scoped(scope, client).unwrap();
        }
        for point in kill_points {
            eventually("the moment to kill", || done.load(SeqCst) >= point);
            // Held throughout, so that no client dials the dead server's port, which another process may take.
            let mut server = server.write();
            server.process.kill();
            if rng.bool() {
                site.damage_journal("names.log", &mut rng);
            }
            *server = site.serve(FLAGS);
            idle_sockets = server.open_sockets();
            tally.kills.fetch_add(1, SeqCst);
        }
    });

    stormy.store(false, SeqCst);
    let cache = server.into_inner();
    for object in &objects {
        eventually("an answer once upstream is well", || judge(&cache.get(&object.path), object, 0));
    }
    assert_eq!((site.factory.fetches(KERNEL), site.is_pinned(KERNEL)), (0, true));
    assert!(site.is_pinned(SIGNING_KEY.0));
    cache.await_metric("fills_in_flight", &[], 0);
    site.await_empty_staging();
    eventually("descriptors to be released", || cache.open_sockets() <= idle_sockets && !cache.holds_a_deleted_file());
    site.run(&["verify", "--deep"]).succeeds();
    let names = site.entries().len();
    assert_eq!((site.files("blobs").len(), site.files("image").len()), (names, names - 1));
    assert!(cache.metric("store_bytes", &[]) <= 480 * KIB);
    assert_eq!(cache.metric("damaged_total", &[]), 0);
}

/// Builds of one length that begin alike, so that only a careful comparison tells them apart.
fn builds(rng: &mut Rng, is_xz: bool) -> Vec<Vec<u8>> {
    let shared = starting_with(b"MZ", rng.u64(..), rng.usize(2..SIZE / 2));
    let contents = (0..BUILDS).map(|_| [shared.clone(), noise(rng.u64(..), SIZE - shared.len())].concat());
    contents.map(|content| if is_xz { xz(&content, SIZE / 4, Check::Crc32) } else { content }).collect()
}

fn script(site: &Site, object: &Object, mut rng: Rng, stormy: Arc<AtomicBool>) {
    let delivery = rng.choice([Delivery::Direct, Delivery::Chunked, Delivery::Cdn]).unwrap();
    let (builds, mut current) = (object.builds.clone(), 0);
    site.factory.route(&object.path, move |_| {
        let stormy = stormy.load(SeqCst);
        if stormy && rng.u8(..3) == 0 {
            current = rng.usize(..BUILDS);
        }
        let body = &builds[current];
        let answer = match delivery {
            Delivery::Direct => Answer::ok(body),
            Delivery::Chunked => Answer::ok(body).chunked(),
            Delivery::Cdn => Answer::cdn(body, &etag(body)),
        };
        let offset = rng.usize(..body.len());
        let answer = match rng.u8(..12) {
            _ if !stormy => answer,
            0 | 1 => answer.cut_at(offset),
            2 | 3 => answer.reset_at(offset),
            4 => answer.stalled_at(offset),
            5 => Answer::status(rng.choice([429, 500, 503]).unwrap()),
            _ => answer,
        };
        // A pooled connection would look like a leak.
        answer.header("Connection", "close")
    });
}

fn visit(server: &RwLock<Server>, object: &Object, rng: &mut Rng, tally: &Tally) {
    let (kind, offset) = (rng.u8(..6), rng.usize(..SIZE));
    let (mut download, start) = {
        let server = server.read();
        let get = server.request("GET", &object.path);
        match kind {
            0 => (get.header("Range", &format!("bytes={offset}-")).start(), offset),
            1 => (get.http_1_0().start(), 0),
            _ => (get.start(), 0),
        }
    };
    let leaves = kind == 2;
    let whole = judge(download.read_up_to(if leaves { offset } else { usize::MAX }), object, start);
    if !leaves {
        (if whole { &tally.complete } else { &tally.failed }).fetch_add(1, SeqCst);
    }
}

/// Whatever arrived is from one build, and all of it if it looks complete. Returns whether it does.
fn judge(reply: &Reply, object: &Object, asked_from: usize) -> bool {
    let start = match reply.status {
        200 => 0,
        206 => asked_from,
        0 | 500.. => return false,
        _ => panic!("{reply:?}"),
    };
    let fits = |build: &Vec<u8>| {
        let tagged = reply.headers.get("ETag").is_none_or(|tag| tag == etag(build));
        tagged && if reply.complete { build[start..] == reply.body } else { build[start..].starts_with(&reply.body) }
    };
    assert!(object.builds.iter().any(fits), "bytes of no one build: {reply:?}");
    reply.complete
}
