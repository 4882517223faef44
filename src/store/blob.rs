//! An open file of the store.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;

use crate::model::{Digest, LARGEST_DOCUMENT, to_usize};

/// In a burst of hits, one look at the file's length serves for many. A read past a cut still fails.
const RECHECK_MICROS: u64 = 250;
const SCAN_STEP: usize = 256 << 10;

/// An open file that any number of readers share, by position.
pub(crate) struct Blob {
    file: Arc<File>,
    opened: Instant,
    /// When its length was last confirmed, in microseconds since then.
    checked: AtomicU64,
}

impl Blob {
    pub(super) fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file: Arc::new(file), opened: Instant::now(), checked: 0.into() })
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// Whether the file is still in the directory, and `size` bytes long.
    pub(super) fn is_intact(&self, size: u64) -> bool {
        let now = u64::try_from(self.opened.elapsed().as_micros()).unwrap_or(u64::MAX);
        if now.saturating_sub(self.checked.load(Ordering::Relaxed)) <= RECHECK_MICROS {
            return true;
        }
        let is_intact = self.file.metadata().is_ok_and(|metadata| metadata.len() == size && metadata.nlink() > 0);
        if is_intact {
            self.checked.store(now, Ordering::Relaxed);
        }
        is_intact
    }

    pub(crate) fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; length];
        self.file.read_exact_at(&mut buffer, offset)?;
        Ok(buffer.into())
    }

    /// All of a document, if it still has this digest.
    pub(crate) fn read_checked(&self, size: u64, digest: Digest) -> Option<Bytes> {
        self.read(0, to_usize(size.min(LARGEST_DOCUMENT))).ok().filter(|body| Digest::of(body) == digest)
    }

    /// Reads from the start, whoever else is reading.
    pub(crate) fn reader(&self) -> impl io::Read {
        struct At<'a>(&'a File, u64);
        impl io::Read for At<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let count = self.0.read_at(buffer, self.1)?;
                self.1 += count as u64;
                Ok(count)
            }
        }
        io::BufReader::new(At(&self.file, 0))
    }

    /// Hands over the first `size` bytes, in order.
    pub(crate) fn scan<E: From<io::Error>>(
        &self,
        size: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = vec![0; to_usize(size).min(SCAN_STEP)];
        for offset in (0..size).step_by(SCAN_STEP) {
            let part = &mut buffer[..to_usize(size - offset).min(SCAN_STEP)];
            self.file.read_exact_at(part, offset)?;
            visit(part)?;
        }
        Ok(())
    }
}
