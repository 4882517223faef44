//! Damage anywhere is reported as damage, and bombs as too large.

use super::*;
use crate::codec::zero_frame::ZERO_FRAME;

/// Every part of the format in few bytes: blocks, a copy of a stream, padding and an empty stream.
fn small_file() -> Vec<u8> {
    let stream = pack(Check::Crc32, prose(1, 90).chunks(50));
    [&stream[..], &[0; 4], &stream, &pack(Check::Crc64, [])].concat()
}

#[test]
fn a_flipped_bit_anywhere_in_an_xz_is_damage() {
    let sound = small_file();
    let mut rng = Rng::with_seed(1);
    let content = unpack_with_liblzma(&sound).expect("a sound fixture");
    for at in 0..sound.len() {
        let mut xz = sound.clone();
        xz[at] ^= 1 << rng.u8(..8);
        // LZMA has a few bits that do not matter.
        if unpack_with_liblzma(&xz).is_ok_and(|unpacked| unpacked == content) {
            continue;
        }
        assert!(is_damaged(&verified(&xz, &job(2))), "verify, byte {at}");
        assert!(is_damaged(&derived(&xz, &job(2))), "derive, byte {at}");
    }
}

#[test]
fn damage_in_one_copy_of_a_repeated_block_is_found() {
    let (block, length) = block(&prose(1, MIB));
    let mut blocks = block.repeat(3);
    blocks[block.len() * 3 / 2] ^= 1;
    let xz = assemble(1, &blocks, &[(length, MIB as u64); 3]);
    assert!(is_damaged(&verified(&xz, &job(2))) && is_damaged(&derived(&xz, &job(2))));
}

#[test]
fn an_index_that_misstates_a_block_is_damage() {
    let (block, length) = block(&vec![0; 3 * MIB]);
    for size in [0, MIB, 3 * MIB - 1, 3 * MIB + 1] {
        // The first copy is listed truly, and must not vouch for the second.
        let xz = assemble(1, &block.repeat(2), &[(length, 3 * MIB as u64), (length, size as u64)]);
        indexed(&xz).expect("only decoding can tell");
        assert!(is_damaged(&verified(&xz, &job(1))) && is_damaged(&derived(&xz, &job(1))), "{size}");
    }
}

#[test]
fn a_stream_that_ends_inside_a_block_is_damage() {
    let inner = &pack(Check::Crc32, [&b"disk"[..]])[12..];
    assert!(is_damaged(&verified(&assemble(1, inner, &[(inner.len() as u64, 4)]), &job(1))));
}

#[test]
fn a_check_that_cannot_be_verified_is_refused() {
    let (block, length) = block(b"disk");
    assert!(is_damaged(&verified(&assemble(2, &block, &[(length, 4)]), &job(1))));
}

#[test]
fn a_file_shorter_than_its_recorded_size_is_damage() {
    let (xz, size) = file(&small_file());
    assert!(is_damaged(&check_index(&xz, size + 4)));
    assert!(is_damaged(&Disk::open(Arc::new(xz), size + 4)));
}

#[test]
fn a_damaged_zstd_file_never_gives_a_wrong_byte() {
    let content = [vec![0; 512 + MIB], prose(1, 200)].concat();
    let sound = derived(&pack(Check::Crc32, [&content[..512], &content[512..]]), &job(1)).expect("a zstd file");
    // It follows the first sector's frame.
    let zero_frame = 528..528 + ZERO_FRAME.len();
    for bit in 0..sound.len() * 8 {
        let mut zstd = sound.clone();
        zstd[bit / 8] ^= 1 << (bit % 8);
        let opened = open(&zstd);
        if let Ok(disk) = &opened {
            assert_eq!(disk.zeros(512).is_some(), !zero_frame.contains(&(bit / 8)), "bit {bit}");
        }
        let result = opened.and_then(|disk| {
            assert_eq!(disk.size(), content.len() as u64, "bit {bit}");
            read_range(&disk, 0, content.len())
        });
        // Some bits do not matter, such as which zeros a match copies.
        assert!(is_damaged(&result) || result.is_ok_and(|bytes| bytes == content), "bit {bit}");
    }
    for length in 0..sound.len() {
        assert!(is_damaged(&open(&sound[..length])), "cut to {length}");
    }
}

#[test]
fn a_disk_over_the_limit_is_too_large() {
    let xz = pack(Check::Crc32, [&[0; 5000][..]]);
    verified(&xz, &Job { max_disk_size: 5000, ..job(1) }).expect("exactly the limit");
    let job = Job { max_disk_size: 4999, ..job(1) };
    assert_too_large(verified(&xz, &job), "4999");
    assert_too_large(derived(&xz, &job), "4999");
}

#[test]
fn a_huge_claim_is_too_large_whatever_the_limit() {
    let (block, length) = block(b"disk");
    let xz = assemble(1, &block, &[(length, 1 << 62)]);
    assert_too_large(derived(&xz, &Job { max_disk_size: u64::MAX, ..job(1) }), "frames");
}

#[test]
fn a_dictionary_over_64_mib_is_too_large() {
    let (mut block, length) = block(b"disk");
    block[4] = 29; // 96 MiB, the next size that the format has.
    let crc = crc32fast::hash(&block[..8]);
    block[8..12].copy_from_slice(&crc.to_le_bytes());
    let xz = assemble(1, &block, &[(length, 4)]);
    assert_too_large(verified(&xz, &job(1)), "64 MiB");
    assert_too_large(derived(&xz, &job(1)), "64 MiB");
}

#[test]
fn a_list_of_blocks_that_would_not_fit_memory_is_too_large() {
    let count = (1 << 18) + 1;
    let xz = assemble(1, &vec![1; 8 * count], &vec![(8, MIB as u64); count]);
    assert_too_large(verified(&xz, &Job { max_disk_size: u64::MAX, ..job(1) }), "262144 blocks");
}
