"""Loads from wrk, which copies what it reads and speaks TLS."""

from collections.abc import Mapping
from dataclasses import dataclass

from . import programs
from .bench import BENCHES, KIB, Bench, Failure, expect
from .nginx import WORKERS

LARGEST_HEAD = KIB
THREADS = max(1, WORKERS // 2)


@dataclass(frozen=True)
class Totals:
    requests: int
    # With heads, and with the bodies that had not ended.
    received: int
    seconds: float


def load(
    bench: Bench,
    url: str,
    connections: int,
    length: int,
    headers: Mapping[str, str] | None = None,
    ranges_of: int | None = None,
) -> Totals:
    """Every body must be `length` bytes. With `ranges_of`, they are successive ranges of an object of that size."""
    flags = [f"-t{THREADS}", f"-c{connections}", f"-d{bench.seconds}s", "--timeout=60s", f"-s{BENCHES / 'wrk.lua'}"]
    flags += [f"-H{name}: {value}" for name, value in (headers or {}).items()]
    walk = [str(length), str(ranges_of)] if ranges_of else []
    totals = programs.output(["wrk", *flags, url, *walk]).splitlines()[-1]
    requests, received, microseconds, errors = map(int, totals.split()[1:])
    expect(errors, 0, f"errors and refusals from {url}")
    if received == 0 or not requests * length <= received <= (requests + connections) * (length + LARGEST_HEAD):
        raise Failure(f"{url} sent {received} bytes in {requests} answers, which should each hold {length}")
    return Totals(requests, received, microseconds / 1e6)


def requests_a_second(
    bench: Bench, url: str, connections: int, length: int, headers: Mapping[str, str] | None = None
) -> float:
    totals = load(bench, url, connections, length, headers)
    if totals.requests == 0:
        raise Failure(f"{url} finished no answer")
    return totals.requests / totals.seconds
