"""Serving an image that is not stored yet."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import median

from .. import answers, cache, downloads, fixtures, nginx, paced_upstream
from ..bench import Bench, expect
from ..fixtures import DISK_PATH, Disk
from ..server import Server
from ..table import AtLeast, AtMost, Row

PROGRAMS = ("nginx", "xz")

InFront = Callable[[Server], AbstractContextManager[Server]]


def run(bench: Bench) -> Iterator[Row]:
    disk = fixtures.talos_disk(bench)
    ours, theirs = partial(cache.serve, bench), partial(nginx.proxy, bench)
    yield from _limited(bench, disk, ours, theirs)
    yield from _unlimited(bench, disk, ours, theirs)


def _limited(bench: Bench, disk: Disk, ours: InFront, theirs: InFront) -> Iterator[Row]:
    def through(in_front: InFront, clients: int) -> tuple[float, float]:
        with paced_upstream.serve(bench, disk.xz) as upstream, in_front(upstream) as server:
            outcome = downloads.whole(server, DISK_PATH, disk.xz_size, clients)
            if server is not upstream:
                answers.check_digest(server, DISK_PATH, disk.xz_sha256)
            began = paced_upstream.first_bytes(upstream)
        expect(len(began), 1, f"upstream requests for {clients} clients")
        return outcome.last_first_byte - began[0], outcome.finished - began[0]

    runs = partial(through, ours, 32), partial(through, theirs, 32), partial(through, nullcontext, 1)
    results = bench.interleave("32 clients, upstream at 50 MiB/s", *runs)
    (our_lag, our_end), (their_lag, their_end), (_, direct_end) = (zip(*side, strict=True) for side in results)
    work = "32 cold clients at 50 MiB/s"
    target = AtMost(20, of_peer=False)
    yield Row(f"{work}: latest first byte, after upstream's", "ms", our_lag, "nginx", their_lag, target)
    yield Row(f"{work}: last to finish", "s", our_end, "one direct download", direct_end, AtMost(1.05))
    yield Row(f"{work}: last to finish, beside nginx", "s", our_end, "nginx", their_end)


def _unlimited(bench: Bench, disk: Disk, ours: InFront, theirs: InFront) -> Iterator[Row]:
    content = disk.xz.read_bytes()

    def fill(in_front: InFront, upstream: Server) -> float:
        with in_front(upstream) as server:
            rate = downloads.whole(server, DISK_PATH, disk.xz_size, 1).rate
            answers.check_digest(server, DISK_PATH, disk.xz_sha256)
            return rate

    def hashing() -> float:
        started = time.monotonic()
        expect(hashlib.sha256(content).hexdigest(), disk.xz_sha256, "the fixture's SHA-256")
        return len(content) / (time.monotonic() - started)

    def writing() -> float:
        with bench.scratch() as directory, (directory / "copy").open("wb") as file:
            started = time.monotonic()
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            return len(content) / (time.monotonic() - started)

    with nginx.files(bench, disk.root) as upstream:
        runs = partial(fill, ours, upstream), partial(fill, theirs, upstream), hashing, writing
        our_rate, their_rate, hashed, written = bench.interleave("unlimited fill", *runs)
    slower = ("SHA-256", hashed) if median(hashed) < median(written) else ("synced write", written)
    yield Row("Cold fill, unlimited", "MiB/s", our_rate, *slower, AtLeast(0.8))
    yield Row("Cold fill, beside a cache that neither hashes nor syncs", "MiB/s", our_rate, "nginx", their_rate)
