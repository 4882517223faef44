"""The OCI mirror, beside docker-registry in pull-through mode."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from .. import answers, cache, downloads, registry, wrk
from ..bench import MIB, Bench, Failure, expect
from ..registry import Image
from ..server import Server
from ..table import AtLeast, AtMost, Row

PROGRAMS = ("docker-registry", "wrk")
PEER = "docker-registry"
ACCEPT = {"Accept": registry.MANIFEST_TYPE}
LAYER_SIZE = 64 * MIB


def run(bench: Bench) -> Iterator[Row]:
    with registry.serve(bench) as upstream:
        image = registry.push(upstream, random.Random(3).randbytes(LAYER_SIZE))
        starters = partial(cache.serve, bench, upstream), partial(registry.serve, bench, upstream)
        with starters[0]() as ours, starters[1]() as theirs:
            for server in (ours, theirs):
                _warm(server, upstream, image)
            yield from _hits(bench, upstream, image, (ours, theirs))
            yield cache.dropped_lines(ours, "the mirror's loads")
        counts = bench.interleave("cold pulls", *(partial(_cold_pulls, start, upstream, image) for start in starters))
    yield Row("Upstream requests, 32 cold pulls of a layer", "", counts[0], PEER, counts[1], AtMost(1, of_peer=False))


def _warm(server: Server, upstream: Server, image: Image) -> None:
    """docker-registry stores a layer in the background, so this pulls until a pull stays local."""
    answers.body(server, registry.TAG_PATH, headers=ACCEPT)
    for _ in range(20):
        before = registry.downloads_of(upstream, image.layer_path)
        answers.check_digest(server, image.layer_path, image.layer_sha256)
        time.sleep(0.5)
        if registry.downloads_of(upstream, image.layer_path) == before:
            return
    raise Failure(f"{server.url()} does not keep the layer")


def _hits(bench: Bench, upstream: Server, image: Image, servers: tuple[Server, Server]) -> Iterator[Row]:
    def manifests(server: Server, path: str) -> float:
        expect(answers.body(server, path, headers=ACCEPT), image.manifest, f"the body of {server.url(path)}")
        return wrk.requests_a_second(bench, server.url(path), 64, len(image.manifest), ACCEPT)

    def layers(server: Server) -> float:
        before = registry.downloads_of(upstream, image.layer_path)
        rate = downloads.whole(server, image.layer_path, image.layer_size, 8, bench.seconds).rate
        expect(registry.downloads_of(upstream, image.layer_path), before, "upstream's count of layer downloads")
        return rate

    for work, unit, load, target in (
        ("Manifest hits by digest, 64 connections", "req/s", partial(manifests, path=image.manifest_path), 5),
        ("Manifest hits by tag, 64 connections", "req/s", partial(manifests, path=registry.TAG_PATH), 5),
        ("Layer throughput, 8 connections", "GiB/s", partial(layers), 1),
    ):
        ours, theirs = bench.interleave(work, *(partial(load, server) for server in servers))
        yield Row(work, unit, ours, PEER, theirs, AtLeast(target))


def _cold_pulls(start: Callable[[], AbstractContextManager[Server]], upstream: Server, image: Image) -> int:
    before = registry.downloads_of(upstream, image.layer_path)
    with start() as server:
        answers.body(server, registry.TAG_PATH, headers=ACCEPT)
        downloads.whole(server, image.layer_path, image.layer_size, 32)
        # Upstream logs a download only after its last byte.
        time.sleep(0.5)
        count = registry.downloads_of(upstream, image.layer_path) - before
        answers.check_digest(server, image.layer_path, image.layer_sha256)
    if count == 0:
        raise Failure("upstream's access log shows no download of the layer")
    return count
