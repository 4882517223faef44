//! One zstd frame: the unit of random access.

use std::{io, sync::LazyLock};

use bytes::Bytes;
use zstd::bulk::Compressor;

use super::{CodecError, MIB};

/// The most that a frame holds. It is the factory's xz block size, so a block becomes exactly one frame.
pub(super) const FRAME_SIZE: usize = MIB;
/// Above zstd's worst case for `FRAME_SIZE` bytes.
pub(super) const MAX_FRAME_LENGTH: usize = FRAME_SIZE + FRAME_SIZE / 128;
/// zstd's tables at `LEVEL`, and the frame being written.
pub(super) const ENCODER_MEMORY: usize = 4 * MIB + MAX_FRAME_LENGTH;
/// The lowest that keeps programs and text about as small as the factory's `xz -0` does.
const LEVEL: i32 = 6;

/// Never written, so its pages cost no memory.
pub(super) static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; FRAME_SIZE]);

pub(super) fn is_zeros(content: &[u8]) -> bool {
    ZEROS.starts_with(content)
}

#[derive(Clone)]
pub(super) struct Frame {
    pub bytes: Bytes,
    /// Decompressed.
    pub size: usize,
}

#[derive(Default)]
pub(super) struct FrameEncoder {
    compressor: Compressor<'static>,
    last_zeros: Option<Frame>,
}

impl FrameEncoder {
    /// The result depends on `content` alone.
    pub(super) fn encode(&mut self, content: &[u8]) -> Result<Frame, CodecError> {
        let is_zeros = is_zeros(content);
        if let Some(frame) = self.last_zeros.as_ref().filter(|frame| is_zeros && frame.size == content.len()) {
            return Ok(frame.clone());
        }
        let frame = Frame { bytes: self.compress(content).map_err(CodecError::Write)?, size: content.len() };
        if is_zeros {
            self.last_zeros = Some(frame.clone());
        }
        Ok(frame)
    }

    fn compress(&mut self, content: &[u8]) -> io::Result<Bytes> {
        self.compressor.set_compression_level(LEVEL)?;
        self.compressor.include_checksum(true)?;
        Ok(self.compressor.compress(content)?.into_boxed_slice().into())
    }
}

/// Replaces `content` with what `frame` holds, if that is `size` bytes and passes the frame's checksum.
pub(super) fn decode(frame: &[u8], size: usize, content: &mut Vec<u8>) -> io::Result<()> {
    const CHECKSUM_FLAG: u8 = 1 << 2;
    if frame.get(4).is_none_or(|descriptor| descriptor & CHECKSUM_FLAG == 0) {
        return Err(io::Error::other("it has no checksum"));
    }
    content.clear();
    content.reserve_exact(size);
    if zstd::bulk::Decompressor::new()?.decompress_to_buffer(frame, content)? != size {
        return Err(io::Error::other("its size disagrees with the seek table"));
    }
    Ok(())
}
