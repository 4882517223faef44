"""Start-up with many stored objects."""

import hashlib
import json
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import answers, cache, fixtures
from ..bench import Bench, expect
from ..table import AtMost, Row

PROGRAMS = ()
FEW, MANY = 10_000, 100_000


def run(bench: Bench) -> Iterator[Row]:
    runs = [
        partial(_start, bench, fixtures.kept(bench, f"store-{count}", partial(_make_store, count)), count)
        for count in (FEW, MANY)
    ]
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
        name, content = _asset(count - 1)
        expect(answers.body(server, name), content, f"the body of {name}")
        return server.seconds_to_ready, peak


def _asset(number: int) -> tuple[str, bytes]:
    """Ten versions to a schematic, and a directory to each asset, which is the most that `image/` can need."""
    schematic = hashlib.sha256(str(number // 10).encode()).hexdigest()
    return f"/image/{schematic}/v1.13.{number % 10}/kernel-amd64", b"\0kernel %d" % number


def _make_store(count: int, store: Path) -> None:
    """Writes what src/store/journal.rs reads, since a synced commit of each object would take minutes."""
    blobs = store / "blobs/sha256"
    blobs.mkdir(parents=True)
    (store / "format").write_text("1\n")
    now = time.time_ns() // 1000
    with (store / "names.log").open("wb") as journal:
        for name, content in map(_asset, range(count)):
            digest, link = hashlib.sha256(content).hexdigest(), store / name.lstrip("/")
            (blobs / digest).write_bytes(content)
            link.parent.mkdir(parents=True)
            link.hardlink_to(blobs / digest)
            record = {"name": name, "digest": f"sha256:{digest}", "size": len(content), "stored": now, "used": now}
            change = json.dumps({"put": [record]}, separators=(",", ":")).encode()
            journal.write(b"%08x %s\n" % (zlib.crc32(change), change))
