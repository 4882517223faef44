"""A factory that can hold a transfer, and the cache in front of it."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FACTORY_PORT, PORT, OPS_PORT, TLS_PORT = 9000, 8080, 8081, 8443
BASE = f"http://cache.example:{PORT}"
MIB = 1 << 20


@dataclass
class Answer:
    body: bytes
    status: int = 200
    content_type: str = "application/octet-stream"
    # With one, the cache keeps what it has of a download that it could not finish.
    etag: str = ""
    # The headers wait until `proceed` is released.
    is_building: bool = False
    # The connection ends at the first stop.
    breaks: bool = False
    # Single bytes still come during a stop, so the fill is not silent.
    drips: bool = False
    # The body stops at each of these offsets until `proceed` is released.
    stops: list[int] = field(default_factory=list)
    proceed: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))


answers: dict[str, Answer] = {}


class Factory(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        answer = answers.get(self.path, Answer(b"not found", 404))
        if answer.is_building:
            answer.proceed.acquire()
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(answer.body)))
        if answer.etag:
            self.send_header("ETag", answer.etag)
            self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        for start, end in zip([0, *answer.stops], [*answer.stops, len(answer.body)], strict=True):
            at = start
            while start and not answer.proceed.acquire(timeout=0.2):
                if answer.drips:
                    at += self.wfile.write(answer.body[at : at + 1])
            if start and answer.breaks:
                return
            self.wfile.write(answer.body[at:end])

    def log_message(self, format: str, *args: object) -> None:
        """The cache's log says the same."""


def start_factory() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", FACTORY_PORT), Factory)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


def get(path: str, client: int = 1, port: int = PORT, **headers: str) -> tuple[int, bytes]:
    connection = HTTPConnection("127.0.0.1", port, timeout=120, source_address=(f"127.0.0.{client}", 0))
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    except ConnectionRefusedError:
        return 0, b""
    finally:
        connection.close()


def ask_and_never_read(path: str, client: int = 1, times: int = 1) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.bind((f"127.0.0.{client}", 0))
    connection.connect(("127.0.0.1", PORT))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: cache\r\n\r\n".encode() * times)
    return connection


@contextmanager
def cache(data: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [os.environ["CACHE_BIN"], "serve", "--data-dir", str(data), "--listen", f"127.0.0.1:{PORT}"]
    command += ["--upstream", f"http://127.0.0.1:{FACTORY_PORT}", "--stall-timeout", "10m", *flags]
    with data.with_suffix(".log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            eventually("the cache", lambda: get("/healthz")[0] == 200)
            yield process
        finally:
            process.kill()
