//! Why a disk cannot be decoded or read.

use std::io;

use super::xz_index::{ContainerFault, IndexError, MAX_STREAMS};

#[derive(Debug, thiserror::Error)]
pub(crate) enum CodecError {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    TooLarge(#[from] Limit),
    #[error("decoding was cancelled")]
    Cancelled,
    #[error(transparent)]
    Memory(#[from] crate::memory::Exhausted),
    #[error("cannot read the compressed disk: {0}")]
    Read(io::Error),
    #[error("cannot write the zstd file: {0}")]
    Write(io::Error),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Damage {
    #[error("the compressed disk is shorter than its recorded size")]
    Short,
    #[error("the xz file {0}")]
    Container(ContainerFault),
    #[error("the xz data between bytes {start} and {end} {fault}")]
    Blocks { start: u64, end: u64, fault: BlockFault },
    #[error("the zstd file's seek table is missing or corrupt")]
    SeekTable,
    #[error("the zstd frame at byte {offset} is corrupt: {fault}")]
    Frame { offset: u64, fault: FrameFault },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BlockFault {
    #[error("holds more than the index says")]
    TooLong,
    #[error("is cut short")]
    CutShort,
    #[error("disagrees with the index")]
    IndexMismatch,
    #[error("has an unknown type of check")]
    UnknownCheck,
    #[error("has an unknown filter or option")]
    UnknownOption,
    #[error("is corrupt or fails its check")]
    Corrupt,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FrameFault {
    #[error("it has no checksum")]
    NoChecksum,
    #[error("its size disagrees with the seek table")]
    WrongSize,
    #[error(transparent)]
    Zstd(#[from] io::Error),
}

/// The limit that a sound disk is over.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Limit {
    #[error("the disk is {size} bytes decompressed, over the --max-disk-size limit of {most} bytes")]
    DiskSize { size: u64, most: u64 },
    #[error("the xz file has more than the limit of {most} streams")]
    Streams { most: u32 },
    #[error("the xz file has more than the limit of {most} blocks")]
    Blocks { most: usize },
    #[error("the disk needs more than the limit of {most} frames of 1 MiB")]
    Frames { most: usize },
    #[error("the xz file needs a dictionary larger than the limit of {mib} MiB")]
    Dictionary { mib: usize },
    #[error("the xz file has too many blocks of too great a size for the memory limit of {mib} MiB")]
    Memory { mib: usize },
    #[error("a size is over the seek table's limit of 4 GiB")]
    SeekTable,
}

impl CodecError {
    /// A file that ends before its recorded size is damaged, and reading it again will not help.
    pub(super) fn reading(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Damage::Short.into() } else { Self::Read(error) }
    }
}

impl From<IndexError> for CodecError {
    fn from(error: IndexError) -> Self {
        match error {
            IndexError::Damaged(fault) => Damage::Container(fault).into(),
            IndexError::TooManyStreams => Limit::Streams { most: MAX_STREAMS }.into(),
            IndexError::Read(error) => Self::reading(error),
        }
    }
}
