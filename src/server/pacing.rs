//! Keeps `qemu-img` from hanging on a fast server.
//!
//! qemu's HTTP driver (7.2 at least) reads eight ranges at once, and handles one finished range for each event on a
//! socket. When two finish together and nothing more arrives, it waits for ever. So the last bytes of a client's newest
//! range are sent one at a time, each an event, until a newer request arrives. That costs time only at the very end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{HeaderMap, USER_AGENT};
use parking_lot::Mutex;

use crate::cache::{CacheError, Segment, Segments};
use crate::model::to_usize;
use crate::telemetry::Client;

/// qemu asks for this much more than it needs.
const READ_AHEAD: u64 = 256 << 10;
/// Three for each range that may be waiting, since a busy client takes several as one event.
const SINGLE_BYTES: u64 = 24;
const STEP: Duration = Duration::from_millis(4);
/// A client that has kept to one connection this long reads one range at a time, and is safe.
const SEQUENTIAL_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pacing(Mutex<HashMap<Client, LatestRange>>);

struct LatestRange {
    connection: usize,
    arrived: Instant,
    changed_connection: Option<Instant>,
    superseded: Arc<AtomicBool>,
}

impl Pacing {
    /// Paces only a large range of a `.raw` view, and only for a client that, like qemu, sends no `User-Agent`.
    pub(super) fn apply(
        &self,
        segments: Segments,
        length: u64,
        headers: &HeaderMap,
        client: &Client,
        connection: usize,
    ) -> Segments {
        let could_be_qemu = length > READ_AHEAD && !headers.contains_key(USER_AGENT);
        let Segments::Decoded(segments) = segments else { return segments };
        if !could_be_qemu {
            return Segments::Decoded(segments);
        }
        let Some(superseded) = self.note_request(client, connection, Instant::now()) else {
            return Segments::Decoded(segments);
        };
        let paced = PacedRange { segments, unsent: Bytes::new(), left: length, superseded };
        Segments::Decoded(stream::unfold(paced, PacedRange::next).boxed())
    }

    /// If the client reads in parallel, returns a flag that its next request will set.
    fn note_request(&self, client: &Client, connection: usize, now: Instant) -> Option<Arc<AtomicBool>> {
        let mut clients = self.0.lock();
        clients.retain(|_, latest| now.duration_since(latest.arrived) < SEQUENTIAL_AFTER);
        let mut changed_connection = None;
        if let Some(earlier) = clients.get(client) {
            earlier.superseded.store(true, Ordering::Relaxed);
            changed_connection = if earlier.connection == connection { earlier.changed_connection } else { Some(now) };
        }
        let superseded = Arc::default();
        let latest = LatestRange { connection, arrived: now, changed_connection, superseded: Arc::clone(&superseded) };
        clients.insert(client.clone(), latest);
        let is_parallel = changed_connection.is_some_and(|at| now.duration_since(at) < SEQUENTIAL_AFTER);
        is_parallel.then_some(superseded)
    }
}

struct PacedRange {
    segments: BoxStream<'static, Result<Segment, CacheError>>,
    /// The rest of the segment that is being sent.
    unsent: Bytes,
    /// Of the whole range.
    left: u64,
    superseded: Arc<AtomicBool>,
}

impl PacedRange {
    async fn next(mut self) -> Option<(Result<Segment, CacheError>, Self)> {
        if self.unsent.is_empty() {
            match self.segments.next().await? {
                Ok(Segment::Bytes(bytes)) => self.unsent = bytes,
                other => {
                    self.left = 0;
                    return Some((other, self));
                }
            }
        }
        let count = to_usize(releasable(self.left, &self.superseded).await);
        let bytes = self.unsent.split_to(count.min(self.unsent.len()));
        self.left = self.left.saturating_sub(bytes.len() as u64);
        Some((Ok(Segment::Bytes(bytes)), self))
    }
}

/// Returns how many of the `left` bytes may be sent now, after a pause if it is one of the last.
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

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: usize = 300 << 10;

    fn client(host: u8) -> Client {
        std::net::IpAddr::from([127, 0, 0, host]).into()
    }

    fn request(pacing: &Pacing, length: usize, headers: &HeaderMap, connection: usize) -> Segments {
        let disk = stream::iter([Ok(Segment::Bytes(vec![7; length].into()))]).boxed();
        pacing.apply(Segments::Decoded(disk), length as u64, headers, &client(1), connection)
    }

    async fn chunk_lengths(segments: Segments) -> Vec<usize> {
        let Segments::Decoded(segments) = segments else { panic!("the kind of stream changed") };
        segments.map(|segment| if let Ok(Segment::Bytes(bytes)) = segment { bytes.len() } else { 0 }).collect().await
    }

    #[tokio::test]
    async fn only_the_newest_of_parallel_ranges_ends_in_single_bytes() {
        let pacing = Pacing::default();
        let [first, second, newest] =
            [1, 2, 3].map(|connection| request(&pacing, LENGTH, &HeaderMap::new(), connection));
        assert_eq!(chunk_lengths(first).await, [LENGTH]);
        assert_eq!(chunk_lengths(second).await, [LENGTH]);
        assert_eq!(chunk_lengths(newest).await, [&[LENGTH - 24][..], &[1; 24]].concat());
    }

    #[tokio::test]
    async fn small_ranges_and_named_clients_are_not_paced() {
        let named = HeaderMap::from_iter([(USER_AGENT, http::HeaderValue::from_static("curl"))]);
        for (length, headers) in [(256 << 10, HeaderMap::new()), (LENGTH, named)] {
            let pacing = Pacing::default();
            let [_, newest] = [1, 2].map(|connection| request(&pacing, length, &headers, connection));
            assert_eq!(chunk_lengths(newest).await, [length]);
        }
    }

    #[test]
    fn a_client_that_keeps_to_one_connection_is_not_paced() {
        let pacing = Pacing::default();
        let start = Instant::now();
        let is_paced = |host, connection, millis| {
            pacing.note_request(&client(host), connection, start + Duration::from_millis(millis)).is_some()
        };
        assert!(!is_paced(1, 1, 0) && !is_paced(1, 1, 10));
        assert!(!is_paced(2, 9, 15), "another client's connection does not count");
        assert!(is_paced(1, 2, 20) && is_paced(1, 2, 900));
        assert!(!is_paced(1, 2, 1100));
    }
}
