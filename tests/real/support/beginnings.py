"""beginnings.py DIRECTORY: writes small disks there that differ in how they begin, each named for its beginning."""

import random
import struct
import sys
import zlib
from pathlib import Path

SECTOR = 512
MIB = 1 << 20
SIZE = 4 * MIB
SOURCE = random.Random(1)


def mbr(boot_code: bytes) -> bytes:
    """With the one protective partition of a GPT disk."""
    partition = b"\0\0\2\0\xee\xff\xff\xff" + struct.pack("<II", 1, SIZE // SECTOR - 1)
    return boot_code.ljust(446, b"\0") + partition.ljust(64, b"\0") + b"\x55\xaa"


def gpt() -> bytes:
    """The primary header, and a table of one partition."""
    last = SIZE // SECTOR - 1
    entry = SOURCE.randbytes(32) + struct.pack("<QQQ", MIB // SECTOR, last - 33, 0) + "EFI".encode("utf-16-le")
    table = entry.ljust(128 * 128, b"\0")
    extent = struct.pack("<IQQQQ", 0, 1, last, 34, last - 33)
    fields = extent + SOURCE.randbytes(16) + struct.pack("<QIII", 2, 128, 128, zlib.crc32(table))
    start = b"EFI PART" + struct.pack("<II", 1 << 16, 92)
    checksum = struct.pack("<I", zlib.crc32(start + bytes(4) + fields))
    return (start + checksum + fields).ljust(SECTOR, b"\0") + table


def disk(beginning: bytes) -> bytes:
    """Data follows, so that there is something to spoil."""
    return beginning.ljust(MIB, b"\0") + SOURCE.randbytes(MIB).ljust(SIZE - MIB, b"\0")


def main() -> None:
    disks = {
        "zeros-then-data": disk(b""),
        "zeros-then-late-data": bytes(40 * MIB) + SOURCE.randbytes(MIB),
        "only-zeros": bytes(SIZE),
        "gpt-without-boot-code": disk(mbr(b"") + gpt()),
        "gpt-with-short-boot-code": disk(mbr(SOURCE.randbytes(100)) + gpt()),
        "gpt-with-boot-code": disk(mbr(SOURCE.randbytes(440)) + gpt()),
        "erased-flash": disk(b"\xff" * MIB),
        "text": disk(b"This is not a bootable disk.\n" * 30_000),
        "random": disk(SOURCE.randbytes(MIB)),
        "one-empty-sector": bytes(SECTOR),
    }
    for name, content in disks.items():
        Path(sys.argv[1], name).write_bytes(content)


main()
