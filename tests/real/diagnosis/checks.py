"""checks.py WORK: run by diagnosis.sh, which has narrowed the link to each client.

Rates are compared with what the client measured, never with what was configured, since a busy machine slows both.
Each case lasts about eight seconds, so that one side may be descheduled for a second without changing a verdict.
"""

import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KIB, MIB = 1 << 10, 1 << 20
FACTORY_PORT, PORT = 9000, 8080
TOLERANCE = 0.15
# A quarter of the wider links' rate.
SLOW = 256 * KIB
CHUNK = 16 * KIB
SO_RCVBUFFORCE = 33

FOLDER = "/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6"
SMALL, MEDIUM, LARGE = STORED = [f"{FOLDER}/{name}" for name in ("kernel-amd64", "kernel-arm64", "metal-amd64.iso")]
TRICKLED = f"{FOLDER}/metal-arm64.iso"
SIZES = {SMALL: MIB, MEDIUM: 2 * MIB, LARGE: 8 * MIB, TRICKLED: 2 * MIB}
BODIES = {path: random.Random(path).randbytes(size) for path, size in SIZES.items()}


def pace(began: float, done: int) -> None:
    time.sleep(max(0, began + done / SLOW - time.monotonic()))


class Factory(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path not in BODIES:
            self.send_error(404)
            return
        body, began = BODIES[self.path], time.monotonic()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for start in range(0, len(body), CHUNK):
            if self.path not in STORED:
                pace(began, start)
            self.wfile.write(body[start : start + CHUNK])

    def log_message(self, format: str, *args: object) -> None:
        """The cache's log says the same."""


@dataclass
class Client:
    """Counts what it has read, and the time in which it had a request open."""

    number: int
    received: int = 0
    seconds: float = 0

    @property
    def address(self) -> str:
        return f"127.0.0.{self.number}"

    def fetch(self, path: str, slowly: bool = False, most: int | None = None) -> None:
        wanted, body = BODIES[path][:most], bytearray()
        with closing(HTTPConnection("127.0.0.1", PORT)) as connection:
            connection.sock = socket.socket()
            connection.sock.settimeout(40)
            # The cache cannot see into this buffer, so a slow reader's is small. Any other's holds the whole body:
            # a client that is kept off the CPU must not turn into a slow reader.
            connection.sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 * KIB if slowly else 16 * MIB)
            connection.sock.bind((self.address, 0))
            connection.sock.connect(("127.0.0.1", PORT))
            began = time.monotonic()
            connection.request("GET", path)
            with connection.getresponse() as response:
                assert response.status == 200, f"{path}: {response.status}"
                while len(body) < len(wanted) and (chunk := response.read(CHUNK)):
                    body += chunk
                    if slowly:
                        pace(began, len(body))
                self.seconds += time.monotonic() - began
        self.received += len(body)
        assert body == wanted, f"{path} came with other bytes"

    def restart(self, path: str) -> None:
        self.fetch(path, most=4 * MIB)
        self.fetch(path)


def status() -> Any:
    with closing(HTTPConnection("127.0.0.1", PORT, timeout=40)) as connection:
        try:
            connection.request("GET", "/status.json")
        except ConnectionRefusedError:
            return None
        return json.load(connection.getresponse())


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextmanager
def cache(work: Path) -> Iterator[None]:
    command = [os.environ["CACHE_BIN"], "serve", "--data-dir", str(work / "data"), "--listen", f"127.0.0.1:{PORT}"]
    command += ["--upstream", f"http://127.0.0.1:{FACTORY_PORT}", *(f"--seed={path}" for path in STORED)]
    with (
        (work / "access.log").open("wb") as access,
        (work / "cache.log").open("wb") as errors,
        subprocess.Popen(command, stdout=access, stderr=errors) as process,
    ):
        try:
            eventually("the seeds", lambda: (now := status()) and now["ready"])
            yield
            eventually("the transfers' ends", lambda: not status()["transfers"])
        finally:
            process.terminate()


def check(report: Any, case: str, client: Client, **expected: object) -> None:
    (found,) = (entry for entry in report["clients"] if entry["client"] == client.address)
    (row,) = (row for row in found["timeline"] if row["sent"])
    rate = client.received / client.seconds
    for said in (found, row):
        assert {name: said[name] for name in expected} == expected, f"{case}: expected {expected} in {said}"
        for name, truth in (("rate", rate), ("delivered", client.received)):
            assert abs(said[name] / truth - 1) <= TOLERANCE, f"{case}: the client's {name} was {truth:.0f}: {said}"
    for transfer in report["transfers"]:
        if transfer["client"] == client.address:
            assert transfer["bottleneck"] == expected["bottleneck"], f"{case}: {transfer}"
            assert transfer["client_limit"] == expected["client_limit"], f"{case}: {transfer}"
            assert transfer["rtt"] is not None and transfer["retransmits"] is not None, f"{case}: {transfer}"
    print(f"ok: {case}: {found['rate'] / KIB:.0f} KiB/s reported, {rate / KIB:.0f} measured")


def main() -> None:
    work = Path(sys.argv[1])
    factory = ThreadingHTTPServer(("127.0.0.1", FACTORY_PORT), Factory)
    threading.Thread(target=factory.serve_forever, daemon=True).start()
    thin, narrow, reader, cold, restarter = map(Client, range(11, 16))
    with cache(work), ThreadPoolExecutor(5) as clients:
        for running in [
            clients.submit(thin.fetch, SMALL),
            clients.submit(narrow.fetch, LARGE),
            clients.submit(reader.fetch, MEDIUM, slowly=True),
            clients.submit(cold.fetch, TRICKLED),
            clients.submit(restarter.restart, LARGE),
        ]:
            running.result()
    report = json.loads(subprocess.check_output([os.environ["CACHE_BIN"], "report", "--json", work / "access.log"]))

    check(report, "a 1 Mbit/s link", thin, bottleneck="client", client_limit="link", restarts=0)
    check(report, "an 8 Mbit/s link", narrow, bottleneck="client", client_limit="link", restarts=0)
    check(report, "a slow reader", reader, bottleneck="client", client_limit="reader", restarts=0)
    check(report, "a slow upstream", cold, bottleneck="upstream", client_limit="unknown", restarts=0)
    check(report, "a restart", restarter, bottleneck="client", client_limit="link", restarts=1, resumes=0)


main()
