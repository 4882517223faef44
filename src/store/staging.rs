//! Files on their way into the store. Dropped before a commit, they leave nothing behind.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Blob, Eviction, Store, StoreError};
use crate::model::Digest;
use crate::sys;

/// Large enough for efficient writes, small enough that the final `fsync` takes milliseconds.
const WRITEBACK_STEP: u64 = 4 << 20;

pub(crate) struct Staged {
    reservation: Reservation,
    blob: Arc<Blob>,
    eviction: Eviction,
    written: u64,
    written_back: u64,
}

/// A staged file that is whole and durable. It holds no descriptor, since an import may have thousands.
pub(crate) struct Sealed {
    reservation: Reservation,
    digest: Digest,
    size: u64,
}

/// A path in `staging/`, and room in the quota.
struct Reservation {
    store: Arc<Store>,
    path: PathBuf,
    reserved: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        self.store.release(self.reserved);
    }
}

impl Store {
    /// Reserves `size` now, and more if the file grows past it.
    pub(crate) fn stage(self: &Arc<Self>, size: u64, eviction: Eviction) -> Result<Staged, StoreError> {
        let mut reservation = self.new_reservation()?;
        // The file comes first, so that a read-only disk evicts nothing.
        let file = self.layout.open_or_create(&reservation.path)?;
        self.reserve(size, eviction)?;
        reservation.reserved = size;
        Ok(Staged { reservation, blob: Blob::new(file), eviction, written: 0, written_back: 0 })
    }

    /// Stages a file that is already in the directory, and so needs no room. `path` stays where it is.
    pub(crate) fn stage_existing(self: &Arc<Self>, path: &Path) -> Result<Staged, StoreError> {
        let reservation = self.new_reservation()?;
        // Linux refuses to link another user's file.
        if std::fs::hard_link(path, &reservation.path).is_err() {
            fs_err::copy(path, &reservation.path)?;
            self.layout.give_to_owner(&reservation.path, 0o666)?;
        }
        let file = fs_err::File::open(&reservation.path)?.into_file();
        let (written, blob) = (file.metadata()?.len(), Blob::new(file));
        Ok(Staged { reservation, blob, eviction: Eviction::Deferred, written, written_back: written })
    }

    fn new_reservation(self: &Arc<Self>) -> io::Result<Reservation> {
        self.layout.create_directory(&self.layout.staging())?;
        Ok(Reservation { store: Arc::clone(self), path: self.layout.new_staging_path(), reserved: 0 })
    }
}

impl Staged {
    /// Readable while it grows, and after it is committed or dropped.
    pub(crate) fn blob(&self) -> &Arc<Blob> {
        &self.blob
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        let end = self.written + bytes.len() as u64;
        if end > self.reservation.reserved {
            self.reservation.store.reserve(end - self.reservation.reserved, self.eviction)?;
            self.reservation.reserved = end;
        }
        self.blob.file().write_all_at(bytes, self.written).map_err(|error| self.failure(&error))?;
        self.written = end;
        if end - self.written_back >= WRITEBACK_STEP {
            sys::start_writeback(self.blob.file(), self.written_back, end - self.written_back);
            self.written_back = end;
        }
        Ok(())
    }

    /// `digest` is that of all that was appended. If the stored blob with that digest is damaged, these bytes mend it.
    pub(crate) fn seal(self, digest: Digest) -> Result<Sealed, StoreError> {
        self.blob.file().sync_all().map_err(|error| self.failure(&error))?;
        self.reservation.store.mend(digest, &self.blob, &self.reservation.path, self.written)?;
        Ok(Sealed { reservation: self.reservation, digest, size: self.written })
    }

    fn failure(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.reservation.path.display()))
    }
}

impl Sealed {
    pub(crate) fn digest(&self) -> Digest {
        self.digest
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn open(&self) -> Result<Arc<Blob>, StoreError> {
        Ok(Blob::new(fs_err::File::open(self.path())?.into_file()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.reservation.path
    }
}
