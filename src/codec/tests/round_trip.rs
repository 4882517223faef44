//! Valid files come back as the same disk.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::codec::{block_map::BlockMap, zero_frame::ZERO_FRAME};

#[track_caller]
fn assert_round_trip(xz: &[u8], content: &[u8]) -> Disk {
    assert_eq!(indexed(xz).expect("a sound index"), content.len() as u64);
    check_footer(&xz[xz.len().saturating_sub(4096)..]).expect("a sound footer");
    verified(xz, &job(2)).expect("sound blocks");
    let zstd = derived(xz, &job(1)).expect("a zstd file");
    assert!(zstd == derived(xz, &job(3)).expect("a zstd file"), "the threads changed the bytes");
    assert!(zstd.starts_with(b"\x28\xb5\x2f\xfd"));
    assert!(zstd::decode_all(&zstd[..]).expect("plain zstd") == content, "the content differs");
    let disk = open(&zstd).expect("a seek table");
    assert_eq!(disk.size(), content.len() as u64);
    disk
}

/// Up to three padded streams, whose blocks are of mixed sizes and often repeat.
fn random_disk(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let palette = [(); 4].map(|()| {
        let size = [rng.usize(1..5000), rng.usize(1..MIB), MIB, rng.usize(MIB..3 * MIB)][rng.usize(..4)];
        match rng.u8(..4) {
            0 => noise(rng.u64(..), size.min(200_000)),
            1 => prose(rng.u64(..), size),
            _ => vec![rng.u8(..2); size],
        }
    });
    let mut xz = Vec::new();
    let mut content = Vec::new();
    for _ in 0..rng.usize(1..=3) {
        let blocks: Vec<&[u8]> = (0..rng.usize(..6)).map(|_| &palette[rng.usize(..4)][..]).collect();
        content.extend_from_slice(&blocks.concat());
        xz.extend(pack([Check::None, Check::Crc32, Check::Crc64, Check::Sha256][rng.usize(..4)], blocks));
        xz.extend(vec![0; 4 * rng.usize(..3)]);
    }
    (xz, content)
}

#[test]
fn any_range_of_any_disk_equals_its_source() {
    for seed in 0..16 {
        let mut rng = Rng::with_seed(seed);
        let (xz, content) = random_disk(&mut rng);
        let disk = assert_round_trip(&xz, &content);
        for _ in 0..content.len().min(30) {
            let start = rng.usize(..content.len());
            let length = (1 + (rng.usize(..3 * MIB) >> rng.u8(..20))).min(content.len() - start);
            let bytes = read_range(&disk, start as u64, length).expect("a range");
            assert!(bytes == content[start..][..length], "seed {seed}, {length} bytes at {start}");
            if let Some(zeros) = disk.zeros(start as u64) {
                assert!(!zeros.is_empty() && content[start..].starts_with(&zeros), "seed {seed}, zeros at {start}");
            }
        }
    }
}

/// Follows RFC 8878, section 3.1.1.
fn first_block_end(zstd: &[u8]) -> usize {
    let descriptor = usize::from(zstd[4]);
    let single = descriptor >> 5 & 1;
    let start = 5 + (1 - single) + [0, 1, 2, 4][descriptor & 3] + [single, 2, 4, 8][descriptor >> 6];
    let header = u32::from_le_bytes([zstd[start], zstd[start + 1], zstd[start + 2], 0]) as usize;
    start + 3 + if header >> 1 & 3 == 1 { 1 } else { header >> 3 }
}

#[test]
fn the_first_block_of_any_disk_reaches_byte_512() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let size = [512, rng.usize(512..2000), rng.usize(512..MIB), MIB + 1][rng.usize(..4)];
        let mut content =
            [vec![0; size], vec![0xff; size], prose(seed, size), noise(seed, size)][rng.usize(..4)].clone();
        content[..rng.usize(..=512)].fill(0);
        // A stream of its own makes the first frame shorter than a sector.
        let (first, rest) = content.split_at([size, rng.usize(..512)][rng.usize(..2)]);
        let xz = [first, rest].map(|stream| pack(Check::Crc32, stream.chunks(MIB))).concat();
        assert_round_trip(&xz, &content);
        let end = first_block_end(&derived(&xz, &job(1)).expect("a zstd file"));
        assert!(end >= 512, "seed {seed}: {end}");
    }
}

#[test]
fn an_empty_disk_has_a_real_frame_and_no_bytes() {
    let disk = assert_round_trip(&pack(Check::Crc64, []), &[]);
    assert!(matches!(disk.read(0, 1), Err(CodecError::Read(_))));
    assert!(disk.zeros(0).is_none());
}

#[test]
fn the_frame_of_zeros_is_sound_and_shorter_than_the_block_it_replaces() {
    let zeros = vec![0; MIB];
    assert!(zstd::decode_all(&ZERO_FRAME[..]).expect("plain zstd") == zeros);
    assert!(ZERO_FRAME.len() < block(&zeros).0.len());
}

#[test]
fn filter_chains_and_the_largest_preset_decode() {
    let content = prose(1, MIB + 5);
    let xz = pack_with(Filters::new().x86().arm64().lzma2(&lzma2()), Check::Sha256, [&content[..]]);
    assert_round_trip(&xz, &content);
    let xz = pack_with(Filters::new().lzma2(lzma2().dict_size(64 << 20)), Check::Crc64, [&content[..]]);
    assert_round_trip(&xz, &content);
}

#[test]
fn thousands_of_tiny_blocks_make_few_frames() {
    let (block, length) = block(b"tiny");
    let xz = assemble(1, &block.repeat(9000), &vec![(length, 4); 9000]);
    let disk = assert_round_trip(&xz, &b"tiny".repeat(9000));
    assert_eq!(disk.read(512, MIB).expect("a frame").len(), 4096 * 4 - 512);
}

#[test]
fn a_disk_past_4_gib_decodes_each_distinct_block_once() {
    let last = prose(1, 1000);
    let ((zeros, zeros_length), (end, end_length)) = (block(&vec![0; MIB]), block(&last));
    let records = [vec![(zeros_length, MIB as u64); 4200], vec![(end_length, 1000)]].concat();
    let xz = assemble(1, &[zeros.repeat(4200), end].concat(), &records);

    let (source, size) = file(&xz);
    let map = BlockMap::new(&source, size, &job(1)).expect("a block map");
    assert_eq!(map.originals, [vec![0; 4200], vec![4200]].concat());

    let disk = open(&derived(&xz, &job(2)).expect("a zstd file")).expect("a seek table");
    let end = 4200 * MIB as u64;
    assert_eq!(disk.size(), end + 1000);
    assert_eq!(read_range(&disk, end - 3, 1003).expect("a range"), [&[0; 3], &last[..]].concat());
    assert_eq!(disk.zeros(end - 7).as_deref(), Some(&[0; 7][..]));
    assert!(disk.zeros(end).is_none());
}

#[test]
fn blocks_that_differ_only_far_from_their_ends_are_not_copies() {
    let first = noise(1, MIB);
    let mut second = first.clone();
    second[MIB / 2] ^= 1;
    let xz = pack(Check::None, [&first[..], &second]);
    let (a, b) = blocks_of(&xz).split_at(blocks_of(&xz).len() / 2);
    assert_eq!(a[a.len() - 1000..], b[b.len() - 1000..], "the fixture's blocks must end alike");
    assert_round_trip(&xz, &[first, second].concat());
}

#[test]
fn repeats_too_large_to_keep_are_decoded_again() {
    let content = noise(1, MIB);
    let variants: Vec<Vec<u8>> = (0..5).map(|turn| [&content[turn..], &content[..turn]].concat()).collect();
    let xz = pack(Check::Crc32, variants.iter().map(Vec::as_slice));
    assert_round_trip(&xz.repeat(2), &variants.concat().repeat(2));
}

#[test]
fn readers_of_more_frames_than_are_cached_each_get_their_own_bytes() {
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let content = prose(seed, 4 * MIB);
                let xz = pack(Check::Crc32, [&content[..]]);
                let disk = open(&derived(&xz, &job(1)).expect("a zstd file")).expect("a seek table");
                let mut rng = Rng::with_seed(seed);
                for _ in 0..200 {
                    let start = rng.usize(..content.len() - 4096);
                    assert!(read_range(&disk, start as u64, 4096).expect("a range") == content[start..][..4096]);
                }
            });
        }
    });
}

#[test]
fn cancelling_at_any_poll_stops_the_work() {
    let xz = pack(Check::Crc32, [&vec![0; MIB][..], &vec![0; MIB], &vec![1; 5 * MIB], b"end"]);
    for allowed in 0.. {
        let polls = AtomicUsize::new(0);
        let cancelled = || polls.fetch_add(1, Ordering::Relaxed) >= allowed;
        let Err(error) = derived(&xz, &Job { cancelled: &cancelled, ..job(2) }) else {
            assert!(allowed > 7 && polls.into_inner() == allowed, "each MiB must poll, and be obeyed");
            break;
        };
        assert!(matches!(error, CodecError::Cancelled), "{error}");
    }
}

#[test]
fn a_full_disk_is_a_write_error() {
    let (xz, size) = file(&pack(Check::Crc32, noise(1, 3 * MIB).chunks(MIB)));
    for room in [0, MIB, 3 * MIB + 100] {
        let result = derive(&xz, size, &job(2), &mut &mut vec![0; room][..]);
        assert!(matches!(result, Err(CodecError::Write(_))), "{room}: {result:?}");
    }
}
