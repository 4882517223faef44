"""Hits and fills beside another build of the cache, which $BASELINE_BIN names."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import answers, cache, downloads, fixtures, nginx, wrk
from ..bench import Bench, Failure
from ..fixtures import DISK_PATH
from ..server import Server
from ..table import Row
from .hits import PROBE

PROGRAMS = ("nginx", "wrk", "xz")


def run(bench: Bench) -> Iterator[Row]:
    if not (given := os.environ.get("BASELINE_BIN")):
        raise Failure("BASELINE_BIN is not set; give it the binary to compare with")
    disk, builds = fixtures.talos_disk(bench), (bench, replace(bench, binary=Path(given).resolve()))

    def measure(build: Bench, upstream: Server) -> tuple[float, ...]:
        with cache.serve(build, upstream) as server:
            fill = downloads.whole(server, DISK_PATH, disk.xz_size, 1).rate
            answers.check_digest(server, DISK_PATH, disk.xz_sha256)
            # This ends the background decode, which would compete with the hits.
            answers.body(server, f"/zstd{DISK_PATH}", 206, PROBE)
            before = server.cpu_seconds()
            hits = downloads.whole(server, DISK_PATH, disk.xz_size, 8, bench.seconds)
            cpu = (server.cpu_seconds() - before) / hits.received
            return fill, hits.rate, cpu, wrk.requests_a_second(bench, server.url(DISK_PATH), 64, 1, PROBE)

    with nginx.files(bench, disk.root) as upstream:
        results = bench.interleave("a fill, then hits", *(partial(measure, build, upstream) for build in builds))
    ours, theirs = (zip(*side, strict=True) for side in results)
    rows = (
        ("Cold fill, unlimited", "MiB/s"),
        ("8 whole downloads", "GiB/s"),
        ("Server CPU for those", "s/GiB"),
        ("`bytes=0-0` probes", "req/s"),
    )
    for (work, unit), now, before in zip(rows, ours, theirs, strict=True):
        yield Row(work, unit, now, "baseline", before)
