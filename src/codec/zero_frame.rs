//! The frame for 1 MiB of zeros, which is most of a disk and so decides how fast importers decode it.
//!
//! libzstd writes zeros as runs and as a match that overlaps itself. The Go library that CDI uses produces both a
//! byte at a time, but copies other matches in bulk, several times faster. So this frame is one short run, then
//! matches that each repeat the bytes just before them. The layout is that of RFC 8878.

use std::sync::LazyLock;

use super::FRAME_SIZE;

/// A frame's worth of zeros. Nothing writes to it, so its pages cost no memory.
pub(super) static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; FRAME_SIZE]);
pub(super) static ZERO_FRAME: LazyLock<Vec<u8>> = LazyLock::new(build);

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The frame header descriptor: one segment, a content size of four bytes, and a checksum.
const DESCRIPTOR: u8 = 0b1010_0100;
/// The low half of the XXH64 of `ZEROS`.
const CHECKSUM: u32 = 0xe116_3ef1;
const FIRST_RUN: usize = 4096;
const MAX_BLOCK: usize = 128 * 1024;
pub(super) const RAW_BLOCK: usize = 0;
const RUN_BLOCK: usize = 1;
const COMPRESSED_BLOCK: usize = 2;

fn build() -> Vec<u8> {
    let mut frame = frame_header(FRAME_SIZE);
    frame.extend(block_header(RUN_BLOCK, FIRST_RUN, false));
    frame.push(0);
    let mut produced = FIRST_RUN;
    while produced < FRAME_SIZE {
        let length = produced.min(MAX_BLOCK);
        produced += length;
        let block = repeat_last(length);
        frame.extend(block_header(COMPRESSED_BLOCK, block.len(), produced == FRAME_SIZE));
        frame.extend(block);
    }
    frame.extend(CHECKSUM.to_le_bytes());
    frame
}

pub(super) fn frame_header(content_size: usize) -> Vec<u8> {
    [&MAGIC[..], &[DESCRIPTOR], &content_size.to_le_bytes()[..4]].concat()
}

pub(super) fn block_header(kind: usize, size: usize, is_last: bool) -> [u8; 3] {
    let [low, middle, high, ..] = ((size << 3) | (kind << 1) | usize::from(is_last)).to_le_bytes();
    [low, middle, high]
}

/// Returns a block of one match, whose offset and length are both `length`: at least 131, at most `MAX_BLOCK`.
fn repeat_last(length: usize) -> Vec<u8> {
    const NO_LITERALS: u8 = 0;
    const ONE_SEQUENCE: u8 = 1;
    /// The three codes follow as plain bytes, without entropy tables.
    const PLAIN_CODES: u8 = 0b0101_0100;
    const LONG_MATCH_CODES: u8 = 36;

    // A code says where a value's top bit is, and the bit stream holds the bits below it. The stream is read
    // backwards from a marker bit, for which the offset's top bit serves.
    let offset = length as u64 + 3;
    let matched = length as u64 - 3;
    let [offset_code, match_bits] = [offset, matched].map(|value| value.ilog2().to_le_bytes()[0]);
    let bits = (offset << match_bits) | (matched - (1 << match_bits));
    let codes = [NO_LITERALS, offset_code, LONG_MATCH_CODES + match_bits];
    [&[NO_LITERALS, ONE_SEQUENCE, PLAIN_CODES][..], &codes, &bits.to_le_bytes()[..=bits.ilog2() as usize / 8]].concat()
}
