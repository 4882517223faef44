"""Finding other programs, and running them to their end."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .bench import KIB, Failure

Command = Sequence[str | Path]

PACKAGES = {
    "aria2c": "aria2",
    "cp": "coreutils",
    "curl": "curl",
    "docker-registry": "docker-registry",
    "go": "golang-go",
    "ip": "iproute2",
    "nginx": "nginx-light",
    "openssl": "openssl",
    "sha256sum": "coreutils",
    "tc": "iproute2",
    "time": "time",
    "unshare": "util-linux",
    "wrk": "wrk",
    "xz": "xz-utils",
    "zstd": "zstd",
}


def clean_environment() -> None:
    """Keeps the caller's settings and proxies from the programs under test."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("TALOS_IMAGE_CACHE_", "REGISTRY_", "XZ_", "ZSTD_")):
            del os.environ[name]
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin"


def require(programs: Iterable[str]) -> None:
    missing = sorted({program for program in programs if not shutil.which(program)})
    if missing:
        packages = " ".join(sorted({PACKAGES[program] for program in missing}))
        raise Failure(f"cannot find {', '.join(missing)}; on Debian, run: apt-get install {packages}")


def spelled(command: Command) -> str:
    return " ".join(map(str, command))


def output(command: Command, variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(variables or {})}, check=False)
    if done.returncode != 0:
        raise Failure(f"`{spelled(command)}` exited {done.returncode}: {done.stderr.strip()[-1000:]}")
    return done.stdout


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_memory: int
    output: str


def cost(command: Command) -> Cost:
    # A direct child's peak would start at this process's own, so GNU time stands between them.
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.monotonic()
        printed = output(["time", "--format=%M", f"--output={peak.name}", *command])
        return Cost(time.monotonic() - started, int(peak.read()) * KIB, printed)


def pipeline_seconds(*commands: Command) -> float:
    """Runs `a | b >/dev/null`. Each must succeed."""
    started = time.monotonic()
    stages: list[subprocess.Popen[bytes]] = []
    for command in commands:
        source = stages[-1].stdout if stages else None
        sink = subprocess.DEVNULL if len(stages) == len(commands) - 1 else subprocess.PIPE
        stages.append(subprocess.Popen(command, stdin=source, stdout=sink))
        if source:
            source.close()
    statuses = [stage.wait() for stage in stages]
    if any(statuses):
        raise Failure(f"`{' | '.join(map(spelled, commands))}` exited {statuses}")
    return time.monotonic() - started
