"""load.py stock WORK | load.py mix|buffers WORK DISK: everything that makes the cache hold memory, at once.

`stock` writes a store of 50,000 objects, the registry's documents and the factory's large files under WORK. `mix` loads
the cache that serves them, and `buffers` its sockets. Set $LOAD_EMULATED if the cache runs under emulation.
DISK is the path of a stored `.raw.xz`. Its neighbours in other releases are on the factory only.
"""

import hashlib
import json
import os
import resource
import socket
import ssl
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.request import urlopen

MIB = 1 << 20
HOST, PORT, TLS_PORT = "127.0.0.1", 8080, 8443
# Emulated, a debug build takes five minutes to open 50,000 objects. A small store leaves the index's memory to more
# connections, which costs the kernel more. A few documents are enough to use up the budget.
IS_EMULATED = "LOAD_EMULATED" in os.environ
OBJECTS, MANIFESTS, SCHEMATICS, PATIENCE = (1000, 4, 2, 400) if IS_EMULATED else (50_000, 32, 8, 90)
# A TLS handshake or a decoded frame takes a tenth of a second there, so those crowds are a tenth of the size.
CROWD_DIVISOR = 10 if IS_EMULATED else 1
# Either number is more than the budget holds.
LONG_HEADS = 800 if IS_EMULATED else 4090
WIDE_CLIENTS = 1000 if IS_EMULATED else 2000
PROBE_PAUSE = 1 if IS_EMULATED else 0.1
FILLS = 16
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
# The default of --max-fills, and as many unstored downloads as that allows.
MAX_FILLS, UNSTORED = 32, 64
# Beside a large index, the rest are refused so that other clients and fills still have memory.
LEAST_UNSTORED = UNSTORED if IS_EMULATED else 32
KERNEL = "/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.{}.{}/kernel-amd64"
LARGE_RELEASE, OVERSIZED_RELEASE = 11, 10
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def manifest(parts: list[bytes], padding: int = 0) -> bytes:
    config, *layers = ({"digest": digest(part), "size": len(part)} for part in parts)
    fields = {"config": config, "layers": layers, "annotations": {"a": "x" * padding}}
    return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, **fields}).encode()


def stock_store(data: Path) -> None:
    """Writes what src/store/journal.rs reads: installers, each a tag, a manifest and three blobs."""
    (data / "blobs/sha256").mkdir(parents=True)
    (data / "format").write_text("1\n")
    now = time.time_ns() // 1000
    with (data / "names.log").open("wb") as journal:

        def put(name: str, content: bytes, **more: object) -> str:
            (data / "blobs" / digest(content).replace(":", "/")).write_bytes(content)
            record = {"name": name, "digest": digest(content), "size": len(content), "stored": now, "used": now}
            change = json.dumps({"put": [record | more]}).encode()
            journal.write(b"%08x %s\n" % (zlib.crc32(change), change))
            return name

        for number in range(OBJECTS // 5):
            base, parts = f"/v2/installer/{number:064x}", [b"%d-%d" % (number, part) for part in range(3)]
            document = manifest(parts)
            own, tag = digest(document), digest(document).replace(":", "-")
            children = [put(f"{base}/blobs/{digest(part)}", part) for part in parts]
            children += [f"{base}/referrers/{own}", f"{base}/manifests/{tag}", f"{base}/manifests/{tag}.sig"]
            by_digest = put(f"{base}/manifests/{own}", document, media_type=MANIFEST_TYPE, children=children)
            put(f"{base}/manifests/v1.13.6", document, media_type=MANIFEST_TYPE, children=[by_digest])


def stock_registry(root: Path) -> None:
    documents = {
        "large": manifest([b"config"], padding=4 * MIB - 1000),
        "layered": manifest([b"%d" % number for number in range(4000)]),
    }
    for tag, document in documents.items():
        (root / tag).parent.mkdir(parents=True, exist_ok=True)
        (root / tag).write_bytes(document)
        for number in range(MANIFESTS):
            (root / f"v2/r{number}/manifests").mkdir(parents=True, exist_ok=True)
            (root / f"v2/r{number}/manifests/{tag}").hardlink_to(root / tag)


def stock_factory(root: Path) -> None:
    """Sparse files: some that keep a fill running, and some that are larger than the quota."""
    for release, count, size in ((LARGE_RELEASE, MAX_FILLS, 8 * MIB), (OVERSIZED_RELEASE, UNSTORED, 3072 * MIB)):
        for patch in range(count):
            file = root / KERNEL.format(release, patch).lstrip("/")
            file.parent.mkdir(parents=True)
            file.write_bytes(b"\0%d.%d" % (release, patch))
            os.truncate(file, size)


def ask(path: str, body: bytes | None = None) -> tuple[int, bytes]:
    connection = HTTPConnection(HOST, PORT, timeout=PATIENCE)
    try:
        connection.request("POST" if body else "GET", path, body)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def attempt(path: str, body: bytes | None = None) -> int:
    """The status, or 0 for a connection that was cut."""
    with suppress(OSError, HTTPException):
        return ask(path, body)[0]
    return 0


def insist(path: str) -> bytes:
    """As a client that retries when it is refused, or is cut off before the answer."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            status, body = ask(path)
            if status == 200:
                return body
            if status != 503:
                sys.exit(f"{path} answered {status}: {body[:200]!r}")
        time.sleep(0.2)
    sys.exit(f"{path} was refused for {PATIENCE} s")


def request(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: cache\r\n\r\n".encode()


def stall(held: ExitStack, message: bytes, tls: bool = False, wait: bool = True) -> bool:
    """Sends `message` and reads no more than the status. Returns whether that was 200."""
    client = held.enter_context(socket.socket())
    client.settimeout(PATIENCE)
    # With loopback's usual sizes, the client's kernel would take most of a download.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    with suppress(OSError):
        client.connect((HOST, TLS_PORT if tls else PORT))
        if tls:
            client = held.enter_context(TLS.wrap_socket(client))
        client.sendall(message)
        return wait and client.recv(12).endswith(b" 200")
    return False


def crowd(held: ExitStack, count: int, message: bytes, tls: bool = False, wait: bool = True) -> int:
    return sum(stall(held, message, tls, wait) for _ in range(count))


def stall_midway(held: ExitStack, path: str, after: int) -> str | None:
    """Reads `after` bytes with ordinary buffers, and then no more. Returns X-Cache, or None if it was refused."""
    connection = HTTPConnection(HOST, PORT, timeout=PATIENCE)
    held.callback(connection.close)
    with suppress(OSError, HTTPException):
        connection.request("GET", path)
        response = held.enter_context(connection.getresponse())
        if response.status == 200 and len(response.read(after)) == after:
            return response.getheader("X-Cache")
    return None


@contextmanager
def probing() -> Iterator[None]:
    """Kubernetes acts on three failures in a row. This allows none."""
    over = threading.Event()

    def probe() -> None:
        while not over.wait(PROBE_PAUSE):
            for path in ("/healthz", "/readyz"):
                if (status := attempt(path)) != 200:
                    sys.exit(f"{path} answered {status} under load")

    with ThreadPoolExecutor(1) as pool:
        prober = pool.submit(probe)
        try:
            yield
        finally:
            over.set()
        prober.result()


def download(work: Path, path: str) -> None:
    same(path, insist(path), work / "factory" / path.lstrip("/"))


def same(path: str, body: bytes, original: Path) -> None:
    if body != original.read_bytes():
        sys.exit(f"{path} differs from the original")


def export(work: Path) -> str:
    command = [os.environ["CACHE_BIN"], "export", f"--data-dir={work}/data", "-o", f"{work}/bundle.tar"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode and "--max-memory" not in result.stderr:
        sys.exit(f"export failed: {result.stderr}")
    return "refused" if result.returncode else "done"


def mix(work: Path, disk: str, turn: int) -> None:
    """The first turn starts with a crowd of TLS downloads, and the second with one of readers of a view."""

    def derive(path: str) -> None:
        unpacked = subprocess.run(["zstd", "-d"], input=insist(f"/zstd{path}"), capture_output=True, check=True)
        same(f"/zstd{path}", unpacked.stdout, work / f"disk-{turn}")

    def documents(tag: str) -> Counter[int]:
        return Counter(pool.map(attempt, (f"/v2/r{number}/manifests/{tag}" for number in range(MANIFESTS))))

    nested = b'{"":' * 28 + b"1" + b"}" * 28
    schematic = b'{"a":[' + b",".join([nested] * ((MIB - 20) // (len(nested) + 1))) + b"]}"
    long_head = request("/")[:-2] + b"X: " + b"a" * 31_000
    view = disk.removesuffix(".xz")
    with ThreadPoolExecutor(128) as pool:
        with ExitStack() as held:
            ordinary = held.enter_context(urlopen(f"http://{HOST}:{PORT}{disk}", timeout=PATIENCE))
            count, path = ((1000, disk), (300, view))[turn]
            count //= CROWD_DIVISOR
            if (admitted := crowd(held, count, request(path), tls=turn == 0)) < count:
                sys.exit(f"only {admitted} of {count} downloads of {path} were admitted")
            # The work comes first, since the crowds take every connection that is left.
            wanted = [pool.submit(derive, disk.replace("v1.13.6", f"v1.14.{turn}"))]
            wanted += [pool.submit(download, work, KERNEL.format(12, turn * FILLS + patch)) for patch in range(FILLS)]
            load: dict[str, Callable[[], object]] = {
                "large manifests": lambda: documents("large"),
                "manifests of 4,000 layers": lambda: documents("layered"),
                "schematics": lambda: Counter(pool.map(attempt, ["/schematics"] * SCHEMATICS, [schematic] * SCHEMATICS)),
                "export": lambda: export(work),
                "readers of a view": lambda: crowd(held, 200 // CROWD_DIVISOR, request(view)),
                "further TLS downloads": lambda: crowd(held, 1000 // CROWD_DIVISOR, request(disk), tls=True),
                "unfinished heads": lambda: crowd(held, LONG_HEADS, long_head, wait=False),
            }
            running = {}
            for name, job in load.items():
                running[name] = pool.submit(job)
                time.sleep(0.1)
            for name, result in running.items():
                print(f"{name}: {result.result()}", flush=True)
            same(disk, ordinary.read(), work / "factory" / disk.lstrip("/"))
            print(f"finished beside the crowd: {sum(each.done() for each in wanted[1:])} of {FILLS} fills,", end=" ")
            print(f"{wanted[0].done():d} of 1 derivation", flush=True)
        # A full server may refuse them for as long as it is full.
        for each in wanted:
            each.result()


def fill_socket_buffers(work: Path, disk: str) -> None:
    """Stalled clients with wide windows, stalled unstored downloads and --max-fills fills: what the kernel queues for."""
    with ThreadPoolExecutor(MAX_FILLS) as pool, ExitStack() as held:
        hits = Counter(stall_midway(held, disk, 1) for _ in range(200))
        oversized = [KERNEL.format(OVERSIZED_RELEASE, patch) for patch in range(UNSTORED)]
        unstored = Counter(stall_midway(held, path, 2 * MIB) for path in oversized)
        if hits != {"HIT": 200} or unstored["BYPASS"] < LEAST_UNSTORED:
            sys.exit(f"too few were admitted: {hits} of the hits, and {unstored} of the unstored downloads")
        fills = [pool.submit(download, work, KERNEL.format(LARGE_RELEASE, patch)) for patch in range(MAX_FILLS)]
        for fill in fills:
            fill.result()
        print(f"finished beside {unstored['BYPASS']} stalled unstored downloads: {MAX_FILLS} fills", flush=True)
    with ExitStack() as held:
        print(f"stalled with wide windows: {Counter(stall_midway(held, disk, 1) for _ in range(WIDE_CLIENTS))}", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if sys.argv[1] == "stock":
        stock_store(Path(sys.argv[2], "data"))
        stock_registry(Path(sys.argv[2], "registry"))
        stock_factory(Path(sys.argv[2], "factory"))
    elif sys.argv[1] == "mix":
        with probing():
            for turn in range(2):
                mix(Path(sys.argv[2]), sys.argv[3], turn)
    else:
        with probing():
            fill_socket_buffers(Path(sys.argv[2]), sys.argv[3])
