"""An upstream like a CDN: one file at every path, with a strong ETag, ranges, and a rate for each connection."""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import answers, server
from .bench import BENCHES, KIB, Bench
from .server import Server

PIECE = 64 * KIB
TAG = '"only"'


@dataclass
class Counts:
    sent: int = 0
    """Body bytes given to the kernel, whether or not the client read them."""
    drops: int = 0
    sending: int = 0
    most_sending: int = 0


@contextmanager
def serve(bench: Bench, file: Path, rate: int = 0, drops: int = 0) -> Iterator[Server]:
    """A `rate` of 0 is no limit. `drops` connections are cut, at even steps through the file's worth of bytes."""
    with bench.scratch() as directory:
        port = server.free_port()
        arguments = map(str, (port, file, rate, drops))
        command = ["env", f"PYTHONPATH={BENCHES}", sys.executable, "-m", __name__, *arguments]
        with server.start(command, port, "/counts", directory) as running:
            yield running


def counts(upstream: Server) -> Counts:
    return Counts(**json.loads(answers.body(upstream, "/counts")))


def _main(port: int, file: Path, rate: int, drops: int) -> None:
    size, so_far, lock = file.stat().st_size, Counts(), threading.Lock()

    @contextmanager
    def sending() -> Iterator[None]:
        with lock:
            so_far.sending += 1
            so_far.most_sending = max(so_far.most_sending, so_far.sending)
        try:
            yield
        finally:
            with lock:
                so_far.sending -= 1

    def is_dropped_after(count: int) -> bool:
        with lock:
            so_far.sent += count
            is_due = so_far.drops < drops and so_far.sent >= (so_far.drops + 1) * size // (drops + 1)
            so_far.drops += is_due
            return is_due

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            if self.path == "/counts":
                body = json.dumps(asdict(so_far)).encode()
                self.send_head(200, len(body), {})
                self.wfile.write(body)
                return
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            first, end = (int(asked[1]), min(size, int(asked[2] or size) + 1)) if asked else (0, size)
            part = {"Content-Range": f"bytes {first}-{end - 1}/{size}"} if asked else {}
            self.send_head(206 if asked else 200, end - first, {"ETag": TAG, "Accept-Ranges": "bytes", **part})
            self.close_connection = True
            with suppress(ConnectionError), sending():
                self.close_connection = not self.send_paced(first, end)

        def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
            self.send_response(status)
            for name, value in {"Content-Length": str(length), **headers}.items():
                self.send_header(name, value)
            self.end_headers()

        def send_paced(self, first: int, end: int) -> bool:
            """Each piece waits for its own time, so that a new request earns no burst."""
            began = time.monotonic()
            with file.open("rb") as content:
                for offset in range(first, end, PIECE):
                    count = min(PIECE, end - offset)
                    if rate:
                        time.sleep(max(0, began + (offset + count - first) / rate - time.monotonic()))
                    if is_dropped_after(self.connection.sendfile(content, offset, count)):
                        return False
            return True

    class Listener(ThreadingHTTPServer):
        request_queue_size = 256

    Listener((server.HOST, port), Handler).serve_forever()


if __name__ == "__main__":
    _main(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
