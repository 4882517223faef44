"""An upstream that sends one file at an even rate. nginx's `limit_rate` sends a second's worth in a burst.

It is a process of its own, so that it does not share the interpreter with the clients.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import server
from .bench import BENCHES, KIB, MIB, Bench
from .server import Server

RATE = 50 * MIB
PIECE = 256 * KIB
# Stands for the factory's build, and lets every client ask before the first byte.
SECONDS_BEFORE_HEAD = 0.25


@contextmanager
def serve(bench: Bench, file: Path) -> Iterator[Server]:
    with bench.scratch() as directory:
        port = server.free_port()
        command = ["env", f"PYTHONPATH={BENCHES}", sys.executable, "-m", __name__, str(port), str(file)]
        with server.start(command, port, "/readyz", directory) as running:
            yield running


def first_bytes(upstream: Server) -> list[float]:
    """For each download so far, when its body began, by the monotonic clock."""
    return [float(line) for line in upstream.stdout.read_text().splitlines()]


def _main(port: int, file: Path) -> None:
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            size = 0 if self.path == "/readyz" else file.stat().st_size
            time.sleep(SECONDS_BEFORE_HEAD if size else 0)
            self.send_response(200)
            self.send_header("Content-Length", str(size))
            self.end_headers()
            if size:
                self.send_paced(size)

        def send_paced(self, size: int) -> None:
            with file.open("rb") as content:
                began = time.monotonic()
                print(f"{began}\n", end="", flush=True)
                for offset in range(0, size, PIECE):
                    time.sleep(max(0, began + offset / RATE - time.monotonic()))
                    self.connection.sendfile(content, offset, PIECE)

    ThreadingHTTPServer((server.HOST, port), Handler).serve_forever()


if __name__ == "__main__":
    _main(int(sys.argv[1]), Path(sys.argv[2]))
