"""The cost of a seed list, as it grows tenfold."""

from collections.abc import Iterator
from functools import partial

from .. import cache, many_images
from ..bench import Bench, expect
from ..server import Server
from ..table import AtMost, Row

PROGRAMS = ()
FEW, MANY = 500, 5_000


def run(bench: Bench) -> Iterator[Row]:
    with many_images.serve(bench) as registry:
        results = bench.interleave("seeding", *(partial(_seed, bench, registry, count) for count in (FEW, MANY)))
    (few_cpu, _), (many_cpu, many_peak) = (zip(*side, strict=True) for side in results)
    yield Row(f"Server CPU until ready, {MANY:,} seeds", "s", many_cpu, f"with {FEW:,}", few_cpu, AtMost(12))
    yield Row(f"Peak memory, {MANY:,} seeds", "MiB", many_peak, target=AtMost(128, of_peer=False))


def _seed(bench: Bench, registry: Server, count: int) -> tuple[float, int]:
    with bench.scratch() as directory:
        config = directory / "site.yaml"
        config.write_text("seed:\n" + "".join(f"  - registry.invalid/app-{number}:v1\n" for number in range(count)))
        flags = [f"--config={config}", f"--registry=registry.invalid={registry.url()}"]
        with cache.serve(bench, registry, more_flags=flags) as server:
            costs = server.cpu_seconds(), server.peak_memory()
            expect(cache.metric(server, "store_objects"), count * many_images.NAMES_IN_IMAGE, "objects stored")
            return costs
