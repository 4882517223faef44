//! Random schedules of upstream faults, rebuilds, departures, evictions, `kill -9` and damage on disk, against many clients.
//!
//! A seed fixes what each upstream route and each client does in turn. How they interleave is up to the machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use liblzma::stream::Check;
use parking_lot::RwLock;

use crate::support::content::{etag, noise, starting_with, xz};
use crate::support::{Answer, DISK, Gate, KERNEL, KIB, MIB, Reply, Seen, Server, Site, eventually, knob, numbered};

const SIZE: usize = 128 * KIB;
/// Enough to be fetched as parallel ranges at [`LARGE_RATE`], and to be saved before a kill.
const LARGE: usize = 6 * MIB;
const LARGE_RATE: usize = 2 * MIB;
/// One schedule in this many has a large object.
const LARGE_EVERY: u64 = 4;
const BUILDS: usize = 3;
const CLIENTS: usize = 6;
const REQUESTS_EACH: usize = 6;
/// Schedules mostly wait out backoffs, so several run at once.
const LANES: u64 = 6;
/// It holds the pinned object and about half of the other small ones. A large one adds its size.
const QUOTA: usize = 480 * KIB;

const SIGNING_KEY: (&str, &str) = ("/oci/cosign/signing-key.pub", "-----BEGIN PUBLIC KEY-----");

#[derive(Clone, Copy)]
enum Delivery {
    Direct,
    Chunked,
    Cdn,
    /// It ignores `If-Range`.
    CarelessCdn,
}

struct Object {
    path: String,
    builds: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Tally {
    kills: AtomicUsize,
    kills_with_kept_bytes: AtomicUsize,
    bounded_ranges: AtomicUsize,
    complete: AtomicUsize,
    failed: AtomicUsize,
}

#[test]
#[expect(clippy::print_stdout, reason = "the result of a long run")]
fn no_schedule_of_faults_gives_a_wrong_byte_or_loses_a_pin() {
    let (first, schedules) = (knob("FAULT_SEED", 0), knob("FAULT_SCHEDULES", 12));
    let (next, tally) = (AtomicU64::new(first), Tally::default());
    thread::scope(|scope| {
        for _ in 0..knob("FAULT_LANES", LANES) {
            scope.spawn(|| {
                while let Some(seed) = Some(next.fetch_add(1, SeqCst)).filter(|seed| *seed < first + schedules) {
                    thread::scope(|scope| drop(named(seed).spawn_scoped(scope, || run_schedule(seed, &tally))));
                }
            });
        }
    });
    let Tally { kills, kills_with_kept_bytes, bounded_ranges, complete, failed } = tally;
    println!("{schedules} schedules from {first}: {kills:?} kills, {complete:?} complete, {failed:?} visibly failed");
    println!("{kills_with_kept_bytes:?} kills left kept bytes, and {bounded_ranges:?} bounded ranges were asked for");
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
    let (mut objects, has_large, silence) = (vec![pinned], seed.is_multiple_of(LARGE_EVERY), Gate::new());
    let quota = QUOTA + if has_large { LARGE } else { 0 };
    let flags = format!("--max-size {quota} --stall-timeout 300ms --build-timeout 1s --give-up-after 1s");
    let flags: Vec<_> = flags.split(' ').collect();
    for path in (0..4).map(numbered).chain([DISK.to_owned()]) {
        let length = if has_large && path == numbered(0) { LARGE } else { SIZE };
        let object = Object { builds: builds(&mut rng, length, path == DISK), path };
        script(&site, &object, rng.fork(), stormy.clone(), silence.clone());
        objects.push(object);
    }

    let (server, done) = (RwLock::new(site.serve(&flags)), AtomicUsize::new(0));
    let mut idle_sockets = server.read().open_sockets();
    let mut kill_points: Vec<_> = (0..rng.usize(..3)).map(|_| rng.usize(..CLIENTS * REQUESTS_EACH)).collect();
    kill_points.sort_unstable();
    let mut awaits_kept = has_large;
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
            // The first kill beside a large object aims at a fill that has saved some bytes.
            let point = if std::mem::take(&mut awaits_kept) { CLIENTS * REQUESTS_EACH } else { point };
            eventually("the moment to kill", || done.load(SeqCst) >= point || !site.kept("state").is_empty());
            // Held throughout, so that no client dials the dead server's port, which another process may take.
            let mut server = server.write();
            server.process.kill();
            if rng.bool() {
                site.damage_journal("names.log", &mut rng);
            }
            tally.kills_with_kept_bytes.fetch_add(usize::from(!site.kept("state").is_empty()), SeqCst);
            site.damage_kept(&mut rng);
            *server = site.serve(&flags);
            idle_sockets = server.open_sockets();
            tally.kills.fetch_add(1, SeqCst);
        }
    });

    stormy.store(false, SeqCst);
    silence.open();
    let cache = server.into_inner();
    for object in &objects {
        eventually("an answer once upstream is well", || judge(&cache.get(&object.path), object, 0));
    }
    assert_eq!((site.factory.fetches(KERNEL), site.is_pinned(KERNEL)), (0, true));
    assert!(site.is_pinned(SIGNING_KEY.0));
    cache.await_metric("fills_in_flight", &[], 0);
    site.await_empty_staging();
    // Every object has been stored since its last failed fill, which has used up what that one kept.
    eventually("partial/ to be empty", || site.files("partial").is_empty());
    assert_eq!(cache.metric("store_partial_bytes", &[]), 0);
    tally.bounded_ranges.fetch_add(site.factory.seen().iter().filter_map(Seen::last_wanted).count(), SeqCst);
    eventually("descriptors to be released", || cache.open_sockets() <= idle_sockets && !cache.holds_a_deleted_file());
    site.run(&["verify", "--deep"]).succeeds();
    let names = site.entries().len();
    assert_eq!((site.files("blobs").len(), site.files("image").len()), (names, names - 1));
    assert!(cache.metric("store_bytes", &[]) <= quota);
    assert_eq!(cache.metric("damaged_total", &[]), 0);
}

/// Builds of one length that begin alike, so that only a careful comparison tells them apart.
fn builds(rng: &mut Rng, size: usize, is_xz: bool) -> Vec<Vec<u8>> {
    let shared = starting_with(b"MZ", rng.u64(..), rng.usize(2..size / 2));
    let contents = (0..BUILDS).map(|_| [shared.clone(), noise(rng.u64(..), size - shared.len())].concat());
    contents.map(|content| if is_xz { xz(&content, SIZE / 4, Check::Crc32) } else { content }).collect()
}

fn script(site: &Site, object: &Object, mut rng: Rng, stormy: Arc<AtomicBool>, silence: Gate) {
    let (length, mut current) = (object.builds[0].len(), 0);
    let deliveries = [Delivery::Cdn, Delivery::CarelessCdn, Delivery::Direct, Delivery::Chunked];
    let delivery = deliveries[rng.usize(..if length == LARGE { 2 } else { 4 })];
    let answer = |body: &Vec<u8>| match delivery {
        Delivery::Direct => Answer::ok(body),
        Delivery::Chunked => Answer::ok(body).chunked(),
        Delivery::Cdn => Answer::cdn(body, &etag(body)),
        Delivery::CarelessCdn => Answer::cdn(body, &etag(body)).ignoring_if_range(),
    };
    let answers: Vec<_> = object.builds.iter().map(answer).collect();
    site.factory.route(&object.path, move |_| {
        let stormy = stormy.load(SeqCst);
        if stormy && rng.u8(..if length == LARGE { 8 } else { 3 }) == 0 {
            current = rng.usize(..BUILDS);
        }
        let answer = answers[current].clone();
        let answer = if stormy && length == LARGE { answer.at_rate(LARGE_RATE) } else { answer };
        let offset = rng.usize(..length);
        let answer = match rng.u8(..if length == LARGE { 24 } else { 14 }) {
            _ if !stormy => answer,
            0 | 1 => answer.cut_at(offset),
            2 | 3 => answer.reset_at(offset),
            4 => answer.stalled_at(offset),
            5 => Answer::status(rng.choice([429, 500, 503]).unwrap()),
            6 => answer.trickled(256, Duration::from_millis(50)),
            7 => answer.after(&silence),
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
