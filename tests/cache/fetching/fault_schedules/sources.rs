//! What stands upstream: a stormy factory, a second source that never works, and a registry that always does.

use std::time::Duration;

use fastrand::Rng;
use liblzma::stream::Check;

use crate::support::content::{digest, etag, noise, starting_with, xz};
use crate::support::{Answer, DISK, Gate, KERNEL, KIB, MIB, Origin, Registry, numbered};

pub(super) const SIZE: usize = 128 * KIB;
/// Enough to be fetched as parallel ranges at [`LARGE_RATE`], and to be saved before a kill.
pub(super) const LARGE: usize = 6 * MIB;
const LARGE_RATE: usize = 2 * MIB;
const BUILDS: usize = 3;
/// One for each of the factory's objects, so that they never queue.
pub(super) const MAX_FILLS: usize = 6;
const STUCK_LAYERS: usize = MAX_FILLS + 2;

#[derive(Clone, Copy)]
enum Delivery {
    Direct,
    Chunked,
    Cdn,
    /// It ignores `If-Range`.
    CarelessCdn,
}

pub(super) struct Object {
    pub(super) path: String,
    pub(super) builds: Vec<Vec<u8>>,
}

/// None keeps a connection alive, since a pooled one would look like a leak.
pub(super) struct Sources {
    pub(super) factory: Origin,
    /// It fails or hangs until the calm: as a registry, as a fallback for the factory, and as a seed's own upstream.
    pub(super) troubled: Registry,
    pub(super) healthy: Registry,
    /// The pinned kernel, which no source has, then four more kernels and a disk.
    pub(super) objects: Vec<Object>,
    /// The troubled registry's.
    pub(super) stuck_layers: Vec<Object>,
    calm: Gate,
}

impl Sources {
    pub(super) fn new(has_large: bool, rng: &mut Rng, neighbours: &mut Rng) -> Self {
        let (factory, troubled, calm) = (Origin::without_keep_alive(), Registry::new("troubled"), Gate::new());
        let mut objects =
            vec![Object { path: KERNEL.to_owned(), builds: vec![starting_with(b"MZ", rng.u64(..), SIZE)] }];
        for path in (0..4).map(numbered).chain([DISK.to_owned()]) {
            let length = if has_large && path == numbered(0) { LARGE } else { SIZE };
            let object = Object { builds: builds(rng, length, path == DISK), path };
            script(&factory, &object, rng.fork(), calm.clone());
            let mut answer = trouble(&object.builds[0], neighbours.fork(), calm.clone());
            troubled.origin.route(&object.path, move |_| answer());
            objects.push(object);
        }
        let stuck_layers = (0..STUCK_LAYERS).map(|_| stuck_layer(&troubled, neighbours.fork(), calm.clone())).collect();
        Self { factory, troubled, healthy: Registry::new("healthy"), objects, stuck_layers, calm }
    }

    pub(super) fn pinned(&self) -> &Object {
        &self.objects[0]
    }

    /// The factory's kernels. The first may be large.
    pub(super) fn kernels(&self) -> &[Object] {
        &self.objects[1..5]
    }

    /// From now on every source is well.
    pub(super) fn calm_down(&self) {
        self.calm.open();
    }
}

/// Builds of one length that begin alike, so that only a careful comparison tells them apart.
fn builds(rng: &mut Rng, size: usize, is_xz: bool) -> Vec<Vec<u8>> {
    let shared = starting_with(b"MZ", rng.u64(..), rng.usize(2..size / 2));
    let contents = (0..BUILDS).map(|_| [shared.clone(), noise(rng.u64(..), size - shared.len())].concat());
    contents.map(|content| if is_xz { xz(&content, SIZE / 4, Check::Crc32) } else { content }).collect()
}

fn script(factory: &Origin, object: &Object, mut rng: Rng, calm: Gate) {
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
    factory.route(&object.path, move |_| {
        let stormy = !calm.is_open();
        if stormy && rng.u8(..if length == LARGE { 8 } else { 3 }) == 0 {
            current = rng.usize(..BUILDS);
        }
        let answer = answers[current].clone();
        let answer = if stormy && length == LARGE { answer.at_rate(LARGE_RATE) } else { answer };
        let offset = rng.usize(..length);
        match rng.u8(..if length == LARGE { 24 } else { 14 }) {
            _ if !stormy => answer,
            0 | 1 => answer.cut_at(offset),
            2 | 3 => answer.reset_at(offset),
            4 => answer.stalled_at(offset),
            5 => Answer::status(rng.choice([429, 500, 503]).unwrap()),
            6 => answer.trickled(256, Duration::from_millis(50)),
            7 => answer.after(&calm),
            _ => answer,
        }
    });
}

/// Gives answers that never reach the end of `body`, until the calm.
fn trouble(body: &[u8], mut rng: Rng, calm: Gate) -> impl FnMut() -> Answer + use<> {
    let whole = Answer::cdn(body, &etag(body));
    let half = body.len() / 2;
    move || match rng.u8(..4) {
        _ if calm.is_open() => whole.clone(),
        0 => Answer::status(503),
        1 => whole.clone().after(&calm),
        2 => whole.clone().reset_at(rng.usize(..half)),
        _ => whole.clone().stalled_at(rng.usize(..half)),
    }
}

/// Half of its answers drip. No timeout ends those, so they hold their turns for the whole storm.
fn stuck_layer(registry: &Registry, mut rng: Rng, calm: Gate) -> Object {
    let body = noise(rng.u64(..), 2 * KIB);
    let dripping = Answer::ok(&body).dripping_until(&calm);
    let mut failing = trouble(&body, rng.fork(), calm);
    let answer = move |_: &_| if rng.bool() { dripping.clone() } else { failing() };
    Object { path: registry.route(&format!("blobs/{}", digest(&body)), answer), builds: vec![body] }
}
