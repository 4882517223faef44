//! Seeded tests through the module's public face, with liblzma and libzstd as the references.

mod container;
mod damage;
mod round_trip;

use std::{
    fs::File,
    io::{Read, Write},
    sync::Arc,
};

use fastrand::Rng;
use liblzma::{
    stream::{Check, Filters, LzmaOptions, Stream},
    write::XzEncoder,
};

use super::{CodecError, Disk, Job, MIB, check_footer, check_index, derive, verify};

fn job(threads: usize) -> Job<'static> {
    Job { max_disk_size: 64 << 30, threads, cancelled: &|| false }
}

fn file(bytes: &[u8]) -> (File, u64) {
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    (file, bytes.len() as u64)
}

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Compressible, but not trivially.
fn prose(seed: u64, size: usize) -> Vec<u8> {
    let words = noise(seed, 4096);
    let mut rng = Rng::with_seed(seed);
    let mut bytes = Vec::new();
    while bytes.len() < size {
        bytes.extend_from_slice(&words[rng.usize(..4000)..][..rng.usize(1..96)]);
    }
    bytes.truncate(size);
    bytes
}

fn lzma2() -> LzmaOptions {
    LzmaOptions::new_preset(0).expect("a preset")
}

fn pack_with<'a>(filters: &Filters, check: Check, blocks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut encoder =
        XzEncoder::new_stream(Vec::new(), Stream::new_stream_encoder(filters, check).expect("an encoder"));
    for block in blocks {
        encoder.write_all(block).and_then(|()| encoder.flush()).expect("a block");
    }
    encoder.finish().expect("a stream")
}

/// One stream, with a block for each slice.
fn pack<'a>(check: Check, blocks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    pack_with(Filters::new().lzma2(&lzma2()), check, blocks)
}

/// A stream's bytes between its header and its index.
fn blocks_of(xz: &[u8]) -> &[u8] {
    let words = u32::from_le_bytes(xz[xz.len() - 8..][..4].try_into().expect("four bytes")) as usize;
    &xz[12..xz.len() - 12 - (words + 1) * 4]
}

/// A stream with sound checksums around any blocks, whose index lists `records` of unpadded length and size.
fn assemble(check: u8, blocks: &[u8], records: &[(u64, u64)]) -> Vec<u8> {
    let crc = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    let mut index = vec![0];
    for mut number in [records.len() as u64].into_iter().chain(records.iter().flat_map(|&(a, b)| [a, b])) {
        while number >= 0x80 {
            index.push(number.to_le_bytes()[0] | 0x80);
            number >>= 7;
        }
        index.push(number.to_le_bytes()[0]);
    }
    index.resize(index.len().next_multiple_of(4), 0);
    let flags = [0, check];
    let footer = [&(index.len() / 4).to_le_bytes()[..4], &flags].concat();
    [b"\xfd7zXZ\0", &flags[..], &crc(&flags), blocks, &index, &crc(&index), &crc(&footer), &footer, b"YZ"].concat()
}

/// One CRC-32 block of `content`, and its unpadded length.
fn block(content: &[u8]) -> (Vec<u8>, u64) {
    let xz = pack(Check::Crc32, [content]);
    let block = blocks_of(&xz);
    let record = &xz[12 + block.len() + 2..];
    let digits = &record[..=record.iter().position(|&byte| byte < 0x80).expect("a last digit")];
    (block.to_vec(), digits.iter().rev().fold(0, |number, digit| (number << 7) | u64::from(digit & 0x7f)))
}

fn unpack_with_liblzma(xz: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    liblzma::read::XzDecoder::new_multi_decoder(xz).read_to_end(&mut content)?;
    Ok(content)
}

fn derived(xz: &[u8], job: &Job) -> Result<Vec<u8>, CodecError> {
    let (xz, size) = file(xz);
    let mut zstd = Vec::new();
    derive(&xz, size, job, &mut zstd).map(|()| zstd)
}

fn verified(xz: &[u8], job: &Job) -> Result<(), CodecError> {
    let (xz, size) = file(xz);
    verify(&xz, size, job)
}

fn indexed(xz: &[u8]) -> Result<u64, CodecError> {
    let (xz, size) = file(xz);
    check_index(&xz, size)
}

fn open(zstd: &[u8]) -> Result<Disk, CodecError> {
    let (zstd, size) = file(zstd);
    Disk::open(Arc::new(zstd), size)
}

fn read_range(disk: &Disk, start: u64, length: usize) -> Result<Vec<u8>, CodecError> {
    let mut content = Vec::new();
    while content.len() < length {
        let bytes = disk.read(start + content.len() as u64, length - content.len())?;
        assert!(!bytes.is_empty());
        content.extend_from_slice(&bytes);
    }
    Ok(content)
}

fn is_damaged<T>(result: &Result<T, CodecError>) -> bool {
    matches!(result, Err(CodecError::Damaged(_)))
}

#[track_caller]
fn assert_too_large<T>(result: Result<T, CodecError>, limit: &str) {
    match result.err() {
        Some(CodecError::TooLarge(message)) => assert!(message.to_string().contains(limit), "{message}"),
        other => panic!("expected TooLarge, got {other:?}"),
    }
}
