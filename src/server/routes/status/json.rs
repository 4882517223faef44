//! `/status.json`, which lists every object and so is written as the client takes it.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use tokio::sync::{Semaphore, mpsc};

use super::{Filter, with_status};
use crate::admin::{Extensions, Listed};
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};
use crate::store::Root;

const MOST_IN_FLIGHT: usize = 8;
const CHUNK: usize = 32 << 10;
const OBJECTS_AT_A_TIME: usize = 128;
/// A client that takes nothing for this long gives up its permit.
const LONGEST_STALL: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

enum Part {
    Bytes(Bytes),
    /// Sent so that a writer that gave up is not taken for one that finished.
    End,
}

type Chunks = mpsc::Sender<Part>;

pub(in crate::server::routes) async fn get(request: RequestContext) -> Result<Response, HttpError> {
    static IN_FLIGHT: Semaphore = Semaphore::const_new(MOST_IN_FLIGHT);
    let Ok(Ok(permit)) = tokio::time::timeout(LONGEST_WAIT, IN_FLIGHT.acquire()).await else {
        let message = format!("{MOST_IN_FLIGHT} clients at a time can read /status.json; try again shortly");
        return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message));
    };
    let (start, roots, extensions, filter) = with_status(request.server(), Filter::of(&request), |status, filter| {
        (serde_json::to_vec(&status).unwrap_or_default(), status.roots, status.extensions, filter)
    })
    .await?;

    let (chunks, mut written) = mpsc::channel(1);
    tokio::spawn(async move {
        write(start, &roots, &extensions, &filter, &chunks).await;
        drop(permit);
    });
    let body = stream::poll_fn(move |context| {
        written.poll_recv(context).map(|part| match part {
            Some(Part::Bytes(bytes)) => Some(Ok(bytes)),
            Some(Part::End) => None,
            None => Some(Err(io::Error::from(io::ErrorKind::TimedOut))),
        })
    });
    // The compressor polls again after the end, which must not look like a writer that gave up.
    Ok(response(StatusCode::OK, "application/json", Body::from_stream(body.fuse())))
}

/// Writes `json`, an object, with the field `objects` added at its end.
async fn write(
    mut json: Vec<u8>,
    roots: &[Root],
    extensions: &Extensions,
    filter: &Filter,
    chunks: &Chunks,
) -> Option<()> {
    json.pop();
    json.extend(br#","objects":["#);
    let mut separator = "";
    for batch in roots.chunks(OBJECTS_AT_A_TIME) {
        for root in batch.iter().filter(|root| filter.matches_object(root, extensions)) {
            json.extend(separator.as_bytes());
            separator = ",";
            serde_json::to_writer(&mut json, &Listed::new(root, extensions)).ok()?;
        }
        send(&mut json, chunks).await?;
        tokio::task::yield_now().await;
    }
    json.extend(b"]}\n");
    send(&mut json, chunks).await?;
    chunks.send_timeout(Part::End, LONGEST_STALL).await.ok()
}

/// Copies, so that a stalled connection keeps a chunk alive and not the whole buffer.
async fn send(json: &mut Vec<u8>, chunks: &Chunks) -> Option<()> {
    for chunk in json.chunks(CHUNK) {
        chunks.send_timeout(Part::Bytes(Bytes::copy_from_slice(chunk)), LONGEST_STALL).await.ok()?;
    }
    json.clear();
    Some(())
}
