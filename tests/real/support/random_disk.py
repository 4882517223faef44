"""random_disk.py SEED RAW XZ: writes a sparse disk of a random shape, and the same disk as xz."""

import lzma
import random
import sys
from pathlib import Path

MIB = 1 << 20


def main(seed: int, raw: Path, packed: Path) -> None:
    source = random.Random(seed)
    # Every third disk is past 4 GiB, and most end in the middle of a sector.
    blocks = source.randrange(4097, 5200) if seed % 3 == 0 else source.randrange(0, 1100)
    tail = source.choice([0, 1, 511, 512, 65537, source.randrange(MIB)]) if blocks else source.randrange(1, MIB)
    # An L2 table covers 512 MiB, so some data lies on each side of such a border.
    with_data = {source.randrange(blocks + 1) for _ in range(source.randrange(6))}
    with_data |= set(source.sample([0, 511, 512, 4095, 4096, blocks - 1, blocks], 4))
    zeros = lzma.compress(bytes(MIB), preset=0)
    with raw.open("wb") as disk, packed.open("wb") as streams:
        for block in range(blocks + 1):
            size = MIB if block < blocks else tail
            if block in with_data:
                data = source.randbytes(source.randrange(min(size, 200_000) + 1)).rjust(size, b"\0")
                disk.seek(block * MIB)
                disk.write(data)
                streams.write(lzma.compress(data, preset=0))
            else:
                streams.write(zeros if size == MIB else lzma.compress(bytes(size), preset=0))
        disk.truncate(blocks * MIB + tail)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
