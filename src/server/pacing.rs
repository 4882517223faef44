//! Keeps `qemu-img` from hanging on a fast server.
//!
//! qemu's HTTP driver (7.2 at least) reads eight ranges at once, and handles one finished range for each event on a
//! socket. When two finish together and nothing more arrives, it waits for ever. So a client's newest range ends in
//! single bytes, each an event, until a newer request takes over. That costs time only at the very end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::header::{HeaderMap, USER_AGENT};
use parking_lot::Mutex;

use super::listener::Connection;
use crate::cache::{Piece, Pieces};
use crate::telemetry::Client;

/// qemu asks for this much more than it needs.
const READ_AHEAD: u64 = 256 << 10;
/// Three for each range that may be waiting, since a busy client takes several as one event.
const SINGLE_BYTES: u64 = 24;
const STEP: Duration = Duration::from_millis(4);
/// A client that has kept to one connection this long reads one range at a time, and is safe.
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pacing(Mutex<HashMap<Client, Newest>>);

struct Newest {
    connection: usize,
    arrived: Instant,
    changed_connection: Option<Instant>,
    superseded: Arc<AtomicBool>,
}

impl Pacing {
    /// Leaves alone all but a large range of a plain disk for a client that, like qemu, names no user agent.
    pub(super) fn apply(&self, pieces: Pieces, length: u64, headers: &HeaderMap, connection: &Connection) -> Pieces {
        match pieces {
            Pieces::Decoded(pieces) if length > READ_AHEAD && !headers.contains_key(USER_AGENT) => {
                let Some(superseded) = self.note_request(connection) else { return Pieces::Decoded(pieces) };
                let paced = stream::unfold((pieces, Bytes::new(), length), move |(mut pieces, mut unsent, left)| {
                    let superseded = Arc::clone(&superseded);
                    async move {
                        if unsent.is_empty() {
                            match pieces.next().await? {
                                Ok(Piece::Bytes(bytes)) => unsent = bytes,
                                other => return Some((other, (pieces, unsent, 0))),
                            }
                        }
                        let count = releasable(left, &superseded).await;
                        let bytes = unsent.split_to(unsent.len().min(count.try_into().unwrap_or(usize::MAX)));
                        let left = left.saturating_sub(bytes.len() as u64);
                        Some((Ok(Piece::Bytes(bytes)), (pieces, unsent, left)))
                    }
                });
                Pieces::Decoded(paced.boxed())
            }
            other => other,
        }
    }

    /// Returns what tells this request of a newer one, if its client reads in parallel.
    fn note_request(&self, connection: &Connection) -> Option<Arc<AtomicBool>> {
        let (now, identity) = (Instant::now(), std::ptr::from_ref(connection).addr());
        let mut clients = self.0.lock();
        clients.retain(|_, newest| now.duration_since(newest.arrived) < MEMORY);
        let changed_connection = clients.get(&connection.client).and_then(|earlier| {
            earlier.superseded.store(true, Ordering::Relaxed);
            if earlier.connection == identity { earlier.changed_connection } else { Some(now) }
        });
        let superseded = Arc::default();
        let newest =
            Newest { connection: identity, arrived: now, changed_connection, superseded: Arc::clone(&superseded) };
        clients.insert(connection.client.clone(), newest);
        changed_connection.filter(|at| now.duration_since(*at) < MEMORY).map(|_| superseded)
    }
}

/// How many of the `left` bytes may go now.
async fn releasable(left: u64, superseded: &AtomicBool) -> u64 {
    if superseded.load(Ordering::Relaxed) {
        u64::MAX
    } else if left > SINGLE_BYTES {
        left - SINGLE_BYTES
    } else {
        tokio::time::sleep(STEP).await;
        1
    }
}
