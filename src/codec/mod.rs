//! Checks xz files, derives seekable zstd from them, and reads that back at any offset, plain or as qcow2.
//!
//! These functions block. They use `pread`, because threads share a descriptor and so cannot share its position.

mod block_map;
mod disk;
mod error;
mod first_sector;
mod frame;
mod frame_cache;
mod qcow2;
mod seek_table;
mod transcode;
mod workers;
mod xz_decode;
mod xz_index;
mod zero_frame;

#[cfg(test)]
mod tests;

use std::fs::File;

pub(crate) use disk::Disk;
pub(crate) use error::CodecError;
pub(crate) use frame_cache::drop_idle_frames;
pub(crate) use qcow2::Qcow2;
pub(crate) use transcode::{derive, verify};

const MIB: usize = 1 << 20;
/// A frame's maximum decompressed size. It is the factory's xz block size, so a block becomes exactly one frame.
const FRAME_SIZE: usize = MIB;

/// The format version of [`derive`]'s output. Raise it when files derived earlier must no longer be served.
pub(crate) const VIEW_VERSION: u32 = 1;

/// The limits of one full decode.
pub(crate) struct Job<'a> {
    pub max_disk_size: u64,
    /// Maximum number of decoder threads. The memory limit may allow fewer.
    pub threads: usize,
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl Job<'_> {
    fn check_cancelled(&self) -> Result<(), CodecError> {
        if (self.cancelled)() { Err(CodecError::Cancelled) } else { Ok(()) }
    }
}

/// Checks the header, index and footer of every stream without decoding, and returns the decompressed size.
pub(crate) fn check_index(xz: &File, size: u64) -> Result<u64, CodecError> {
    xz_index::walk(xz, size, |_| Ok(()))
}

/// Checks as much of the last stream as lies in `tail`, the end of a file.
///
/// A tail of nothing but zeros is refused: it is far likelier to be damage than stream padding.
pub(crate) fn check_footer(tail: &[u8]) -> Result<(), CodecError> {
    Ok(xz_index::check_tail(tail)?)
}
