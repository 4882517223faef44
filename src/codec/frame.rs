//! One zstd frame: the unit of random access.

use std::io;

use bytes::Bytes;
use zstd::bulk::Compressor;

use super::{
    CodecError, MIB,
    zero_frame::{RAW_BLOCK, ZERO_FRAME, ZEROS, block_header, frame_header},
};

/// The most that a frame holds. It is the factory's xz block size, so a block becomes exactly one frame.
pub(super) const FRAME_SIZE: usize = MIB;
/// Above zstd's worst case for `FRAME_SIZE` bytes.
pub(super) const MAX_FRAME_LENGTH: usize = FRAME_SIZE + FRAME_SIZE / 128;
/// zstd's tables at `LEVEL`, and the frame being written.
pub(super) const ENCODER_MEMORY: usize = 4 * MIB + MAX_FRAME_LENGTH;
/// Keeps programs and text within about 1% of the size that the factory's `xz -0` gives them. Level 3 is 8% over.
const LEVEL: i32 = 6;

pub(super) struct Frame {
    pub bytes: Bytes,
    /// Decompressed.
    pub size: usize,
}

#[derive(Default)]
pub(super) struct FrameEncoder {
    compressor: Compressor<'static>,
}

impl FrameEncoder {
    /// The result depends on `content` alone.
    pub(super) fn encode(&mut self, content: &[u8]) -> Result<Frame, CodecError> {
        let bytes = if content == *ZEROS {
            Bytes::from_static(&ZERO_FRAME)
        } else {
            self.compress(content).map_err(CodecError::Write)?
        };
        Ok(Frame { bytes, size: content.len() })
    }

    /// A frame of one uncompressed block, which is therefore longer than `content`.
    pub(super) fn store(&mut self, content: &[u8]) -> Result<Frame, CodecError> {
        // libzstd does not export its hash, but ends every frame of this content with the same checksum.
        let compressed = self.compress(content).map_err(CodecError::Write)?;
        let checksum = &compressed[compressed.len() - 4..];
        let bytes =
            [&frame_header(content.len())[..], &block_header(RAW_BLOCK, content.len(), true), content, checksum];
        Ok(Frame { bytes: bytes.concat().into(), size: content.len() })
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
