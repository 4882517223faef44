//! Writing a download into the store while its readers follow.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::bypass::Handoff;
use super::download::{Checkpoint, Course, Download, Interruption};
use super::flight::{Phase, State};
use super::object::Content;
use super::{Cache, CacheError, Complete, Identity, blocking};
use crate::codec::{self, CodecError};
use crate::model::{Digest, Key};
use crate::store::{Eviction, Record, Staged, StoreError};

/// What to do if the name is taken by the time the fill ends.
#[derive(Clone, Copy)]
pub(super) enum Existing {
    Keep,
    /// Only if it still has this digest.
    Replace(Digest),
}

/// Where the disk stopped taking bytes.
struct Overflow {
    cause: StoreError,
    written: u64,
    unwritten: Vec<Bytes>,
}

impl Cache {
    /// Returns the flight's final phase, and publishes those before it to `state`.
    pub(super) async fn fill(
        self: &Arc<Self>,
        course: &Course,
        state: &watch::Sender<State>,
        existing: Existing,
    ) -> Result<Phase, CacheError> {
        let mut download = Download::new(course.clone(), Checkpoint::default());
        loop {
            match self.receive(&mut download, state).await {
                Ok(Ok(staged)) => {
                    let (cache, key, digest) = (Arc::clone(self), course.key.clone(), download.so_far().digest());
                    return blocking(move || cache.commit(&key, staged, digest, existing)).await?.map(Phase::Done);
                }
                Ok(Err(Overflow { cause, written, unwritten })) => {
                    return Ok(Phase::Unstorable(Handoff::new(download, written, unwritten, cause.into())));
                }
                Err(Interruption::Rebuilt) => {
                    state.send_modify(|state| (state.generation, state.phase) = (state.generation + 1, Phase::Waiting));
                    download.restart()?;
                }
                Err(Interruption::Failed(error)) => return Err(error),
            }
        }
    }

    /// Receives and hashes here while another thread writes, so that neither waits for the other.
    async fn receive(
        &self,
        download: &mut Download,
        state: &watch::Sender<State>,
    ) -> Result<Result<Staged, Overflow>, Interruption> {
        let mut next = download.next().await?;
        let size = download.so_far().size;
        let (store, longest) = (Arc::clone(&self.store), size.unwrap_or(self.settings.max_object_size));
        let staged = match blocking(move || store.stage(size.unwrap_or(0), longest, Eviction::Now)).await? {
            Ok(staged) => staged,
            Err(cause) => return Ok(Err(Overflow { cause, written: 0, unwritten: next.into_iter().collect() })),
        };
        // Each chunk pins a read buffer of several hundred KiB, so only one may wait.
        let (sender, chunks) = mpsc::channel(1);
        let state = state.clone();
        let writer = tokio::task::spawn_blocking(move || write(staged, chunks, size, &state));

        let mut unsent = None;
        let mut interruption = None;
        while let Some(chunk) = next.take() {
            if let Err(refused) = sender.send(chunk).await {
                unsent = Some(refused.0);
                break;
            }
            next = download.next().await.unwrap_or_else(|cause| {
                interruption = Some(cause);
                None
            });
        }
        drop(sender);
        let written = writer.await.map_err(|_| CacheError::abandoned())?;
        if let Some(interruption) = interruption {
            // Deleting a large file takes a while.
            blocking(move || drop(written)).await?;
            return Err(interruption);
        }
        Ok(written.map_err(|mut overflow| {
            overflow.unwritten.extend(unsent);
            overflow
        }))
    }

    fn commit(&self, key: &Key, staged: Staged, digest: Digest, existing: Existing) -> Result<Complete, CacheError> {
        let (blob, size) = (Arc::clone(staged.blob()), staged.written());
        if key.is_disk() {
            match codec::check_index(blob.file(), size) {
                // It is sound as far as can be told, and only its views are refused.
                Ok(_) | Err(CodecError::TooLarge(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let sealed = staged.seal(digest)?;

        let mut edit = self.store.edit();
        let taken = edit.get(key);
        let replaced = taken.as_ref().filter(|taken| matches!(existing, Existing::Replace(old) if old == taken.digest));
        let wanted = replaced.is_some() || (taken.is_none() && matches!(existing, Existing::Keep));
        if wanted {
            let mut record = Record::new(key.clone(), digest, size);
            record.pinned = replaced.is_some_and(|replaced| replaced.pinned);
            edit.supply(sealed);
            edit.put(record);
        }
        let entry = edit.get(key).filter(|entry| entry.digest == digest);
        // The bytes are checked and on disk, so their readers finish even if the name cannot be recorded.
        let committed = edit.commit().inspect_err(|error| tracing::warn!("cannot store {key}: {error}"));
        self.announce();
        let entry = entry.filter(|_| committed.is_ok());
        Ok(Complete { size, identity: Identity::Digest(digest), media_type: None, entry, content: Content::File(blob) })
    }
}

fn write(
    mut staged: Staged,
    mut chunks: mpsc::Receiver<Bytes>,
    size: Option<u64>,
    state: &watch::Sender<State>,
) -> Result<Staged, Overflow> {
    while let Some(chunk) = chunks.blocking_recv() {
        if let Err(cause) = staged.append(&chunk) {
            chunks.close();
            let unwritten = std::iter::once(chunk).chain(std::iter::from_fn(|| chunks.blocking_recv())).collect();
            return Err(Overflow { cause, written: staged.written(), unwritten });
        }
        let available = Checkpoint::releasable(size, staged.written());
        if available > 0 {
            let blob = Arc::clone(staged.blob());
            state.send_modify(|state| state.phase = Phase::Streaming { blob, size, available });
        }
    }
    Ok(staged)
}
