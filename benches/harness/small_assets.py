"""Data directories that hold very many assets."""

import hashlib
import json
import time
import zlib
from functools import partial
from pathlib import Path

from . import fixtures
from .bench import Bench


def asset(number: int) -> tuple[str, bytes]:
    """Ten versions to a schematic, and a directory to each asset, which is the most that `image/` can need."""
    schematic = hashlib.sha256(str(number // 10).encode()).hexdigest()
    return f"/image/{schematic}/v1.13.{number % 10}/kernel-amd64", b"\0kernel %08d" % number


SIZE = len(asset(0)[1])


def store(bench: Bench, count: int) -> Path:
    """Holds the first `count` assets, unpinned. It is kept for later runs, so change only a copy."""
    return fixtures.kept(bench, f"small-assets-{count}", partial(write_store, count))


def write_store(count: int, directory: Path) -> None:
    """Writes what src/store/journal.rs reads, since a synced commit of each object would take minutes."""
    blobs = directory / "blobs/sha256"
    blobs.mkdir(parents=True)
    (directory / "format").write_text("1\n")
    now = time.time_ns() // 1000
    with (directory / "names.log").open("wb") as journal:
        for name, content in map(asset, range(count)):
            digest, link = hashlib.sha256(content).hexdigest(), directory / name.lstrip("/")
            (blobs / digest).write_bytes(content)
            link.parent.mkdir(parents=True)
            link.hardlink_to(blobs / digest)
            record = {"name": name, "digest": f"sha256:{digest}", "size": len(content), "stored": now, "used": now}
            change = json.dumps({"put": [record]}, separators=(",", ":")).encode()
            journal.write(b"%08x %s\n" % (zlib.crc32(change), change))
