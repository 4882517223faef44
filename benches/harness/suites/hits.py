"""Serving a stored image, beside nginx."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from .. import answers, cache, downloads, fixtures, nginx, programs, wrk
from ..bench import MIB, Bench, Failure
from ..fixtures import DISK_PATH, Disk
from ..server import Server
from ..table import AtLeast, AtMost, Row

PROGRAMS = ("nginx", "wrk", "xz")
PROBE = {"Range": "bytes=0-0"}


def run(bench: Bench) -> Iterator[Row]:
    disk = fixtures.talos_disk(bench)
    with bench.scratch() as store:
        programs.output(cache.command(bench, store, "add", disk.xz, "--as", DISK_PATH))
        # nginx serves the store's own file, so that both send the same pages.
        starters = partial(cache.serve, bench, store=store), partial(nginx.files, bench, store)
        with starters[0]() as ours, starters[1]() as theirs:
            yield from _loads(bench, disk, (ours, theirs))
            yield cache.dropped_lines(ours, "those loads")
        peaks = bench.interleave("1,000 downloads", *(partial(_crowd, bench, disk, start) for start in starters))
    yield Row("Peak memory, 1,000 downloads at once", "MiB", peaks[0], "nginx", peaks[1], AtMost(48, of_peer=False))


def _loads(bench: Bench, disk: Disk, servers: tuple[Server, Server]) -> Iterator[Row]:
    def whole(server: Server) -> tuple[float, float]:
        answers.check_digest(server, DISK_PATH, disk.xz_sha256)
        before = server.cpu_seconds()
        outcome = downloads.whole(server, DISK_PATH, disk.xz_size, 8, bench.seconds)
        return (server.cpu_seconds() - before) / outcome.received, outcome.rate

    def ranges(server: Server) -> float:
        _check_range(server, disk, 100 * MIB, MIB)
        return downloads.ranges(server, DISK_PATH, disk.xz_size, MIB, 32, bench.seconds).rate

    def copied_ranges(server: Server) -> float:
        return MIB * wrk.requests_a_second(bench, server.url(DISK_PATH), 32, MIB, ranges_of=disk.xz_size)

    def probes(server: Server) -> float:
        _check_range(server, disk, 0, 1)
        return wrk.requests_a_second(bench, server.url(DISK_PATH), 64, 1, PROBE)

    results = bench.interleave("whole downloads", *(partial(whole, server) for server in servers))
    (our_cpu, our_rate), (their_cpu, their_rate) = (zip(*side, strict=True) for side in results)
    yield Row("Server CPU, 8 whole downloads", "s/GiB", our_cpu, "nginx", their_cpu, AtMost(1))
    yield Row("Throughput, 8 whole downloads", "GiB/s", our_rate, "nginx", their_rate, AtLeast(1))
    for work, unit, load in (
        ("Throughput, 1 MiB ranges on 32 connections", "GiB/s", ranges),
        ("The same ranges, read by wrk", "GiB/s", copied_ranges),
        ("`bytes=0-0` probes on 64 connections", "req/s", probes),
    ):
        ours, theirs = bench.interleave(work, *(partial(load, server) for server in servers))
        yield Row(work, unit, ours, "nginx", theirs, AtLeast(1))


def _check_range(server: Server, disk: Disk, first: int, length: int) -> None:
    found = answers.body(server, DISK_PATH, 206, {"Range": f"bytes={first}-{first + length - 1}"})
    with disk.xz.open("rb") as file:
        file.seek(first)
        if found != file.read(length):
            raise Failure(f"{server.url(DISK_PATH)} gave the wrong bytes at {first}")


def _crowd(bench: Bench, disk: Disk, start: Callable[[], AbstractContextManager[Server]]) -> float:
    with start() as server:
        downloads.crowd(server, DISK_PATH, disk.xz_size, 1000, bench.seconds)
        return server.peak_memory()
