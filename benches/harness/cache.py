"""The binary under test."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import answers, programs, server
from .bench import GIB, Bench, Failure
from .server import Server, Tls
from .table import AtMost, Row

# The default is half the volume, which could turn a fill into a bypass.
QUOTA = 20 * GIB


@contextmanager
def serve(
    bench: Bench,
    upstream: Server | None = None,
    store: Path | None = None,
    quota: int = QUOTA,
    tls: Tls | None = None,
    more_flags: Sequence[str] = (),
    port: int | None = None,
) -> Iterator[Server]:
    """Offline without `upstream`, and empty without `store`. The access log goes to a file."""
    with bench.scratch() as directory:
        port = port or server.free_port()
        source = f"--upstream={upstream.url()}" if upstream else "--offline"
        flags = [f"--listen={server.HOST}:{port}", f"--data-dir={store or directory / 'data'}", f"--max-size={quota}"]
        if tls:
            flags += [f"--tls-listen={server.HOST}:{tls.port}", f"--tls-cert={tls.certificate}", f"--tls-key={tls.key}"]
        with server.start([bench.binary, "serve", source, *flags, *more_flags], port, "/readyz", directory) as running:
            yield running


def command(bench: Bench, store: Path, *arguments: str | Path) -> programs.Command:
    return [bench.binary, *arguments, f"--data-dir={store}", f"--max-size={QUOTA}"]


def metric(cache: Server, name: str) -> float:
    for line in answers.body(cache, "/metrics").decode().splitlines():
        if line.startswith(f"talos_image_cache_{name} "):
            return float(line.split()[1])
    raise Failure(f"/metrics has no {name}")


def dropped_lines(cache: Server, during: str) -> Row:
    """A server that drops lines has done less work than its peer."""
    dropped = metric(cache, "log_lines_dropped_total")
    return Row(f"Log lines dropped during {during}", "", [dropped], target=AtMost(0, of_peer=False))
