"""Downloads over one narrow link. They run in a network namespace of their own, whose loopback can be shaped."""

import json
import sys
from dataclasses import astuple
from pathlib import Path

from . import answers, cache, fixtures, programs, ranged_upstream
from .answers import Timing
from .bench import BENCHES, Bench

RATE = "80mbit"


def measure(bench: Bench, file: Path, path: str) -> list[list[Timing]]:
    """Through an empty cache, and straight from the source."""
    arguments = map(str, (bench.binary, bench.directory, bench.rounds, file, path))
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __name__, *arguments]
    sides = json.loads(programs.output(command, {"PYTHONPATH": str(BENCHES)}))
    return [[Timing(*timing) for timing in side] for side in sides]


def _shape(port: int) -> None:
    """Only what is sent from `port` is limited, for all its connections together."""
    for line in (
        "qdisc add dev lo root handle 1: htb",
        f"class add dev lo parent 1: classid 1:1 htb rate {RATE} burst 128k cburst 128k quantum 65536",
        "qdisc add dev lo parent 1:1 bfifo limit 1m",
        f"filter add dev lo parent 1: protocol ip u32 match ip sport {port} 0xffff flowid 1:1",
    ):
        programs.output(["tc", *line.split()])


def _main(bench: Bench, file: Path, path: str) -> None:
    programs.output(["ip", "link", "set", "lo", "up", "mtu", "1500"])
    digest = fixtures.sha256(file)
    with ranged_upstream.serve(bench, file) as upstream:
        _shape(upstream.port)

        def through_cache() -> Timing:
            with cache.serve(bench, upstream) as ours:
                return answers.timed(ours, path, digest)

        sides = bench.interleave("a shaped link", through_cache, lambda: answers.timed(upstream, path, digest))
    print(json.dumps([[astuple(timing) for timing in side] for side in sides]))


if __name__ == "__main__":
    _main(Bench(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), 1), Path(sys.argv[4]), sys.argv[5])
