"""Downloading and decoding a disk with CDI's Go libraries."""

import time
from collections.abc import Iterator
from pathlib import Path

from .. import fixtures, programs, view
from ..bench import BENCHES, Bench, Failure, expect, say
from ..fixtures import DISK_PATH, DISK_SIZE
from ..table import AtLeast, Row

PROGRAMS = ("go", "xz", "zstd")
GOPATH = Path("/usr/share/gocode")
LIBRARIES = {
    "github.com/klauspost/compress/zstd": "golang-github-klauspost-compress-dev",
    "github.com/ulikunitz/xz": "golang-github-ulikunitz-xz-dev",
}


def run(bench: Bench) -> Iterator[Row]:
    importer = _build(bench)
    for disk, target in ((fixtures.talos_disk(bench), AtLeast(8)), (fixtures.compressible_disk(bench), None)):
        say(f"  {disk.label} disk")
        with view.serve(bench, disk) as server:
            zstd = [_import(importer, server.url(view.PATH)) for _ in range(bench.rounds)]
            # It takes about a minute, which evens out its own noise.
            xz_rate, xz_crc = _import(importer, server.url(DISK_PATH))
        expect({crc for _, crc in zstd}, {xz_crc}, "the CRC-32 of the disk from zstd")
        work = f"Download and decode in Go, {disk.label} disk"
        yield Row(work, "MiB/s", [rate for rate, _ in zstd], "Go's xz, once", [xz_rate], target)


def _build(bench: Bench) -> Path:
    if missing := [package for library, package in LIBRARIES.items() if not (GOPATH / "src" / library).is_dir()]:
        raise Failure(f"{GOPATH} lacks a library; on Debian, run: apt-get install {' '.join(missing)}")
    importer = bench.directory / "cdi"
    variables = {"GO111MODULE": "off", "GOPATH": str(GOPATH), "GOCACHE": str(bench.directory / "go-cache")}
    programs.output(["go", "build", "-o", importer, BENCHES / "cdi/main.go"], variables)
    return importer


def _import(importer: Path, url: str) -> tuple[float, int]:
    started = time.monotonic()
    size, crc = map(int, programs.output([importer, url]).split())
    expect(size, DISK_SIZE, f"the size of the disk from {url}")
    return size / (time.monotonic() - started), crc
