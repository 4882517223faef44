"""Start-up with many stored objects."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import answers, cache, small_assets
from ..bench import Bench, expect
from ..table import AtMost, Row

PROGRAMS = ()
FEW, MANY = 10_000, 100_000


def run(bench: Bench) -> Iterator[Row]:
    runs = [partial(_start, bench, small_assets.store(bench, count), count) for count in (FEW, MANY)]
    # Unmeasured, so that every round finds the same inodes in memory.
    for warm_up in runs:
        warm_up()
    results = bench.interleave("start-up", *runs)
    (few_time, few_peak), (many_time, many_peak) = (zip(*side, strict=True) for side in results)
    peer = f"with {FEW:,}"
    yield Row(f"Start-up to ready, {FEW:,} objects", "s", few_time, target=AtMost(1, of_peer=False))
    yield Row(f"Start-up to ready, {MANY:,} objects", "s", many_time, peer, few_time, AtMost(10))
    yield Row(f"Peak memory at start-up, {MANY:,} objects", "MiB", many_peak, peer, few_peak, AtMost(10))


def _start(bench: Bench, store: Path, count: int) -> tuple[float, int]:
    with cache.serve(bench, store=store) as server:
        peak = server.peak_memory()
        stored = cache.metric(server, "store_objects")
        expect(stored, count, f"objects in {store} (delete it to have it made again)")
        name, content = small_assets.asset(count - 1)
        expect(answers.body(server, name), content, f"the body of {name}")
        return server.seconds_to_ready, peak
