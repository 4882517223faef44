//! Why the store could not do something.

use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use the data directory {}: {cause}; give --data-dir a directory that this user can write", .path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error(
        "the data directory {} has format {found}, and this release knows format {known} at most; run a newer \
         talos-image-cache, or give another --data-dir",
        .path.display()
    )]
    NewerFormat { path: PathBuf, found: String, known: u32 },
    #[error("another server is already using the data directory {}; stop it, wait for it with --wait-for-lock, or give another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} does not fit the quota of {}, of which {} is pinned or in use; raise --max-size, or unpin or remove something",
        ByteSize(*.needed), ByteSize(*.limit), ByteSize(*.kept)
    )]
    OverQuota { needed: u64, kept: u64, limit: u64 },
    #[error("{} does not fit the disk, which has {} free; free some space", ByteSize(*.needed), ByteSize(*.free))]
    DiskFull { needed: u64, free: u64 },
    #[error(
        "its source states no length, and past {} such a download evicts nothing; seed it, or raise --max-size",
        ByteSize(*.most)
    )]
    Outgrown { most: u64 },
    /// The name is gone from the store by the time this is returned.
    #[error("its stored file is {0}")]
    Lost(&'static str),
    #[error("{0}; check the data directory's disk and permissions")]
    Io(#[from] io::Error),
}

pub(super) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
