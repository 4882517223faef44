"""The first request for a disk's zstd view."""

import time
from collections.abc import Iterator
from functools import partial

from .. import answers, cache, fixtures, nginx, programs, view
from ..bench import Bench, expect
from ..fixtures import DISK_PATH, Disk
from ..table import AtMost, Row

PROGRAMS = ("nginx", "xz", "zstd")


def run(bench: Bench) -> Iterator[Row]:
    yield from _derive(bench, fixtures.talos_disk(bench), AtMost(0.5), AtMost(1.05))
    yield from _derive(bench, fixtures.compressible_disk(bench), None, None)


def _derive(bench: Bench, disk: Disk, time_target: AtMost | None, size_target: AtMost | None) -> Iterator[Row]:
    sizes: list[int] = []
    peaks: list[int] = []

    def derive() -> float:
        with nginx.files(bench, disk.root) as upstream, cache.serve(bench, upstream) as server:
            answers.check_digest(server, DISK_PATH, disk.xz_sha256)
            started = time.monotonic()
            with answers.ask(server, "HEAD", view.PATH) as response:
                seconds = time.monotonic() - started
                expect(response.getheader("X-Cache"), "MISS", "X-Cache on the view's first request")
            peaks.append(server.peak_memory())
            sizes.append(view.check(server, disk))
        return seconds

    decode = partial(programs.pipeline_seconds, ["xz", "-dc", "-T0", disk.xz])
    ours, theirs = bench.interleave(f"{disk.label} disk", derive, decode)
    yield Row(f"First derivation, {disk.label} disk", "s", ours, "`xz -d -T0`", theirs, time_target)
    yield Row(f"Derived size, {disk.label} disk", "MiB", sizes, "the xz", [disk.xz_size], size_target)
    yield Row(f"Peak memory while deriving, {disk.label} disk", "MiB", peaks, target=AtMost(96, of_peer=False))
