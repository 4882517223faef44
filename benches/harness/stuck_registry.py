"""A registry of small numbered layers, whose repository `stuck` falls silent in the middle of every body."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import server
from .bench import BENCHES, KIB, MIB, Bench
from .server import Server


@contextmanager
def serve(bench: Bench) -> Iterator[Server]:
    with bench.scratch() as directory:
        port = server.free_port()
        command = ["env", f"PYTHONPATH={BENCHES}", sys.executable, "-m", __name__, str(port)]
        with server.start(command, port, "/v2/", directory) as running:
            yield running


def small_layer(host: str, number: int) -> tuple[str, str]:
    """Its path on a cache that mirrors the registry as `host`, and its SHA-256."""
    digest = hashlib.sha256(_content(number)).hexdigest()
    return f"/v2/{host}/{number}/blobs/sha256:{digest}", digest


def stuck_layer(host: str, number: int) -> str:
    return f"/v2/{host}/stuck/blobs/sha256:{number:064x}"


def _content(number: int) -> bytes:
    return b"%010d" % number * 100


def _main(port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            repository = self.path.split("/")[2]
            if repository == "stuck":
                self.send(bytes(64 * KIB), MIB)
                self.close_connection = True
                # Returns when the cache hangs up.
                with suppress(ConnectionError):
                    self.rfile.read()
            else:
                body = _content(int(repository)) if repository else b"{}"
                self.send(body, len(body))

        def send(self, body: bytes, length: int) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer((server.HOST, port), Handler).serve_forever()


if __name__ == "__main__":
    _main(int(sys.argv[1]))
