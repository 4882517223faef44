//! What clients ask for, and what they may be given.

use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;

use super::Tally;
use super::node::Node;
use super::sources::{Object, SIZE, Sources};
use crate::support::Reply;
use crate::support::content::{etag, noise};

/// Two kills may each cut a request, and a busy machine may trip the short timeouts.
const HEALTHY_TRIES: usize = 4;

pub(super) fn visit(node: &Node, object: &Object, rng: &mut Rng, tally: &Tally) {
    let (kind, offset) = (rng.u8(..6), rng.usize(..SIZE));
    let (mut download, start) = {
        let server = node.server();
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
pub(super) fn judge(reply: &Reply, object: &Object, asked_from: usize) -> bool {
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

/// Asks for every stuck layer, and beside them pulls a new manifest and a new layer from the healthy registry.
pub(super) fn pull_beside_stuck_layers(node: &Node, sources: &Sources, rng: &mut Rng, tally: &Tally) {
    let _waiting: Vec<_> = sources.stuck_layers.iter().map(|layer| node.server().start(&layer.path)).collect();
    let (path, manifest) = sources.healthy.offer_manifest(&format!("v{}", rng.u32(..)));
    get_in_time(node, &path, manifest.as_bytes());
    let layer = noise(rng.u64(..), 1_000);
    get_in_time(node, &sources.healthy.offer_layer(&layer), &layer);
    tally.healthy.fetch_add(2, SeqCst);
}

fn get_in_time(node: &Node, path: &str, body: &[u8]) {
    let mut failures = Vec::new();
    while failures.len() < HEALTHY_TRIES {
        // A statement of its own, so that the server can be killed during the wait.
        let download = node.server().start(path);
        let reply = download.finish_soon();
        reply.assert_whole_or_failed(body);
        if reply.succeeded() {
            return;
        }
        failures.push(reply);
    }
    panic!("the healthy registry was not served: {failures:?}");
}
