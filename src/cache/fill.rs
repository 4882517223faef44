//! Writing a download into the store while its readers follow.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::bypass::Overflow;
use super::complete::{Complete, Content, Identity};
use super::error::{CacheError, blocking};
use super::flight::{Phase, State};
use super::ingest::{Conflict, Ingester, Route, Writer};
use crate::fetch::{Checkpoint, Download, FetchError};
use crate::model::Key;

/// Publishes its progress to `state`. An [`Overflow`] leaves `download` where a bypass can go on with it.
pub(super) async fn fill(
    ingester: &Arc<Ingester>,
    download: &mut Download,
    state: &watch::Sender<State>,
    conflict: Conflict,
) -> Result<Result<Complete, Overflow>, CacheError> {
    loop {
        match receive(ingester, download, state).await {
            Ok(Ok(writer)) => {
                let (ingester, key, end) =
                    (Arc::clone(ingester), download.context().key.clone(), download.so_far().clone());
                return blocking(move || commit(&ingester, &key, writer, &end, conflict)).await?.map(Ok);
            }
            Err(CacheError::Fetch(FetchError::Rebuilt)) => {
                state.send_modify(|state| (state.generation, state.phase) = (state.generation + 1, Phase::Waiting));
                download.restart()?;
            }
            Ok(Err(overflow)) => return Ok(Err(overflow)),
            Err(error) => return Err(error),
        }
    }
}

/// Receives and hashes here while another thread writes, so that neither waits for the other.
async fn receive(
    ingester: &Arc<Ingester>,
    download: &mut Download,
    state: &watch::Sender<State>,
) -> Result<Result<Writer, Overflow>, CacheError> {
    let mut next = download.next().await;
    let first = next.clone()?;
    let (ingest, size) = (ingester.begin(Route::Fetched), download.so_far().size);
    let writer = match blocking(move || ingest.writer(size)).await? {
        Ok(writer) => writer,
        Err(cause) => return Ok(Err(Overflow { cause, written: 0, unwritten: first.into_iter().collect() })),
    };
    drop(first);
    // Each chunk pins a read buffer of several hundred KiB, so only one may wait.
    let (sender, chunks) = mpsc::channel(1);
    let state = state.clone();
    let writing = tokio::task::spawn_blocking(move || write(writer, chunks, size, &state));
    while let Ok(Some(chunk)) = next {
        next = match sender.send(chunk).await {
            Ok(()) => download.next().await,
            Err(unsent) => {
                let written = writing.await.map_err(|_| CacheError::Abandoned)?;
                return Ok(written.map_err(|overflow| Overflow {
                    unwritten: [overflow.unwritten, vec![unsent.0]].concat(),
                    ..overflow
                }));
            }
        };
    }
    drop(sender);
    let written = writing.await.map_err(|_| CacheError::Abandoned)?;
    if let Err(error) = next {
        // Deleting a large file takes a while.
        blocking(move || drop(written)).await?;
        return Err(error.into());
    }
    Ok(written)
}

fn write(
    mut writer: Writer,
    mut chunks: mpsc::Receiver<Bytes>,
    size: Option<u64>,
    state: &watch::Sender<State>,
) -> Result<Writer, Overflow> {
    while let Some(chunk) = chunks.blocking_recv() {
        if let Err(cause) = writer.append_downloaded(&chunk) {
            chunks.close();
            let unwritten = std::iter::once(chunk).chain(std::iter::from_fn(|| chunks.blocking_recv())).collect();
            return Err(Overflow { cause, written: writer.written(), unwritten });
        }
        let available = Checkpoint::releasable(size, writer.written());
        if available > 0 {
            let blob = Arc::clone(writer.blob());
            state.send_modify(|state| state.phase = Phase::Streaming { blob, size, available });
        }
    }
    Ok(writer)
}

fn commit(
    ingester: &Arc<Ingester>,
    key: &Key,
    mut writer: Writer,
    end: &Checkpoint,
    conflict: Conflict,
) -> Result<Complete, CacheError> {
    let (mut ingest, content) = (ingester.begin(Route::Fetched), Content::File(Arc::clone(writer.blob())));
    writer.end_download(end);
    let digest = ingest.seal(writer)?;
    ingest.name(key, digest, None)?;
    // The bytes are checked and on disk, so their readers finish even if the name cannot be recorded.
    if let Err(error) = ingest.commit(conflict) {
        tracing::warn!("cannot store {key}: {error}");
    }
    let entry = ingester.store.get(key).filter(|entry| entry.digest == digest);
    Ok(Complete { size: end.received, identity: Identity::Digest(digest), media_type: None, entry, content })
}
