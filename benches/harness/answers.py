"""Single requests whose answers are read and checked."""

import hashlib
import http.client
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from .bench import MIB, expect
from .server import HOST, PATIENCE, Server


def _connect(server: Server) -> http.client.HTTPConnection:
    if server.certificate is None:
        return http.client.HTTPConnection(HOST, server.port, timeout=PATIENCE)
    trust = ssl.create_default_context(cafile=server.certificate)
    return http.client.HTTPSConnection(HOST, server.port, timeout=PATIENCE, context=trust)


@contextmanager
def ask(
    server: Server,
    method: str,
    path: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
) -> Iterator[http.client.HTTPResponse]:
    with closing(_connect(server)) as connection:
        connection.request(method, path, content, headers or {})
        response = connection.getresponse()
        expect(response.status, status, f"the status of {method} {server.url(path)}")
        yield response


def body(server: Server, path: str, status: int = 200, headers: Mapping[str, str] | None = None) -> bytes:
    with ask(server, "GET", path, status, headers) as response:
        return response.read()


def sha256(server: Server, path: str, status: int = 200, headers: Mapping[str, str] | None = None) -> str:
    hasher = hashlib.sha256()
    with ask(server, "GET", path, status, headers) as response:
        while piece := response.read(MIB):
            hasher.update(piece)
    return hasher.hexdigest()


def check_digest(server: Server, path: str, wanted: str) -> None:
    expect(sha256(server, path), wanted, f"the SHA-256 of {server.url(path)}")


@dataclass(frozen=True)
class Timing:
    """Seconds from the request."""

    half: float
    whole: float


def timed(server: Server, path: str, wanted: str) -> Timing:
    """One download, which must have the SHA-256 `wanted`."""
    started = time.monotonic()
    with ask(server, "GET", path) as response:
        first = response.read((response.length or 0) // 2)
        half = time.monotonic() - started
        second = response.read()
        whole = time.monotonic() - started
    expect(hashlib.sha256(first + second).hexdigest(), wanted, f"the SHA-256 of {server.url(path)}")
    return Timing(half, whole)
