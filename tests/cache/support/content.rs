//! Seeded bytes shaped like the factory's assets.

use std::io::Read;
use std::sync::LazyLock;

use liblzma::stream::{Action, Check, Status, Stream};
use sha2::{Digest, Sha256};

use super::{KIB, MIB};

pub(crate) const LOGIN_PAGE: &str = "<!DOCTYPE html>\n<html><body>Sign in to use this network</body></html>\n";

pub(crate) fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn starting_with(magic: &[u8], seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = noise(seed, size);
    bytes[..magic.len()].copy_from_slice(magic);
    bytes
}

/// One MiB. Two seeds give two builds that only their content tells apart.
pub(crate) fn kernel(seed: u64) -> Vec<u8> {
    starting_with(b"MZ", seed, MIB)
}

/// A kernel larger than loopback's socket buffers, so that a client that does not read holds the sender up.
pub(crate) fn large() -> &'static [u8] {
    static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| starting_with(b"MZ", 99, 24 * MIB));
    &LARGE
}

/// Mostly zeros, like a Talos disk, and not a whole number of blocks.
pub(crate) fn disk(seed: u64) -> Vec<u8> {
    [noise(seed, 128 * KIB), vec![0; 3 * MIB], noise(!seed, 128 * KIB), vec![0; 512]].concat()
}

/// [`disk`] as the factory packs it.
pub(crate) fn disk_xz(seed: u64) -> Vec<u8> {
    xz(&disk(seed), MIB, Check::Crc64)
}

/// One xz stream of independent blocks.
pub(crate) fn xz(data: &[u8], block_size: usize, check: Check) -> Vec<u8> {
    let mut encoder = Stream::new_easy_encoder(0, check).unwrap();
    let mut packed = Vec::new();
    for (mut input, action) in
        data.chunks(block_size).map(|block| (block, Action::FullFlush)).chain([(&[][..], Action::Finish)])
    {
        loop {
            packed.reserve(64 * KIB);
            let before = encoder.total_in();
            let status = encoder.process_vec(input, &mut packed, action).unwrap();
            input = &input[usize::try_from(encoder.total_in() - before).unwrap()..];
            if status == Status::StreamEnd {
                break;
            }
        }
    }
    packed
}

/// A `.raw.xz` whose header, index and footer are sound, and which only decoding shows to be damaged.
pub(crate) fn rotten_xz(seed: u64) -> Vec<u8> {
    flipped(&disk_xz(seed), 64 * KIB)
}

pub(crate) fn flipped(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut altered = bytes.to_vec();
    altered[offset] ^= 1;
    altered
}

pub(crate) fn unzstd(packed: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    zstd::Decoder::new(packed).unwrap().read_to_end(&mut plain).unwrap();
    plain
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", sha256(bytes))
}

pub(crate) fn etag(bytes: impl AsRef<[u8]>) -> String {
    format!("\"{}\"", digest(bytes))
}

pub(crate) fn repr_digest(bytes: impl AsRef<[u8]>) -> String {
    use base64::Engine;
    format!("sha-256=:{}:", base64::engine::general_purpose::STANDARD.encode(Sha256::digest(bytes)))
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub(crate) fn assert_same(got: &[u8], wanted: &[u8]) {
    if got != wanted {
        let at = got.iter().zip(wanted).take_while(|(a, b)| a == b).count();
        let near = |bytes: &[u8]| bytes[at.saturating_sub(20)..bytes.len().min(at + 60)].escape_ascii().to_string();
        panic!("{} bytes for {}, differing at {at}:\n{}\n{}", got.len(), wanted.len(), near(got), near(wanted));
    }
}
