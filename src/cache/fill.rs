//! Writing a download into the store while its readers follow.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use super::bypass::Overflow;
use super::complete::{Complete, Content, Identity};
use super::error::{CacheError, blocking};
use super::flight::{Phase, State};
use super::ingest::{Conflict, Ingester, Route};
use crate::fetch::{Build, Checkpoint, Download, FetchError, Spool};
use crate::model::Key;
use crate::store::Partial;

/// Each write takes a thread with its own stack, and a disk gains nothing from more at once.
static WRITES: Semaphore = Semaphore::const_new(4);

pub(super) enum Filled {
    Whole(Complete),
    /// The download is left where a bypass can go on with it.
    Overflowed(Overflow),
}

/// Publishes its progress to `state`.
pub(super) async fn fill(
    ingester: &Arc<Ingester>,
    download: &mut Download,
    state: &watch::Sender<State>,
    conflict: Conflict,
) -> Result<Filled, CacheError> {
    let key = download.context().key.clone();
    let store = Arc::clone(&ingester.store);
    let name = key.clone();
    let mut file =
        blocking(move || store.resume_partial(&name, |note| serde_json::from_str::<Build>(note).ok()?.size)).await?;
    if let Some(kept) = &file {
        download.resume(Arc::clone(kept) as Arc<dyn Spool>, || kept.bytes()).await;
    }
    loop {
        state.send_modify(|state| {
            state.build = fastrand::u64(..);
            state.phase = Phase::Waiting;
        });
        let received = receive(ingester, download, state, &mut file).await;
        download.detach_spool().await;
        let ingester = Arc::clone(ingester);
        let file = file.take();
        let end = download.so_far().clone();
        let build = state.borrow().build;
        if let (Ok(None), Some(file)) = (&received, file.clone()) {
            return blocking(move || commit(&ingester, &key, &file, &end, build, conflict)).await?.map(Filled::Whole);
        }
        // All of it failed a check, or it is of no more use. Otherwise dropping the file keeps it.
        let is_void =
            matches!(received, Ok(_) | Err(CacheError::Fetch(FetchError::Rebuilt))) || end.size == Some(end.received);
        if let Some(file) = file {
            blocking(move || {
                if is_void {
                    file.discard();
                }
            })
            .await?;
        }
        match received {
            Err(CacheError::Fetch(FetchError::Rebuilt)) => download.restart()?,
            Err(error) => return Err(error),
            Ok(Some(overflow)) => return Ok(Filled::Overflowed(overflow)),
            Ok(None) => return Err(CacheError::Abandoned),
        }
    }
}

/// Receives and hashes here while another thread writes, so that neither waits for the other.
async fn receive(
    ingester: &Arc<Ingester>,
    download: &mut Download,
    state: &watch::Sender<State>,
    file: &mut Option<Arc<Partial>>,
) -> Result<Option<Overflow>, CacheError> {
    let mut offset = download.so_far().received;
    let first = download.next().await?;
    let size = download.so_far().size;
    let partial = if let Some(kept) = file {
        Arc::clone(kept)
    } else {
        let ingest = ingester.begin(Route::Fetched);
        let key = download.context().key.clone();
        match blocking(move || ingest.partial(&key, size)).await? {
            Ok(partial) => Arc::clone(file.insert(partial)),
            Err(cause) => {
                return Ok(Some(Overflow { cause, written: 0, unwritten: first.into_iter().collect() }));
            }
        }
    };
    download.attach_spool(Arc::clone(&partial) as Arc<dyn Spool>);
    let mut next = first;
    // Each chunk pins a read buffer of several hundred KiB, so only one is being written while the next arrives.
    while let Some(chunk) = next {
        let length = chunk.len() as u64;
        let turn = WRITES.acquire().await.map_err(|_| CacheError::Abandoned)?;
        let writing = write(Arc::clone(&partial), offset, chunk, size, state.clone(), turn);
        let received = download.next().await;
        let written = writing.await.map_err(|_| CacheError::Abandoned)?;
        next = received?;
        if let Err(mut overflow) = written {
            overflow.unwritten.extend(next);
            return Ok(Some(overflow));
        }
        offset += length;
    }
    Ok(None)
}

/// Takes a thread only while it writes, so that any number of fills can wait for upstream.
fn write(
    file: Arc<Partial>,
    offset: u64,
    chunk: Bytes,
    size: Option<u64>,
    state: watch::Sender<State>,
    turn: SemaphorePermit<'static>,
) -> JoinHandle<Result<(), Overflow>> {
    spawn_blocking(move || {
        let _turn = turn;
        if let Err(cause) = file.write(offset, &chunk, None) {
            return Err(Overflow { cause: cause.into(), written: offset, unwritten: vec![chunk] });
        }
        let available = Checkpoint::releasable(size, offset + chunk.len() as u64);
        if available > 0 {
            state
                .send_modify(|state| state.phase = Phase::Streaming { blob: Arc::clone(file.blob()), size, available });
        }
        Ok(())
    })
}

fn commit(
    ingester: &Arc<Ingester>,
    key: &Key,
    file: &Partial,
    end: &Checkpoint,
    build: u64,
    conflict: Conflict,
) -> Result<Complete, CacheError> {
    let mut ingest = ingester.begin(Route::Fetched);
    let digest = end.digest();
    let size = end.received;
    let stored = ingest.seal_download(file, end).and_then(|()| {
        ingest.name(key, digest, None)?.build = key.digest().is_none().then_some(build);
        ingest.commit(conflict)
    });
    match stored {
        // The bytes are checked and readable, so their readers finish even if they cannot be kept.
        Err(error @ (CacheError::NoRoom(_) | CacheError::Vanished(_))) => {
            tracing::warn!("cannot store {key}: {error}");
            if key.is_disk() {
                end.check_xz_footer()?;
            }
        }
        other => drop(other?),
    }
    let entry = ingester.store.get(key).filter(|entry| entry.digest == digest);
    Ok(Complete {
        size,
        identity: Identity::Digest(digest),
        media_type: None,
        entry,
        is_another_caches: false,
        content: Content::File(Arc::clone(file.blob())),
    })
}

impl Spool for Partial {
    fn build(&self) -> Option<Build> {
        serde_json::from_str(&self.note()?).ok()
    }

    fn reset(&self, offset: u64, build: Option<&Build>) {
        self.reset(offset, build.and_then(|build| serde_json::to_string(build).ok()));
    }

    fn gap(&self, offset: u64) -> Range<u64> {
        self.gap(offset)
    }

    fn read(&self, offset: u64, before: &[u8]) -> io::Result<Bytes> {
        self.read(offset, before)
    }

    fn write(&self, offset: u64, bytes: &[u8], overlap: Option<&[u8]>) -> io::Result<()> {
        self.write(offset, bytes, overlap).map_err(io::Error::other)
    }
}
