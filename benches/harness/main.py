"""The command line."""

import argparse
import http.client
import json
import os
import resource
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from . import programs, table
from .bench import BENCHES, Bench, Failure, say
from .suites import (
    baseline,
    bundle,
    cdi,
    cold,
    decode,
    derive,
    fills,
    hits,
    mirror,
    peers,
    report,
    seeds,
    startup,
    store,
)
from .table import Row


class Suite(Protocol):
    @property
    def PROGRAMS(self) -> Sequence[str]: ...

    def run(self, bench: Bench) -> Iterator[Row]: ...


SUITES: dict[str, Suite] = {
    "hits": hits,
    "cold": cold,
    "fills": fills,
    "derive": derive,
    "decode": decode,
    "cdi": cdi,
    "mirror": mirror,
    "bundle": bundle,
    "peers": peers,
    "startup": startup,
    "store": store,
    "seeds": seeds,
    "report": report,
    "baseline": baseline,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures the cache beside its peers, and prints a Markdown table of medians.",
        epilog="CACHE_BIN names a binary to use instead of building one. BENCH_DIR holds the fixtures (target/bench).",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(SUITES)} (default: all but the last)")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="runs of each side (default: 3)")
    parser.add_argument("--seconds", type=int, default=3, metavar="S", help="length of a timed load (default: 3)")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in SUITES]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(SUITES)}")
    if min(arguments.rounds, arguments.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    return arguments


def _binary() -> Path:
    if given := os.environ.get("CACHE_BIN"):
        if not (os.path.isfile(given) and os.access(given, os.X_OK)):
            raise Failure(f"CACHE_BIN is {given}, which is not a program; unset it to build one")
        return Path(given).resolve()
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    try:
        built = subprocess.run(command, cwd=BENCHES.parent, stdout=subprocess.PIPE, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot build the binary ({error}); check the Rust toolchain, or set CACHE_BIN") from error
    artifacts = [json.loads(line).get("executable") for line in built.stdout.splitlines()]
    return Path(next(filter(None, artifacts)))


def _measure(bench: Bench, names: Sequence[str]) -> int:
    """A suite that fails does not cost the others' figures."""
    started, load = time.monotonic(), os.getloadavg()[0]
    rows, failures = [], []
    for name in names:
        say(name)
        try:
            for row in SUITES[name].run(bench):
                say(f"    {row.samples()}")
                rows.append(row)
        except (Failure, OSError, http.client.HTTPException) as error:
            failures.append(f"`{name}` failed: {error}")
            say(failures[-1])
    version = programs.output([bench.binary, "--version"]).strip()
    print(table.markdown(rows), *failures, sep="\n\n")
    print(f"\n{version} on {table.hardware()}. Load average before the run: {load:.1f}.")
    print(f"Medians with `--rounds {bench.rounds} --seconds {bench.seconds}`, in {time.monotonic() - started:.0f} s.")
    return 1 if failures else 0


def main() -> int:
    arguments = _arguments()
    names = list(dict.fromkeys(arguments.names or (name for name in SUITES if name != "baseline")))
    # So that the servers are stopped however this is ended.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        binary = _binary()
        programs.clean_environment()
        programs.require(program for name in names for program in SUITES[name].PROGRAMS)
        directory = Path(os.environ.get("BENCH_DIR") or BENCHES.parent / "target/bench").resolve()
        directory.mkdir(parents=True, exist_ok=True)
        return _measure(Bench(binary, directory, arguments.rounds, arguments.seconds), names)
    except (Failure, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
