"""Packs stdin as `xz -0 -T0` lays it out, in one stream of 1 MiB blocks, but in seconds for a 4 GiB disk.

A block of zeros is compressed once and repeated. Any other block is stored, as xz stores what it cannot shrink.
"""

import lzma
import struct
import sys
import zlib

BLOCK = 1 << 20
CHUNK = 1 << 16
ZEROS = bytes(BLOCK)
PACKED_ZEROS = lzma.compress(ZEROS, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0}])
CRC32_FLAGS = b"\0\1"
# Its ID, one byte of properties, and the 256 KiB dictionary of preset 0.
LZMA2_FILTER = b"\x21\1\x0c"


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def crc(data: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(data))


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def stored(plain: bytes) -> bytes:
    chunks = (plain[start : start + CHUNK] for start in range(0, len(plain), CHUNK))
    return b"".join(struct.pack(">BH", 1, len(chunk) - 1) + chunk for chunk in chunks) + b"\0"


def block(plain: bytes, packed: bytes) -> tuple[bytes, bytes]:
    """Returns the block and its record in the index."""
    # The header's length, then flags saying that both sizes follow.
    header = padded(b"\0\xc0" + number(len(packed)) + number(len(plain)) + LZMA2_FILTER)
    header = bytes([len(header) // 4]) + header[1:]
    body = header + crc(header) + packed
    return padded(body) + crc(plain), number(len(body) + 4) + number(len(plain))


def main() -> None:
    write = sys.stdout.buffer.write
    write(b"\xfd7zXZ\0" + CRC32_FLAGS + crc(CRC32_FLAGS))
    zero_block = block(ZEROS, PACKED_ZEROS)
    records = []
    while plain := sys.stdin.buffer.read(BLOCK):
        data, record = zero_block if plain == ZEROS else block(plain, stored(plain))
        write(data)
        records.append(record)
    index = padded(b"\0" + number(len(records)) + b"".join(records))
    footer = struct.pack("<I", len(index) // 4) + CRC32_FLAGS
    write(index + crc(index) + crc(footer) + footer + b"YZ")


main()
