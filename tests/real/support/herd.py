"""herd.py URL ORIGINAL CLIENTS HOLD: many downloads at once, each compared with ORIGINAL as it arrives.

The file HOLD, which keeps the factory halfway, is removed once every client has bytes.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from urllib.request import urlopen

STEP = 1 << 18
PATIENCE = 120

URL, ORIGINAL, CLIENTS, HOLD = sys.argv[1], Path(sys.argv[2]).read_bytes(), int(sys.argv[3]), Path(sys.argv[4])
all_have_bytes = Barrier(CLIENTS, action=HOLD.unlink, timeout=PATIENCE)


def download(client: int) -> None:
    received = 0
    with urlopen(URL, timeout=PATIENCE) as response:
        while chunk := response.read(STEP):
            if not ORIGINAL.startswith(chunk, received):
                sys.exit(f"client {client} got wrong bytes after {received}")
            if received == 0:
                all_have_bytes.wait()
            received += len(chunk)
    if received != len(ORIGINAL):
        sys.exit(f"client {client} got {received} of {len(ORIGINAL)} bytes")


with ThreadPoolExecutor(CLIENTS) as pool:
    list(pool.map(download, range(CLIENTS)))
