//! Files on their way into the store. Dropped before a commit, they leave nothing behind.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reservations::Reservations;
use super::{Blob, Eviction, Store, StoreError};
use crate::model::{Digest, Key};
use crate::sys;

/// Large enough for efficient writes, small enough that the final `fsync` takes milliseconds.
const WRITEBACK_STEP: u64 = 4 << 20;

pub(crate) struct Staged {
    pub(super) reservation: Reservation,
    blob: Arc<Blob>,
    eviction: Eviction,
    /// The name that it is being downloaded for, if it is.
    download: Option<Key>,
    /// Where the last byte so far ends.
    length: u64,
    written_back: u64,
}

/// A staged file that is whole and durable. It holds no descriptor, since an import may have thousands.
pub(crate) struct Sealed {
    reservation: Reservation,
    digest: Digest,
    size: u64,
}

/// A file, and room in the quota. Dropping it deletes the one and releases the other.
pub(super) struct Reservation {
    store: Arc<Store>,
    pub(super) path: PathBuf,
    room: Reservations,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        self.store.release(self.room);
    }
}

impl Store {
    /// Promises `size` now, and more if the file grows past it.
    pub(crate) fn stage(self: &Arc<Self>, size: u64, eviction: Eviction) -> Result<Staged, StoreError> {
        self.stage_at(self.new_reservation()?, size, 0, eviction)
    }

    /// Goes on with the file at `path`, of which `filled` bytes are written.
    pub(super) fn stage_again(self: &Arc<Self>, path: PathBuf, size: u64, filled: u64) -> Result<Staged, StoreError> {
        let reservation = Reservation { store: Arc::clone(self), path, room: Reservations::default() };
        self.stage_at(reservation, size.max(filled), filled, Eviction::Now)
    }

    fn stage_at(
        &self,
        mut reservation: Reservation,
        size: u64,
        filled: u64,
        eviction: Eviction,
    ) -> Result<Staged, StoreError> {
        let file = self.layout.open_or_create(&reservation.path)?;
        reservation.room = Reservations { promised: filled, taken: filled, written: filled };
        {
            let mut all = self.reservations.lock();
            all.promised += filled;
            all.taken += filled;
            all.written += filled;
        }
        self.promise(size - filled)?;
        reservation.room.promised = size;
        Ok(Staged { reservation, blob: Blob::new(file), eviction, download: None, length: 0, written_back: filled })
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
        let length = file.metadata()?.len();
        Ok(Staged {
            reservation,
            blob: Blob::new(file),
            eviction: Eviction::Deferred,
            download: None,
            length,
            written_back: 0,
        })
    }

    fn new_reservation(self: &Arc<Self>) -> io::Result<Reservation> {
        self.layout.create_directory(&self.layout.staging())?;
        Ok(Reservation { store: Arc::clone(self), path: self.layout.new_staging_path(), room: Reservations::default() })
    }
}

impl Staged {
    /// Bounds what it may evict by growing past what was promised.
    pub(super) fn for_download_of(self, name: &Key) -> Self {
        Self { download: Some(name.clone()), ..self }
    }

    /// Readable while it grows, and after it is committed or dropped.
    pub(crate) fn blob(&self) -> &Arc<Blob> {
        &self.blob
    }

    pub(crate) fn written(&self) -> u64 {
        self.length
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        self.write_at(self.length, bytes)
    }

    pub(super) fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let count = bytes.len() as u64;
        let end = offset + count;
        let Reservation { store, room, .. } = &mut self.reservation;
        if end > room.promised {
            if let Some(name) = &self.download {
                self.eviction = store.check_growth(name, end, end - room.promised)?;
            }
            store.promise(end - room.promised)?;
            room.promised = end;
        }
        // A stretch that is written a second time needs no more room.
        let filled = (room.written + count).min(room.promised);
        if filled > room.taken {
            // Taking room locks the store, so the steps grow with the file.
            let wanted = (filled + room.written.min(WRITEBACK_STEP)).min(room.promised);
            store.take(wanted - room.taken, self.eviction)?;
            room.taken = wanted;
        }
        self.blob.file().write_all_at(bytes, offset).map_err(|error| self.failure(&error))?;
        let Reservation { store, room, .. } = &mut self.reservation;
        store.reservations.lock().written += filled - room.written;
        room.written = filled;
        self.length = self.length.max(end);
        if filled - self.written_back >= WRITEBACK_STEP {
            // A length of zero means all of the file.
            sys::start_writeback(self.blob.file(), 0, 0);
            self.written_back = filled;
        }
        Ok(())
    }

    /// Cuts off whatever an abandoned range left past the object's end.
    pub(super) fn set_length(&mut self, length: u64) -> io::Result<()> {
        self.length = length;
        self.blob.file().set_len(length)
    }

    /// `digest` is that of all that was appended. If the stored blob with that digest is damaged, these bytes mend it.
    pub(crate) fn seal(self, digest: Digest) -> Result<Sealed, StoreError> {
        if self.download.is_some() && self.eviction == Eviction::Deferred {
            // Now that it is known to fit.
            self.reservation.store.take(0, Eviction::Now)?;
        }
        // A dry run's files are never stored, and it must mend nothing.
        if self.eviction != Eviction::Never {
            let write = self.reservation.store.gauges.time_write();
            self.blob.file().sync_all().map_err(|error| self.failure(&error))?;
            drop(write);
            self.reservation.store.mend(digest, &self.blob, &self.reservation.path, self.length)?;
        }
        Ok(Sealed { reservation: self.reservation, digest, size: self.length })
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
