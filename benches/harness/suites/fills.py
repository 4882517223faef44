"""Fills from a source that limits each connection, over a narrow link, through drops, and beside stuck ones."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from .. import answers, cache, fixtures, programs, ranged_upstream, server, shaped, stuck_registry
from ..bench import KIB, MIB, Bench, expect
from ..table import AtMost, Row

PROGRAMS = ("aria2c", "ip", "tc", "unshare")
DROPS, RESTARTS, FILLS = 10, 3, 32
SMALL_MISSES = 100


def _path(patch: int = 0) -> str:
    return f"/image/{fixtures.SCHEMATIC}/v1.13.{patch}/kernel-amd64"


def _kernel(bench: Bench, mib: int) -> Path:
    def make(root: Path) -> None:
        (root / "kernel").write_bytes(b"MZ" + random.Random(mib).randbytes(mib * MIB - 2))

    return fixtures.kept(bench, f"kernel-{mib}", make) / "kernel"


def _limited_connections(bench: Bench) -> Row:
    file = _kernel(bench, 96)
    digest = fixtures.sha256(file)
    with ranged_upstream.serve(bench, file, 8 * MIB) as upstream:

        def through_cache() -> float:
            with cache.serve(bench, upstream) as ours:
                return answers.timed(ours, _path(), digest).whole

        def aria2() -> float:
            with bench.scratch() as directory:
                flags = ["--no-conf", "-x4", "-s4", "-k1M", "--file-allocation=none", f"--dir={directory}", "--out=got"]
                started = time.monotonic()
                programs.output(["aria2c", *flags, upstream.url(_path())])
                seconds = time.monotonic() - started
                expect(fixtures.sha256(directory / "got"), digest, "the SHA-256 of aria2c's file")
                return seconds

        ours, theirs = bench.interleave("8 MiB/s for each connection", through_cache, aria2)
    return Row("A cold client, 96 MiB, 8 MiB/s for each connection", "s", ours, "aria2c -x4", theirs, AtMost(1.2))


def _narrow_link(bench: Bench) -> Iterator[Row]:
    ours, theirs = shaped.measure(bench, _kernel(bench, 96), _path())
    wholes, plain = ([timing.whole for timing in side] for side in (ours, theirs))
    yield Row("The same over one 80 Mbit/s link", "s", wholes, "one plain download", plain, AtMost(1.05))
    yield Row("Until it has half the bytes", "s", [timing.half for timing in ours], "all of them", wholes, AtMost(0.6))


def _drops_and_restarts(bench: Bench) -> Row:
    file, size = _kernel(bench, 200), 200 * MIB
    digest = fixtures.sha256(file)

    def crossed() -> int:
        with ranged_upstream.serve(bench, file, 8 * MIB, DROPS) as upstream, bench.scratch() as store:
            for restart in range(1, RESTARTS + 1):
                with cache.serve(bench, upstream, store) as ours, answers.ask(ours, "GET", _path()) as response:
                    response.read(size * restart // (RESTARTS + 1))
            with cache.serve(bench, upstream, store) as ours:
                answers.check_digest(ours, _path(), digest)
            counts = ranged_upstream.counts(upstream)
            expect(counts.drops, DROPS, "drops")
            return counts.sent

    (sent,) = bench.interleave("drops and restarts", crossed)
    return Row("Sent by upstream, through ten drops and three restarts", "MiB", sent, "its size", [size], AtMost(1.1))


def _many_fills(bench: Bench) -> Iterator[Row]:
    file = _kernel(bench, 16)
    digest = fixtures.sha256(file)

    def peaks() -> tuple[int, int]:
        with ranged_upstream.serve(bench, file, MIB) as upstream, cache.serve(bench, upstream) as ours:
            with ThreadPoolExecutor(FILLS) as clients:
                list(clients.map(lambda patch: answers.check_digest(ours, _path(patch), digest), range(FILLS)))
            return ours.peak_memory(), ranged_upstream.counts(upstream).most_sending

    (runs,) = bench.interleave(f"{FILLS} fills", peaks)
    memory, connections = zip(*runs, strict=True)
    yield Row(f"Peak memory, {FILLS} fills of 4 connections", "MiB", memory, target=AtMost(96, of_peer=False))
    yield Row("Upstream's most answers at once meanwhile", "", connections)


def _beside_stuck_fills(bench: Bench) -> Row:
    with stuck_registry.serve(bench) as healthy, stuck_registry.serve(bench) as troubled:

        def miss_beside(stuck_fills: int) -> float:
            with bench.scratch() as directory, ExitStack() as stack:
                port = server.free_port()
                command = [
                    *cache.command(bench, directory / "data", "serve", f"--listen={server.HOST}:{port}"),
                    f"--upstream={healthy.url()}",
                    f"--registry=healthy.invalid={healthy.url()}",
                    f"--registry=troubled.invalid={troubled.url()}",
                    # So that the fills stay stuck.
                    "--stall-timeout=1h",
                    "--drain-timeout=0s",
                ]
                ours = stack.enter_context(server.start(command, port, "/readyz", directory))
                for number in range(stuck_fills):
                    path = stuck_registry.stuck_layer("troubled.invalid", number)
                    stack.enter_context(answers.ask(ours, "GET", path)).read(KIB)
                layers = [stuck_registry.small_layer("healthy.invalid", number) for number in range(SMALL_MISSES)]
                return median(answers.timed(ours, path, digest).whole for path, digest in layers)

        beside, idle = bench.interleave("beside stuck fills", lambda: miss_beside(FILLS), lambda: miss_beside(0))
    work = f"A small miss, beside {FILLS} stuck fills from another registry"
    return Row(work, "ms", beside, "on an idle cache", idle, AtMost(2))


def run(bench: Bench) -> Iterator[Row]:
    yield _limited_connections(bench)
    yield _drops_and_restarts(bench)
    yield from _many_fills(bench)
    yield from _narrow_link(bench)
    yield _beside_stuck_fills(bench)
