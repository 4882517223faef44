//! One blob on its way in: limited in size, and hashed as it is written.

use std::io::{self, Write};
use std::sync::Arc;

use crate::cache::error::CacheError;
use crate::fetch::FetchError;
use crate::model::Hasher;
use crate::store::{Blob, Sealed, Staged};

pub(crate) struct Writer {
    staged: Staged,
    limit: u64,
    hasher: Hasher,
}

impl Writer {
    pub(super) fn new(staged: Staged, limit: u64) -> Self {
        Self { staged, limit, hasher: Hasher::default() }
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

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<(), CacheError> {
        if self.staged.written() + bytes.len() as u64 > self.limit {
            return Err(FetchError::ObjectTooLarge(self.limit).into());
        }
        self.hasher.update(bytes);
        Ok(self.staged.append(bytes)?)
    }

    pub(super) fn seal(self) -> Result<Sealed, CacheError> {
        Ok(self.staged.seal(self.hasher.digest())?)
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
