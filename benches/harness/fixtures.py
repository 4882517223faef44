"""Seeded inputs, made once and kept."""

import hashlib
import os
import random
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .bench import MIB, Bench, expect, say

SCHEMATIC = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
DISK_PATH = f"/image/{SCHEMATIC}/v1.13.6/openstack-amd64.raw.xz"
DISK_SIZE = 4246 * MIB
REGION_STARTS_MIB = (1, 1101)
ASSETS, ASSET_MIB = 8, 256
# Stands for boot code. Without it, CDI's header buffer breaks the xz, which is the peer in `cdi`.
BOOT_SECTOR = random.Random(0).randbytes(512)


def kept(bench: Bench, name: str, make: Callable[[Path], None]) -> Path:
    """A directory that `make` fills. It gets its name only when whole."""
    path = bench.directory / name
    if not path.exists():
        say(f"  making {path}")
        partial = path.with_suffix(".part")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        make(partial)
        # Or its writeback would fall into the first run.
        os.sync()
        partial.rename(path)
    return path


def sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def large_assets(bench: Bench) -> dict[str, Path]:
    """2 GiB of noise, by request path."""
    files = sorted(kept(bench, "assets", _make_assets).iterdir())
    return {f"/image/{SCHEMATIC}/{file.stem}/metal-amd64.iso": file for file in files}


def _make_assets(directory: Path) -> None:
    source = random.Random(4)
    for number in range(ASSETS):
        with (directory / f"v1.13.{number}.iso").open("wb") as file:
            file.writelines(source.randbytes(MIB) for _ in range(ASSET_MIB))


@dataclass(frozen=True)
class Disk:
    label: str
    root: Path
    """Laid out as the factory's URLs are."""
    xz: Path
    xz_size: int
    xz_sha256: str
    raw_sha256: str


def talos_disk(bench: Bench) -> Disk:
    return _disk(bench, "Talos-shaped", 100, _noise())


def compressible_disk(bench: Bench) -> Disk:
    return _disk(bench, "compressible", 250, _phrases())


def _noise() -> Iterator[bytes]:
    source = random.Random(1)
    while True:
        yield source.randbytes(MIB)


def _phrases() -> Iterator[bytes]:
    """Short strings, a few common and most rare, as in programs. No two MiB are alike."""
    source = random.Random(2)
    byte_weights = [1 / rank for rank in range(1, 257)]
    words = [bytes(source.choices(range(256), byte_weights, k=source.randint(2, 16))) for _ in range(1 << 15)]
    table = source.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=1 << 16)
    pending = b""
    while True:
        while len(pending) < MIB:
            pending += b"".join([table[index] for index in memoryview(source.randbytes(1 << 16)).cast("H")])
        yield pending[:MIB]
        pending = pending[MIB:]


def _disk(bench: Bench, label: str, region_mib: int, content: Iterator[bytes]) -> Disk:
    def make(root: Path) -> None:
        file = root / DISK_PATH.lstrip("/")
        file.parent.mkdir(parents=True)
        hasher, zeros = hashlib.sha256(), bytes(MIB)
        # The block size is what -T0 picks. Naming it keeps the blocks on a machine with one core.
        command = ["xz", "-0", "-T0", "--block-size=1MiB"]
        with file.open("wb") as out, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out) as xz:
            assert xz.stdin
            for mib in range(DISK_SIZE // MIB):
                piece = next(content) if any(0 <= mib - start < region_mib for start in REGION_STARTS_MIB) else zeros
                if mib == 0:
                    piece = BOOT_SECTOR + piece[len(BOOT_SECTOR) :]
                hasher.update(piece)
                xz.stdin.write(piece)
        expect(xz.returncode, 0, "xz's exit status")
        (root / "raw.sha256").write_text(hasher.hexdigest())

    root = kept(bench, f"bootable-disk-{label.lower()}", make)
    file = root / DISK_PATH.lstrip("/")
    return Disk(label, root, file, file.stat().st_size, sha256(file), (root / "raw.sha256").read_text())
