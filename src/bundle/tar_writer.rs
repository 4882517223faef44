//! Writing a tar, and hashing it on the way.

use std::io::{self, Write};

use crate::model::{Digest, Hasher};

const BLOCK: u64 = 512;

/// `tar::Builder` writes the end marker even when it is dropped in a failure, which would make a cut bundle look whole.
pub(super) struct Tar<W: Write> {
    out: W,
    hasher: Hasher,
    written: u64,
}

impl<W: Write> Write for Tar<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Tar<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, hasher: Hasher::default(), written: 0 }
    }

    /// The digest and size of all that has been written.
    pub(super) fn so_far(&self) -> (Digest, u64) {
        (self.hasher.digest(), self.written)
    }

    pub(super) fn file(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.header(path, bytes.len() as u64)?;
        self.write_all(bytes)?;
        self.pad()
    }

    pub(super) fn header(&mut self, path: &str, size: u64) -> io::Result<()> {
        // GNU's form, since it holds sizes past 8 GiB.
        let mut header = tar::Header::new_gnu();
        header.set_path(path)?;
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        self.write_all(header.as_bytes())
    }

    pub(super) fn pad(&mut self) -> io::Result<()> {
        let padding = usize::try_from(self.written.next_multiple_of(BLOCK) - self.written).unwrap_or_default();
        self.write_all(&[0; 512][..padding])
    }
}
