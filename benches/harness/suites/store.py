"""How the cost of eviction, `export` and `import` grows with the number of objects."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

from .. import answers, cache, nginx, programs, small_assets
from ..bench import Bench, expect
from ..server import Server
from ..table import AtMost, Row

PROGRAMS = ("nginx", "time")
FULL_STORES = (1_000, 10_000, 100_000)
FILLS = 300
FEW, MANY = 5_000, 50_000


def run(bench: Bench) -> Iterator[Row]:
    yield from _fills(bench)
    yield from _bundles(bench)


def _fills(bench: Bench) -> Iterator[Row]:
    first = max(FULL_STORES)
    assets = [small_assets.asset(number) for number in range(first, first + FILLS * bench.rounds)]
    with ExitStack() as stack:
        root = stack.enter_context(bench.scratch())
        for name, content in assets:
            file = root / name.lstrip("/")
            file.parent.mkdir(parents=True)
            file.write_bytes(content)
        upstream, runs = stack.enter_context(nginx.files(bench, root)), []
        for count in FULL_STORES:
            store = stack.enter_context(bench.scratch())
            small_assets.write_store(count, store)
            server = stack.enter_context(cache.serve(bench, upstream, store, count * small_assets.SIZE))
            runs.append(partial(_seconds_a_fill, server, count, iter(assets)))
        os.sync()
        smallest, *larger = bench.interleave("fills at the quota", *runs)
    yield Row(f"A fill at the quota, {FULL_STORES[0]:,} objects", "ms", smallest)
    for count, seconds in zip(FULL_STORES[1:], larger, strict=True):
        yield Row(f"The same, {count:,} objects", "ms", seconds, f"with {FULL_STORES[0]:,}", smallest, AtMost(2))


def _seconds_a_fill(server: Server, count: int, assets: Iterator[tuple[str, bytes]]) -> float:
    evictions, started = cache.metric(server, "evictions_total"), time.monotonic()
    for name, content in islice(assets, FILLS):
        expect(answers.body(server, name), content, f"the body of {name}")
    seconds = time.monotonic() - started
    expect(cache.metric(server, "evictions_total") - evictions, FILLS, "evictions")
    expect(cache.metric(server, "store_objects"), count, "stored objects")
    return seconds / FILLS


def _bundles(bench: Bench) -> Iterator[Row]:
    runs = [partial(_round_trip, bench, small_assets.store(bench, count), count) for count in (FEW, MANY)]
    few, many = (zip(*side, strict=True) for side in bench.interleave("export and import", *runs))
    for verb, few_seconds, many_seconds in zip(("export", "import"), few, many, strict=True):
        yield Row(f"`{verb}` of {MANY:,} objects", "s", many_seconds, f"of {FEW:,}", few_seconds, AtMost(12))


def _round_trip(bench: Bench, store: Path, count: int) -> tuple[float, float]:
    with bench.scratch() as directory:
        bundle, site = directory / "bundle.tar", directory / "site"
        # Or the run before, whose files were just deleted, would be written out in this one.
        os.sync()
        exported = programs.cost(cache.command(bench, store, "export", "-o", bundle))
        imported = programs.cost(cache.command(bench, site, "import", bundle))
        listed = json.loads(programs.output(cache.command(bench, site, "list", "--json")))
        expect(len(listed), count, "imported objects")
    return exported.seconds, imported.seconds
