"""Caches that act as one: a cold client of a replica, a crowd of replicas, and a new cache beside its predecessor."""

import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .. import answers, cache, downloads, fixtures, paced_upstream, programs, server
from ..bench import MIB, Bench, expect, say
from ..server import Server
from ..table import AtMost, Row

PROGRAMS = ()
COLD_PATH = f"/image/{fixtures.SCHEMATIC}/v1.13.6/metal-amd64.iso"
COLD_MIB = 100
CROWD = 8


def run(bench: Bench) -> Iterator[Row]:
    file = fixtures.kept(bench, "cold-asset", _make_cold_asset) / "asset"
    yield _through_a_replica(bench, file)
    yield _crowd(bench, file)
    yield _warming(bench)


def _make_cold_asset(directory: Path) -> None:
    (directory / "asset").write_bytes(random.Random(5).randbytes(COLD_MIB * MIB))


def _through_a_replica(bench: Bench, file: Path) -> Row:
    size, digest = file.stat().st_size, fixtures.sha256(file)

    def timed(asked: Server, upstream: Server, peer_bytes: int) -> float:
        outcome = downloads.whole(asked, COLD_PATH, size, 1)
        answers.check_digest(asked, COLD_PATH, digest)
        expect(len(paced_upstream.first_bytes(upstream)), 1, "upstream requests")
        expect(cache.metric(asked, "peer_bytes_total"), peer_bytes, "bytes from a peer")
        return outcome.finished - outcome.started

    def replica() -> float:
        with (
            paced_upstream.serve(bench, file) as upstream,
            cache.serve(bench, upstream) as fetcher,
            # It does not list itself, so the other is always the one to fetch.
            cache.serve(bench, upstream, more_flags=[f"--peers={fetcher.url()}"]) as asked,
        ):
            return timed(asked, upstream, size)

    def single() -> float:
        with paced_upstream.serve(bench, file) as upstream, cache.serve(bench, upstream) as asked:
            return timed(asked, upstream, 0)

    ours, theirs = bench.interleave("a cold client, upstream at 50 MiB/s", replica, single)
    return Row("Cold client of a replica that is not fetching", "s", ours, "a single cache", theirs, AtMost(1.1))


def _crowd(bench: Bench, file: Path) -> Row:
    say(f"  {CROWD} peers")
    size, digest = file.stat().st_size, fixtures.sha256(file)
    with ExitStack() as stack:
        upstream = stack.enter_context(paced_upstream.serve(bench, file))
        ports = server.free_ports(CROWD)
        flags = [f"--peers=http://{server.HOST}:{port}" for port in ports]
        peers = [stack.enter_context(cache.serve(bench, upstream, more_flags=flags, port=port)) for port in ports]
        with ThreadPoolExecutor(CROWD) as clients:
            list(clients.map(lambda peer: downloads.whole(peer, COLD_PATH, size, 1), peers))
        for peer in peers:
            answers.check_digest(peer, COLD_PATH, digest)
        fetches = len(paced_upstream.first_bytes(upstream))
    return Row(
        f"Upstream requests when {CROWD} peers are asked at once", "", [fetches], target=AtMost(1, of_peer=False)
    )


def _warming(bench: Bench) -> Row:
    with bench.scratch() as directory:
        store, bundle = directory / "data", directory / "bundle.tar"
        for name, file in fixtures.large_assets(bench).items():
            programs.output(cache.command(bench, store, "add", file, "--as", name))
        digest = programs.output(cache.command(bench, store, "export", "-o", bundle)).split()[0]
        wanted = _digests(bench, store)

        def warm() -> float:
            flags = [f"--peers={predecessor.url()}", *(f"--seed={name}" for name in wanted)]
            with bench.scratch() as site, cache.serve(bench, store=site, more_flags=flags) as successor:
                expect(_digests(bench, site), wanted, "what was seeded")
                return successor.seconds_to_ready

        def load() -> float:
            with bench.scratch() as site:
                started = time.monotonic()
                programs.output(cache.command(bench, site, "import", bundle, "--sha256", digest))
                seconds = time.monotonic() - started
                expect(_digests(bench, site), wanted, "what was imported")
                return seconds

        with cache.serve(bench, store=store) as predecessor:
            ours, theirs = bench.interleave("warming 2 GiB", warm, load)
    return Row("A new cache warms 2 GiB from its predecessor", "s", ours, "`import`", theirs, AtMost(1.2))


def _digests(bench: Bench, store: Path) -> dict[str, str]:
    listed = json.loads(programs.output(cache.command(bench, store, "list", "--json")))
    return {entry["name"]: entry["digest"] for entry in listed}
