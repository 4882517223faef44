//! Where things are in the data directory, who owns them, and who may use it now.

use std::fs::{File, Metadata, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::StoreError;
use crate::model::{Digest, Key};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub(crate) struct Layout {
    root: PathBuf,
    /// Set when running as root: new files get the directory's owner, so that the server can still use them.
    owner: Option<Metadata>,
}

/// Held until it is dropped, or the process ends.
pub(crate) struct Lock {
    _file: File,
}

impl Layout {
    /// Creates the directory if need be, and refuses a newer format before anything in it is touched.
    pub(crate) fn at(root: &Path) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Unusable { path: root.to_owned(), cause };
        std::fs::create_dir_all(root).map_err(unusable)?;
        let metadata = std::fs::metadata(root).map_err(unusable)?;
        let layout = Self { root: root.to_owned(), owner: rustix::process::geteuid().is_root().then_some(metadata) };
        match fs_err::read(layout.format()) {
            Ok(found) if found.trim_ascii() == FORMAT.to_string().as_bytes() => Ok(layout),
            Ok(found) => {
                let found = crate::model::text::quoted(String::from_utf8_lossy(&found).trim());
                Err(StoreError::NewerFormat { path: layout.root, found, known: FORMAT })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(layout),
            Err(error) => Err(unusable(error)),
        }
    }

    pub(super) fn unusable(&self, cause: io::Error) -> StoreError {
        StoreError::Unusable { path: self.root.clone(), cause }
    }

    /// Marks this process as the directory's one server. That is apart from [`Self::try_lock`], so that a server can
    /// tell a rival, which it refuses, from a command, which it waits for. `None` while there is a rival.
    pub(crate) fn try_lock_as_server(&self) -> Result<Option<Lock>, StoreError> {
        let directory = File::open(&self.root).map_err(|cause| self.unusable(cause))?;
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            // NFS cannot lock a directory. The store's own lock still keeps a second server waiting.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(Lock { _file: directory })),
        }
    }

    /// `None` while another process has the store open.
    pub(crate) fn try_lock(&self) -> Result<Option<Lock>, StoreError> {
        let file = self.open_or_create(&self.root.join("lock")).map_err(|cause| self.unusable(cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(self.unusable(cause)),
        }
    }

    pub(super) fn prepare(&self) -> io::Result<()> {
        for directory in [self.staging(), self.blobs(), self.tree()] {
            self.create_directory(&directory)?;
        }
        if !self.format().exists() {
            self.replace(&self.format(), |file| writeln!(file, "{FORMAT}"))?;
        }
        Ok(())
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.root.join("control.sock")
    }

    fn format(&self) -> PathBuf {
        self.root.join("format")
    }

    pub(super) fn journals(&self) -> [PathBuf; 2] {
        ["names.log", "names.copy"].map(|name| self.root.join(name))
    }

    pub(super) fn missed(&self) -> PathBuf {
        self.root.join("missed")
    }

    pub(super) fn staging(&self) -> PathBuf {
        self.root.join("staging")
    }

    /// Exists while a blob gains its first name or loses its last.
    pub(super) fn marker(&self, digest: Digest) -> PathBuf {
        self.staging().join(format!("{}.pending", digest.hex()))
    }

    pub(super) fn partials(&self) -> PathBuf {
        self.root.join("partial")
    }

    /// An interrupted download's bytes, and its state.
    pub(super) fn partial(&self, id: Digest) -> [PathBuf; 2] {
        ["data", "state"].map(|extension| self.partials().join(format!("{}.{extension}", id.hex())))
    }

    pub(super) fn blobs(&self) -> PathBuf {
        self.root.join("blobs/sha256")
    }

    pub(super) fn blob(&self, digest: Digest) -> PathBuf {
        self.blobs().join(digest.hex())
    }

    pub(super) fn tree(&self) -> PathBuf {
        self.root.join("image")
    }

    pub(super) fn link(&self, asset: &Key) -> PathBuf {
        self.root.join(asset.to_string().trim_start_matches('/'))
    }

    pub(super) fn new_staging_path(&self) -> PathBuf {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.staging().join(format!("{}.part", NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Moves a file out of use without deleting it. The suffix keeps `find -name '*.raw.xz'` from seeing it.
    pub(super) fn set_aside(&self, path: &Path, label: &str) -> io::Result<PathBuf> {
        let directory = self.root.join("set-aside");
        self.create_directory(&directory)?;
        let target = directory.join(format!("{label}.aside"));
        fs_err::rename(path, &target)?;
        // Renaming one hard link onto another of the same file leaves both.
        let _ = std::fs::remove_file(path);
        Ok(target)
    }

    pub(super) fn open_or_create(&self, path: &Path) -> io::Result<File> {
        let mut options = fs_err::OpenOptions::new();
        match options.read(true).write(true).create_new(true).open(path) {
            Ok(file) => self.give_to_owner(path, 0o666).map(|()| file.into_file()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(options.create_new(false).open(path)?.into_file())
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn create_directory(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        let parent = path.parent().unwrap_or(&self.root);
        if parent != self.root {
            self.create_directory(parent)?;
        }
        fs_err::create_dir(path)?;
        self.give_to_owner(path, 0o2777)?;
        // Every start restores what is missing under `image/`.
        if path.starts_with(self.tree()) { Ok(()) } else { sync_directory(parent) }
    }

    /// Gives `path` new content, all or nothing, and returns the open file.
    pub(super) fn replace(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let temporary = self.new_staging_path();
        let file = self.open_or_create(&temporary)?;
        let mut buffered = io::BufWriter::new(&file);
        let written = write(&mut buffered).and_then(|()| buffered.flush());
        drop(buffered);
        if let Err(error) = written.and_then(|()| file.sync_all()).and_then(|()| fs_err::rename(&temporary, path)) {
            let _ = std::fs::remove_file(temporary);
            return Err(error);
        }
        // The rename has happened, so the caller must go on with the new file whatever this says.
        let _ = sync_directory(&self.root);
        Ok(file)
    }

    /// As root, gives `path` the directory's owner, and those of its permissions that are in `mode`.
    pub(crate) fn give_to_owner(&self, path: &Path, mode: u32) -> io::Result<()> {
        let Some(directory) = &self.owner else { return Ok(()) };
        let outcome = std::fs::set_permissions(path, Permissions::from_mode(directory.mode() & mode))
            .and_then(|()| std::os::unix::fs::lchown(path, Some(directory.uid()), Some(directory.gid())));
        // Without the capability, or on a file system without owners, root is one more user.
        outcome.or_else(|error| if super::error::is_disk_full(&error) { Err(error) } else { Ok(()) })
    }

    /// The volume's size, and what is free of it.
    pub(super) fn volume(&self) -> io::Result<(u64, u64)> {
        let volume = rustix::fs::statvfs(&self.root)?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        Ok((bytes(volume.f_blocks), bytes(volume.f_bavail)))
    }
}

/// Ignores failures: the next start tries again.
pub(super) fn remove_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    for path in paths {
        let _ = std::fs::remove_file(path);
    }
}

pub(super) fn sync_directory(path: &Path) -> io::Result<()> {
    fs_err::File::open(path)?.sync_all()
}

pub(super) fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
