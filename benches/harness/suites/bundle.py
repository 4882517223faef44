"""Export, import and inspection of 2 GiB, beside `sha256sum` and `cp`."""

import json
from collections.abc import Iterator

from .. import cache, fixtures, programs
from ..bench import Bench, expect
from ..programs import Cost
from ..table import AtLeast, AtMost, Row

PROGRAMS = ("cp", "sha256sum", "time")


def run(bench: Bench) -> Iterator[Row]:
    assets = fixtures.large_assets(bench)
    digests = {name: fixtures.sha256(file) for name, file in assets.items()}
    with bench.scratch() as directory:
        store, bundle = directory / "data", directory / "bundle.tar"
        for name, file in assets.items():
            programs.output(cache.command(bench, store, "add", file, "--as", name))
        digest = programs.output(cache.command(bench, store, "export", "-o", bundle)).split()[0]
        size = bundle.stat().st_size

        def export() -> Cost:
            with bench.scratch() as out:
                cost = programs.cost(cache.command(bench, store, "export", "-o", out / "bundle.tar"))
                expect(fixtures.sha256(out / "bundle.tar"), digest, "the bundle's SHA-256")
            return cost

        def load() -> Cost:
            with bench.scratch() as site:
                cost = programs.cost(cache.command(bench, site, "import", bundle, "--sha256", digest))
                listed = json.loads(programs.output(cache.command(bench, site, "list", "--json")))
                found = {entry["name"]: entry["digest"].removeprefix("sha256:") for entry in listed}
                expect(found, digests, "what was imported")
                programs.output(cache.command(bench, site, "verify"))
            return cost

        def hash_and_copy() -> Cost:
            with bench.scratch() as out:
                script = 'sha256sum "$1" && cp --reflink=never "$1" "$2"'
                cost = programs.cost(["sh", "-c", script, "sh", bundle, out / "copy"])
            expect(cost.output.split()[0], digest, "sha256sum's digest")
            return cost

        exports, imports, peer = bench.interleave("2 GiB", export, load, hash_and_copy)

        def inspect() -> Cost:
            cost = programs.cost([bench.binary, "inspect", bundle, "--json"])
            objects = json.loads(cost.output)["objects"]
            expect({entry["name"]: entry["digest"].removeprefix("sha256:") for entry in objects}, digests, "its list")
            return cost

        inspections, sums = bench.interleave("inspect", inspect, lambda: programs.cost(["sha256sum", bundle]))
    theirs = [size / cost.seconds for cost in peer]
    for verb, costs in (("export", exports), ("import", imports)):
        rates, peaks = [size / cost.seconds for cost in costs], [cost.peak_memory for cost in costs]
        yield Row(f"`{verb}` of 2 GiB", "MiB/s", rates, "`sha256sum`, then `cp`", theirs, AtLeast(0.7))
        yield Row(f"Peak memory, `{verb}` of 2 GiB", "MiB", peaks, target=AtMost(64, of_peer=False))
    rates, theirs = ([size / cost.seconds for cost in side] for side in (inspections, sums))
    yield Row("`inspect` of 2 GiB", "MiB/s", rates, "`sha256sum`", theirs, AtLeast(0.8))
    peaks = [cost.peak_memory for cost in inspections]
    yield Row("Peak memory, `inspect` of 2 GiB", "MiB", peaks, target=AtMost(32, of_peer=False))
