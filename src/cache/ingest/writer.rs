//! One blob on its way in: limited in size, and hashed as it is written.

use std::io::{self, Write};
use std::sync::Arc;

use crate::cache::error::CacheError;
use crate::fetch::{Checkpoint, FetchError};
use crate::model::{Digest, Hasher};
use crate::store::{Blob, Sealed, Staged};

pub(crate) struct Writer {
    staged: Staged,
    limit: u64,
    hasher: Hasher,
    /// The download's digest of the bytes, when it hashes them in place of the writer.
    downloaded: Option<Digest>,
}

impl Writer {
    pub(super) fn new(staged: Staged, limit: u64) -> Self {
        Self { staged, limit, hasher: Hasher::default(), downloaded: None }
    }

    pub(super) fn existing(staged: Staged) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        staged.blob().scan(staged.written(), |bytes| hasher.write_all(bytes))?;
        Ok(Self { hasher, ..Self::new(staged, 0) })
    }

    /// For a derived file, which `--max-disk-size` bounds instead.
    pub(crate) fn without_limit(self) -> Self {
        Self { limit: u64::MAX, ..self }
    }

    /// Readable while it grows, and after it is committed or dropped.
    pub(crate) fn blob(&self) -> &Arc<Blob> {
        self.staged.blob()
    }

    pub(crate) fn written(&self) -> u64 {
        self.staged.written()
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<(), CacheError> {
        self.append_downloaded(bytes)?;
        self.hasher.update(bytes);
        Ok(())
    }

    /// A download must hash its bytes anyway to resume, and on another core. [`Self::end_download`] takes its digest.
    pub(crate) fn append_downloaded(&mut self, bytes: &[u8]) -> Result<(), CacheError> {
        if self.written() + bytes.len() as u64 > self.limit {
            return Err(FetchError::ObjectTooLarge(self.limit).into());
        }
        Ok(self.staged.append(bytes)?)
    }

    pub(crate) fn end_download(&mut self, end: &Checkpoint) {
        self.downloaded = Some(end.digest());
    }

    pub(super) fn seal(self) -> Result<Sealed, CacheError> {
        Ok(self.staged.seal(self.downloaded.unwrap_or_else(|| self.hasher.digest()))?)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
