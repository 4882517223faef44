//! `/status.json`, which lists every object and so is written as the client takes it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use tokio::sync::mpsc;

use super::{Filter, JSON_IN_FLIGHT, in_turn, uncached};
use crate::admin::Listed;
use crate::server::error::Refusal;
use crate::server::routes::{Exchange, Reply};
use crate::store::Root;

const CHUNK: usize = 32 << 10;
const OBJECTS_AT_A_TIME: usize = 128;
/// A client that takes nothing for this long gives up its seat.
const LONGEST_STALL: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// `None` is the end, so that a writer that gave up is not taken for one that finished.
type Chunks = mpsc::Sender<Option<Bytes>>;

pub(in crate::server::routes) async fn get(exchange: &Exchange<'_>) -> Result<Reply, Refusal> {
    let server = exchange.server();
    let seat = Arc::clone(&server.board.json_seats).acquire_owned();
    let Ok(Ok(seat)) = tokio::time::timeout(LONGEST_WAIT, seat).await else {
        let message = format!("{JSON_IN_FLIGHT} clients at a time can read /status.json; try again shortly");
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    };
    let (start, roots, filter) = in_turn(server, Filter::of(exchange), |status, filter| {
        (serde_json::to_vec(&status).unwrap_or_default(), status.roots, filter)
    })
    .await?;

    let (chunks, mut written) = mpsc::channel(1);
    tokio::spawn(async move {
        write(start, &roots, &filter, &chunks).await;
        drop(seat);
    });
    let body = stream::poll_fn(move |context| {
        written.poll_recv(context).map(|chunk| chunk.ok_or(io::Error::from(io::ErrorKind::TimedOut)).transpose())
    });
    Ok(uncached(Reply::new(StatusCode::OK, "application/json", Body::from_stream(body))))
}

/// Writes `json`, an object, with the field `objects` added at its end.
async fn write(mut json: Vec<u8>, roots: &[Root], filter: &Filter, chunks: &Chunks) -> Option<()> {
    json.pop();
    json.extend(br#","objects":["#);
    let mut separator = "";
    for batch in roots.chunks(OBJECTS_AT_A_TIME) {
        for root in batch.iter().filter(|root| filter.admits(&root.entry.name)) {
            json.extend(std::mem::replace(&mut separator, ",").as_bytes());
            serde_json::to_writer(&mut json, &Listed::from(root)).ok()?;
        }
        send(&mut json, chunks).await?;
        tokio::task::yield_now().await;
    }
    json.extend(b"]}\n");
    send(&mut json, chunks).await?;
    chunks.send_timeout(None, LONGEST_STALL).await.ok()
}

/// Copies, so that a stalled connection keeps a chunk alive and not the whole buffer.
async fn send(json: &mut Vec<u8>, chunks: &Chunks) -> Option<()> {
    for chunk in json.chunks(CHUNK) {
        chunks.send_timeout(Some(Bytes::copy_from_slice(chunk)), LONGEST_STALL).await.ok()?;
    }
    json.clear();
    Some(())
}
