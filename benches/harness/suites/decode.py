"""Downloading and decoding a disk with the xz and zstd programs."""

from collections.abc import Iterator
from functools import partial

from .. import fixtures, programs, view
from ..bench import Bench
from ..fixtures import DISK_PATH, DISK_SIZE
from ..table import AtLeast, Row

PROGRAMS = ("curl", "xz", "zstd")


def run(bench: Bench) -> Iterator[Row]:
    for disk, target in ((fixtures.talos_disk(bench), AtLeast(8)), (fixtures.compressible_disk(bench), None)):
        with view.serve(bench, disk) as server:
            zstd, threaded_xz = bench.interleave(
                f"{disk.label} disk",
                partial(_rate, server.url(view.PATH), "zstd", "-dc"),
                partial(_rate, server.url(DISK_PATH), "xz", "-dc", "-T0"),
            )
            # The longest run by far, so once is enough.
            xz = _rate(server.url(DISK_PATH), "xz", "-dc")
        work = f"Download and `zstd -d`, {disk.label} disk"
        yield Row(work, "MiB/s", zstd, "`xz -d`, once", [xz], target)
        yield Row(f"{work}, beside threaded xz", "MiB/s", zstd, "`xz -d -T0`", threaded_xz, target)


def _rate(url: str, *decoder: str) -> float:
    """curl fails on a wrong status or length, and the decoder on a wrong checksum."""
    return DISK_SIZE / programs.pipeline_seconds(["curl", "--disable", "-fsS", url], decoder)
