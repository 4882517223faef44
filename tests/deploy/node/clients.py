"""Clients that compare every byte with the original, and print what became of them as JSON.

clients.py crowd URL ORIGINAL   asks for small ranges and for downloads of two seconds, until SIGTERM
clients.py slow URL ORIGINAL    downloads slowly until SIGTERM, and then at full speed; it first prints its port
"""

import itertools
import json
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

KIB, MIB = 1 << 10, 1 << 20
STEP = 64 * KIB
# Long enough for a busy machine. A client that is cut and not told shows as a timeout.
TIMEOUT = 15

URL = urlsplit(sys.argv[2])
ORIGINAL = memoryview(Path(sys.argv[3]).read_bytes())
stopping = threading.Event()


@dataclass
class Outcome:
    # whole, refused (before any byte), cut or wrong
    verdict: str
    cause: str
    ended: float


def connect() -> HTTPConnection:
    connection = HTTPConnection(URL.netloc)
    connection.sock = socket.socket()
    # With a large buffer, a slow client would go on reading for long after the server had finished or cut it.
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, STEP)
    connection.sock.settimeout(TIMEOUT)
    connection.sock.connect((connection.host, connection.port))
    return connection


def download(start: int, length: int, rate: int, announce: bool = False) -> Outcome:
    received = 0

    def outcome(verdict: str, cause: str = "") -> Outcome:
        return Outcome(verdict, cause, time.time())

    try:
        connection = connect()
        with connection.sock as link:
            whole = length == len(ORIGINAL)
            connection.request("GET", URL.path, headers={} if whole else {"Range": f"bytes={start}-{start + length - 1}"})
            port = link.getsockname()[1]
            with connection.getresponse() as response:
                if response.status != (200 if whole else 206):
                    return outcome("refused", f"status {response.status}")
                if announce:
                    print(port, flush=True)
                while piece := response.read(STEP):
                    offset = start + received
                    if piece != ORIGINAL[offset : offset + len(piece)]:
                        return outcome("wrong", f"at byte {offset}")
                    received += len(piece)
                    stopping.wait(len(piece) / rate)
    except (OSError, HTTPException) as error:
        return outcome("cut" if received else "refused", type(error).__name__)
    return outcome("whole") if received == length else outcome("cut", "closed early")


def crowd() -> None:
    outcomes: list[Outcome] = []
    answered = [time.time()]

    def ask_for_a_range(start: int) -> None:
        outcome = download(start, KIB, MIB)
        outcomes.append(outcome)
        if outcome.verdict == "whole":
            answered.append(outcome.ended)

    def ask_for_a_download(start: int) -> None:
        outcomes.append(download(start, 4 * MIB, 2 * MIB))

    # Each has its own thread, so that one that hangs does not lengthen the outage.
    threads = []
    for turn in itertools.count():
        client = ask_for_a_range if turn % 5 else ask_for_a_download
        thread = threading.Thread(target=client, args=[turn * 100_003 % (len(ORIGINAL) - 4 * MIB)])
        thread.start()
        threads.append(thread)
        if stopping.wait(0.2):
            break
    answered.append(time.time())
    for thread in threads:
        thread.join()

    report = {
        "requests": len(outcomes),
        **{verdict: sum(outcome.verdict == verdict for outcome in outcomes) for verdict in ("refused", "cut", "wrong")},
        "causes": sorted({f"{outcome.verdict}: {outcome.cause}" for outcome in outcomes if outcome.cause}),
        "outage": round(max(later - earlier for earlier, later in itertools.pairwise(sorted(answered))), 1),
    }
    print(json.dumps(report))


def slow() -> None:
    outcome = download(0, len(ORIGINAL), 256 * KIB, announce=True)
    print(json.dumps(vars(outcome)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    {"crowd": crowd, "slow": slow}[sys.argv[1]]()
