"""A server on loopback: starting it, reading its costs from /proc, and stopping it."""

import http.client
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .bench import KIB, Failure
from .programs import Command, output, spelled

HOST = "127.0.0.1"
PATIENCE = 120


@dataclass(frozen=True)
class Tls:
    """A second port for a server, and the self-signed certificate that it shows there."""

    port: int
    certificate: Path
    key: Path

    @classmethod
    def make(cls, directory: Path) -> "Tls":
        port = free_port()
        tls = cls(port, directory / f"{port}.crt", directory / f"{port}.key")
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"]
        output(["openssl", "req", "-x509", *key, *names, "-keyout", tls.key, "-out", tls.certificate])
        return tls


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    stdout: Path
    seconds_to_ready: float
    # Given if `port` speaks TLS.
    certificate: Path | None = None

    def over(self, tls: Tls) -> "Server":
        return replace(self, port=tls.port, certificate=tls.certificate)

    def url(self, path: str = "") -> str:
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{HOST}:{self.port}{path}"

    def cpu_seconds(self) -> float:
        """User and system time. A process's figures cover all its threads, ended ones too."""
        ticks = sum(int(fields[11]) + int(fields[12]) for _, fields in self._processes())
        return ticks / os.sysconf("SC_CLK_TCK")

    def peak_memory(self) -> int:
        lines = [line for path, _ in self._processes() for line in (path / "status").read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * KIB

    def _processes(self) -> Iterator[tuple[Path, list[str]]]:
        """Each process in the server's session, with the fields of `stat` that follow its name."""
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                fields = (path / "stat").read_bytes().rpartition(b")")[2].decode().split()
                if int(fields[3]) == self.pid:
                    yield path, fields


def machine_cpu_seconds() -> float:
    """What all cores have spent on anything: servers, clients, and the kernel's work between them."""
    totals = Path("/proc/stat").read_text().split()
    user, nice, system, _idle, _iowait, interrupts, soft_interrupts = map(int, totals[1:8])
    return (user + nice + system + interrupts + soft_interrupts) / os.sysconf("SC_CLK_TCK")


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    """All are bound at once, so that no two are the same."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [int(listener.getsockname()[1]) for listener in listeners]


def _answers(port: int, path: str) -> bool:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextmanager
def start(command: Command, port: int, ready_path: str, directory: Path) -> Iterator[Server]:
    stdout, stderr = directory / "stdout.log", directory / "stderr.log"
    with stdout.open("wb") as out, stderr.open("wb") as err:
        started = time.monotonic()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True)
    try:
        while not _answers(port, ready_path):
            if process.poll() is not None or time.monotonic() - started > PATIENCE:
                raise Failure(f"`{spelled(command)}` did not become ready: {stderr.read_text()[-1000:]}")
            time.sleep(0.002)
        yield Server(process.pid, port, stdout, time.monotonic() - started)
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
