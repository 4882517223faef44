"""Serving a stored image, beside nginx."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from .. import answers, cache, downloads, fixtures, nginx, programs, wrk
from ..bench import MIB, Bench, Failure
from ..fixtures import DISK_PATH, Disk
from ..server import Server, Tls, machine_cpu_seconds
from ..table import AtLeast, AtMost, Row

PROGRAMS = ("nginx", "openssl", "wrk", "xz")
PROBE = {"Range": "bytes=0-0"}


@dataclass(frozen=True)
class Moved:
    """The bytes that a load received, and how many a second."""

    received: int
    rate: float


@dataclass(frozen=True)
class Sample:
    """Bytes a second, and seconds of CPU for each byte."""

    rate: float
    machine_cpu: float
    server_cpu: float


Load = Callable[[Server], Moved]
# The cache, and nginx.
Pair = tuple[Server, Server]


def run(bench: Bench) -> Iterator[Row]:
    disk = fixtures.talos_disk(bench)
    with bench.scratch() as store, bench.scratch() as keys:
        programs.output(cache.command(bench, store, "add", disk.xz, "--as", DISK_PATH))
        # nginx serves the store's own file, so that both send the same pages.
        starters = partial(cache.serve, bench, store=store), partial(nginx.files, bench, store)
        our_tls = Tls.make(keys)
        with cache.serve(bench, store=store, tls=our_tls) as ours:
            their_tls = Tls.make(keys)
            with nginx.files(bench, store, their_tls) as theirs:
                yield from _plain_loads(bench, disk, (ours, theirs))
                yield from _tls_loads(bench, disk, (ours.over(our_tls), theirs.over(their_tls)))
            yield cache.dropped_lines(ours, "those loads")
        peaks = bench.interleave("1,000 downloads", *(partial(_crowd, bench, disk, start) for start in starters))
    yield Row("Peak memory, 1,000 downloads at once", "MiB", peaks[0], "nginx", peaks[1], AtMost(48, of_peer=False))


def _plain_loads(bench: Bench, disk: Disk, servers: Pair) -> Iterator[Row]:
    def whole(server: Server) -> Moved:
        outcome = downloads.whole(server, DISK_PATH, disk.xz_size, 8, bench.seconds)
        return Moved(outcome.received, outcome.rate)

    def ranges(server: Server) -> Moved:
        outcome = downloads.ranges(server, DISK_PATH, disk.xz_size, MIB, 32, bench.seconds)
        return Moved(outcome.received, outcome.rate)

    _check_bytes(servers, disk)
    yield from _compare(bench, "8 whole downloads", whole, servers)
    yield from _compare(bench, "1 MiB ranges on 32 connections", ranges, servers)
    yield from _compare(bench, "the same ranges read by wrk", partial(_copied_ranges, bench, disk), servers)
    yield _probes(bench, "`bytes=0-0` probes on 64 connections", servers)


def _tls_loads(bench: Bench, disk: Disk, servers: Pair) -> Iterator[Row]:
    def whole(server: Server) -> Moved:
        totals = wrk.load(bench, server.url(DISK_PATH), 8, disk.xz_size)
        return Moved(totals.received, totals.received / totals.seconds)

    _check_bytes(servers, disk)
    yield from _compare(bench, "8 whole downloads over TLS", whole, servers)
    yield from _compare(bench, "1 MiB ranges over TLS", partial(_copied_ranges, bench, disk), servers)
    yield _probes(bench, "`bytes=0-0` probes over TLS", servers)


def _copied_ranges(bench: Bench, disk: Disk, server: Server) -> Moved:
    totals = wrk.load(bench, server.url(DISK_PATH), 32, MIB, ranges_of=disk.xz_size)
    return Moved(totals.received, totals.received / totals.seconds)


def _compare(bench: Bench, work: str, load: Load, servers: Pair) -> Iterator[Row]:
    def sample(server: Server) -> Sample:
        server_before = server.cpu_seconds()
        machine_before = machine_cpu_seconds()
        moved = load(server)
        machine_cpu = machine_cpu_seconds() - machine_before
        server_cpu = server.cpu_seconds() - server_before
        return Sample(moved.rate, machine_cpu / moved.received, server_cpu / moved.received)

    ours, theirs = bench.interleave(work, *(partial(sample, server) for server in servers))

    def row(name: str, unit: str, figure: Callable[[Sample], float], target: AtLeast | AtMost | None) -> Row:
        return Row(f"{name}, {work}", unit, list(map(figure, ours)), "nginx", list(map(figure, theirs)), target)

    yield row("Throughput", "GiB/s", lambda each: each.rate, AtLeast(1))
    yield row("Machine CPU", "s/GiB", lambda each: each.machine_cpu, AtMost(1))
    # No target, since the kernel bills TCP's work on loopback to whichever side happens to start it.
    yield row("Server CPU", "s/GiB", lambda each: each.server_cpu, None)


def _probes(bench: Bench, work: str, servers: Pair) -> Row:
    def rate(server: Server) -> float:
        return wrk.requests_a_second(bench, server.url(DISK_PATH), 64, 1, PROBE)

    ours, theirs = bench.interleave(work, *(partial(rate, server) for server in servers))
    return Row(work, "req/s", ours, "nginx", theirs, AtLeast(1))


def _check_bytes(servers: Pair, disk: Disk) -> None:
    for server in servers:
        answers.check_digest(server, DISK_PATH, disk.xz_sha256)
        _check_range(server, disk, 100 * MIB, MIB)
        _check_range(server, disk, 0, 1)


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
