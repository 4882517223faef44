"""Many large downloads at once.

wrk and curl spend more on copying a body than a `sendfile` server spends on sending it, so they would be what is
measured. This client has the kernel count and discard the body (`MSG_TRUNC`).
"""

import itertools
import math
import re
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from .bench import KIB, MIB, Failure
from .server import HOST, PATIENCE, Server

HEAD = re.compile(rb"HTTP/1\.[01] (\d+) .*?\r\ncontent-length: (\d+)\r\n", re.IGNORECASE | re.DOTALL)
# Never written to, but `recv` takes no more than its buffer could hold.
DISCARD = bytearray(8 * MIB)


@dataclass(frozen=True)
class Outcome:
    """Times are of the monotonic clock, which other processes share."""

    started: float
    last_first_byte: float
    finished: float
    received: int

    @property
    def rate(self) -> float:
        return self.received / (self.finished - self.started)


class _Client:
    def __init__(self, connection: socket.socket, status: int, length: int) -> None:
        self.connection, self.wanted = connection, (status, length)
        self.head: bytes | None = b""
        self.remaining = self.received = 0
        self.first_byte = math.inf

    def send(self, request: bytes) -> None:
        self.head, self.remaining = b"", self.wanted[1]
        self.connection.sendall(request)

    def receive(self) -> None:
        if self.head is None:
            count = arrived = self.connection.recv_into(DISCARD, 0, socket.MSG_TRUNC)
        else:
            piece = self.connection.recv(KIB)
            arrived, count = len(piece), self._take_head(self.head + piece)
        if not arrived or count > self.remaining:
            raise Failure(f"a body of {self.wanted[1]} bytes was cut or overran, with {self.remaining} to go")
        if count and not self.received:
            self.first_byte = time.monotonic()
        self.remaining -= count
        self.received += count

    def _take_head(self, so_far: bytes) -> int:
        """Returns how much of the body came with it."""
        head, end, body = so_far.partition(b"\r\n\r\n")
        self.head = None if end else so_far
        if end:
            found = HEAD.match(head + end)
            if not found or (int(found[1]), int(found[2])) != self.wanted:
                raise Failure(f"expected the status and length {self.wanted}, got {head!r}")
        return len(body)


def _request(server: Server, path: str, header: str = "") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {HOST}:{server.port}\r\n{header}\r\n".encode()


def _drive(
    server: Server,
    requests: Iterator[bytes],
    wanted: tuple[int, int],
    connections: int,
    repeat_for: float,
    leave_after: float = math.inf,
) -> Outcome:
    with ExitStack() as stack:
        poll = stack.enter_context(select.epoll())
        sockets = [stack.enter_context(socket.create_connection((HOST, server.port))) for _ in range(connections)]
        clients = {connection.fileno(): _Client(connection, *wanted) for connection in sockets}
        started = now = time.monotonic()
        for descriptor, client in clients.items():
            poll.register(descriptor, select.EPOLLIN)
            client.send(next(requests))
        active = connections
        while active and not (now - started > leave_after and all(each.received for each in clients.values())):
            events = poll.poll(PATIENCE)
            now = time.monotonic()
            if now - started > repeat_for + PATIENCE:
                raise Failure(f"{active} downloads from {server.url()} had not ended after {PATIENCE} s")
            for descriptor, _ in events:
                client = clients[descriptor]
                client.receive()
                if client.remaining == 0 and now - started < repeat_for:
                    client.send(next(requests))
                elif client.remaining == 0:
                    poll.unregister(descriptor)
                    active -= 1
        last_first_byte = max(client.first_byte for client in clients.values())
        return Outcome(started, last_first_byte, time.monotonic(), sum(client.received for client in clients.values()))


def whole(server: Server, path: str, size: int, connections: int, repeat_for: float = 0) -> Outcome:
    """Each connection downloads the object, and again until `repeat_for` seconds have passed."""
    return _drive(server, itertools.repeat(_request(server, path)), (200, size), connections, repeat_for)


def ranges(server: Server, path: str, size: int, length: int, connections: int, seconds: float) -> Outcome:
    firsts = range(0, size - length + 1, length)
    requests = [_request(server, path, f"Range: bytes={first}-{first + length - 1}\r\n") for first in firsts]
    return _drive(server, itertools.cycle(requests), (206, length), connections, seconds)


def crowd(server: Server, path: str, size: int, connections: int, seconds: float) -> Outcome:
    """All download until `seconds` have passed and each has had part of the body. Then they hang up."""
    return _drive(server, itertools.repeat(_request(server, path)), (200, size), connections, seconds, seconds)
